//! A desk's day in ten seconds. `scripts/desk` runs it, and `docs/tutorial.md` explains it.
//!
//! Every part is a process of its own: the command `deltabus`, or this program in one of its roles.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use deltabus::{Bus, Timestamp};
use desk::day::{self, Day};
use desk::processes::{Process, wait_until};
use desk::session::Session;
use desk::{FEED, MANAGER, Result, audit, manager, strategy, trader};

const USAGE: &str = "give `day FOLDER [SECONDS]`, `manager BUS`, or `strategy` or `trader` with `BUS CLOSE [NODE...]`";

fn main() -> ExitCode {
    match run(&env::args().skip(1).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[String]) -> Result {
    match (arguments.first().map_or("", String::as_str), arguments) {
        ("day", [_, folder]) => run_the_day(folder.as_ref(), 10),
        ("day", [_, folder, seconds]) => {
            run_the_day(folder.as_ref(), seconds.parse().map_err(|_| USAGE)?)
        }
        ("manager", [_, bus]) => Ok(manager::run(&Bus::open(bus)?)?),
        (role @ ("strategy" | "trader"), [_, bus, close, nodes @ ..]) => {
            let (bus, close) = (Bus::open(bus)?, Timestamp::from_nanos(close.parse()?));
            match role {
                "strategy" => {
                    strategy::run(&bus, Session::open(&bus, nodes, strategy::ACCOUNT)?, close)
                }
                _ => trader::run(Session::open(&bus, nodes, trader::ACCOUNT)?, close),
            }
        }
        _ => Err(USAGE.into()),
    }
}

fn run_the_day(folder: &Path, seconds: u32) -> Result {
    let day = Day::prepare(folder, 1, seconds)?;
    println!("In {}, with each one's output in logs:\n", folder.display());
    let start = |name: &str, command: &str| {
        println!("{name:9} {command}");
        day.start(name, command)
    };
    let (bus, host) = (day.bus("bus")?, day.host);
    let exchange = start("exchange", &day.exchange(&[26401]))?;
    let mut feeds =
        vec![start("feed-a", &day.feed("bus", 26401))?, start("feed-b", &day.feed("bus", 26401))?];
    let server =
        start("server", &format!("deltabus serve bus --listen {host}:7411 --in-sync backup"))?;
    let follower =
        start("follower", &format!("deltabus follow copy --from {host}:7411 --node backup"))?;
    let mut managers =
        vec![start("manager-a", "desk manager bus")?, start("manager-b", "desk manager bus")?];
    day::define_markouts(&bus)?;
    let runner = start("markouts", "deltabus run bus")?;
    let strategy = start("strategy", &day.client("strategy", "bus", &[]))?;
    let trader = start("trader", &day.client("trader", "bus", &[]))?;
    println!();

    for (partition, pair) in [(FEED, &mut feeds), (MANAGER, &mut managers)] {
        let left_ns = day.close.as_nanos() - Timestamp::now().as_nanos();
        thread::sleep(Duration::from_nanos(left_ns.max(0) as u64) / 3);
        kill_the_writer(&bus, partition, pair)?;
    }

    [strategy, trader].into_iter().chain(feeds).try_for_each(Process::finish)?;
    wait_until("all orders end and all fills are marked", || day::is_settled(&bus))?;
    runner.stop()?;
    // A writer that is killed leaves its ring to the next one, which can close the partition.
    drop(managers);
    bus.writer(MANAGER)?.close()?;
    day::wait_until_replicated(&bus)?;
    [follower, server, exchange].into_iter().try_for_each(Process::stop)?;

    println!();
    audit::run(&day, &bus, &day.bus("copy")?)?.iter().for_each(|finding| println!("ok: {finding}"));
    Ok(())
}

/// Kills whichever of a `pair` of processes writes the `partition`, and waits for the other to take over.
fn kill_the_writer(bus: &Bus, partition: &str, pair: &mut Vec<Process>) -> Result {
    let before = bus.status(partition)?;
    let writer = pair.iter().position(|process| Some(process.id()) == before.writer_pid);
    drop(pair.remove(writer.ok_or_else(|| format!("{partition} has no writer to kill"))?));
    wait_until("the standby takes over", || Ok(bus.status(partition)?.epoch > before.epoch))?;
    println!(
        "killed the writer of {partition} at about block {}, and its standby has taken over",
        before.published
    );
    Ok(())
}
