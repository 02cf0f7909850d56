//! A partition's tables as the frames of a snapshot, and back (see `docs/formats.md`).

use std::sync::Arc;

use bytemuck::cast_slice;
use deltabus_journal::{Partition, SnapshotInfo};
use deltabus_support::codec::Decoder;

use crate::by_id::ById;
use crate::catalog::Catalog;
use crate::entry::MAX_COUNT;
use crate::ladders::{queue_by_queue, queue_of};
use crate::progress::Watch;
use crate::reader::Selection;
use crate::row::Shape;
use crate::table::{Prefetcher, TableState};
use crate::{Position, ReaderOptions, Result, TableInfo, Timestamp};

/// A frame ends after the row that takes it past this size.
const FRAME_WORDS: usize = 32 << 10;
/// No snapshot holds more words than this for each of its bytes, however well they compress.
const MAX_WORDS_PER_BYTE: usize = 32;

/// What a snapshot holds.
pub(crate) struct Image {
    pub(crate) position: Position,
    pub(crate) time: Timestamp,
    pub(crate) catalog: Catalog,
    pub(crate) tables: ById<TableState>,
}

/// A writer's rows at one block. Taking it is one pass over the slabs, and the rest of the work of a
/// snapshot is left to whoever stores it.
#[derive(Debug)]
pub(crate) struct RowCopy {
    pub(crate) position: Position,
    time: Timestamp,
    contents: Vec<u64>,
    tables: Vec<TableCopy>,
}

#[derive(Debug)]
struct TableCopy {
    info: Arc<TableInfo>,
    /// The rows as a frame has them, in no order.
    words: Vec<u64>,
    /// Each row's queue, if they are orders.
    queues: Vec<u32>,
}

impl TableCopy {
    fn of(TableState { info, store, .. }: &TableState) -> Self {
        let (layout, slots) = (&info.layout, &store.slots.slab);
        let mut words = Vec::with_capacity(store.len() * layout.words);
        let mut queues = Vec::with_capacity(if layout.is_orders() { store.len() } else { 0 });
        for slot in slots.in_use() {
            push_row(&mut words, info, store.row(layout, slot));
            queues.extend(layout.is_orders().then(|| queue_of(slots, slot)));
        }
        Self { info: Arc::clone(info), words, queues }
    }

    fn write(&self, frame: FrameSink<'_>) -> Result<()> {
        let Self { info, words, queues } = self;
        let layout = &info.layout;
        if !layout.is_orders() {
            let mut words = &words[..];
            return write_rows(info, std::iter::from_fn(|| take_row(&mut words, info)), frame);
        }
        let row = |number: u32| &words[number as usize * layout.words..][..layout.words];
        let orders = (0..).zip(queues).map(|(number, &queue)| (number, queue, row(number)));
        write_rows(info, queue_by_queue(orders, queues.len()).map(row), frame)
    }
}

impl RowCopy {
    /// The tables are a writer's, and have no open block in them.
    pub(crate) fn of(
        position: Position,
        time: Timestamp,
        catalog: &Catalog,
        tables: &ById<TableState>,
    ) -> Self {
        let contents = contents(catalog, tables, |table| table.published_count);
        Self { position, time, contents, tables: tables.iter().map(TableCopy::of).collect() }
    }

    /// The memory that it holds.
    pub(crate) fn bytes(&self) -> usize {
        let bytes = |table: &TableCopy| 8 * table.words.len() + 4 * table.queues.len();
        8 * self.contents.len() + self.tables.iter().map(bytes).sum::<usize>()
    }

    /// Stores it. Its position is durable.
    pub(crate) fn store(&self, partition: &Partition, watch: &Watch) -> Result<()> {
        store_frames(partition, self.position, self.time, watch, |frame| {
            frame(&self.contents)?;
            self.tables.iter().try_for_each(|table| table.write(frame))
        })
    }
}

/// Takes each frame of a snapshot.
type FrameSink<'a> = &'a mut dyn FnMut(&[u64]) -> Result<()>;

/// Stores an image of every row, whose position is durable.
pub(crate) fn store(partition: &Partition, image: &Image, watch: &Watch) -> Result<()> {
    let Image { position, time, catalog, tables } = image;
    store_frames(partition, *position, *time, watch, |frame| write(catalog, tables, frame))
}

fn store_frames(
    partition: &Partition,
    position: Position,
    time: Timestamp,
    watch: &Watch,
    write: impl FnOnce(FrameSink<'_>) -> Result<()>,
) -> Result<()> {
    let mut draft = partition.snapshots().draft()?;
    write(&mut |frame| {
        watch.report(position, position.block())?;
        Ok(draft.write(frame)?)
    })?;
    draft.commit(position, time.as_nanos())?;
    tracing::debug!(%position, "took a snapshot");
    Ok(())
}

/// Gives `frame` each frame of a snapshot.
pub(crate) fn write(
    catalog: &Catalog,
    tables: &ById<TableState>,
    frame: FrameSink<'_>,
) -> Result<()> {
    frame(&contents(catalog, tables, |table| table.count))?;
    for TableState { info, store, .. } in tables.iter() {
        write_rows(info, store.rows_in_order(&info.layout), frame)?;
    }
    Ok(())
}

/// The first frame.
fn contents(
    catalog: &Catalog,
    tables: &ById<TableState>,
    count: fn(&TableState) -> u64,
) -> Vec<u64> {
    let mut contents = catalog.encode();
    for table in tables.iter().filter(|table| table.info.is_live()) {
        contents.number(count(table)).number(table.store.len() as u64);
    }
    contents.into_words()
}

fn write_rows<'a>(
    table: &TableInfo,
    rows: impl Iterator<Item = &'a [u64]>,
    frame: FrameSink<'_>,
) -> Result<()> {
    let mut rows = rows.peekable();
    let mut words = Vec::new();
    while rows.peek().is_some() {
        words.clear();
        words.push(table.id.into());
        while words.len() < FRAME_WORDS
            && let Some(row) = rows.next()
        {
            push_row(&mut words, table, row);
        }
        frame(&words)?;
    }
    Ok(())
}

#[inline]
fn push_row(words: &mut Vec<u64>, table: &TableInfo, row: &[u64]) {
    words.extend(table.layout.variable.then_some(row.len() as u64));
    words.extend_from_slice(row);
}

#[inline]
fn take_row<'a>(words: &mut &'a [u64], table: &TableInfo) -> Option<&'a [u64]> {
    let layout = &table.layout;
    let len = if layout.variable { *words.split_off_first()? as usize } else { layout.words };
    words.split_off(..len).filter(|row| !row.is_empty())
}

/// Reads the rows that `options` select, and checks all of them.
pub(crate) fn read(
    partition: &Partition,
    snapshot: &SnapshotInfo,
    options: &ReaderOptions,
) -> Result<Image> {
    let mut file = partition.snapshots().open(snapshot)?;
    let contents = file.read()?.and_then(|frame| {
        let input = &mut Decoder::new(cast_slice(frame));
        let catalog = Catalog::decode(partition, input)?;
        let sizes = catalog.tables.iter().map(|table| match table.is_placeholder() {
            true => Some((0, 0)),
            false => Some((input.number().filter(|&count| count <= MAX_COUNT)?, input.number()?)),
        });
        sizes.collect::<Option<Vec<(u64, usize)>>>().map(|sizes| (catalog, sizes))
    });
    let (catalog, sizes) = contents.ok_or_else(|| file.damaged("malformed list of tables"))?;

    let selection = options.selection.of(&catalog);
    let mut tables = ById::default();
    let mut expected = ById::default();
    let mut words_left = (snapshot.bytes as usize).saturating_mul(MAX_WORDS_PER_BYTE);
    for (info, (count, rows)) in catalog.tables.iter().zip(sizes) {
        words_left = words_left
            .checked_sub(rows.saturating_mul(info.layout.words))
            .ok_or_else(|| file.damaged("it counts more rows than it can hold"))?;
        let mut table = TableState { count, ..TableState::declared(None, Arc::clone(info)) };
        table.is_whole = selection.has_all_of(info);
        if table.is_whole && !info.declaration.dropped {
            let capacity = if options.reserves() { info.declaration.capacity } else { 0 };
            table.reserve_on_trust(rows.max(capacity));
        }
        tables.push(info.id as usize, table);
        expected.push(info.id as usize, rows);
    }
    while let Some(frame) = file.read()? {
        if read_rows(frame, &mut tables, &mut expected, &selection).is_none() {
            return Err(file
                .damaged("the frame before holds a row that does not fit its table")
                .into());
        }
        options.watch.report(file.position(), snapshot.block)?;
    }
    if expected.iter().any(|&rows| rows > 0) {
        return Err(file.damaged("rows are missing").into());
    }
    let position = file.position();
    let time = Timestamp::from_nanos(file.time_ns());
    Ok(Image { position, time, catalog, tables })
}

fn read_rows(
    mut frame: &[u64],
    tables: &mut ById<TableState>,
    expected: &mut ById<usize>,
    selection: &Selection,
) -> Option<()> {
    let id = *frame.split_off_first()? as usize;
    let info = Arc::clone(&tables.get(id).filter(|table| table.info.declaration.kept)?.info);
    let layout = &info.layout;
    let mut prefetcher = Prefetcher::default();
    let mut batch = Vec::new();
    while !frame.is_empty() {
        while !frame.is_empty() && !prefetcher.is_full() {
            let row = take_row(&mut frame, &info).filter(|row| layout.fits(row))?;
            expected[id] = expected[id].checked_sub(1)?;
            if selection.has(&info, row) {
                // Orders come queue by queue, so their levels are at hand.
                prefetcher.add(&tables[id], layout, row, false);
                batch.push(row);
            }
        }
        prefetcher.finish(tables);
        batch.drain(..).all(|row| tables[id].store.restore(layout, row)).then_some(())?;
    }
    Some(())
}
