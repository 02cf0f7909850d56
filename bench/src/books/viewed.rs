//! A replica of deltabus that has a view.

use std::hint::black_box;

use anyhow::Result;
use deltabus::{Order, View};

use super::{Depth, Level, OurReplica, Replica, levels};
use crate::method::ScratchBus;

/// With `READ`, the view is loaded after every poll and a best bid is read from it. Without, nobody
/// ever looks at it.
pub struct Viewed<const READ: bool> {
    replica: OurReplica,
    view: View<Order>,
}

impl<const READ: bool> Viewed<READ> {
    pub fn attach(bus: &ScratchBus) -> Result<Self> {
        let mut replica = OurReplica::attach(bus)?;
        let view = replica.replica.view(replica.orders);
        Ok(Self { replica, view })
    }
}

impl<const READ: bool> Replica for Viewed<READ> {
    #[inline]
    fn poll(&mut self, each: impl FnMut()) -> Result<usize> {
        let applied = self.replica.poll(each)?;
        if READ {
            black_box(self.view.load().book(0).best_bid().map(|level| level.price()));
        }
        Ok(applied)
    }
}

impl<const READ: bool> Depth for Viewed<READ> {
    fn levels(&self, instrument: u32) -> Result<Vec<Level>> {
        if READ {
            levels(self.view.load().rows(self.replica.orders), instrument)
        } else {
            self.replica.levels(instrument)
        }
    }
}
