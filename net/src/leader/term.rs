//! Connects a leader's tracker to its bus: its own positions go in, and what is replicated comes out.

use std::time::{Duration, Instant};

use deltabus_journal::{FenceLock, Position};

use super::writers::Writers;
use crate::context::NodeContext;
use crate::log::{log, positions};
use crate::membership::BusLock;
use crate::protocol::{Contact, LastBlocks, Standing};
use crate::report::Report;
use crate::{Acknowledge, Result, standing};

/// A set that a term begins with is logged after this long, or once a follower is there to be named.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// A node's time as the leader. The bus counts as led until this is dropped.
#[derive(Debug)]
pub(crate) struct LeaderTerm {
    pub(crate) number: u64,
    began: Instant,
    standing: Standing,
    /// The replicated blocks and the report that were last stored in the bus.
    replicated: LastBlocks,
    report: Option<Report>,
    /// The position that each partition had at the last update.
    seen: Vec<Position>,
    /// The set that the log last had.
    logged_set: Option<Vec<String>>,
    /// Whether a follower may hold a block that only this node's own disk keeps from being replicated.
    awaits_disk: bool,
    writers: Writers,
    /// Why the last update failed.
    failure: Option<String>,
    _lock: Option<FenceLock>,
}

impl LeaderTerm {
    /// Begins to lead in a term that the bus has already stored. `earlier` is the last set that it knew.
    pub(crate) fn begin(
        context: &NodeContext,
        number: u64,
        earlier: Option<Vec<String>>,
    ) -> Result<Self> {
        let me = context.stored_state()?.id;
        let standing = Standing {
            term: number,
            name: me.name,
            incarnation: me.incarnation,
            from_ring: context.options.acknowledge == Acknowledge::Ring,
            is_fixed: false,
            replicates: false,
            contact: Contact::Leading,
            in_sync: Vec::new(),
            published: LastBlocks::new(),
            required: LastBlocks::new(),
        };
        let mut term = Self {
            number,
            began: Instant::now(),
            standing,
            replicated: LastBlocks::new(),
            report: None,
            seen: Vec::new(),
            logged_set: earlier,
            awaits_disk: false,
            writers: Writers::default(),
            failure: None,
            _lock: None,
        };
        // Whoever sees the lock must find this term's report.
        term.try_update(context)?;
        term._lock = Some(BusLock::Leader.take(&context.directory)?);
        Ok(term)
    }

    /// How long the next update can wait, unless a follower acknowledges something.
    pub(crate) fn update_interval(&self) -> Duration {
        Duration::from_millis(if self.awaits_disk { 1 } else { 20 })
    }

    pub(crate) fn update(&mut self, context: &NodeContext) {
        let failure = self.try_update(context).err().map(|error| error.to_string());
        if let Some(cause) = failure.as_ref().filter(|_| failure != self.failure) {
            log!(
                context.options,
                warn,
                "the replicated position stands still",
                positions = positions(&context.directory),
                cause = cause
            );
        }
        self.failure = failure;
    }

    fn try_update(&mut self, context: &NodeContext) -> Result<()> {
        let partitions = context.directory.partitions()?;
        self.writers.look(context, &partitions);
        let from_ring = self.standing.from_ring;
        let mut published = LastBlocks::new();
        let mut held = LastBlocks::new();
        let mut positions = Vec::new();
        for partition in &partitions {
            let durable = partition.positions().durable()?;
            let last = partition.positions().published()?;
            held.insert(partition.name().to_string(), if from_ring { last } else { durable });
            published.insert(partition.name().to_string(), last);
            positions.push(partition.positions().of(last)?);
        }
        self.forget_removed(context, positions)?;
        let is_ahead_of_disk = held != published;
        let tracked = context.with_tracker(self.number, |tracker, now| {
            tracker.observe(now, published, held.clone());
            let report = Report {
                in_sync: tracker.in_sync(),
                available: tracker.available(now),
                needed: tracker.needed(),
                followers: tracker.followers().collect(),
                ..Report::idle(self.standing.name.clone())
            };
            let standing = Standing {
                is_fixed: tracker.is_fixed(),
                replicates: tracker.replicates(),
                in_sync: tracker.awaited(now),
                ..self.standing.clone()
            };
            (tracker.replicated().clone(), report, standing)
        });
        let Some((replicated, report, standing)) = tracked else { return Ok(()) };
        if standing != self.standing {
            let awaits = standing.is_fixed && standing.replicates && standing.in_sync.len() > 1;
            context.directory.fence().set_awaits_followers(self.number, awaits)?;
            standing::store(&context.directory, &standing, true)?;
            self.standing = standing;
        }
        self.awaits_disk = is_ahead_of_disk && replicated == held;
        for partition in &partitions {
            let name = partition.name().to_string();
            if let Some(&block) = replicated.get(&name)
                && self.replicated.get(&name) != Some(&block)
            {
                partition.positions().store_replicated(block)?;
                self.replicated.insert(name, block);
            }
        }
        if !report.followers.is_empty() || self.began.elapsed() >= SETTLING_TIME {
            self.log_changes(context, &report);
        }
        report.publish(&context.directory, &mut self.report);
        Ok(())
    }

    /// Forgets each partition that has gone since the last update, or given way to another of its name.
    fn forget_removed(&mut self, context: &NodeContext, positions: Vec<Position>) -> Result<()> {
        let is_same = |(old, new): (&Position, &Position)| {
            (old.partition(), old.epoch()) == (new.partition(), new.epoch())
        };
        if self.seen.len() != positions.len() || !self.seen.iter().zip(&positions).all(is_same) {
            for (name, last_epoch) in context.directory.removed_partitions()? {
                let is_old =
                    |at: &Position| at.partition() == name.as_str() && at.epoch() <= last_epoch;
                if self.seen.iter().any(is_old) && !positions.iter().any(is_old) {
                    context.with_tracker(self.number, |tracker, _| tracker.forget(name.as_str()));
                    self.replicated.remove(name.as_str());
                }
            }
        }
        self.seen = positions;
        Ok(())
    }

    fn log_changes(&mut self, context: &NodeContext, report: &Report) {
        let Report { in_sync, followers, .. } = report;
        let old = self.logged_set.replace(in_sync.clone()).unwrap_or_else(|| in_sync.clone());
        let entered = in_sync.iter().filter(|name| !old.contains(name));
        let left = old.iter().filter(|name| !in_sync.contains(name));
        let cause = |name: &String| {
            let follower = followers.iter().find(|each| each.name == *name && each.is_connected);
            match (self.standing.is_fixed, in_sync.contains(name), follower) {
                (true, true, _) => format!("an operator has added {name}"),
                (true, false, _) => format!("an operator has removed {name}"),
                (false, true, _) => format!("{name} has caught up"),
                (false, false, Some(follower)) => {
                    format!("{name} is {} blocks behind", follower.lag)
                }
                (false, false, None) => format!("{name} is not connected"),
            }
        };
        let causes: Vec<_> = entered.chain(left).map(cause).collect();
        if !causes.is_empty() {
            log!(
                context.options,
                info,
                "the in-sync set has changed",
                term = self.number,
                in_sync = in_sync.join(","),
                positions = positions(&context.directory),
                cause = causes.join(", "),
            );
        }
    }
}
