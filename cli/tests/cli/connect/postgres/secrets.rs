//! What a connection sends, and to whom.

use super::Capture;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

fn source(url: &str, options: &str) -> String {
    format!(
        "CREATE OR REPLACE SOURCE t WITH ('type' = 'cdc', 'url' = '{url}', 'table.name' = 't' {options})"
    )
}

#[test]
fn require_auth_is_obeyed_before_a_password_is_sent() {
    let capture = Capture::new(&format!(
        "{TABLE}; CREATE ROLE cleartext LOGIN SUPERUSER PASSWORD 'p'; CREATE ROLE scram LOGIN SUPERUSER PASSWORD 'p'"
    ));
    let create = |parameters: &str, password: &str| {
        source(
            &format!("{}?{parameters}", capture.url()),
            &format!(", {}", capture.desk.password_option(password)),
        )
    };
    for (parameters, cause) in [
        (
            "user=cleartext&require_auth=scram-sha-256",
            "is 'password', which require_auth does not allow",
        ),
        ("user=cleartext&require_auth=!password,!md5", "is 'password'"),
        ("user=cleartext&require_auth=md5&require_auth=password", "is 'password'"),
        ("user=admin&require_auth=scram-sha-256", "is 'none'"),
        ("user=scram&require_auth=!scram-sha-256", "is 'scram-sha-256'"),
        ("user=scram&require_auth=scram", "and not 'scram'"),
        ("user=scram&require_auth=!md5,password", "and not 'password'"),
        ("user=scram&channel_binding=require", "channel_binding"),
        ("user=scram&sslcrl=revoked.pem", "sslcrl"),
    ] {
        capture.refuses(&create(parameters, "wrong"), cause);
    }
    assert!(!capture.server.log().contains("password authentication failed"));
    for parameters in [
        "user=scram&require_auth=scram-sha-256",
        "user=cleartext&require_auth=!none",
        "user=admin&require_auth=none,md5",
    ] {
        assert_eq!(capture.desk.warnings(&create(parameters, "p")), "");
    }
}

#[test]
fn a_unix_socket_needs_no_tls() {
    let capture = Capture::new(TABLE);
    let folder = capture.server.socket_folder().display().to_string();
    let port = capture.server.port;
    let url = format!("postgresql:///postgres?host={folder}&port={port}&user=admin");
    capture.refuses(&source(&url, ", 'ssl.mode' = 'require'"), "a Unix socket has no TLS");
    capture.desk.sql(&source(&url, ""));
    capture.desk.sql(&source(
        &format!("postgresql://admin@{}:{port}/postgres", folder.replace('/', "%2F")),
        "",
    ));
    capture.desk.catch_up();
    capture.change("INSERT INTO t VALUES (2)");
    capture.agrees("SELECT * FROM t ORDER BY id");
}

#[test]
fn a_certificate_of_version_1_will_do_where_none_is_verified() {
    let mut capture = Capture::new(TABLE);
    capture.server.certificates.use_version_1();
    let url = format!("{}?user=admin", capture.url());
    for version in ["TLSv1.2", "TLSv1.3"] {
        capture.server.sql(&format!("ALTER SYSTEM SET ssl_max_protocol_version = '{version}'"));
        capture.server.stop();
        capture.server.resume();
        capture.desk.sql(&source(&url, ""));
        capture.desk.sql(&source(&url, ", 'ssl.mode' = 'require'"));
        capture.desk.catch_up();
        capture.agrees("SELECT * FROM t");
    }
    capture.refuses(&source(&url, ", 'ssl.mode' = 'verify-full'"), "certificate");
}
