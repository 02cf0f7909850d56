//! Keeps a bus a copy of one that is served.

mod copies;
mod session;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use deltabus::Bus;
use deltabus_journal::{Directory, FenceLock};
use deltabus_support::worker::{Stop, Worker, lock};

use self::copies::Copies;
use self::session::Session;
use crate::link::{self, Link};
use crate::membership::{Duty, Membership, Role};
use crate::{Error, NodeStatus, Options, Result};

const SHORTEST_REST: Duration = Duration::from_millis(5);

/// Keeps a bus a copy of a served one, until it is dropped or [promoted](crate::promote). It connects
/// again after any break. Local readers attach to the bus as usual, and local writers are refused.
///
/// ```
/// use deltabus::{Bus, Order, Side};
/// use deltabus_net::{Follower, Options, Server};
/// # let scratch = tempfile::tempdir()?;
/// # let (bus, copy) = (Bus::open(scratch.path().join("here"))?, Bus::open(scratch.path().join("there"))?);
///
/// let mut writer = bus.writer("desk")?;
/// let orders = writer.table::<Order>("orders")?;
/// writer.insert(orders, Order::new(7, 1, Side::BID, 100.into(), 5.into()))?;
/// let server = Server::start(&bus, "127.0.0.1:0", &Options::default())?;
///
/// // On another host.
/// let follower = Follower::start(&copy, &server.address().to_string(), &Options::default())?;
/// while !follower.is_caught_up() && !follower.has_stopped() {
///     std::thread::sleep(std::time::Duration::from_millis(1));
/// }
/// let mut replica = copy.replica("desk")?;
/// replica.catch_up()?;
/// let orders = replica.table::<Order>("orders")?;
/// assert_eq!(replica.rows(orders).len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Follower {
    worker: Worker<Result<()>>,
    standing: Arc<Mutex<Standing>>,
}

/// What the thread tells its owner.
#[derive(Clone, Debug, Default)]
struct Standing {
    is_connected: bool,
    is_caught_up: bool,
    last_error: Option<Error>,
}

/// What a follower's thread works with.
struct Context {
    directory: Directory,
    address: String,
    options: Options,
    /// Whether a node runs it. Then it never gives up, and is quick to stop.
    is_clustered: bool,
    standing: Arc<Mutex<Standing>>,
}

impl Follower {
    /// Follows the server at `HOST:PORT`. The bus is empty or an earlier copy of the same one. If it
    /// is an old leader, it drops the blocks that the new one lacks.
    pub fn start(bus: &Bus, address: &str, options: &Options) -> Result<Self> {
        Self::check(address, options)?;
        let (directory, duty) = options.take_bus(bus)?;
        if Membership::of(&directory)?.is_none() {
            if !directory.partitions()?.is_empty() {
                let path = bus.path().display();
                return Err(Error::Invalid(format!(
                    "the bus at {path} is a different bus, with partitions of its own; follow into a new directory"
                )));
            }
            Membership::change(&directory, |own| own.role = Role::Follower)?;
        }
        Self::spawn(directory, address, options, Some(duty))
    }

    /// Checks the address and the options, as [`start`](Self::start) does before it touches a bus.
    // For the command line, which makes no bus for a follower that cannot start.
    #[doc(hidden)]
    pub fn check(address: &str, options: &Options) -> Result<()> {
        match link::resolve(address) {
            // The name may have an address later.
            Err(Error::Network { .. }) => {}
            known => known?
                .into_iter()
                .try_for_each(|address| options.security.check_destination(address))?,
        }
        options.security.client().map(drop)
    }

    /// A node has the duty itself, and gives none.
    pub(crate) fn spawn(
        directory: Directory,
        address: &str,
        options: &Options,
        duty: Option<FenceLock>,
    ) -> Result<Self> {
        let (standing, is_clustered) = (Arc::<Mutex<Standing>>::default(), duty.is_none());
        let context = Context {
            directory,
            address: address.into(),
            options: options.clone(),
            is_clustered,
            standing: Arc::clone(&standing),
        };
        // The thread has the duty, so that a promotion need not wait for the owner to notice.
        let worker =
            deltabus::cores::spawn_worker("deltabus-follower", &options.cores, move |stop| {
                let _duty = duty;
                context.run(stop)
            })?;
        Ok(Self { worker, standing })
    }

    /// Whether it is connected to its leader.
    pub fn is_connected(&self) -> bool {
        lock(&self.standing).is_connected
    }

    /// Whether it has all that the leader had published when it last connected.
    pub fn is_caught_up(&self) -> bool {
        lock(&self.standing).is_caught_up
    }

    /// Why the last connection failed or broke, if one has.
    pub fn last_error(&self) -> Option<Error> {
        lock(&self.standing).last_error.clone()
    }

    /// Whether it has stopped by itself, because it was refused or promoted.
    pub fn has_stopped(&self) -> bool {
        self.worker.is_finished()
    }

    /// Stops with every block durable. It fails if it had been refused.
    pub fn close(self) -> Result<()> {
        self.worker.join()
    }
}

impl Context {
    fn run(&self, stop: &Stop) -> Result<()> {
        let (mut copies, mut rest, mut status) =
            (Copies::new(&self.directory, &self.options), SHORTEST_REST, None);
        let patience = Duration::from_millis(if self.is_clustered { 250 } else { 2_000 });
        while !self.should_stop(stop) {
            let started = Instant::now();
            let outcome = self.attempt(&mut copies, &mut status, patience, stop);
            lock(&self.standing).is_connected = false;
            let Err(error) = outcome else { break };
            if matches!(error, Error::Refused { .. } | Error::Invalid(_)) && !self.is_clustered {
                return copies.close().and(Err(error));
            } else if !matches!(error, Error::Network { .. }) {
                let _ = copies.close();
            }
            let before = lock(&self.standing).last_error.replace(error.clone());
            if before.is_none_or(|before| before.to_string() != error.to_string()) {
                self.options.tell(format!("warning: {error}; trying again"));
            }
            rest = if started.elapsed() > 4 * patience {
                SHORTEST_REST
            } else {
                (2 * rest).min(patience / 4)
            };
            stop.sleep(rest);
        }
        copies.close()
    }

    fn attempt(
        &self,
        copies: &mut Copies,
        status: &mut Option<NodeStatus>,
        patience: Duration,
        stop: &Stop,
    ) -> Result<()> {
        NodeStatus { name: self.name()?, ..NodeStatus::default() }.publish(&self.directory, status);
        // The files are read each time, so that certificates can be replaced. One may be half written.
        let tls = self.options.security.client().map_err(|error| Error::Network {
            peer: self.address.clone(),
            cause: error.to_string(),
        })?;
        Session::run(
            self,
            Link::connect(&self.address, &self.options.security, tls.as_ref(), patience)?,
            copies,
            status,
            stop,
        )
    }

    fn name(&self) -> Result<String> {
        Ok(self.options.member(&self.directory, &self.membership()?, self.options.acknowledge).name)
    }

    fn membership(&self) -> Result<Membership> {
        Membership::of(&self.directory)?
            .ok_or(Error::Invalid("the bus's file `membership` has gone".into()))
    }

    fn should_stop(&self, stop: &Stop) -> bool {
        stop.is_requested()
            || !self.is_clustered && Duty::Promoter.is_taken(&self.directory).unwrap_or(false)
    }
}
