//! A live feed with its sockets, for the caller's own loop.

use std::time::{Duration, Instant};
use std::{fmt, io};

use deltabus::{Bus, JournalError, Timestamp, Writer};

use super::address::Address;
use super::lines::Lines;
use super::link::Link;
use super::source::Source;
use super::udp;
use crate::live::Sequenced;
use crate::{
    Credentials, Error, Feed, FeedOptions, Line, Market, MoldFeed, Result, SoupFeed, Statistics,
    Summary,
};

const READ_BYTES: usize = 64 << 10;
/// How long a SoupBinTCP source may take over its first login, unless gaps are waited for longer.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
/// The longest sleep, and the longest while a gap is waited for.
const NAP: Duration = Duration::from_millis(10);
const NAP_IN_GAP: Duration = Duration::from_micros(250);

/// A [`MoldFeed`] or a [`SoupFeed`] with the sockets of its [`Source`], on the caller's thread. It sends re-requests,
/// fetches snapshots and connects again by itself. [`LiveFeed`](crate::LiveFeed) gives it a thread.
///
/// ```no_run
/// use deltabus_feeds::{FeedOptions, Source, Subscriber};
/// # let bus = deltabus::Bus::open("desk")?;
///
/// let mut source = Source::new(["mold://127.0.0.1:26400".parse()?]);
/// source.rerequest = Some("127.0.0.1:26401".parse()?);
/// let mut subscriber = Subscriber::new(&bus, bus.writer("feed-0")?, &source, &FeedOptions::default())?;
/// while !subscriber.has_ended() {
///     if subscriber.poll()? == 0 {
///         subscriber.wait(); // or spin
///     }
/// }
/// subscriber.close()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Subscriber {
    transport: Transport,
    snapshots: Option<Client>,
    buffer: Vec<u8>,
}

enum Transport {
    Mold(MoldFeed, Lines),
    Soup(SoupFeed, Client),
}

/// Evaluates an expression with the feed of either transport.
macro_rules! with_feed {
    ($transport:expr, $feed:pat => $body:expr) => {
        match $transport {
            Transport::Mold($feed, _) => $body,
            Transport::Soup($feed, _) => $body,
        }
    };
}

/// A login to a SoupBinTCP server.
struct Client {
    link: Link,
    credentials: Credentials,
    /// Until the first login, how long the server may be out of reach, and when it was first tried.
    patience: Option<Duration>,
    first_tried: Option<Instant>,
}

impl Subscriber {
    /// Opens the sockets, and a feed into the partition of `writer`, which is of `bus`. Whether that has re-requests and
    /// snapshots is taken from the source.
    ///
    /// # Errors
    /// If the parts of the source do not go together, an address [cannot be used](Error::Network), or
    /// [`MoldFeed::new`] would fail.
    pub fn new(bus: &Bus, writer: Writer, source: &Source, options: &FeedOptions) -> Result<Self> {
        Self::with_lines(bus, writer, source, options, Lines::open(source)?)
    }

    pub(super) fn with_lines(
        bus: &Bus,
        writer: Writer,
        source: &Source,
        options: &FeedOptions,
        lines: Lines,
    ) -> Result<Self> {
        let mut options = options.clone();
        options.rerequests = source.rerequest.is_some();
        options.snapshots = source.snapshot.is_some();
        let client = |address, credentials: &Credentials| Client {
            link: Link::new(address),
            credentials: credentials.clone(),
            patience: Some(options.gap_timeout().max(LEAST_PATIENCE)),
            first_tried: None,
        };
        let transport = match source.lines[..] {
            [server @ Address::Soup(_)] => {
                let feed = SoupFeed::new(bus, writer, &options)?;
                Transport::Soup(feed, client(server, &source.credentials))
            }
            _ => Transport::Mold(MoldFeed::new(bus, writer, &options)?, lines),
        };
        let counters = with_feed!(&transport, feed => feed.counters());
        let name = |line, address: String| _ = counters.line(line).address.set(address);
        for (line, address) in [Line::A, Line::B].into_iter().zip(&source.lines) {
            name(line, address.to_string());
        }
        source.rerequest.iter().for_each(|server| name(Line::Rerequest, server.to_string()));
        source.snapshot.iter().for_each(|server| name(Line::Snapshot, server.to_string()));
        let snapshots = source.snapshot.map(|server| client(server, &source.snapshot_credentials));
        Ok(Self { transport, snapshots, buffer: vec![0; READ_BYTES] })
    }

    /// Publishes what has come, and does what is due. It never waits for the network, and gives 0 if nothing came.
    ///
    /// # Errors
    /// If a server [rejects the login](Error::LoginRejected), a SoupBinTCP source is [out of reach](Error::Network) for
    /// the first 5 s, a socket fails, or a push would fail.
    #[inline]
    pub fn poll(&mut self) -> Result<usize> {
        // A pause of the process after this is not taken for silence.
        let now = Instant::now();
        let Self { transport, snapshots, buffer } = self;
        let live = match transport {
            Transport::Mold(feed, lines) => lines.poll(feed, now)?,
            Transport::Soup(feed, client) => client.poll_session(feed, buffer, now)?,
        };
        let Some(client) = snapshots else { return Ok(live) };
        Ok(live + with_feed!(transport, feed => client.poll_snapshot(feed, buffer, now))?)
    }

    /// Sleeps until something has come or may be due, which is for at most 10 ms.
    pub fn wait(&self) {
        let mut sockets: Vec<_> =
            self.snapshots.iter().flat_map(|own| own.link.readiness()).collect();
        let mut timeout = NAP;
        match &self.transport {
            Transport::Mold(feed, lines) => {
                sockets.extend(lines.readiness(feed.has_gap()));
                if feed.has_gap() {
                    timeout = NAP_IN_GAP;
                }
            }
            Transport::Soup(feed, _) if feed.awaits_snapshot() => {}
            Transport::Soup(_, client) => sockets.extend(client.link.readiness()),
        }
        udp::wait(&mut sockets, timeout);
    }

    /// Has it wait out a disk that fails, for as long as `waits` says so.
    pub(super) fn wait_for_disk(
        &mut self,
        waits: impl Fn(&JournalError) -> bool + Send + Sync + 'static,
    ) {
        with_feed!(&mut self.transport, feed => feed.wait_for_disk(waits));
    }

    /// Whether it will publish nothing more, because the session is complete or the limit is reached.
    #[inline]
    pub fn has_ended(&self) -> bool {
        with_feed!(&self.transport, feed => feed.has_ended())
    }

    /// The writer, whose rows have every message that was published.
    pub fn writer(&self) -> &Writer {
        with_feed!(&self.transport, feed => feed.writer())
    }

    /// The handles of the tables that it writes.
    pub fn market(&self) -> Market {
        with_feed!(&self.transport, feed => feed.market())
    }

    /// What has been applied, skipped and missed.
    pub fn summary(&self) -> &Summary {
        with_feed!(&self.transport, feed => feed.summary())
    }

    /// What has been counted on each line.
    pub fn statistics(&self) -> Statistics {
        with_feed!(&self.transport, feed => feed.statistics())
    }

    /// Closes the sockets and then the partition, and waits until all is durable.
    ///
    /// # Errors
    /// If the last blocks cannot be written or synced.
    pub fn close(self) -> Result<()> {
        // A standby needs the address or the login as soon as it has the partition.
        drop(self.snapshots);
        match self.transport {
            Transport::Mold(feed, lines) => {
                drop(lines);
                feed.close()
            }
            Transport::Soup(feed, client) => {
                drop(client);
                feed.close()
            }
        }
    }
}

impl Client {
    /// What the server has sent. On a new connection it first sends the `login`.
    fn receive<'a, const N: usize>(
        &mut self,
        buffer: &'a mut [u8],
        now: Instant,
        login: impl FnOnce(&Credentials) -> [u8; N],
    ) -> io::Result<&'a [u8]> {
        if !self.link.is_open() {
            if !self.link.open(now)? {
                return Ok(&[]);
            }
            self.link.send(&login(&self.credentials), now)?;
        }
        self.link.read(buffer, now)
    }

    fn poll_session(
        &mut self,
        feed: &mut SoupFeed,
        buffer: &mut [u8],
        now: Instant,
    ) -> Result<usize> {
        self.link.keep_alive(now);
        if feed.awaits_snapshot() || feed.has_ended() {
            return feed.tick(now).map(|()| 0);
        }
        let next = feed.next_sequence();
        self.first_tried.get_or_insert(now);
        let cause = match self.receive(buffer, now, |credentials| feed.login(credentials)) {
            Ok([]) => return self.check_patience(now).and_then(|()| feed.tick(now)).map(|()| 0),
            Ok(bytes) => match feed.push(bytes, Timestamp::now()) {
                Err(Error::Protocol { .. }) if feed.awaits_snapshot() => {
                    self.link.close();
                    self.patience = None;
                    return Ok(1);
                }
                Err(Error::Protocol { cause }) => io::Error::other(cause),
                pushed => {
                    self.patience.take_if(|_| feed.is_logged_in());
                    if feed.next_sequence() > next {
                        self.link.succeed();
                    }
                    pushed?;
                    return self.check_patience(now).and_then(|()| feed.tick(now)).map(|()| 1);
                }
            },
            Err(cause) => cause,
        };
        feed.disconnect()?;
        self.link.fail(cause, now);
        self.check_patience(now).map(|()| 0)
    }

    /// Fails if the first login is overdue, whether the server refuses connections or does not answer.
    #[inline]
    fn check_patience(&self, now: Instant) -> Result<()> {
        let Some((patience, since)) = self.patience.zip(self.first_tried) else { return Ok(()) };
        if now.saturating_duration_since(since) < patience {
            return Ok(());
        }
        let silence = || {
            io::Error::new(io::ErrorKind::TimedOut, format!("it has not answered for {patience:?}"))
        };
        let cause = self.link.trouble.clone().map_or_else(silence, io::Error::other);
        Err(Error::Network { action: "log in to", address: self.link.address.to_string(), cause })
    }

    fn poll_snapshot<T>(
        &mut self,
        feed: &mut Feed<Sequenced<T>>,
        buffer: &mut [u8],
        now: Instant,
    ) -> Result<usize> {
        if !self.link.is_open() && !feed.wants_snapshot() {
            self.link.close();
            return Ok(0);
        }
        self.link.keep_alive(now);
        if feed.is_snapshot_stalled(now) {
            self.link.fail("the snapshot has stalled", now);
            return feed.abandon_snapshot().map(|()| 1);
        }
        match self.receive(buffer, now, |credentials| feed.request_snapshot(credentials)) {
            Ok([]) => return Ok(0),
            Ok(bytes) => match feed.push_snapshot(bytes) {
                Ok(false) => {}
                Ok(true) => {
                    self.link.succeed();
                    self.link.close();
                }
                Err(Error::Protocol { cause }) => self.link.fail(cause, now),
                // Stale books that follow the session are better than none.
                Err(Error::LoginRejected { cause }) if feed.next_sequence() > 1 => {
                    self.link.fail(cause, now);
                }
                Err(error) => return Err(error),
            },
            Err(cause) => {
                self.link.fail(cause, now);
                feed.abandon_snapshot()?;
            }
        }
        Ok(1)
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        with_feed!(&self.transport, feed => f.debug_tuple("Subscriber").field(feed).finish())
    }
}
