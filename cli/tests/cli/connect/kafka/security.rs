use deltabus_servers::{Certificates, Kafka};

use super::assert_says;
use crate::fixture::Desk;

fn connection(address: &str, settings: &str) -> String {
    format!(
        "CREATE OR REPLACE STORAGE CONNECTION k TYPE kafka BOOTSTRAP_SERVERS = ['{address}'] {settings}"
    )
}

fn sasl(mechanism: &str, password: &str) -> String {
    let broker = Kafka::shared();
    let settings = format!(
        "SECURITY_PROTOCOL = 'SASL_SSL' SSL_CA_LOCATION = '{}' SASL_MECHANISM = '{mechanism}' SASL_USERNAME = '{}' OPTIONS ({password})",
        broker.certificates.authority.display(),
        Kafka::USER
    );
    connection(&broker.sasl_address, &settings)
}

/// Sends a row through a topic and back, and gives all that was printed meanwhile.
fn round_trip(desk: &Desk, topic: &str) -> String {
    let statements = format!(
        "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (7);
         CREATE SINK s FROM t WITH ('store' = 'k', 'topic' = '{topic}', 'value.format' = 'json');
         CREATE TABLE back (id INT PRIMARY KEY) WITH ('store' = 'k', 'topic' = '{topic}')"
    );
    let mut printed = Vec::new();
    let commands = [
        desk.sql_command(&statements),
        desk.command("run bus --until-idle"),
        desk.command("run bus --until-idle"),
    ];
    for mut command in commands {
        let output = command.env("KAFKA_PASSWORD", Kafka::PASSWORD).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        printed.extend([output.stdout, output.stderr].concat());
        Kafka::shared().client().stable_ends(topic);
    }
    assert_eq!(desk.lines("SELECT * FROM back"), ["7"]);
    String::from_utf8(printed).unwrap()
}

#[test]
fn each_mechanism_works_over_tls_and_the_password_is_nowhere() {
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let desk = Desk::new();
        let password = match mechanism {
            "PLAIN" => "'password.env' = 'KAFKA_PASSWORD'".into(),
            _ => desk.password_option(Kafka::PASSWORD),
        };
        desk.sql(&sasl(mechanism, &password));
        assert_eq!(round_trip(&desk, mechanism), "");
        let shown = format!("{:?}", desk.sql("SHOW CONNECTIONS; SHOW SOURCES; SHOW SINKS"));
        assert!(shown.contains(Kafka::USER) && !shown.contains(Kafka::PASSWORD), "{shown}");
        assert!(!desk.bus_has(Kafka::PASSWORD));
    }
}

#[test]
fn a_client_can_prove_itself_with_a_certificate() {
    let desk = Desk::new();
    let broker = Kafka::shared();
    let Certificates { authority, certificate, key } = &broker.certificates;
    let [authority, certificate, key] = [authority, certificate, key].map(|path| path.display());
    let settings = format!(
        "SECURITY_PROTOCOL = 'SSL' SSL_CA_LOCATION = '{authority}' SSL_CERTIFICATE_LOCATION = '{certificate}' SSL_KEY_LOCATION = '{key}'"
    );
    desk.sql(&connection(&broker.tls_address, &settings));
    assert_eq!(round_trip(&desk, "certified"), "");
}

#[test]
fn a_wrong_password_or_an_unknown_authority_is_named() {
    let desk = Desk::new();
    let broker = Kafka::shared();
    let create = "CREATE STREAM s (n INT) WITH ('store' = 'k')";
    desk.sql(&sasl("SCRAM-SHA-256", &desk.password_option("mistaken")));
    let message = desk.refusal(create);
    assert_says(&message, "cannot get in");
    assert_says(&message, "Authentication failed");
    assert!(!message.contains("mistaken") && !message.contains("rdkafka"), "{message}");

    let stranger = Certificates::new(&desk.path("")).authority;
    let settings = format!("SECURITY_PROTOCOL = 'SSL' SSL_CA_LOCATION = '{}'", stranger.display());
    desk.sql(&connection(&broker.tls_address, &settings));
    assert_says(&desk.refusal(create), "certificate verify failed");
}
