//! Checks a block's deltas against the tables, and applies them.

use std::ops::ControlFlow;

use crate::book::Placement;
use crate::entry::{Entry, Kind};
use crate::reader::is_sound;
use crate::row::{Exact, Shape};
use crate::storage::{NONE, Prefetcher, Probe, Store, TableState};
use crate::{Order, Reader};

/// Why a block was not applied, or not all of it.
pub(super) enum Misfit {
    /// It is not a run of deltas that suit their tables. It may be a declaration.
    Unsound,
    /// A delta of the table with this id does not follow from those before.
    OutOfTurn(u32),
}

/// A replica's tables are changed through this, which looks ahead while they are large.
#[derive(Debug, Default)]
pub(super) struct Applier {
    prefetcher: Prefetcher,
    /// How many of the next deltas have been looked at.
    seen: usize,
    /// Whether the last read gave a block, so that the next is probably there too. Looking for one
    /// that is not would delay the block at hand, and take a cache line from the writer.
    pub(super) is_behind: bool,
}

impl Applier {
    /// Applies the reader's block.
    #[inline(always)]
    pub(super) fn apply(
        &mut self,
        tables: &mut [TableState],
        reader: &mut Reader,
    ) -> Result<(), Misfit> {
        let mut left = reader.journal.current().payload.len();
        while left > 0 {
            let payload = reader.journal.current().payload;
            let mut rest = &payload[payload.len() - left..];
            let entry = Entry::take(&mut rest).ok_or(Misfit::Unsound)?;
            let table = tables.get_mut(entry.table as usize).ok_or(Misfit::Unsound)?;
            if self.seen == 0 && table.is_large() {
                self.look_ahead(tables, reader, left);
                continue;
            }
            (self.seen, left) = (self.seen.saturating_sub(1), rest.len());
            let TableState { info, count, store, .. } = table;
            let is_wanted = |row| info.declaration.kept && reader.selection.has(info, row);
            let fits = match Exact::<Order>::of(&info.layout) {
                Some(shape) => apply_sound(store, shape, true, &entry, is_wanted),
                None => apply_any(store, info, &entry, is_wanted),
            };
            if !fits.ok_or(Misfit::Unsound)? || std::mem::replace(count, entry.count) >= entry.count
            {
                return Err(Misfit::OutOfTurn(entry.table));
            }
        }
        Ok(())
    }

    /// Prefetches for the last `left` words of the reader's block, and for the blocks after it.
    #[inline(never)]
    fn look_ahead(&mut self, tables: &[TableState], reader: &mut Reader, left: usize) {
        let Self { prefetcher, seen, is_behind } = self;
        let mut look = |mut payload: &[u64]| {
            while let Some(entry) = Entry::take(&mut payload) {
                let (row, joins) = (entry.row(), entry.kind != Kind::Delete);
                if let Some(table) =
                    tables.get(entry.table as usize).filter(|table| table.is_large())
                {
                    let layout = &table.info.layout;
                    match Exact::<Order>::of(layout) {
                        Some(shape) if shape.fits(row) => prefetcher.add(table, shape, row, joins),
                        _ if row.len() >= layout.words => prefetcher.add(table, layout, row, joins),
                        _ => {}
                    }
                }
                *seen += 1;
                if prefetcher.is_full() || *seen == MAX_SEEN {
                    return ControlFlow::Break(());
                }
            }
            ControlFlow::Continue(())
        };
        let payload = reader.journal.current().payload;
        if look(&payload[payload.len() - left..]).is_continue() && *is_behind {
            reader.journal.peek(look);
        }
        prefetcher.finish(tables);
    }
}

/// A look ahead ends here, however few of the deltas were of large tables.
const MAX_SEEN: usize = 128;

#[inline(never)]
fn apply_any<'a>(
    store: &mut Store,
    info: &crate::TableInfo,
    entry: &Entry<'a>,
    is_wanted: impl FnOnce(&'a [u64]) -> bool,
) -> Option<bool> {
    apply_sound(store, &info.layout, info.declaration.kept, entry, is_wanted)
}

/// Applies one delta if it is wanted. It gives `None` if the delta is unsound, and `false` if the
/// table is not as the delta says it was.
#[inline(always)]
fn apply_sound<'a>(
    store: &mut Store,
    shape: impl Shape,
    kept: bool,
    entry: &Entry<'a>,
    is_wanted: impl FnOnce(&'a [u64]) -> bool,
) -> Option<bool> {
    let &Entry { kind, old, new, .. } = entry;
    if !is_sound(shape, kept, entry) {
        return None;
    }
    if !is_wanted(entry.row()) {
        return Some(true);
    }
    let find = |store: &Store| {
        let at = store.probe(shape, old).found();
        at.filter(|at| same_words(store.row(shape, at.cell), old))
    };
    let applied = match kind {
        Kind::Insert => match store.probe(shape, new) {
            Probe::Vacant(at) => Some(_ = store.insert(shape, at, new, Placement::BY_PRIORITY)),
            Probe::Found(_) => None,
        },
        Kind::Delete => find(store).map(|at| store.remove(shape, at)),
        Kind::Update => find(store).map(|at| store.replace(shape, at.cell, new, NONE)),
        _ => { store.clear(shape.layout()); Some(()) }
    };
    Some(applied.is_some())
}

/// Word by word, since `==` would be a call, or wide loads of words that were only just stored.
#[inline(always)]
fn same_words(a: &[u64], b: &[u64]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}
