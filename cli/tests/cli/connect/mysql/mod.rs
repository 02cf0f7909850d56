//! Change capture from MariaDB. With `DELTABUS_MYSQL_BIN`, the same tests run against MySQL.

mod altering;
mod listening;
mod polling;
mod recovery;
mod setup;
mod several;
mod shop;
mod types;
mod unlogged;
