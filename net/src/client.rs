//! A client on another host. It is an ordinary [`Client`], whose background thread plays the service to its inbox.

use std::time::{Duration, Instant};

use deltabus::{Alarm, Client, ClientOptions, Row, Waitable};
use deltabus_journal::Safety;
use deltabus_journal::inbox::{Answer, Doorbell, Hello, Inbox, Link, MAX_SEQUENCE, ReplyHeader};

use crate::connection::{Connection, protocol_violation, resolve};
use crate::relay::{FRAME_WORDS, Relay};
use crate::wire::{ClientMessage, PeerMessage, REPLY_HEADER_WORDS};
use crate::{Error, Result, Security};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A leader that is silent for this long is given up, as by a follower.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a client that leaves waits for the node to have its last commands.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

/// Connects a client to a partition's service on another host, through the listener of a [`Server`](crate::Server) or a
/// [`Node`](crate::Node). It tries `addresses` in turn, now and after every failure, so give those of all the nodes that
/// may come to lead. `security` needs the node's [command token](Security::command_token).
///
/// A failover undoes the blocks that were not replicated, so ask for [replicated](ClientOptions::replicated) replies.
/// Commands without a reply are then sent to the new leader, and each takes effect once.
///
/// # Errors
/// [`Error::InvalidAddress`], [`Error::Unprotected`] or [`Error::TlsFiles`] if an address cannot be used, and as for
/// [`Bus::client_with`](deltabus::Bus::client_with).
pub fn connect<C: Row, R: Row>(
    addresses: impl IntoIterator<Item = impl Into<String>>,
    partition: &str,
    security: &Security,
    options: &ClientOptions,
) -> Result<Client<C, R>> {
    let addresses: Vec<String> = addresses.into_iter().map(Into::into).collect();
    if addresses.is_empty() {
        return Err(Error::Invalid("a client needs the address of at least one node".into()));
    }
    security.client()?;
    for address in &addresses {
        match resolve(address) {
            // A node's name may not resolve while it is down.
            Err(Error::Network { .. }) => {}
            found => security.check_destinations(&found?)?,
        }
    }
    let security = security.clone();
    let mut term = 0;
    let mut turns = addresses.into_iter().cycle();
    Ok(Client::connect_by(partition.parse()?, options, move |link, _| {
        let address = turns.next().expect("there is an address");
        let answer =
            match Visit::begin(link, &address, &security).and_then(|visit| visit.run(&mut term)) {
                Ok(Answer::Busy(cause)) => Answer::Busy(format!("{address}: {cause}")),
                Ok(answer) => answer,
                Err(error @ Error::Refused { .. }) => Answer::Refused(error.to_string()),
                Err(error) => Answer::Busy(error.to_string()),
            };
        link.heed(answer, None);
    })?)
}

/// One connection to one node.
struct Visit<'a> {
    relay: Relay,
    hello: Hello,
    outgoing: Outgoing<'a>,
    frame: Vec<u64>,
}

/// The commands that the node lacks.
struct Outgoing<'a> {
    link: &'a Link,
    doorbell: Doorbell,
    /// The number of the next to send, once the service has said which it has.
    next: Option<u64>,
}

impl<'a> Visit<'a> {
    fn begin(link: &'a Link, address: &str, security: &Security) -> Result<Self> {
        let connection = Connection::connect(address, security, CONNECT_TIMEOUT)?;
        let (doorbell, _) = Doorbell::create().map_err(|cause| connection.broken(cause))?;
        let mut relay = Relay::new(connection, SILENCE_TIMEOUT)?;
        relay.send(ClientMessage::Hello {
            token: security.command_token_to_send(),
            partition: link.partition().to_string(),
        });
        Ok(Self {
            relay,
            hello: link.hello(),
            outgoing: Outgoing { link, doorbell, next: None },
            frame: Vec::new(),
        })
    }

    /// Relays until the connection ends, and gives the answer that ends it. `newest_term` is the highest of any leader
    /// so far.
    fn run(mut self, newest_term: &mut u64) -> Result<Answer> {
        loop {
            if let Some(last) = self.receive(newest_term)? {
                return Ok(last);
            }
            // Every command was sent before the client left.
            let closed = self.outgoing.link.closed();
            self.send_commands();
            if let Some(retires) = closed {
                return self
                    .say_goodbye(retires)
                    .map(|()| Answer::Busy("the client has left".into()));
            }
            self.relay.wait(&mut self.outgoing, Duration::MAX)?;
        }
    }

    fn receive(&mut self, newest_term: &mut u64) -> Result<Option<Answer>> {
        let Self { relay, hello, outgoing, .. } = self;
        let inbox = outgoing.link.inbox();
        let width = REPLY_HEADER_WORDS + hello.reply_words;
        while let Some(message) = relay.connection.receive()? {
            match message {
                PeerMessage::Client(ClientMessage::Admitted { term }) => {
                    // After a promotion by hand, the old leader may still run and not know.
                    if term < *newest_term {
                        return Ok(Some(Answer::Busy("a later leader has replaced it".into())));
                    }
                    *newest_term = term;
                    relay.connection.is_established = true;
                    relay.connection.input.allow_large_frames();
                    relay.send(ClientMessage::Greeting(hello.to_bytes()));
                }
                PeerMessage::Client(ClientMessage::Answer(bytes)) => {
                    match Answer::from_bytes(&bytes) {
                        Answer::Welcome(welcome) if outgoing.next.is_none() => {
                            outgoing.next = Some(welcome.last + 1);
                            outgoing
                                .link
                                .heed(Answer::Welcome(welcome), Some(outgoing.doorbell.clone()));
                        }
                        Answer::Welcome(_) => {
                            return Err(protocol_violation(
                                &relay.connection.peer,
                                "a second welcome",
                            ));
                        }
                        last => return Ok(Some(last)),
                    }
                }
                PeerMessage::Client(ClientMessage::Replies { first, words })
                    if words.len().is_multiple_of(width) && first <= MAX_SEQUENCE =>
                {
                    (first..).zip(words.chunks(width)).for_each(|(sequence, reply)| {
                        deliver(inbox, hello.safety, sequence, reply);
                    });
                }
                _ => {
                    return Err(protocol_violation(
                        &relay.connection.peer,
                        "a message is out of place",
                    ));
                }
            }
        }
        Ok(None)
    }

    fn send_commands(&mut self) {
        let Self { relay, hello, outgoing: Outgoing { link, next, .. }, frame } = self;
        while let Some(next) = next.as_mut().filter(|next| link.inbox().has_command(**next)) {
            let first = *next;
            frame.clear();
            while frame.len() < FRAME_WORDS && link.inbox().has_command(*next) {
                let start = frame.len() + 1;
                frame.resize(start + hello.command_words, 0);
                frame[start - 1] =
                    (link.inbox().get_command(*next, &mut frame[start..]) == Some(true)).into();
                *next += 1;
            }
            relay.send(ClientMessage::Commands { first, words: frame });
        }
        if relay.connection.is_established && relay.needs_heartbeat() {
            relay.send(ClientMessage::Commands { first: next.unwrap_or(0), words: &[] });
        }
    }

    /// Closing with replies unread would reset the connection, and the node could lose the last commands.
    fn say_goodbye(&mut self, retires: bool) -> Result<()> {
        self.relay.send(ClientMessage::Goodbye { retires });
        let started = Instant::now();
        while self.outgoing.next.is_some() && started.elapsed() < GOODBYE_TIMEOUT {
            self.relay.connection.flush()?;
            while self.relay.connection.receive()?.is_some() {}
            self.relay.connection.wait(GOODBYE_TIMEOUT / 10);
        }
        Ok(())
    }
}

/// The node sends a reply only once it is as safe as the client has asked for.
fn deliver(inbox: &Inbox, safety: Safety, sequence: u64, reply: &[u64]) {
    let header = ReplyHeader { outcome: reply[0] as u16, epoch: reply[1], block: reply[2] };
    inbox.put_reply(sequence, header, &reply[REPLY_HEADER_WORDS..]);
    if safety == Safety::Published { inbox.bell().ring() } else { inbox.release(sequence) }
}

impl Waitable for Outgoing<'_> {
    fn arm(&mut self, alarm: &mut Alarm) {
        self.doorbell.watch(alarm);
        self.link.inbox().ask_for_ring();
    }

    fn has_work(&mut self) -> bool {
        self.next.is_some_and(|next| self.link.inbox().has_command(next))
            || self.link.closed().is_some()
    }
}
