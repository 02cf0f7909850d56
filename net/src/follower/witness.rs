//! Keeps a connected follower's [`Standing`] up to date.

use std::time::{Duration, Instant};

use deltabus::{PartitionCopy, Timestamp};

use super::context::FollowerContext;
use super::handshake::Handshake;
use crate::log::{log, positions};
use crate::protocol::{Contact, Goal, LastBlocks, NOTICE, Standing, Time, last_block};
use crate::wire::{Heartbeat, Welcome};
use crate::{Error, Result, standing};

/// The most time between two stores, by which other processes see that the follower runs.
const INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Witness {
    standing: Standing,
    goal: Goal,
    /// When the last heartbeat came.
    heard_at: Time,
    /// None before the connection's first store.
    stored_at: Option<Instant>,
}

impl Witness {
    pub(super) fn new(context: &FollowerContext, handshake: &Handshake) -> Self {
        let Handshake { name, membership, welcome, .. } = handshake;
        let Welcome { term, from_ring, ref origin, .. } = *welcome;
        // The set that the bus last knew is only for the log.
        let earlier = standing::load(&context.directory, membership).ok().flatten();
        let standing = Standing {
            term,
            name: name.clone(),
            incarnation: membership.incarnation(&context.directory, from_ring),
            from_ring,
            is_fixed: origin.as_ref().map_or(!context.is_clustered, |origin| origin.is_fixed),
            replicates: false,
            contact: Contact::Following { at: standing::now() },
            in_sync: earlier.map(|earlier| earlier.in_sync).unwrap_or_default(),
            published: LastBlocks::new(),
            required: LastBlocks::new(),
        };
        Self { standing, goal: Goal::default(), heard_at: standing::now(), stored_at: None }
    }

    pub(super) fn hear_heartbeat(&mut self) {
        self.heard_at = standing::now();
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.stored_at.is_none_or(|at| now >= at + INTERVAL)
    }

    /// Stores the standing as of `heartbeat`, whose partitions are those of `copies`. It fails if the
    /// follower has been away, since what is waiting in the socket then says nothing of the present.
    pub(super) fn store<'c>(
        &mut self,
        context: &FollowerContext,
        copies: impl Iterator<Item = &'c PartitionCopy>,
        heartbeat: &Heartbeat,
        requires_all: bool,
    ) -> Result<()> {
        let now = standing::now();
        let standing = &mut self.standing;
        if self.stored_at.is_some() && standing.is_away(now) {
            let cause = format!("this node has not run for over {NOTICE:?}");
            return Err(Error::Network { peer: context.address.clone(), cause });
        }
        let [mut held, mut published, mut replicated] = [(); 3].map(|()| LastBlocks::new());
        for (copy, ends) in copies.zip(&heartbeat.partitions) {
            let name = copy.partition().name();
            held.insert(name.to_string(), copy.published());
            published.insert(name.to_string(), ends.published.max(copy.published()));
            replicated.insert(name.to_string(), ends.replicated);
        }
        standing.require(if requires_all { &published } else { &replicated });
        standing.follow(now, self.heard_at, &mut self.goal, &held, published);
        let mut in_sync = heartbeat.in_sync.clone();
        in_sync.sort_unstable();
        let has_changed = in_sync != standing.in_sync;
        standing.replicates = !standing.is_fixed || in_sync.len() > 1;
        standing.in_sync = in_sync;
        standing::store(&context.directory, standing, requires_all || has_changed)?;
        self.stored_at = Some(Instant::now());
        let is_current = |(name, held): &(&String, &u64)| {
            **held >= last_block(&standing.required, name)
                && !heartbeat.out_of_action.contains(name)
        };
        let current: Vec<_> = held.iter().filter(is_current).map(|(name, _)| &**name).collect();
        let heard_at = Timestamp::from_nanos(self.heard_at.as_nanos() as i64);
        // A pulse that is not stored only makes quotes stale.
        _ = context.directory.fence().store_pulse(heard_at, &current);
        if has_changed {
            let place = if standing.in_sync.contains(&standing.name) { "in" } else { "not in" };
            log!(
                context.options,
                info,
                "the in-sync set has changed",
                term = standing.term,
                in_sync = heartbeat.in_sync.join(","),
                positions = positions(&context.directory),
                cause = format!("the leader has sent a set that this node is {place}"),
            );
        }
        Ok(())
    }
}
