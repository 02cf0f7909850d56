//! How a follower introduces itself, and takes on its leader's term.

use std::time::Duration;

use deltabus_support::worker::Stop;

use super::context::FollowerContext;
use crate::connection::{Connection, protocol_violation};
use crate::membership::{BusRole, Membership};
use crate::protocol::check_leader;
use crate::wire::{Hello, PeerMessage, Welcome};
use crate::{Acknowledge, Error, Result};

/// A leader that is silent for this long counts as gone.
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(2);

/// What a follower and its leader have told each other.
pub(super) struct Handshake {
    pub(super) name: String,
    /// The bus's membership as the hello had it.
    pub(super) membership: Membership,
    pub(super) welcome: Welcome,
}

/// Says hello, and makes the bus a copy of the leader's. It gives None if the worker is stopped first.
pub(super) fn run(
    context: &mut FollowerContext,
    connection: &mut Connection,
    stop: &Stop,
) -> Result<Option<Handshake>> {
    // Recovery may find that blocks were lost, and the leader must hear of it in the hello.
    if Membership::load(&context.directory)?.role != BusRole::Primary {
        context.copies.open_all()?;
    }
    let membership = Membership::load(&context.directory)?;
    let disk = context.options.node_id(&context.directory, &membership, Acknowledge::Disk);
    let ring = context.options.node_id(&context.directory, &membership, Acknowledge::Ring);
    connection.send(&PeerMessage::Hello(Hello {
        token: context.options.security.token_to_send(),
        name: disk.name.clone(),
        bus: membership.bus,
        incarnations: [disk.incarnation, ring.incarnation],
    }));
    let Some(welcome) = receive_welcome(connection, stop)? else { return Ok(None) };
    let is_empty = context.directory.partitions()?.is_empty();
    check_leader(&membership, is_empty, &welcome).map_err(|cause| connection.refused(cause))?;
    become_follower(context, membership.role, welcome)?;
    context.check_incarnation(&membership)?;
    connection.input.allow_large_frames();
    connection.is_established = true;
    Ok(Some(Handshake { name: disk.name, membership, welcome }))
}

fn receive_welcome(connection: &mut Connection, stop: &Stop) -> Result<Option<Welcome>> {
    while !stop.is_requested() {
        connection.flush()?;
        match connection.receive() {
            Ok(Some(PeerMessage::Welcome(welcome))) => return Ok(Some(welcome)),
            Ok(Some(PeerMessage::Refusal { is_final, cause })) => {
                return Err(if is_final {
                    connection.refused(cause)
                } else {
                    connection.broken(cause)
                });
            }
            Ok(Some(_)) => {
                return Err(protocol_violation(&connection.peer, "it did not answer the hello"));
            }
            Ok(None) => connection.check_heard_within(SILENCE_TIMEOUT)?,
            Err(Error::Network { cause, .. }) => {
                return Err(
                    connection.broken(format!("{cause}; do both sides use TLS, or neither?"))
                );
            }
            Err(error) => return Err(error),
        }
        connection.flush()?;
        connection.wait(TICK);
    }
    Ok(None)
}

/// Stores the leader's term, after which no older one is followed and no local writer opens.
fn become_follower(
    context: &mut FollowerContext,
    old_role: BusRole,
    leader: Welcome,
) -> Result<()> {
    let role = if context.is_clustered { BusRole::Member } else { BusRole::Follower };
    Membership::change(&context.directory, |own| own.role = role)?;
    if let Err(error) = context.copies.open_all() {
        Membership::change(&context.directory, |own| own.role = old_role)?;
        let was_writable = old_role == BusRole::Primary;
        return Err(if was_writable { Error::CannotDemote { cause: error.into() } } else { error });
    }
    Membership::change(&context.directory, |own| {
        own.bus = Some(leader.bus);
        own.term = leader.term;
    })?;
    Ok(())
}
