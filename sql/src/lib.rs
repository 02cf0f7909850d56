//! SQL for deltabus: tables, table streams, time travel and continuous queries.
//!
//! A [`Session`] runs statements. A [`Job`] keeps one application's relations current, and a
//! [`Runner`] those of every application on a bus, along with its sources and sinks, whose work a
//! [`ConnectorRuntime`] does. A [`Roster`] gives their states to a monitor. `docs/sql.md` has the language.
//!
//! ```
//! use deltabus::Bus;
//! use deltabus_sql::Session;
//! # let scratch = tempfile::tempdir()?;
//! # let path = scratch.path();
//!
//! let mut session = Session::new(&Bus::open(path)?);
//! let changes = session.execute(
//!     "CREATE TABLE limits (account INT PRIMARY KEY, amount DECIMAL(12, 2));
//!      CREATE TABLE STREAM audit ON TABLE limits WITH PROPERTIES ('TABLE_STREAM_MODE' = 'STANDARD');
//!      INSERT INTO limits VALUES (7, 100);
//!      UPDATE limits SET amount = 250 WHERE account = 7;
//!      SELECT __change_type, account FROM audit",
//! )?;
//! assert_eq!(changes.rows(), [["INSERT".into(), 7.into()]]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

// Each module uses only those that are declared before it.
mod error;
mod value;
mod expr;
mod operator;
mod syntax;
mod versioned;
mod outcome;
mod relation;
pub mod rows;
mod access;
mod tops;
mod scan;
mod definition;
mod connector;
mod database;
mod plan;
mod shape;
mod lifecycle;
mod application;
mod statement;
mod session;
mod runner;
mod roster;

pub use application::Job;
pub use connector::{Assignment, ConnectorRuntime, Creation};
pub use definition::{
    ConnectorConfig, ConnectorKind, ERROR_NOTE, POLLS_NOTE, POSITION_NOTE, REPEATED_TIME,
    SET_UP_NOTE,
};
pub use error::{Error, Result, ScriptLocation};
pub use lifecycle::remove_dropped;
pub use operator::{Input, Operators, Output};
pub use outcome::Outcome;
pub use roster::{Roster, RosterEntry};
pub use runner::{Event, Runner};
pub use session::Session;
pub use syntax::{Script, SourceTable, Statement};
