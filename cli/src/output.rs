//! Results go to standard output, and all else to standard error.

use std::io::{self, BufWriter, StdoutLock, Write};

use clap::ValueEnum;
use deltabus_format::escape;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// For people
    #[default]
    Table,
    /// One object a line
    Json,
}

pub(crate) fn results() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(1 << 16, io::stdout().lock())
}

/// Writes a line to standard error. If that is closed, there is nobody left to tell.
pub(crate) fn note(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", escape(line.as_ref()));
}
