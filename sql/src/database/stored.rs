//! Reading and writing the definitions and connections that the partition `sql` keeps.

use deltabus::{Dynamic, Field, Schema, Table, TableOptions, Type};
use sqlparser::ast::Ident;

use super::Database;
use crate::Result;
use crate::definition::{Definition, Stored};
use crate::relation::Relation;
use crate::syntax::Kind;

impl Database {
    /// Every definition or every connection, in the order of their keys.
    pub(crate) fn all<T: Stored>(&mut self) -> Result<Vec<T>> {
        let mut all = Vec::new();
        if let Some(table) = self.find(&Ident::with_quote('"', T::TABLE), false)? {
            self.with_rows(&table.shards[0], |rows| T::read_all(rows).map(|read| all = read))?;
        }
        Ok(all)
    }

    pub(crate) fn definitions(&mut self) -> Result<Vec<Definition>> {
        self.all()
    }

    pub(crate) fn definition(&mut self, kind: Kind, name: &Ident) -> Result<Definition> {
        Definition::among(self.all()?, kind, name)
    }

    /// The application or the source that writes a relation, if any does.
    pub(crate) fn writer_of(&mut self, relation: &Relation) -> Result<Option<Definition>> {
        Ok(self.definitions()?.into_iter().find(|one| one.partition == relation.partitions()))
    }

    fn table_for<T: Stored>(&mut self) -> Result<Table<Dynamic>> {
        let fields = [Field::new("key", Type::Text).key(), Field::new("definition", Type::Binary)];
        let options = TableOptions::default().capacity(0);
        Ok(self.writer()?.dynamic_table(T::TABLE, &Schema::new(fields)?, &options)?)
    }

    /// Writes a definition or a connection in the open block.
    pub(crate) fn store<T: Stored>(&mut self, value: &T) -> Result<()> {
        let table = self.table_for::<T>()?;
        Ok(self.writer()?.block().upsert(table, &value.to_row()?)?)
    }

    /// Deletes a definition or a connection in the open block.
    pub(crate) fn delete<T: Stored>(&mut self, value: &T) -> Result<()> {
        let table = self.table_for::<T>()?;
        Ok(self.writer()?.block().delete(table, &[value.key().into()]).map(drop)?)
    }
}
