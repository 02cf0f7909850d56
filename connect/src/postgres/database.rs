//! A connection to the database, and reading the captured tables' rows.

use deltabus::{Stop, Value};
use deltabus_sql::Result;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::catalog::Relation;
use super::fields::number;
use super::types::value_of;
use super::wire::Wire;
use crate::capture::{Column, Cursor, Database, EachRow, Settings, Table, format_value};

pub(crate) struct Postgres {
    pub(super) wire: Wire,
    /// The source's tables, in the order of the settings.
    pub(super) relations: Vec<Relation>,
    /// The server's, such as 130002 for 13.2.
    pub(super) version: u32,
}

impl Postgres {
    pub(super) fn open(settings: &Settings, replicates: bool, stop: Stop) -> Result<Self> {
        let mut wire = Wire::connect(settings, replicates, stop)?;
        let [version] = wire.row("SELECT current_setting('server_version_num')")?;
        let relations = settings.tables.iter().map(|table| Relation::find(&mut wire, table));
        Ok(Self { relations: relations.collect::<Result<_>>()?, wire, version: number(&version)? })
    }
}

impl Database for Postgres {
    fn connect(settings: &Settings, stop: Stop) -> Result<Self> {
        Self::open(settings, false, stop)
    }

    fn columns(&mut self, index: usize) -> Result<Vec<Column>> {
        self.relations[index].columns(&mut self.wire)
    }

    fn read(
        &mut self,
        table: &mut Table<'_>,
        cursor: Option<Cursor<'_>>,
        each: &mut EachRow<'_>,
    ) -> Result<()> {
        let columns = self.columns(table.index)?;
        let ordinals = table.adopt_present(&columns)?;
        let wanted = || {
            columns
                .iter()
                .zip(&ordinals)
                .filter_map(|(column, ordinal)| Some((column, (*ordinal)?)))
        };
        let (names, ordinals): (Vec<_>, Vec<_>) =
            wanted().map(|(column, ordinal)| (escape_identifier(&column.name), ordinal)).unzip();
        let mut sql =
            format!("SELECT {} FROM {}", names.join(", "), self.relations[table.index].own_rows());
        if let Some((name, from)) = cursor {
            let kind = wanted()
                .find(|(column, _)| column.name == name)
                .map(|(_, ordinal)| table.kind(ordinal));
            let name = escape_identifier(name);
            sql.extend(from.zip(kind).map(|(from, kind)| {
                format!(" WHERE {name} >= {}", escape_literal(&format_value(from, kind)))
            }));
            sql += &format!(" ORDER BY {name} NULLS FIRST");
        }
        let width = table.blank().len();
        self.wire.for_each_row(&sql, &mut |texts| {
            let mut row = vec![Value::Null; width];
            for (&ordinal, text) in ordinals.iter().zip(texts) {
                row[ordinal] =
                    text.map_or(Ok(Value::Null), |text| value_in(table, ordinal, text))?;
            }
            each(table, row)
        })
    }
}

pub(super) fn value_in(table: &Table<'_>, ordinal: usize, text: &str) -> Result<Value> {
    value_of(text, table.kind(ordinal)).ok_or_else(|| table.misfit(ordinal, text))
}
