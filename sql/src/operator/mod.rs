//! The operators that run both one-off and continuous queries.
//!
//! Rows flow between operators in [`Batch`]es, each row inserted or retracted. An update is a retraction
//! and then an insertion. A [`Graph`] runs its operators in *turns*. A continuous query has one for each
//! input block. A one-off query is fed a snapshot in several, and is then told that no more will come.
//!
//! An operator that holds rows back tells the commit time at which its wait ends. A job gives the graph a turn
//! without rows at that time, in its place among the blocks. So no operator reads a clock, and a replay agrees.

mod batch;
mod sieve;
mod graph;
mod clock;
mod held;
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
pub(crate) use self::upsert::Upsert;
pub(crate) use self::within::WithinJoin;
use crate::Result;
use crate::error::error;

/// What an operator is given.
#[derive(Clone, Copy)]
pub(crate) struct Turn<'a> {
    /// An operator with one input has it in both places.
    pub(crate) inputs: [&'a Batch; 2],
    /// Whether each input has ended, as only those of a one-off query do.
    pub(crate) ended: [bool; 2],
    /// The commit time of the block that the rows come from.
    pub(crate) time_ns: i64,
    pub(crate) is_continuous: bool,
    /// Whether the turn is no block's, and says that every block before its time has been taken.
    pub(crate) ends_waits: bool,
}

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

impl Turn<'_> {
    /// Whether the operator's output must now be up to date.
    #[inline]
    pub(crate) fn must_emit(&self) -> bool {
        self.is_continuous || self.ended == [true; 2]
    }

    /// Whether a wait that is due at this time is over.
    #[inline]
    fn has_reached(&self, due_ns: Option<i64>) -> bool {
        self.ends_waits && due_ns.is_some_and(|due_ns| due_ns <= self.time_ns)
    }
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

    /// How many rows it has dropped for coming too late.
    fn late(&self) -> u64 {
        0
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
