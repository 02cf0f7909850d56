//! Ends the epoch of a writer that died, as its own clean close would have.
//!
//! | the archive's end | the ring | what happens |
//! | --- | --- | --- |
//! | sound | is there | The ring's lines follow it. |
//! | sound | has vanished | The epoch ends there. |
//! | sound | has vanished, but a standby has it mapped | The ring's lines follow it. |
//! | torn after the durable position | either | The tail is cut; then as above. |
//! | missing before the durable position or a snapshot | either | An error names the file and the offset. |
//! | before the ring's oldest line | is there | The same error, and nothing changes. |
//! | the same, with leave to pass the archiver | is there | The epoch ends where the archive does. |
//! | the same, and a standby has every block | is there | Its snapshot bridges the gap. |
//! | at a recorded gap, with no segment after it | either | That segment is made; then as above. |
//! | none: the bus is memory-only | either | The epoch ends after the ring's last block. |
//!
//! In every case an unfinished block is dropped: the manifest ends the epoch before it. Damage
//! further back is found by whoever reads that far, as the new writer does to restore its tables.
//! `tests/journal/recovery.rs` has a test for each case.
//!
//! A block of the ring waits for its [needs](crate::Need), as it would have for the archiver. If it
//! waits too long, recovery fails and the ring stays.

use crate::archive::appender::{Appender, Left};
use crate::archive::bridge::{Understudy, bridge};
use crate::archive::chunk::Mark;
use crate::archive::durable;
use crate::archive::scanner::Scanner;
use crate::archive::segment;
use crate::error::Result;
use crate::history::gaps;
use crate::lock::{Locks, Role};
use crate::manifest::{Epoch, Manifest};
use crate::membership::Loss;
use crate::partition::Partition;
use crate::ring::consumer::{Cursor, Step};
use crate::ring::file::Ring;
use crate::status::published_in;
use crate::{Wait, Waiter, WhenDiskFails};

/// The caller holds the writer's lock.
pub(crate) fn end_abandoned_epoch(
    partition: &Partition,
    manifest: &mut Manifest,
    standby: Option<&dyn Understudy>,
) -> Result<()> {
    let Some(epoch) = manifest.open_epoch() else { return Ok(()) };
    let mut ring = partition.open_ring(manifest)?;
    if let Some(standby) = standby.filter(|_| ring.is_none()) {
        standby.snapshot(&mut |reader, _| {
            ring = reader.ring().filter(|ring| ring.key() == epoch.key).cloned();
            false
        });
    }
    if ring.is_none() {
        partition.directory().note_loss(Loss::Published)?;
    }
    let (block, time_ns) = if partition.config().archive {
        let end = finish_archive(partition, epoch, manifest.time_ns, ring.as_ref(), standby)?;
        (end.block, end.time_ns)
    } else {
        (ring.as_ref().map_or(epoch.base, |ring| published_in(ring, &epoch)), manifest.time_ns)
    };
    // Readers are told first: if this process dies too, they keep looking at the manifest.
    if let Some(ring) = &ring {
        ring.end();
    }
    manifest.end_epoch(block, time_ns);
    manifest.write(partition.folder())
}

/// Makes all that there is of an epoch durable, and gives its end. `time_ns` is that of its base.
pub(crate) fn finish_archive(
    partition: &Partition,
    epoch: Epoch,
    time_ns: i64,
    ring: Option<&Ring>,
    standby: Option<&dyn Understudy>,
) -> Result<Mark> {
    let mut appender = resume_archive(partition, epoch, time_ns, ring)?;
    let mut waiter = Waiter::new(Wait::Sleep);
    while let Some(ring) = ring {
        match appender.append(ring)? {
            left @ (Left::More | Left::Held) => waiter.after((left == Left::More).into()),
            Left::Gap if standby.is_some() => bridge(partition, &mut appender, ring, standby)?,
            Left::Gap | Left::Nothing => break,
        }
    }
    appender.close_segment()?;
    // An archiver that died before it could record a gap has left the snapshot of its end.
    let end = appender.progress().mark;
    partition.remove_snapshots_after(end.block)?;
    Ok(end)
}

/// Stands in for the archiver of `epoch` if its writer is dead, and leaves the epoch open. It tells
/// whether all that there is of the epoch is durable now.
///
/// It waits for nothing but the disk, because a claim waits for it.
pub(crate) fn archive_abandoned_ring(partition: &Partition, epoch: Epoch) -> Result<bool> {
    let locks = Locks::open(partition.folder())?;
    if !locks.try_take(Role::StandIn)? || locks.is_held(Role::Writer)? {
        return Ok(false);
    }
    let manifest = partition.manifest()?;
    if manifest.open_epoch() != Some(epoch) {
        return Ok(false);
    }
    let ring = partition.open_ring(&manifest)?;
    let mut appender = resume_archive(partition, epoch, manifest.time_ns, ring.as_ref())?;
    let mut left = Left::More;
    while let Some(ring) = ring.as_ref().filter(|_| left == Left::More) {
        left = appender.append(ring)?;
    }
    appender.sync().map(|()| left != Left::Held)
}

/// Mends the end of an epoch's archive, and gives what appends to it.
fn resume_archive(
    partition: &Partition,
    epoch: Epoch,
    time_ns: i64,
    ring: Option<&Ring>,
) -> Result<Appender> {
    let synced = durable::read(partition.folder(), &epoch)?;
    let mut scanner = Scanner::new(partition, epoch);
    let progress = scanner.scan_to_end(synced)?;
    let (line, block) =
        progress.map_or((0, epoch.base), |progress| (progress.line, progress.mark.block));
    let gap = gaps::read(partition.folder())?
        .pop()
        .filter(|gap| gap.end.block > block && gap.end.line > 0);
    if let Some(ring) = ring.filter(|ring| !ring.has_passed_archiver())
        && (Cursor { line, inside: false }).read_line(ring, &mut Vec::new()) == Step::Overrun
    {
        return Err(scanner.missing(block + 1));
    }
    // A snapshot shows that its block was durable, even if a reboot has lost the note.
    let bridges = partition.config().when_disk_fails == WhenDiskFails::Publish || gap.is_some();
    if ring.is_none()
        && !bridges
        && partition
            .snapshots()?
            .iter()
            .any(|s| s.block > block && partition.open_snapshot(s).is_ok())
    {
        return Err(scanner.missing(block + 1));
    }

    let mut last = scanner.into_segment();
    if let Some(last) = &mut last {
        let (folder, name) = (partition.segments_folder(), segment::name(epoch.index, last.base));
        let synced = synced.filter(|synced| synced.base == last.base);
        let unsure = synced.map_or(last.start(), |synced| synced.offset);
        // The dead writer's last sync may have failed, and a second would not write its pages. So
        // they are written again. If there has been a reboot, the note may be stale and those pages
        // durable, so they are not written in place, where a loss of power could tear them.
        if ring.is_none() && unsure < last.offset {
            folder.copy_file(&name, &folder)?;
        }
        last.file = folder.open_file(&name)?;
        last.file.cut(last.offset)?;
        if ring.is_some() {
            last.file.copy_to(&last.file, unsure)?;
        }
        // It may also have died between naming the segment and syncing that.
        folder.sync()?;
    }
    let mut appender = Appender::new(partition, epoch, time_ns, last)?;
    if let Some(gap) = gap {
        appender.start_segment(gap.end)?;
    }
    Ok(appender)
}
