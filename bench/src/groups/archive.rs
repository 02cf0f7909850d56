//! A writer and its archiver, flat out, until the archive has its size and all of it is durable.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::books::{Book, Capacity, OurBook, OurReplica, Referee};
use crate::method::Stage;
use crate::report::{Bound, Report, Target};

const DELTAS_PER_SECOND: f64 = 5e6;
const SHARE_OF_DISK: f64 = 0.7;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let tape = stage.tape()?;
    report.note(&tape.describe());
    let wanted_bytes: u64 = stage.scale(200_000_000, 2_000_000_000);
    let disk_bytes_per_second = disk_rate(stage, wanted_bytes)?;

    let bus = stage.disk_bus_without_snapshots()?;
    let capacity = Capacity::of(&tape.steps);
    let mut book = OurBook::open(&bus, capacity)?;
    let cycle = OurBook::inputs(&tape.cycle());
    let last = OurBook::inputs(&tape.steps);
    let (deltas, seconds) = stage.solo(|| {
        let start = Instant::now();
        let mut deltas = last.len();
        // The host's clock gives the commit times. Replayed ones would stand still after the first
        // cycle, and compress too well.
        while stored_bytes(bus.bus.path())? < wanted_bytes {
            cycle.iter().try_for_each(|input| book.change(input))?;
            deltas += cycle.len();
        }
        last.iter().try_for_each(|input| book.change(input))?;
        book.writer.close()?;
        Ok((deltas as f64, start.elapsed().as_secs_f64()))
    })?;
    let bytes = stored_bytes(bus.bus.path())? as f64;

    // With no snapshot, the replica reads the whole archive.
    let replica = OurReplica::attach(&bus)?;
    let mut referee = Referee::new(capacity);
    ensure!(replica.replica.position().block() as f64 >= deltas, "the archive lacks blocks");
    referee.watch(&tape.steps)?;
    referee.check(&replica)?;

    let ours_mb = bytes / seconds / 1e6;
    let disk_mb = disk_bytes_per_second / 1e6;
    report.figures(
        &format!("{:.2} GB on disk, after compression", bytes / 1e9),
        &["MB/s", "M deltas/s", "bytes each"],
        [
            ("deltabus writer + archiver", vec![ours_mb, deltas / seconds / 1e6, bytes / deltas]),
            ("sequential writes and one sync", vec![disk_mb]),
        ],
    );
    let target = |unit, ours, reference, ratio| Target {
        measure: format!("writer + archiver, sustained for {} GB", wanted_bytes as f64 / 1e9),
        placement: None,
        unit,
        ours,
        reference,
        bound: Bound::AtLeast(ratio),
    };
    // Either is enough, so the disk's rate is the reference only when it alone passes.
    let by_deltas =
        target("M/s", deltas / seconds / 1e6, ("a fixed rate", DELTAS_PER_SECOND / 1e6), 1.0);
    let by_bytes = target("MB/s", ours_mb, ("the disk", disk_mb), SHARE_OF_DISK);
    report.target(if by_bytes.holds() && !by_deltas.holds() { by_bytes } else { by_deltas });
    Ok(())
}

/// The bytes a second of plain sequential writes, synced at the end.
pub(super) fn disk_rate(stage: &Stage, bytes: u64) -> Result<f64> {
    let scratch = stage.scratch_on_disk()?;
    ensure!(
        i128::from(rustix::fs::statfs(scratch.path())?.f_type) != i128::from(libc::TMPFS_MAGIC),
        "{} is in memory; name a directory on a disk with --disk",
        scratch.path().display()
    );
    // Random, in case the file system compresses.
    let mut piece = vec![0; 1 << 20];
    fastrand::fill(&mut piece);
    let pieces = bytes.div_ceil(piece.len() as u64);
    let mut file = File::create(scratch.path().join("sequential"))?;
    let start = Instant::now();
    (0..pieces).try_for_each(|_| file.write_all(&piece))?;
    file.sync_data()?;
    Ok(pieces as f64 * piece.len() as f64 / start.elapsed().as_secs_f64())
}

pub(super) fn stored_bytes(directory: &Path) -> Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        // The archiver may have renamed it since it was listed.
        let Ok(metadata) = entry.metadata() else { continue };
        bytes += if metadata.is_dir() { stored_bytes(&entry.path())? } else { metadata.len() };
    }
    Ok(bytes)
}
