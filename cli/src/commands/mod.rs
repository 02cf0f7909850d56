//! One module for each command: its arguments, and what it prints.

pub(crate) mod backup;
pub(crate) mod book;
pub(crate) mod config;
pub(crate) mod demo;
pub(crate) mod feed;
mod health;
mod ladder;
pub(crate) mod prune;
pub(crate) mod snapshot;
pub(crate) mod status;
pub(crate) mod tail;
pub(crate) mod verify;
