use std::io::Write;
use std::path::PathBuf;

use deltabus::Bus;
use serde_json::json;

use crate::failure::Result;
use crate::output::{self, Format};

/// Make a follower's copy writable, in a new epoch
#[derive(Debug, clap::Args)]
#[command(
    after_help = "It stops the bus's `follow`, but not the old leader. What the copy had not received is lost.\n\nExample: deltabus promote copy"
)]
pub(crate) struct Args {
    /// The copy's directory
    bus: PathBuf,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(crate) fn run(args: &Args) -> Result {
    let bus = Bus::open_existing(&args.bus)?;
    let mut out = output::results();
    let term = deltabus_net::promote(&bus)?;
    let position = |name: &String| {
        bus.status(name).map(|status| format!("{name}:{}:{}", status.epoch, status.published))
    };
    let positions = bus.partitions()?.iter().map(position).collect::<deltabus::Result<Vec<_>>>()?;
    match args.format {
        Format::Json => writeln!(out, "{}", json!({"term": term, "positions": positions}))?,
        Format::Table => writeln!(out, "promoted in term {term}, at {}", positions.join(", "))?,
    }
    Ok(out.flush()?)
}
