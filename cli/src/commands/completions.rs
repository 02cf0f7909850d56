use std::io::Write;

use clap_complete::Shell;

use crate::failure::Result;
use crate::output;

/// Print a script that completes commands and flags in a shell
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example: deltabus completions bash > ~/.local/share/bash-completion/completions/deltabus"
)]
pub(crate) struct Args {
    /// The shell that is to read it
    shell: Shell,
}

pub(crate) fn run(args: &Args, mut command: clap::Command) -> Result {
    // The generators panic if a write fails, as it does on a closed pipe.
    let mut script = Vec::new();
    let name = command.get_name().to_owned();
    clap_complete::generate(args.shell, &mut command, name, &mut script);
    let mut out = output::results();
    out.write_all(&script)?;
    Ok(out.flush()?)
}
