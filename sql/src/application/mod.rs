//! Applications: continuous queries that run as one job.
//!
//! A definition is a row in the partition `sql`. Its job plans it again, reads each source partition
//! with one replica, and turns each input block into at most one block of the application's own
//! partition. That block has the outputs and the job's [`ledger`], so they never disagree.

mod blueprint;
mod compile;
mod control;
mod definition;
mod inputs;
mod job;
mod ledger;
mod lineage;
mod report;
mod run;
mod runner;
mod sink;
mod watch;

pub(crate) use self::blueprint::Blueprint;
pub(crate) use self::compile::Compiled;
pub(crate) use self::control::{
    check_is_unread, create, drop_named, drop_writer_of, restart, stop,
};
pub(crate) use self::definition::Definition;
pub use self::job::Job;
pub(crate) use self::report::report;
pub use self::runner::{Event, Runner};
