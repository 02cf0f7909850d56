//! Going on past what an application has failed on, and keeping that in its table `_skipped`.

use deltabus::{Dynamic, Field, OpenBlock, Position, Schema, Table, TableOptions, Type, Writer};

use crate::definition::Skip;
use crate::operator::{Graph, Skipped};
use crate::{Error, Result};

/// A request to skip, until it has been met.
pub(super) struct Skipping {
    pub(super) number: u64,
    /// The input block that the application failed in, unless the rows had waited.
    position: Option<Position>,
    /// The failure, if all that block's rows are to be left out for it.
    of_block: Option<Error>,
    application: String,
    table: Table<Dynamic>,
    /// What has been left out, and in which input block.
    rows: Vec<(Option<Position>, Skipped)>,
}

impl Skipping {
    pub(super) fn open(writer: &mut Writer, application: &str, skip: &Skip) -> Result<Self> {
        let text = |name| Field::new(name, Type::Text);
        let fields = [text("application"), text("position").nullable(), text("error"), text("row")];
        let options = TableOptions::default().sharded().capacity(16);
        Ok(Self {
            number: skip.number,
            position: skip.position.as_deref().map(str::parse).transpose()?,
            of_block: skip.is_of_block.then(|| Error::new(&skip.cause)),
            application: application.into(),
            table: writer.dynamic_table("_skipped", &Schema::new(fields)?, &options)?,
            rows: Vec::new(),
        })
    }

    /// Readies the graph for the turn of the block at `position`, or for one that ends waits.
    fn before_turn(&self, graph: &mut Graph, position: Option<Position>) {
        match &self.of_block {
            Some(cause) if position == self.position => graph.skip_leaves(cause),
            Some(_) => {}
            None => graph.skips_rows = true,
        }
    }

    fn after_turn(&mut self, graph: &mut Graph, position: Option<Position>) {
        graph.skips_rows = false;
        self.rows.extend(graph.take_skipped().into_iter().map(|row| (position, row)));
    }

    pub(super) fn has_skipped(&self) -> bool {
        !self.rows.is_empty()
    }

    /// Whether the job has got past the failure at `position` without meeting it again.
    pub(super) fn is_passed_at(&self, position: Position) -> bool {
        self.position.is_some_and(|own| {
            own.partition() == position.partition() && own.block() < position.block()
        })
    }

    pub(super) fn write(self, block: &mut OpenBlock<'_>) -> Result<()> {
        for (position, Skipped { row, cause }) in self.rows {
            let position = position.map(|position| position.to_string());
            let values = [
                self.application.as_str().into(),
                position.into(),
                cause.to_string().into(),
                row.into(),
            ];
            block.insert(self.table, &values)?;
        }
        Ok(())
    }
}

/// Has a turn of the block at `position`, or one that ends waits.
#[inline]
pub(super) fn turn(
    graph: &mut Graph,
    skipping: &mut Option<Skipping>,
    position: impl FnOnce() -> Option<Position>,
    run: impl FnOnce(&mut Graph) -> Result<()>,
) -> Result<()> {
    let Some(skipping) = skipping else { return run(graph) };
    let position = position();
    skipping.before_turn(graph, position);
    run(graph).map(|()| skipping.after_turn(graph, position))
}
