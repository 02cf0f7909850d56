//! Feeds through the public interface. Books are always read from a replica.

mod bookmarks;
mod capture;
mod databento;
mod days;
mod fixture;
mod itch;
mod live;
mod lobster;
mod oracle;
mod quotes;
mod real_data;
mod replay;
mod simulator;
mod stale;
mod tardis;
mod text;
mod times;
mod trades;
