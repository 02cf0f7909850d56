//! Prints what the libraries log through `tracing` on standard error.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracing::{Level, Metadata};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::output;

const MAX_HELD_LINES: usize = 1_000;

/// The latest lines that have come during a [`Hold`], or None if there is no hold.
static HELD: Mutex<Option<VecDeque<String>>> = Mutex::new(None);

fn held() -> MutexGuard<'static, Option<VecDeque<String>>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Logs warnings, errors and the changes in a cluster, or what `RUST_LOG` asks for.
pub(crate) fn install() {
    let asked = std::env::var("RUST_LOG").ok().filter(|text| !text.is_empty());
    let asked = asked.and_then(|text| {
        text.parse().inspect_err(|cause| output::warn(format!("RUST_LOG is ignored: {cause}"))).ok()
    });
    let filter = asked.unwrap_or_else(|| {
        Targets::new().with_default(Level::WARN).with_target("deltabus_net", Level::INFO)
    });
    // Another crate of the build may turn colours on, and `output::note` would print them escaped.
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(|| Line);
    tracing_subscriber::registry().with(lines).with(filter).with(filter_fn(is_unreported)).init();
}

/// False for a warning or an error that its library also passes to a callback, from which the command prints it.
fn is_unreported(event: &Metadata<'_>) -> bool {
    let is_reported =
        ["deltabus_sql", "deltabus_feeds"].iter().any(|t| event.target().starts_with(t));
    !is_reported || *event.level() > Level::WARN
}

/// Keeps log lines off the terminal while something else draws on it, and prints them when dropped.
pub(crate) struct Hold(());

impl Hold {
    /// Lines that go to a file or a pipe garble nothing, and are not held.
    pub(crate) fn new() -> Self {
        *held() = io::stderr().is_terminal().then(VecDeque::new);
        Self(())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        held().take().into_iter().flatten().for_each(output::note);
    }
}

/// The subscriber writes each event to one of these, whole.
struct Line;

impl io::Write for Line {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event.trim_ascii_end());
        match &mut *held() {
            None => output::note(line),
            Some(lines) => {
                if lines.len() == MAX_HELD_LINES {
                    lines.pop_front();
                }
                lines.push_back(line.into());
            }
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
