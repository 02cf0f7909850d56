//! The leader's end of one connection.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use deltabus::{Wait, Waiter};
use deltabus_support::worker::{Stop, lock};
use rustix::process::geteuid;

use super::dependencies::BlockId;
use super::gateway;
use super::shipper::PartitionShipper;
use crate::connection::{Connection, protocol_violation};
use crate::context::NodeContext;
use crate::log::{log, positions};
use crate::options::check_name;
use crate::protocol::{DesiredRole, Election, NodeId, last_block};
use crate::wire::{
    ClientMessage, Heartbeat, Hello, Lineage, OLDEST_VERSION, Origin, PartitionEnds, PeerMessage,
    Welcome,
};
use crate::{Acknowledge, Error, Result};

const MAX_FOLLOWERS: usize = 32;
const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two heartbeats, since making one takes a lock, and the most.
const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(2);
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
/// Looking for acknowledgements takes a system call, so it is not done for every block.
const RECEIVE_INTERVAL: Duration = Duration::from_micros(100);
/// Nothing from the follower wakes the thread, so it sleeps only for as long as it has been idle, up to this.
const LONGEST_REST: Duration = Duration::from_millis(3);
/// Each sleep arms every partition, so after a quiet spell it sleeps for longer. A block still wakes it.
const QUIET_SPELL: Duration = Duration::from_secs(1);
const QUIET_REST: Duration = Duration::from_millis(10);
const TICK: Duration = Duration::from_millis(5);

struct LeaderSession<'a> {
    context: &'a NodeContext,
    connection: Connection,
    term: u64,
    /// The number that the tracker has given the connection.
    connection_id: u64,
    shippers: Vec<PartitionShipper>,
    /// The last block that each of the shippers has sent.
    sent: Vec<BlockId>,
    /// The last heartbeat, and when it was sent.
    heartbeat: Option<(Heartbeat, Instant)>,
}

/// Why a follower is turned away.
enum Denial {
    Final(String),
    /// The follower should try again.
    Temporary(String),
}

/// Who has connected.
enum Peer {
    Follower(Result<Hello, Denial>),
    Client { token: Vec<u8>, partition: String },
}

/// Serves one connection until it ends. `on_admitted` is called once the peer has authenticated.
pub(super) fn run(
    context: &NodeContext,
    mut connection: Connection,
    stop: &Stop,
    on_admitted: impl FnOnce(),
) -> Result<()> {
    let peer = connection.peer.clone();
    let hello = match receive_hello(&mut connection, stop)? {
        Some(Peer::Follower(hello)) => hello,
        Some(Peer::Client { token, partition }) => {
            return gateway::run(context, connection, (&token, &partition), stop, on_admitted);
        }
        None => return Ok(()),
    };
    let admitted = hello.and_then(|hello| {
        check_user(context, &connection)?;
        Ok((admit(context, &hello)?, hello))
    });
    let ((welcome, connection_id), Hello { name: follower, lineage, bus, .. }) = match admitted {
        Ok(admitted) => admitted,
        Err(denial) => {
            connection.send(&match denial {
                Denial::Temporary(cause) => PeerMessage::Refusal { is_final: false, cause },
                Denial::Final(cause) => {
                    log!(context.options, warn, "refused a follower", peer = peer, cause = cause);
                    PeerMessage::Refusal { is_final: true, cause }
                }
            });
            return connection.flush().map(drop);
        }
    };
    on_admitted();
    let term = welcome.term;
    // The follower comes to the same verdict, and goes once it has seen where the two histories part.
    let lineages = lineage.as_ref().zip(welcome.origin.as_ref());
    match lineages.and_then(|(lineage, own)| lineage.split_from(&own.lineage, term)) {
        Some(term) => log!(
            context.options,
            error,
            "a follower has another history",
            follower = follower,
            peer = peer,
            positions = positions(&context.directory),
            cause = Error::Split { peer: follower.clone(), term, shared: Vec::new() },
        ),
        None => log!(
            context.options,
            info,
            "follower connected",
            follower = follower,
            peer = peer,
            term = term,
            positions = positions(&context.directory),
            cause = if bus.is_some() { "it has come back" } else { "it is new" },
        ),
    }
    connection.input.allow_large_frames();
    connection.send(&PeerMessage::Welcome(welcome));
    let session = LeaderSession {
        context,
        connection,
        term,
        connection_id,
        shippers: Vec::new(),
        sent: Vec::new(),
        heartbeat: None,
    };
    // Only a follower of version 2 has a lineage, and knows of removed partitions.
    let outcome = session.ship(lineage.is_some(), stop);
    context.with_tracker(term, |tracker, _| tracker.disconnect(connection_id));
    context.notify();
    outcome.inspect_err(|error| {
        log!(
            context.options,
            info,
            "follower disconnected",
            follower = follower,
            positions = positions(&context.directory),
            cause = error
        );
    })
}

/// Waits for the peer's hello, or gives None if the worker is stopped first.
fn receive_hello(connection: &mut Connection, stop: &Stop) -> Result<Option<Peer>> {
    while !stop.is_requested() {
        match connection.receive()? {
            Some(PeerMessage::Hello(hello)) => return Ok(Some(Peer::Follower(Ok(hello)))),
            Some(PeerMessage::Client(ClientMessage::Hello { token, partition })) => {
                return Ok(Some(Peer::Client { token, partition }));
            }
            Some(PeerMessage::OtherVersion(version)) => {
                return Ok(Some(Peer::Follower(Err(Denial::Final(format!(
                    "the follower speaks protocol version {version}, and the leader version {OLDEST_VERSION}; upgrade the older"
                ))))));
            }
            Some(_) => return Err(protocol_violation(&connection.peer, "it did not say hello")),
            None => connection.check_heard_within(HELLO_TIMEOUT)?,
        }
        connection.flush()?;
        connection.wait(TICK);
    }
    Ok(None)
}

/// A bus is private to its owner, and any user can connect to loopback.
fn check_user(context: &NodeContext, connection: &Connection) -> Result<(), Denial> {
    if !context.options.security.trusts_loopback() {
        return Ok(());
    }
    let owner = context.directory.path().metadata().map(|metadata| metadata.uid());
    match connection.local_user() {
        Some(user) if [Some(0), Some(geteuid().as_raw()), owner.ok()].contains(&Some(user)) => {
            Ok(())
        }
        Some(_) => Err(Denial::Final(
            "the follower is another user's; give it and its leader a token".into(),
        )),
        // The kernel's list may skip a socket while others come and go.
        None => Err(Denial::Temporary(
            "the follower's user is not known; give it and its leader a token".into(),
        )),
    }
}

/// Registers a follower with the tracker, and gives its welcome and the number of its connection.
fn admit(context: &NodeContext, hello: &Hello) -> Result<(Welcome, u64), Denial> {
    let Hello { token, name, incarnations, .. } = hello;
    if !context.options.security.admits(token) {
        return Err(Denial::Final("the token is wrong or missing".into()));
    }
    // The error is left out, since it would put a peer's arbitrary text in the log.
    check_name(name, "node")
        .map_err(|_| Denial::Final("the follower's name is not valid".into()))?;
    let from_ring = context.options.acknowledge == Acknowledge::Ring;
    let id = NodeId { name: name.clone(), incarnation: incarnations[usize::from(from_ring)] };
    let not_leader = || Denial::Temporary("this node is not the leader".into());
    let DesiredRole::Leader { bus, term } = context.with_election(Election::desired_role) else {
        return Err(not_leader());
    };
    // A founder has stored its lineage by the time that its tracker begins.
    let has_begun = context.with_tracker(term, |tracker, _| tracker.has_begun());
    let lineage = Lineage::load(&context.directory, term)
        .map_err(|error| Denial::Temporary(error.to_string()))?;
    context.with_election(|election, now| {
        if let Some(other) = hello.bus.filter(|&other| other != bus) {
            return Err(Denial::Final(format!(
                "follower {name} has a different bus, {other:016x}, and the leader has {bus:016x}; follow into a new directory"
            )));
        }
        let tracker = election.tracker(now, term).filter(|_| has_begun == Some(true)).ok_or_else(not_leader)?;
        let others = tracker.followers().filter(|other| other.is_connected && other.name != *name);
        if others.count() >= MAX_FOLLOWERS {
            return Err(Denial::Temporary(format!("the leader already has {MAX_FOLLOWERS} followers")));
        }
        let connection_id = tracker.connect(now, id).map_err(Denial::Temporary)?;
        let origin = Some(Origin { lineage, is_fixed: tracker.is_fixed() });
        Ok((Welcome { bus, term, from_ring, origin }, connection_id))
    })
}

impl LeaderSession<'_> {
    fn ship(mut self, tells_removals: bool, stop: &Stop) -> Result<()> {
        if tells_removals {
            self.tell_removals()?;
        }
        let mut waiter = Waiter::new(self.context.options.wait);
        let mut receive_at = Instant::now();
        let mut heartbeat_at = receive_at;
        let mut worked_at = receive_at;
        while !stop.is_requested() {
            let now = Instant::now();
            if self.connection.flush()? {
                let mut work = 0;
                for (index, shipper) in self.shippers.iter_mut().enumerate() {
                    work +=
                        shipper.fill(self.context, &self.sent, now, &mut self.connection.output)?;
                    self.sent[index].block = shipper.sent;
                }
                if now >= heartbeat_at {
                    self.send_heartbeat(now)?;
                    heartbeat_at = now + MIN_HEARTBEAT_INTERVAL;
                }
                self.connection.flush()?;
                if work > 0 || self.context.options.wait != Wait::Sleep {
                    worked_at = now;
                    waiter.after(work);
                } else {
                    let rest = match now - worked_at {
                        idle if idle >= QUIET_SPELL => QUIET_REST,
                        idle => idle.clamp(RECEIVE_INTERVAL, LONGEST_REST),
                    };
                    waiter.wait(&mut [&mut self.shippers], Some(now + rest));
                }
            } else {
                self.connection.wait(TICK);
            }
            if now >= receive_at {
                self.receive()?;
                receive_at = now + RECEIVE_INTERVAL;
            }
        }
        Ok(())
    }

    /// A partition may be back after its removal, if a failover has undone the drop before that.
    fn tell_removals(&mut self) -> Result<()> {
        let directory = &self.context.directory;
        let mut removed = Vec::new();
        for (name, last_epoch) in directory.removed_partitions()? {
            let epochs = directory.partition(name.as_str())?.positions().epochs()?;
            if !epochs.iter().any(|(epoch, _)| (1..=last_epoch).contains(&epoch.number)) {
                removed.push((name, last_epoch));
            }
        }
        self.connection.send(&PeerMessage::Removed(removed));
        Ok(())
    }

    /// Offers any new partitions, and sends a heartbeat if one is due or would differ from the last.
    /// The follower relies on the first heartbeat coming after the offers of all partitions.
    fn send_heartbeat(&mut self, now: Instant) -> Result<()> {
        let tracked = self.context.with_tracker(self.term, |tracker, _| {
            (tracker.published().clone(), tracker.replicated().clone(), tracker.in_sync())
        });
        let (published, replicated, in_sync) =
            tracked.ok_or_else(|| self.connection.broken("this node no longer leads"))?;
        if self.heartbeat.is_none() || published.len() > self.shippers.len() {
            self.offer_new_partitions()?;
        }
        let ends = |shipper: &PartitionShipper| PartitionEnds {
            published: last_block(&published, &shipper.name).max(shipper.offered),
            replicated: last_block(&replicated, &shipper.name),
        };
        let partitions = self.shippers.iter().map(ends).collect();
        let out_of_action = lock(&self.context.out_of_action).clone();
        let heartbeat = Heartbeat { partitions, in_sync, out_of_action };
        let last = self.heartbeat.as_ref();
        if last.is_none_or(|(last, at)| *last != heartbeat || now >= *at + MAX_HEARTBEAT_INTERVAL) {
            self.connection.send(&PeerMessage::Heartbeat(heartbeat.clone()));
            self.heartbeat = Some((heartbeat, now));
        }
        Ok(())
    }

    fn offer_new_partitions(&mut self) -> Result<()> {
        for partition in self.context.directory.partitions()? {
            if self.shippers.iter().all(|shipper| shipper.name != partition.name().as_str()) {
                let output = &mut self.connection.output;
                let shipper = PartitionShipper::offer(partition, self.shippers.len(), output)?;
                self.sent.push(shipper.last_sent());
                self.shippers.push(shipper);
            }
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        while let Some(message) = self.connection.receive()? {
            let shippers = &mut self.shippers;
            match message {
                PeerMessage::Resume { index, block }
                    if shippers.get(index).is_some_and(|shipper| shipper.can_resume(block)) =>
                {
                    shippers[index].resume(self.context, block)?;
                }
                PeerMessage::Ack(blocks)
                    if blocks
                        .iter()
                        .zip(&*shippers)
                        .all(|(&block, shipper)| block <= shipper.sent) =>
                {
                    self.acknowledge(blocks)?;
                }
                _ => {
                    return Err(protocol_violation(
                        &self.connection.peer,
                        "a message is out of turn",
                    ));
                }
            }
        }
        self.connection.check_heard_within(SILENCE_TIMEOUT)
    }

    fn acknowledge(&self, blocks: Vec<u64>) -> Result<()> {
        let held = self.shippers.iter().map(|shipper| shipper.name.clone()).zip(blocks).collect();
        let is_counted = self.context.with_tracker(self.term, |tracker, now| {
            tracker.acknowledge(now, self.connection_id, held)
        });
        if is_counted != Some(true) {
            return Err(self
                .connection
                .broken("it has connected again, or this node no longer leads"));
        }
        self.context.notify();
        Ok(())
    }
}
