//! Automatic failover.

mod settings;
mod etcd;
mod standbys;
mod driver;

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use deltabus::{Bus, Wait, Waiter, Writer};
use deltabus_journal::{Directory, FenceLock, random_id};
use deltabus_support::worker::{Worker, lock};

use self::driver::DriverState;
use self::etcd::Etcd;
pub use self::settings::Cluster;
use self::standbys::Standbys;
use crate::context::NodeContext;
use crate::leader::Acceptor;
use crate::log::log;
use crate::membership::{BusRole, Membership};
use crate::protocol::Election;
use crate::report::Report;
use crate::{Error, Options, Replication, Result, promote};

/// One host's part in a cluster. It follows the leader, and takes over if that is lost. Writers open on
/// the bus only while it leads.
///
/// ```no_run
/// use std::time::Duration;
/// use deltabus_net::{Cluster, Event, Node, Options};
///
/// let bus = deltabus::Bus::open("desk")?;
/// let cluster = Cluster::new(["http://127.0.0.1:2379"], "127.0.0.1:7411").partitions(["orders"]);
/// let mut node = Node::start(&bus, &cluster, &Options::default().name("east"))?;
/// loop {
///     if let Some(Event::Leading(leadership)) = node.next_event(Duration::from_secs(1))? {
///         assert_eq!(leadership.writers[0].position().partition(), "orders");
///         while node.is_leading() {
///             // Write with `leadership.writers[0]`, and wait on `leadership.replication`.
///         }
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Dropping it gives up the lead at once. [`close`](Self::close) lets the followers catch up first.
#[derive(Debug)]
pub struct Node {
    bus: Bus,
    cluster: Cluster,
    address: SocketAddr,
    context: Arc<NodeContext>,
    state: Arc<DriverState>,
    standbys: Standbys,
    /// The term that the application has been told it leads in.
    announced_term: Option<u64>,
    /// The last term that the application has been told is over.
    announced_end: u64,
    /// The thread that takes on each role. It is None once it has been joined.
    roles: Option<Worker<Result<()>>>,
    _etcd: Worker,
    _acceptor: Worker,
    _application: Application,
    _lock: FenceLock,
}

/// A change of a node's role.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// The node leads.
    Leading(Box<Leadership>),
    /// The node has lost the lead. Drop its writers: it cannot follow until then. What they write from now on
    /// may be dropped, and within a second they refuse it. If it led too briefly to be told so, this comes alone.
    Deposed,
}

/// What a new leader gets.
#[derive(Debug)]
#[non_exhaustive]
pub struct Leadership {
    /// The new term. It is higher than any earlier leader's, so that outside systems can refuse those.
    pub term: u64,
    /// A writer for each of the [partitions](Cluster::partitions), over tables that were kept warm. Their
    /// last blocks may not be replicated yet.
    pub writers: Vec<Writer>,
    /// Tells when a block is safe.
    pub replication: Replication,
}

impl Node {
    /// Joins the cluster, or founds it if etcd has no record of it and this bus has not been in it.
    /// The options must have a name. A writable bus that never gets in is writable again once the node
    /// is dropped.
    ///
    /// # Errors
    /// [`Error::MemoryOnly`], [`Error::InUse`] or [`Error::HasWriter`] if the bus cannot join.
    /// [`Error::CannotListen`], [`Error::Unprotected`], [`Error::TlsFiles`] or [`Error::Invalid`] if the
    /// settings cannot be used. An etcd that cannot be reached is no error: the node keeps trying.
    pub fn start(bus: &Bus, cluster: &Cluster, options: &Options) -> Result<Self> {
        cluster.check()?;
        if options.name.is_none() || !options.in_sync.is_empty() {
            let cause = "a node of a cluster needs a name, and is told no in-sync set";
            return Err(Error::Invalid(cause.into()));
        }
        options.security.client()?;
        let etcd = Etcd::new(cluster, &options.security)?;
        let acceptor = Acceptor::bind(&cluster.listen, &options.security)?;
        let address = acceptor.address;
        if cluster.advertise.is_none() && address.ip().is_unspecified() {
            let cause = format!("others cannot connect to {address}; give an address to advertise");
            return Err(Error::Invalid(cause));
        }
        let (directory, lock) = options.lock_bus(bus)?;
        let application = Application(directory.clone());
        become_member(&directory)?;

        let me = options.stored_state(&directory)?;
        Report::idle(me.id.name.clone()).publish(&directory, &mut None);
        let advertised = cluster.advertise.clone().unwrap_or(address.to_string());
        let settings = options.election_settings(advertised, cluster.lease);
        let context =
            NodeContext::new(directory, options, Election::new(settings, me, random_id()?));
        let state = Arc::<DriverState>::default();
        let shared = Arc::clone(&state);
        let roles = context.spawn("deltabus-node", move |context, stop| {
            driver::run_roles(context, &shared, stop)
        })?;
        let shared = Arc::clone(&state);
        let etcd = context.spawn("deltabus-etcd", move |context, stop| {
            driver::run_etcd(context, &shared, etcd, stop);
        })?;
        Ok(Self {
            _acceptor: acceptor.start(&context)?,
            bus: bus.clone(),
            cluster: cluster.clone(),
            address,
            context,
            state,
            standbys: Standbys::default(),
            announced_term: None,
            announced_end: 0,
            roles: Some(roles),
            _etcd: etcd,
            _application: application,
            _lock: lock,
        })
    }

    /// The address that the node listens at.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits up to `timeout` for the node's role to change. The tables are kept warm meanwhile, on the
    /// calling thread, so call it again and again while the node does not lead.
    ///
    /// # Errors
    /// [`Error::Refused`] or [`Error::Split`] if the node does not fit the cluster, and [`Error::Stopped`]
    /// from then on. [`Error::Bus`] if a partition cannot be read or taken over.
    pub fn next_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let started = Instant::now();
        let mut waiter = Waiter::new(Wait::Sleep);
        loop {
            if self.roles.as_ref().is_none_or(Worker::is_finished) {
                self.stop()?;
                return Err(Error::Stopped);
            }
            let ended = *lock(&self.state.ended_term);
            if ended > self.announced_end && self.announced_term.is_none_or(|term| term <= ended) {
                self.announced_term = None;
                self.announced_end = ended;
                return Ok(Some(Event::Deposed));
            }
            let mut work = 0;
            if self.announced_term.is_none() {
                work = self.standbys.poll(&self.bus, &self.cluster)?;
                if let Some(leadership) = self.try_take_over()? {
                    return Ok(Some(Event::Leading(leadership.into())));
                }
            }
            if started.elapsed() >= timeout {
                return Ok(None);
            }
            waiter.after(work);
        }
    }

    fn try_take_over(&mut self) -> Result<Option<Leadership>> {
        let Some(term) = *lock(&self.state.leading_term) else {
            self.standbys.release();
            return Ok(None);
        };
        let Some(writers) = self.standbys.try_take_over(&self.cluster)? else { return Ok(None) };
        for position in writers.iter().map(Writer::position) {
            log!(
                self.context.options,
                info,
                "took over a partition",
                term = term,
                partition = position.partition(),
                position = position,
                cause = lock(&self.state.vacancy),
            );
        }
        self.announced_term = Some(term);
        self.announced_end = term - 1;
        let replication = Replication::in_term(self.context.directory.clone(), term);
        Ok(Some(Leadership { term, writers, replication }))
    }

    /// Whether the last [`Event::Leading`] still holds, as far as this node knows. It takes a lock.
    /// Only replication makes an action safe: a node that was paused can be wrong about this.
    pub fn is_leading(&self) -> bool {
        self.announced_term.is_some_and(|term| self.context.with_tracker(term, |_, _| ()).is_some())
    }

    /// Gives up the lead without waiting for the lease, once every connected follower has all that is
    /// published. Close the writers first. It tells whether the followers got there within a lease.
    ///
    /// # Errors
    /// [`Error::Bus`] if the bus's positions cannot be read.
    pub fn hand_over(&mut self) -> Result<bool> {
        let Some(term) = *lock(&self.state.leading_term) else { return Ok(true) };
        let published = promote::held(&self.context.directory)?;
        self.context.notify();
        let are_caught_up = self.wait_until(|| {
            let are_caught_up = self.context.with_tracker(term, |tracker, _| {
                *tracker.published() == published && tracker.are_all_caught_up()
            });
            // A node that has lost the lead meanwhile has nobody to wait for.
            are_caught_up.unwrap_or(true)
        });
        self.context.with_election(|election, now| election.resign(now, "it has handed over"));
        self.context.notify();
        Ok(are_caught_up)
    }

    /// [Hands over](Self::hand_over) if the node leads, and stops with every block durable. It tells
    /// whether the followers had caught up.
    ///
    /// # Errors
    /// [`Error::Bus`] if the bus fails, or [`Error::Refused`] if the node did not fit the cluster and
    /// [`next_event`](Self::next_event) has not said so.
    pub fn close(mut self) -> Result<bool> {
        let are_caught_up = self.hand_over()?;
        self.context.notify();
        self.stop().map(|()| are_caught_up)
    }

    fn stop(&mut self) -> Result<()> {
        self.roles.take().map_or(Ok(()), Worker::join)
    }

    /// Waits for up to a lease, and tells whether `condition` holds.
    fn wait_until(&self, condition: impl Fn() -> bool) -> bool {
        let started = Instant::now();
        while !condition() && started.elapsed() < self.cluster.lease {
            thread::sleep(Duration::from_millis(1));
        }
        condition()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.roles = None;
        self.wait_until(|| !self.context.with_election(|election, _| election.is_revoking()));
    }
}

/// Makes a bus writable again when it is dropped, if the bus was so before and has neither led nor followed.
#[derive(Debug)]
struct Application(Directory);

impl Drop for Application {
    fn drop(&mut self) {
        let is_founder =
            |own: Option<Membership>| own.is_some_and(|own| own.role == BusRole::Founder);
        if Membership::of(&self.0).is_ok_and(is_founder)
            && let Err(cause) = Membership::change(&self.0, |own| own.role = BusRole::Primary)
        {
            tracing::warn!(%cause, "the bus has not joined a cluster, and needs `deltabus promote` to be writable");
        }
    }
}

/// Fences the bus so that writers open only while its node leads, and recovers its partitions.
fn become_member(directory: &Directory) -> Result<()> {
    let partitions = directory.partitions()?;
    // The writers of a member have outlived its last node, and stop as after any loss of the lead.
    let is_member = Membership::of(directory)?.is_some_and(|own| own.role == BusRole::Member);
    if !is_member
        && let Some(written) = partitions.iter().find(|each| each.has_writer().unwrap_or(false))
    {
        return Err(Error::HasWriter { partition: written.name().to_string() });
    }
    // An empty bus takes the cluster's id later.
    let new_id = (!partitions.is_empty()).then_some(random_id()?);
    Membership::change(directory, |own| {
        own.bus = own.bus.or(new_id);
        own.role = match own.role {
            BusRole::Primary | BusRole::Founder => BusRole::Founder,
            BusRole::Follower | BusRole::Member => BusRole::Member,
        };
    })?;
    promote::recover(directory)
}
