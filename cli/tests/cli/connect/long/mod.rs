//! What takes too long for `scripts/test`, or servers that only `scripts/test-long` installs.

mod debezium;
mod failover;
