//! Sources and sinks: change capture from PostgreSQL, MySQL and MariaDB, Kafka in and out, and volumes.
//!
//! Give [`connectors`] to the `Session` that creates one and to the `Runner` that runs it. The cargo features
//! `postgres`, `mysql`, `kafka` and `volume` add them. `docs/sources-and-sinks.md` has the statements.
//!
//! ```
//! use deltabus_connect::connectors;
//! use deltabus_sql::{Operators, Runner, Session};
//! # let scratch = tempfile::tempdir()?;
//! # let bus = deltabus::Bus::open(scratch.path())?;
//!
//! let mut session = Session::new(&bus).with_connectors(connectors());
//! assert!(session.execute("SHOW SOURCES")?.rows().is_empty());
//!
//! let mut runner = Runner::new(&bus, Operators::default())?.with_connectors(connectors());
//! runner.poll(|event| println!("{event:?}"))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

#[cfg(any(feature = "postgres", feature = "mysql"))]
mod capture;
mod dialect;
#[cfg(feature = "kafka")]
mod kafka;
mod left_out;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "kafka", feature = "volume"))]
mod options;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "postgres", feature = "volume"))]
mod tls;
#[cfg(feature = "volume")]
mod volume;

use deltabus_sql::Connectors;

/// The note that `SHOW` lists as how far a source or a sink has got.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "kafka"))]
const POSITION: &str = "position";
/// What Debezium puts in an event for a large value that the log leaves out as unchanged.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "kafka"))]
const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// An error with a formatted message, which trying again would not mend.
macro_rules! error {
    ($($message:tt)*) => { deltabus_sql::Error::new(format!($($message)*)) };
}
pub(crate) use error;

/// Every connector. One that was left out of the build says which cargo feature adds it.
pub fn connectors() -> Connectors {
    #[cfg(feature = "volume")]
    let volumes = volume::Volumes;
    #[cfg(not(feature = "volume"))]
    let volumes = left_out::LeftOut::VOLUME;
    #[cfg(feature = "kafka")]
    let kafka = kafka::Kafka;
    #[cfg(not(feature = "kafka"))]
    let kafka = left_out::LeftOut::KAFKA;
    Connectors::default().with("cdc", dialect::ByUrl).with("kafka", kafka).with("volume", volumes)
}
