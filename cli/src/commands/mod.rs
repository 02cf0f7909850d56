//! One module for each command: its arguments, and what it prints.

pub(crate) mod book;
pub(crate) mod demo;
pub(crate) mod feed;
mod ladder;
pub(crate) mod status;
pub(crate) mod tail;
