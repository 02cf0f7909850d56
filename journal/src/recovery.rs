//! Ends the epoch of a writer that died, as its own clean close would have.
//!
//! | the ring | the archive | what happens |
//! | --- | --- | --- |
//! | is there | sound, or with a torn tail | The tail is cut and the ring's lines follow it. |
//! | is there | ends before the ring's oldest line | An error; nothing changes. |
//! | has vanished | sound, or with a torn tail | The tail is cut, and the epoch ends there. |
//! | either | unsound before the durable position | An error with the file and the offset. |
//! | either | none: the bus is memory-only | The epoch ends after the ring's last block. |
//!
//! In every case an unfinished block is dropped: the manifest ends the epoch before it.

use crate::archive::appender::Appender;
use crate::archive::durable;
use crate::archive::scanner::Scanner;
use crate::error::Result;
use crate::manifest::Manifest;
use crate::partition::Partition;
use crate::ring::consumer::{Cursor, Step};
use crate::status::published_in;

/// The caller holds the writer's lock.
pub(crate) fn end_abandoned_epoch(partition: &Partition, manifest: &mut Manifest) -> Result<()> {
    let Some(epoch) = manifest.open_epoch() else { return Ok(()) };
    let ring = partition.open_ring(manifest)?;

    let (block, time_ns) = if partition.config().archive {
        let mut scanner = Scanner::new(partition.segments(), epoch);
        let progress = scanner.scan_to_end(durable::read(partition.folder(), &epoch)?)?;
        if let Some(ring) = &ring {
            let (line, block) = progress.map_or((0, epoch.base), |p| (p.line, p.mark.block));
            if (Cursor { line, inside: false }).read_line(ring, &mut Vec::new()) == Step::Overrun {
                return Err(scanner.missing(block + 1));
            }
        }
        let mut segment = scanner.into_segment();
        if let Some(segment) = &mut segment {
            segment.cut()?;
        }
        let mut appender = Appender::new(partition, epoch, manifest.time_ns, segment)?;
        match &ring {
            Some(ring) => appender.finish(ring)?,
            None => appender.sync()?,
        }
        let mark = appender.progress().mark;
        (mark.block, mark.time_ns)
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
