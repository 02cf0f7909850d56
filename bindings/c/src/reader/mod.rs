//! Readers and replicas, which C holds through one kind of handle.

mod options;
mod poll;

use std::ffi::c_char;
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use deltabus::{AppliedBlock, Bus, Reader, Replica, WriterState};

pub use self::options::*;
use self::poll::Dispatcher;
pub use self::poll::*;
use crate::argument::{create, give, required, text};
use crate::bus::{deltabus_bus, deltabus_position};
use crate::layout::{deltabus_layout, resolve};
use crate::status::{Failure, Result, deltabus_status, guard};
use crate::table::deltabus_table;
use crate::turns::Turns;

/// Gives a partition's blocks whole, in order and once. As a replica, it also keeps their rows.
#[derive(Debug)]
pub struct deltabus_reader {
    /// The lifetime stands for that of one callback.
    pub(crate) turns: Turns<Following, AppliedBlock<'static>>,
    pub(crate) shelf: Shelf,
    bus: Bus,
}

#[derive(Debug)]
pub(crate) struct Following {
    source: Source,
    dispatcher: Dispatcher,
}

#[derive(Debug)]
enum Source {
    Reader(Box<Reader>),
    Replica(Box<Replica>),
}

/// Keeps a reader's tables for as long as it or a view of it lasts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shelf(Arc<Mutex<Vec<Arc<deltabus_table>>>>);

/// Whether a partition has a writer.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum deltabus_writer_state {
    /// None has opened the partition yet.
    DELTABUS_WRITER_ABSENT = 0,
    /// One holds it, running or paused.
    DELTABUS_WRITER_LIVE = 1,
    /// The last one closed it.
    DELTABUS_WRITER_CLOSED = 2,
    /// The last one died. What it published can still be read.
    DELTABUS_WRITER_DEAD = 3,
}

/// Runs the same code on a reader or a replica.
macro_rules! either {
    ($source:expr, |$reader:ident| $body:expr) => {
        match $source {
            Source::Reader($reader) => $body,
            Source::Replica($reader) => $body,
        }
    };
}

impl Shelf {
    /// What its tables know it by.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

#[cold]
fn keeps_no_rows() -> Failure {
    Failure::invalid("this reader keeps no rows; open it with deltabus_replica_open")
}

impl Following {
    #[inline]
    pub(crate) fn replica(&self) -> Result<&Replica> {
        match &self.source {
            Source::Replica(replica) => Ok(replica),
            Source::Reader(_) => Err(keeps_no_rows()),
        }
    }

    pub(crate) fn replica_mut(&mut self) -> Result<&mut Replica> {
        match &mut self.source {
            Source::Replica(replica) => Ok(replica),
            Source::Reader(_) => Err(keeps_no_rows()),
        }
    }
}

/// The body of an exported function that changes a reader, which must keep the contract.
#[inline(always)]
pub(crate) unsafe fn with_reader(
    reader: *mut deltabus_reader,
    work: impl FnOnce(&deltabus_reader, &mut Following) -> Result,
) -> deltabus_status {
    guard(|| {
        // SAFETY: the caller's promise. The reference is shared, since a callback may make another.
        let reader = required(unsafe { reader.as_ref() }, "reader")?;
        reader.turns.change(|following| work(reader, following))
    })
}

unsafe fn open(
    bus: Option<&deltabus_bus>,
    partition: *const c_char,
    options: Option<&deltabus_reader_options>,
    keeps_rows: bool,
) -> Result<deltabus_reader> {
    let bus = required(bus, "bus")?.0.clone();
    // SAFETY: the contract.
    let partition = unsafe { text(partition, "partition") }?;
    // SAFETY: the contract.
    let options = unsafe { options.copied().unwrap_or_default().convert(partition) }?;
    let source = match keeps_rows {
        true => Source::Replica(bus.replica_with(partition, &options)?.into()),
        false => Source::Reader(bus.reader(partition, &options)?.into()),
    };
    let turns = Turns::new(Following { source, dispatcher: Dispatcher::default() });
    Ok(deltabus_reader { turns, shelf: Shelf::default(), bus })
}

/// Attaches a reader that keeps no rows. It may come before any writer. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_reader_open(
    bus: Option<&deltabus_bus>,
    partition: *const c_char,
    options: Option<&deltabus_reader_options>,
    out: Option<&mut *mut deltabus_reader>,
) -> deltabus_status {
    // SAFETY: the contract.
    guard(|| create(out, || unsafe { open(bus, partition, options, false) }))
}

/// Attaches a replica: a reader that applies each block to its own copy of the tables and books.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_replica_open(
    bus: Option<&deltabus_bus>,
    partition: *const c_char,
    options: Option<&deltabus_reader_options>,
    out: Option<&mut *mut deltabus_reader>,
) -> deltabus_status {
    // SAFETY: the contract.
    guard(|| create(out, || unsafe { open(bus, partition, options, true) }))
}

/// Detaches and frees a reader. Its views stay as they are. It fails only from its own callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_reader_close(reader: *mut deltabus_reader) -> deltabus_status {
    guard(|| {
        // SAFETY: the contract.
        let Some(open) = (unsafe { reader.as_ref() }) else { return Ok(()) };
        // SAFETY: it came from `create`, and no call further up the stack has it.
        open.turns.check_unused().map(|()| drop(unsafe { Box::from_raw(reader) }))
    })
}

unsafe fn ask_for(
    reader: *mut deltabus_reader,
    name: *const c_char,
    layout: Option<&deltabus_layout>,
    out: Option<&mut *const deltabus_table>,
    is_event_stream: bool,
) -> deltabus_status {
    let work = |reader: &deltabus_reader, Following { source, dispatcher }: &mut Following| {
        let out = required(out, "out")?;
        *out = ptr::null();
        // SAFETY: the contract.
        let name = unsafe { text(name, "name") }?;
        let (position, own) = either!(&source, |source| (source.position(), source.tables()));
        let latest = reader.bus.tables(position.partition())?;
        let stored = latest.iter().chain(own).find(|table| table.name() == name).cloned();
        let stored = stored.as_ref().map(|table| table.schema());
        if stored.is_none() {
            // That the table is missing says more than any complaint about the layout would.
            either!(source, |source| source.dynamic_table(name))?;
        }
        // SAFETY: the contract.
        let resolved = unsafe { resolve(required(layout, "layout")?, name, stored) }?;
        let kept = !is_event_stream;
        let handle = either!(source, |source| source.raw_table(name, &resolved.schema, kept))?;
        let owner = reader.shelf.address();
        let table = Arc::new(deltabus_table::new(owner, name, handle, resolved, stored, !kept));
        *out = Arc::as_ptr(&table);
        dispatcher.add(Arc::clone(&table));
        reader.shelf.0.lock().unwrap_or_else(PoisonError::into_inner).push(table);
        Ok(())
    };
    // SAFETY: the contract.
    unsafe { with_reader(reader, work) }
}

/// Gives the table of this name, whose deltas polls then pass on; if it is asked for again, as the
/// latest struct. It is `DELTABUS_NOT_FOUND` until a writer has declared it.
///
/// Fields that the struct lacks are ignored, and those that a row lacks are zero or null. A field
/// that the table is yet to gain must be described in full, or a poll fails when it comes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_reader_table(
    reader: *mut deltabus_reader,
    name: *const c_char,
    layout: Option<&deltabus_layout>,
    out: Option<&mut *const deltabus_table>,
) -> deltabus_status {
    // SAFETY: the contract.
    unsafe { ask_for(reader, name, layout, out, false) }
}

/// The same for an event stream. Each event is an insert.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_reader_event_stream(
    reader: *mut deltabus_reader,
    name: *const c_char,
    layout: Option<&deltabus_layout>,
    out: Option<&mut *const deltabus_table>,
) -> deltabus_status {
    // SAFETY: the contract.
    unsafe { ask_for(reader, name, layout, out, true) }
}

/// The position of the last block that was read, and the number of the last that is published.
/// Either may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_reader_position(
    reader: *mut deltabus_reader,
    read: Option<&mut deltabus_position>,
    published: Option<&mut u64>,
) -> deltabus_status {
    let work = |_: &_, Following { source, .. }: &mut Following| {
        give(read, either!(&source, |source| source.position()).into());
        if let Some(published) = published {
            *published = either!(&source, |source| source.published())?;
        }
        Ok(())
    };
    // SAFETY: the contract.
    unsafe { with_reader(reader, work) }
}

/// Stores the position of a reader that resumes by name, durably.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_reader_store_position(
    reader: *mut deltabus_reader,
) -> deltabus_status {
    // SAFETY: the contract.
    unsafe {
        with_reader(reader, |_, own| Ok(either!(&own.source, |source| source.store_position())?))
    }
}

/// Whether the partition has a writer. This makes system calls, so ask when there is nothing to read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_reader_writer_state(
    reader: *mut deltabus_reader,
    out: Option<&mut deltabus_writer_state>,
) -> deltabus_status {
    use deltabus_writer_state::*;
    let work = |_: &_, Following { source, .. }: &mut Following| {
        *required(out, "out")? = match either!(source, |source| source.writer_state())? {
            WriterState::Live => DELTABUS_WRITER_LIVE,
            WriterState::Closed => DELTABUS_WRITER_CLOSED,
            WriterState::Dead => DELTABUS_WRITER_DEAD,
            _ => DELTABUS_WRITER_ABSENT,
        };
        Ok(())
    };
    // SAFETY: the contract.
    unsafe { with_reader(reader, work) }
}
