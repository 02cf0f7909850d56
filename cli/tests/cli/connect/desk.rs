use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::fixture::{Desk, Process};

impl Desk {
    /// The rows of a query, each as its values with `|` between them. Null is nothing.
    #[track_caller]
    pub(super) fn lines(&self, query: &str) -> Vec<String> {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let line =
            |row: &Value| row.as_object().unwrap().values().map(text).collect::<Vec<_>>().join("|");
        self.sql(query).iter().map(line).collect()
    }

    /// The message of statements that must fail.
    #[track_caller]
    pub(super) fn refusal(&self, statements: &str) -> String {
        let output = self.sql_command(statements).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{statements}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// The warnings of statements that must succeed.
    #[track_caller]
    pub(super) fn warnings(&self, statements: &str) -> String {
        let output = self.sql_command(statements).output().unwrap();
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{warnings}");
        warnings
    }

    #[track_caller]
    pub(super) fn catch_up(&self) {
        self.text("run bus --until-idle");
    }

    /// Starts `run`, whose messages go to the file `run.err`.
    pub(super) fn start_running(&self) -> Process {
        self.start("run bus", "run")
    }

    /// Waits until a query gives these [`lines`](Self::lines).
    #[track_caller]
    pub(super) fn wait_for(&self, query: &str, lines: &[impl AsRef<str>]) {
        let lines = lines.iter().map(AsRef::as_ref).collect::<Vec<_>>();
        let started = std::time::Instant::now();
        while self.lines(query) != lines && started.elapsed().as_secs() < 120 {
            std::thread::sleep(std::time::Duration::from_millis(30));
        }
        assert_eq!(
            self.lines(query),
            lines,
            "{}",
            fs::read_to_string(self.path("run.err")).unwrap_or_default()
        );
    }

    /// Writes a password to a file, and gives the option that names it.
    pub(crate) fn password_option(&self, password: &str) -> String {
        fs::write(self.path("password"), format!("{password}\n")).unwrap();
        format!("'password.file' = '{}'", self.path("password").display())
    }

    /// Whether any of the bus's files has this text, or any of its deltas, which the files compress.
    pub(super) fn bus_has(&self, text: &str) -> bool {
        fn is_under(path: &Path, text: &str) -> bool {
            match fs::read_dir(path) {
                Ok(mut entries) => entries.any(|entry| is_under(&entry.unwrap().path(), text)),
                Err(_) => fs::read(path).is_ok_and(|bytes| {
                    bytes.windows(text.len()).any(|window| window == text.as_bytes())
                }),
            }
        }
        let hex: String = text
            .bytes()
            .flat_map(|byte| [byte >> 4, byte & 15])
            .map(|digit| char::from_digit(digit.into(), 16).unwrap())
            .collect();
        let printed = ["_definitions", "_connections", "_notes", "_status"]
            .map(|table| self.run(&format!("tail bus {table} --format json")).stdout)
            .concat();
        is_under(&self.path("bus"), text)
            || [text, &hex].iter().any(|text| String::from_utf8_lossy(&printed).contains(text))
    }
}
