//! Applications: continuous queries that run as one job.
//!
//! A definition is a row in the partition `sql`. Its job plans it again, reads each source partition
//! with one replica, and turns each input block into at most one block of the application's own
//! partition. That block has the outputs and the job's [`ledger`], so they never disagree.

mod blueprint;
mod compile;
mod create;
mod inputs;
mod job;
mod ledger;
mod lineage;
mod outlet;
mod run;

pub(crate) use self::blueprint::Blueprint;
pub(crate) use self::compile::Compiled;
pub(crate) use self::create::create;
pub use self::job::Job;
pub(crate) use self::job::SURVEY_INTERVAL;
