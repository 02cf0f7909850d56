//! The `deltabus` command: arguments and printing.
#![forbid(unsafe_code)]

mod commands;
mod failure;
mod merge;
mod output;
mod progress;
mod signal;
mod units;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{book, demo, feed, status, tail};
use crate::failure::Failure;

/// A lock-free event bus for trading: feed it market data, and read its books and deltas.
#[derive(Debug, Parser)]
#[command(name = "deltabus", version)]
enum Command {
    Demo(demo::Args),
    Feed(feed::Args),
    Book(book::Args),
    Tail(tail::Args),
    Status(status::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo(args) => demo::run(&args),
        Command::Feed(args) => feed::run(&args),
        Command::Book(args) => book::run(&args),
        Command::Tail(args) => tail::run(&args),
        Command::Status(args) => status::run(&args),
    };
    match outcome {
        Ok(()) | Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        Err(Failure::Message(message)) => {
            output::note(format!("error: {message}"));
            ExitCode::FAILURE
        }
    }
}
