//! The push API: bytes in, blocks out, on the caller's thread and with no I/O.
//!
//! A protocol (`mold`, `soup`, `stream`) takes its framing off, and gives messages to the decoders that files use.
//! `sequenced` has what MoldUDP64 and SoupBinTCP share: the session, its sequence numbers, and snapshots. The
//! `publisher` journals each message together with the session's progress, which `live_tables` defines, so a new feed
//! on the same partition goes on at the very next one.

// Each module may use only those above it.
mod options;
mod statistics;
mod instruments;
mod staleness;
mod clock;
mod publisher;
mod feed;
mod stream;
mod sequenced;
mod glimpse;
mod recovery;
mod mold;
mod soup;

pub use feed::Feed;
pub use mold::MoldFeed;
pub use options::FeedOptions;
pub(crate) use sequenced::Sequenced;
pub use soup::SoupFeed;
pub use statistics::{Line, LineStatistics, Statistics};
pub use stream::{DbnFeed, ItchFeed};
