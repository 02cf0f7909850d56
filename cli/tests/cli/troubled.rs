//! A bus with one of everything that a monitor shows, some of it in trouble.

use std::time::Duration;

use deltabus::{Bus, Field, Reader, ReaderOptions, Type};
use deltabus_connect::{Connector, Connectors, SinkReader, SourceWriter};
use deltabus_sql::{ConnectorConfig, Creation, Error, Operators, Result, Runner, Session};
use rustix::process::Signal;

use crate::fixture::{Desk, Process, SMALL, wait_until};

/// A name that would clear the screen, end a label and begin a line.
pub(crate) const AWKWARD: &str = "\x1b[2J\"\\\n";

/// A source that cannot reach its server, and a sink that idles.
struct Line;

impl Connector for Line {
    fn create(&self, config: &ConnectorConfig) -> Result<Creation> {
        let mut creation = Creation::default();
        creation.fields.extend(config.fields().is_empty().then(|| Field::new("n", Type::Int(8))));
        Ok(creation)
    }

    fn receive(&self, _: &ConnectorConfig, _: &mut SourceWriter) -> Result<()> {
        Err(Error::transient("the line is down"))
    }

    fn send(&self, _: &ConnectorConfig, reader: &mut SinkReader) -> Result<()> {
        reader.sleep(Duration::MAX);
        Ok(())
    }
}

/// The bus `bus`, with [`SMALL`] in `feed-0`.
pub(crate) struct Troubled {
    pub(crate) published: u64,
    /// The follower, which is connected as `west`.
    pub(crate) follower: Process,
    _server: Process,
    runner: Option<Runner>,
    /// Two that are called [`AWKWARD`] and have read nothing and one block.
    _readers: [Reader; 2],
}

impl Troubled {
    pub(crate) fn new(desk: &Desk) -> Self {
        let feed =
            desk.start(&format!("feed bus {SMALL} --speed 0.0001 --ring-size 64KiB"), "feed");
        wait_until(|| desk.partition()["durable"] == 6);
        feed.signal(Signal::KILL);
        feed.wait();

        let bus = Bus::open_existing(desk.path("bus")).unwrap();
        bus.reader("feed-0", &ReaderOptions::default().resume("audit"))
            .unwrap()
            .store_position()
            .unwrap();
        let mut readers = [(); 2]
            .map(|()| bus.reader("feed-0", &ReaderOptions::default().name(AWKWARD)).unwrap());
        readers[1].read().unwrap().unwrap();

        let connectors = Connectors::default().with("line", Line);
        let statements = "CREATE STREAM s (v INT);
            CREATE STREAM shares AS SELECT 1 / v AS share FROM s;
            CREATE SOURCE prices WITH ('type' = 'line');
            CREATE SINK fills FROM s WITH ('type' = 'line');
            INSERT INTO s VALUES (0)";
        Session::new(&bus).with_connectors(connectors.clone()).execute(statements).unwrap();
        let mut runner =
            Runner::new(&bus, Operators::default()).unwrap().with_connectors(connectors);
        let mut has_failed = false;
        wait_until(|| {
            runner
                .poll(|event| has_failed |= matches!(event, deltabus_sql::Event::Failed(_)))
                .unwrap();
            has_failed && runner.longest_delay().is_some()
        });

        let (server, address) = desk.listen("serve bus --node east --in-sync west", "serve");
        let follower = desk.start(&format!("follow copy --from {address} --node west"), "follow");
        let published = bus.status("feed-0").unwrap().published;
        Self { published, follower, _server: server, runner: Some(runner), _readers: readers }
    }

    pub(crate) fn stop_running(&mut self) {
        self.runner.take().unwrap().close().unwrap();
    }
}
