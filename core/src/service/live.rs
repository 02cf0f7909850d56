//! A handler at work on a partition.

use std::thread;
use std::time::{Duration, Instant};

use deltabus_journal::inbox::{Event, Hello, Listener, ReplyHeader, WINDOW};

use super::handler::RawHandler;
use super::ledger::HEAD_WORDS;
use super::machine::Machine;
use super::retention::Retention;
use super::roster::{Roster, Served};
use super::setup::{Owner, Setup};
use super::turn::Sender;
use super::types::Widths;
use crate::{
    Alarm, Error, JournalError, Replica, Result, Timestamp, Wait, Waitable, Waiter, Writer, cores,
};

/// The most turns that one client or the inputs get in a row.
const MOST_TURNS: usize = 32;
/// A command and a row of replies of up to this many words are kept in registers.
const SHORT_WORDS: usize = 16;
const DISK_REST: Duration = Duration::from_millis(10);

/// A partition's writer that takes commands from any process, fires timers and follows other partitions, through a
/// [`Handler`](crate::Handler).
///
/// It has no thread of its own for turns, so poll it. In steady state a turn does not lock or allocate, and
/// enters the kernel only to wake a client that sleeps, or the thread that holds back durable and replicated replies.
/// To take over from one that dies, start another on the writer that a [`Standby`](crate::Standby) becomes.
///
/// ```
/// use std::time::Duration;
/// use bytemuck::{Pod, Zeroable};
/// use deltabus::{Bus, Handler, Outcome, Result, Row, Service, Table, Turn, Verdict};
///
/// #[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
/// #[repr(C)]
/// struct Holding { #[row(key)] account: u64, quantity: i64 }
///
/// struct Risk { holdings: Table<Holding> }
///
/// impl Handler for Risk {
///     type Command = Holding;
///     type Reply = Holding;
///
///     fn command(&mut self, turn: &mut Turn<'_>, trade: Holding) -> Result<Verdict<Holding>> {
///         let held = turn.rows(self.holdings).get(&trade.account).map_or(0, |held| held.quantity);
///         let after = Holding { quantity: held + trade.quantity, ..trade };
///         turn.upsert(self.holdings, after)?;
///         Ok(if after.quantity <= 100 { Verdict::Accept(after) } else { Verdict::Reject(after) })
///     }
/// }
///
/// # let scratch = tempfile::tempdir()?;
/// # let bus = Bus::open(scratch.path())?;
/// let mut service = Service::start(bus.writer("risk")?, |setup| Ok(Risk { holdings: setup.table("holdings")? }))?;
///
/// // In any thread or process:
/// let trader = std::thread::spawn(move || {
///     let mut client = bus.client::<Holding, Holding>("risk")?;
///     let trade = Holding { account: 7, quantity: 60 };
///     assert_eq!(client.call(trade, Duration::from_secs(60))?.outcome, Outcome::Accepted(trade));
///     assert!(matches!(client.call(trade, Duration::from_secs(60))?.outcome, Outcome::Rejected(_)));
///     Ok::<_, deltabus::Error>(())
/// });
///
/// service.run_until(|_| trader.is_finished())?;
/// # trader.join().unwrap()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Service<H> {
    machine: Machine<H>,
    roster: Roster,
    /// Room for a command and a row of replies that are not kept in registers.
    words: Vec<u64>,
    /// An input whose last block could not have its turn.
    unhandled: Option<usize>,
    retention: Option<Retention>,
    /// It is dropped after the roster, and before the partition is given up.
    listener: Listener,
    writer: Writer,
}

impl<H: RawHandler> Service<H> {
    /// Has `make` set a handler up, gives that its [first turn](crate::Handler::start), and lets clients connect.
    ///
    /// # Errors
    /// The error of `make` or of the first turn. [`Error::WrongRowType`] if the partition's commands or replies have
    /// been of another type, and [`Error::Invalid`] if the writer has listeners, which a replay would lack.
    pub fn start(
        mut writer: Writer,
        make: impl FnOnce(&mut Setup<'_>) -> Result<H>,
    ) -> Result<Self> {
        if writer.has_listeners() {
            return Err(Error::Invalid(
                "a service's writer cannot have listeners; do their work in the handler".into(),
            ));
        }
        let mut machine = Machine::open(Owner::Live(&mut writer), make)?;
        let time = writer.next_time()?;
        machine.start(&mut writer, time, true)?;
        let positions: Vec<_> = machine.inputs.replicas.iter().map(Replica::position).collect();
        let is_retaining = !positions.is_empty() && writer.partition().config().archive;
        let retention = is_retaining.then(|| Retention::start(&writer, positions)).transpose()?;
        let types = machine.types.clone();
        let check = move |hello: &Hello| {
            types.check_client(
                &hello.types,
                Widths { command: hello.command_words, reply: hello.reply_words },
            )
        };
        // The writer has reported any core that cannot be had.
        let place = cores::placement(&writer.background_cores);
        let listener = Listener::start(&writer.journal, check, move || drop(place()))?;
        let roster = Roster::new(&writer, &machine.ledger, machine.messages.replies);
        Ok(Self {
            machine,
            roster,
            words: Vec::new(),
            unhandled: None,
            retention,
            listener,
            writer,
        })
    }

    /// Gives the handler the turns that are waiting, up to 32 for the inputs and for each client, and
    /// tells how much it has done. Pass that to [`Waiter::wait_after`](crate::Waiter::wait_after).
    ///
    /// # Errors
    /// As for [`Writer::block`] if a block cannot be published. Nothing of that turn has then happened, and the next
    /// poll gives it again. As for [`Replica::poll`] if an input cannot be read. An idle service too fails as
    /// [`Writer::check_writable`] does, up to a second later.
    #[inline]
    pub fn poll(&mut self) -> Result<usize> {
        let mut work = 0;
        if !self.machine.inputs.replicas.is_empty() {
            work += self.take_inputs()?;
        }
        if self.machine.timers.earliest().is_some() {
            work += self.fire_timers()?;
        }
        if self.listener.event().is_some() {
            self.take_event()?;
            work += 1;
        }
        for index in 0..self.roster.served.len() {
            let Served { inbox, next, .. } = &self.roster.served[index];
            if inbox.has_command(*next) {
                work += self.serve(index, MOST_TURNS)?;
            }
        }
        Ok(work)
    }

    /// Polls until the service `is_done`, which it asks after each poll and so about once a second at least. It sleeps
    /// while there is no work, and waits out a full or failing disk. To spin, or to wait for other things too, call
    /// [`poll`](Self::poll) in a loop of your own.
    ///
    /// # Errors
    /// Any other error of [`poll`](Self::poll).
    pub fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) -> Result<()> {
        let mut waiter = Waiter::new(Wait::Sleep).eager();
        while !is_done(self) {
            match self.poll() {
                Ok(work) => _ = waiter.wait_after(work, &mut [self], None),
                Err(Error::Journal(JournalError::DiskUnavailable { .. })) => {
                    thread::sleep(DISK_REST);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Handles up to `most` of a client's commands.
    #[inline(never)]
    fn serve(&mut self, index: usize, most: usize) -> Result<usize> {
        let (own, stored) = (self.machine.widths(), self.machine.messages.widths);
        // A copy from memory that was just written would wait for every store before it, and so for the ring's.
        if H::WORDS.is_some()
            && own == stored
            && own.command.max(HEAD_WORDS + own.reply) <= SHORT_WORDS
        {
            let (mut command, mut reply_row) = ([0; SHORT_WORDS], [0; SHORT_WORDS]);
            return self.serve_with::<true>(
                index,
                most,
                &mut command[..own.command],
                &mut reply_row[..HEAD_WORDS + own.reply],
            );
        }
        let mut words = std::mem::take(&mut self.words);
        words.resize(stored.command + HEAD_WORDS + stored.reply, 0);
        let (command, reply_row) = words.split_at_mut(stored.command);
        let served = self.serve_with::<false>(index, most, command, reply_row);
        self.words = words;
        served
    }

    #[inline(always)]
    fn serve_with<const IS_SHORT: bool>(
        &mut self,
        index: usize,
        most: usize,
        command: &mut [u64],
        reply_row: &mut [u64],
    ) -> Result<usize> {
        let Self { machine, roster, listener, writer, .. } = self;
        let Served { next, inbox, client, name, session } = &mut roster.served[index];
        for count in 0..most {
            let Some(is_intact) = inbox.get_command(*next, command) else { return Ok(count) };
            if count > 0 {
                inbox.prefetch_after(*next);
            }
            let time = writer.next_time()?;
            let sender = Sender { client: *client, sequence: *next, name };
            reply_row.fill(0);
            let outcome = machine
                .command::<IS_SHORT>(writer, time, (sender, is_intact), command, reply_row)?
                .code()
                .into();
            let position = writer.position();
            let header = ReplyHeader { outcome, epoch: position.epoch(), block: position.block() };
            inbox.put_reply(*next, header, &reply_row[HEAD_WORDS..]);
            listener.announce(session, *next, header.block);
            *next += 1;
        }
        Ok(most)
    }

    /// Fires all that are due, so that no command overtakes one. The limit is for timers that set themselves again.
    fn fire_timers(&mut self) -> Result<usize> {
        let Self { machine, writer, .. } = self;
        let most = writer.rows(machine.ledger.timers).len() + 1;
        for count in 0..most {
            let time = writer.next_time()?;
            let Some(timer) = machine.timers.due(writer.rows(machine.ledger.timers), time)? else {
                return Ok(count);
            };
            machine.timer(writer, time, timer)?;
        }
        Ok(most)
    }

    /// Takes the inputs' blocks that have arrived, the earliest by commit time first.
    fn take_inputs(&mut self) -> Result<usize> {
        let Self { machine, writer, unhandled, .. } = self;
        for count in 0..MOST_TURNS {
            if unhandled.is_none() {
                if machine.inputs.needs_a_block() {
                    machine.note_moves(writer)?;
                }
                let Some(index) = machine.inputs.replicas.earliest()? else { return Ok(count) };
                *unhandled = machine.inputs.advance(index)?.then_some(index);
            }
            unhandled.map(|index| machine.input(writer, index)).transpose()?;
            *unhandled = None;
        }
        Ok(MOST_TURNS)
    }

    /// The event stays until it has been dealt with, so none is lost to an error.
    #[cold]
    fn take_event(&mut self) -> Result<()> {
        match self.listener.event().cloned() {
            Some(Event::Arrived(session)) => self.roster.admit(&mut self.writer, &session)?,
            Some(Event::Left(session, retires)) => {
                if let Some(index) = self.roster.index_of(&session) {
                    self.serve(index, WINDOW as usize)?;
                    if retires {
                        let name = self.roster.served[index].name;
                        self.roster.forget(&mut self.writer, name)?;
                    }
                    self.roster.dismiss(index, retires);
                }
            }
            Some(Event::Tick) | None => self.keep_house()?,
        }
        self.listener.pop_event();
        Ok(())
    }

    /// What is done once a second.
    fn keep_house(&mut self) -> Result<()> {
        let Self { machine, roster, retention, writer, .. } = self;
        writer.check_writable()?;
        if let Some((count, cause)) = machine.failures.take() {
            let position = writer.position();
            tracing::warn!(partition = position.partition(), %position, count, cause, "turns have failed");
        }
        machine.note_moves(writer)?;
        if let Some(retention) = retention {
            retention.advance(writer, machine.inputs.replicas.iter().map(Replica::position));
        }
        roster.forget_the_long_absent(writer)
    }

    /// The handler.
    pub fn handler(&self) -> &H {
        &self.machine.handler
    }

    /// The writer, to read its tables and its position.
    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    /// How many clients are connected.
    pub fn clients(&self) -> usize {
        self.roster.served.len()
    }

    /// Gives the following commands and timers this commit time instead of the host's, as [`Writer::set_time`] does.
    /// Timers then fire when it reaches them.
    pub fn set_time(&mut self, time: Timestamp) {
        self.writer.set_time(time);
    }

    /// Stops taking commands, and gives the writer back. Its clients wait for the partition's next service.
    ///
    /// # Errors
    /// If the inputs' positions cannot be stored. The next service then gives some of their blocks again, which have
    /// led to no change.
    pub fn stop(mut self) -> Result<Writer> {
        if self.unhandled.is_none() {
            self.machine.note_moves(&mut self.writer)?;
            if let Some(retention) = self.retention.take() {
                self.writer.wait_durable(self.writer.position())?;
                retention.finish(
                    self.writer.partition(),
                    self.machine.inputs.replicas.iter().map(Replica::position),
                )?;
            }
        }
        Ok(self.writer)
    }

    /// [Stops](Self::stop), and closes the partition.
    ///
    /// # Errors
    /// As for [`stop`](Self::stop) and [`Writer::close`].
    pub fn close(self) -> Result<()> {
        self.stop()?.close()
    }
}

/// A service has work when a command, a client, an input's block or a timer has come, and about once a second.
impl<H: RawHandler> Waitable for Service<H> {
    fn arm(&mut self, alarm: &mut Alarm) {
        self.listener.doorbell().watch(alarm);
        self.roster.served.iter().for_each(|served| served.inbox.ask_for_ring());
        self.machine.inputs.replicas.arm(alarm);
        if let Some(due) = self.machine.timers.earliest().filter(|_| self.writer.uses_clock()) {
            let left = due.as_nanos().saturating_sub(Timestamp::now().as_nanos());
            alarm.at(Instant::now() + Duration::from_nanos(left.try_into().unwrap_or(0)));
        }
    }

    #[inline]
    fn has_work(&mut self) -> bool {
        let Self { machine, roster, listener, writer, .. } = self;
        roster.served.iter().any(|served| served.inbox.has_command(served.next))
            || listener.event().is_some()
            || machine
                .timers
                .earliest()
                .is_some_and(|due| !writer.next_time().is_ok_and(|now| now < due))
            || machine.inputs.replicas.has_work()
    }
}
