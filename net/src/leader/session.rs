//! The leader's end of one connection.

use std::time::{Duration, Instant};

use deltabus::Waiter;
use deltabus_support::worker::Stop;

use super::Hub;
use super::lane::Lane;
use super::order::Sent;
use crate::link::{Link, nonsense};
use crate::options::is_name;
use crate::protocol::{Member, Stance};
use crate::wire::{Hello, Message, Progress, VERSION, Welcome};
use crate::{Acknowledge, Error, Result};

const MAX_FOLLOWERS: usize = 32;
const GREETING_PATIENCE: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_millis(100);
/// Looking for acknowledgements takes a system call, and for news a lock, so neither is done for
/// every block.
const LISTEN_INTERVAL: Duration = Duration::from_micros(100);
const NEWS_INTERVAL: Duration = Duration::from_millis(2);
const TICK: Duration = Duration::from_millis(5);

struct Session<'a> {
    hub: &'a Hub,
    link: Link,
    term: u64,
    /// Its number with the quorum.
    connection: u64,
    lanes: Vec<Lane>,
    sent: Sent,
    /// What the follower was last told, and when.
    told: Option<(Progress, Instant)>,
}

pub(super) fn run(hub: &Hub, mut link: Link, stop: &Stop, admitted: impl FnOnce()) -> Result<()> {
    let Some(hello) = greeting(&mut link, stop)? else { return Ok(()) };
    let (name, welcome, connection) = match admit(hub, hello) {
        Ok(admitted) => admitted,
        Err((is_final, cause)) => {
            if is_final {
                hub.options.tell(format!("warning: refused {}: {cause}", link.peer));
            }
            link.send(&Message::Refusal { is_final, cause });
            return link.flush().map(drop);
        }
    };
    admitted();
    hub.options.tell(format!("follower {name} has connected from {}", link.peer));
    link.inbox.trust();
    link.send(&Message::Welcome(welcome));
    let outcome = Session {
        hub,
        link,
        term: welcome.term,
        connection,
        lanes: Vec::new(),
        sent: Sent::default(),
        told: None,
    }
    .ship(stop);
    hub.with_quorum(welcome.term, |quorum, _| quorum.disconnect(connection));
    hub.wake();
    outcome.inspect_err(|error| hub.options.tell(format!("follower {name} has gone: {error}")))
}

/// The peer's hello, or the version of one that cannot be read.
fn greeting(link: &mut Link, stop: &Stop) -> Result<Option<Result<Hello, u64>>> {
    while !stop.is_requested() {
        match link.receive()? {
            Some(Message::Hello(hello)) => return Ok(Some(Ok(hello))),
            Some(Message::OtherVersion(version)) => return Ok(Some(Err(version))),
            Some(_) => return Err(nonsense(&link.peer, "it did not say hello")),
            None => link.check_heard_within(GREETING_PATIENCE)?,
        }
        link.flush()?;
        link.wait(TICK);
    }
    Ok(None)
}

/// A refusal says whether it is final.
fn admit(hub: &Hub, hello: Result<Hello, u64>) -> Result<(String, Welcome, u64), (bool, String)> {
    let Hello { token, name, bus: its_bus, incarnations } = hello.map_err(|version| {
        (true, format!("the follower speaks protocol version {version}, and the leader version {VERSION}; upgrade the older"))
    })?;
    if !hub.options.security.admits(&token) {
        return Err((true, "the token is wrong or missing".into()));
    } else if !is_name(&name) {
        return Err((true, "the follower's name is not one".into()));
    }
    let (mut election, now) = hub.election();
    let not_leader = || (false, "this node is not the leader".to_owned());
    let Stance::Leading { bus, term } = election.stance(now) else { return Err(not_leader()) };
    if let Some(its_bus) = its_bus.filter(|&its_bus| its_bus != bus) {
        return Err((
            true,
            format!(
                "follower {name} has a different bus, {its_bus:016x}, and the leader has {bus:016x}; follow into a new directory"
            ),
        ));
    }
    let (quorum, from_ring) = (
        election.quorum(now, term).ok_or_else(not_leader)?,
        hub.options.acknowledge == Acknowledge::Ring,
    );
    if quorum.lags().filter(|&(other, is_connected, _)| is_connected && other != name).count()
        >= MAX_FOLLOWERS
    {
        return Err((false, format!("the leader already has {MAX_FOLLOWERS} followers")));
    }
    let member = Member { name: name.clone(), incarnation: incarnations[usize::from(from_ring)] };
    let connection = quorum.connect(now, member).map_err(|cause| (false, cause))?;
    Ok((name, Welcome { bus, term, from_ring }, connection))
}

impl Session<'_> {
    fn ship(mut self, stop: &Stop) -> Result<()> {
        let (mut waiter, mut listen_at, mut news_at) =
            (Waiter::new(self.hub.options.wait), Instant::now(), Instant::now());
        while !stop.is_requested() {
            let (mut work, now) = (0, Instant::now());
            if self.link.flush()? {
                for (number, lane) in self.lanes.iter_mut().enumerate() {
                    work += lane.fill(self.hub, &self.sent, now, &mut self.link.outbox)?;
                    self.sent.0[number].1 = lane.sent;
                }
                if now >= news_at {
                    self.tell_news(now)?;
                    news_at = now + NEWS_INTERVAL;
                }
                self.link.flush()?;
                waiter.after(work);
            } else {
                self.link.wait(TICK);
            }
            if now >= listen_at {
                self.listen()?;
                listen_at = now + LISTEN_INTERVAL;
            }
        }
        Ok(())
    }

    /// Offers new partitions, and says how far all are. So the first progress follows every offer.
    fn tell_news(&mut self, now: Instant) -> Result<()> {
        let account = self.hub.with_quorum(self.term, |quorum, _| {
            (quorum.published().clone(), quorum.replicated().clone(), quorum.in_sync())
        });
        let (published, replicated, in_sync) =
            account.ok_or_else(|| self.link.broken("this node no longer leads"))?;
        if self.told.is_none() || published.len() > self.lanes.len() {
            for partition in self.hub.directory.partitions()? {
                if self.lanes.iter().all(|lane| lane.name != partition.name().as_str()) {
                    self.lanes.push(Lane::offer(
                        partition,
                        self.lanes.len(),
                        &mut self.link.outbox,
                    )?);
                }
            }
        }
        self.sent.0.extend(self.lanes[self.sent.0.len()..].iter().map(Lane::progress));
        let at = |lane: &Lane| {
            let [published, replicated] = [&published, &replicated]
                .map(|blocks| blocks.get(&lane.name).copied().unwrap_or(0));
            (published.max(lane.offered), replicated)
        };
        let progress = Progress { lanes: self.lanes.iter().map(at).collect(), in_sync };
        if self.told.as_ref().is_none_or(|(told, at)| *told != progress || now >= *at + HEARTBEAT) {
            self.link.send(&Message::Progress(progress.clone()));
            self.told = Some((progress, now));
        }
        Ok(())
    }

    fn listen(&mut self) -> Result<()> {
        let peer = self.link.peer.clone();
        while let Some(message) = self.link.receive()? {
            match message {
                Message::Resume { lane, block }
                    if self.lanes.get(lane).is_some_and(|lane| lane.can_resume(block)) =>
                {
                    self.lanes[lane].resume(self.hub, block)?;
                }
                Message::Held(blocks)
                    if blocks.iter().zip(&self.lanes).all(|(&block, lane)| block <= lane.sent) =>
                {
                    let held =
                        self.lanes.iter().map(|lane| lane.name.clone()).zip(blocks).collect();
                    if self.hub.with_quorum(self.term, |quorum, now| {
                        quorum.acknowledge(now, self.connection, held)
                    }) != Some(true)
                    {
                        return Err(Error::Network {
                            peer,
                            cause: "it has connected again, or this node no longer leads".into(),
                        });
                    }
                    self.hub.wake();
                }
                _ => return Err(nonsense(&peer, "a message is out of turn")),
            }
        }
        self.link.check_heard_within(SILENCE)
    }
}
