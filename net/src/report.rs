//! What a running node tells the other processes of its host.

use deltabus_journal::Directory;
use deltabus_support::codec::{Decoder, Encoder};

use crate::Result;

/// A follower, as its leader knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FollowerStatus {
    /// The follower's name.
    pub name: String,
    /// Whether the follower is connected.
    pub is_connected: bool,
    /// How many published blocks the follower does not hold, over all partitions.
    pub lag: u64,
}

/// The stored part of a [`NodeStatus`](crate::NodeStatus), which documents the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) name: String,
    pub(crate) leader: Option<String>,
    pub(crate) lag: u64,
    pub(crate) in_sync: Vec<String>,
    pub(crate) available: usize,
    pub(crate) needed: usize,
    pub(crate) followers: Vec<FollowerStatus>,
}

impl Report {
    /// The report of a running node that neither leads nor is connected to a leader.
    pub(crate) fn idle(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// Reads the last report, whether or not its node still runs.
    pub(crate) fn of(directory: &Directory) -> Result<Option<Self>> {
        Ok(directory.fence().report()?.and_then(|bytes| Self::decode(&mut Decoder::new(&bytes))))
    }

    /// Stores the report for other processes, unless it equals the `last` one. A failure is the
    /// disk's, which the journal reports.
    pub(crate) fn publish(self, directory: &Directory, last: &mut Option<Self>) {
        if last.as_ref() == Some(&self) {
            return;
        }
        let mut out = Encoder::default();
        out.bytes(self.name.as_bytes());
        out.bytes(self.leader.as_deref().unwrap_or_default().as_bytes());
        out.number(self.lag).number(self.available as u64).number(self.needed as u64);
        out.texts(&self.in_sync);
        out.number(self.followers.len() as u64);
        for FollowerStatus { name, is_connected, lag } in &self.followers {
            out.bytes(name.as_bytes()).number((*is_connected).into()).number(*lag);
        }
        *last = directory.fence().store_report(&out.finish()).ok().map(|()| self);
    }

    fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let follower = |input: &mut Decoder<'_>| {
            Some(FollowerStatus {
                name: input.text()?.into(),
                is_connected: input.flag()?,
                lag: input.number()?,
            })
        };
        Some(Self {
            name: input.text()?.into(),
            leader: Some(input.text()?.to_owned()).filter(|leader| !leader.is_empty()),
            lag: input.number()?,
            available: input.number()?,
            needed: input.number()?,
            in_sync: input.texts()?,
            followers: input.list(follower)?,
        })
    }
}
