//! Copies of a bus on other hosts, and failover between them.
//!
//! A [`Server`] ships a bus's journal over TCP, and a [`Follower`] appends it to a bus of its own,
//! where local readers attach as usual. [`Replication`] tells a writer when a block is safe from the
//! loss of its host. [`promote`] makes a copy writable by hand, and a [`Node`] does all of it by
//! itself, with etcd to agree on the leader. [`connect`] sends commands to the leader from another host.
//! Connections, changes of role and failures are logged
//! through `tracing`.
//!
//! ```
//! use std::time::Duration;
//! use deltabus::{Bus, Order, Side};
//! use deltabus_net::{Follower, Options, Replication, Server, promote};
//! # let scratch = tempfile::tempdir()?;
//! # let here = scratch.path().join("here");
//! # let there = scratch.path().join("there");
//!
//! let bus = Bus::open(here)?;
//! let copy = Bus::open(there)?;
//! let server = Server::start(&bus, "127.0.0.1:0", &Options::default().in_sync(["backup"]))?;
//! let follower = Follower::start(&copy, &server.address().to_string(), &Options::default().name("backup"))?;
//!
//! let mut writer = bus.writer("desk")?;
//! let orders = writer.table::<Order>("orders")?;
//! let position = writer.insert(orders, Order::new(7, 1, Side::BID, 100.into(), 5.into()))?;
//! let replication = Replication::of(&bus)?;
//! replication.wait(position, Duration::from_secs(60))?;
//! assert_eq!(replication.block("desk")?, position.block());
//!
//! drop((writer, server));
//! promote(&copy)?;
//! follower.close()?;
//! assert_eq!(copy.writer("desk")?.rows(orders).len(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

// Each module uses only those above it.
mod risk;
mod error;
mod log;
mod local_peer;
mod security;
mod membership;
mod wire;
mod lineage;
mod report;
mod protocol;
mod standing;
mod status;
mod options;
mod connection;
mod relay;
mod client;
mod replication;
mod promote;
mod context;
mod leader;
mod follower;
mod cluster;

pub use client::connect;
pub use cluster::{Cluster, Event, Leadership, Node};
pub use connection::resolve;
pub use error::{Error, Result};
pub use follower::Follower;
pub use leader::Server;
pub use options::{Acknowledge, Options};
pub use promote::{force_promote, promote};
pub use replication::Replication;
pub use report::FollowerStatus;
pub use risk::PromotionRisk;
pub use security::Security;
pub use status::{NodeRole, NodeStatus};
