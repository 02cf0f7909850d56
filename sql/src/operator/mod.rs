//! The operators that run both one-off and continuous queries.
//!
//! Rows flow between operators in [`Batch`]es, each row inserted or retracted. An update is a retraction
//! and then an insertion. A [`Graph`] runs its operators in *turns*. A continuous query has one for each
//! input block. A one-off query is fed a snapshot in several, and is then told that no more will come.
//!
//! An operator that holds rows back tells the commit time at which its wait ends. A job gives the graph a turn
//! without rows at that time, in its place among the blocks. So no operator reads a clock, and a replay agrees.

mod batch;
mod turn;
mod sieve;
mod budget;
mod graph;
mod clock;
mod float_sum;
mod median;
mod moments;
mod accumulator;
mod groups;
mod aggregate;
mod project;
mod sort;
mod upsert;
mod stamp;
mod hop;
mod session;
mod closed;
mod held;
mod join;
mod temporal;
mod asof;
mod within;
mod frame;
mod over_events;
mod over_rows;
mod custom;

use deltabus::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::accumulator::{Call, Fold};
pub(crate) use self::aggregate::{Aggregate, Window};
pub(crate) use self::asof::{AsofJoin, Nearest};
pub(crate) use self::batch::{Batch, Sign};
pub(crate) use self::budget::Budget;
pub(crate) use self::clock::{Clock, EventTime};
pub(crate) use self::closed::Closed;
pub use self::custom::{Input, Operators, Output};
pub(crate) use self::frame::{Bound, Over, WindowFunction};
pub(crate) use self::graph::{Graph, Step};
pub(crate) use self::hop::Hop;
pub(crate) use self::join::{Join, Matcher};
pub(crate) use self::moments::Statistic;
pub(crate) use self::over_events::OverEvents;
pub(crate) use self::over_rows::OverRows;
pub(crate) use self::project::Project;
pub(crate) use self::session::Session;
pub(crate) use self::sieve::Skipped;
pub(crate) use self::sort::Sort;
pub(crate) use self::stamp::Stamp;
pub(crate) use self::temporal::TemporalJoin;
pub(crate) use self::turn::Turn;
pub(crate) use self::upsert::Upsert;
pub(crate) use self::within::WithinJoin;
use crate::Result;
use crate::error::error;

/// What the planner learns of an operator only once it has planned those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Adjustment {
    /// Something waits for its windows to close, so they must even if no more events come.
    CloseWhenIdle,
    /// Nothing needs its rows to be events, so the join follows the table's changes.
    FollowTable,
    /// Only so many of each partition's first rows are read.
    KeepFirst(usize),
}

pub(crate) trait Operator: Send {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()>;

    /// Calls `read` with each column that it needs to give the `wanted` ones. The columns of a second
    /// input follow those of the first.
    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize));

    /// Fails if it would on this row of its only input, whatever it remembers.
    fn check(&self, _: &[Value]) -> Result<()> {
        Ok(())
    }

    /// For `EXPLAIN`.
    fn describe(&self) -> String;

    /// What it remembers between turns.
    fn state(&mut self) -> Option<&mut dyn State> {
        None
    }

    /// How many optional fields that starts with, which version 1 of the checkpoint lacked.
    fn added_fields(&self) -> usize {
        0
    }

    /// How many groups, rows or versions that is.
    fn remembered(&self) -> usize {
        0
    }

    /// The memory that all of it takes, unless each thing is much like a row of its input.
    fn bytes(&self) -> Option<usize> {
        None
    }

    /// How many rows it has dropped for coming too late.
    fn late(&self) -> u64 {
        self.clock().map_or(0, |clock| clock.late)
    }

    /// Its clock, if it goes by event time.
    fn clock(&self) -> Option<&Clock> {
        None
    }

    /// Whether it may ever hold rows back until they are due.
    fn waits(&self) -> bool {
        false
    }

    /// The commit time at which its first wait ends. After a turn that ends waits, it is later than that turn.
    fn due_ns(&self) -> Option<i64> {
        None
    }

    /// It ignores those that are for other operators.
    fn adjust(&mut self, _: Adjustment) {}

    /// Whether no more input can change its output.
    fn has_enough(&self) -> bool {
        false
    }
}

/// What a checkpoint holds of an operator. Its type is a stored format, under the checkpoint's version.
pub(crate) trait State {
    fn save(&self) -> Result<Vec<u8>>;
    fn restore(&mut self, bytes: &[u8]) -> Result<()>;
}

impl<T: Serialize + DeserializeOwned> State for T {
    fn save(&self) -> Result<Vec<u8>> {
        postcard::to_stdvec(self).map_err(|cause| error!("cannot write a checkpoint: {cause}"))
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        *self = postcard::from_bytes(bytes)
            .map_err(|cause| error!("cannot read the checkpoint: {cause}"))?;
        Ok(())
    }
}

/// Calls `read` with each of the first `width` columns that is wanted.
fn pass_through(wanted: &[bool], width: usize, read: &mut dyn FnMut(usize)) {
    (0..width).filter(|&column| wanted[column]).for_each(read);
}
