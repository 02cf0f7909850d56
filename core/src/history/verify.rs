//! Checks every byte of a bus that anything reads, and works out what a repair would give up.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use deltabus_journal::{Partition, Repair, SnapshotInfo};

use super::{Digest, snapshot};
use crate::catalog::Catalog;
use crate::{Bus, Error, JournalError, Reader, ReaderOptions, Replica, Result, Start};

/// What [`Bus::verify`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// The blocks that were replayed, in all partitions.
    pub blocks: u64,
    /// The snapshots that were found sound.
    pub snapshots: u64,
    /// The rows of all tables but those for bookkeeping.
    pub rows: u64,
    /// The digest of those rows. If there is damage, it is of what a repair would leave.
    pub digest: Digest,
    /// One for each partition that is damaged.
    pub damage: Vec<Damage>,
}

/// What is wrong with one partition.
#[derive(Clone, Debug)]
pub struct Damage {
    partition: String,
    errors: Vec<Error>,
    repair: Repair,
    published: u64,
}

impl Damage {
    /// The partition's name.
    pub fn partition(&self) -> &str {
        &self.partition
    }

    /// Each fault, with its file and offset.
    pub fn errors(&self) -> &[Error] {
        &self.errors
    }

    /// The blocks whose changes a repair would take out of the tables, because nothing sound has
    /// them.
    pub fn lost_blocks(&self) -> Option<RangeInclusive<u64>> {
        self.repair.end.map(|(last, _)| last + 1..=self.published).filter(|lost| !lost.is_empty())
    }

    /// The blocks that a repair would drop from the archive, and whose changes a later snapshot has.
    pub fn bridged_blocks(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.repair.gaps.iter().map(|&(first, last)| first..=last)
    }

    /// The blocks of the snapshots that a repair would drop.
    pub fn dropped_snapshots(&self) -> &[u64] {
        &self.repair.snapshots
    }
}

impl Bus {
    /// Checks every checksum, replays every block that is kept, and compares the tables with each
    /// snapshot on the way. It changes nothing, and works while writers run.
    ///
    /// Damage is part of the result, unless no repair could mend it. Then it is an error.
    pub fn verify(&self) -> Result<Verification> {
        let mut total = Verification::default();
        for name in self.partitions()? {
            let journal = deltabus_journal::ReaderOptions::default().name("verify").thorough();
            let options =
                ReaderOptions { journal, watch: self.watch.clone(), ..Default::default() };
            let (errors, repair) = (Vec::new(), Repair::default());
            let mut check = Check {
                partition: self.archived(&name)?,
                options: options.frugal(),
                total: &mut total,
                damage: Damage { partition: name, errors, repair, published: 0 },
            };
            check.run()?;
            let damage = check.damage;
            total.damage.extend((!damage.errors.is_empty()).then_some(damage));
        }
        Ok(total)
    }

    /// Gives up what `damage` says, so that the rest of its partition can be used, and gives the
    /// folder that keeps the damaged files. It fails if the partition has a writer, or has had one
    /// since it was verified.
    pub fn repair(&self, damage: &Damage) -> Result<PathBuf> {
        let partition = self.archived(&damage.partition)?;
        if !partition.has_writer()? && last_block(&partition)? != damage.published {
            let name = &damage.partition;
            return Err(Error::Invalid(format!("partition {name} has changed; verify it again")));
        }
        let kept = partition.repair(&damage.repair)?;
        // A writer restores the tables, and stores their catalog anew.
        self.writer(&damage.partition)?.close()?;
        Ok(kept)
    }
}

/// The last block that is published or, if damage hides that, durable.
fn last_block(partition: &Partition) -> Result<u64> {
    Ok(partition.published_block().or_else(|_| partition.durable())?)
}

/// The last sound block before an error, and a commit time that is no earlier than its own.
fn place_of(replica: Option<&Replica>, error: &Error) -> (u64, i64) {
    let Some(replica) = replica else { return (0, 0) };
    let is_taken = matches!(error, Error::DamagedBlock { .. });
    (replica.position().block() - u64::from(is_taken), replica.time().as_nanos())
}

struct Check<'a> {
    partition: Partition,
    options: ReaderOptions,
    total: &'a mut Verification,
    damage: Damage,
}

impl Check<'_> {
    fn run(&mut self) -> Result<()> {
        let partition = self.partition.clone();
        // In this order, so that the journal reaches every sound snapshot.
        let (snapshots, _) = (partition.snapshots()?, partition.gaps()?);
        let end = last_block(&partition)?;
        self.damage.published = end;
        self.note(partition.named_readers().map_err(Error::from))?;
        self.note(partition.published_block().map_err(Error::from))?;

        let mut next = Replica::empty(&partition, &self.options);
        let mut last = None;
        loop {
            let outcome =
                next.and_then(|replica| self.replay(last.insert(replica), &snapshots, end));
            let Err(error) = outcome else { break };
            let (block, time_ns) = place_of(last.as_ref(), &error);
            let is_recorded = matches!(error, Error::Journal(JournalError::Gone { .. }));
            if !is_recorded {
                self.note::<()>(Err(error.clone()))?;
            }
            let Some(replica) = self.resume_after(block)? else {
                self.damage.errors.extend(is_recorded.then_some(error));
                self.damage.repair.end = Some((block, time_ns));
                // A block that did not fit has left part of itself in the replica.
                last = Replica::restore(&partition, &self.options, block).ok();
                break;
            };
            let resumed = replica.position().block();
            if !is_recorded || !self.can_read(block, resumed) {
                self.damage.repair.gaps.push((block + 1, resumed));
            }
            next = Ok(replica);
        }
        for snapshot in snapshots.iter().filter(|snapshot| snapshot.block > end) {
            self.note_snapshot(snapshot, partition.check_snapshot(snapshot).map_err(Error::from))?;
        }
        last.map_or(Ok(()), |replica| self.finish(&replica))
    }

    /// Applies the blocks up to `end`, and compares with each snapshot on the way.
    fn replay(
        &mut self,
        replica: &mut Replica,
        snapshots: &[SnapshotInfo],
        end: u64,
    ) -> Result<()> {
        let first = replica.position().block();
        let mut ahead = snapshots.iter().filter(|s| (first + 1..=end).contains(&s.block));
        let compared = ahead.try_for_each(|snapshot| {
            replica.roll_to(snapshot.block, &self.options.watch)?;
            self.note_snapshot(snapshot, self.compare(replica, snapshot)).map(drop)
        });
        let outcome = compared.and_then(|()| replica.roll_to(end, &self.options.watch));
        self.total.blocks += replica.position().block() - first;
        outcome.map(drop)
    }

    fn compare(&self, replica: &Replica, snapshot: &SnapshotInfo) -> Result<()> {
        let image = snapshot::read(&self.partition, snapshot, &self.options)?;
        let state = (image.time, &image.catalog, Digest::of_state(&image.tables));
        if state == (replica.time(), &replica.reader.catalog, Digest::of_state(&replica.tables)) {
            return Ok(());
        }
        let (path, cause) = (snapshot.path.clone(), "it differs from the blocks before it".into());
        Err(JournalError::Damaged { path, offset: 0, cause }.into())
    }

    /// A replica from the first snapshot after `block` that is sound and can be gone on from.
    fn resume_after(&mut self, block: u64) -> Result<Option<Replica>> {
        // Listed anew, because retention may have replaced the ones that were there.
        for snapshot in self.partition.snapshots()?.iter().filter(|s| s.block > block) {
            let sound = snapshot::read(&self.partition, snapshot, &self.options).map(drop);
            if self.note_snapshot(snapshot, sound)? {
                match Replica::from_snapshot(&self.partition, &self.options, snapshot) {
                    Err(Error::Journal(_)) => {}
                    replica => return replica.map(Some),
                }
            }
        }
        Ok(None)
    }

    /// Whether the blocks between a recorded gap after `block` and `end` are sound, if there are any.
    fn can_read(&mut self, block: u64, end: u64) -> bool {
        let read = || -> Result<()> {
            let gaps = self.partition.gaps()?;
            let gap_end = gaps.iter().map(|gap| gap.1).find(|&last| last > block).unwrap_or(block);
            if gap_end < end {
                let start = Start::After(self.partition.position_of(gap_end)?);
                let mut reader =
                    Reader::attach(&self.partition, &self.options.clone().start(start))?;
                while reader.position().block() < end && reader.read()?.is_some() {}
            }
            Ok(())
        };
        let outcome = read();
        outcome.map_err(|error| self.damage.errors.push(error)).is_ok()
    }

    fn finish(&mut self, replica: &Replica) -> Result<()> {
        let stored = Catalog::load(&self.partition, replica.position().block());
        let stored = stored.and_then(|stored| {
            let (path, cause) =
                (self.partition.path().join("catalog"), "it differs from the journal");
            let differs = JournalError::Damaged { path, offset: 0, cause: cause.into() };
            if stored == replica.reader.catalog { Ok(()) } else { Err(differs.into()) }
        });
        self.note(stored)?;
        let shown = replica.tables.iter().filter(|table| !table.info.is_bookkeeping());
        self.total.rows += shown.map(|table| table.store.len() as u64).sum::<u64>();
        self.total.digest.add_rows(&replica.tables);
        Ok(())
    }

    /// Tells whether the snapshot is sound. One that retention has just removed is no damage.
    fn note_snapshot(&mut self, snapshot: &SnapshotInfo, outcome: Result<()>) -> Result<bool> {
        let sound = outcome.is_ok();
        self.total.snapshots += u64::from(sound);
        if !sound
            && snapshot.path.exists()
            && !self.damage.repair.snapshots.contains(&snapshot.block)
        {
            self.note(outcome)?;
            self.damage.repair.snapshots.push(snapshot.block);
        }
        Ok(sound)
    }

    /// Records damage, and passes on any other error.
    fn note<T>(&mut self, outcome: Result<T>) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        match &error {
            Error::Journal(JournalError::Damaged { path, .. }) => {
                self.damage.repair.files.push(path.clone());
            }
            Error::DamagedBlock { .. } => {}
            _ => return Err(error),
        }
        if self.damage.errors.iter().all(|known| known.to_string() != error.to_string()) {
            self.damage.errors.push(error);
        }
        Ok(())
    }
}
