//! A table, paired with the C struct that stands for its rows.

use std::ffi::c_void;

use deltabus::raw::{BookKind, Raw};
use deltabus::{Field, Order, PriceLevel, Row, Schema, Table};

use crate::argument::array;
use crate::layout::{Mapping, Resolved};
use crate::status::{Failure, Result};

#[derive(Debug)]
#[allow(unreachable_pub, reason = "it is the target of a public `Deref`")]
pub struct Binding {
    /// The address of the writer or reader that the table belongs to.
    pub(crate) owner: usize,
    pub(crate) handle: Table<Raw>,
    pub(crate) name: String,
    pub(crate) mapping: Mapping,
    pub(crate) is_event_stream: bool,
    pub(crate) has_key: bool,
    /// The size of the struct, or of a row id.
    pub(crate) key_size: usize,
    pub(crate) book: BookKind,
}

/// The rule by which core gives a table books.
fn book_of(fields: &[Field]) -> BookKind {
    let extends = |start: Vec<Field>| {
        fields.strip_prefix(&start[..]).is_some_and(|own| !own.iter().any(Field::is_key))
    };
    match (extends(Order::fields()), extends(PriceLevel::fields())) {
        (true, _) => BookKind::Orders,
        (_, true) => BookKind::Levels,
        _ => BookKind::None,
    }
}

impl Binding {
    pub(crate) fn new(
        owner: usize,
        name: &str,
        handle: Table<Raw>,
        Resolved { schema, mapping }: Resolved,
        stored: Option<&Schema>,
        is_event_stream: bool,
    ) -> Self {
        let widest = stored.filter(|stored| stored.fields().len() > schema.fields().len());
        let book = book_of(widest.unwrap_or(&schema).fields());
        let book = if is_event_stream { BookKind::None } else { book };
        let has_key = schema.fields().iter().any(Field::is_key);
        Self {
            key_size: if has_key { mapping.size } else { size_of::<u64>() },
            name: name.into(),
            owner,
            handle,
            mapping,
            is_event_stream,
            has_key,
            book,
        }
    }

    #[inline]
    pub(crate) fn check_owner(&self, owner: usize) -> Result {
        if self.owner == owner {
            return Ok(());
        }
        Err(self.refuse("came from another writer or reader"))
    }

    #[inline]
    pub(crate) fn check_kind(&self, is_event_stream: bool) -> Result {
        match (self.is_event_stream, is_event_stream) {
            (true, false) => Err(self.refuse("is an event stream, not a table")),
            (false, true) => Err(self.refuse("is a table, not an event stream")),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn check_size(&self, what: &str, given: usize, expected: usize) -> Result {
        if given == expected {
            return Ok(());
        }
        Err(self.refuse(&format!("takes a {what} of {expected} bytes, not of {given}")))
    }

    #[inline]
    pub(crate) fn check_books(&self) -> Result {
        if self.book != BookKind::None {
            return Ok(());
        }
        Err(self.refuse("has no books: its rows are neither orders nor price levels"))
    }

    #[cold]
    pub(crate) fn refuse(&self, cause: &str) -> Failure {
        Failure::invalid(format!("{} {cause}", self.name))
    }

    /// `row` must keep the contract.
    #[inline]
    pub(crate) unsafe fn pack(&self, row: *const c_void, size: usize, out: &mut Raw) -> Result {
        self.check_size("row", size, self.mapping.size)?;
        // SAFETY: the caller's promise.
        unsafe { self.mapping.pack(array(row.cast(), size, "row")?, out) }
    }

    /// `key` must keep the contract.
    pub(crate) unsafe fn pack_key(&self, key: *const c_void, size: usize, out: &mut Raw) -> Result {
        self.check_size("key", size, self.key_size)?;
        // SAFETY: the caller's promise.
        let key = unsafe { array(key.cast(), size, "key") }?;
        if self.has_key {
            // SAFETY: as above.
            return unsafe { self.mapping.pack_key(key, out) };
        }
        out.tail.clear();
        key.clone_into(&mut out.fixed);
        Ok(())
    }
}
