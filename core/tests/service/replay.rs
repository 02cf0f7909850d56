use bytemuck::{Pod, Zeroable};
use deltabus::{
    AppliedBlock, Config, Error, Handler, Input, ReaderOptions, Result, Row, Service, Setup, Start,
    Table, Timestamp, Turn, Verdict, Writer, WriterOptions,
};

use crate::fixture::*;

#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Signal {
    prices: [i64; 2],
    blocks_seen: u64,
    at: Timestamp,
}

/// What it writes depends on the order of its inputs' blocks, of its commands and of its timers.
#[derive(Debug)]
struct Strategy {
    bank: Bank,
    venues: Vec<(Input, Table<Account>)>,
    signals: Table<Signal>,
    /// It signals when the venues' prices differ by a multiple of this.
    period: i64,
    blocks_seen: u64,
}

impl Strategy {
    fn of(venues: &'static [&'static str], period: i64) -> impl Fn(&mut Setup<'_>) -> Result<Self> {
        move |setup| {
            let mut follow = |name: &&str| {
                let input = setup.input(name, &ReaderOptions::default())?;
                Ok((input, setup.input_table(input, name)?))
            };
            let venues = venues.iter().map(&mut follow).collect::<Result<_>>()?;
            Ok(Self {
                bank: Bank::new(setup)?,
                venues,
                signals: setup.table("signals")?,
                period,
                blocks_seen: 0,
            })
        }
    }

    fn signal(&self, turn: &mut Turn<'_>) -> Result<()> {
        let price = |index: usize| {
            let &(input, table) = self.venues.get(index)?;
            turn.input_rows(input, table).get(&0).map(|row| row.balance)
        };
        let prices = [0, 1].map(|index| price(index).unwrap_or(0));
        // An attempt that leaves no delta must not change the ids of later rows.
        turn.count_attempt(self.signals);
        if (prices[0] - prices[1]) % self.period == 0 {
            let at = turn.time();
            turn.insert(self.signals, Signal { prices, blocks_seen: self.blocks_seen, at })?;
        }
        Ok(())
    }
}

impl Handler for Strategy {
    type Command = Request;
    type Reply = Account;

    fn command(&mut self, turn: &mut Turn<'_>, request: Request) -> Result<Verdict<Account>> {
        self.signal(turn)?;
        self.bank.command(turn, request)
    }

    fn timer(&mut self, turn: &mut Turn<'_>, id: u64) -> Result<()> {
        self.signal(turn)?;
        self.bank.timer(turn, id)
    }

    fn input(&mut self, turn: &mut Turn<'_>, input: Input, block: AppliedBlock<'_>) -> Result<()> {
        assert_eq!(block.position(), turn.input_position(input));
        self.blocks_seen += u64::from(self.period > 0);
        assert!(
            block
                .deltas(self.venues[input.index()].1)
                .all(|delta| delta.new().unwrap().balance != 13)
        );
        self.signal(turn)
    }
}

const BOTH: &[&str] = &["east", "west"];

struct Venue(Writer, Table<Account>, i64);

impl Venue {
    fn open(bus: &Fixture, name: &str) -> Self {
        let mut writer = bus.bus.writer(name).unwrap();
        let table = writer.table(name).unwrap();
        Self(writer, table, 0)
    }

    fn tick(&mut self) {
        self.2 += 1;
        self.0.upsert(self.1, Account { account: 0, balance: self.2 }).unwrap();
    }
}

/// Venues, commands, timers, polls and restarts come in an order that the seed chooses.
fn record_a_day(bus: &Fixture, seed: u64, period: i64, steps: usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut venues = ["east", "west"].map(|name| Venue::open(bus, name));
    let start =
        || Service::start(bus.bus.writer("p").unwrap(), Strategy::of(BOTH, period)).unwrap();
    let mut service = start();
    let mut teller = bus.teller_of(&mut service, named("desk"));
    for _ in 0..steps {
        match random.u32(..1_000) {
            0 => {
                if random.bool() {
                    service.close().unwrap();
                } else {
                    drop(service);
                }
                service = start();
                // On a fast host the day would be over before the client has connected again.
                let _ = teller.send(deposit(0, 1));
                wait_until(|| {
                    service.poll().unwrap();
                    while teller.poll().unwrap().is_some() {}
                    teller.in_flight() == 0
                });
            }
            1 => (0..700).for_each(|tick| venues[tick % 2].tick()),
            2..500 => venues[random.usize(..2)].tick(),
            500..700 => {
                let action = random
                    .choice([Action::Deposit, Action::Open, Action::Remind, Action::Cancel])
                    .unwrap();
                while teller.poll().unwrap().is_some() {}
                let _ = teller.send(request(action, random.u64(..12), random.i64(-40_000..50_000)));
            }
            _ => _ = service.poll().unwrap(),
        }
    }
    while service.poll().unwrap() > 0 {}
    service.close().unwrap();
}

#[test]
fn a_recorded_day_gives_the_same_blocks_in_each_of_twelve_reruns() {
    for seed in 0..4 {
        let bus = Fixture::new();
        record_a_day(&bus, seed, [2, 7, 50, 1 << 40][seed as usize], 4_000);
        let make = Strategy::of(BOTH, [2, 7, 50, 1 << 40][seed as usize]);
        let turns = bus
            .blocks()
            .iter()
            .filter(|tables| !["_clients", "_inputs"].contains(&tables[0].as_str()))
            .count();
        assert_eq!([(); 12].map(|()| bus.assert_replays(&make)), [turns as u64; 12], "seed {seed}");
        let spans = bus.rows("_order").len();
        assert!(turns > 500 && spans <= 258, "seed {seed}: {turns} turns and {spans} spans");
        assert_eq!(bus.failures().iter().filter(|message| message.contains("input ")).count(), 2);
    }
}

#[test]
fn a_replay_can_start_at_any_block() {
    let bus = Fixture::new();
    // With a negative period, the handler keeps nothing in its own fields.
    record_a_day(&bus, 9, -5, 2_000);
    let mut reader = bus.bus.reader("p", &ReaderOptions::default()).unwrap();
    let positions: Vec<_> =
        std::iter::from_fn(|| reader.read().unwrap().map(|block| block.position())).collect();
    for &position in positions.iter().step_by(37) {
        let replayed =
            bus.bus.replay_from("p", Start::After(position), Strategy::of(BOTH, -5)).unwrap();
        assert_eq!(
            (replayed.difference, Some(&replayed.position)),
            (None, positions.last()),
            "after {position}"
        );
    }
}

#[test]
fn a_changed_handler_is_stopped_at_the_first_block_that_differs() {
    let bus = Fixture::new();
    let mut bank = bus.bank();
    let mut teller = bus.teller_of(&mut bank, unnamed());
    for amount in [100, -60, -30] {
        ask(&mut bank, &mut teller, deposit(7, amount));
    }
    let position = bank.writer().position();
    ask(&mut bank, &mut teller, deposit(7, -5));

    let replayed =
        bus.bus.replay("p", |setup| Ok(Bank { floor: 20, ..Bank::new(setup)? })).unwrap();
    let difference = replayed.difference.unwrap();
    assert_eq!(
        (replayed.blocks, difference.position, &*difference.cause),
        (3, position, "command 3 of client 1")
    );
    let report = difference.to_string();
    assert!(
        report.contains(
            "recorded: update accounts #3 {account: 7, balance: 40} -> {account: 7, balance: 10}"
        ),
        "{report}"
    );
    assert!(
        report.contains("replayed: insert _replies_p") && report.contains("rejected"),
        "{report}"
    );
}

#[test]
fn a_handler_that_acts_sooner_or_later_on_its_inputs_differs_there() {
    let bus = Fixture::new();
    let mut east = Venue::open(&bus, "east");
    let mut service =
        Service::start(bus.bus.writer("p").unwrap(), Strategy::of(&["east"], 5)).unwrap();
    (0..5).for_each(|_| east.tick());
    while service.poll().unwrap() > 0 {}
    let cause = |venues, period| {
        bus.bus
            .replay("p", Strategy::of(venues, period))
            .map(|replayed| replayed.difference.unwrap().cause)
    };
    assert_eq!(cause(&["east"], 3).unwrap(), "the input block east:1:4");
    assert!(cause(&["east"], 6).unwrap().contains("east:1:6"));
    assert_eq!(cause(&[], 5).unwrap(), "the service's start");
    assert!(cause(BOTH, 5).unwrap_err().to_string().contains("did not follow it"));
    assert!(matches!(bus.bus.replay("east", Bank::new), Err(Error::NoSuchTable { .. })));
}

#[test]
fn an_input_starts_now_goes_on_where_it_stopped_and_is_kept_until_then() {
    let bus = Fixture::new();
    let kept =
        |name| bus.bus.status(name).unwrap().named_readers.iter().any(|reader| reader.0 == "p");
    let [mut east, _west] = ["east", "west"].map(|name| Venue::open(&bus, name));
    let blocks_seen = |venues| {
        let mut service =
            Service::start(bus.bus.writer("p").unwrap(), Strategy::of(venues, 1 << 40)).unwrap();
        while service.poll().unwrap() > 0 {}
        let seen = service.handler().blocks_seen;
        service.close().map(|()| seen).unwrap()
    };
    (0..3).for_each(|_| east.tick());
    assert_eq!(blocks_seen(BOTH), 0);
    (0..4).for_each(|_| east.tick());
    assert_eq!([blocks_seen(BOTH), blocks_seen(BOTH)], [4, 0]);
    assert!(kept("east") && kept("west"));
    blocks_seen(&["west"]);
    assert!(!kept("east") && kept("west") && bus.rows("_order").is_empty());

    for (venues, cause) in [(&["p"][..], "has it already"), (&["west", "west"], "has it already")] {
        let error =
            Service::start(bus.bus.writer("p").unwrap(), Strategy::of(venues, 1)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(matches!(
        Fixture::with(Config::default().memory_only()).bus.replay("p", Bank::new),
        Err(Error::MemoryOnly { .. })
    ));
}

/// It closes every account when one is opened, and notes the time of each block of its input.
struct Sweeper(Bank);

impl Handler for Sweeper {
    type Command = Request;
    type Reply = Account;

    fn command(&mut self, turn: &mut Turn<'_>, request: Request) -> Result<Verdict<Account>> {
        let Request { account, action, .. } = request;
        match action.get() {
            Some(Action::Open) => _ = turn.delete_where(self.0.accounts, |_| true)?,
            Some(Action::Cancel) => _ = turn.delete(self.0.accounts, &account)?,
            _ => return self.0.command(turn, request),
        }
        Ok(Verdict::Accept(Account { account, balance: 0 }))
    }

    fn input(&mut self, turn: &mut Turn<'_>, _: Input, _: AppliedBlock<'_>) -> Result<()> {
        self.0.timer(turn, 0)
    }
}

fn sweeper(setup: &mut Setup<'_>) -> Result<Sweeper> {
    setup.input("east", &ReaderOptions::default())?;
    Bank::new(setup).map(Sweeper)
}

#[test]
fn a_replay_does_not_depend_on_where_a_snapshot_has_put_the_rows() {
    let bus = Fixture::new();
    let mut service = Service::start(bus.bus.writer("p").unwrap(), sweeper).unwrap();
    let mut teller = bus.teller_of(&mut service, unnamed());
    for command in [deposit(1, 1), deposit(2, 1), request(Action::Cancel, 1, 0)] {
        ask(&mut service, &mut teller, command);
    }
    service.writer().wait_durable(service.writer().position()).unwrap();
    bus.bus.snapshot("p").unwrap();
    for command in [deposit(3, 1), request(Action::Open, 0, 0)] {
        ask(&mut service, &mut teller, command);
    }
    let replayed = bus.bus.replay_from("p", Start::Snapshot, sweeper).unwrap();
    assert_eq!((replayed.blocks, replayed.difference), (2, None));
}

#[test]
fn an_input_may_start_late_and_be_ahead_of_the_clock_and_a_table_may_be_made_anew() {
    let bus = Fixture::new();
    let start = |writer| Service::start(writer, sweeper).unwrap();
    let mut writer = start(start(bus.bus.writer("p").unwrap()).stop().unwrap()).stop().unwrap();
    let mut east = bus.bus.writer_with("east", &WriterOptions::default().simulated_time()).unwrap();
    let prices = east.table::<Account>("east").unwrap();
    let later = Timestamp::from_nanos(Timestamp::now().as_nanos() + 3_600_000_000_000);
    east.set_time(later);
    for balance in [1, 2] {
        east.upsert(prices, Account { account: 0, balance }).unwrap();
        writer.drop_table("reminders").unwrap();
        let mut service = start(writer);
        while service.poll().unwrap() > 0 {}
        assert!(
            service.writer().rows(service.handler().0.reminders).iter().any(|row| row.at == later)
        );
        writer = service.stop().unwrap();
    }
    assert_eq!(bus.assert_replays(sweeper), 4 + 3);
}

#[test]
fn a_replay_starts_where_its_inputs_are_still_kept() {
    let bus = Fixture::new();
    let mut writer = bus.bus.writer("p").unwrap();
    for round in 0..2 {
        let mut east = Venue::open(&bus, "east");
        let mut service = Service::start(writer, sweeper).unwrap();
        (0..100).for_each(|_| east.tick());
        while service.poll().unwrap() > 0 {}
        writer = service.stop().unwrap();
        east.0.close().unwrap();
        if round == 0 {
            assert!(bus.bus.prune("east", Timestamp::from_nanos(i64::MAX)).unwrap() > 0);
        }
    }
    let replayed = bus.bus.replay("p", sweeper).unwrap();
    assert_eq!((replayed.blocks, replayed.difference), (101, None));
    assert_eq!(replayed.first.unwrap().block() + 100, writer.position().block());
    assert!(bus.bus.replay_from("p", Start::Beginning, sweeper).is_err());
}
