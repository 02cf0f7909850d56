use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use deltabus::Bus;
use deltabus_net::Server;

use crate::cluster::{self, ClusterFlags};
use crate::failure::Result;
use crate::network::{DEFAULT_ADDRESS, Network, Safety};
use crate::{output, signal};

/// Ship a bus to followers, or be its node in a cluster, until a signal
#[derive(Debug, clap::Args)]
#[command(after_help = "Example: deltabus serve desk --listen 127.0.0.1:7411 --in-sync backup\n\
    Example: deltabus serve desk --cluster http://127.0.0.1:2379 --node east")]
pub(crate) struct Args {
    /// The bus's directory, which a node creates if it is missing
    bus: PathBuf,
    /// HOST:PORT, or a port on loopback
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// The followers, by their --node, that must hold a block for it to be replicated
    #[arg(long, value_name = "NAMES", value_delimiter = ',', conflicts_with = "cluster")]
    in_sync: Vec<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    safety: Safety,
    #[command(flatten)]
    network: Network,
}

pub(crate) fn run(args: &Args) -> Result {
    signal::catch();
    let options = args.safety.apply(args.network.options()?).in_sync(&args.in_sync);
    let open = if args.cluster.is_given() { Bus::open } else { Bus::open_existing };
    let bus = open(&args.bus)?;
    signal::watch(&bus)?;
    if args.cluster.is_given() {
        let mut node = args.cluster.join(&bus, &args.listen, &options)?;
        // The writers are in other processes, and learn of the node's role from the bus.
        while !signal::received() {
            node.next_event(Duration::ZERO)?;
            thread::sleep(signal::POLL_INTERVAL);
        }
        return cluster::leave(node);
    }
    let server = Server::start(&bus, &args.listen, &options)?;
    output::note(format!("listening at {}", server.address()));
    signal::wait_until(|| false);
    Ok(())
}
