//! A leader's account of its followers: what is replicated, and who should be in sync.

use std::collections::BTreeMap;

use super::{Member, Positions, Time};

#[derive(Debug)]
pub(crate) struct Quorum {
    me: Member,
    minimum: usize,
    /// A follower is current for this long after the leader was where that follower now is.
    patience: Time,
    /// Whether an operator gave the set, by names alone.
    is_fixed: bool,
    /// The set in etcd, and one that may be there without the leader knowing yet.
    confirmed: Vec<Member>,
    proposed: Option<Vec<Member>>,
    followers: BTreeMap<String, Follower>,
    /// When the leader first saw its own positions, and what it has published and holds.
    began: Option<Time>,
    published: Positions,
    held: Positions,
    replicated: Positions,
    connections: u64,
}

#[derive(Debug)]
struct Follower {
    member: Member,
    /// The number of its connection, while that lasts.
    connection: Option<u64>,
    held: Positions,
    /// What the leader had published at some time, and the last such time that it has caught up with.
    goal: (Positions, Time),
    reached: Option<Time>,
}

fn block(positions: &Positions, partition: &str) -> u64 {
    positions.get(partition).copied().unwrap_or(0)
}

fn covers(held: &Positions, goal: &Positions) -> bool {
    goal.iter().all(|(partition, &last)| block(held, partition) >= last)
}

impl Quorum {
    pub(crate) fn new(
        me: Member,
        in_sync: Vec<Member>,
        minimum: usize,
        patience: Time,
        is_fixed: bool,
    ) -> Self {
        let (published, held, replicated) = Default::default();
        Self {
            me,
            minimum,
            patience,
            is_fixed,
            confirmed: in_sync,
            proposed: None,
            followers: BTreeMap::new(),
            began: None,
            published,
            held,
            replicated,
            connections: 0,
        }
    }

    /// Takes the leader's own positions. The first time, it has stopped following.
    pub(crate) fn observe(&mut self, now: Time, published: Positions, held: Positions) {
        self.began.get_or_insert(now);
        (self.published, self.held) = (published, held);
        self.advance(now);
    }

    /// Numbers a follower's new connection, which replaces any earlier one.
    pub(crate) fn connect(&mut self, now: Time, member: Member) -> Result<u64, String> {
        let is_other = |known: &Follower| known.connection.is_some() && known.member != member;
        if self.began.is_none() {
            return Err("this node is about to lead".into());
        } else if member.name == self.me.name
            || self.followers.get(&member.name).is_some_and(is_other)
        {
            return Err(format!("another node is called {}; give each its own name", member.name));
        }
        self.connections += 1;
        self.followers.retain(|name, known| {
            known.connection.is_some() || self.confirmed.iter().any(|member| member.name == *name)
        });
        let goal = (self.published.clone(), now);
        let new = Follower {
            member: member.clone(),
            connection: None,
            held: Positions::new(),
            goal,
            reached: None,
        };
        let earlier = self.followers.remove(&member.name).filter(|known| known.member == member);
        self.followers.insert(
            member.name,
            Follower { connection: Some(self.connections), ..earlier.unwrap_or(new) },
        );
        Ok(self.connections)
    }

    pub(crate) fn disconnect(&mut self, connection: u64) {
        self.on(connection).into_iter().for_each(|follower| follower.connection = None);
    }

    /// Takes what a follower holds. It gives `false` if the connection has been replaced.
    pub(crate) fn acknowledge(&mut self, now: Time, connection: u64, held: Positions) -> bool {
        let published = self.published.clone();
        let Some(follower) = self.on(connection) else { return false };
        if covers(&held, &follower.goal.0) {
            follower.reached = Some(std::mem::replace(&mut follower.goal, (published, now)).1);
        }
        follower.held = held;
        self.advance(now);
        true
    }

    fn on(&mut self, connection: u64) -> Option<&mut Follower> {
        self.followers.values_mut().find(|follower| follower.connection == Some(connection))
    }

    fn find(&self, member: &Member) -> Option<&Follower> {
        self.followers.get(&member.name).filter(|known| self.is_fixed || known.member == *member)
    }

    fn is_current(&self, now: Time, follower: &Follower) -> bool {
        follower.connection.is_some() && follower.reached.is_some_and(|at| now < at + self.patience)
    }

    /// Whether a node of the set keeps up, or may still be on its way to a new leader.
    fn is_available(&self, now: Time, member: &Member) -> bool {
        let is_early = self.began.is_none_or(|began| now < began + self.patience);
        match self.followers.get(&member.name) {
            _ if member.name == self.me.name => true,
            None => is_early,
            Some(known) if self.find(member).is_none() || known.connection.is_none() => false,
            Some(known) => self.is_fixed || is_early || self.is_current(now, known),
        }
    }

    /// Followers that keep up are waited for as if they were in the set, so that they can enter it.
    fn candidates(&self, now: Time) -> impl Iterator<Item = &Follower> {
        self.followers
            .values()
            .filter(move |follower| !self.is_fixed && self.is_current(now, follower))
    }

    fn advance(&mut self, now: Time) {
        if self.confirmed.len() < self.minimum {
            return;
        }
        let members = self.confirmed.iter().chain(self.proposed.iter().flatten());
        let awaited = members.filter(|member| **member != self.me).map(|member| self.find(member));
        let Some(awaited) =
            awaited.chain(self.candidates(now).map(Some)).collect::<Option<Vec<_>>>()
        else {
            return;
        };
        let everywhere = |(partition, &own): (&String, &u64)| {
            let least =
                awaited.iter().map(|follower| block(&follower.held, partition)).fold(own, u64::min);
            (partition.clone(), least.max(block(&self.replicated, partition)))
        };
        let advanced: Vec<_> = self.held.iter().map(everywhere).collect();
        self.replicated.extend(advanced);
    }

    /// The set to store in etcd, if that should change. It stays the same until it is confirmed.
    pub(crate) fn propose(&mut self, now: Time) -> Option<Vec<Member>> {
        if self.proposed.is_none() {
            let (mut set, mut absent): (Vec<_>, Vec<_>) =
                self.confirmed.iter().cloned().partition(|member| self.is_available(now, member));
            let ready =
                self.candidates(now).filter(|follower| covers(&follower.held, &self.replicated));
            set.extend(
                ready
                    .map(|follower| follower.member.clone())
                    .filter(|member| !self.confirmed.contains(member)),
            );
            // Below the minimum nothing is replicated anyway, and a node that stays may yet lead.
            absent.retain(|absent| set.iter().all(|member| member.name != absent.name));
            set.extend(absent.into_iter().take(self.minimum.saturating_sub(set.len())));
            let is_same = set.len() == self.confirmed.len()
                && set.iter().all(|member| self.confirmed.contains(member));
            self.proposed = (!is_same).then_some(set);
        }
        self.proposed.clone()
    }

    /// Takes the set of a new revision, after which no earlier proposal can be stored.
    pub(crate) fn confirm(&mut self, now: Time, in_sync: Vec<Member>) {
        (self.confirmed, self.proposed) = (in_sync, None);
        self.advance(now);
    }

    pub(crate) fn published(&self) -> &Positions {
        &self.published
    }

    pub(crate) fn replicated(&self) -> &Positions {
        &self.replicated
    }

    pub(crate) fn in_sync(&self) -> Vec<String> {
        self.confirmed.iter().map(|member| member.name.clone()).collect()
    }

    /// How many nodes of the set are there, and how many must be. A fixed set needs them all.
    pub(crate) fn strength(&self, now: Time) -> (usize, usize) {
        let available =
            self.confirmed.iter().filter(|member| self.is_available(now, member)).count();
        (
            available,
            if self.is_fixed { self.minimum.max(self.confirmed.len()) } else { self.minimum },
        )
    }

    /// Whether every follower that is connected holds all that is published, and is in the set.
    pub(crate) fn is_level(&self) -> bool {
        let is_level = |known: &Follower| {
            covers(&known.held, &self.published) && self.confirmed.contains(&known.member)
        };
        self.followers.values().filter(|known| known.connection.is_some()).all(is_level)
    }

    /// Each follower's name, whether it is connected, and how many blocks it lacks.
    pub(crate) fn lags(&self) -> impl Iterator<Item = (&str, bool, u64)> {
        self.followers.iter().map(|(name, known)| {
            let lags = self
                .published
                .iter()
                .map(|(partition, last)| last.saturating_sub(block(&known.held, partition)));
            (name.as_str(), known.connection.is_some(), lags.sum())
        })
    }
}
