//! Applications, through sessions and jobs as a program uses them.

mod backfill;
mod books;
mod closures;
mod control;
mod definitions;
mod dialects;
mod equivalence;
mod event_time;
mod fixture;
mod groups;
mod join_order;
mod lineage;
mod manual;
mod model;
mod outputs;
mod pipelines;
mod recovery;
mod repair;
mod sources;
mod statistics;
mod timing;
mod waiting;
