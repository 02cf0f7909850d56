//! The things that a process does with a bus, which may be damaged.

use arbitrary::Arbitrary;
use deltabus::{
    Bus, Order, ReaderOptions, Replica, Result, Side, Start, Timestamp, Writer, WriterOptions,
};

use crate::sample::Sample;
use crate::scratch::{PARTITION, Scratch};
use crate::tables::{self, check_books};

/// What may come of using a bus. A panic, a hang or a book that belies its rows never may.
#[derive(Clone, Copy)]
pub enum Expect<'a> {
    /// Nothing is damaged: the sample's tables, and no error.
    Sound(&'a Sample),
    /// The damage can be told from sound bytes: an error, or the sample's tables.
    Detected(&'a Sample),
    /// It may pass for another history: an error, or any tables.
    Forged,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Usage {
    Replicate { from: Origin, viewed: bool, selective: bool },
    Read(Origin),
    Write,
    TakeOver,
    Repair,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Origin {
    Beginning,
    Snapshot,
    Now,
    Time(u8),
    After(u8),
}

impl Usage {
    pub fn run(self, scratch: &Scratch, expect: Expect<'_>) {
        if let Err(error) = self.try_run(scratch, expect) {
            assert!(!matches!(expect, Expect::Sound(_)), "{error}");
        }
    }

    fn try_run(self, scratch: &Scratch, expect: Expect<'_>) -> Result<()> {
        let bus = scratch.bus();
        match self {
            Self::Replicate { from, viewed, selective } => {
                let options = from.options(scratch)?;
                let (options, expect) = match selective {
                    true => (options.tables(["orders", "names"]).instruments([1]), Expect::Forged),
                    false => (options, expect),
                };
                replicate(bus.replica_with(PARTITION, &options)?, viewed, expect)
            }
            Self::Read(from) => read(&bus, &from.options(scratch)?.gating()),
            // Without an archive, a writer starts with no tables.
            Self::Write if !bus.config().archive => write(bus.writer(PARTITION)?),
            Self::Write => succeed(&bus, bus.writer(PARTITION)?, expect),
            Self::TakeOver => {
                let writer =
                    bus.standby(PARTITION)?.take_over(&WriterOptions::default(), |_| {})?;
                if bus.config().archive { succeed(&bus, writer, expect) } else { write(writer) }
            }
            Self::Repair if !bus.config().archive => bus.status(PARTITION).map(drop),
            Self::Repair => repair(&bus, expect),
        }
    }
}

impl Origin {
    fn options(self, scratch: &Scratch) -> Result<ReaderOptions> {
        let partition = scratch.partition();
        Ok(ReaderOptions::default().start(match self {
            Self::Beginning => Start::Beginning,
            Self::Snapshot => Start::Snapshot,
            Self::Now => Start::Now,
            Self::Time(time_ns) => Start::Time(Timestamp::from_nanos(time_ns.into())),
            Self::After(block) => {
                let block = (u64::from(block) + 1).min(partition.positions().published()?);
                Start::After(partition.positions().of(block)?)
            }
        }))
    }
}

impl Expect<'_> {
    fn check(self, replica: &mut Replica) {
        let contents = tables::check(replica);
        let block = replica.position().block() as usize;
        if let Self::Sound(sample) | Self::Detected(sample) = self {
            assert_eq!(Some(&contents), sample.contents.get(block), "at block {block}");
        }
    }
}

fn replicate(mut replica: Replica, viewed: bool, expect: Expect<'_>) -> Result<()> {
    expect.check(&mut replica);
    // A forged bus has no stored catalog, so its first table is known only after its first block.
    replica.poll_up_to(1, |_| {})?;
    let orders = replica.table::<Order>("orders").ok().filter(|_| viewed);
    let watched = orders.map(|orders| (orders, replica.view(orders), replica.quotes(orders, 1)));
    let outcome = loop {
        match replica.poll_up_to(4, |_| {}) {
            Ok(1..) => {}
            outcome => break outcome,
        }
    };
    // A view never holds part of a block, even after an error.
    if let Some((orders, view, _)) = &watched {
        check_books(view.load().rows(*orders));
    }
    outcome?;
    expect.check(&mut replica);
    if let Some((orders, view, quotes)) = watched {
        let rows = replica.rows(orders);
        let quote = quotes.load();
        assert!(view.load().rows(orders).iter().eq(rows.iter()));
        assert_eq!((quote.bid, quote.ask), (rows.book(1).best_bid(), rows.book(1).best_ask()));
    }
    replica.writer_state()?;
    if let Expect::Sound(sample) | Expect::Detected(sample) = expect {
        let published = replica.published()?;
        assert_eq!(replica.position().block(), published, "it ended early, in silence");
        assert!(matches!(expect, Expect::Detected(_)) || published == sample.payloads.len() as u64);
    }
    Ok(())
}

fn read(bus: &Bus, options: &ReaderOptions) -> Result<()> {
    let mut reader = bus.reader(PARTITION, options)?;
    let mut last = reader.position().block();
    while let Some(block) = reader.read()? {
        last += 1;
        assert_eq!(block.position().block(), last);
        for delta in block.all_deltas() {
            for row in [delta.old(), delta.new()].into_iter().flatten() {
                assert_eq!(row.values().len(), delta.table().schema().fields().len());
            }
        }
    }
    reader.writer_state()?;
    bus.status(PARTITION).map(drop)
}

/// Checks what a new writer has found, and that a replica can follow what it adds.
fn succeed(bus: &Bus, writer: Writer, expect: Expect<'_>) -> Result<()> {
    let mut replica = bus.replica(PARTITION)?;
    replica.catch_up()?;
    expect.check(&mut replica);
    write(writer)?;
    // A forged count may be just short of its limit, and the writer then takes it past that.
    replica.catch_up().inspect_err(|error| assert!(matches!(expect, Expect::Forged), "{error}"))?;
    Expect::Forged.check(&mut replica);
    Ok(())
}

/// Goes on from whatever counts, priorities and sizes the writer has inherited.
fn write(mut writer: Writer) -> Result<()> {
    let orders = writer.table::<Order>("orders")?;
    for order in check_books(writer.rows(orders)).into_iter().take(8) {
        let id = !order.id;
        writer
            .upsert(orders, Order::new(order.instrument, id, Side::BID, order.price, 1.into()))?;
        writer.reduce(orders, &(order.instrument, order.id), 1.into())?;
    }
    check_books(writer.rows(orders));
    writer.close()
}

fn repair(bus: &Bus, expect: Expect<'_>) -> Result<()> {
    for damage in bus.verify()?.damage {
        assert!(!matches!(expect, Expect::Sound(_)), "{damage:?}");
        bus.repair(&damage)?;
        if matches!(expect, Expect::Detected(_)) {
            let left = bus.verify().unwrap().damage;
            assert!(left.is_empty(), "the repair of {damage:?} left {left:?}");
        }
    }
    replicate(bus.replica(PARTITION)?, false, expect)
}
