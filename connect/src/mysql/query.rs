//! Reading the table's rows with a query, for a snapshot or a poll.

use deltabus::{Stop, Value};
use deltabus_sql::Result;

use super::client::Mysql;
use super::renames::identify;
use super::statement::quoted;
use super::types::{Representation, value_of};
use crate::capture::{Column, Cursor, Database, EachRow, Settings, Table, format_value};
use crate::error::transient;

impl Database for Mysql {
    fn connect(settings: &Settings, stop: Stop) -> Result<Self> {
        Self::open(settings, stop)
    }

    fn columns(&mut self, index: usize) -> Result<Vec<Column>> {
        let name = &self.names[index];
        let layout = self.present_layout(name)?;
        // Any privilege shows the columns.
        self.rows(&format!("SELECT 1 FROM {name} LIMIT 0"))?;
        Ok(layout.columns())
    }

    fn read(
        &mut self,
        table: &mut Table<'_>,
        cursor: Option<Cursor<'_>>,
        each: &mut EachRow<'_>,
    ) -> Result<()> {
        let layout = self.present_layout(&self.names[table.index])?;
        let ordinals = table.adopt_present(&identify(layout.columns(), table))?;
        let wanted = layout.described.iter().zip(ordinals);
        let wanted: Vec<_> =
            wanted.filter_map(|(described, ordinal)| Some((described, ordinal?))).collect();
        let names: Vec<_> =
            wanted.iter().map(|(described, _)| quoted(&described.column.name)).collect();
        let mut sql = format!("SELECT {} FROM {}", names.join(", "), self.names[table.index]);
        let mut parameters = Vec::new();
        if let Some((name, from)) = cursor {
            let found = wanted.iter().find(|(described, _)| described.column.name == name);
            let &(described, ordinal) =
                found.ok_or_else(|| transient!("the table was altered during a poll"))?;
            let column = match described.representation {
                // These sort by their numbers, but compare by their labels.
                Representation::Enum(..) | Representation::Set(..) => {
                    format!("CONCAT({})", quoted(name))
                }
                _ => quoted(name),
            };
            match from.map(|from| (from, format_value(from, table.kind(ordinal)))) {
                // As a parameter it would be text, which is compared with a number as a float.
                Some((Value::Int(_) | Value::Decimal(_), digits)) => {
                    sql += &format!(" WHERE {column} >= {digits}");
                }
                Some((_, text)) => {
                    sql += &format!(" WHERE {column} >= ?");
                    parameters.push(text);
                }
                None => {}
            }
            sql += &format!(" ORDER BY {column}");
        }
        let replies = self.connection.select(sql, parameters);
        while let Some(rows) = replies.next()? {
            for raw in rows {
                let mut row = vec![Value::Null; table.blank().len()];
                for (raw, &(described, ordinal)) in raw.iter().zip(&wanted) {
                    row[ordinal] = value_of(raw, table.kind(ordinal), &described.representation)
                        .ok_or_else(|| table.misfit(ordinal, raw.as_sql(true)))?;
                }
                if each(table, row)?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
