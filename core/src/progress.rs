//! Lets a caller watch, and stop, work that replays history.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::{Error, Position, Result};

/// How far a replay has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The last block that has been applied.
    pub position: Position,
    /// The number of the block that ends this part of the work.
    pub end: u64,
}

type Callback = dyn Fn(Progress) -> ControlFlow<()> + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Watch(Option<Arc<Callback>>);

impl Watch {
    pub(crate) fn new(watch: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(watch)))
    }

    pub(crate) fn report(&self, position: Position, end: u64) -> Result<()> {
        let stops =
            self.0.as_ref().is_some_and(|watch| watch(Progress { position, end }).is_break());
        if stops { Err(Error::Interrupted) } else { Ok(()) }
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
