//! What goes wrong during a day. The seed decides the faults and the pauses between them, and the scheduler where they fall.

use std::fmt;
use std::time::Duration;

use desk::{FEED, MANAGER, Result};
use fastrand::Rng;
use rustix::process::Signal;

use crate::floor::Floor;
use crate::part::{Part, Role};

const PARTITIONS: [&str; 3] = [FEED, MANAGER, "app-markouts"];
/// The day's last seconds have no new faults.
const CALM: Duration = Duration::from_secs(2);
/// Longer than any failover takes.
const UNTIL_CALLED: Duration = Duration::from_secs(3_600);

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) kills: u64,
    /// Those of the kills that were aimed at a partition's writer.
    writer_kills: u64,
    pauses: u64,
    full_disks: u64,
    pub(crate) failovers: u64,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kills, writer_kills, pauses, full_disks, failovers } = self;
        write!(f, "{kills} kills, {writer_kills} of them aimed at writers, ")?;
        write!(f, "{pauses} pauses, {full_disks} full disks and {failovers} failovers")
    }
}

pub(crate) struct Faults<'a> {
    floor: &'a mut Floor,
    counts: &'a mut Counts,
    random: Rng,
    /// None on a steady day.
    kills_per_failover: Option<u64>,
}

impl<'a> Faults<'a> {
    pub(crate) fn new(
        floor: &'a mut Floor,
        counts: &'a mut Counts,
        seed: u64,
        kills_per_failover: Option<u64>,
    ) -> Self {
        Self { floor, counts, random: Rng::with_seed(seed), kills_per_failover }
    }

    pub(crate) fn run(mut self) -> Result {
        self.floor.start()?;
        self.spare()?;
        let mut kills_before = self.counts.kills;
        while self.floor.time_left() > CALM {
            self.floor.sample()?;
            let rest = self.time(128);
            self.floor.pass(rest)?;
            // A steady day has no failovers, so the others make up for it.
            let is_due = |most| self.counts.kills - kills_before >= most * 2 / 3;
            if self.kills_per_failover.is_some_and(is_due) {
                self.fail_over()?;
                kills_before = self.counts.kills;
                continue;
            }
            match self.random.u8(..200) {
                0..2 => self.fill_disk()?,
                2..14 => self.pause()?,
                14..24 => self.floor.wait_for_progress()?,
                24..130 => self.kill_writer()?,
                _ => self.kill_any()?,
            }
        }
        Ok(())
    }

    /// Chooses the processes that live through the day.
    fn spare(&mut self) -> Result {
        if self.kills_per_failover.is_some() {
            // The node, the runner and a feed. A manager ends when its host loses the lead.
            self.floor.hosts[1].parts[..3].iter_mut().for_each(|part| part.is_spared = true);
        } else {
            let leader = self.floor.wait_for_leader(0)?.0;
            let leader = &mut self.floor.hosts[leader];
            leader.parts[..2].iter_mut().for_each(|part| part.is_spared = true);
            leader.writer_of(MANAGER).into_iter().for_each(|part| part.is_spared = true);
        }
        let client = usize::from(self.kills_per_failover.is_some());
        self.floor.clients[client].is_spared = true;
        Ok(())
    }

    /// Up to so many milliseconds, and as often below a tenth of that as above.
    fn time(&mut self, most_ms: u64) -> Duration {
        let most_us = (most_ms * 1_000) >> self.random.u32(..6);
        Duration::from_micros(self.random.u64(..=most_us))
    }

    fn kill_writer(&mut self) -> Result {
        let Some((leader, ..)) = self.floor.leader()? else { return Ok(()) };
        let writer =
            self.floor.hosts[leader].writer_of(PARTITIONS[self.random.usize(..PARTITIONS.len())]);
        if let Some(writer) = writer.filter(|part| !part.is_spared && part.role != Role::Node)
            && writer.kill()?
        {
            self.counts.kills += 1;
            self.counts.writer_kills += 1;
        }
        Ok(())
    }

    /// Any part but the leader's node, whose loss is a failover.
    fn choose(&mut self, is_allowed: impl Fn(&Part) -> bool) -> Result<Option<&mut Part>> {
        let leader =
            self.floor.leader()?.map(|(host, ..)| self.floor.hosts[host].parts[0].name.clone());
        let parts = self
            .floor
            .parts()
            .filter(|part| Some(&part.name) != leader.as_ref() && is_allowed(part));
        Ok(self.random.choice(parts.collect::<Vec<_>>()))
    }

    fn kill_any(&mut self) -> Result {
        let is_killed = self.choose(|part| !part.is_spared)?.map_or(Ok(false), Part::kill)?;
        self.counts.kills += u64::from(is_killed);
        Ok(())
    }

    fn pause(&mut self) -> Result {
        let time = self.time(2_000);
        if let Some(part) = self.choose(|part| part.id().is_some())? {
            part.signal(Signal::STOP)?;
            part.keep_away(time);
            self.counts.pauses += 1;
        }
        Ok(())
    }

    fn fill_disk(&mut self) -> Result {
        let time = self.time(3_000);
        self.counts.full_disks += 1;
        self.floor.hosts[self.random.usize(..2)].fill_disk(time)
    }

    /// Has the leader hand over, or pauses or kills its node or its whole host, until the other leads.
    fn fail_over(&mut self) -> Result {
        self.floor.wait_for_progress()?;
        let Some((leader, term, 2)) = self.floor.leader()? else { return Ok(()) };
        let host = &mut self.floor.hosts[leader];
        let kind = self.random.u8(..if host.parts[0].is_spared { 2 } else { 5 });
        let struck = if matches!(kind, 1 | 4) { host.parts.len() } else { 1 };
        match kind {
            0 | 1 => host.parts[..struck].iter().try_for_each(|part| part.signal(Signal::STOP))?,
            2 => host.parts[0].signal(Signal::TERM)?,
            3 => self.counts.kills += u64::from(host.parts[0].kill()?),
            _ => self.counts.kills += host.crash()?,
        }
        host.parts[..struck].iter_mut().for_each(|part| part.keep_away(UNTIL_CALLED));
        let (successor, _) = self.floor.wait_for_leader(term)?;
        let time = self.time(500);
        self.floor.hosts[leader].parts[..struck].iter_mut().for_each(|part| part.keep_away(time));
        self.counts.failovers += u64::from(successor != leader);
        Ok(())
    }
}
