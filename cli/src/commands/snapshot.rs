use std::io::Write;
use std::path::PathBuf;

use deltabus::Position;
use serde_json::json;

use crate::failure::Result;
use crate::output::{self, Format};
use crate::progress;

/// Take a snapshot of every partition, so that opening the bus replays nothing before it
#[derive(Debug, clap::Args)]
#[command(after_help = "Example: deltabus snapshot desk")]
pub(crate) struct Args {
    /// The bus's directory
    bus: PathBuf,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(crate) fn run(args: &Args) -> Result {
    let bus = progress::open(&args.bus)?;
    let take = |partition: &String| bus.snapshot(partition);
    let positions = bus.partitions()?.iter().map(take).collect::<deltabus::Result<Vec<_>>>()?;
    print_positions("snapshot at", &positions, args.format)
}

pub(super) fn print_positions(label: &str, positions: &[Position], format: Format) -> Result {
    let mut out = output::results();
    for position in positions {
        match format {
            Format::Table => writeln!(out, "{label} {position}")?,
            Format::Json => {
                let partition = position.partition();
                let block = position.block();
                writeln!(
                    out,
                    "{}",
                    json!({"partition": partition, "position": position.to_string(), "block": block})
                )?;
            }
        }
    }
    Ok(out.flush()?)
}
