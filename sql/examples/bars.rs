//! A job on a pinned thread keeps the bars of `bars.sql` current, while another thread writes trades.

use std::error::Error;
use std::thread;

use deltabus::{Bus, Timestamp, Wait, Waiter, Writer, cores};
use deltabus_feeds::{Instrument, Market, Simulator, Summary};
use deltabus_sql::{Job, Operators, Session};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const SYMBOLS: [&str; 2] = ["OAK", "ELM"];
/// 14:30 UTC on 30 January 2020.
const OPEN_MS: i64 = 1_580_394_600_000;

/// Three minutes of a simulated market.
fn trade(mut writer: Writer, market: Market) -> Result<()> {
    let mut simulator = Simulator::new(7, SYMBOLS.len() as u32);
    let mut messages = Vec::new();
    let mut summary = Summary::default();
    for time_ms in (OPEN_MS..OPEN_MS + 180_000).step_by(20) {
        simulator.next_block(&mut messages);
        writer.set_time(Timestamp::from_nanos(time_ms * 1_000_000));
        writer.block(|block| {
            messages.iter().try_for_each(|m| market.apply(block, m, &mut summary))
        })?;
    }
    Ok(writer.close()?)
}

fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let bus = Bus::open(directory.path())?;
    let mut writer = bus.writer("venue")?;
    writer.set_time(Timestamp::from_nanos(OPEN_MS * 1_000_000));
    let market = Market::declare(&mut writer, 10_000)?;
    for (number, symbol) in (0..).zip(SYMBOLS) {
        writer.insert(market.instruments, Instrument::new(number, "simulated", symbol)?)?;
    }
    let mut session = Session::new(&bus);
    session.execute(include_str!("bars.sql"))?;

    let feed = thread::spawn(move || trade(writer, market));
    let pinned = thread::spawn(move || -> Result<()> {
        cores::pin(cores::available()[0])?;
        let mut job = Job::open(&bus, "bars", &Operators::default())?;
        let mut waiter = Waiter::new(Wait::Yield);
        while !(feed.is_finished() && job.is_caught_up()?) {
            waiter.after(job.poll()?);
        }
        feed.join().expect("the feed does not panic")?;
        Ok(job.close()?)
    });
    pinned.join().expect("the job does not panic")?;

    let bars = session.execute(
        "SELECT symbol, CAST(window_start AS VARCHAR) AS minute, open, high, low, close, volume, vwap
         FROM bars ORDER BY symbol, window_start",
    )?;
    for bar in bars.rows() {
        let cells = bars
            .columns()
            .iter()
            .zip(bar)
            .map(|(column, value)| format!("{}={value}", column.name()));
        println!("{}", cells.collect::<Vec<_>>().join(" "));
    }
    Ok(())
}
