//! The `deltabus` command: arguments and printing.
#![forbid(unsafe_code)]

mod commands;
mod failure;
mod merge;
mod moment;
mod output;
mod progress;
mod signal;
mod survey;
mod units;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{
    backup, book, config, demo, export, feed, follow, promote, prune, run, serve, snapshot, sql,
    status, tail, verify,
};
use crate::failure::Failure;

/// A lock-free event bus for trading: feed it market data, and read its books and deltas.
#[derive(Debug, Parser)]
#[command(name = "deltabus", version)]
enum Command {
    Demo(demo::Args),
    Feed(Box<feed::Args>),
    Book(book::Args),
    Tail(tail::Args),
    Export(export::Args),
    Status(status::Args),
    Config(config::Args),
    Snapshot(snapshot::Args),
    Backup(backup::Args),
    Prune(prune::Args),
    Verify(verify::Args),
    Sql(sql::Args),
    Run(run::Args),
    Serve(serve::Args),
    Follow(follow::Args),
    Promote(promote::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo(args) => demo::run(&args),
        Command::Feed(args) => feed::run(&args),
        Command::Book(args) => book::run(&args),
        Command::Tail(args) => tail::run(&args),
        Command::Export(args) => export::run(&args).map_err(|f| f.unfinished("the export")),
        Command::Status(args) => status::run(&args),
        Command::Config(args) => config::run(&args),
        Command::Snapshot(args) => snapshot::run(&args).map_err(|f| f.unfinished("the snapshot")),
        Command::Backup(args) => backup::run(&args),
        Command::Prune(args) => prune::run(&args).map_err(|f| f.unfinished("the pruning")),
        Command::Verify(args) => verify::run(&args).map_err(|f| f.unfinished("the check")),
        Command::Sql(args) => sql::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Serve(args) => serve::run(&args),
        Command::Follow(args) => follow::run(&args),
        Command::Promote(args) => promote::run(&args),
    };
    match outcome {
        Ok(()) | Err(Failure::ClosedPipe | Failure::Interrupted) => ExitCode::SUCCESS,
        Err(Failure::Message(message)) => {
            output::note(format!("error: {message}"));
            ExitCode::FAILURE
        }
        Err(Failure::Usage(message)) => {
            output::note(format!("error: {message}"));
            ExitCode::from(2)
        }
    }
}
