//! Results go to standard output, and all else to standard error.

use std::fmt::Display;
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
    // One write keeps the line whole among those of other processes.
    let _ = io::stderr().write_all(format!("{}\n", escape(line.as_ref())).as_bytes());
}

pub(crate) fn warn(message: impl Display) {
    note(format!("warning: {message}"));
}
