//! The `deltabus` command: arguments and printing.
#![forbid(unsafe_code)]

// Each module may use only those above it.
mod failure;
mod output;
mod log;
mod signal;
mod units;
mod progress;
mod moment;
mod network;
mod cluster;
mod ladder;
mod survey;
mod lines;
mod replication;
mod stalls;
mod health;
mod sample;
mod commands;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::Level;

use crate::commands::{
    backup, book, clean, completions, config, demo, export, feed, follow, metrics, promote, prune,
    replay, run, serve, snapshot, sql, status, tail, top, verify,
};
use crate::failure::Failure;
use crate::output::LogFormat;

/// A lock-free event bus for trading: feed it market data, and read its books and deltas.
#[derive(Debug, Parser)]
#[command(name = "deltabus", version)]
struct Arguments {
    /// How to write the log and all other messages on standard error
    #[arg(long, global = true, value_enum, default_value_t, display_order = 900)]
    log_format: LogFormat,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Demo(demo::Args),
    Feed(Box<feed::Args>),
    Replay(replay::Args),
    Book(book::Args),
    Tail(tail::Args),
    Export(export::Args),
    Status(status::Args),
    Top(top::Args),
    Metrics(metrics::Args),
    Config(config::Args),
    Snapshot(snapshot::Args),
    Backup(backup::Args),
    Prune(prune::Args),
    Clean(clean::Args),
    Verify(verify::Args),
    Sql(sql::Args),
    Run(run::Args),
    Serve(serve::Args),
    Follow(follow::Args),
    Promote(promote::Args),
    Completions(completions::Args),
}

impl Command {
    /// A command that runs unattended or fails over logs what happens, and any other only what goes wrong.
    fn log_level(&self) -> Level {
        match self {
            Self::Run(args) if args.until_idle => Level::WARN,
            Self::Feed(_) | Self::Run(_) => Level::INFO,
            Self::Serve(_) | Self::Follow(_) | Self::Promote(_) => Level::INFO,
            _ => Level::WARN,
        }
    }
}

fn main() -> ExitCode {
    let Arguments { log_format, command } = Arguments::parse();
    log::install(log_format, command.log_level());
    // Each open partition takes descriptors, and the usual soft limit of 1,024 is only for `select`.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let outcome = match command {
        Command::Demo(args) => demo::run(&args),
        Command::Feed(args) => feed::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Book(args) => book::run(&args),
        Command::Tail(args) => tail::run(&args),
        Command::Export(args) => export::run(&args).map_err(|f| f.unfinished("the export")),
        Command::Status(args) => status::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Metrics(args) => metrics::run(&args),
        Command::Config(args) => config::run(&args),
        Command::Snapshot(args) => snapshot::run(&args).map_err(|f| f.unfinished("the snapshot")),
        Command::Backup(args) => backup::run(&args),
        Command::Prune(args) => prune::run(&args).map_err(|f| f.unfinished("the pruning")),
        Command::Clean(args) => clean::run(&args),
        Command::Verify(args) => verify::run(&args).map_err(|f| f.unfinished("the check")),
        Command::Sql(args) => sql::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Serve(args) => serve::run(&args),
        Command::Follow(args) => follow::run(&args),
        Command::Promote(args) => promote::run(&args),
        Command::Completions(args) => completions::run(&args, Arguments::command()),
    };
    match signal::explain(outcome) {
        Ok(()) | Err(Failure::ClosedPipe | Failure::Interrupted) => ExitCode::SUCCESS,
        Err(Failure::Message(message)) => {
            output::error(message);
            ExitCode::FAILURE
        }
        Err(Failure::Usage(message)) => {
            output::error(message);
            ExitCode::from(2)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The command, the flag or operand, its default and its fixed values.
    fn describe(command: &clap::Command, argument: &clap::Arg) -> String {
        let name = argument.get_long().map_or(argument.to_string(), |long| format!("--{long}"));
        let mut words = vec![command.get_name().to_owned(), name];
        words.extend(argument.get_short().map(|short| format!("-{short}")));
        if argument.get_action().takes_values() {
            let values = argument.get_possible_values();
            let values: Vec<_> = values.iter().map(|value| value.get_name()).collect();
            words.extend((!values.is_empty()).then(|| values.join("|")));
            let defaults = argument.get_default_values().iter();
            words.extend(defaults.map(|value| format!("(default {})", value.display())));
        }
        words.join(" ") + "\n"
    }

    #[test]
    fn the_flags_are_those_of_their_listing() {
        let mut root = Arguments::command();
        root.build();
        let mut listed = String::new();
        for command in root.get_subcommands() {
            let arguments = command.get_arguments().filter(|argument| argument.get_id() != "help");
            listed.extend(arguments.map(|argument| describe(command, argument)));
        }
        let listing = concat!(env!("CARGO_MANIFEST_DIR"), "/../api/command-line.txt");
        if std::env::var_os("DELTABUS_UPDATE").is_some() {
            std::fs::write(listing, &listed).unwrap();
        }
        let is_same = std::fs::read_to_string(listing).unwrap() == listed;
        assert!(is_same, "the flags have changed; if that is meant, run with DELTABUS_UPDATE=1");
    }

    #[test]
    fn the_help_of_each_command_has_an_example_of_it_that_parses() {
        for command in Arguments::command().get_subcommands_mut() {
            let name = command.get_name().to_owned();
            let help = command.render_help().to_string();
            let examples: Vec<_> =
                help.lines().filter_map(|line| line.strip_prefix("Example: ")).collect();
            assert!(!examples.is_empty(), "{name} has no example");
            for example in examples {
                let mut words = shlex::split(example).expect(example);
                // What follows is the shell's.
                words.truncate(words.iter().position(|word| word == ">").unwrap_or(words.len()));
                assert_eq!(words[..2], ["deltabus", &name]);
                Arguments::try_parse_from(words)
                    .unwrap_or_else(|error| panic!("{example}: {error}"));
            }
        }
    }
}
