//! The desk of `examples/desk` on a cluster of two hosts, day after day, with seeded faults.
//!
//! Each day must pass the desk's own audit. No process may panic, fail for a cause other than the faults, or grow.
//! It mounts file systems, so `scripts/soak` runs it in a namespace of its own.

// Each module uses only those above it.
mod volume;
mod part;
mod host;
mod usage;
mod floor;
mod faults;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use desk::Result;
use desk::day::Day;

use crate::faults::{Counts, Faults};
use crate::floor::Floor;

/// On every so many days the leader's main processes are left alone, so that a leak in them would show.
const DAYS_PER_STEADY_DAY: u64 = 4;

/// Run the desk with faults until it has had this many
#[derive(Debug, Parser)]
struct Args {
    /// Where the days are; one that fails is kept
    folder: PathBuf,
    /// The processes to kill
    #[arg(long, default_value_t = 10_000)]
    kills: u64,
    /// The times that the leader is to change
    #[arg(long, default_value_t = 300)]
    failovers: u64,
    /// The first day's seed; each day has the next
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The length of a day
    #[arg(long, default_value_t = 240, value_parser = clap::value_parser!(u32).range(20..=3_600))]
    seconds: u32,
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> Result {
    fs::create_dir_all(&args.folder)?;
    let started = Instant::now();
    let mut counts = Counts::default();
    for seed in args.seed.. {
        if counts.kills >= args.kills && counts.failovers >= args.failovers {
            break;
        }
        let folder = args.folder.canonicalize()?.join(format!("day-{seed}"));
        println!("== {}", folder.display());
        let mut floor = Floor::open(Day::prepare(&folder, seed, args.seconds)?)?;
        let is_steady = seed.is_multiple_of(DAYS_PER_STEADY_DAY);
        let kills_per_failover =
            (!is_steady).then(|| args.kills.checked_div(args.failovers)).flatten();
        let faults = Faults::new(&mut floor, &mut counts, seed, kills_per_failover);
        if let Err(error) = faults.run().and_then(|()| floor.close()) {
            return floor.keep().and(Err(error));
        }
        drop(floor);
        fs::remove_dir_all(folder)?;
        println!("after {:.0?}: {counts}\n", started.elapsed());
    }
    Ok(())
}
