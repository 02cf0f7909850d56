use std::ops::Deref;

use super::declare::Relation;
use crate::{
    Dynamic, EventStream, OpenBlock, Position, Result, Schema, Table, TableOptions, Timestamp,
    Writer,
};

/// A writer whose block stays open from call to call, and may also create, change and drop tables.
///
/// It dereferences to the writer, which reads what the block has done so far. If any step fails, so
/// does the commit. Changing a table whose creation was rolled back panics.
///
/// ```
/// use deltabus::{Bus, Field, Schema, TableOptions, Type};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = Bus::open(scratch.path())?;
///
/// let schema = Schema::new([Field::new("name", Type::Text).key()])?;
/// let mut transaction = bus.writer("reference")?.begin();
/// let desks = transaction.dynamic_table("desks", &schema, &TableOptions::default())?;
/// transaction.block().insert(desks, &["rates".into()])?;
/// assert_eq!(transaction.commit()?.block(), 1);
/// transaction.end().close()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Transaction(Writer);

impl Writer {
    /// Opens a block that lasts until it is committed or rolled back.
    pub fn begin(self) -> Transaction {
        Transaction(self)
    }

    #[inline]
    pub(crate) fn open_block(&mut self) -> OpenBlock<'_> {
        OpenBlock::new(&mut self.draft)
    }
}

impl Transaction {
    /// The open block, to change rows in.
    #[inline]
    pub fn block(&mut self) -> OpenBlock<'_> {
        self.0.open_block()
    }

    /// The writer, for a binding that cannot move it at every block.
    ///
    /// Call it only while the open block is empty: after `begin`, `commit` or `roll_back`. Otherwise
    /// the next call on the writer publishes or undoes the changes in that block too.
    #[inline]
    pub fn between_blocks(&mut self) -> &mut Writer {
        debug_assert!(self.0.draft.log.len() == 0 && self.0.declaration_undo.is_none());
        &mut self.0
    }

    /// Declares a table in the open block, as [`Writer::dynamic_table`] does.
    ///
    /// # Errors
    /// As for [`Writer::table`].
    pub fn dynamic_table(
        &mut self,
        name: &str,
        schema: &Schema,
        options: &TableOptions,
    ) -> Result<Table<Dynamic>> {
        self.step(|writer| writer.stage(name, schema, Relation::Table, options)).map(Table::new)
    }

    /// Declares an event stream in the open block, as [`Writer::dynamic_event_stream`] does.
    ///
    /// # Errors
    /// As for [`Writer::table`].
    pub fn dynamic_event_stream(
        &mut self,
        name: &str,
        schema: &Schema,
        options: &TableOptions,
    ) -> Result<EventStream<Dynamic>> {
        self.step(|writer| writer.stage(name, schema, Relation::EventStream, options))
            .map(EventStream::new)
    }

    /// Drops a table, an event stream or a table stream in the open block, as [`Writer::drop_table`]
    /// does.
    ///
    /// # Errors
    /// [`NoSuchTable`](crate::Error::NoSuchTable).
    pub fn drop_table(&mut self, name: &str) -> Result<()> {
        self.step(|writer| writer.stage_drop(name))
    }

    /// Gives the open block and those after it this commit time instead of the host's, as
    /// [`Writer::set_time`] does.
    pub fn set_time(&mut self, time: Timestamp) {
        self.0.set_time(time);
    }

    /// Goes back to the host's clock for commit times.
    pub fn use_clock(&mut self) {
        self.0.use_clock();
    }

    /// Whether the open block may be larger than the ring, so that no [interrupt](crate::WriterOptions::interrupt)
    /// could end its commit.
    pub fn may_outgrow_ring(&self) -> bool {
        let words = self.0.draft.preamble.len() + self.0.draft.log.words().len();
        self.0.journal.may_outgrow_ring(words)
    }

    /// Publishes the open block and opens the next.
    ///
    /// # Errors
    /// The error of the first step that failed, [`TableOwned`](crate::Error::TableOwned) if another partition has
    /// meanwhile taken a name that the block declares, or as for [`Writer::block`]. The block is then
    /// rolled back.
    #[inline]
    pub fn commit(&mut self) -> Result<Position> {
        self.0.commit_declared().inspect_err(|_| self.roll_back())?;
        Ok(self.position())
    }

    /// Undoes the open block and opens the next.
    pub fn roll_back(&mut self) {
        self.0.roll_back_declared();
    }

    /// Undoes the open block and gives the writer back.
    pub fn end(mut self) -> Writer {
        self.roll_back();
        self.0
    }

    /// Runs a step in the open block. If the step fails, so does the commit.
    pub(crate) fn step<T>(&mut self, step: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        step(&mut self.0).map_err(|error| self.0.draft.fail(error))
    }
}

impl Deref for Transaction {
    type Target = Writer;

    #[inline]
    fn deref(&self) -> &Writer {
        &self.0
    }
}
