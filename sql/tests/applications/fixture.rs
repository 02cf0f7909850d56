use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use deltabus::{
    Bus, Config, EventStream, ReaderOptions, Record, Row, TableOptions, Timestamp, Value, Writer,
};
use deltabus_sql::{ConnectorRuntime, Job, Operators, Runner, Script, Session};
use tempfile::TempDir;

const NANOS_PER_MS: i64 = 1_000_000;

/// A bus, and a session on it.
pub(crate) struct Desk {
    pub(crate) session: Session,
    pub(crate) bus: Bus,
    operators: Operators,
    add_connectors: Box<dyn Fn(Runner) -> Runner + Send + Sync>,
    _directory: TempDir,
}

impl Desk {
    /// A new bus, after these statements.
    #[track_caller]
    pub(crate) fn new(statements: &str) -> Self {
        Self::with(Operators::default(), statements)
    }

    #[track_caller]
    pub(crate) fn with(operators: Operators, statements: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let bus = Bus::open_with(directory.path(), &Config::default().ring_bytes(1 << 16)).unwrap();
        let session = Session::new(&bus).with_operators(operators.clone());
        let mut desk = Self {
            session,
            bus,
            operators,
            add_connectors: Box::new(|runner| runner),
            _directory: directory,
        };
        desk.sql(statements);
        desk
    }

    #[track_caller]
    pub(crate) fn sql(&mut self, statements: &str) {
        self.rows(statements);
    }

    /// Runs statements and keeps the partition `sql`, which spares a sync.
    #[track_caller]
    pub(crate) fn write(&mut self, statements: &str) {
        let mut script = Script::default();
        script.push(statements);
        script.finish();
        for statement in script {
            self.session.run(&statement).unwrap_or_else(|error| panic!("{statements}: {error}"));
        }
    }

    /// The last statement's rows as [`line`]s, sorted.
    #[track_caller]
    pub(crate) fn rows(&mut self, statements: &str) -> Vec<String> {
        match self.session.execute(statements) {
            Ok(outcome) => sorted(outcome.rows().iter().map(|row| line(row))),
            Err(error) => panic!("{statements}: {error}"),
        }
    }

    #[track_caller]
    pub(crate) fn all(&mut self, relation: &str) -> Vec<String> {
        self.rows(&format!("SELECT * FROM {relation}"))
    }

    #[track_caller]
    pub(crate) fn refuses(&mut self, statements: &str, cause: &str) {
        let error = self.session.execute(statements).expect_err(statements).to_string();
        assert!(error.contains(cause), "{statements}: {error}");
    }

    /// One column of what `SHOW APPLICATIONS` says of an application.
    #[track_caller]
    pub(crate) fn shown(&mut self, application: &str, column: &str) -> String {
        let outcome = self.session.execute("SHOW APPLICATIONS").unwrap();
        let index = outcome.columns().iter().position(|field| field.name() == column).unwrap();
        let row = outcome.rows().iter().find(|row| row[0] == application.into()).unwrap();
        line(&row[index..=index])
    }

    #[track_caller]
    pub(crate) fn job(&self, application: &str) -> Job {
        Job::open(&self.bus, application, &self.operators).unwrap()
    }

    /// Gives a new session and every later runner these connectors.
    #[allow(dead_code, reason = "only the tests of deltabus-connect have connectors")]
    pub(crate) fn use_connectors(&mut self, connectors: impl ConnectorRuntime + Clone + 'static) {
        self.session = Session::new(&self.bus).with_connectors(connectors.clone());
        self.add_connectors = Box::new(move |runner| runner.with_connectors(connectors.clone()));
    }

    pub(crate) fn runner(&self) -> Runner {
        (self.add_connectors)(Runner::new(&self.bus, self.operators.clone()).unwrap())
    }

    /// Runs every application until it has caught up, and gives the failures.
    pub(crate) fn try_run(&self) -> Vec<String> {
        let mut runner = self.runner();
        let mut failures = Vec::new();
        let mut tell = |event: deltabus_sql::Event<'_>| {
            if let deltabus_sql::Event::Failed(error) = event {
                failures.push(error.to_string());
            }
        };
        wait_until(|| {
            runner.poll(&mut tell).unwrap() == 0 && runner.is_caught_up(&mut tell).unwrap()
        });
        assert_eq!(runner.longest_delay(), None);
        runner.close().unwrap();
        failures
    }

    #[track_caller]
    pub(crate) fn run(&self) {
        assert_eq!(self.try_run(), NONE);
    }

    /// Runs statements, and then every application.
    #[track_caller]
    pub(crate) fn feed(&mut self, statements: &str) {
        self.sql(statements);
        self.run();
    }

    /// Each block of a partition that changes a relation: its commit time, and its deltas by relation.
    pub(crate) fn blocks(
        &self,
        partition: &str,
    ) -> Vec<(Timestamp, BTreeMap<String, Vec<String>>)> {
        let mut reader = self.bus.reader(partition, &ReaderOptions::default()).unwrap();
        let mut blocks = Vec::new();
        let shown = |row: Option<Record<'_>>| row.map_or("-".into(), |row| line(&row.values()));
        while let Some(block) = reader.read().unwrap() {
            let mut deltas = BTreeMap::<_, Vec<_>>::new();
            for delta in block.all_deltas().filter(|delta| !delta.table().is_bookkeeping()) {
                let count = delta.modify_count();
                let old = shown(delta.old());
                let new = shown(delta.new());
                deltas
                    .entry(delta.table().name().into())
                    .or_default()
                    .push(format!("{count}: {old} > {new}"));
            }
            blocks.extend((!deltas.is_empty()).then_some((block.time(), deltas)));
        }
        blocks
    }

    /// Gives the bytes in each row of a bookkeeping table the next format version, as a later release would.
    pub(crate) fn raise_version(&self, partition: &str, table: &str) {
        let mut writer = self.bus.writer(partition).unwrap();
        let info = writer.tables().iter().find(|info| info.name() == table).unwrap();
        let table = info.table().unwrap();
        let mut rows: Vec<_> = writer.rows(table).iter().map(|record| record.values()).collect();
        for row in &mut rows {
            let Value::Binary(bytes) = &mut row[1] else { panic!("the row has no bytes") };
            bytes[0] += 1;
            writer.upsert(table, &row[..]).unwrap();
        }
        writer.close().unwrap();
    }

    /// The writer of a partition that has a shard of the event stream `ticks`.
    pub(crate) fn venue(&self, partition: &str) -> Venue {
        let options = deltabus::WriterOptions::default().simulated_time();
        let mut writer = self.bus.writer_with(partition, &options).unwrap();
        writer.set_time(ms(0));
        let ticks = writer.event_stream_with("ticks", &TableOptions::default().sharded()).unwrap();
        Venue { writer, ticks }
    }
}

#[derive(Row, Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tick {
    pub(crate) price: i64,
}

pub(crate) struct Venue {
    pub(crate) writer: Writer,
    ticks: EventStream<Tick>,
}

impl Venue {
    pub(crate) fn tick(&mut self, time_ms: i64, price: i64) {
        self.writer.set_time(ms(time_ms));
        self.writer.emit(self.ticks, Tick { price }).unwrap();
    }
}

pub(crate) const NONE: [&str; 0] = [];

pub(crate) fn ms(milliseconds: i64) -> Timestamp {
    Timestamp::from_nanos(milliseconds * NANOS_PER_MS)
}

/// The values with spaces between them, and timestamps as milliseconds.
pub(crate) fn line(row: &[Value]) -> String {
    let shown = |value: &Value| match value {
        Value::Text(text) => text.clone(),
        Value::Timestamp(time) => (time.as_nanos() / NANOS_PER_MS).to_string(),
        other => other.to_string(),
    };
    row.iter().map(shown).collect::<Vec<_>>().join(" ")
}

pub(crate) fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    lines.sort();
    lines
}

#[track_caller]
pub(crate) fn catch_up(job: &mut Job) {
    while job.poll().unwrap() > 0 || !job.is_caught_up().unwrap() {}
}

/// The deadline only turns a hang into a failure.
#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_micros(200));
    }
}
