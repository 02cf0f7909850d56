//! SQL for deltabus: tables, table streams, time travel and continuous queries.
//!
//! A [`Session`] runs statements. A [`Job`] keeps one application's relations current, and a
//! [`Runner`] those of every application on a bus, along with its sources and sinks, whose work a
//! [`Connector`] does. A [`Roster`] tells a monitor how they stand. `docs/sql.md` has the language.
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

mod application;
mod database;
mod definition;
mod error;
mod expr;
mod link;
mod operator;
mod outcome;
mod plan;
mod relation;
mod roster;
mod row_ids;
mod runner;
mod scan;
mod session;
mod shape;
mod statement;
mod syntax;
mod target;
mod value;
mod versioned;

pub use application::Job;
pub use error::{Error, Place, Result};
pub use link::{Connector, Connectors, Creation, Feed, Form, Link, Outbox, Parcel, Stop, Task};
pub use operator::{Input, Operators, Output};
pub use outcome::Outcome;
pub use roster::{Roster, Standing};
pub use runner::{Event, Runner};
pub use session::Session;
pub use syntax::{Script, Statement};
