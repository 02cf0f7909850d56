//! What the statements accept, and what they refuse.

use super::{CHANGES, FILES, LISTED, NOTHING, OFTEN, assert_has};
use crate::fixture::Desk;

#[test]
fn a_stream_needs_a_volume_with_a_recursive_directory() {
    let desk = Desk::new();
    desk.write_file("top", 1);
    desk.write_file("below/deep", 2);
    let create = format!("CREATE OR REPLACE EXTERNAL VOLUME v LOCATION '{}'", desk.folder_url());

    assert_has(&desk.warnings(&format!("{create} RECURSIVE = TRUE")), "stays empty");
    desk.catch_up();
    assert_eq!(desk.lines(FILES), NOTHING);
    assert_has(&desk.refusal("CREATE STREAM s ON VOLUME v"), "DIRECTORY = (ENABLE = TRUE)");

    desk.sql(&format!("{create} DIRECTORY = (ENABLE = TRUE)"));
    desk.catch_up();
    assert_eq!(desk.lines(FILES), ["top|1"]);
    assert_has(&desk.refusal("CREATE STREAM s ON VOLUME v"), "RECURSIVE = TRUE");

    assert_has(&desk.refusal("CREATE TABLE t (a INT); CREATE STREAM s ON VOLUME t"), "no volume");
}

#[test]
fn a_wrong_option_is_refused_by_name() {
    let desk = Desk::new();
    desk.write_file("a", 1);
    let folder = desk.folder_url();
    let near = "ENDPOINT = 'http://127.0.0.1:1'";
    for (location, options, text) in [
        (&*folder, "COLOUR = red", "'colour' is not an option"),
        (&folder, near, "'endpoint' is not an option of a volume on a folder"),
        (&folder, "REFRESH_INTERVAL = 0", "seconds above 0"),
        (&folder, "REFRESH_INTERVAL = 1e300", "seconds above 0"),
        (&folder, "REFRESH_INTERVAL = 'nan'", "seconds above 0"),
        ("files", "", "a LOCATION is"),
        ("file://files", "", "no absolute path"),
        ("s3://b", "", "needs an ENDPOINT"),
        ("s3://b", "END_POINT = 'x'", "'end.point' is not an option"),
        ("s3://b", &format!("{near} ACCESS_KEY_ID = 'a'"), "PASSWORD_ENV or PASSWORD_FILE"),
        ("s3://b", &format!("{near} PASSWORD_ENV = 'A'"), "needs its ACCESS_KEY_ID"),
        ("s3://b", &format!("{near} SECRET_ACCESS_KEY = 'a'"), "'password.env'"),
        ("s3://b", &format!("{near} REGION = 'a\nb'"), "one word"),
        ("s3://b", &format!("{near} SSL_CA = 'a'"), "https"),
    ] {
        assert_has(&desk.volume_refusal(location, options), text);
    }
    let create = format!("CREATE EXTERNAL VOLUME v LOCATION '{folder}'");
    for (statement, text) in [
        (format!("CREATE EXTERNAL VOLUME v {LISTED}"), "needs a LOCATION"),
        (format!("{create} RECURSIVE = yes"), "TRUE or FALSE"),
        (format!("{create} DIRECTORY = (AUTO_REFRESH = FALSE) {OFTEN}"), "no REFRESH_INTERVAL"),
        (
            format!("CREATE STORAGE CONNECTION c TYPE s3 {near} {OFTEN}"),
            "'refresh.interval' is not",
        ),
        ("CREATE SOURCE v WITH ('type' = 'volume')".into(), "CREATE EXTERNAL VOLUME"),
    ] {
        assert_has(&desk.refusal(&statement), text);
    }
    assert_eq!(desk.lines("SHOW VOLUMES"), NOTHING);
}

#[test]
fn without_auto_refresh_a_volume_is_listed_each_time_that_it_starts() {
    let desk = Desk::new();
    desk.write_file("a", 1);
    desk.sql(&format!(
        "CREATE EXTERNAL VOLUME v LOCATION '{}' DIRECTORY = (ENABLE = TRUE, AUTO_REFRESH = FALSE)",
        desk.folder_url()
    ));
    desk.write_file("b", 2);
    let _run = desk.run_volume();
    desk.wait_for(FILES, &["a|1", "b|2"]);
    desk.write_file("c", 3);
    desk.sql("RESTART VOLUME v");
    desk.wait_for(FILES, &["a|1", "b|2", "c|3"]);
}

#[test]
fn only_the_volume_writes_its_table_and_dropping_it_leaves_the_files() {
    let desk = Desk::new();
    desk.write_file("a", 1);
    desk.create_volume(&desk.folder_url(), "");
    desk.refusal("DELETE FROM v");
    assert_eq!(desk.lines(FILES), ["a|1"]);
    assert_eq!(desk.lines(CHANGES), NOTHING);

    let _run = desk.run_volume();
    desk.sql("DROP STREAM s; DROP VOLUME v");
    assert_eq!(desk.lines("SHOW VOLUMES"), NOTHING);
    desk.refusal(FILES);
    assert_eq!(desk.read("files/a"), "x");
}

#[test]
fn a_stream_can_start_with_the_files_that_are_there() {
    let desk = Desk::new();
    desk.write_file("a", 1);
    desk.create_volume(&desk.folder_url(), "");
    desk.sql(
        "CREATE OR REPLACE STREAM s ON VOLUME v WITH PROPERTIES ('SHOW_INITIAL_ROWS' = 'TRUE')",
    );
    assert_eq!(desk.lines(CHANGES), ["a|INSERT|1"]);
}

#[test]
fn a_replacement_that_fails_leaves_the_volume_and_its_stream() {
    let desk = Desk::new();
    desk.write_file("a", 1);
    desk.create_volume(&desk.folder_url(), "");
    desk.write_file("b", 2);
    let missing = format!("{}/missing", desk.folder_url());
    desk.refusal(&format!("CREATE OR REPLACE EXTERNAL VOLUME v LOCATION '{missing}' {LISTED}"));
    desk.catch_up();
    assert_eq!(desk.lines(CHANGES), ["b|INSERT|2"]);
}
