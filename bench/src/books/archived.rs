//! A writer of deltabus on a bus with an archive. Between trials it steps down to a standby, which
//! keeps its tables and has no background threads.

use anyhow::{Context, Result};
use deltabus::{Order, Standby, Table, Timestamp};

use super::ours::Input;
use super::{Book, Capacity, Depth, Level, OurBook, Varied};
use crate::method::ScratchBus;
use crate::tape::Step;

const SUSPENDED: &str = "the writer is suspended";

/// It has either a book or a standby.
pub struct Archived<'a, const PREFETCH: bool, const HOST_CLOCK: bool, const IN_BLOCK: bool> {
    bus: &'a ScratchBus,
    orders: Table<Order>,
    book: Option<Varied<PREFETCH, HOST_CLOCK, IN_BLOCK>>,
    standby: Option<Standby>,
}

impl<'a, const PREFETCH: bool, const HOST_CLOCK: bool, const IN_BLOCK: bool>
    Archived<'a, PREFETCH, HOST_CLOCK, IN_BLOCK>
{
    /// Declares the table, and leaves the writer suspended.
    pub fn open(bus: &'a ScratchBus, capacity: Capacity) -> Result<Self> {
        let OurBook { writer, orders } = OurBook::open(bus, capacity)?;
        Ok(Self { bus, orders, book: None, standby: Some(writer.step_down()?) })
    }
}

impl<const PREFETCH: bool, const HOST_CLOCK: bool, const IN_BLOCK: bool> Book
    for Archived<'_, PREFETCH, HOST_CLOCK, IN_BLOCK>
{
    type Input = Input;

    fn input(step: &Step) -> Input {
        OurBook::input(step)
    }

    fn apply(&mut self, input: &Input) -> Result<()> {
        self.book.as_mut().context(SUSPENDED)?.apply(input)
    }

    fn replay(&mut self, inputs: &[Input]) -> Result<()> {
        self.book.as_mut().context(SUSPENDED)?.replay(inputs)
    }

    fn resume(&mut self) -> Result<()> {
        let standby = self.standby.take().context("the writer is not suspended")?;
        let writer = standby.take_over(&self.bus.options, |_| ())?;
        self.book = Some(Varied(OurBook { writer, orders: self.orders }));
        Ok(())
    }

    fn suspend(&mut self) -> Result<()> {
        let Varied(OurBook { writer, .. }) = self.book.take().context(SUSPENDED)?;
        self.standby = Some(writer.step_down()?);
        // This bounds the disk that a run takes, and starts every trial just after a snapshot.
        self.bus.bus.prune(ScratchBus::PARTITION, Timestamp::from_nanos(i64::MAX))?;
        Ok(())
    }
}

impl<const PREFETCH: bool, const HOST_CLOCK: bool, const IN_BLOCK: bool> Depth
    for Archived<'_, PREFETCH, HOST_CLOCK, IN_BLOCK>
{
    fn levels(&self, instrument: u32) -> Result<Vec<Level>> {
        self.book.as_ref().context(SUSPENDED)?.levels(instrument)
    }
}
