//! The real binary, with real pipes and signals.

mod errors;
mod fixture;
mod following;
mod kills;
mod printing;
mod storage;
mod upkeep;
