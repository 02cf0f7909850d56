use deltabus_servers::{Kafka, free_port};

use super::{assert_says, shared};
use crate::fixture::Desk;

#[test]
fn what_is_wrong_in_a_statement_is_named_and_nothing_is_created() {
    let (desk, client) = shared();
    client.create("there", 1, &[]);
    desk.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, n DATE);
         CREATE EXTERNAL TABLE raw (key_column binary, value_column binary NOT NULL) USING kafka
           OPTIONS ('group_id' = 'g', 'topics' = 'there') CONNECTION k",
    );
    let connection = |rest| {
        format!(
            "CREATE STORAGE CONNECTION c TYPE kafka BOOTSTRAP_SERVERS = ['127.0.0.1:{}'] {rest}",
            free_port()
        )
    };
    let external = |columns, options| {
        format!("CREATE EXTERNAL TABLE e ({columns}) USING kafka OPTIONS ({options}) CONNECTION k")
    };
    let stream = |options| format!("CREATE STREAM there (n INT) WITH ('store' = 'k', {options})");
    let sink = |options| {
        format!("CREATE SINK s FROM t WITH ('store' = 'k', 'topic' = 'never', {options})")
    };
    for (statement, cause) in [
        ("CREATE STORAGE CONNECTION c TYPE kafka".into(), "needs 'bootstrap.servers'"),
        (connection("COLOUR = 'red'"), "'colour' is not an option of a Kafka connection"),
        (
            connection("SECURITY_PROTOCOL = 'TLS'"),
            "'security.protocol' is one of 'PLAINTEXT', 'SSL'",
        ),
        (connection("SECURITY_PROTOCOL = 'SASL_SSL'"), "SASL needs 'sasl.username'"),
        (connection("SASL_PASSWORD = 'p'"), "'password.env'"),
        (connection("PASSWORD_ENV = 'P'"), "need 'security.protocol'"),
        (connection("SSL_CA_LOCATION = 'f'"), "needs 'security.protocol' = 'SSL'"),
        (external("value_column int", "'topics' = 'there'"), "each binary or text"),
        (external("key_column binary", "'topics' = 'there'"), "has value_column"),
        (external("value_column binary", "'group_id' = 'g'"), "needs 'topics'"),
        (external("value_column binary", "'topics' = 'there,absent'"), "Kafka has no topic absent"),
        (external("value_column binary", "'topics' = 'a'' OR true'"), "cannot name a topic"),
        (
            external("value_column binary", "'topics' = 'there', 'value.format' = 'json'"),
            "'value.format' is not an option",
        ),
        (
            "CREATE TABLE STREAM s ON TABLE raw WITH PROPERTIES ('table_stream_mode' = 'standard')"
                .into(),
            "STANDARD is not supported",
        ),
        ("CREATE SOURCE there WITH ('store' = 'k')".into(), "needs its columns"),
        (stream("'value.format' = 'avro'"), "'json' or 'debezium-json', and not 'avro'"),
        (stream("'enable.auto.commit' = 'true'"), "'enable.auto.commit' is not an option"),
        (stream("'key.columns' = 'other'"), "there is no such column"),
        (stream("'timestamp.unit.other' = 'seconds'"), "names no column"),
        (stream("'bad.records' = 'skip'"), "'stop' or 'set_aside'"),
        (sink("'acks' = 0"), "'acks' is not an option of a Kafka sink"),
        (sink("'key.type' = 'STRUCT<n DATE>'"), "the same columns as the PRIMARY KEY"),
        (sink("'topic.partitions' = 0"), "a count from 1"),
        (sink("'topic.replicas' = 2"), "'topic.replicas' is more than it has brokers"),
        (sink("'kafka.topic.colour' = 'red'"), "refuses a 'kafka.topic.' option"),
    ] {
        assert_says(&desk.refusal(&statement), cause);
    }
    assert_eq!((desk.sql("SHOW SOURCES; SHOW SINKS").len(), client.partitions("never")), (1, 0));
    let existing =
        "CREATE SINK s FROM t WITH ('store' = 'k', 'topic' = 'there', 'topic.partitions' = 5)";
    assert_says(&desk.warnings(existing), "'topic.partitions' is ignored: it has 1");
}

#[test]
fn a_source_that_describes_its_topic_creates_it() {
    let (desk, client) = shared();
    desk.sql("CREATE STREAM described (n INT) WITH ('store' = 'k', 'topic.partitions' = 2, 'topic.replicas' = 1)");
    assert_eq!(client.partitions("described"), 2);
}

#[test]
fn a_topic_without_an_id_is_refused_unless_that_is_accepted() {
    let desk = Desk::new();
    Kafka::with_old_mock("nameless", |address| {
        let create = |options: &str| {
            format!(
                "CREATE SOURCE nameless (n INT) WITH ('type' = 'kafka', 'bootstrap.servers' = '{address}'{options})"
            )
        };
        assert_says(&desk.refusal(&create("")), "give topic nameless no id");
        desk.sql(&create(", 'topic.ids' = 'optional'"));
    });
}

#[test]
fn brokers_that_are_down_are_named() {
    let desk = Desk::new();
    let address = format!("127.0.0.1:{}", free_port());
    let message = desk.refusal(&format!(
        "CREATE SOURCE s (n INT) WITH ('type' = 'kafka', 'bootstrap.servers' = '{address}')"
    ));
    assert_says(&message, &format!("Kafka at {address}: no broker can be reached"));
    assert_says(&message, "Connection refused");
}

#[test]
fn a_replacement_that_is_refused_leaves_the_old_one_as_it_was() {
    let (desk, client) = shared();
    let statements = |verb: &str, option: &str| {
        [
            "SINK s FROM t WITH ('topic' = 'kept', 'store' = 'k'@)",
            "STREAM back (id INT) WITH ('topic' = 'kept-too', 'store' = 'k'@)",
            "CHANGELOG c WITH ('topic' = 'kept-too', 'store' = 'k'@) AS SELECT * FROM t",
        ]
        .map(|rest| format!("{verb} {}", rest.replace('@', option)))
    };
    desk.sql("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    client.create("kept-too", 1, &[]);
    desk.sql(&statements("CREATE", "").join(";"));
    desk.catch_up();
    for statement in statements("CREATE OR REPLACE", ", 'topic.partitons' = 3") {
        assert_says(&desk.refusal(&statement), "topic.partitons");
    }
    desk.catch_up();
    assert_eq!(desk.sql("SHOW SINKS").len() + desk.sql("SHOW SOURCES").len(), 3);
    assert_eq!((client.read("kept").len(), client.read("kept-too").len()), (1, 1));
}
