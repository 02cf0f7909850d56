use std::io::Write;
use std::path::PathBuf;

use deltabus::{Error, PruneOptions, Timestamp};
use deltabus_format::{Align, Grid, parse_time};
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::output::{self, Format};
use crate::progress;

/// Free disk by removing old segments. The tables stay whole
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example: deltabus prune desk --before '2020-01-30 00:00:00 America/New_York'"
)]
pub(crate) struct Args {
    /// The bus's directory
    bus: PathBuf,
    /// Remove the closed segments whose blocks were all committed before this
    #[arg(long, value_name = "TIME", value_parser = parse_time, required_unless_present = "forget")]
    before: Option<Timestamp>,
    /// Remove them even if a named reader has yet to read them, or a table stream to consume them
    #[arg(long, requires = "before")]
    force: bool,
    /// A directory on another disk, to hold the snapshot while a full disk is pruned [default: /var/tmp]
    #[arg(long, value_name = "DIR", requires = "before")]
    scratch: Option<PathBuf>,
    /// First drop a named reader's position, so that nothing is kept for it
    #[arg(long, value_name = "READER")]
    forget: Vec<String>,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(crate) fn run(args: &Args) -> Result {
    let bus = progress::open(&args.bus)?;
    let partitions = bus.partitions()?;
    for reader in &args.forget {
        let forget = |found, partition: &String| {
            bus.forget_reader(partition, reader).map(|here| found | here)
        };
        if !partitions.iter().try_fold(false, forget)? {
            return Err(Failure::Message(format!(
                "the bus has no named reader {reader}; see `deltabus status`"
            )));
        }
    }
    let Some(before) = args.before else { return Ok(()) };

    let mut options = args.scratch.iter().fold(PruneOptions::default(), PruneOptions::scratch);
    if args.force {
        options = options.force();
    }
    let prune = |partition: &String| bus.prune_with(partition, before, &options);
    // On a full disk, one partition may make the room that an earlier one lacked.
    let is_cramped = |outcome: &deltabus::Result<u64>| matches!(outcome, Err(Error::Journal(error)) if error.is_disk_full());
    let mut outcomes: Vec<_> = partitions.iter().map(prune).collect();
    if outcomes.iter().any(|outcome| matches!(outcome, Ok(1..))) {
        let cramped =
            outcomes.iter_mut().zip(&partitions).filter(|(outcome, _)| is_cramped(outcome));
        cramped.for_each(|(outcome, partition)| *outcome = prune(partition));
    }
    let removed = deltabus_sql::remove_dropped(&bus)?;

    let mut out = output::results();
    let mut grid = Grid::new(&[
        ("partition", Align::Left),
        ("bytes removed", Align::Right),
        ("oldest block", Align::Right),
    ]);
    for (partition, outcome) in partitions.iter().zip(&outcomes) {
        let Ok(bytes) = outcome else { continue };
        let gaps = bus.status(partition)?.gaps;
        let pruned = gaps.first().filter(|gap| gap.0 == 1).map_or(0, |gap| gap.1);
        let oldest = Some(pruned + 1).filter(|_| !removed.contains(partition));
        match args.format {
            Format::Json => writeln!(
                out,
                "{}",
                json!({"partition": partition, "removedBytes": bytes, "oldest": oldest})
            )?,
            Format::Table => {
                let oldest = oldest.map_or("removed".into(), |block| block.to_string());
                grid.push([partition, &bytes.to_string(), &oldest]);
            }
        }
    }
    if !grid.is_empty() {
        write!(out, "{grid}")?;
    }
    out.flush()?;
    Ok(outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))?)
}
