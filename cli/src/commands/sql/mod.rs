mod console;
mod pipe;
mod shell;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use deltabus_sql::Script;

use self::console::{Console, Format};
use crate::failure::{Failure, Result};
use crate::signal;

/// Run SQL statements, stopping at the first error
#[derive(Debug, clap::Args)]
#[command(
    after_help = "With neither -c nor -f, it reads standard input, or is a shell on a terminal.\n\n\
Example: deltabus sql desk -c 'SELECT side, count(*) FROM orders GROUP BY side'"
)]
pub(crate) struct Args {
    /// The bus's directory
    bus: PathBuf,
    /// The statements
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    command: Option<String>,
    /// A file of statements
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// In CSV, do not put ' before text that a spreadsheet would take for a formula or a number
    #[arg(long)]
    raw_text: bool,
}

pub(crate) fn run(args: &Args) -> Result {
    signal::catch();
    let mut console = Console::new(&args.bus, args.format, args.raw_text);
    let outcome = match (&args.command, &args.file) {
        (Some(text), _) => {
            let mut script = Script::default();
            script.push(text);
            script.finish();
            console.run_all(&mut script)
        }
        (_, Some(path)) if path.as_os_str() != "-" => {
            let name = path.display();
            let file = File::open(path)
                .map_err(|cause| Failure::Message(format!("cannot open {name}: {cause}")))?;
            pipe::run(&mut console, file).map_err(|failure| match failure {
                Failure::Message(message) => Failure::Message(format!("{name}: {message}")),
                other => other,
            })
        }
        _ if io::stdin().is_terminal() => shell::run(&mut console),
        _ => pipe::run(&mut console, io::stdin()),
    };
    console.close(outcome)
}
