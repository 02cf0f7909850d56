//! Sources and sinks, against real servers. Each part needs its cargo feature.

#[cfg(any(feature = "postgres", feature = "mysql", feature = "kafka", feature = "volume"))]
#[allow(dead_code, reason = "a build with only some of the features uses only some of it")]
mod desk;
#[cfg(feature = "mysql")]
mod mysql;
