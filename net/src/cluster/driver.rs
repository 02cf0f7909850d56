//! The two threads that connect a node's election to the world: one asks etcd, and one takes on the
//! role that the election demands. Neither waits for the other, so a hanging etcd delays no stepping down.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deltabus_support::worker::{Stop, lock};

use super::etcd::Etcd;
use crate::context::NodeContext;
use crate::leader::LeaderTerm;
use crate::log::log;
use crate::membership::{BusRole, Membership};
use crate::protocol::{DesiredRole, Election, EtcdRequest};
use crate::{Error, Follower, NodeStatus, Result, promote};

const ETCD_TICK: Duration = Duration::from_millis(5);
const ETCD_BACKOFF: Duration = Duration::from_millis(50);
const ROLE_TICK: Duration = Duration::from_millis(20);
const ROLE_BACKOFF: Duration = Duration::from_millis(500);

/// What the two threads share with each other and with the application.
#[derive(Debug, Default)]
pub(super) struct DriverState {
    /// The term that the node leads in, from when writers can open.
    pub(super) leading_term: Mutex<Option<u64>>,
    /// The last term that the node has stopped leading in.
    pub(super) ended_term: Mutex<u64>,
    /// Whether the node leads or is connected to a leader. Relaxed: it only paces the reading of etcd.
    has_leader: AtomicBool,
    /// Why the node must stop, if what etcd holds is not for this build.
    refusal: Mutex<Option<Error>>,
}

/// Makes the election's requests of etcd, one at a time, and gives it the answers.
pub(super) fn run_etcd(context: &NodeContext, state: &DriverState, mut etcd: Etcd, stop: &Stop) {
    let observe = |observed| context.with_election(|election, now| election.observe(now, observed));
    let mut is_failing = false;
    while !stop.is_requested() {
        let has_leader = state.has_leader.load(Ordering::Relaxed);
        let due =
            context.with_election(|election, now| Some((election.request(now, has_leader)?, now)));
        let Some((request, asked_at)) = due else {
            stop.sleep(ETCD_TICK);
            continue;
        };
        let outcome = match request {
            EtcdRequest::Read => etcd.read().map(observe),
            EtcdRequest::Elect { revision, record } => etcd.elect(revision, &record).map(observe),
            EtcdRequest::Update { revision, record } => etcd.update(revision, &record).map(observe),
            EtcdRequest::Renew(lease) => etcd.renew(lease).map(|is_alive| {
                context.with_election(|election, _| election.renewed(lease, asked_at, is_alive));
            }),
            // If this fails, the lease runs out by itself.
            EtcdRequest::Revoke(lease) => {
                let outcome = etcd.revoke(lease);
                context.with_election(|election, _| election.revoked());
                outcome
            }
        };
        context.notify();
        match &outcome {
            Err(error @ Error::Refused { .. }) => *lock(&state.refusal) = Some(error.clone()),
            Err(error) if !is_failing => {
                log!(context.options, warn, "etcd has failed; trying again", cause = error);
            }
            Ok(()) if is_failing => log!(context.options, info, "etcd answers again"),
            _ => {}
        }
        is_failing = outcome.is_err();
        if is_failing {
            stop.sleep(ETCD_BACKOFF);
        }
    }
}

/// What the node is doing.
enum ActiveRole {
    Idle,
    Follower { address: String, follower: Follower },
    Leader(LeaderTerm),
}

/// Keeps the node in the role that the election demands, until it is stopped or refused.
pub(super) fn run_roles(context: &NodeContext, state: &DriverState, stop: &Stop) -> Result<()> {
    let mut active = ActiveRole::Idle;
    let mut outcome = Ok(());
    while outcome.is_ok() && !stop.is_requested() {
        match step(context, state, &mut active) {
            Ok(()) => {}
            Err(refusal @ Error::Refused { .. }) => outcome = Err(refusal),
            // A full disk may pass. Meanwhile another node is the better leader.
            Err(error) => {
                log!(context.options, warn, "this node has failed; trying again", cause = error);
                context.with_election(Election::resign);
                let _ = leave_role(context, state, &mut active);
                stop.sleep(ROLE_BACKOFF);
            }
        }
    }
    context.with_election(Election::retire);
    outcome.and(leave_role(context, state, &mut active))
}

fn step(context: &NodeContext, state: &DriverState, active: &mut ActiveRole) -> Result<()> {
    if let Some(refusal) = lock(&state.refusal).take() {
        return Err(refusal);
    }
    let mut timeout = ROLE_TICK;
    match (context.with_election(Election::desired_role), &mut *active) {
        (DesiredRole::Rejected(cause), _) => {
            return Err(Error::Refused { peer: "the cluster".into(), cause });
        }
        (DesiredRole::Leader { term, .. }, ActiveRole::Leader(own)) if own.number == term => {
            own.update(context);
            timeout = own.update_interval();
        }
        (DesiredRole::Follower { address: wanted }, ActiveRole::Follower { address, follower })
            if *address == wanted && !follower.has_stopped() =>
        {
            state.has_leader.store(follower.is_connected(), Ordering::Relaxed);
            let stored = context.stored_state()?;
            context.with_election(|election, _| election.set_stored_state(stored));
        }
        (DesiredRole::Idle, ActiveRole::Idle) => {}
        (DesiredRole::Fencing, ActiveRole::Idle) => {
            promote::recover(&context.directory)?;
            let stored = context.stored_state()?;
            context.with_election(|election, _| election.fenced(stored));
        }
        (DesiredRole::Follower { address }, ActiveRole::Idle) => {
            let follower =
                Follower::spawn(context.directory.clone(), &address, &context.options, None)?;
            *active = ActiveRole::Follower { address, follower };
        }
        (DesiredRole::Leader { bus, term }, ActiveRole::Idle) => {
            Membership::change(&context.directory, |own| {
                *own = Membership { bus: Some(bus), term, role: BusRole::Member, ..*own };
            })?;
            *active = ActiveRole::Leader(LeaderTerm::begin(context, term)?);
            *lock(&state.leading_term) = Some(term);
            state.has_leader.store(true, Ordering::Relaxed);
            log!(context.options, info, "this node leads", term = term);
        }
        _ => return leave_role(context, state, active),
    }
    context.wait_for_change(timeout);
    Ok(())
}

fn leave_role(context: &NodeContext, state: &DriverState, active: &mut ActiveRole) -> Result<()> {
    state.has_leader.store(false, Ordering::Relaxed);
    match std::mem::replace(active, ActiveRole::Idle) {
        ActiveRole::Idle => return Ok(()),
        ActiveRole::Follower { follower, .. } => follower.close()?,
        ActiveRole::Leader(term) => {
            *lock(&state.leading_term) = None;
            let number = term.number;
            // No writer can open from here on.
            drop(term);
            *lock(&state.ended_term) = number;
            log!(context.options, info, "this node no longer leads", term = number);
        }
    }
    NodeStatus::idle(context.stored_state()?.id.name).publish(&context.directory, &mut None);
    Ok(())
}
