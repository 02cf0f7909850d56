//! The table's columns, in the order that the log's rows have them.

use std::collections::HashMap;

use deltabus_sql::Result;
use mysql::binlog::events::{OptionalMetaExtractor, OptionalMetadataField, TableMapEvent};
use mysql::consts::ColumnType;

use super::Mysql;
use super::connection::unreadable;
use super::statement::Name;
use super::types::{Declared, Described, GEOMETRIES, Representation};
use crate::capture::Column;
use crate::error::{error, transient};

/// The note with the layout at the source's position in the log, if that is known.
pub(super) const LAYOUT: &str = "layout";

/// Each column's name, type, full type, character set and kind of key, as `information_schema` has them.
type Rows = Vec<[String; 5]>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Layout {
    rows: Rows,
    /// How many columns may follow in the log: MariaDB has one for each unique index of long values.
    hidden: usize,
    pub(super) described: Vec<Described>,
}

/// The types that the log shows as this one. A column is taken for the first where no more is known.
fn kinds_of(logged: ColumnType) -> &'static str {
    use ColumnType::*;
    match logged {
        MYSQL_TYPE_TINY => "tinyint",
        MYSQL_TYPE_SHORT => "smallint",
        MYSQL_TYPE_INT24 => "mediumint",
        MYSQL_TYPE_LONG => "int",
        MYSQL_TYPE_LONGLONG => "bigint",
        MYSQL_TYPE_FLOAT => "float",
        MYSQL_TYPE_DOUBLE => "double",
        MYSQL_TYPE_NEWDECIMAL => "decimal",
        MYSQL_TYPE_NEWDATE => "date",
        MYSQL_TYPE_DATETIME2 => "datetime",
        MYSQL_TYPE_TIMESTAMP2 => "timestamp",
        MYSQL_TYPE_TIME2 => "time",
        MYSQL_TYPE_YEAR => "year",
        MYSQL_TYPE_BIT => "bit",
        MYSQL_TYPE_JSON => "json",
        MYSQL_TYPE_ENUM => "enum",
        MYSQL_TYPE_SET => "set",
        MYSQL_TYPE_STRING => "char binary uuid inet4 inet6",
        MYSQL_TYPE_VARCHAR => "varchar varbinary vector",
        MYSQL_TYPE_BLOB => "text tinytext mediumtext longtext blob tinyblob mediumblob longblob",
        MYSQL_TYPE_VECTOR => "vector",
        MYSQL_TYPE_GEOMETRY => GEOMETRIES,
        _ => "",
    }
}

/// What the log says of a table before its rows.
pub(super) struct TableMap {
    event: TableMapEvent<'static>,
    /// Each column's type, and its sizes.
    pub(super) types: Vec<(ColumnType, Vec<u8>)>,
    /// There are none unless `binlog_row_metadata` is `FULL`.
    pub(super) names: Vec<String>,
}

impl TableMap {
    pub(super) fn of(event: TableMapEvent<'static>) -> Result<Self> {
        let kind = |index| match event.get_column_type(index) {
            Ok(Some(kind)) if !kinds_of(kind).is_empty() => {
                Ok((kind, event.get_column_metadata(index).unwrap_or_default().to_vec()))
            }
            _ => Err(error!(
                "the log has column {} of {} compressed, or in an old format; use 'mode' = 'polling'",
                index + 1,
                event.table_name()
            )),
        };
        let types = (0..event.columns_count() as usize).map(kind).collect::<Result<_>>()?;
        let extra = OptionalMetaExtractor::new(event.iter_optional_meta()).map_err(unreadable)?;
        let names =
            extra.iter_column_name().map(|name| Ok(name.map_err(unreadable)?.name().into()));
        let names = names.collect::<Result<_>>()?;
        Ok(Self { event, types, names })
    }

    /// Whether `event` says just the same.
    pub(super) fn is(&self, event: &TableMapEvent<'_>) -> bool {
        self.event == *event
    }

    /// Gives the `ENUM` and `SET` columns the log's own labels, if it has them.
    pub(super) fn label(&self, described: &mut [Described]) -> Result<()> {
        let mut enums = Vec::new();
        let mut sets = Vec::new();
        for field in self.event.iter_optional_meta() {
            match field.map_err(unreadable)? {
                OptionalMetadataField::EnumStrValue(columns) => {
                    for labels in columns.iter_values() {
                        let labels = labels.map_err(unreadable)?;
                        enums.push(Vec::from_iter(
                            labels.values().iter().map(|label| label.value_raw().to_vec()),
                        ));
                    }
                }
                OptionalMetadataField::SetStrValue(columns) => {
                    for labels in columns.iter_values() {
                        let labels = labels.map_err(unreadable)?;
                        sets.push(Vec::from_iter(
                            labels.values().iter().map(|label| label.value_raw().to_vec()),
                        ));
                    }
                }
                _ => {}
            }
        }
        let mut enums = enums.into_iter();
        let mut sets = sets.into_iter();
        for Described { kind, representation, .. } in described {
            let logged = match kind.as_str() {
                "enum" => enums.next(),
                "set" => sets.next(),
                _ => None,
            };
            if let (
                Some(logged),
                Representation::Enum(labels, charset) | Representation::Set(labels, charset),
            ) = (logged, representation)
            {
                let decoded: Option<_> = logged.iter().map(|label| charset.decode(label)).collect();
                *labels =
                    decoded.ok_or_else(|| unreadable("a label is not in its character set"))?;
            }
        }
        Ok(())
    }
}

impl Layout {
    fn new(rows: Rows, hidden: usize) -> Self {
        let describe = |[name, kind, full, charset, key]: &[String; 5]| {
            Declared { kind, full, charset }.describe(name, key == "PRI")
        };
        Self { described: rows.iter().map(describe).collect(), rows, hidden }
    }

    pub(super) fn from_note(note: &str) -> Option<Self> {
        serde_json::from_str(note).ok().map(|(rows, hidden)| Self::new(rows, hidden))
    }

    pub(super) fn to_note(&self) -> String {
        serde_json::json!([self.rows, self.hidden]).to_string()
    }

    pub(super) fn columns(&self) -> Vec<Column> {
        self.described.iter().map(|described| described.column.clone()).collect()
    }

    /// One column whose length cannot be told hides all that follow it in a row.
    pub(super) fn check_is_logged_plainly(&self) -> Result<()> {
        let is_odd =
            |full: &str| full.ends_with("COMPRESSED*/") || full.ends_with("mariadb-5.3 */");
        self.rows.iter().find(|row| is_odd(&row[2])).map_or(Ok(()), |[name, _, full, ..]| {
            Err(error!("the column {name} is a {full}, which cannot be read from the log; alter it, or use 'mode' = 'polling'"))
        })
    }

    /// Whether nothing that the log says speaks against it.
    pub(super) fn fits(&self, map: &TableMap) -> bool {
        let count = self.described.len();
        let has_type = |(described, (logged, _)): (&Described, &(ColumnType, _))| {
            described.column.kind.is_err()
                || kinds_of(*logged).split(' ').any(|kind| kind == described.kind)
        };
        (count..=count + self.hidden).contains(&map.types.len())
            && self.described.iter().zip(&map.types).all(has_type)
            && self
                .described
                .iter()
                .zip(&map.names)
                .all(|(described, name)| described.column.name == *name)
    }
}

impl Mysql {
    /// The table's present layout, or `None` if the table is gone.
    pub(super) fn layout(&self, name: &Name) -> Result<Option<Layout>> {
        let rows = self.about(name,
            "SELECT column_name, data_type, column_type, character_set_name, column_key FROM information_schema.columns \
             WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position",
        )?;
        let hashes = self.about(
            name,
            "SELECT DISTINCT index_name FROM information_schema.statistics \
             WHERE table_schema = ? AND table_name = ? AND index_type = 'HASH'",
        )?;
        let rows: Rows = rows.into_iter().filter_map(|row| row.try_into().ok()).collect();
        Ok((!rows.is_empty()).then(|| Layout::new(rows, hashes.len())))
    }

    pub(super) fn present_layout(&self, name: &Name) -> Result<Layout> {
        self.layout(name)?.ok_or_else(|| {
            transient!("the database has no table {name} that this user may read; check 'table.name', and GRANT SELECT on it")
        })
    }

    /// The character set of each collation, by its id.
    fn charsets(&self) -> Result<HashMap<String, String>> {
        let ask = |table| {
            self.rows(&format!("SELECT id, character_set_name FROM information_schema.{table}"))
        };
        // Only the first has all of MariaDB's, and only there has it ids.
        let rows = ask("collation_character_set_applicability").or_else(|_| ask("collations"))?;
        Ok(rows
            .into_iter()
            .filter_map(|row| Some((row.first()?.clone(), row.get(1)?.clone())))
            .collect())
    }

    /// The layout that a map with names gives. `known` tells a UUID or an address from other bytes.
    pub(super) fn layout_from(&self, map: &TableMap, known: &[&Layout]) -> Result<Layout> {
        let charsets = self.charsets()?;
        let is_mariadb = self.value("SELECT VERSION()")?.contains("MariaDB");
        let extra =
            OptionalMetaExtractor::new(map.event.iter_optional_meta()).map_err(unreadable)?;
        let mut signs = extra.iter_signedness();
        let mut of_texts = extra.iter_charset();
        let mut of_labels = extra.iter_enum_and_set_charset();
        let mut rows = Rows::new();
        let mut hidden = 0;
        for (name, (logged, sizes)) in map.names.iter().zip(&map.types) {
            if is_mariadb && name.starts_with("DB_ROW_HASH_") {
                hidden += 1;
                continue;
            }
            // A YEAR has a sign here too, and the servers differ on what else has a character set.
            let is_unsigned = logged.is_numeric_type() && signs.next() == Some(true);
            let collation = if logged.is_enum_or_set_type() {
                of_labels.next()
            } else if logged.is_character_type()
                || logged.is_vector_type()
                || is_mariadb && logged.is_geometry_type()
            {
                of_texts.next()
            } else {
                None
            };
            let collation = collation.transpose().map_err(unreadable)?;
            let charset =
                collation.and_then(|id| charsets.get(&id.to_string())).cloned().unwrap_or_default();
            let usual = kinds_of(*logged).split(' ').next().unwrap_or_default();
            let is_typed = |row: &&[String; 5]| {
                row[0] == *name && ["uuid", "inet4", "inet6"].contains(&row[1].as_str())
            };
            let (kind, detail) = match (usual, charset.as_str(), &sizes[..]) {
                ("char", "binary", [_, bytes]) => {
                    match known.iter().flat_map(|layout| &layout.rows).find(is_typed) {
                        Some(row) => (row[1].as_str(), String::new()),
                        None => ("binary", format!("({bytes})")),
                    }
                }
                ("varchar" | "text", "binary", _) => ("blob", String::new()),
                ("decimal", _, [precision, scale]) => (usual, format!("({precision},{scale})")),
                _ => (usual, if is_unsigned { " unsigned" } else { "" }.into()),
            };
            rows.push([
                name.clone(),
                kind.into(),
                format!("{kind}{detail}"),
                charset,
                String::new(),
            ]);
        }
        Ok(Layout::new(rows, hidden))
    }
}
