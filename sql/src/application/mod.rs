//! Applications: continuous queries that run as one job.
//!
//! A definition is a row in the partition `sql`. Its job plans it again, reads each input partition
//! with one replica, and turns each input block, and each end of a wait, into at most one block of the application's own
//! partition. That block has the outputs and the job's [`checkpoint`] tables, so they never disagree.

mod spec;
mod lineage;
mod progress;
mod inputs;
mod merge;
mod compile;
mod create;
mod alter;
mod checkpoint;
mod output;
mod skip;
mod run;
mod rebuild;
mod start;
mod job;

pub(crate) use self::alter::alter;
pub(crate) use self::compile::Compiled;
pub(crate) use self::create::create;
pub(crate) use self::job::HOUSEKEEPING_INTERVAL;
pub use self::job::Job;
pub(crate) use self::spec::ApplicationSpec;
