use super::Writer;
use super::draft::table_of;
use crate::row::Exact;
use crate::{Row, Table};

/// A change that is about to be made, for [`Writer::prefetch`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Upcoming<R: Row> {
    /// This row will be inserted, updated or upserted.
    Row(R),
    /// The row with this key will be read, reduced or deleted.
    Key(R::Key),
}

impl Writer {
    /// Fetches the memory that the next changes to a table will touch, for all of them at once. In a
    /// table that is larger than the processor's caches, that makes them several times as fast.
    ///
    /// It takes up to [`PREFETCH_BATCH`](crate::PREFETCH_BATCH) of them, changes nothing, and does
    /// nothing for a small table. [`apply`](Self::apply) does this by itself, so this is for blocks of
    /// several changes, or for changes that depend on what the table holds.
    ///
    /// ```
    /// use deltabus::{Bus, Order, PREFETCH_BATCH, Side, Upcoming};
    /// # let scratch = tempfile::tempdir()?;
    /// # let mut writer = Bus::open(scratch.path())?.writer("venue")?;
    /// # let arrived: Vec<_> = (0..9_000).map(|id| Order::new(7, id, Side::BID, 1.into(), 1.into())).collect();
    ///
    /// let orders = writer.table::<Order>("orders")?;
    /// for batch in arrived.chunks(PREFETCH_BATCH) {
    ///     writer.prefetch(orders, batch.iter().map(|&order| Upcoming::Row(order)));
    ///     for &order in batch {
    ///         writer.insert(orders, order)?;
    ///     }
    /// }
    /// # assert_eq!(writer.rows(orders).len(), 9_000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn prefetch<R: Row>(
        &mut self,
        table: Table<R>,
        changes: impl IntoIterator<Item = Upcoming<R>>,
    ) {
        let words = changes.into_iter().map(|change| match change {
            Upcoming::Row(row) => (crate::row::words_of(&row), true),
            Upcoming::Key(key) => (R::probe(&key), false),
        });
        self.prefetch_words(table, words);
    }

    /// Prefetches for rows that have at least their keys. The flag says that all of the row is given.
    #[inline]
    #[track_caller]
    pub(super) fn prefetch_words<R: Row>(
        &mut self,
        table: Table<R>,
        changes: impl Iterator<Item = (R::Words, bool)>,
    ) {
        let table = &*table_of(&mut self.draft.tables, table.0);
        if !table.is_large() {
            return;
        }
        let layout = &table.info.layout;
        let prefetcher = &mut self.prefetcher;
        for (words, joins) in changes.take(crate::PREFETCH_BATCH) {
            // A row that is given has no row id, so there is nothing to look up.
            if joins && layout.prefix > 0 {
                continue;
            }
            match Exact::<R>::of(layout) {
                Some(shape) => prefetcher.add(table, shape, words.as_ref(), joins),
                None => prefetcher.add(table, layout, words.as_ref(), joins),
            }
        }
        prefetcher.finish(&self.draft.tables);
    }
}
