//! Statements and one-off queries, through a session.

mod copy;
mod differential;
mod fixture;
mod generator;
mod indexes;
mod join_order;
mod limits;
mod scripts;
mod sessions;
mod writers;
