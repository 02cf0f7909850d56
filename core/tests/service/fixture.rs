use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use bytemuck::{Pod, Zeroable};
use deltabus::{
    Bus, Client, ClientOptions, Config, Enum, Handler, Labels, Outcome, ReaderOptions, Result, Row,
    Service, Setup, Table, Timestamp, Turn, Verdict, Wait, Waiter, Worker, Writer,
};

pub(crate) use crate::scratch::Fixture;

/// A limit that only turns a hang into a failure.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
const ROLE: &str = "DELTABUS_TEST_ROLE";
const BUS: &str = "DELTABUS_TEST_BUS";

#[derive(Labels, Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    /// Adds the amount, and is rejected if that leaves less than nothing.
    Deposit,
    /// Inserts the account, which fails if it is there.
    Open,
    /// Deposits, and then panics.
    Panic,
    /// Deposits, and sets the account's timer to the amount, in nanoseconds from now.
    Remind,
    Cancel,
}

#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Request {
    pub(crate) account: u64,
    pub(crate) amount: i64,
    pub(crate) action: Enum<Action>,
    pub(crate) _reserved: [u8; 7],
}

pub(crate) fn request(action: Action, account: u64, amount: i64) -> Request {
    Request { account, amount, action: action.into(), _reserved: [0; 7] }
}

pub(crate) fn deposit(account: u64, amount: i64) -> Request {
    request(Action::Deposit, account, amount)
}

#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Account {
    #[row(key)]
    pub(crate) account: u64,
    pub(crate) balance: i64,
}

/// It has no key, so its rows' ids come from the table's count.
#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Reminder {
    pub(crate) account: u64,
    pub(crate) at: Timestamp,
}

pub(crate) type Teller = Client<Request, Account>;

#[derive(Debug)]
pub(crate) struct Bank {
    pub(crate) accounts: Table<Account>,
    pub(crate) reminders: Table<Reminder>,
    /// The least balance that it allows.
    pub(crate) floor: i64,
}

impl Bank {
    pub(crate) fn new(setup: &mut Setup<'_>) -> Result<Self> {
        Ok(Self {
            accounts: setup.table("accounts")?,
            reminders: setup.table("reminders")?,
            floor: 0,
        })
    }
}

impl Handler for Bank {
    type Command = Request;
    type Reply = Account;

    fn command(
        &mut self,
        turn: &mut Turn<'_>,
        Request { account, amount, action, .. }: Request,
    ) -> Result<Verdict<Account>> {
        let balance = turn.rows(self.accounts).get(&account).map_or(0, |row| row.balance) + amount;
        let after = Account { account, balance };
        turn.upsert(self.accounts, after)?;
        match action.get() {
            Some(Action::Open) => turn.insert(self.accounts, after)?,
            Some(Action::Panic) => panic!("as asked"),
            Some(Action::Remind) => {
                let due = Timestamp::from_nanos(turn.time().as_nanos() + amount);
                turn.set_timer(account, due)?;
            }
            Some(Action::Cancel) => _ = turn.cancel_timer(account)?,
            _ => {}
        }
        Ok(if balance < self.floor { Verdict::Reject(after) } else { Verdict::Accept(after) })
    }

    fn timer(&mut self, turn: &mut Turn<'_>, account: u64) -> Result<()> {
        let at = turn.time();
        turn.insert(self.reminders, Reminder { account, at })?;
        assert!(account != 13, "an unlucky timer");
        Ok(())
    }
}

impl Fixture {
    pub(crate) fn new() -> Self {
        Self::with(Config::default().ring_bytes(1 << 18))
    }

    pub(crate) fn bank(&self) -> Service<Bank> {
        Service::start(self.bus.writer("p").unwrap(), Bank::new).unwrap()
    }

    pub(crate) fn teller(&self, options: ClientOptions) -> Teller {
        self.bus.client_with("p", &options.connect_timeout(PATIENCE)).unwrap()
    }

    /// Connects a client to a service that this thread polls.
    pub(crate) fn teller_of<H: Handler>(
        &self,
        service: &mut Service<H>,
        options: ClientOptions,
    ) -> Teller {
        while_polling(service, || self.teller(options))
    }

    /// The rows of a table of the service's own, as text.
    pub(crate) fn rows(&self, table: &str) -> Vec<String> {
        let mut replica = self.bus.replica("p").unwrap();
        replica.catch_up().unwrap();
        let table = replica.dynamic_table(table).unwrap();
        replica.rows(table).iter().map(|row| format!("{row:?}")).collect()
    }

    /// The tables that each block with deltas has changed, in order.
    pub(crate) fn blocks(&self) -> Vec<Vec<String>> {
        let mut reader = self.bus.reader("p", &ReaderOptions::default()).unwrap();
        let mut blocks = Vec::<Vec<_>>::new();
        while let Some(block) = reader.read().unwrap() {
            blocks.push(block.all_deltas().map(|delta| delta.table().name().to_owned()).collect());
        }
        blocks.retain(|tables| !tables.is_empty());
        blocks
    }

    /// The messages in `_failures`.
    pub(crate) fn failures(&self) -> Vec<String> {
        let mut reader = self.bus.reader("p", &ReaderOptions::default()).unwrap();
        let mut messages = Vec::new();
        while let Some(block) = reader.read().unwrap() {
            let failures = block.all_deltas().filter(|delta| delta.table().name() == "_failures");
            messages.extend(
                failures.map(|delta| delta.new().unwrap().get("message").unwrap().to_string()),
            );
        }
        messages
    }

    #[track_caller]
    pub(crate) fn assert_replays<H: Handler>(
        &self,
        make: impl FnMut(&mut Setup<'_>) -> Result<H>,
    ) -> u64 {
        let replayed = self.bus.replay("p", make).unwrap();
        assert_eq!(replayed.difference, None);
        replayed.blocks
    }
}

pub(crate) fn unnamed() -> ClientOptions {
    ClientOptions::default()
}

pub(crate) fn named(name: &str) -> ClientOptions {
    unnamed().name(name)
}

/// Runs `work` on another thread, and polls the service until that is done.
pub(crate) fn while_polling<H: Handler, T: Send>(
    service: &mut Service<H>,
    work: impl FnOnce() -> T + Send,
) -> T {
    thread::scope(|scope| {
        let working = scope.spawn(work);
        wait_until(|| service.poll().unwrap() == 0 && working.is_finished());
        working.join().unwrap()
    })
}

/// Sends a command to a service that this thread polls, and gives its outcome.
pub(crate) fn ask<H: Handler>(
    service: &mut Service<H>,
    teller: &mut Teller,
    request: Request,
) -> Outcome<i64> {
    let sequence = teller.send(request).unwrap();
    let mut reply = None;
    wait_until(|| {
        service.poll().unwrap();
        reply = teller.poll().unwrap();
        reply.is_some()
    });
    assert_eq!(reply.unwrap().sequence, sequence);
    reply.unwrap().outcome.map(|account| account.balance)
}

/// Runs a service on a thread that sleeps while it is idle. Joining that gives the writer back.
pub(crate) fn run<H: Handler + Send + 'static>(mut service: Service<H>) -> Worker<Writer> {
    let serving = Worker::spawn("service", move |mut stop| {
        let mut waiter = Waiter::new(Wait::Sleep).eager();
        while !stop.is_requested() {
            waiter.wait_after(service.poll().unwrap(), &mut [&mut service, &mut stop], None);
        }
        service.stop().unwrap()
    });
    serving.unwrap()
}

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_micros(200));
    }
}

/// A copy of the running test, in a role. Dropping it kills it.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn start(bus: &Bus, role: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        Self(command.env(BUS, bus.path()).env(ROLE, role).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// In a copy, its bus and its role.
    pub(crate) fn role() -> Option<(Bus, String)> {
        Some((Bus::open_existing(env::var_os(BUS)?).unwrap(), env::var(ROLE).unwrap()))
    }

    /// Waits until the copy has printed a line that ends so.
    pub(crate) fn once_it_says(mut self, word: &str) -> Self {
        let output = BufReader::new(self.0.stdout.as_mut().unwrap());
        assert!(output.lines().any(|line| line.unwrap().ends_with(word)), "it has ended instead");
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
