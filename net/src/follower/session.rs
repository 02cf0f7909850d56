//! The follower's end of one connection.

use std::time::{Duration, Instant};

use deltabus::{PartitionCopy, Wait, Waiter};
use deltabus_journal::SnapshotWriter;
use deltabus_support::worker::{Stop, lock};

use super::{Context, Copies};
use crate::link::{Link, nonsense};
use crate::membership::{Membership, Role};
use crate::protocol::{check_leader, common_block};
use crate::wire::{Assembler, Data, Hello, History, Message, Progress, Welcome};
use crate::{Acknowledge, Error, NodeStatus, Result};

const SILENCE: Duration = Duration::from_secs(3);
const HEARTBEAT: Duration = Duration::from_millis(100);
/// The least time between two acknowledgements, and between two updates of the bus's notes.
const ACKNOWLEDGE_INTERVAL: Duration = Duration::from_micros(200);
const NOTE_INTERVAL: Duration = Duration::from_millis(2);
const MAX_LANES: usize = 1 << 12;

pub(super) struct Session<'a> {
    context: &'a Context,
    copies: &'a mut Copies,
    own: Membership,
    welcome: Welcome,
    lanes: Vec<Lane>,
    /// The copies that have been offered since the last progress, with the leader's histories.
    offers: Vec<(usize, History)>,
    /// One serves all lanes, since a record's fragments come together.
    assembler: Assembler,
    /// What the leader had published at first, and what it has said last.
    goal: Option<Progress>,
    progress: Progress,
}

#[derive(Default)]
struct Lane {
    /// Its place among the copies.
    copy: usize,
    /// A snapshot that is on its way, its first frame, and its count of frames.
    snapshot: Option<(SnapshotWriter, Vec<u64>, u64)>,
    noted: u64,
}

impl<'a> Session<'a> {
    /// It ends without an error only when it is to stop.
    pub(super) fn run(
        context: &'a Context,
        mut link: Link,
        copies: &'a mut Copies,
        status: &mut Option<NodeStatus>,
        stop: &Stop,
    ) -> Result<()> {
        // Recovery may find that blocks were lost, and the leader must hear of it in the hello.
        if context.membership()?.role != Role::Primary {
            copies.open_all()?;
        }
        let own = context.membership()?;
        let [disk, ring] = [Acknowledge::Disk, Acknowledge::Ring]
            .map(|from| context.options.member(&context.directory, &own, from));
        let token = context.options.security.shown_token();
        link.send(&Message::Hello(Hello {
            token,
            name: disk.name,
            bus: own.bus,
            incarnations: [disk.incarnation, ring.incarnation],
        }));
        let Some(welcome) = welcome(&mut link, stop)? else { return Ok(()) };
        check_leader(&own, context.directory.partitions()?.is_empty(), &welcome)
            .map_err(|cause| link.refused(cause))?;
        let mut session = Self {
            context,
            copies,
            own,
            welcome,
            lanes: Vec::new(),
            offers: Vec::new(),
            assembler: Assembler::default(),
            goal: None,
            progress: Progress::default(),
        };
        session.submit()?;
        link.inbox.trust();
        context.options.tell(format!("following {} in term {}", link.peer, welcome.term));
        *lock(&context.standing) = super::Standing { is_connected: true, ..Default::default() };
        link.is_established = true;
        session.follow(&mut link, status, stop)
    }

    /// Stores the leader's term, after which no older one is followed and no local writer opens.
    fn submit(&mut self) -> Result<()> {
        let (directory, Welcome { bus, term, .. }) = (&self.context.directory, self.welcome);
        let role = if self.context.is_clustered { Role::Member } else { Role::Follower };
        Membership::change(directory, |own| own.role = role)?;
        if let Err(error) = self.copies.open_all() {
            Membership::change(directory, |own| own.role = self.own.role)?;
            return Err(if self.own.role == Role::Primary {
                Error::Invalid(error.to_string())
            } else {
                error
            });
        }
        Membership::change(directory, |own| (own.bus, own.term) = (Some(bus), term))?;
        self.check_incarnation()
    }

    /// The leader counts what it is told for the incarnation in the hello.
    fn check_incarnation(&self) -> Result<()> {
        if self.context.membership()?.published_id == self.own.published_id {
            return Ok(());
        }
        Err(Error::Network {
            peer: self.context.address.clone(),
            cause: "this node has dropped blocks, and joins as new".into(),
        })
    }

    fn follow(
        &mut self,
        link: &mut Link,
        status: &mut Option<NodeStatus>,
        stop: &Stop,
    ) -> Result<()> {
        let (wait, started) = (self.context.options.wait, Instant::now());
        let (mut waiter, mut told, mut told_at, mut noted_at) =
            (Waiter::new(wait), Vec::new(), started, started);
        while !stop.is_requested() {
            let (has_message, answer) = match link.receive()? {
                Some(message) => (true, self.take(message)?),
                None => (false, Vec::new()),
            };
            answer.iter().for_each(|answer| link.send(answer));
            if has_message && wait == Wait::Yield {
                // A local reader that shares this core has a block to get on with.
                std::thread::yield_now();
            }
            let now = Instant::now();
            let is_told = self.held().eq(told.iter().copied());
            if now >= told_at + if is_told { HEARTBEAT } else { ACKNOWLEDGE_INTERVAL } {
                (told, told_at) = (self.held().collect(), now);
                link.send(&Message::Held(told.clone()));
            }
            link.flush()?;
            if now >= noted_at + NOTE_INTERVAL {
                if self.context.should_stop(stop) {
                    break;
                }
                self.note(status)?;
                noted_at = now;
            }
            if !has_message {
                link.check_heard_within(SILENCE)?;
            }
            match wait {
                Wait::Sleep if has_message => {}
                Wait::Sleep if self.published().eq(told.iter().copied()) => {
                    link.wait(10 * NOTE_INTERVAL);
                }
                Wait::Sleep => link.wait(ACKNOWLEDGE_INTERVAL),
                _ => waiter.after(has_message.into()),
            }
        }
        Ok(())
    }

    fn copies(&self) -> impl Iterator<Item = &PartitionCopy> {
        self.lanes.iter().map(|lane| &self.copies.open[lane.copy])
    }

    fn published(&self) -> impl Iterator<Item = u64> {
        self.copies().map(PartitionCopy::published)
    }

    fn held(&self) -> impl Iterator<Item = u64> {
        self.copies().map(if self.welcome.from_ring {
            PartitionCopy::published
        } else {
            PartitionCopy::durable
        })
    }

    /// Tells other threads and processes how far it is.
    fn note(&mut self, status: &mut Option<NodeStatus>) -> Result<()> {
        for (lane, &(_, replicated)) in self.lanes.iter_mut().zip(&self.progress.lanes) {
            let copy = &self.copies.open[lane.copy];
            let block = replicated.min(copy.published());
            if std::mem::replace(&mut lane.noted, block) != block {
                copy.partition().positions().store_replicated(block)?;
            }
        }
        let lag = |of: &Progress| {
            of.lanes
                .iter()
                .zip(self.published())
                .fold(0u64, |lag, (lane, own)| lag.saturating_add(lane.0.saturating_sub(own)))
        };
        lock(&self.context.standing).is_caught_up =
            self.goal.as_ref().is_some_and(|goal| lag(goal) == 0);
        let name = status.as_ref().map(|status| status.name.clone()).unwrap_or_default();
        let (leader, in_sync) = (Some(self.context.address.clone()), self.progress.in_sync.clone());
        NodeStatus { name, leader, lag: lag(&self.progress), in_sync, ..NodeStatus::default() }
            .publish(&self.context.directory, status);
        Ok(())
    }

    /// Acts on a message, and gives any answers.
    #[inline]
    fn take(&mut self, message: Message<'_>) -> Result<Vec<Message<'static>>> {
        let malformed = |cause: &str| nonsense(&self.context.address, cause);
        match message {
            Message::Data { kind, lane, number, fragments } if lane < self.lanes.len() => {
                let Lane { copy, snapshot, .. } = &mut self.lanes[lane];
                let copy = &mut self.copies.open[*copy];
                let due = if kind == Data::Blocks {
                    copy.published() + 1
                } else {
                    snapshot.as_ref().map_or(0, |s| s.2)
                };
                if number != due {
                    return Err(malformed("a record is out of turn"));
                }
                self.assembler.take(fragments, malformed, |record| {
                    match (kind, record.split_first()) {
                        (_, None) => Err(malformed("a record is empty")),
                        (Data::Blocks, Some((&time_ns, payload))) => {
                            Ok(copy.append(time_ns as i64, payload)?)
                        }
                        (Data::Snapshot, _) => {
                            let begin = || {
                                Ok::<_, Error>((
                                    copy.partition().snapshots().draft()?,
                                    record.to_vec(),
                                    0,
                                ))
                            };
                            let begun = snapshot.take().map_or_else(begin, Ok)?;
                            let (draft, _, frames) = snapshot.insert(begun);
                            *frames += 1;
                            Ok(draft.write(record)?)
                        }
                    }
                })?;
            }
            Message::Epoch { lane, epoch } if lane < self.lanes.len() => {
                self.copies.open[self.lanes[lane].copy].enter(epoch)?;
            }
            Message::Install { lane, time_ns, history, sources } if lane < self.lanes.len() => {
                let (draft, contents, _) = self.lanes[lane]
                    .snapshot
                    .take()
                    .ok_or_else(|| malformed("a snapshot is empty"))?;
                let copy = &mut self.copies.open[self.lanes[lane].copy];
                sources
                    .into_iter()
                    .try_for_each(|source| copy.partition().upstream().insert(source))?;
                copy.install(draft, &contents, &history, time_ns)?;
            }
            Message::Offer { partition, history }
                if self.lanes.len() + self.offers.len() < MAX_LANES =>
            {
                let copy = self.copies.find(&partition)?;
                if self.is_offered(copy) {
                    return Err(malformed("a partition is offered twice"));
                }
                self.offers.push((copy, history));
            }
            Message::Progress(progress) => {
                let answers = self.answer_offers()?;
                self.goal.get_or_insert_with(|| progress.clone());
                self.progress = progress;
                return Ok(answers);
            }
            _ => return Err(malformed("a message is out of turn")),
        }
        Ok(Vec::new())
    }

    fn is_offered(&self, copy: usize) -> bool {
        self.lanes.iter().any(|lane| lane.copy == copy)
            || self.offers.iter().any(|offer| offer.0 == copy)
    }

    /// Drops the blocks that the leader lacks, and says where each new lane is to resume.
    fn answer_offers(&mut self) -> Result<Vec<Message<'static>>> {
        // All that the leader has was offered before the first progress.
        let unoffered = (0..self.copies.open.len())
            .filter(|&copy| self.goal.is_none() && !self.is_offered(copy))
            .map(|copy| (copy, History::new()));
        let unoffered: Vec<_> = unoffered.collect();
        let offers = std::mem::take(&mut self.offers);
        let mut rewinds = Vec::new();
        for (copy, history) in offers.iter().chain(&unoffered) {
            let (common, last) =
                (self.common_block(*copy, history)?, self.copies.open[*copy].published());
            rewinds.extend((common < last).then_some((*copy, common, last)));
        }
        if !rewinds.is_empty() {
            self.copies.rewind(rewinds.iter().map(|&(copy, common, _)| (copy, common)))?;
        }
        for (copy, _, last) in rewinds {
            let copy = &self.copies.open[copy];
            let (name, kept) = (copy.partition().name(), copy.published());
            self.context.options.tell(format!("warning: rewound {name} from block {last} to {kept}, since the leader's history parts from it"));
        }
        if !offers.is_empty() || !unoffered.is_empty() {
            self.check_incarnation()?;
        }
        let resume = |(copy, _)| {
            self.lanes.push(Lane { copy, ..Lane::default() });
            Message::Resume {
                lane: self.lanes.len() - 1,
                block: self.copies.open[copy].published(),
            }
        };
        Ok(offers.into_iter().map(resume).collect())
    }

    /// The last block of a copy that the leader's `history` has. It fails if a later one is replicated.
    fn common_block(&self, copy: usize, history: &History) -> Result<u64> {
        let copy = &self.copies.open[copy];
        let (common, replicated) = (
            common_block(&copy.partition().positions().epochs()?, history),
            copy.partition().positions().replicated()?.min(copy.published()),
        );
        if common < replicated {
            let cause = format!(
                "it lacks blocks {} to {replicated} of {}, which are replicated and here; promote this copy, or follow into a new directory",
                common + 1,
                copy.partition().name()
            );
            return Err(Error::Refused { peer: self.context.address.clone(), cause });
        }
        Ok(common)
    }
}

/// The leader's answer to the hello.
fn welcome(link: &mut Link, stop: &Stop) -> Result<Option<Welcome>> {
    while !stop.is_requested() {
        link.flush()?;
        match link.receive() {
            Ok(Some(Message::Welcome(welcome))) => return Ok(Some(welcome)),
            Ok(Some(Message::Refusal { is_final: true, cause })) => return Err(link.refused(cause)),
            Ok(Some(Message::Refusal { cause, .. })) => return Err(link.broken(cause)),
            Ok(Some(_)) => return Err(nonsense(&link.peer, "it did not answer the hello")),
            Ok(None) => link.check_heard_within(SILENCE)?,
            Err(Error::Network { cause, .. }) => {
                return Err(link.broken(format!("{cause}; do both sides use TLS, or neither?")));
            }
            Err(error) => return Err(error),
        }
        link.flush()?;
        link.wait(NOTE_INTERVAL);
    }
    Ok(None)
}
