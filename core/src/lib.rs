//! A lock-free, embedded event bus for trading.
//!
//! A [`Writer`] changes tables on its own thread. Each change becomes a delta in a shared-memory
//! journal, and a [`Replica`] in any thread or process replays it to hold the same tables.
//!
//! ```
//! use bytemuck::{Pod, Zeroable};
//! use deltabus::{Bus, Row};
//!
//! #[derive(Row, Clone, Copy, Pod, Zeroable)]
//! #[repr(C)]
//! struct Holding { #[row(key)] account: u64, quantity: i64 }
//!
//! # let scratch = tempfile::tempdir()?;
//! # let path = scratch.path().join("desk");
//! let bus = Bus::open(path)?;
//! let mut writer = bus.writer("risk")?;
//! let holdings = writer.table::<Holding>("holdings")?;
//! writer.upsert(holdings, Holding { account: 7, quantity: 100 })?;
//! writer.block(|b| {
//!     b.upsert(holdings, Holding { account: 7, quantity: 60 })?;
//!     b.upsert(holdings, Holding { account: 8, quantity: 40 })
//! })?;
//!
//! // In any thread or process:
//! let mut replica = bus.replica("risk")?;
//! let holdings = replica.table::<Holding>("holdings")?;
//! let view = replica.view(holdings);
//! replica.poll(|block| println!("{} deltas", block.deltas(holdings).count()))?;
//! assert_eq!(view.load().get(&7).map(|holding| holding.quantity), Some(60));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | to | see |
//! | --- | --- |
//! | define a row | [`Row`], or [`Schema`] and [`Dynamic`] at run time |
//! | change tables | [`Writer`], [`OpenBlock`], [`PinnedWriter`] |
//! | find rows by other fields than their key | [`Rows::index`], [`IndexSpec`] |
//! | take commands from other processes, set timers, and replay a day | [`Service`], [`Handler`], [`Client`], [`Bus::replay`] |
//! | keep books | [`Order`], [`PriceLevel`], [`Book`], [`Consolidated`] |
//! | follow deltas | [`Reader`], [`Block`], [`Delta`] |
//! | await blocks | `Reader::into_stream`, with the feature `async` |
//! | hold a copy of the tables | [`Replica`], [`ReplicaSet`] |
//! | read from other threads | [`View`], [`Quotes`], [`Replica::spawn`] |
//! | take what has changed, exactly once | [`TableStream`] |
//! | take over from a dead writer | [`Standby`] |
//! | go back in time | [`ReaderOptions::as_of`], [`Start`] |
//! | bind another language | [`raw`] |
//! | look after the archive | [`Config`], [`Bus::snapshot`], [`Bus::prune`], [`Bus::verify`] |

// The derive names this crate by its public name, here too.
extern crate self as deltabus;

// Each module uses only those above it. A module's own file says where it stands among its children.
mod sync;
mod error;
mod types;
mod schema;
mod entry;
mod storage;
mod row;
mod ladders;
mod handle;
mod by_id;
mod catalog;
mod table;
mod book;
mod delta;
pub mod cores;
mod progress;
mod reader;
mod snapshot;
mod replica;
mod waiting;
mod offset;
mod upkeep;
mod writer;
mod stream;
mod copy;
mod bus;
mod input_order;
mod service;
mod pinned;
pub mod raw;

pub use book::{Book, BookRow, Consolidated, ConsolidatedLevel, Level, Place};
pub use bus::{Bus, Damage, Digest, Repaired, TableReader, Verification};
pub use catalog::{StreamMode, TableInfo};
pub use copy::PartitionCopy;
pub use delta::{Delta, Operation};
pub use deltabus_derive::{Labels, Row};
pub use deltabus_journal::{
    Alarm, Config, Error as JournalError, Latency, MAX_BLOCK_BYTES, Notifier, OrphanRing,
    PartitionName, Position, ReaderStatus, Start, Status, Timestamp, Wait, Waitable, Waiter,
    WhenDiskFails, WhenFull, WriterState,
};
pub use deltabus_support::worker::{Stop, Worker};
pub use error::{Error, Result};
pub use handle::{EventStream, Table};
pub use input_order::{InputOrder, InputSpan};
pub use pinned::{Inbox, PinnedOptions, PinnedWriter, SendError, Shards};
pub use progress::Progress;
pub use reader::{Block, Reader, ReaderOptions};
#[cfg(feature = "async")]
pub use reader::{BlockStream, OwnedBlock};
pub use replica::{
    AppliedBlock, Condition, LevelChange, LevelChanges, Quote, Quotes, Replica, ReplicaSet,
    RunningReplica, Skipped, View, ViewGuard,
};
pub use row::{
    Dynamic, DynamicKey, Enum, FieldType, IndexKey, Labels, Order, OrderRow, PriceLevel, Record,
    Row, RowId, RowType, Side,
};
pub use schema::{Field, IndexSpec, Schema, Type};
pub use service::{
    Client, ClientOptions, Difference, Failure, Handler, Input, MAX_CLIENTS, MAX_COMMAND_BYTES,
    MAX_IN_FLIGHT, Outcome, Replayed, Reply, Sender, Service, Setup, Turn, Verdict,
};
pub use storage::PREFETCH_BATCH;
pub use stream::{Change, ChangeType, Changes, StreamOptions, TableStream, Until};
pub use table::{DynamicIndex, Index, IndexIter, Rows, TypedIndex};
pub use types::{Decimal, Flag, Nullable, Rounding, Text, Value, WideDecimal};
pub use upkeep::{EPOCH_FIELD, PruneOptions};
pub use writer::{
    BatchError, Edit, MAX_TIME_AHEAD, OpenBlock, Scope, Standby, TableOptions, Transaction,
    Upcoming, Writer, WriterOptions,
};

/// For the code that `#[derive(Row)]` writes. None of it is a promise.
#[doc(hidden)]
pub mod __private {
    pub use bytemuck::Zeroable;
}
