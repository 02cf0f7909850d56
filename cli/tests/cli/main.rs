//! The real binary, with real pipes and signals.

mod cluster;
mod completions;
mod connect;
#[path = "../../../feeds/tests/feeds/live/day.rs"]
mod day;
mod elections;
mod errors;
#[path = "../../../net/tests/net/etcd.rs"]
mod etcd;
mod export;
mod feeding;
mod fixture;
mod following;
mod host;
mod kills;
mod live;
mod log;
mod manual;
mod metrics;
mod namespaces;
mod nodes;
mod printing;
mod promotion;
mod pty;
mod refusals;
mod releases;
mod replication;
mod run;
mod serving;
mod shell;
mod sql;
mod sql_processes;
mod stalls;
mod storage;
mod top;
mod troubled;
mod upkeep;
