//! Real servers on loopback, for tests and benchmarks. `scripts/install-servers` installs them.
//!
//! Each has a scratch folder and a free port of its own, and is killed when it is dropped. Whatever goes
//! wrong is a panic.
#![forbid(unsafe_code)]

// Each module uses only those that are declared before it.
mod process;
mod certificates;
#[cfg(feature = "kafka")]
mod kafka_client;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
mod debezium;
mod mariadb;
mod postgres;
mod s3;

pub use certificates::Certificates;
#[cfg(feature = "kafka")]
pub use debezium::Debezium;
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
#[cfg(feature = "kafka")]
pub use kafka_client::{KafkaClient, KafkaProducer, KafkaRecord};
pub use mariadb::Mariadb;
pub use postgres::Postgres;
pub use process::{free_port, wait_until};
pub use s3::S3;
