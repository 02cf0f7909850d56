//! Automatic failover.

mod driver;
mod etcd;
mod record;
mod settings;
mod warm;

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use deltabus::{Bus, Wait, Waiter, Writer};
use deltabus_journal::{FenceLock, random_id};
use deltabus_support::worker::{Worker, lock};

use self::driver::Shared;
use self::etcd::Etcd;
pub use self::settings::Cluster;
use self::warm::Warm;
use crate::leader::{Hub, Listener};
use crate::membership::{Membership, Role};
use crate::{Error, NodeStatus, Options, Replication, Result, promote};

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
    hub: Arc<Hub>,
    shared: Arc<Shared>,
    warm: Warm,
    /// The term that the application has been told it leads in.
    told: Option<u64>,
    /// The last term that it has been told is over.
    told_ended: u64,
    /// None once it has been joined.
    actor: Option<Worker<Result<()>>>,
    _threads: [Worker; 2],
    _duty: FenceLock,
}

/// A change of a node's role.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// The node leads.
    Leading(Box<Leadership>),
    /// It no longer does. Drop its writers: it cannot follow until then, and what they write from
    /// now on may be dropped. If it led too briefly to be told so, this comes alone.
    Deposed,
}

/// What a new leader gets.
#[derive(Debug)]
#[non_exhaustive]
pub struct Leadership {
    /// Higher than that of any earlier leader, so that outside systems can refuse those.
    pub term: u64,
    /// One for each of the [partitions](Cluster::partitions), over tables that were kept warm. Their
    /// last blocks may not be replicated yet.
    pub writers: Vec<Writer>,
    /// Tells when a block is safe.
    pub replication: Replication,
}

impl Node {
    /// Joins the cluster, or founds it if etcd has no record of it and this bus has not been in it.
    /// The options must have a name.
    pub fn start(bus: &Bus, cluster: &Cluster, options: &Options) -> Result<Self> {
        cluster.check()?;
        if !options.has_name() || !options.in_sync.is_empty() {
            return Err(Error::Invalid(
                "a node of a cluster needs a name, and is told no in-sync set".into(),
            ));
        }
        options.security.client()?;
        let (etcd, listener) =
            (Etcd::new(cluster, &options.security)?, Listener::bind(&cluster.listen, options)?);
        let address = listener.address;
        if cluster.advertise.is_none() && address.ip().is_unspecified() {
            return Err(Error::Invalid(format!(
                "others cannot connect to {address}; give an address to advertise"
            )));
        }
        let (directory, duty) = options.take_bus(bus)?;
        let (partitions, new_id) = (directory.partitions()?, random_id()?);
        if let Some(written) =
            partitions.iter().find(|partition| partition.has_writer().unwrap_or(false))
        {
            return Err(Error::Invalid(format!(
                "partition {} has a writer; stop it before the bus joins a cluster",
                written.name()
            )));
        }
        Membership::change(&directory, |own| {
            own.bus = own.bus.or((!partitions.is_empty()).then_some(new_id));
            own.role = if matches!(own.role, Role::Primary | Role::Founder) {
                Role::Founder
            } else {
                Role::Member
            };
        })?;
        promote::recover(&directory)?;
        let (own, advertised) = (
            Membership::change(&directory, |_| {})?,
            cluster.advertise.clone().unwrap_or(address.to_string()),
        );
        let (hub, shared) = (
            Arc::new(Hub::begin_election(directory, options, &own, advertised, cluster.lease)?),
            Arc::<Shared>::default(),
        );
        NodeStatus { name: hub.identity()?.member.name, ..NodeStatus::default() }
            .publish(&hub.directory, &mut None);
        let ([actor_hub, etcd_hub], [actor_shared, etcd_shared]) =
            ([(); 2].map(|()| Arc::clone(&hub)), [(); 2].map(|()| Arc::clone(&shared)));
        let actor = deltabus::cores::spawn_worker("deltabus-node", &options.cores, move |stop| {
            driver::act(&actor_hub, &actor_shared, stop)
        })?;
        let asker = deltabus::cores::spawn_worker("deltabus-etcd", &options.cores, move |stop| {
            driver::ask_etcd(&etcd_hub, &etcd_shared, etcd, stop);
        })?;
        let _threads = [asker, listener.start(Arc::clone(&hub))?];
        Ok(Self {
            bus: bus.clone(),
            cluster: cluster.clone(),
            address,
            hub,
            shared,
            warm: Warm::default(),
            told: None,
            told_ended: 0,
            actor: Some(actor),
            _threads,
            _duty: duty,
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits up to `timeout` for the node's role to change. The tables are kept warm meanwhile, on the
    /// calling thread, so call it again and again while the node does not lead.
    pub fn next_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let (started, mut waiter) = (Instant::now(), Waiter::new(Wait::Sleep));
        loop {
            if self.actor.as_ref().is_none_or(Worker::is_finished) {
                self.stop()?;
                return Err(Error::Invalid("the node has stopped".into()));
            }
            let ended = *lock(&self.shared.ended);
            if ended > self.told_ended && self.told.is_none_or(|term| term <= ended) {
                (self.told, self.told_ended) = (None, ended);
                return Ok(Some(Event::Deposed));
            }
            let mut work = 0;
            if self.told.is_none() {
                work = self.warm.poll(&self.bus, &self.cluster)?;
                if let Some(leadership) = self.try_leading()? {
                    return Ok(Some(Event::Leading(leadership.into())));
                }
            }
            if started.elapsed() >= timeout {
                return Ok(None);
            }
            waiter.after(work);
        }
    }

    fn try_leading(&mut self) -> Result<Option<Leadership>> {
        let Some(term) = *lock(&self.shared.term) else {
            self.warm.release();
            return Ok(None);
        };
        let Some(writers) = self.warm.try_take_over(&self.cluster)? else { return Ok(None) };
        (self.told, self.told_ended) = (Some(term), term - 1);
        Ok(Some(Leadership {
            term,
            writers,
            replication: Replication::in_term(self.hub.directory.clone(), term),
        }))
    }

    /// Whether the last [`Event::Leading`] still holds, as far as this node knows. It takes a lock.
    /// Only replication makes an action safe: a node that was paused can be wrong about this.
    pub fn is_leading(&self) -> bool {
        self.told.is_some_and(|term| self.hub.with_quorum(term, |_, _| ()).is_some())
    }

    /// Gives up the lead without waiting for the lease, once every connected follower has all that is
    /// published. Close the writers first. It tells whether the followers got there within a lease.
    pub fn hand_over(&mut self) -> Result<bool> {
        let Some(term) = *lock(&self.shared.term) else { return Ok(true) };
        let published = |partition: &deltabus_journal::Partition| {
            Ok((partition.name().to_string(), partition.positions().published()?))
        };
        let goal = self.hub.directory.partitions()?.iter().map(published).collect::<Result<_>>()?;
        let is_level = || {
            self.hub.with_quorum(term, |quorum, _| *quorum.published() == goal && quorum.is_level())
        };
        self.hub.wake();
        let is_level = self.wait_until(|| is_level() != Some(false));
        let (mut election, now) = self.hub.election();
        election.resign(now);
        drop(election);
        self.hub.wake();
        Ok(is_level)
    }

    /// [Hands over](Self::hand_over) if it leads, and stops with every block durable.
    pub fn close(mut self) -> Result<bool> {
        let is_level = self.hand_over()?;
        self.hub.wake();
        self.stop().map(|()| is_level)
    }

    fn stop(&mut self) -> Result<()> {
        self.actor.take().map_or(Ok(()), Worker::join)
    }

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
        self.actor = None;
        self.wait_until(|| !self.hub.election().0.is_resigning());
    }
}
