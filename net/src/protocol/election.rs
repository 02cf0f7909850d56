//! One node's part in choosing the leader.

use super::{Member, Quorum, Record, Time};

/// How often the record is read while a leader is at hand, and while none is.
const CALM_POLL: Time = Time::from_millis(100);
const EAGER_POLL: Time = Time::from_millis(15);

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) address: String,
    pub(crate) lease: Time,
    pub(crate) minimum: usize,
    pub(crate) from_ring: bool,
}

/// What a node's own disk says.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(crate) member: Member,
    pub(crate) bus: Option<u64>,
    pub(crate) term: u64,
    pub(crate) may_found: bool,
}

/// What etcd held at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Seen {
    /// 0 if there is no record.
    pub(crate) revision: u64,
    pub(crate) record: Option<Record>,
    /// Whether the leader's lease lives.
    pub(crate) is_leased: bool,
}

/// What to ask of etcd. Any may fail and still take effect, at any later time.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Request {
    Read,
    /// Grants the record's lease, and stores both if the revision is still this.
    Elect(u64, Record),
    /// Stores the record if the revision is still this.
    Amend(u64, Record),
    Renew(u64),
    Revoke(u64),
}

/// What the node must be doing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stance {
    Waiting,
    Following {
        address: String,
    },
    /// It must stop following, and then call [`Election::fenced`].
    Fencing,
    Leading {
        bus: u64,
        term: u64,
    },
    /// It cannot be part of this cluster.
    Misplaced(String),
}

#[derive(Debug)]
enum State {
    Outside,
    Fencing,
    /// With the lease of the last attempt, and when that began.
    Standing(Option<(u64, Time)>),
    Leading(Box<Lead>),
}

#[derive(Debug)]
struct Lead {
    record: Record,
    quorum: Quorum,
    /// When the last renewal that worked was asked for.
    renewed: Time,
}

#[derive(Debug)]
pub(crate) struct Election {
    settings: Settings,
    me: Identity,
    seen: Option<Seen>,
    state: State,
    /// The id of the last lease. It starts at random.
    lease: u64,
    read_at: Option<Time>,
    to_revoke: Option<u64>,
    abstains_until: Time,
}

impl Election {
    pub(crate) fn new(settings: Settings, me: Identity, seed: u64) -> Self {
        Self {
            settings,
            me,
            seen: None,
            state: State::Outside,
            lease: seed >> 2,
            read_at: None,
            to_revoke: None,
            abstains_until: Time::ZERO,
        }
    }

    /// A node that leads for good, with no etcd and this set.
    pub(crate) fn fixed(settings: Settings, me: Identity, bus: u64, in_sync: Vec<Member>) -> Self {
        let quorum =
            Quorum::new(me.member.clone(), in_sync.clone(), settings.minimum, settings.lease, true);
        let mut election = Self::new(settings, me, 0);
        let record = election.record(bus, election.me.term, in_sync);
        // Half of all time leaves room to add a lease to it.
        election.state = State::Leading(Box::new(Lead { record, quorum, renewed: Time::MAX / 2 }));
        election
    }

    fn record(&self, bus: u64, term: u64, in_sync: Vec<Member>) -> Record {
        let (leader, Settings { address, from_ring, .. }) =
            (self.me.member.name.clone(), self.settings.clone());
        Record { bus, from_ring, term, leader, address, lease: self.lease, in_sync }
    }

    pub(crate) fn stance(&mut self, now: Time) -> Stance {
        self.decide(now);
        match (&self.state, self.seen.as_ref().and_then(|seen| seen.record.as_ref())) {
            (State::Leading(lead), _) => {
                Stance::Leading { bus: lead.record.bus, term: lead.record.term }
            }
            (State::Fencing, _) => Stance::Fencing,
            (State::Outside, Some(record)) => match self.misfit(record) {
                Some(cause) => Stance::Misplaced(cause),
                None if record.leader == self.me.member.name => Stance::Waiting,
                None => Stance::Following { address: record.address.clone() },
            },
            _ => Stance::Waiting,
        }
    }

    fn misfit(&self, record: &Record) -> Option<String> {
        match self.me.bus {
            Some(own) if own != record.bus => Some(format!(
                "the cluster has bus {:016x}, and this is a different bus, {own:016x}; use a new directory, or another name for the cluster",
                record.bus
            )),
            _ if record.from_ring != self.settings.from_ring => Some(format!(
                "the cluster acknowledges from the {}; set this node to do the same",
                if record.from_ring { "ring" } else { "disk" }
            )),
            _ => None,
        }
    }

    /// Takes what the node's disk says now.
    pub(crate) fn identify(&mut self, me: Identity) {
        self.me = me;
    }

    /// Says that the node has stopped following, and has been identified since.
    pub(crate) fn fenced(&mut self) {
        if matches!(self.state, State::Fencing) {
            self.state = State::Standing(None);
        }
    }

    /// The account of followers, while the node leads in `term`.
    pub(crate) fn quorum(&mut self, now: Time, term: u64) -> Option<&mut Quorum> {
        self.decide(now);
        match &mut self.state {
            State::Leading(lead) if lead.record.term == term => Some(&mut lead.quorum),
            _ => None,
        }
    }

    /// Stops leading, and leaves the next election to others for the time of a lease.
    pub(crate) fn resign(&mut self, now: Time) {
        if let State::Leading(lead) = std::mem::replace(&mut self.state, State::Outside) {
            self.to_revoke = Some(lead.record.lease);
        }
        self.abstains_until = self.abstains_until.max(now + self.settings.lease);
    }

    /// The same, for good.
    pub(crate) fn retire(&mut self, now: Time) {
        self.resign(now);
        self.abstains_until = Time::MAX;
    }

    pub(crate) fn is_resigning(&self) -> bool {
        self.to_revoke.is_some()
    }

    fn decide(&mut self, now: Time) {
        match &self.state {
            State::Leading(lead) if now < lead.renewed + self.settings.lease => {}
            State::Fencing | State::Standing(_) if self.may_stand(now) => {}
            _ => self.state = if self.may_stand(now) { State::Fencing } else { State::Outside },
        }
    }

    fn may_stand(&self, now: Time) -> bool {
        let Some(seen) = self.seen.as_ref().filter(|_| now >= self.abstains_until) else {
            return false;
        };
        seen.record.as_ref().map_or(self.me.may_found, |record| {
            // A node need not wait for its own lease: it knows that it has stopped leading.
            let is_vacant = !seen.is_leased || record.leader == self.me.member.name;
            // An etcd that was restored from a backup may have a set that is out of date.
            let is_recent = record.term >= self.me.term && self.misfit(record).is_none();
            is_vacant && is_recent && record.in_sync.contains(&self.me.member)
        })
    }

    /// The next request, if one is due. Only one may be under way at a time.
    pub(crate) fn request(&mut self, now: Time, is_in_touch: bool) -> Option<Request> {
        self.decide(now);
        if let Some(lease) = self.to_revoke {
            return Some(Request::Revoke(lease));
        }
        let revision = self.seen.as_ref().map_or(0, |seen| seen.revision);
        match &mut self.state {
            State::Leading(lead) if now >= lead.renewed + self.settings.lease / 3 => {
                return Some(Request::Renew(lead.record.lease));
            }
            State::Leading(lead) => {
                if let Some(in_sync) = lead.quorum.propose(now) {
                    return Some(Request::Amend(
                        revision,
                        Record { in_sync, ..lead.record.clone() },
                    ));
                }
            }
            State::Standing(attempt) => {
                self.lease += 1;
                *attempt = Some((self.lease, now));
                return Some(Request::Elect(revision, self.next_record()));
            }
            State::Outside | State::Fencing => {}
        }
        let interval = if is_in_touch { CALM_POLL } else { EAGER_POLL };
        self.read_at.is_none_or(|at| now >= at + interval).then(|| {
            self.read_at = Some(now);
            Request::Read
        })
    }

    fn next_record(&self) -> Record {
        let Some(old) = self.seen.as_ref().and_then(|seen| seen.record.as_ref()) else {
            return self.record(
                self.me.bus.unwrap_or(self.lease),
                self.me.term + 1,
                vec![self.me.member.clone()],
            );
        };
        // The old leader has most likely gone, and waiting for it would stall the new one.
        let mut in_sync = old.in_sync.clone();
        if in_sync.len() > self.settings.minimum && old.leader != self.me.member.name {
            in_sync.retain(|member| member.name != old.leader);
        }
        self.record(old.bus, old.term + 1, in_sync)
    }

    /// Takes the answer to a renewal that was asked for at `asked`.
    pub(crate) fn renewed(&mut self, lease: u64, asked: Time, is_alive: bool) {
        if let State::Leading(lead) = &mut self.state
            && lead.record.lease == lease
        {
            if is_alive { lead.renewed = asked } else { self.state = State::Outside }
        }
    }

    pub(crate) fn revoked(&mut self) {
        self.to_revoke = None;
    }

    /// Takes what etcd held after a read, an election or an amendment.
    pub(crate) fn see(&mut self, now: Time, seen: Seen) {
        let is_new = self.seen.as_ref().is_none_or(|known| known.revision != seen.revision);
        match (&mut self.state, seen.record.as_ref().filter(|_| seen.is_leased)) {
            (State::Leading(lead), Some(record)) if record.lease == lead.record.lease && is_new => {
                lead.quorum.confirm(now, record.in_sync.clone());
            }
            (State::Leading(lead), Some(record)) if record.lease == lead.record.lease => {}
            (State::Leading(_), _) => self.state = State::Outside,
            (&mut State::Standing(Some((lease, renewed))), Some(record))
                if record.lease == lease =>
            {
                let Settings { minimum, lease: patience, .. } = self.settings;
                let quorum = Quorum::new(
                    self.me.member.clone(),
                    record.in_sync.clone(),
                    minimum,
                    patience,
                    false,
                );
                (self.me.term, self.me.may_found) = (record.term, false);
                self.state =
                    State::Leading(Box::new(Lead { record: record.clone(), quorum, renewed }));
            }
            _ => {}
        }
        self.seen = Some(seen);
        self.decide(now);
    }
}
