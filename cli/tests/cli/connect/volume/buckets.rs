//! Volumes on a real S3 server.

use std::fs;

use deltabus_servers::{Certificates, S3};

use super::{CHANGES, FILES, LISTED, NOTHING, OFTEN, assert_has};
use crate::fixture::Desk;

#[test]
fn a_volume_has_the_objects_below_its_prefix_whatever_their_names() {
    let desk = Desk::new();
    let server = S3::start();
    server.put("data", b"");
    for key in ["a b+/gone", "a b+/grown", "a b+/marker/", "a b+c/beside", "top"] {
        server.put(&format!("data/{key}"), if key.ends_with('/') { b"" } else { b"x" });
    }
    let options = desk.s3_options(&server);
    desk.create_volume("s3://data/a b+", &options);
    assert_eq!(desk.lines(FILES), ["gone|1", "grown|1"]);

    server.delete("data/a b+/gone");
    server.put("data/a b+/grown", b"xx");
    desk.catch_up();
    assert_eq!(
        desk.lines(CHANGES),
        ["gone|DELETE|1", "grown|UPDATE_AFTER|2", "grown|UPDATE_BEFORE|1"]
    );

    let names = [" a+b ", "%41", "<&>'\"", "a\u{1}\n", "a#1", "deep/er/é?"];
    names.iter().for_each(|name| server.put(&format!("data/a b+/{name}"), b""));
    desk.catch_up();
    assert_eq!(desk.lines("SELECT relative_path FROM v WHERE size = 0 ORDER BY 1"), names);
    assert_eq!(
        desk.lines("SELECT url FROM v WHERE relative_path = 'a#1'"),
        ["s3://data/a%20b%2B/a%231"]
    );

    desk.sql(&format!(
        "CREATE EXTERNAL VOLUME flat LOCATION 's3://data' DIRECTORY = (ENABLE = TRUE) {options}"
    ));
    assert_eq!(desk.lines("SELECT relative_path, url FROM flat"), ["top|s3://data/top"]);
}

#[test]
fn a_listing_goes_on_past_its_first_page() {
    let desk = Desk::new();
    let server = S3::start();
    server.put("data", b"");
    let keys: Vec<_> = (0..1_010).map(|number| format!("{number:04} +")).collect();
    keys.iter().for_each(|key| server.put(&format!("data/{key}"), b""));
    desk.create_volume("s3://data", &desk.s3_options(&server));
    desk.catch_up();
    assert_eq!(desk.lines("SELECT relative_path FROM v ORDER BY 1"), keys);
    assert_eq!(desk.lines(CHANGES), NOTHING);
}

#[test]
fn a_wrong_secret_a_dead_server_or_a_missing_bucket_deletes_nothing() {
    let desk = Desk::new();
    let mut server = S3::start();
    let options = format!("{} {OFTEN}", desk.s3_options(&server));
    assert_has(&desk.volume_refusal("s3://data", &options), "NoSuchBucket");
    server.put("data", b"");
    server.put("data/a", b"x");
    assert_has(&desk.volume_refusal("s3://data", &options.replace("north", "south")), "region");
    desk.create_volume("s3://data", &options);
    let run = desk.run_volume();

    desk.password_option("stale-secret");
    desk.wait_for_trouble("SignatureDoesNotMatch");
    fs::remove_file(desk.path("password")).unwrap();
    desk.wait_for_trouble("'password.file'");
    desk.password_option(S3::SECRET);
    desk.wait_for_recovery();

    // This comes before the crash, since MinIO brings back a bucket that is deleted as it starts.
    drop(run);
    let log = desk.read("run.err");
    server.delete("data/a");
    server.delete("data");
    assert_has(&desk.error("run bus --until-idle", 1), "NoSuchBucket");
    server.put("data", b"");
    server.put("data/a", b"x");
    let _run = desk.run_volume();
    desk.wait_for_recovery();

    server.crash();
    desk.wait_for_trouble("no answer from");
    server.resume();
    desk.wait_for_recovery();
    assert_eq!((desk.lines(FILES), desk.deletions()), (vec!["a|1".into()], 0));

    let shown = desk.shown_volume().to_string();
    assert!(desk.bus_has(S3::KEY_ID) && shown.contains(S3::KEY_ID));
    for secret in [S3::SECRET, "stale-secret"] {
        assert!(!desk.bus_has(secret) && !shown.contains(secret) && !log.contains(secret));
    }
}

#[test]
fn with_no_key_nothing_is_signed_whatever_the_environment_has() {
    let desk = Desk::new();
    let server = S3::start();
    server.put("data", b"");
    server.put("data/a", b"x");
    let create = format!(
        "CREATE EXTERNAL VOLUME v LOCATION 's3://data' {LISTED} ENDPOINT = '{}'",
        server.endpoint
    );
    let mut command = desk.sql_command(&create);
    command.envs([
        ("AWS_ACCESS_KEY_ID", S3::KEY_ID),
        ("AWS_SECRET_ACCESS_KEY", S3::SECRET),
        ("AWS_REGION", S3::REGION),
    ]);
    let message = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert_has(&message, "AccessDenied");
    assert_has(&message, "not signed");

    server.make_public("data");
    desk.sql(&create);
    assert_eq!(desk.lines(FILES), ["a|1"]);
}

#[test]
fn a_connection_with_tls_trusts_only_its_authority() {
    let desk = Desk::new();
    let server = S3::start_with_tls();
    server.put("data", b"");
    server.put("data/a", b"x");
    let options = desk.s3_options(&server);
    let stranger = Certificates::new(&desk.path(""));
    for (authority, text) in [
        (String::new(), "cannot list"),
        (format!("SSL_CA = '{}'", stranger.authority.display()), "certificate"),
        (format!("SSL_CA = '{}'", stranger.key.display()), "has no certificate"),
        ("SSL_CA = 'nowhere'".into(), "cannot read nowhere"),
    ] {
        assert_has(&desk.volume_refusal("s3://data", &format!("{options} {authority}")), text);
    }

    // An endpoint without a scheme has TLS.
    desk.sql(&format!(
        "CREATE STORAGE CONNECTION c TYPE s3 ENDPOINT = '{}' REGION = '{}' SSL_CA = '{}'
           ACCESS_KEY_ID = '{}' PASSWORD_ENV = 'STORE_KEY'",
        server.endpoint.trim_start_matches("https://"),
        S3::REGION,
        server.certificates.authority.display(),
        S3::KEY_ID
    ));
    let create =
        format!("CREATE EXTERNAL VOLUME v LOCATION 's3://data' USING CONNECTION c {LISTED}");
    assert_has(&desk.refusal(&create), "STORE_KEY");
    assert!(desk.sql_command(&create).env("STORE_KEY", S3::SECRET).status().unwrap().success());
    server.put("data/b", b"xx");
    let mut run = desk.command("run bus --until-idle");
    assert!(run.env("STORE_KEY", S3::SECRET).status().unwrap().success());
    assert_eq!(desk.lines(FILES), ["a|1", "b|2"]);
    let shown = desk.lines("SHOW CONNECTIONS; SHOW VOLUMES").concat();
    assert!(
        shown.contains("STORE_KEY") && !shown.contains(S3::SECRET) && !desk.bus_has(S3::SECRET)
    );
}
