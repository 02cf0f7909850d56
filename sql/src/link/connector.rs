//! What a kind of source or sink must do.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use deltabus::{Field, Timestamp, Value};

use super::{Feed, Link, Outbox};
use crate::Result;
use crate::error::fail;

/// What a connector has found out about a new link. Only a source has a use for all of it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Creation {
    /// The columns of its relation. With none, it has those that were [declared](Link::fields).
    pub fields: Vec<Field>,
    /// Whether that is an event stream, not a table.
    pub is_stream: bool,
    /// The rows that its table starts with.
    pub rows: Vec<Vec<Value>>,
    /// Whether it may [set records aside](Feed::set_aside).
    pub sets_aside: bool,
    /// What its user should know.
    pub warnings: Vec<String>,
    /// Stored with it, as the first values of its [notes](super::Task::note).
    pub notes: BTreeMap<String, String>,
}

/// Brings rows to the bus or takes them away, for the links of one `'type'`.
///
/// `receive` and `send` run on a thread of their own, until the task [is stopping](super::Task::is_stopping).
/// After a [transient](crate::Error::transient) error they are called again, with all that was not
/// committed undone. Any other error fails the link until it is restarted.
pub trait Connector: Send + Sync {
    /// Checks a new link against the outside, and sets up there what it needs.
    fn create(&self, link: &Link) -> Result<Creation>;

    /// Checks a link that is to replace another, before that is dropped. It sets nothing up.
    fn check(&self, _link: &Link) -> Result<()> {
        Ok(())
    }

    /// What a link uses outside that no other link of the bus may, such as a replication slot.
    fn claim(&self, _link: &Link) -> Option<String> {
        None
    }

    /// Does a source's work.
    fn receive(&self, link: &Link, _feed: &mut Feed) -> Result<()> {
        fail!("there is no source of the type {}", link.kind())
    }

    /// Does a sink's work.
    fn send(&self, link: &Link, _outbox: &mut Outbox) -> Result<()> {
        fail!("there is no sink of the type {}", link.kind())
    }

    /// Removes what `create` has set up. The link is dropped even if this fails, with a warning.
    fn remove(&self, _link: &Link) -> Result<()> {
        Ok(())
    }

    /// Whether its links take connections of this `TYPE`. If so, it also checks the options.
    fn takes_connection(&self, _kind: &str, _options: &BTreeMap<String, String>) -> Result<bool> {
        Ok(false)
    }

    /// A condition in SQL that holds for the rows of an external table which the outside gets from `time`
    /// on, or from now on. A table stream starts there, however far the source has got.
    fn rows_since(&self, link: &Link, _time: Option<Timestamp>) -> Result<String> {
        fail!("an external table of the type {} takes no table stream", link.kind())
    }
}

/// The connectors that a program has.
#[derive(Clone, Default)]
pub struct Connectors(BTreeMap<String, Arc<dyn Connector>>);

impl Connectors {
    /// Adds the one for `'type' = kind`.
    pub fn with(mut self, kind: &str, connector: impl Connector + 'static) -> Self {
        self.0.insert(kind.to_lowercase(), Arc::new(connector));
        self
    }

    pub(crate) fn of(&self, link: &Link) -> Result<Arc<dyn Connector>> {
        match self.0.get(link.kind()) {
            Some(connector) => Ok(Arc::clone(connector)),
            None if self.0.is_empty() => {
                fail!("{} needs a connector, and this program has none", link.name())
            }
            None => fail!(
                "the type '{}' is not supported; there is '{}'",
                link.kind(),
                self.0.keys().cloned().collect::<Vec<_>>().join("', '")
            ),
        }
    }

    /// The name of the one that takes such a connection.
    pub(super) fn for_connection(
        &self,
        kind: &str,
        options: &BTreeMap<String, String>,
    ) -> Result<String> {
        for (name, connector) in &self.0 {
            if connector.takes_connection(kind, options)? {
                return Ok(name.clone());
            }
        }
        fail!("a connection of the TYPE {kind} is not supported")
    }
}

impl fmt::Debug for Connectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}
