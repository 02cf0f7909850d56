//! The operators that run both one-off and continuous queries.
//!
//! Rows flow between operators in [`Batch`]es, each row inserted or retracted. An update is a retraction
//! and then an insertion. A [`Graph`] runs its operators in *turns*. A continuous query has one for each
//! input block. A one-off query is fed a snapshot in several, and is then told that no more will come.

mod batch;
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
mod tumble;
mod join;
mod temporal;
mod within;
mod custom;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::accumulator::{Call, Fold};
pub(crate) use self::aggregate::{Aggregate, Window};
pub(crate) use self::batch::{Batch, Sign};
pub(crate) use self::clock::{Clock, EventTime};
pub use self::custom::{Input, Operators, Output};
pub(crate) use self::graph::{Graph, Step};
pub(crate) use self::join::{Join, Matcher};
pub(crate) use self::moments::Statistic;
pub(crate) use self::project::Project;
pub(crate) use self::sort::Sort;
pub(crate) use self::temporal::TemporalJoin;
pub(crate) use self::tumble::Tumble;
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
}

impl Turn<'_> {
    /// Whether the operator's output must now be up to date.
    #[inline]
    pub(crate) fn must_emit(&self) -> bool {
        self.is_continuous || self.ended == [true; 2]
    }
}

pub(crate) trait Operator: Send {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()>;

    /// Calls `read` with each column that it needs to give the `wanted` ones. The columns of a second
    /// input follow those of the first.
    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize));

    /// For `EXPLAIN`.
    fn describe(&self) -> String;

    /// What it remembers between turns.
    fn state(&mut self) -> Option<&mut dyn State> {
        None
    }

    /// How many groups, rows or versions that is.
    fn remembered(&self) -> usize {
        0
    }

    /// How many rows it has dropped for coming too late.
    fn late(&self) -> u64 {
        0
    }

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
