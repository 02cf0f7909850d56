//! The flags that make a command a node of a cluster.

use std::path::PathBuf;
use std::time::Duration;

use deltabus::Bus;
use deltabus_net::{Cluster, Node, Options, Security};

use crate::failure::Result;
use crate::output;
use crate::units::parse_duration;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterFlags {
    /// Be a node of the cluster whose etcd is here; the bus is written only while this node leads
    #[arg(long, value_name = "ENDPOINTS", value_delimiter = ',', requires = "node")]
    cluster: Vec<String>,
    /// Where the others connect to this node [default: where it listens]
    #[arg(long, value_name = "ADDR", requires = "cluster")]
    advertise: Option<String>,
    /// What the cluster is called in etcd
    #[arg(long, value_name = "NAME", default_value = "default", requires = "cluster")]
    cluster_name: String,
    /// How long a silent leader stays the leader
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration, requires = "cluster")]
    pub(crate) lease: Duration,
    /// The authority of etcd's certificate [default: --tls-ca, with this node's certificate]
    #[arg(long, value_name = "FILE", requires = "cluster")]
    etcd_ca: Option<PathBuf>,
    /// The client certificate for etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// The private key of --etcd-cert
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
}

impl ClusterFlags {
    pub(crate) fn is_given(&self) -> bool {
        !self.cluster.is_empty()
    }

    pub(crate) fn join(&self, bus: &Bus, listen: &str, options: &Options) -> Result<Node> {
        let mut cluster =
            Cluster::new(&self.cluster, listen).name(&self.cluster_name).lease(self.lease);
        cluster = self.advertise.iter().fold(cluster, Cluster::advertise);
        if let Some(authority) = &self.etcd_ca {
            let identity = self.etcd_cert.iter().zip(&self.etcd_key);
            cluster = cluster.etcd_security(
                identity.fold(Security::default().authority(authority), |own, (chain, key)| {
                    own.certificate(chain, key)
                }),
            );
        }
        let node = Node::start(bus, &cluster, options)?;
        output::note(format!("listening at {}", node.address()));
        Ok(node)
    }
}

/// Hands over the lead, if the node has it.
pub(crate) fn leave(node: Node) -> Result {
    if !node.close()? {
        output::warn("a follower had not caught up when this node left");
    }
    Ok(())
}
