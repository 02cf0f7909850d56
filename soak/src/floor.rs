//! All that runs on one day, from its opening to its audit.

use std::time::{Duration, Instant};
use std::{fs, thread};

use deltabus::Timestamp;
use desk::day::{self, Day};
use desk::processes::{Process, wait_until};
use desk::session::record_path;
use desk::{FEED, MANAGER, Result, audit, trader};

use crate::host::Host;
use crate::part::{Part, Role};
use crate::usage::{Measure, Usage};

const TICK: Duration = Duration::from_millis(5);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Floor {
    pub(crate) hosts: [Host; 2],
    /// They reach whichever host leads, and the strategy reads the first one's bus.
    pub(crate) clients: Vec<Part>,
    day: Day,
    usage: Usage,
    sampled_at: Instant,
    _exchange: Process,
    _etcd: Process,
}

impl Floor {
    pub(crate) fn open(day: Day) -> Result<Self> {
        let (url, peer) =
            (format!("http://{}:2379", day.host), format!("http://{}:2380", day.host));
        let etcd = format!(
            "etcd --listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls {peer}
             --initial-advertise-peer-urls {peer} --initial-cluster default={peer}
             --heartbeat-interval 50 --election-timeout 500"
        );
        let hosts = [Host::new(&day, "east", 0, &url)?, Host::new(&day, "west", 1, &url)?];
        let nodes = hosts.each_ref().map(|host| host.address.clone());
        let client =
            |role: &str| Part::new(role.into(), Role::Client, day.client(role, "east", &nodes));
        Ok(Self {
            _etcd: day.start("etcd", &etcd)?,
            _exchange: day
                .start("exchange", &day.exchange(&hosts.each_ref().map(|host| host.feed_port)))?,
            clients: ["strategy", "trader"].map(client).into(),
            hosts,
            day,
            usage: Usage::default(),
            sampled_at: Instant::now(),
        })
    }

    /// Starts every part, and waits until the desk trades.
    pub(crate) fn start(&mut self) -> Result {
        // A writer that came before its node would give the new bus a history of its own.
        for Host { parts, bus, .. } in &mut self.hosts {
            wait_until("a node starts", || {
                parts[0].supervise(&self.day)?;
                Ok(bus.is_clustered()?)
            })?;
        }
        self.wait_for_progress()?;
        let leader = self.wait_for_leader(0)?.0;
        day::define_markouts(&self.hosts[leader].bus)?;
        self.wait_for_progress()
    }

    pub(crate) fn parts(&mut self) -> impl Iterator<Item = &mut Part> {
        self.hosts.iter_mut().flat_map(|host| &mut host.parts).chain(&mut self.clients)
    }

    pub(crate) fn time_left(&self) -> Duration {
        let left_ns = self.day.close.as_nanos() - Timestamp::now().as_nanos();
        Duration::from_nanos(left_ns.max(0) as u64)
    }

    fn supervise(&mut self) -> Result {
        self.hosts.iter_mut().try_for_each(|host| host.supervise(&self.day))?;
        self.clients.iter_mut().try_for_each(|client| client.supervise(&self.day))
    }

    /// Notes what each process holds, if that is due.
    pub(crate) fn sample(&mut self) -> Result {
        if self.sampled_at.elapsed() >= SAMPLE_INTERVAL {
            self.sampled_at = Instant::now();
            for host in &self.hosts {
                self.usage.add(
                    Measure::SharedMemoryKiB,
                    host.name,
                    0,
                    host.memory.used_bytes()? >> 10,
                );
            }
            for part in self.hosts.iter().flat_map(|host| &host.parts).chain(&self.clients) {
                part.id().into_iter().for_each(|id| self.usage.sample(&part.name, id));
            }
        }
        Ok(())
    }

    pub(crate) fn pass(&mut self, time: Duration) -> Result {
        let until = Instant::now() + time;
        loop {
            self.supervise()?;
            let Some(left) = until.checked_duration_since(Instant::now()) else { return Ok(()) };
            thread::sleep(left.min(TICK));
        }
    }

    fn wait_until(
        &mut self,
        what: &str,
        mut has_happened: impl FnMut(&Self) -> Result<bool>,
    ) -> Result {
        wait_until(what, || self.supervise().and_then(|()| has_happened(self)))
    }

    /// The host that leads in the latest term, with that term and the count of nodes that are in sync.
    pub(crate) fn leader(&self) -> Result<Option<(usize, u64, usize)>> {
        let mut leaders = Vec::new();
        for (index, host) in self.hosts.iter().enumerate() {
            leaders.extend(host.leadership()?.map(|own| (index, own.term, own.available)));
        }
        Ok(leaders.into_iter().max_by_key(|leader| leader.1))
    }

    /// Waits for a leader after this `term`, and gives it with its own.
    pub(crate) fn wait_for_leader(&mut self, term: u64) -> Result<(usize, u64)> {
        let mut found = (0, 0);
        self.wait_until("a node leads", |floor| {
            found = floor.leader()?.map_or((0, 0), |(host, term, _)| (host, term));
            Ok(found.1 > term)
        })?;
        Ok(found)
    }

    /// Waits until the feed publishes and the trader gets replicated replies, or the day is over.
    pub(crate) fn wait_for_progress(&mut self) -> Result {
        let marks = |floor: &Self| {
            let published =
                |host: &Host| host.bus.status(FEED).map_or(0, |status| status.published);
            let record = fs::metadata(record_path(&floor.day.folder, trader::ACCOUNT));
            [
                floor.hosts.iter().map(published).min().unwrap_or(0),
                record.map_or(0, |file| file.len()),
            ]
        };
        let before = marks(self);
        self.wait_until("the desk goes on", |floor| {
            Ok(floor.time_left().is_zero()
                || marks(floor).iter().zip(before).all(|(&now, then)| now > then))
        })
    }

    /// Lets the day end, and checks it.
    pub(crate) fn close(&mut self) -> Result {
        self.pass(self.time_left())?;
        self.wait_until("the feed and the clients end", |floor| {
            let mut parts = floor.hosts.iter().flat_map(|host| &host.parts);
            Ok(floor.clients.iter().all(|client| client.is_done)
                && parts.any(|part| part.role == Role::Feed && part.is_done))
        })?;
        let leader = self.wait_for_leader(0)?.0;
        self.wait_until("all orders end and all fills are marked", |floor| {
            day::is_settled(&floor.hosts[leader].bus)
        })?;
        self.hosts.iter_mut().for_each(|host| host.parts.retain(|part| part.role == Role::Node));
        let (bus, copy) = (&self.hosts[leader].bus, &self.hosts[1 - leader].bus);
        bus.writer(MANAGER)?.close()?;
        day::wait_until_replicated(bus)?;

        let findings = audit::run(&self.day, bus, copy)?;
        for log in fs::read_dir(self.day.folder.join("logs"))? {
            let path = log?.path();
            if fs::read_to_string(&path)?.contains("panicked") {
                return Err(format!("{} tells of a panic", path.display()).into());
            }
        }
        findings.iter().chain(&self.usage.check()?).for_each(|finding| println!("ok: {finding}"));
        Ok(())
    }

    /// Stops the hosts, and keeps their files for a look.
    pub(crate) fn keep(&mut self) -> Result {
        self.hosts.iter_mut().try_for_each(Host::keep)
    }
}
