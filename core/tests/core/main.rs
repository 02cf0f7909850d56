//! Tables, blocks, books, replicas and views, through the public interface.

mod blocks;
mod books;
mod damage;
mod deltas;
mod dynamic;
mod fixture;
mod history;
mod levels;
mod listeners;
mod model;
mod pinned;
mod replicas;
mod schemas;
mod standby;
mod verify;
mod views;
