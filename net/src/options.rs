use std::fmt;
use std::sync::Arc;

use deltabus::{Bus, Wait};
use deltabus_journal::{Directory, FenceLock};

use crate::membership::{Duty, Membership};
use crate::protocol::Member;
use crate::{Error, Result, Security};

const MAX_NAME_BYTES: usize = 64;

/// When a node counts as holding a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acknowledge {
    /// Once it is durable there.
    #[default]
    Disk,
    /// Once it is in the ring there. That is faster, and lost if all nodes lose power together.
    Ring,
}

/// How a [`Server`](crate::Server), a [`Follower`](crate::Follower) or a [`Node`](crate::Node) runs.
#[derive(Clone)]
pub struct Options {
    name: Option<String>,
    pub(crate) security: Security,
    pub(crate) in_sync: Vec<String>,
    pub(crate) min_in_sync: usize,
    pub(crate) acknowledge: Acknowledge,
    pub(crate) wait: Wait,
    pub(crate) cores: Vec<usize>,
    log: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: None,
            security: Security::default(),
            in_sync: Vec::new(),
            min_in_sync: 2,
            acknowledge: Acknowledge::Disk,
            wait: Wait::Sleep,
            cores: Vec::new(),
            log: Arc::new(|_| {}),
        }
    }
}

impl Options {
    /// What this node is called. The default is made up, and stays the same for its bus.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// How connections are protected. The default allows loopback only.
    pub fn security(self, security: Security) -> Self {
        Self { security, ..self }
    }

    /// For a server: the followers that must hold a block for it to be replicated.
    pub fn in_sync(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { in_sync: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// The fewest nodes, leader included, that a replicated block is on. The default is two.
    pub fn min_in_sync(self, nodes: usize) -> Self {
        Self { min_in_sync: nodes.max(1), ..self }
    }

    /// For a leader: when a node holds a block. All nodes of a cluster must agree.
    pub fn acknowledge(self, acknowledge: Acknowledge) -> Self {
        Self { acknowledge, ..self }
    }

    /// How each connection's thread waits. The default, [`Wait::Sleep`], adds up to 3 ms on the
    /// leader after an idle spell.
    pub fn wait(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    /// The cores of its threads. The default is all of the process's, less those of pinned threads.
    pub fn cores(self, cores: impl IntoIterator<Item = usize>) -> Self {
        Self { cores: cores.into_iter().collect(), ..self }
    }

    /// Takes a line whenever something happens that an operator would want to know.
    pub fn log(self, log: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { log: Arc::new(log), ..self }
    }

    pub(crate) fn tell(&self, line: impl AsRef<str>) {
        (self.log)(line.as_ref());
    }

    /// Checks the options, and becomes the one process that does the networking of `bus`.
    pub(crate) fn take_bus(&self, bus: &Bus) -> Result<(Directory, FenceLock)> {
        if let Some(name) = self.name.iter().chain(&self.in_sync).find(|name| !is_name(name)) {
            return Err(Error::Invalid(format!(
                "{name:?} cannot name a node; use 1 to {MAX_NAME_BYTES} letters, digits, '_', '-' or '.'"
            )));
        }
        let (directory, path) = (Directory::open_existing(bus.path())?, bus.path().display());
        if !directory.config().archive {
            return Err(Error::Invalid(format!(
                "the bus at {path} is memory-only, and only a bus with an archive can be copied"
            )));
        }
        let busy = || {
            Error::Invalid(format!(
                "another process serves the bus at {path}, follows into it or is its node; stop that first"
            ))
        };
        let duty = Duty::Node.try_take(&directory)?.ok_or_else(busy)?;
        Ok((directory, duty))
    }

    /// This node as others know it. A copy of its directory is another.
    pub(crate) fn member(
        &self,
        directory: &Directory,
        membership: &Membership,
        acknowledge: Acknowledge,
    ) -> Member {
        let inode =
            directory.path().metadata().map_or(0, |m| std::os::unix::fs::MetadataExt::ino(&m));
        let id = if acknowledge == Acknowledge::Ring {
            membership.published_id
        } else {
            membership.durable_id
        };
        let made_up = || format!("node-{:06x}", (membership.durable_id ^ inode) & 0xff_ffff);
        Member { name: self.name.clone().unwrap_or_else(made_up), incarnation: id ^ inode }
    }

    pub(crate) fn has_name(&self) -> bool {
        self.name.is_some()
    }
}

pub(crate) fn is_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed)
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("name", &self.name).finish_non_exhaustive()
    }
}
