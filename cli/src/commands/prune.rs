use std::io::Write;
use std::path::PathBuf;

use deltabus::{Bus, Timestamp};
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
    /// Remove them even if a named reader has yet to read them
    #[arg(long, requires = "before")]
    force: bool,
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

    let prune = if args.force { Bus::force_prune } else { Bus::prune };
    let mut out = output::results();
    let mut grid = Grid::new(&[
        ("partition", Align::Left),
        ("bytes removed", Align::Right),
        ("oldest block", Align::Right),
    ]);
    for partition in &partitions {
        let bytes = prune(&bus, partition, before)?;
        let oldest =
            1 + bus.status(partition)?.gaps.first().filter(|gap| gap.0 == 1).map_or(0, |gap| gap.1);
        match args.format {
            Format::Json => writeln!(
                out,
                "{}",
                json!({"partition": partition, "removedBytes": bytes, "oldest": oldest})
            )?,
            Format::Table => grid.push([partition, &bytes.to_string(), &oldest.to_string()]),
        }
    }
    if !grid.is_empty() {
        write!(out, "{grid}")?;
    }
    Ok(out.flush()?)
}
