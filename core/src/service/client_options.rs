use std::time::Duration;

use deltabus_journal::Safety;

use crate::Wait;

/// How a [`Client`](crate::Client) connects.
#[derive(Clone, Debug)]
pub struct ClientOptions {
    pub(super) name: Option<String>,
    pub(super) safety: Safety,
    pub(super) wait: Wait,
    pub(super) timeout: Duration,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            name: None,
            safety: Safety::Published,
            wait: Wait::Sleep,
            timeout: Duration::from_secs(10),
        }
    }
}

impl ClientOptions {
    /// Makes a named client. After a restart it learns which of its commands was the last to be handled, and can have
    /// their replies again. One client at a time has a name, which is spelled as a partition's is.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sees a reply only once its block is durable.
    pub fn durable(self) -> Self {
        Self { safety: Safety::Durable, ..self }
    }

    /// Sees a reply only once its block is replicated, so that no failover undoes it.
    pub fn replicated(self) -> Self {
        Self { safety: Safety::Replicated, ..self }
    }

    /// How it waits for a reply. By default it sleeps, and the service wakes it.
    pub fn wait(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    /// How long connecting waits for a service to take it. The default is 10 seconds.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}
