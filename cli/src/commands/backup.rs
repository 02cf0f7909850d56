use std::path::PathBuf;

use super::snapshot::print_positions;
use crate::failure::Result;
use crate::output::Format;
use crate::progress;

/// Copy a bus, even while it is written to, into an independent one
#[derive(Debug, clap::Args)]
#[command(after_help = "Example: deltabus backup desk backups/monday")]
pub(crate) struct Args {
    /// The bus's directory
    bus: PathBuf,
    /// A new or empty directory. It becomes a bus only once the copy is whole
    dir: PathBuf,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(crate) fn run(args: &Args) -> Result {
    let positions = progress::open(&args.bus)?.backup(&args.dir)?;
    print_positions("copied up to", &positions, args.format)
}
