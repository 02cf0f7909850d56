//! A client whose commands and replies are words.

use std::hint::spin_loop;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltabus_journal::Safety;
use deltabus_journal::inbox::{Hello, Inbox, Link, MAX_SEQUENCE, WINDOW};
use deltabus_journal::random_id;
use deltabus_support::fork::Origin;

use super::client_options::ClientOptions;
use super::ledger::Messages;
use super::reply::{Outcome, Reply};
use super::types::{Types, Widths};
use crate::{
    Alarm, Bus, Error, JournalError, PartitionName, Position, Result, Schema, Stop, Wait, Waitable,
    Waiter, Worker, cores,
};

const IN_FLIGHT_PER_SPIN: u64 = 8;
/// A spinning service answers within these, and a reading of the clock between them would delay the reply.
const LOOKS_WITHOUT_CLOCK: usize = 32;

/// A [`Client`](crate::Client) whose commands and replies are words, for a binding that learns their types at run
/// time, and for other ways to reach a service. Each method is as that one's.
#[derive(Debug)]
pub struct RawClient {
    flight: Flight,
    /// The number of the last command that was sent.
    sent: u64,
    waiter: Waiter,
    origin: Origin,
    partition: PartitionName,
    widths: Widths,
    id: u32,
    safety: Safety,
    retires: bool,
    _worker: Worker,
}

/// What a wait for a reply looks at.
#[derive(Debug)]
struct Flight {
    inbox: Inbox,
    link: Arc<Link>,
    /// The number of the last command whose reply was taken.
    taken: u64,
}

impl Bus {
    /// The schemas of the commands and of the replies of a partition's service.
    ///
    /// # Errors
    /// [`Error::NoSuchTable`] if the partition has never had a service.
    pub fn service_schemas(&self, partition: &str) -> Result<[Schema; 2]> {
        let [commands, replies] = Messages::names(partition);
        Ok([
            self.table(&commands)?.schema().clone(),
            Messages::reply_schema(self.table(&replies)?.schema())?,
        ])
    }
}

#[allow(clippy::missing_errors_doc, reason = "each is as for the method of `Client`")]
impl RawClient {
    /// Connects to the service of a partition on this host, with the schemas of a command and of a reply.
    pub fn connect(
        bus: &Bus,
        partition: &str,
        schemas: &[Schema; 2],
        options: &ClientOptions,
    ) -> Result<Self> {
        let partition = bus.partition(partition)?;
        let name = partition.name();
        Self::connect_by(name, schemas, options, move |link, _| link.visit(&partition))
    }

    /// Connects by other means. A background thread calls `visit` again and again, which lends the link's inbox to one
    /// service for as long as it can.
    pub fn connect_by(
        partition: PartitionName,
        [command, reply]: &[Schema; 2],
        options: &ClientOptions,
        mut visit: impl FnMut(&Link, &Stop) + Send + 'static,
    ) -> Result<Self> {
        let types = Types::new(command, reply)?;
        let widths = types.widths();
        let hello = Hello {
            name: options.name.clone(),
            incarnation: random_id()?,
            safety: options.safety,
            command_words: widths.command,
            reply_words: widths.reply,
            types: types.to_bytes(),
            acknowledged: None,
        };
        let link = Arc::new(Link::new(partition, hello)?);
        let own = Arc::clone(&link);
        let work = move |stop: &Stop| own.keep_trying(stop, || visit(&own, stop));
        let mut client = Self {
            _worker: cores::spawn_worker("deltabus-client", &[], work)?,
            flight: Flight { inbox: link.inbox().clone(), link, taken: 0 },
            sent: 0,
            waiter: Waiter::new(options.wait).eager(),
            origin: Origin::here(),
            partition,
            widths,
            id: 0,
            safety: options.safety,
            retires: options.name.is_none(),
        };
        let link = &*client.flight.link;
        Waiter::new(Wait::Sleep)
            .eager()
            .wait(&mut [&mut FirstAnswer(link)], Instant::now().checked_add(options.timeout));
        let Some(welcome) = link.first_welcome() else {
            let cause = link.obstacle().unwrap_or_default();
            let absent = JournalError::NoService { partition, waited: options.timeout, cause };
            return Err(link.failure().cloned().unwrap_or(absent).into());
        };
        (client.id, client.sent, client.flight.taken) =
            (welcome.client, welcome.last, welcome.last);
        Ok(client)
    }

    /// The words of a command and of a reply.
    pub fn words(&self) -> [usize; 2] {
        [self.widths.command, self.widths.reply]
    }

    /// Sends a command, and gives its number.
    ///
    /// # Panics
    /// If it does not have exactly a command's [words](Self::words).
    #[inline(always)]
    pub fn send(&mut self, command: &[u64]) -> Result<u64> {
        assert!(command.len() == self.widths.command, "a command has another size than its schema");
        let Flight { inbox, link, taken } = &self.flight;
        let is_full = self.sent - taken == WINDOW || self.sent == MAX_SEQUENCE;
        if is_full || link.failure().is_some() || self.origin.is_inherited() {
            return Err(self.refusal());
        }
        self.sent += 1;
        if inbox.put_command(self.sent, command) {
            link.ring();
        }
        Ok(self.sent)
    }

    #[cold]
    fn refusal(&self) -> Error {
        match self.check() {
            Err(error) => error,
            Ok(()) if self.sent == MAX_SEQUENCE => {
                Error::Invalid("the client has used all its numbers; retire it".into())
            }
            Ok(()) => Error::InboxFull { partition: self.partition },
        }
    }

    #[inline(always)]
    fn check(&self) -> Result<()> {
        #[cold]
        fn fail(failure: Option<&JournalError>) -> Result<()> {
            Err(failure.cloned().unwrap_or(JournalError::Inherited).into())
        }
        let failure = self.flight.link.failure();
        if failure.is_some() || self.origin.is_inherited() { fail(failure) } else { Ok(()) }
    }

    /// Takes the next reply, if it has come, and puts its words in `reply`.
    #[inline(always)]
    pub fn poll(&mut self, reply: &mut [u64]) -> Result<Option<Reply<()>>> {
        let sequence = self.flight.taken + 1;
        let header =
            self.flight.inbox.get_reply(sequence, reply).filter(|_| !self.origin.is_inherited());
        let Some(header) = header else { return self.check().map(|()| None) };
        self.flight.taken = sequence;
        let position = Position::new(self.partition, header.epoch, header.block);
        Ok(Some(Reply { sequence, outcome: Outcome::of_code(header.outcome), position }))
    }

    /// Waits for the next reply, and puts its words in `reply`.
    #[inline(always)]
    pub fn wait(&mut self, reply: &mut [u64], timeout: Duration) -> Result<Reply<()>> {
        loop {
            match self.poll(reply)? {
                Some(answer) => return Ok(answer),
                None => self.wait_for_work(timeout)?,
            }
        }
    }

    /// Returns once there is a reply or a failure.
    #[inline(never)]
    fn wait_for_work(&mut self, timeout: Duration) -> Result<()> {
        if self.in_flight() == 0 {
            return Err(Error::Invalid("no command is in flight, so no reply can come".into()));
        }
        // A look takes the next reply's line from the service, so one with many in flight lets it get ahead.
        (0..self.in_flight() / IN_FLIGHT_PER_SPIN).for_each(|_| spin_loop());
        for _ in 0..LOOKS_WITHOUT_CLOCK {
            if self.flight.has_work() {
                return Ok(());
            }
            spin_loop();
        }
        let deadline = Instant::now().checked_add(timeout);
        self.waiter.after(1);
        while !self.flight.has_work() {
            if !self.waiter.wait(&mut [&mut self.flight], deadline) && !self.flight.has_work() {
                let unanswered = match self.safety {
                    Safety::Published => "the service has not handled it",
                    Safety::Durable => {
                        "the service has not handled it, or its block is not durable"
                    }
                    Safety::Replicated => {
                        "the service has not handled it, or its block is not replicated"
                    }
                };
                let cause = self.flight.link.obstacle().map_or(unanswered.into(), |cause| {
                    format!("no service has the client: {cause}")
                });
                return Err(Error::NoReply {
                    partition: self.partition,
                    sequence: self.flight.taken + 1,
                    cause,
                });
            }
        }
        Ok(())
    }

    /// The number that the next command will get.
    #[inline]
    pub fn next_sequence(&self) -> u64 {
        self.sent + 1
    }

    /// How many commands have been sent, and their replies not taken.
    #[inline]
    pub fn in_flight(&self) -> u64 {
        self.sent - self.flight.taken
    }

    /// Gives the replies from `sequence` on again.
    pub fn rewind(&mut self, sequence: u64) -> Result<()> {
        let kept = self.sent.saturating_sub(WINDOW) + 1..=self.flight.taken + 1;
        if !kept.contains(&sequence) {
            let (first, last) = kept.into_inner();
            return Err(Error::Invalid(format!(
                "the replies can start again at {first} to {last}, and not at {sequence}"
            )));
        }
        self.flight.taken = sequence - 1;
        Ok(())
    }

    /// The number that stands for the client in the partition.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Leaves, and has the service forget the client's name.
    pub fn retire(mut self) {
        self.retires = true;
    }
}

impl Drop for RawClient {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            self.flight.link.close(self.retires);
        }
    }
}

impl Waitable for Flight {
    fn arm(&mut self, alarm: &mut Alarm) {
        alarm.listen(self.inbox.bell());
    }

    #[inline]
    fn has_work(&mut self) -> bool {
        self.inbox.get_reply(self.taken + 1, &mut []).is_some() || self.link.failure().is_some()
    }
}

/// A client has work when its next reply has come, or it has been refused.
impl Waitable for RawClient {
    fn arm(&mut self, alarm: &mut Alarm) {
        self.flight.arm(alarm);
    }

    #[inline]
    fn has_work(&mut self) -> bool {
        self.flight.has_work()
    }
}

/// It has work once a service has taken or refused the client.
struct FirstAnswer<'a>(&'a Link);

impl Waitable for FirstAnswer<'_> {
    fn arm(&mut self, alarm: &mut Alarm) {
        alarm.listen(self.0.inbox().bell());
    }

    fn has_work(&mut self) -> bool {
        self.0.first_welcome().is_some() || self.0.failure().is_some()
    }
}
