use std::time::Duration;

use deltabus::WriterOptions;

use crate::options::is_name;
use crate::{Error, Result, Security};

/// Where a [`Node`](crate::Node) finds its cluster, and where the others find it.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub(super) endpoints: Vec<String>,
    pub(super) listen: String,
    pub(super) advertise: Option<String>,
    pub(super) name: String,
    pub(super) lease: Duration,
    pub(super) etcd_security: Option<Security>,
    pub(super) partitions: Vec<String>,
    pub(super) writer: WriterOptions,
}

impl Cluster {
    /// etcd's endpoints, such as `https://etcd-1:2379`, and the address that this node listens at.
    pub fn new(
        endpoints: impl IntoIterator<Item = impl Into<String>>,
        listen: impl Into<String>,
    ) -> Self {
        Self {
            endpoints: endpoints.into_iter().map(Into::into).collect(),
            listen: listen.into(),
            advertise: None,
            name: "default".into(),
            lease: Duration::from_secs(2),
            etcd_security: None,
            partitions: Vec::new(),
            writer: WriterOptions::default(),
        }
    }

    /// The address that the others connect to. The default is the one that it listens at.
    pub fn advertise(self, address: impl Into<String>) -> Self {
        Self { advertise: Some(address.into()), ..self }
    }

    /// What the cluster is called in etcd, which may hold several. The default is `default`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// How long a silent leader keeps its place, and a lagging follower stays in sync. The default is
    /// 2 s, which is also the least that etcd grants with its own defaults.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// The authority and the client certificate for etcd. The default is the node's own.
    pub fn etcd_security(self, security: Security) -> Self {
        Self { etcd_security: Some(security), ..self }
    }

    /// The partitions whose tables are kept warm, and that a leader gets writers of.
    pub fn partitions(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { partitions: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// The options of those writers.
    pub fn writer(self, writer: WriterOptions) -> Self {
        Self { writer, ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        let cause = if self.endpoints.is_empty() {
            "a cluster needs an endpoint of etcd".into()
        } else if !is_name(&self.name) {
            format!("{:?} cannot name a cluster; use letters, digits, '_', '-' or '.'", self.name)
        } else if !(1..=3_600).contains(&self.lease.as_secs()) {
            "a lease lasts from a second to an hour".into()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(cause))
    }
}
