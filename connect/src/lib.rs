//! Sources and sinks: change capture from PostgreSQL, MySQL and MariaDB, Kafka in and out, and volumes.
//!
//! Give [`connectors`] to the `Session` that creates one and to the `Runner` that runs it. The cargo features
//! `postgres`, `mysql`, `kafka` and `volume` add them. `docs/sources-and-sinks.md` has the statements.
//! A [`Connector`] of your own adds another `'type'`.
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

// Each module uses only those that are declared before it.
mod error;
mod runtime;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "kafka", feature = "volume"))]
mod options;
#[cfg(any(feature = "postgres", feature = "volume"))]
mod tls;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "kafka"))]
mod open_ends;
mod left_out;
mod dialect;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod capture;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "mysql")]
mod mysql;
mod cdc;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "volume")]
mod volume;

pub use runtime::{
    Connector, Connectors, SinkBatch, SinkReader, SourceWriter, TaskContext, mentions_secret,
};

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
    Connectors::default().with("cdc", cdc::Cdc).with("kafka", kafka).with("volume", volumes)
}
