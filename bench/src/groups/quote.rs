//! Reading the best bid and ask on one core while the other changes them a million times a second.
//!
//! The writer and its replica share the first core. Only reads that find a new quote count, since
//! the others cost no transfer. The reference is a bare cache line, written and read the same way.

use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crossbeam_utils::CachePadded;
use deltabus::{Level, Order, Side, Table};

use crate::books::{Capacity, OurBook, OurReplica, RING_BYTES};
use crate::method::{Contender, Latencies, Pace, Stage, Trial, interleave};
use crate::report::{Bound, Report, Target};

const QUOTES: &str = "deltabus Quotes";
const BARE: &str = "one bare cache line";
const CHANGES: usize = 40_000;
const ALLOWANCE_NS: f64 = 30.0;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let quotes = ours(stage, QUOTES, |replica, orders| {
        let quotes = replica.quotes(orders, 0);
        move || {
            let quote = quotes.load();
            [quote.bid, quote.ask]
        }
    });
    let view = ours(stage, "deltabus View", |replica, orders| {
        let view = replica.view(orders);
        move || {
            let picture = view.load();
            [picture.book(0).best_bid(), picture.book(0).best_ask()]
        }
    });
    let bare = Contender::new(BARE, || {
        // Relaxed: the value is all that is passed.
        let line = CachePadded::new(AtomicU32::new(0));
        let write = |size| {
            line.store(size, Relaxed);
            Ok(())
        };
        Ok(trial(stage, write, || line.load(Relaxed), |_| true))
    });
    for standing in interleave(stage, stage.scale(5, 31), vec![quotes, view, bare])? {
        report.latencies("Reading a best bid and ask that have changed", &standing);
        let transfer_ns = standing.median(BARE, Latencies::median_ns);
        report.target(Target {
            measure: "best bid and ask from another thread, p50".into(),
            placement: Some(standing.placement),
            unit: "ns",
            ours: standing.median(QUOTES, Latencies::median_ns),
            reference: ("one transfer + 30 ns", transfer_ns + ALLOWANCE_NS),
            bound: Bound::AtMost(1.0),
        });
    }
    Ok(())
}

fn ours<'a, Read: Fn() -> [Option<Level>; 2] + Send>(
    stage: &'a Stage,
    name: &'static str,
    reader: impl Fn(&mut deltabus::Replica, Table<Order>) -> Read + 'a,
) -> Contender<'a, Latencies> {
    Contender::new(name, move || {
        let bus = stage.memory_bus(RING_BYTES)?;
        let OurBook { mut writer, orders } =
            OurBook::open(&bus, Capacity { instruments: 1, orders: 2 })?;
        let mut replica = OurReplica::attach(&bus)?;
        let read = reader(&mut replica.replica, replica.orders);
        // Both sides always have the same size, so that a torn read shows.
        let write = move |size: u32| {
            writer.block(|block| {
                block.upsert(orders, Order::new(0, 1, Side::BID, 99.into(), size.into()))?;
                block.upsert(orders, Order::new(0, 2, Side::ASK, 101.into(), size.into()))
            })?;
            replica.replica.poll(|_| ())?;
            Ok(())
        };
        let size = |level: Option<Level>| level.map(|level| level.size());
        Ok(trial(stage, write, read, |&[bid, ask]| size(bid) == size(ask)))
    })
}

fn trial<T: PartialEq>(
    stage: &Stage,
    mut write: impl FnMut(u32) -> Result<()> + Send,
    read: impl Fn() -> T + Send,
    is_whole: impl Fn(&T) -> bool + Send,
) -> Trial<Latencies> {
    let done = &CachePadded::new(OnceLock::new());
    let trial = stage.duet(
        move |part| {
            part.timed(|| {
                let pace = Pace::start();
                for index in 0..CHANGES {
                    pace.wait_for(index);
                    write(index as u32 + 1)?;
                }
                done.get_or_init(|| ());
                Ok(())
            })
        },
        move |part| part.timed(|| time_reads(read, is_whole, done)),
    );
    trial.map(|((), times)| Latencies::of(times))
}

fn time_reads<T: PartialEq>(
    read: impl Fn() -> T,
    is_whole: impl Fn(&T) -> bool,
    done: &OnceLock<()>,
) -> Result<Vec<Duration>> {
    let mut times = Vec::with_capacity(CHANGES);
    let mut last = read();
    let mut random = fastrand::Rng::with_seed(1);
    while done.get().is_none() {
        // A random gap keeps the reads from falling into step with the writes.
        let due = Instant::now() + Duration::from_nanos(random.u64(1_000..2_000));
        while Instant::now() < due {}
        let start = Instant::now();
        let value = black_box(read());
        let time = start.elapsed();
        ensure!(is_whole(&value), "a quote was torn");
        if value != last {
            times.push(time);
            last = value;
        }
    }
    ensure!(!times.is_empty(), "the quote never changed");
    Ok(times)
}
