//! Sources and sinks, through a connector of the user's own.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deltabus::{Field, Position, Stop, Type};
use deltabus_connect::{Connector, Connectors, SinkReader, SourceWriter};
use deltabus_sql::{ConnectorConfig, Creation, Error, Event, Result, Session};

use crate::fixture::{Desk, NONE, line};

#[path = "../../sql/tests/applications/fixture.rs"]
#[allow(dead_code, reason = "the tests of applications use the rest")]
mod fixture;

/// What lies outside the bus.
#[derive(Default)]
struct World {
    /// The sources and sinks that are set up.
    set_up: Vec<String>,
    /// What each source reads: numbers, or text that is none.
    lines: Vec<&'static str>,
    /// How often a source is still to lose its connection, after it has written a row.
    outages: usize,
    /// The step at which a statement is to die.
    crash: Option<&'static str>,
    sent: Vec<String>,
    positions: BTreeMap<String, Vec<Position>>,
}

#[derive(Clone, Default)]
struct Pipe(Arc<Mutex<World>>);

impl Pipe {
    fn world(&self) -> std::sync::MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    fn pass(&self, step: &str) {
        let crash = self.world().crash.take_if(|crash| *crash == step);
        assert!(crash.is_none(), "a crash");
    }
}

/// What a source or a sink sets up.
fn label(config: &ConnectorConfig) -> String {
    config.options().remove("label").unwrap_or(config.name().into())
}

impl Connector for Pipe {
    fn create(&self, config: &ConnectorConfig) -> Result<Creation> {
        if config.options().contains_key("broken") {
            return Err(Error::new("it is broken"));
        }
        let mut creation = Creation::default();
        creation.needs_set_up = true;
        creation.sets_aside = config.options().contains_key("lenient");
        creation.fields.extend(config.fields().is_empty().then(|| Field::new("n", Type::Int(8))));
        Ok(creation)
    }

    fn set_up(&self, config: &ConnectorConfig, _: Stop) -> Result<BTreeMap<String, String>> {
        self.pass("set up");
        self.world().set_up.push(label(config));
        if config.options().contains_key("late") {
            return Err(Error::new("it has failed late"));
        }
        Ok(BTreeMap::new())
    }

    fn receive(&self, config: &ConnectorConfig, writer: &mut SourceWriter) -> Result<()> {
        assert!(!config.options().contains_key("panics"), "a bug");
        let lines = self.world().lines.clone();
        for (index, text) in lines
            .iter()
            .enumerate()
            .skip(writer.note("position").map_or(0, |count| count.parse().unwrap()))
        {
            match text.parse::<i64>() {
                Ok(number) => _ = writer.put(None, &[number.into()])?,
                Err(_) => writer.set_aside(
                    &format!("line {index}"),
                    None,
                    Some(text.as_bytes()),
                    "no number",
                )?,
            }
            writer.set_note("position", &(index + 1).to_string());
            if let outages @ 1.. = &mut self.world().outages {
                *outages -= 1;
                return Err(Error::transient("the line is down"));
            }
            writer.commit()?;
        }
        writer.set_caught_up()?;
        writer.sleep(Duration::MAX);
        Ok(())
    }

    fn send(&self, config: &ConnectorConfig, reader: &mut SinkReader) -> Result<()> {
        reader.resume(self.world().positions.entry(config.name().into()).or_default())?;
        while !reader.is_stopping() {
            let has_taken = reader.take(|batch| {
                let rows: Vec<_> = match batch.block() {
                    Some(_) => batch
                        .deltas()
                        .map(|delta| delta.new().map_or("-".into(), |row| line(&row.values())))
                        .collect(),
                    None => batch
                        .rows()
                        .unwrap()
                        .iter()
                        .map(|row| format!("={}", line(&row.values())))
                        .collect(),
                };
                self.world().sent.push(rows.join(","));
                Ok(())
            })?;
            self.world().positions.insert(config.name().into(), reader.positions());
            if has_taken { reader.acknowledge()? } else { reader.idle()? }
        }
        Ok(())
    }

    fn remove(&self, config: &ConnectorConfig) -> Result<()> {
        self.pass("remove");
        self.world().set_up.retain(|name| *name != label(config));
        Ok(())
    }

    fn takes_connection(&self, kind: &str, _: &BTreeMap<String, String>) -> Result<bool> {
        Ok(kind == "pipe")
    }
}

fn desk(lines: &[&'static str], statements: &str) -> (Desk, Pipe) {
    let mut desk = Desk::new("");
    let pipe = Pipe::default();
    pipe.world().lines = lines.into();
    desk.use_connectors(Connectors::default().with("pipe", pipe.clone()));
    desk.sql(&format!("CREATE STORAGE CONNECTION c TYPE pipe; {statements}"));
    (desk, pipe)
}

#[test]
fn one_run_takes_rows_from_a_store_through_an_application_to_a_store() {
    let (mut desk, pipe) = desk(
        &["1", "2"],
        "BEGIN APPLICATION a
           CREATE STREAM numbers (n BIGINT) WITH ('store' = 'c');
           CREATE CHANGELOG total WITH ('store' = 'c') AS SELECT sum(n) AS n FROM numbers HAVING count(*) > 0;
         END APPLICATION",
    );
    desk.run();
    pipe.world().lines.push("4");
    desk.run();
    assert_eq!(pipe.world().sent, ["1", "3", "7"]);
    desk.refuses("INSERT INTO numbers VALUES (8)", "belongs to source numbers");
    desk.refuses("DROP SINK total", "names a store");
    desk.refuses("DROP STREAM numbers", "application a reads it");
    desk.sql("DROP APPLICATION a");
    assert_eq!(pipe.world().set_up, ["numbers"]);
    desk.sql("DROP STREAM numbers; DROP CONNECTION c");
    assert_eq!((desk.rows("SHOW TABLES"), pipe.world().set_up.len()), (vec![], 0));
}

#[test]
fn a_statement_that_fails_leaves_nothing_here_or_outside() {
    let (mut desk, pipe) = desk(&[], "CREATE TABLE t (n INT)");
    for (statement, cause) in [
        (
            "BEGIN APPLICATION a CREATE STREAM s (n INT) WITH ('store' = 'c'); CREATE STREAM o WITH ('store' = 'c', 'broken' = 1) AS SELECT * FROM s; END APPLICATION",
            "it is broken",
        ),
        ("CREATE SOURCE s WITH ('type' = 'pipe', 'timestamp' = 'nope')", "nope"),
        ("CREATE SOURCE s WITH ('type' = 'pipe', 'late' = 1)", "failed late"),
        ("CREATE SOURCE s FOR TABLES (a, b) WITH ('type' = 'pipe')", "takes no FOR TABLES"),
        ("CREATE SOURCE t WITH ('type' = 'pipe')", "table t already exists"),
        ("CREATE SOURCE s WITH ('type' = 'fax')", "the type 'fax' is not supported"),
        ("CREATE SOURCE s WITH ('type' = 'pipe', 'type' = 'pipe')", "given twice"),
        ("CREATE STREAM s (n INT) WITH ('store' = 'nope')", "there is no connection nope"),
        ("CREATE STREAM s (n INT) WITH ('store' = 'c', 'sasl.password' = 'x')", "'password.env'"),
        ("CREATE STREAM s (n INT) WITH ('store' = 'c', 'sql.application' = 'x')", "not supported"),
        ("CREATE CONNECTION d TYPE pipe SECRET_KEY = 'x'", "'password.env'"),
        (
            "BEGIN APPLICATION a CREATE TABLE IF NOT EXISTS t (n INT) WITH ('store' = 'c', 'password' = 'x'); CREATE CHANGELOG o AS SELECT * FROM t; END APPLICATION",
            "'password.env'",
        ),
        ("CREATE CONNECTION d TYPE fax", "TYPE fax is not supported"),
        ("CREATE SINK k WITH ('store' = 'c')", "FROM table"),
        ("CREATE SINK k FROM nope WITH ('store' = 'c')", "there is no table nope"),
        ("ALTER TABLE t SET ('store' = 'c')", "'store' is not supported here"),
        ("BEGIN; CREATE SOURCE s WITH ('type' = 'pipe')", "inside a transaction"),
    ] {
        desk.refuses(statement, cause);
    }
    desk.sql("ROLLBACK");
    let made = ["SOURCES", "SINKS", "APPLICATIONS", "TABLES"]
        .map(|kind| desk.rows(&format!("SHOW {kind}")).len());
    assert_eq!((made, pipe.world().set_up.len()), ([0, 0, 0, 1], 0));
}

/// The statements that create or replace a source and a sink, with a place for further options.
const REPLACEMENTS: [&str; 3] = [
    "CREATE OR REPLACE SOURCE s WITH ('store' = 'c', OPTIONS)",
    "CREATE OR REPLACE STREAM s (n BIGINT) WITH ('store' = 'c', OPTIONS)",
    "CREATE OR REPLACE SINK s FROM t WITH ('store' = 'c', OPTIONS)",
];

/// The state and the options of each source and sink.
fn listed(desk: &mut Desk) -> String {
    [desk.rows("SHOW SOURCES"), desk.rows("SHOW SINKS")].concat().join("\n")
}

#[test]
fn a_replacement_that_fails_keeps_what_was_there() {
    for statement in REPLACEMENTS {
        let with = |options| statement.replace("OPTIONS", options);
        let (mut desk, pipe) =
            desk(&["1"], &format!("CREATE TABLE t (n INT); {}", with("'label' = 'old'")));
        desk.run();
        let before = listed(&mut desk);
        for (options, cause) in [
            ("'broken' = 1", "it is broken"),
            ("'late' = 1", "failed late"),
            ("'type' = 'fax'", "fax"),
        ] {
            desk.refuses(&with(options), cause);
            assert_eq!(
                (listed(&mut desk), &pipe.world().set_up[..]),
                (before.clone(), &["old".into()][..])
            );
        }
        let is_source = !statement.contains("SINK");
        if is_source {
            desk.refuses(&with("'timestamp' = 'nope'"), "nope");
            desk.sql("CREATE SOURCE IF NOT EXISTS s WITH ('store' = 'c')");
            assert_eq!(desk.all("s"), ["1"]);
        }
        desk.sql(&with("'label' = 'new'"));
        assert_eq!(pipe.world().set_up, ["new"]);
        assert!(!is_source || desk.all("s").is_empty());
    }
}

#[test]
fn a_stream_gives_way_to_a_source_only_if_that_can_be_made() {
    let (mut desk, _) = desk(&["2"], "CREATE STREAM s (n BIGINT); INSERT INTO s VALUES (1)");
    desk.refuses(&REPLACEMENTS[1].replace("OPTIONS", "'broken' = 1"), "it is broken");
    assert_eq!(desk.all("s"), ["1"]);
    desk.feed(&REPLACEMENTS[1].replace(", OPTIONS", ""));
    assert_eq!(desk.all("s"), ["2"]);
}

#[test]
fn a_replacement_that_a_crash_cuts_short_is_finished_by_the_runner() {
    for (statement, step) in
        REPLACEMENTS.into_iter().flat_map(|one| [(one, "set up"), (one, "remove")])
    {
        let with = |options| statement.replace("OPTIONS", options);
        let (mut desk, pipe) =
            desk(&["1"], &format!("CREATE TABLE t (n INT); {}", with("'label' = 'old'")));
        desk.run();
        pipe.world().crash = Some(step);
        pipe.world().lines = vec!["2"];
        let connectors = Connectors::default().with("pipe", pipe.clone());
        let mut session = Session::new(&desk.bus).with_connectors(connectors);
        let replace = with("'label' = 'new'");
        assert!(catch_unwind(AssertUnwindSafe(move || session.execute(&replace))).is_err());
        assert_eq!(desk.try_run(), NONE);
        let listed = listed(&mut desk);
        assert!(listed.lines().count() == 1 && listed.contains("label=new"), "{listed}");
        assert_eq!(pipe.world().set_up, ["new"]);
        assert!(statement.contains("SINK") || desk.all("s") == ["2"]);
    }
}

#[test]
fn a_drop_that_a_crash_cuts_short_is_finished_by_the_runner() {
    let (mut desk, pipe) = desk(&["1"], "CREATE SOURCE s WITH ('store' = 'c')");
    pipe.world().crash = Some("remove");
    let connectors = Connectors::default().with("pipe", pipe.clone());
    let mut session = Session::new(&desk.bus).with_connectors(connectors);
    assert!(catch_unwind(AssertUnwindSafe(move || session.execute("DROP SOURCE s"))).is_err());
    assert!(listed(&mut desk).contains("dropping") && pipe.world().set_up == ["s"]);
    assert_eq!(desk.try_run(), NONE);
    assert!(listed(&mut desk).is_empty() && desk.rows("SHOW TABLES").is_empty());
    assert!(pipe.world().set_up.is_empty());
}

#[test]
fn a_transient_error_undoes_the_open_block_and_the_source_goes_on() {
    let (mut desk, pipe) = desk(&["1", "1", "2"], "CREATE SOURCE s WITH ('type' = 'pipe')");
    pipe.world().outages = 2;
    let mut runner = desk.runner();
    crate::fixture::wait_until(|| {
        runner.is_caught_up(|_| {}).unwrap() && runner.longest_delay().is_none()
    });
    runner.close().unwrap();
    assert_eq!(
        (desk.all("s"), pipe.world().outages),
        (["1", "1", "2"].map(String::from).into(), 0)
    );
}

#[test]
fn a_bad_record_fails_its_source_or_is_set_aside() {
    let (mut desk, pipe) = desk(
        &["1", "x", "3"],
        "CREATE SOURCE strict WITH ('type' = 'pipe'); CREATE SOURCE lax WITH ('type' = 'pipe', 'lenient' = 1)",
    );
    assert_eq!(desk.try_run(), ["source strict has failed: line 1: no number"]);
    assert_eq!(
        desk.rows("SELECT place, error FROM lax_rejects WHERE value = X'78'"),
        ["line 1 no number"]
    );
    pipe.world().lines[1] = "2";
    assert_eq!(
        (desk.try_run(), desk.all("strict"), desk.all("lax")),
        (vec![], vec!["1".into()], vec!["1".into(), "3".into()])
    );
    desk.feed("RESTART SOURCE strict");
    assert_eq!(desk.all("strict"), ["1", "2", "3"]);
    desk.refuses("DROP STREAM lax_rejects", "use DROP SOURCE");
}

#[test]
fn a_connector_that_panics_leaves_the_runner_and_other_sources_running() {
    let (mut desk, _) = desk(
        &["1"],
        "CREATE SOURCE bad WITH ('type' = 'pipe', 'panics' = 1); CREATE SOURCE good WITH ('type' = 'pipe')",
    );
    let mut runner = desk.runner();
    let mut skipped = Vec::new();
    crate::fixture::wait_until(|| {
        let on_event = |event: Event<'_>| {
            if let Event::Skipped(error) = event {
                skipped.push(error.to_string());
            }
        };
        runner.is_caught_up(on_event).unwrap()
    });
    runner.close().unwrap();
    assert_eq!(skipped, ["the connector of source bad has panicked"]);
    assert_eq!(desk.all("good"), ["1"]);
}

#[test]
fn a_sink_starts_with_the_rows_at_the_oldest_block_and_holds_its_table() {
    let (mut desk, pipe) =
        desk(&[], "CREATE TABLE t (n INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    desk.bus.snapshot("sql").unwrap();
    desk.sql("CREATE SINK k FROM t WITH ('store' = 'c')");
    desk.bus.prune("sql", deltabus::Timestamp::now()).unwrap();
    desk.feed("INSERT INTO t VALUES (2), (3); TRUNCATE t");
    assert_eq!(pipe.world().sent, ["=1", "2,3", "-"]);
    desk.refuses("DROP TABLE t", "sink k reads it");
    assert_eq!(desk.bus.status("sql").unwrap().named_readers.len(), 1);
    desk.sql("DROP SINK k; DROP TABLE t");
    assert!(desk.bus.status("sql").unwrap().named_readers.is_empty());
}

#[test]
fn a_sink_finds_new_shards() {
    let (mut desk, pipe) = desk(&[], "");
    desk.venue("east").tick(1, 10);
    desk.feed("CREATE SINK k FROM ticks WITH ('store' = 'c')");
    desk.venue("west").tick(2, 20);
    desk.venue("east").tick(3, 30);
    assert_eq!(desk.try_run(), NONE);
    assert_eq!(crate::fixture::sorted(pipe.world().sent.clone()), ["10", "20", "30"]);
}

#[test]
fn a_connection_of_a_newer_format_is_refused_with_both_versions() {
    let (mut desk, _) = desk(&[], "");
    desk.raise_version("sql", "_connections");
    desk.refuses("SHOW CONNECTIONS", "a connection has format version 2 and this build reads 1");
}
