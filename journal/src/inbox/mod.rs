//! Inboxes: commands from any process to a partition's writer, and their replies.
//!
//! An inbox is shared memory that one client and one *service* have mapped. It has a ring of slots for commands
//! and one for replies, each twice as long as the [`WINDOW`]. A client numbers its commands from 1, and the
//! number gives the slot of a command and of its reply.
//!
//! - **Who writes.** The client alone writes commands, and the service alone writes replies. A slot's first word
//!   is a stamp with the number, which is stored last. Neither side has a cursor that the other reads.
//! - **Wrap-around.** A client sends command `n + WINDOW` only after it has taken reply `n`. So no slot is
//!   written while it is read. Numbers have 48 bits: 89 days at 36 million commands a second, for one name.
//! - **Trust.** The service copies a command out once and checks it against the stamp's checksum. It takes no
//!   length, index or number from the inbox. The memory is sealed against shrinking, so no access can fault.
//! - **Meeting.** The client makes the memory, and hands it over through a socket in the partition's folder. The
//!   end of that connection tells either side that the other has gone.
//! - **Succession.** The inbox belongs to the client, which hands it to the next service too. That learns from its
//!   own state which command was the last, writes the replies that the client may lack, and goes on.
//! - **Safety.** A client that has asked for durable or replicated replies takes only those up to a number in the
//!   inbox's header. A background thread of the service *releases* them.
//!
//! `slot` is the protocol, and `tests/loom.rs` checks it. `mapping` and `memory` put it in shared memory. `greeting`, `socket`
//! and `connection` are how the two sides meet. `link` is the client's thread, and `listener` and `releaser` are the service's.

mod slot;
mod mapping;
mod greeting;
mod memory;
mod socket;
mod connection;
mod link;
mod session;
mod releaser;
mod listener;

pub use self::connection::Connection;
pub use self::greeting::{Answer, Hello, Welcome};
pub use self::link::Link;
pub use self::listener::{Event, Listener};
pub use self::memory::{Doorbell, Inbox, ReplyHeader};
pub use self::session::Session;

/// How many commands a client may have in flight.
pub const WINDOW: u64 = 1 << 10;
/// The largest command or reply.
pub const MAX_MESSAGE_BYTES: usize = 4 << 10;
/// How many clients a service takes at once. Each costs it a file descriptor.
pub const MAX_CLIENTS: usize = 512;
/// The highest number that a command can have.
pub const MAX_SEQUENCE: u64 = u64::MAX >> slot::TAG_BITS;
