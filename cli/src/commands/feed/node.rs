//! `feed --cluster`: a hot standby whose bus is a node's. It writes whenever that node leads.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use deltabus::Bus;
use deltabus_net::{Event, Node};

use super::job::{Job, is_overtaken};
use crate::cluster::{self, ClusterFlags};
use crate::failure::Result;
use crate::network::{DEFAULT_ADDRESS, Network, Safety};
use crate::{output, signal};

#[derive(Debug, clap::Args)]
#[group(skip)]
// Other commands share these flags, and there they need no cluster.
#[command(group = clap::ArgGroup::new("node flags").multiple(true).requires("cluster").args([
    "node", "tls_cert", "tls_ca", "token_file", "command_token_file", "insecure", "min_in_sync", "ack",
]))]
pub(super) struct Args {
    #[command(flatten)]
    cluster: ClusterFlags,
    /// Where this node listens for its followers
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, requires = "cluster", help_heading = "Cluster")]
    listen: String,
    #[command(flatten)]
    safety: Safety,
    #[command(flatten)]
    network: Network,
}

/// Runs a job, and calls back many times a second.
pub(super) type Run<'a> =
    &'a mut dyn FnMut(&mut Job, &mut dyn FnMut() -> ControlFlow<()>) -> deltabus_feeds::Result<()>;

impl Args {
    pub(super) fn is_clustered(&self) -> bool {
        self.cluster.is_given()
    }

    /// Runs `job` until it has come to its end on a leader. It calls `start_over` after each failover
    /// that concerns this node, because the bus may then lack messages that `job` has already read.
    pub(super) fn feed(
        &self,
        bus: &Bus,
        job: &mut Job,
        start_over: impl Fn() -> Result<Job>,
        run: Run<'_>,
    ) -> Result {
        let options = self.safety.apply(self.network.options()?);
        let mut node = self.cluster.join(bus, &self.listen, &options)?;
        loop {
            let mut is_deposed = false;
            let mut failure = Ok(());
            let mut watch = || {
                match node.next_event(Duration::ZERO) {
                    Ok(event) => is_deposed |= matches!(event, Some(Event::Deposed)),
                    Err(error) => failure = failure.clone().and(Err(error)),
                }
                if is_deposed || failure.is_err() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            };
            let outcome = run(job, &mut watch);
            let _ = watch();
            failure?;
            let is_overtaken = outcome.as_ref().is_err_and(is_overtaken);
            if !is_overtaken {
                outcome?;
            }
            let has_news = job.summary().blocks > 0;
            if signal::received()
                || !is_deposed && !is_overtaken && (!has_news || self.replicate(bus, &node)?)
            {
                break;
            }
            *job = start_over()?;
        }
        cluster::leave(node)
    }

    /// Gives followers a few leases to take the last blocks, and tells whether the node still leads.
    fn replicate(&self, bus: &Bus, node: &Node) -> Result<bool> {
        let started = Instant::now();
        let partitions = bus.partitions()?;
        let is_safe = || {
            partitions.iter().all(|name| {
                bus.status(name).is_ok_and(|status| status.replicated >= status.published)
            })
        };
        signal::wait_until(|| {
            is_safe() || !node.is_leading() || started.elapsed() > 3 * self.cluster.lease
        });
        if node.is_leading() && !is_safe() {
            output::warn(
                "the last blocks are durable here and not replicated, because too few nodes are in sync",
            );
        }
        Ok(node.is_leading())
    }
}
