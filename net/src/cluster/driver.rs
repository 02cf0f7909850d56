//! The two threads that connect a node's state machine to the world: one asks etcd, and one does
//! what the stance demands. Neither waits for the other, so a hanging etcd delays no stepping down.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deltabus_support::worker::{Stop, lock};

use super::etcd::Etcd;
use crate::leader::{Hub, Term};
use crate::membership::{Membership, Role};
use crate::protocol::{Request, Stance};
use crate::{Error, Follower, NodeStatus, Result, promote};

const TICK: Duration = Duration::from_millis(5);
const REST_AFTER_FAILURE: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(super) struct Shared {
    /// The term that the node leads in, from when writers can open, and the last that it has ended.
    pub(super) term: Mutex<Option<u64>>,
    pub(super) ended: Mutex<u64>,
    /// Whether the node leads or is connected to a leader. Relaxed: it only paces the reading.
    is_in_touch: AtomicBool,
    /// Why the node must stop, if what etcd holds is not for this build.
    refusal: Mutex<Option<Error>>,
}

pub(super) fn ask_etcd(hub: &Hub, shared: &Shared, mut etcd: Etcd, stop: &Stop) {
    let mut is_failing = false;
    while !stop.is_requested() {
        let (request, asked) = {
            let (mut election, now) = hub.election();
            (election.request(now, shared.is_in_touch.load(Ordering::Relaxed)), now)
        };
        let see = |seen| {
            let (mut election, now) = hub.election();
            election.see(now, seen);
        };
        let outcome = match request {
            None => {
                stop.sleep(TICK);
                continue;
            }
            Some(Request::Read) => etcd.read().map(see),
            Some(Request::Elect(revision, record)) => etcd.elect(revision, &record).map(see),
            Some(Request::Amend(revision, record)) => etcd.amend(revision, &record).map(see),
            Some(Request::Renew(lease)) => {
                etcd.renew(lease).map(|lives| hub.election().0.renewed(lease, asked, lives))
            }
            // If this fails, the lease runs out by itself.
            Some(Request::Revoke(lease)) => {
                let outcome = etcd.revoke(lease);
                hub.election().0.revoked();
                outcome
            }
        };
        hub.wake();
        match (&outcome, std::mem::replace(&mut is_failing, outcome.is_err())) {
            (Err(error @ Error::Refused { .. }), _) => *lock(&shared.refusal) = Some(error.clone()),
            (Err(error), false) => hub.options.tell(format!("warning: {error}; trying again")),
            (Ok(()), true) => hub.options.tell("etcd answers again"),
            _ => {}
        }
        if is_failing {
            stop.sleep(REST_AFTER_FAILURE);
        }
    }
}

/// What the node is doing.
enum Activity {
    Idle,
    Following(String, Follower),
    Leading(Term),
}

pub(super) fn act(hub: &Hub, shared: &Shared, stop: &Stop) -> Result<()> {
    let mut activity = Activity::Idle;
    let mut outcome = Ok(());
    while !stop.is_requested() {
        match step(hub, shared, &mut activity) {
            Ok(()) => {}
            Err(refusal @ Error::Refused { .. }) => {
                outcome = Err(refusal);
                break;
            }
            // A full disk may pass. Meanwhile another node is the better leader.
            Err(error) => {
                hub.options.tell(format!("warning: {error}; trying again"));
                let (mut election, now) = hub.election();
                election.resign(now);
                drop(election);
                let _ = end(hub, shared, &mut activity);
                stop.sleep(10 * REST_AFTER_FAILURE);
            }
        }
    }
    let (mut election, now) = hub.election();
    election.retire(now);
    drop(election);
    outcome.and(end(hub, shared, &mut activity))
}

fn step(hub: &Hub, shared: &Shared, activity: &mut Activity) -> Result<()> {
    if let Some(refusal) = lock(&shared.refusal).take() {
        return Err(refusal);
    }
    let stance = {
        let (mut election, now) = hub.election();
        election.stance(now)
    };
    let mut rest = 4 * TICK;
    match (stance, &mut *activity) {
        (Stance::Misplaced(cause), _) => {
            return Err(Error::Refused { peer: "the cluster".into(), cause });
        }
        (Stance::Leading { term, .. }, Activity::Leading(own)) if own.number == term => {
            own.survey(hub);
            rest = own.rest();
        }
        (Stance::Following { address }, Activity::Following(own, follower))
            if *own == address && !follower.has_stopped() =>
        {
            shared.is_in_touch.store(follower.is_connected(), Ordering::Relaxed);
            let me = hub.identity()?;
            hub.election().0.identify(me);
        }
        (Stance::Waiting, Activity::Idle) => {}
        (Stance::Fencing, Activity::Idle) => {
            promote::recover(&hub.directory)?;
            let (me, (mut election, _)) = (hub.identity()?, hub.election());
            election.identify(me);
            election.fenced();
        }
        (Stance::Following { address }, Activity::Idle) => {
            *activity = Activity::Following(
                address.clone(),
                Follower::spawn(hub.directory.clone(), &address, &hub.options, None)?,
            );
        }
        (Stance::Leading { bus, term }, Activity::Idle) => {
            Membership::change(&hub.directory, |own| {
                (own.bus, own.term, own.role) = (Some(bus), term, Role::Member);
            })?;
            *activity = Activity::Leading(Term::begin(hub, term)?);
            *lock(&shared.term) = Some(term);
            shared.is_in_touch.store(true, Ordering::Relaxed);
            hub.options.tell(format!("this node leads, in term {term}"));
        }
        _ => return end(hub, shared, activity),
    }
    hub.rest(rest);
    Ok(())
}

fn end(hub: &Hub, shared: &Shared, activity: &mut Activity) -> Result<()> {
    shared.is_in_touch.store(false, Ordering::Relaxed);
    match std::mem::replace(activity, Activity::Idle) {
        Activity::Idle => return Ok(()),
        Activity::Following(_, follower) => follower.close()?,
        Activity::Leading(term) => {
            *lock(&shared.term) = None;
            let number = term.number;
            // No writer can open from here on.
            drop(term);
            *lock(&shared.ended) = number;
            hub.options.tell(format!("this node no longer leads, after term {number}"));
        }
    }
    NodeStatus { name: hub.identity()?.member.name, ..NodeStatus::default() }
        .publish(&hub.directory, &mut None);
    Ok(())
}
