//! The real binary, with real pipes and signals.

mod cluster;
mod connect;
mod errors;
#[path = "../../../net/tests/net/etcd.rs"]
mod etcd;
mod export;
mod fixture;
mod following;
mod kills;
mod namespaces;
mod printing;
mod run;
mod serving;
mod shell;
mod sql;
mod sql_processes;
mod storage;
mod upkeep;
