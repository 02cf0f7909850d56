//! Ships a bus to its followers: one thread accepts them, one serves each, and one stores what is
//! replicated. All read the journal as readers that are not gating, so none can slow a writer.

mod dependencies;
mod shipper;
mod gateway;
mod session;
mod acceptor;
mod writers;
mod term;

use std::net::SocketAddr;
use std::time::Duration;

use deltabus::Bus;
use deltabus_journal::{FenceLock, random_id};
use deltabus_support::worker::Worker;

pub(crate) use self::acceptor::Acceptor;
pub(crate) use self::term::LeaderTerm;
use crate::context::NodeContext;
use crate::membership::{BusRole, Membership};
use crate::protocol::{Contact, Election, NOTICE, NodeId};
use crate::{Error, Options, Result, standing};

/// How long the followers of the in-sync set have to connect before waits fail for lack of them.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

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
    _acceptor: Worker,
    term: Worker,
    _lock: FenceLock,
}

impl Server {
    /// Listens at `HOST:PORT`, or at a port on loopback. Writers may be in this process or in others.
    ///
    /// # Errors
    /// [`Error::MemoryOnly`], [`Error::InUse`] or [`Error::NotPromoted`] if the bus cannot be served.
    /// [`Error::CannotListen`], [`Error::Unprotected`] or [`Error::TlsFiles`] if the address cannot.
    pub fn start(bus: &Bus, address: &str, options: &Options) -> Result<Self> {
        let (directory, lock) = options.lock_bus(bus)?;
        if Membership::of(&directory)?.is_some_and(|own| own.role != BusRole::Primary) {
            return Err(Error::NotPromoted { path: bus.path().into() });
        }
        let acceptor = Acceptor::bind(address, &options.security)?;
        let address = acceptor.address;
        let mut bus_id = random_id()?;
        let own = Membership::change(&directory, |own| {
            bus_id = *own.bus.get_or_insert(bus_id);
            own.term = own.term.max(1);
        })?;

        let me = options.stored_state(&directory)?;
        let mut in_sync = vec![me.id.clone()];
        for name in &options.in_sync {
            if in_sync.iter().all(|member| member.name != *name) {
                in_sync.push(NodeId { name: name.clone(), incarnation: 0 });
            }
        }
        let settings = options.election_settings(address.to_string(), GRACE_PERIOD);
        let election = Election::fixed(settings, me, bus_id, in_sync);
        let context = NodeContext::new(directory, options, election);
        let earlier = standing::load(&context.directory, &own)?;
        let earlier = earlier.filter(|earlier| earlier.contact == Contact::Leading);
        let mut followers = Vec::new();
        if let Some(earlier) = &earlier {
            followers.extend(earlier.in_sync.iter().filter(|name| **name != earlier.name).cloned());
        }
        context
            .with_tracker(own.term, |tracker, now| tracker.give_notice(&followers, now + NOTICE));
        let mut term =
            LeaderTerm::begin(&context, own.term, earlier.map(|earlier| earlier.in_sync))?;
        let term = context.spawn("deltabus-leader", move |context, stop| {
            while !stop.is_requested() {
                term.update(context);
                context.wait_for_change(term.update_interval());
            }
            term.update(context);
        })?;
        Ok(Self { address, _acceptor: acceptor.start(&context)?, term, _lock: lock })
    }

    /// The address that the server listens at.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It winds down while the acceptor is joined.
        self.term.stop();
    }
}
