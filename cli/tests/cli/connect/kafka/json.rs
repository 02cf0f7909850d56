use super::{assert_says, compacted, failure, shared, write_keyed};
use crate::fixture::Desk;

/// The events of a stream, as `tail` has them.
pub(super) fn events(desk: &Desk, stream: &str) -> Vec<String> {
    desk.json(&format!("tail bus {stream}")).iter().map(|delta| delta["new"].to_string()).collect()
}

#[test]
fn a_stream_reads_the_topic_of_its_name() {
    let (desk, client) = shared();
    client.create("users", 1, &[]);
    client.write(
        "users",
        &[
            r#"{"USERID":"a","worth":12345678901234567890.123456789,"interests":["x",null],"contact":{"city":"Oslo","other":1},"extra":[]}"#,
            r#"{"schema":{"type":"struct","fields":[]},"payload":{"userid":"b","worth":"1e-9"}}"#,
        ],
    );
    desk.sql(
        "CREATE STREAM users (userid VARCHAR, worth DECIMAL(38, 9), interests ARRAY<VARCHAR>, contact STRUCT<phone VARCHAR, city VARCHAR>)
         WITH ('store' = 'k', 'value.format' = 'json')",
    );
    desk.catch_up();
    assert_eq!(
        events(&desk, "users"),
        [
            r#"{"userid":"a","worth":"12345678901234567890.123456789","interests":["x",null],"contact":{"phone":null,"city":"Oslo"}}"#,
            r#"{"userid":"b","worth":"0.000000001","interests":null,"contact":null}"#,
        ]
    );
}

#[test]
fn a_changelog_takes_its_key_from_the_record_and_a_tombstone_deletes() {
    let (desk, client) = shared();
    client.create("limits", 1, &[]);
    write_keyed(
        &client,
        "limits",
        &[
            (r#"{"account":1}"#, r#"{"amount":10}"#),
            ("2", r#"{"amount":20}"#),
            ("not even JSON", r#"{"account":3,"amount":30}"#),
            (r#"{"schema":null,"payload":{"ACCOUNT":1}}"#, r#"{"amount":11}"#),
            (r#"{"account":2}"#, ""),
            (r#"{"account":9}"#, ""),
        ],
    );
    desk.sql(
        "CREATE CHANGELOG newest (account INT, amount INT, PRIMARY KEY (account))
         WITH ('store' = 'k', 'topic' = 'limits', 'key.format' = 'json', 'key.type' = 'STRUCT<account INT>');
         CREATE SOURCE twin (account INT PRIMARY KEY, amount INT) WITH ('type' = 'kafka', 'connection' = 'k', 'topic' = 'limits')",
    );
    desk.catch_up();
    for table in ["newest", "twin"] {
        assert_eq!(desk.lines(&format!("SELECT * FROM {table} ORDER BY 1")), ["1|11", "3|30"]);
    }
}

const MIXED: [(&str, &str); 7] = [
    ("", r#"{"n":1}"#),
    ("k", r#"{"n":"#),
    ("", r#"{"n":300}"#),
    ("", "[1]"),
    ("k", ""),
    ("", r#"{"op":"c"}"#),
    ("", r#"{"n":2}"#),
];

#[test]
fn a_bad_record_stops_the_source_right_before_it_every_time() {
    let (desk, client) = shared();
    client.create("stops", 1, &[]);
    write_keyed(&client, "stops", &MIXED);
    desk.sql("CREATE STREAM stops (n TINYINT) WITH ('store' = 'k')");
    for _ in 0..2 {
        assert_says(&failure(&desk), "offset 1 of topic stops, partition 0: it is not JSON");
        assert_eq!(events(&desk, "stops"), [r#"{"n":1}"#]);
        let shown = desk.sql("SHOW SOURCES").remove(0);
        assert_eq!([&shown["state"], &shown["position"]], ["failed", "stops:0:1"]);
        desk.sql("RESTART SOURCE stops");
    }
}

#[test]
fn a_bad_record_can_be_set_aside_whole() {
    let (desk, client) = shared();
    client.create("aside", 1, &[]);
    write_keyed(&client, "aside", &MIXED);
    desk.sql("CREATE STREAM aside (n TINYINT) WITH ('store' = 'k', 'bad.records' = 'set_aside')");
    desk.catch_up();
    desk.catch_up();
    assert_eq!(events(&desk, "aside"), [r#"{"n":1}"#, r#"{"n":2}"#]);
    let rejects = events(&desk, "aside_rejects");
    let causes = [
        "not JSON",
        "n: 300 does not fit i8",
        "not a JSON object",
        "tombstone",
        "none of the columns",
    ];
    assert_eq!(rejects.len(), causes.len());
    rejects.iter().zip(causes).for_each(|(reject, cause)| assert_says(reject, cause));
    assert_says(&rejects[0], r#"{"place":"aside:0:1","key":"6b","value":"7b226e223a","#);
}

#[test]
fn an_application_reads_one_topic_and_writes_others() {
    let (desk, client) = shared();
    client.create("pageviews", 1, &[]);
    let view =
        |user: &str, page: &str| format!(r#"{{"viewtime":1,"userid":"{user}","pageid":"{page}"}}"#);
    client.write("pageviews", &[view("a", "x"), view("b", "x"), view("a", "y")]);
    desk.sql(
        "BEGIN APPLICATION views
           CREATE STREAM pageviews (viewtime BIGINT, userid VARCHAR, pageid VARCHAR)
             WITH ('store' = 'k', 'topic' = 'pageviews', 'value.format' = 'json');
           CREATE STREAM of_a WITH ('store' = 'k', 'key.columns' = 'pageid') AS
             SELECT pageid, viewtime FROM pageviews WHERE userid = 'a';
           CREATE CHANGELOG seen_once WITH ('store' = 'k', 'topic.partitions' = 3, 'topic.replicas' = 1) AS
             SELECT pageid, count(userid) AS cnt FROM pageviews GROUP BY pageid HAVING count(userid) = 1;
         END APPLICATION",
    );
    desk.catch_up();
    let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    assert_eq!(
        compacted(&client, "seen_once"),
        [pair(r#"{"pageid":"y"}"#, r#"{"pageid":"y","cnt":1}"#)].into()
    );
    client.write("pageviews", &[view("b", "y"), view("b", "z")]);
    desk.catch_up();
    assert_eq!(
        compacted(&client, "seen_once"),
        [pair(r#"{"pageid":"z"}"#, r#"{"pageid":"z","cnt":1}"#)].into()
    );
    assert_eq!(
        (client.partitions("seen_once"), client.setting("seen_once", "cleanup.policy")),
        (3, "compact".into())
    );
    let records =
        client.read("of_a").into_iter().map(|record| (record.key.unwrap(), record.value.unwrap()));
    assert_eq!(
        records.collect::<Vec<_>>(),
        ["x", "y"].map(|page| (
            format!(r#"{{"pageid":"{page}"}}"#),
            format!(r#"{{"pageid":"{page}","viewtime":1}}"#)
        ))
    );
}

#[test]
fn primitive_keys_are_those_of_kafkas_own_serializers() {
    let (desk, client) = shared();
    desk.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (65, 1), (-2, 2), (-3, 3); DELETE FROM t WHERE id = -2;
         CREATE SINK s FROM t WITH ('store' = 'k', 'topic' = 'primitive', 'value.format' = 'json', 'key.format' = 'primitive')",
    );
    desk.catch_up();
    assert_eq!(client.read("primitive")[0].key.as_deref(), Some("\0\0\0A"));
    desk.sql("CREATE CHANGELOG back (k INT PRIMARY KEY, n INT) WITH ('store' = 'k', 'topic' = 'primitive', 'key.format' = 'primitive')");
    desk.catch_up();
    assert_eq!(desk.lines("SELECT * FROM back ORDER BY 1"), ["-3|3", "65|1"]);
}
