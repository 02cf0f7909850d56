//! A trading desk on deltabus. `docs/tutorial.md` is the tour, and `main.rs` runs its day.

// What a desk would write for itself.
pub mod rows;
pub mod manager;
pub mod session;
pub mod strategy;
pub mod trader;

// What stages a day, and checks it.
pub mod processes;
pub mod day;
pub mod audit;

use std::time::Duration;

/// The partition of `deltabus feed`.
pub const FEED: &str = "feed-0";
/// The order manager's partition.
pub const MANAGER: &str = "manager";
/// The feed numbers its instruments from 0, in this order.
pub const SYMBOLS: [&str; 3] = ["OAK", "ELM", "FIR"];
/// Only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
