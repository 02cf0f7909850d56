//! What a leader and a follower send each other (see `docs/formats.md`). It does no input or output,
//! and trusts nothing.

mod fragments;
mod frame;
mod message;
#[cfg(test)]
mod tests;

pub(crate) use fragments::{Assembler, Packer};
pub(crate) use frame::{Inbox, Outbox};
pub(crate) use message::{Data, Hello, History, Message, Progress, VERSION, Welcome};
