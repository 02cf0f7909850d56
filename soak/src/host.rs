//! One of the two hosts: its disk, its shared memory and its processes.

use std::fs;
use std::time::{Duration, Instant};

use deltabus::{Bus, Config};
use deltabus_net::{NodeRole, NodeStatus};
use desk::Result;
use desk::day::Day;

use crate::part::{Part, Role};
use crate::volume::Volume;

pub(crate) struct Host {
    pub(crate) name: &'static str,
    /// The node is the first.
    pub(crate) parts: Vec<Part>,
    pub(crate) bus: Bus,
    /// Where its node listens.
    pub(crate) address: String,
    /// Where its feeds listen.
    pub(crate) feed_port: u16,
    pub(crate) memory: Volume,
    disk: Volume,
    full_until: Option<Instant>,
}

impl Host {
    pub(crate) fn new(day: &Day, name: &'static str, number: u16, etcd: &str) -> Result<Self> {
        let disk = Volume::mount(day.folder.join(name))?;
        let memory = Volume::mount(day.folder.join(format!("{name}-rings")))?;
        let mut config = Config::default();
        config.ring_directory = memory.path().into();
        let bus = Bus::open_with(disk.path(), &config)?;
        let (address, feed_port) = (format!("{}:{}", day.host, 7_411 + number), 26_401 + number);
        let node = format!(
            "deltabus serve {name} --cluster {etcd} --node {name} --listen {address} --lease 1s"
        );
        let parts = [
            ("node", Role::Node, node),
            ("run", Role::Runner, format!("deltabus run {name}")),
            ("feed-a", Role::Feed, day.feed(name, feed_port)),
            ("feed-b", Role::Feed, day.feed(name, feed_port)),
            ("manager-a", Role::Manager, format!("desk manager {name}")),
            ("manager-b", Role::Manager, format!("desk manager {name}")),
        ];
        let parts =
            parts.map(|(own, role, command)| Part::new(format!("{name}-{own}"), role, command));
        Ok(Self {
            name,
            parts: parts.into(),
            bus,
            address,
            feed_port,
            memory,
            disk,
            full_until: None,
        })
    }

    /// Its node's status, if that leads.
    pub(crate) fn leadership(&self) -> Result<Option<NodeStatus>> {
        Ok(NodeStatus::of(&self.bus)?.filter(|own| own.is_running && own.role == NodeRole::Leader))
    }

    /// The part that writes this partition, if any does.
    pub(crate) fn writer_of(&mut self, partition: &str) -> Option<&mut Part> {
        let id = self.bus.status(partition).ok()?.writer_pid?;
        self.parts.iter_mut().find(|part| part.id() == Some(id))
    }

    pub(crate) fn fill_disk(&mut self, time: Duration) -> Result {
        self.full_until = Some(Instant::now() + time);
        self.disk.fill()
    }

    /// Kills all its processes, and loses its shared memory. It counts the processes.
    pub(crate) fn crash(&mut self) -> Result<u64> {
        let killed = self.parts.iter_mut().map(|part| part.kill().map(u64::from)).sum();
        fs::read_dir(self.memory.path())?.try_for_each(|ring| fs::remove_file(ring?.path()))?;
        killed
    }

    pub(crate) fn supervise(&mut self, day: &Day) -> Result {
        if self.full_until.take_if(|until| *until <= Instant::now()).is_some() {
            self.disk.free()?;
        }
        self.parts.iter_mut().try_for_each(|part| part.supervise(day))
    }

    /// Stops it, and keeps its files for a look.
    pub(crate) fn keep(&mut self) -> Result {
        self.parts.clear();
        self.disk.keep().and_then(|()| self.memory.keep())
    }
}
