//! The checks at the end of the day. Each says what it has found to be right, or fails.

use std::collections::BTreeSet;
use std::fs;

use deltabus::{Bus, Value};
use deltabus_sql::Session;

use crate::day::{Day, FILE, MARKOUTS};
use crate::manager::Manager;
use crate::session::record_path;
use crate::{MANAGER, Result, strategy, trader};

/// Checks the `bus` and its `copy`, once nothing writes to them.
pub fn run(day: &Day, bus: &Bus, copy: &Bus) -> Result<[String; 5]> {
    Ok([books(day, bus)?, orders(day, bus)?, markouts(bus)?, follower(bus, copy)?, replay(copy)?])
}

fn rows(bus: &Bus, query: &str) -> Result<Vec<Vec<Value>>> {
    Ok(Session::new(bus).execute(query)?.into_rows())
}

/// Counts the rows of two lists that must be the same, and not empty.
fn count_same<T: PartialEq + std::fmt::Debug>(
    what: &str,
    found: &[T],
    expected: &[T],
) -> Result<usize> {
    let differs = |&at: &usize| found.get(at) != expected.get(at);
    match (0..found.len().max(expected.len())).find(differs) {
        None if found.is_empty() => Err(format!("there are no {what}").into()),
        None => Ok(found.len()),
        Some(at) => {
            Err(format!("the {what} have {:?} for {:?}", found.get(at), expected.get(at)).into())
        }
    }
}

/// The live feed must have made what the file gives without any trouble.
fn books(day: &Day, bus: &Bus) -> Result<String> {
    day.start("calm", &format!("deltabus feed calm {FILE} --date {}", day.date))?.finish()?;
    let calm = day.bus("calm")?;
    let compare = |what, query| count_same(what, &rows(bus, query)?, &rows(&calm, query)?);
    compare(
        "stocks",
        "SELECT instrument, symbol, state, stale FROM instruments ORDER BY instrument",
    )?;
    let orders = compare("books", "SELECT * FROM orders ORDER BY instrument, id")?;
    let trades = compare("trades", "SELECT __commit_timestamp, * FROM trades")?;
    Ok(format!("the books' {orders} orders and the {trades} trades are those of the file"))
}

/// Each request must have had one reply and one effect, and each share must be accounted for.
fn orders(day: &Day, bus: &Bus) -> Result<String> {
    let mut told = BTreeSet::new();
    let mut replies = 0;
    for account in [strategy::ACCOUNT, trader::ACCOUNT] {
        let record = fs::read_to_string(record_path(&day.folder, account))?;
        let lines: Vec<_> = record.lines().filter_map(|line| line.split_once(' ')).collect();
        let handled =
            rows(bus, &format!("SELECT id FROM _commands_{MANAGER} WHERE account = {account}"))?;
        let handled: Vec<_> =
            (1..).zip(handled).map(|(at, row)| format!("{at} {}", row[0])).collect();
        let answered = record.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned()));
        replies += count_same("replies", &answered.collect::<Vec<_>>(), &handled)?;
        let is_accepted =
            |reply: &&str| reply.ends_with(" working") || reply.ends_with(" cancelled");
        told.extend(lines.iter().map(|line| line.1).filter(is_accepted).map(String::from));
    }
    let reports =
        rows(bus, "SELECT id, status FROM reports WHERE status IN ('working', 'cancelled')")?;
    let mut reports: Vec<_> =
        reports.iter().map(|row| format!("{} {}", row[0], row[1]).replace('"', "")).collect();
    reports.sort();
    count_same("reports", &reports, &Vec::from_iter(told))?;

    let begun = "SELECT id, unfilled, 1 FROM reports WHERE status = 'working' ORDER BY id";
    let ended = "SELECT id, sum(size), sum(ends) FROM (
          SELECT id, unfilled AS size, 1 AS ends FROM reports WHERE status <> 'working'
          UNION ALL SELECT id, abs(quantity), 0 FROM fills
        ) AS parts GROUP BY id ORDER BY id";
    let orders = count_same("ends of the orders", &rows(bus, ended)?, &rows(bus, begun)?)?;
    let held = "SELECT account, instrument, quantity, cash FROM holdings ORDER BY 1, 2";
    let filled = "SELECT account, instrument, sum(quantity), -sum(quantity * price) FROM fills
        GROUP BY account, instrument ORDER BY 1, 2";
    count_same("holdings", &rows(bus, held)?, &rows(bus, filled)?)?;
    Ok(format!(
        "{replies} requests had one reply each, and {orders} orders add up to the fills and the holdings"
    ))
}

/// The continuous query must have given what the same query gives when it is run once.
fn markouts(bus: &Bus) -> Result<String> {
    let one_off = MARKOUTS.split_once(" AS\n").ok_or("the statement has no query")?.1;
    let late = Session::new(bus).execute("SHOW APPLICATIONS")?;
    let column = late.columns().iter().position(|column| column.name() == "late");
    let late = &late.rows()[0][column.ok_or("there is no count of late rows")?];
    // A feed that was away for longer than the allowed lateness has left some fills with an older quote.
    let (columns, verdict) = match late {
        Value::Int(0) => ("*", "equal the one-off query's".into()),
        _ => ("id, account", format!("are one for each fill; {late} quotes came late")),
    };
    let sorted =
        |query| rows(bus, &format!("SELECT {columns} FROM ({query}) AS marks ORDER BY id"));
    let count = count_same("markouts", &sorted("SELECT * FROM markouts")?, &sorted(one_off)?)?;
    Ok(format!("the {count} markouts {verdict}"))
}

fn follower(bus: &Bus, copy: &Bus) -> Result<String> {
    let [own, copied] = [bus.verify()?, copy.verify()?];
    if let Some(damage) = own.damage.iter().chain(&copied.damage).next() {
        return Err(format!("there is damage: {damage:?}").into());
    }
    count_same("copy's digests", &[copied.digest], &[own.digest])?;
    Ok(format!("the bus and its copy have the digest {}", own.digest))
}

/// The manager's code must make the same blocks again, from the recorded requests, times and trades.
fn replay(bus: &Bus) -> Result<String> {
    let replayed = bus.replay(MANAGER, Manager::new)?;
    match replayed.difference {
        Some(difference) => Err(difference.to_string().into()),
        None if replayed.position.block() < bus.status(MANAGER)?.published => {
            Err("the replay ends early".into())
        }
        None => {
            Ok(format!("a replay on the copy gives the manager's {} blocks again", replayed.blocks))
        }
    }
}
