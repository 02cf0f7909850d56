//! Finds out whether a block's needs are durable, so that it may be archived.
//!
//! A need was published on this bus before its block was; on a follower the shipper sees to that.
//! So one that its source has not published is lost for good, and holds nothing up.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::durable;
use crate::error::{Error, Result};
use crate::manifest::Epoch;
use crate::{Need, Partition, Wait, Waiter, recovery};

/// While a need is not met, this is how often its source's manifest and writer are looked at.
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// What one partition knows of those that it needs.
#[derive(Debug)]
pub(crate) struct Sources {
    partition: Partition,
    own_hash: u64,
    known: Vec<Source>,
    waivers: Vec<Waiver>,
    /// The line of the last block that had to wait, and since when.
    waiting: Option<(u64, Instant)>,
}

#[derive(Debug)]
struct Source {
    hash: u64,
    /// An epoch and its last durable block. Earlier epochs have ended, so they hold nothing up.
    durable: (u64, u64),
    partition: Partition,
    open: Option<Epoch>,
    /// A block that the open epoch is known to have published.
    published: u64,
    probe_at: Option<Instant>,
}

/// Needs that hold nothing up, although [`Source::durable`] does not cover them.
#[derive(Debug)]
struct Waiver {
    hash: u64,
    epoch: u64,
    blocks: RangeInclusive<u64>,
    /// It is for the blocks before this line, which were published before the source was looked at.
    until_line: u64,
}

impl Sources {
    pub(crate) fn new(partition: &Partition) -> Self {
        Self {
            partition: partition.clone(),
            own_hash: partition.name().need_hash(),
            known: Vec::new(),
            waivers: Vec::new(),
            waiting: None,
        }
    }

    /// Whether the block at `line` is known not to wait for `need`. It makes no system call.
    #[inline]
    pub(crate) fn is_met(&self, need: Need, line: u64) -> bool {
        let (hash, place) = (need.partition_hash(), (need.epoch(), need.block()));
        let waives = |waiver: &Waiver| {
            (waiver.hash, waiver.epoch) == (hash, place.0)
                && waiver.blocks.contains(&place.1)
                && line < waiver.until_line
        };
        self.known.iter().any(|source| source.hash == hash && place <= source.durable)
            || hash == self.own_hash
            || self.waivers.iter().any(waives)
    }

    /// The same, after reading the source's note.
    pub(crate) fn glance(&mut self, need: Need, line: u64) -> Result<bool> {
        if let Some(source) = self.known.iter_mut().find(|s| s.hash == need.partition_hash())
            && source.read_note()?
            && need.block() <= source.durable.1
        {
            source.probe_at = Some(Instant::now() + PROBE_INTERVAL);
        }
        Ok(self.is_met(need, line))
    }

    /// The same, after a full look if one is due, which finishes the archive of a source whose writer
    /// is dead. `written` is where the ring's head was before the call. It fails once the block has
    /// waited for longer than a sound source can take.
    pub(crate) fn probe(&mut self, need: Need, line: u64, written: u64) -> Result<bool> {
        let (hash, now) = (need.partition_hash(), Instant::now());
        self.waivers.retain(|waiver| line < waiver.until_line);
        let until_line = written.max(line + 1);
        let waiver = |blocks| Waiver { hash, epoch: need.epoch(), blocks, until_line };
        let Some(index) = self.find(need)? else {
            self.waivers.push(waiver(0..=u64::MAX));
            return Ok(true);
        };
        let source = &mut self.known[index];
        let position = source.partition.position(need.epoch(), need.block());
        let behind = |cause| Error::SourceBehind { position, cause };
        if source.probe_at.is_none_or(|at| now >= at) {
            let waived = source.probe(need).map_err(|error| behind(error.to_string()))?;
            self.waivers.extend(waived.map(waiver));
        }
        if self.is_met(need, line) {
            return Ok(true);
        }
        let since =
            self.waiting.filter(|waiting| waiting.0 == line).map_or(now, |waiting| waiting.1);
        self.waiting = Some((line, since));
        let config = self.partition.config();
        if now - since > config.sync_interval.saturating_add(config.stall_timeout) {
            return Err(behind(format!("it has not been synced in {:.1?}", now - since)));
        }
        Ok(false)
    }

    /// Where the need's source is among the known ones, unless the bus has no such partition.
    fn find(&mut self, need: Need) -> Result<Option<usize>> {
        let hash = need.partition_hash();
        if let Some(index) = self.known.iter().position(|source| source.hash == hash) {
            return Ok(Some(index));
        }
        let Some(partition) = need.source(self.partition.directory())? else { return Ok(None) };
        self.partition.add_source(partition.name())?;
        let (durable, probe_at) = ((0, 0), None);
        self.known.push(Source { hash, durable, partition, open: None, published: 0, probe_at });
        Ok(Some(self.known.len() - 1))
    }
}

impl Source {
    /// Tells whether more is durable than before.
    fn read_note(&mut self) -> Result<bool> {
        let Some(epoch) = self.open else { return Ok(false) };
        let before = self.durable;
        self.durable =
            before.max((epoch.name.number, durable::block(self.partition.folder(), &epoch)?));
        Ok(self.durable > before)
    }

    /// Gives the blocks of the need's epoch that are to be waived, if any.
    fn probe(&mut self, need: Need) -> Result<Option<RangeInclusive<u64>>> {
        let (manifest, lost) = (self.partition.manifest()?, need.block()..=u64::MAX);
        if self.open != manifest.open_epoch() || self.open.is_none() {
            (self.open, self.published) = (manifest.open_epoch(), 0);
            self.durable = (manifest.last_number(), manifest.settled());
        }
        self.read_note()?;
        if (need.epoch(), need.block()) <= self.durable {
            return Ok(None);
        } else if need.block() <= self.durable.1 {
            // A follower can have the block before it hears of the empty epoch that names it.
            return Ok(Some(0..=self.durable.1));
        }
        let Some(epoch) = self.open else { return Ok(Some(lost)) };
        if self.partition.has_writer()? {
            if need.block() > self.published {
                self.published = self.partition.published_block()?;
            }
            if need.block() > self.published {
                return Ok(Some(lost));
            }
        } else {
            let is_finished = recovery::archive_abandoned_ring(&self.partition, epoch)?;
            if self.read_note()? || is_finished {
                return Ok((is_finished && need.block() > self.durable.1).then_some(lost));
            }
        }
        self.probe_at = Some(Instant::now() + PROBE_INTERVAL);
        Ok(None)
    }
}

/// Waits until all that is published [upstream](Partition::upstream) is durable. That covers the
/// needs of a snapshot whose blocks the archive never sees.
pub(crate) fn wait_for_upstream(partition: &Partition) -> Result<()> {
    for source in partition.upstream()? {
        let block = source.published_block()?;
        let need = Need::of(source.position(source.manifest()?.last_number(), block));
        let (mut sources, mut waiter) = (Sources::new(partition), Waiter::new(Wait::Sleep));
        while !sources.glance(need, 0)? && !sources.probe(need, 0, 0)? {
            waiter.pause();
        }
    }
    Ok(())
}
