//! Ships a bus to its followers: a thread that accepts them, one for each, and one that keeps the
//! account. All read the journal as any reader that is not gating does, so none can slow a writer.

mod hub;
mod lane;
mod listener;
mod order;
mod session;
mod term;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use deltabus::Bus;
use deltabus_journal::{FenceLock, random_id};
use deltabus_support::worker::Worker;

pub(crate) use self::hub::Hub;
pub(crate) use self::listener::Listener;
pub(crate) use self::term::Term;
use crate::membership::{Membership, Role};
use crate::protocol::{Election, Member};
use crate::{Error, Options, Result};

/// How long the followers of the in-sync set have to connect before waits fail for lack of them.
const PATIENCE: Duration = Duration::from_secs(2);

/// Ships a bus to any followers that connect, until it is dropped. It needs no etcd: it is told its
/// [in-sync set](Options::in_sync).
///
/// ```
/// use deltabus_net::{NodeStatus, Options, Server};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = deltabus::Bus::open(scratch.path())?;
///
/// let options = Options::default().name("east").in_sync(["west"]);
/// let server = Server::start(&bus, "127.0.0.1:0", &options)?;
/// assert_ne!(server.address().port(), 0);
/// assert_eq!(NodeStatus::of(&bus)?.unwrap().in_sync, ["east", "west"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    _listener: Worker,
    accountant: Worker,
    _duty: FenceLock,
}

impl Server {
    /// Listens at `HOST:PORT`, or at a port on loopback. Writers may be in this process or in others.
    pub fn start(bus: &Bus, address: &str, options: &Options) -> Result<Self> {
        let (directory, duty) = options.take_bus(bus)?;
        if Membership::of(&directory)?.is_some_and(|own| own.role != Role::Primary) {
            let path = bus.path().display();
            return Err(Error::Invalid(format!(
                "the bus at {path} is a follower's copy or in a cluster; run `deltabus promote` on it to serve it"
            )));
        }
        let (listener, new_id) = (Listener::bind(address, options)?, random_id()?);
        let own = Membership::change(&directory, |own| {
            (own.bus, own.term) = (own.bus.or(Some(new_id)), own.term.max(1));
        })?;
        let (me, bus_id, address) =
            (hub::identity(&directory, options, &own), own.bus.unwrap_or(new_id), listener.address);
        let mut in_sync = vec![me.member.clone()];
        for name in &options.in_sync {
            if in_sync.iter().all(|member| member.name != *name) {
                in_sync.push(Member { name: name.clone(), incarnation: 0 });
            }
        }
        let election = Election::fixed(
            hub::settings(options, address.to_string(), PATIENCE),
            me,
            bus_id,
            in_sync,
        );
        let hub = Arc::new(Hub::new(directory, options, election));
        let mut term = Term::begin(&hub, own.term)?;
        let accountant = deltabus::cores::spawn_worker("deltabus-leader", &options.cores, {
            let hub = Arc::clone(&hub);
            move |stop| {
                while !stop.is_requested() {
                    term.survey(&hub);
                    hub.rest(term.rest());
                }
                term.survey(&hub);
            }
        })?;
        Ok(Self { address, _listener: listener.start(hub)?, accountant, _duty: duty })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.accountant.stop();
    }
}
