//! Feeds through the public interface. Books are always read from a replica.

mod databento;
mod fixture;
mod itch;
mod lobster;
mod real_data;
mod replay;
mod simulator;
