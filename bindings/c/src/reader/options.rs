//! How a reader attaches.

use std::ffi::c_char;

use deltabus::{ReaderOptions, Start, Timestamp};

use crate::argument::{array, optional_text, text};
use crate::bus::deltabus_position;
use crate::status::{Failure, Result};

/// A reader begins with the first block, and a replica after the newest snapshot.
pub const DELTABUS_START_DEFAULT: u32 = 0;
/// The reader begins with the first block.
pub const DELTABUS_START_BEGINNING: u32 = 1;
/// The reader begins with the oldest block that has not been pruned.
pub const DELTABUS_START_OLDEST: u32 = 2;
/// The reader begins with the next block to be published.
pub const DELTABUS_START_NOW: u32 = 3;
/// The reader begins with the block after `position`.
pub const DELTABUS_START_AFTER: u32 = 4;
/// The reader begins after the last block whose commit time is `time_ns` or earlier.
pub const DELTABUS_START_AS_OF: u32 = 5;

/// The reader sees a block once it is published.
pub const DELTABUS_SEE_PUBLISHED: u32 = 0;
/// The reader sees a block once it is durable.
pub const DELTABUS_SEE_DURABLE: u32 = 1;
/// The reader sees a block once it is replicated.
pub const DELTABUS_SEE_REPLICATED: u32 = 2;

/// How a reader or a replica attaches. Zeros are the defaults.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct deltabus_reader_options {
    /// A `DELTABUS_START_` constant. A replica begins with its tables as they were just then.
    pub start: u32,
    /// A `DELTABUS_SEE_` constant.
    pub see: u32,
    /// The position for `DELTABUS_START_AFTER`.
    pub position: deltabus_position,
    /// The time for `DELTABUS_START_AS_OF`, in UTC nanoseconds.
    pub time_ns: i64,
    /// The name that `deltabus status` shows.
    pub name: *const c_char,
    /// A name to store the reader's position under. `start` then applies only until one is stored.
    pub resume: *const c_char,
    /// The names of the tables to read. With none, all are read.
    pub tables: *const *const c_char,
    /// The number of `tables`.
    pub table_count: usize,
    /// The instruments whose rows to read. With none, all are read.
    pub instruments: *const u32,
    /// The number of `instruments`.
    pub instrument_count: usize,
    /// Makes the writer wait rather than lap the reader.
    pub gating: bool,
    /// Lets a replica's tables grow as needed, instead of reserving what the writer does.
    pub frugal: bool,
}

impl deltabus_reader_options {
    /// The pointers must keep the contract.
    pub(super) unsafe fn convert(self, partition: &str) -> Result<ReaderOptions> {
        let unknown =
            |value, kind| Failure::invalid(format!("{value} is not a DELTABUS_{kind}_ constant"));
        let options = ReaderOptions::default();
        let options = match self.start {
            DELTABUS_START_DEFAULT => options,
            DELTABUS_START_BEGINNING => options.start(Start::Beginning),
            DELTABUS_START_OLDEST => options.start(Start::Oldest),
            DELTABUS_START_NOW => options.start(Start::Now),
            DELTABUS_START_AFTER => options.start(Start::After(self.position.within(partition)?)),
            DELTABUS_START_AS_OF => options.as_of(Timestamp::from_nanos(self.time_ns)),
            other => return Err(unknown(other, "START")),
        };
        let mut options = match self.see {
            DELTABUS_SEE_PUBLISHED => options,
            DELTABUS_SEE_DURABLE => options.durable_only(),
            DELTABUS_SEE_REPLICATED => options.replicated_only(),
            other => return Err(unknown(other, "SEE")),
        };
        // SAFETY: the caller's promise.
        let (name, resume, tables, instruments) = unsafe {
            let tables = array(self.tables, self.table_count, "tables")?.iter();
            (
                optional_text(self.name, "name")?,
                optional_text(self.resume, "resume")?,
                tables.map(|&name| text(name, "tables")).collect::<Result<Vec<_>>>()?,
                array(self.instruments, self.instrument_count, "instruments")?,
            )
        };
        options = name.into_iter().fold(options, ReaderOptions::name);
        options = resume.into_iter().fold(options, ReaderOptions::resume);
        if !tables.is_empty() {
            options = options.tables(tables);
        }
        if !instruments.is_empty() {
            options = options.instruments(instruments.iter().copied());
        }
        if self.gating {
            options = options.gating();
        }
        Ok(if self.frugal { options.frugal() } else { options })
    }
}
