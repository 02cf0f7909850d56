//! Going on past what an application has failed on, and keeping that in its table `_skipped`.

use deltabus::{Dynamic, Field, OpenBlock, Schema, Table, TableOptions, Type, Writer};

use crate::Result;
use crate::definition::Skip;
use crate::operator::Skipped;

/// A request to skip, until it has been met.
pub(super) struct Skipping {
    pub(super) skip: Skip,
    application: String,
    table: Table<Dynamic>,
}

impl Skipping {
    pub(super) fn open(writer: &mut Writer, application: &str, skip: Skip) -> Result<Self> {
        let fields =
            ["application", "position", "error", "row"].map(|name| Field::new(name, Type::Text));
        let options = TableOptions::default().sharded().capacity(16);
        let table = writer.dynamic_table("_skipped", &Schema::new(fields)?, &options)?;
        Ok(Self { skip, application: application.into(), table })
    }

    pub(super) fn write(&self, block: &mut OpenBlock<'_>, rows: Vec<Skipped>) -> Result<()> {
        for Skipped { row, cause } in rows {
            let values =
                [self.application.clone(), self.skip.position.clone(), cause.to_string(), row];
            block.insert(self.table, &values.map(Into::into))?;
        }
        Ok(())
    }
}
