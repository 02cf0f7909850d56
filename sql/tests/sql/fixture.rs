use deltabus::{Bus, Config, Field, Value};
use deltabus_format::value_to_text;
use deltabus_sql::{Outcome, Session};
use tempfile::TempDir;

/// An empty bus, and a session on it.
pub(crate) struct Fixture {
    pub(crate) session: Session,
    pub(crate) bus: Bus,
    _folder: TempDir,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let bus = Bus::open_with(folder.path(), &Config::default().ring_bytes(1 << 18)).unwrap();
        Self { session: Session::new(&bus), bus, _folder: folder }
    }

    /// The rows of the last of some statements that must succeed, each as its cells between spaces.
    #[track_caller]
    pub(crate) fn run(&mut self, text: &str) -> Vec<String> {
        cells(&self.session.execute(text).unwrap()).iter().map(|row| row.join(" ")).collect()
    }

    /// Checks that statements fail with a message that has `part`.
    #[track_caller]
    pub(crate) fn fails(&mut self, text: &str, part: &str) {
        let message = self.session.execute(text).unwrap_err().to_string();
        assert!(message.contains(part), "{message}");
    }
}

pub(crate) fn cells(outcome: &Outcome) -> Vec<Vec<String>> {
    let cell = |(column, value): (&Field, &Value)| match value {
        Value::Null => "NULL".into(),
        value => value_to_text(column.kind(), value.clone()),
    };
    let row = |row: &Vec<Value>| outcome.columns().iter().zip(row).map(cell).collect();
    outcome.rows().iter().map(row).collect()
}
