//! Creating, stopping, restarting and dropping what a runner looks after.

mod partition;
mod control;
mod deployment;
mod connection;
mod connector;
mod remains;

pub(crate) use self::connection::{connection_named, create_connection, drop_connections};
pub(crate) use self::connector::{
    add_from_store, add_to_store, check_has_no_secret, create_connector, create_from_store,
};
pub(crate) use self::control::{
    check_is_unread, drop_named, drop_replaced, drop_writer_of, restart, skip, stop,
};
pub(crate) use self::deployment::Deployment;
pub(crate) use self::remains::finish_dropping;
pub use self::remains::remove_dropped;
