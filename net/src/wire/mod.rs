//! What a leader and its followers and clients send each other (see `docs/formats.md`). It does no input or output,
//! and trusts nothing.

mod frame;
mod lineage;
mod client;
mod message;
mod fragments;
#[cfg(test)]
mod tests;

pub(crate) use client::{ClientMessage, REPLY_HEADER_WORDS};
pub(crate) use fragments::{FragmentAssembler, Fragmenter};
pub(crate) use frame::{ReceiveBuffer, SendBuffer};
pub(crate) use lineage::{Lineage, MAX_PROMOTIONS, Promotion};
pub(crate) use message::{
    DataKind, EpochHistory, Heartbeat, Hello, OLDEST_VERSION, Origin, PartitionEnds, PeerMessage,
    Welcome,
};
