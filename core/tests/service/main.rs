//! Services, their clients, their timers and their replays.

mod fixture;
#[path = "../core/scratch.rs"]
mod scratch;

mod commands;
mod guards;
mod kills;
mod replay;
mod takeovers;
mod timers;
