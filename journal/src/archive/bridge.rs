//! Carries the archive over lines that the writer overwrote while its disk failed.

use super::appender::Appender;
use super::chunk::Mark;
use super::sources::wait_for_upstream;
use crate::error::{Error, Result};
use crate::history::gaps::{self, Gap};
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::seat::ARCHIVER;
use crate::{Partition, Reader};

/// Holds the partition's state as of a place in the ring: a replica beside a writer that may publish
/// past a failing disk, which attaches with [`ReaderOptions::understudy`](crate::ReaderOptions), or a
/// standby.
pub trait Understudy {
    /// Calls `take` with its reader and that reader's last commit time, and keeps the reader where it
    /// is meanwhile. If `take` agrees and it has a sound state, it gives the frames of a snapshot.
    fn snapshot(&self, take: &mut dyn FnMut(&Reader, i64) -> bool) -> Option<Vec<Vec<u64>>>;
}

/// Stores a snapshot from the understudy, records the gap before it, and archives from there.
pub(crate) fn bridge(
    partition: &Partition,
    appender: &mut Appender,
    ring: &Ring,
    understudy: Option<&dyn Understudy>,
) -> Result<()> {
    ring.gates()[ARCHIVER].open();
    appender.close_segment()?;
    let (first, mut end) = (appender.progress().mark.block + 1, None);
    let mut snapshot = partition.draft_snapshot()?;
    let mut take = |reader: &Reader, time_ns| {
        let block = reader.position().block();
        let line = reader.line_after_block(ring).filter(|_| block >= first);
        // The understudy's own gate has kept the line in the ring until now.
        line.into_iter().for_each(|line| ring.gates()[ARCHIVER].hold(line));
        end = line.map(|line| Mark { line, block, time_ns });
        end.is_some()
    };
    let frames = understudy.and_then(|understudy| understudy.snapshot(&mut take));
    let (end, frames) =
        end.zip(frames).ok_or(Error::Invalid("no replica can bridge the gap yet".into()))?;
    frames.iter().try_for_each(|frame| snapshot.write(frame))?;
    wait_for_upstream(partition)?;
    snapshot.publish(appender.epoch(), end.block, end.time_ns)?;
    gaps::record(partition.folder(), Gap { first, end })?;
    appender.start_segment(end)?;
    appender.sync()
}
