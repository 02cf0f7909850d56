//! Volumes, on folders and on a real S3 server.

mod buckets;
mod faulty_server;
mod folders;
mod kills;
mod statements;

use std::fs;

use deltabus_servers::S3;
use serde_json::Value;

use crate::fixture::{Desk, Process, wait_until};

const LISTED: &str = "DIRECTORY = (ENABLE = TRUE) RECURSIVE = TRUE";
const OFTEN: &str = "REFRESH_INTERVAL = 0.02";
const FILES: &str = "SELECT relative_path, size FROM v ORDER BY 1";
const CHANGES: &str = "SELECT relative_path, __change_type, size FROM s ORDER BY 1, 2";
const NOTHING: [&str; 0] = [];

/// Each test has the volume `v` and the stream `s` on it. One on a folder is at `files`.
impl Desk {
    fn write_file(&self, name: &str, size: usize) {
        let path = self.path("files").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, vec![b'x'; size]).unwrap();
    }

    fn folder_url(&self) -> String {
        format!("file://{}", self.path("files").display())
    }

    /// The options that reach a server with its key.
    fn s3_options(&self, server: &S3) -> String {
        self.password_option(S3::SECRET);
        format!(
            "ENDPOINT = '{}' REGION = '{}' ACCESS_KEY_ID = '{}' PASSWORD_FILE = '{}'",
            server.endpoint,
            S3::REGION,
            S3::KEY_ID,
            self.path("password").display()
        )
    }

    #[track_caller]
    fn create_volume(&self, location: &str, options: &str) {
        self.sql(&format!(
            "CREATE EXTERNAL VOLUME v LOCATION '{location}' {LISTED} {options};
             CREATE STREAM s ON VOLUME v"
        ));
    }

    #[track_caller]
    fn volume_refusal(&self, location: &str, options: &str) -> String {
        self.refusal(&format!("CREATE EXTERNAL VOLUME v LOCATION '{location}' {LISTED} {options}"))
    }

    fn shown_volume(&self) -> Value {
        self.sql("SHOW VOLUMES").remove(0)
    }

    /// Waits until the volume is held up by an error with this text.
    #[track_caller]
    fn wait_for_trouble(&self, text: &str) {
        wait_until(|| {
            let shown = self.shown_volume();
            shown["state"] == "retrying" && shown["error"].as_str().unwrap().contains(text)
        });
    }

    #[track_caller]
    fn wait_for_recovery(&self) {
        wait_until(|| self.shown_volume()["state"] == "running");
    }

    /// Starts `run`, and waits until it has the volume.
    fn run_volume(&self) -> Process {
        let run = self.start_running();
        wait_until(|| self.read("run.err").contains("is running"));
        run
    }

    /// How many rows have ever been deleted. The stream would net those that came back.
    fn deletions(&self) -> usize {
        self.json("tail bus v").iter().filter(|delta| delta["operation"] == "delete").count()
    }
}

#[track_caller]
fn assert_has(message: &str, text: &str) {
    assert!(message.contains(text), "{message}");
}
