use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use deltabus::{
    Bus, Config, Order, ReaderOptions, Replica, Rows, Side, Timestamp, Wait, Waiter, Writer, cores,
};
use deltabus_feeds::{Market, Message, Simulator, Summary};
use hdrhistogram::Histogram;

use crate::failure::{Failure, Result};
use crate::ladder::{Detail, Ladder};
use crate::output::{self, Format};
use crate::progress::Progress;
use crate::signal;
use crate::units::parse_positive;

const INSTRUMENTS: u32 = 100;
/// Messages are made ahead, this many blocks at a time, so that making them is not timed.
const BATCH_BLOCKS: usize = 1 << 16;
const PACED_INTERVAL: Duration = Duration::from_micros(5);

/// Run a simulated market through a pinned writer, a replica and a view
#[derive(Debug, clap::Args)]
#[command(after_help = "Example: deltabus demo --seconds 10")]
pub(crate) struct Args {
    /// How long to run: half at full speed, half at a steady rate to measure latency
    #[arg(long, value_name = "N", default_value_t = 3.0, value_parser = parse_positive)]
    seconds: f64,
}

pub(crate) fn run(args: &Args) -> Result {
    signal::catch();
    let scratch = tempfile::tempdir()
        .map_err(|e| Failure::Message(format!("cannot make a temporary directory: {e}")))?;
    let bus = Bus::open_with(scratch.path(), &Config::default().memory_only())?;
    let mut replica = bus.replica_with("demo", &ReaderOptions::default().gating())?;
    let mut writer = bus.writer("demo")?;
    let market = Market::declare(&mut writer, 1 << 16)?;
    replica.catch_up()?;
    let view = replica.view(market.orders);
    let mut producer = Producer {
        writer,
        market,
        simulator: Simulator::new(1, INSTRUMENTS),
        summary: Summary::default(),
    };

    let half = Duration::try_from_secs_f64(args.seconds / 2.0).unwrap_or(Duration::MAX);
    let mut latencies = Histogram::<u64>::new_with_max(1 << 36, 2).expect("the bounds are valid");
    let busy = producer.run(&mut replica, half, Duration::ZERO, |_| {})?;
    let fast_messages = producer.summary.messages;
    producer.run(&mut replica, half, PACED_INTERVAL, |committed| {
        latencies
            .saturating_record((Timestamp::now().as_nanos() - committed.as_nanos()).max(0) as u64);
    })?;

    let picture = view.load();
    let written = producer.writer.rows(market.orders);
    if !same_books(written, replica.rows(market.orders))
        || !same_books(written, picture.rows(market.orders))
    {
        return Err(Failure::Message("the replica differs from the writer, which is a bug".into()));
    }
    let mut out = output::results();
    let [writer_core, replica_core] = placement();
    Ladder::of_orders(picture.book(0), Detail { depth: 5, orders: false }).write(
        &mut out,
        Format::Table,
        "SIM0",
        Some("from the view"),
        picture.time(),
    )?;
    writeln!(
        out,
        "{INSTRUMENTS} instruments, writer on core {writer_core}, replica on core {replica_core}, memory-only bus"
    )?;
    let rate = fast_messages as f64 / busy.as_secs_f64().max(1e-9) / 1e6;
    writeln!(
        out,
        "full speed: {rate:.1} million messages a second, by the host's clock, with views"
    )?;
    let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|quantile| latencies.value_at_quantile(quantile));
    let paced = 1.0 / PACED_INTERVAL.as_secs_f64();
    writeln!(
        out,
        "commit to applied at {paced:.0} blocks a second: p50 {p50} ns, p99 {p99} ns, p99.9 {p999} ns"
    )?;
    writeln!(
        out,
        "the replica and its view equal the writer: {} orders after {} messages",
        written.len(),
        producer.summary.messages
    )?;
    producer.writer.close()?;
    Ok(out.flush()?)
}

/// The cores of the writer and of the replica, which are the same if there is only one.
fn placement() -> [usize; 2] {
    let available = cores::available();
    [available[0], available[available.len() - 1]]
}

struct Producer {
    writer: Writer,
    market: Market,
    simulator: Simulator,
    summary: Summary,
}

impl Producer {
    /// Writes a block every `interval` while the replica follows, and gives the time that writing and
    /// applying took.
    fn run(
        &mut self,
        replica: &mut Replica,
        length: Duration,
        interval: Duration,
        applied: impl FnMut(Timestamp) + Send,
    ) -> Result<Duration> {
        let [writer_core, replica_core] = placement();
        let wait = if writer_core == replica_core { Wait::Yield } else { Wait::Spin };
        // The replica's last block. It is relaxed, since it only ends a measurement.
        let reached = &AtomicU64::new(0);
        thread::scope(|scope| {
            let (done, is_done) = std::sync::mpsc::channel::<()>();
            let writing = scope.spawn(move || {
                let _done = done;
                cores::pin(writer_core)?;
                self.write(length, interval, wait, reached)
            });
            let following = scope.spawn(move || -> Result {
                cores::pin(replica_core)
                    .inspect_err(|_| reached.store(u64::MAX, Ordering::Relaxed))?;
                let mut waiter = Waiter::new(wait);
                let mut applied = applied;
                while is_done.try_recv() != Err(std::sync::mpsc::TryRecvError::Disconnected) {
                    let polled = replica.poll(|block| applied(block.time()));
                    // Nobody waits for a replica that has failed.
                    let block = if polled.is_ok() { replica.position().block() } else { u64::MAX };
                    reached.store(block, Ordering::Relaxed);
                    waiter.after(polled?);
                }
                Ok(replica.catch_up().map(drop)?)
            });
            let started = Instant::now();
            let mut progress = Progress::new();
            while !writing.is_finished() {
                let label = if interval.is_zero() { "full speed" } else { "steady rate" };
                progress.show(
                    started.elapsed().as_millis() as u64,
                    Some(length.as_millis() as u64),
                    || label.into(),
                );
                thread::sleep(Duration::from_millis(100).min(length));
            }
            following.join().expect("the replica does not panic")?;
            writing.join().expect("the writer does not panic")
        })
    }

    fn write(
        &mut self,
        length: Duration,
        interval: Duration,
        wait: Wait,
        reached: &AtomicU64,
    ) -> Result<Duration> {
        let Self { writer, market, simulator, summary } = self;
        let started = Instant::now();
        let mut busy = Duration::ZERO;
        let mut messages = Vec::<Message>::new();
        let mut block = Vec::new();
        let blocks = if interval.is_zero() { BATCH_BLOCKS } else { BATCH_BLOCKS / 16 };
        loop {
            messages.clear();
            for _ in 0..blocks {
                simulator.next_block(&mut block);
                messages.append(&mut block);
            }
            let begun = Instant::now();
            let mut waiter = Waiter::new(wait);
            if interval.is_zero() {
                market.apply_all(writer, &messages, summary)?;
            } else {
                for (index, block) in (0..).zip(messages.chunk_by(|a, b| a.time == b.time)) {
                    while begun.elapsed() < interval * index {
                        waiter.pause();
                    }
                    market.apply_all(writer, block, summary)?;
                }
            }
            while reached.load(Ordering::Relaxed) < writer.position().block() {
                waiter.pause();
            }
            busy += begun.elapsed();
            if started.elapsed() >= length || signal::received() {
                return Ok(busy);
            }
        }
    }
}

fn same_books(a: Rows<'_, Order>, b: Rows<'_, Order>) -> bool {
    let same_side = |instrument, side| {
        let a = a.book(instrument);
        let b = b.book(instrument);
        a.depth(side).eq(b.depth(side))
            && a.depth(side)
                .all(|level| a.queue(side, level.price()).eq(b.queue(side, level.price())))
    };
    a.len() == b.len()
        && a.instruments().into_iter().all(|i| same_side(i, Side::BID) && same_side(i, Side::ASK))
}
