//! A replica's tables as the frames of a snapshot, and back (see `docs/formats.md`).

use std::sync::Arc;

use bytemuck::cast_slice;
use deltabus_journal::codec::Decoder;
use deltabus_journal::{Partition, SnapshotInfo};

use crate::catalog::Catalog;
use crate::entry::MAX_COUNT;
use crate::progress::Watch;
use crate::reader::Selection;
use crate::row::Shape;
use crate::storage::{Prefetcher, TableState};
use crate::{Position, ReaderOptions, Replica, Result, Timestamp};

/// A frame ends after the row that takes it past this size.
const FRAME_WORDS: usize = 32 << 10;
/// No snapshot holds more words than this for each of its bytes, however well they compress.
const MAX_WORDS_PER_BYTE: usize = 32;

/// What a snapshot holds.
pub(crate) struct Image {
    pub(crate) position: Position,
    pub(crate) time: Timestamp,
    pub(crate) catalog: Catalog,
    pub(crate) tables: Vec<TableState>,
}

impl Image {
    pub(crate) fn of(replica: Replica) -> Self {
        let (position, time) = (replica.position(), replica.time());
        let (catalog, tables) = replica.into_parts();
        Self { position, time, catalog, tables }
    }
}

/// Stores an image of every row, whose position is durable.
pub(super) fn store(
    partition: &Partition,
    Image { position, time, catalog, tables }: &Image,
    watch: &Watch,
) -> Result<()> {
    let mut draft = partition.draft_snapshot()?;
    write(catalog, tables, |frame| {
        watch.report(*position, position.block())?;
        Ok(draft.write(frame)?)
    })?;
    Ok(draft.commit(*position, time.as_nanos())?)
}

/// Gives `frame` each frame of a snapshot.
pub(super) fn write(
    catalog: &Catalog,
    tables: &[TableState],
    mut frame: impl FnMut(&[u64]) -> Result<()>,
) -> Result<()> {
    let mut contents = catalog.encode();
    for table in tables {
        contents.number(table.count).number(table.store.len() as u64);
    }
    frame(&contents.into_words())?;

    let mut words = Vec::with_capacity(2 * FRAME_WORDS);
    for TableState { info, store, .. } in tables {
        let mut rows = store.rows_in_order(&info.layout).peekable();
        while rows.peek().is_some() {
            words.clear();
            words.push(info.id.into());
            while words.len() < FRAME_WORDS
                && let Some(row) = rows.next()
            {
                words.extend(info.layout.variable.then_some(row.len() as u64));
                words.extend_from_slice(row);
            }
            frame(&words)?;
        }
    }
    Ok(())
}

/// Reads the rows that `options` select, and checks all of them.
pub(crate) fn read(
    partition: &Partition,
    snapshot: &SnapshotInfo,
    options: &ReaderOptions,
) -> Result<Image> {
    let mut file = partition.open_snapshot(snapshot)?;
    let contents = file.read()?.and_then(|frame| {
        let input = &mut Decoder::new(cast_slice(frame));
        let catalog = Catalog::decode(partition, input, u64::MAX)?;
        let sizes = catalog
            .tables
            .iter()
            .map(|_| Some((input.number().filter(|&count| count <= MAX_COUNT)?, input.number()?)));
        sizes.collect::<Option<Vec<(u64, usize)>>>().map(|sizes| (catalog, sizes))
    });
    let (catalog, sizes) = contents.ok_or_else(|| file.damaged("malformed list of tables"))?;

    let selection = options.selection.of(&catalog);
    let (mut tables, mut expected) = (Vec::new(), Vec::new());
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
        tables.push(table);
        expected.push(rows);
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
    let (position, time) = (file.position(), Timestamp::from_nanos(file.time_ns()));
    Ok(Image { position, time, catalog, tables })
}

fn read_rows(
    mut frame: &[u64],
    tables: &mut [TableState],
    expected: &mut [usize],
    selection: &Selection,
) -> Option<()> {
    let id = *frame.split_off_first()? as usize;
    let info = Arc::clone(&tables.get(id).filter(|table| table.info.declaration.kept)?.info);
    let (layout, mut prefetcher, mut batch) = (&info.layout, Prefetcher::default(), Vec::new());
    while !frame.is_empty() {
        while !frame.is_empty() && !prefetcher.is_full() {
            let words =
                if layout.variable { *frame.split_off_first()? as usize } else { layout.words };
            let row = frame.split_off(..words).filter(|row| layout.fits(row))?;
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
