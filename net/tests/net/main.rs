//! Followers and failover, over real sockets and with a real etcd.

mod cluster;
mod etcd;
mod failover;
mod fixture;
mod following;
mod gateway;
mod dependencies;
mod security;
