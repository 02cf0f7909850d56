//! The bus's side of a captured table.
//!
//! Each column that is captured has an *ordinal*, which the database's rows find by name. In a table it is
//! the field's index. An event stream has `operation`, and then each ordinal's field and its `before_` field.

use deltabus::{Field, Type, Value};
use deltabus_sql::{Creation, Result};

use super::column::{self, Column, holds};
use super::{Operation, Settings};
use crate::error::{error, fail};
use crate::options::UNAVAILABLE;
use crate::runtime::SourceWriter;

const SNAPSHOT: &str = "snapshot";
const DUE: &str = "due";
/// The note with the [id](Column::id) of the column that each ordinal last had, or `-`.
const IDS: &str = "column ids";

/// A row by ordinal. A value is `None` where the log leaves it out as unchanged.
pub(crate) type Image = Vec<Option<Value>>;

pub(crate) struct Table<'a> {
    /// It has this table selected.
    pub(crate) writer: &'a mut SourceWriter,
    pub(super) settings: &'a Settings,
    /// Its place among the source's tables.
    pub(crate) index: usize,
    /// The name that each ordinal's column had in the database when it was first captured.
    pub(super) names: &'a mut Vec<String>,
}

/// The key of a note that each table has its own of. The first table's is `key` itself.
pub(crate) fn note_key(key: &str, index: usize) -> String {
    if index == 0 { key.into() } else { format!("{key} {index}") }
}

pub(super) fn is_snapshot_due(writer: &SourceWriter) -> bool {
    writer.note(SNAPSHOT) == Some(DUE)
}

pub(super) fn set_snapshot_due(settings: &Settings, writer: &mut SourceWriter, is_due: bool) {
    writer.set_note(SNAPSHOT, if is_due && !settings.is_stream() { DUE } else { "" });
}

fn ids_note(ids: impl Iterator<Item = Option<u64>>) -> String {
    let ids: Vec<_> = ids.map(|id| id.map_or("-".into(), |id| id.to_string())).collect();
    ids.join(" ").trim_end_matches([' ', '-']).into()
}

pub(super) fn creation(settings: &Settings) -> Creation {
    let mut creation = Creation::default();
    creation.is_stream = settings.is_stream();
    creation.warnings = settings.warnings.clone();
    creation.notes.extend((!settings.is_stream()).then(|| (SNAPSHOT.into(), DUE.into())));
    creation
}

fn fields_of(column: &Column, name: &str, is_stream: bool) -> Result<Vec<Field>> {
    let kind = column.kind.clone().map_err(|kind| error!("the column {} is a {kind}, which is not supported; leave it out with a list of columns", column.name))?;
    let field = Field::new(name, kind.clone());
    Ok(match (is_stream, column.is_key) {
        (true, _) => vec![field.nullable(), Field::new(format!("before_{name}"), kind).nullable()],
        (_, true) => vec![field.key()],
        _ => vec![field.nullable()],
    })
}

/// Gives a new source the fields of its table with this index.
pub(super) fn plan(
    settings: &Settings,
    index: usize,
    columns: &[Column],
    creation: &mut Creation,
) -> Result<()> {
    let captured = &settings.tables[index];
    let table = &captured.name;
    let listed = captured.columns.iter().map(|(own, name)| match column::find(columns, own) {
        Some(index) => Ok((&columns[index], name)),
        None => Err(error!("the table {table} has no column {own}")),
    });
    let mut chosen: Vec<_> = listed.collect::<Result<_>>()?;
    if chosen.is_empty() {
        chosen.extend(columns.iter().map(|column| (column, &column.name)));
    }
    let times_chosen =
        |column: &Column| chosen.iter().filter(|(other, _)| *other == column).count();
    if let Some(twice) = columns.iter().find(|column| times_chosen(column) > 1) {
        fail!("the column {} is listed twice", twice.name);
    } else if let Some(key) = columns
        .iter()
        .find(|column| column.is_key && times_chosen(column) == 0 && !settings.is_stream())
    {
        fail!("the list of columns must have {}, which is in the key of {table}", key.name);
    }
    let ids = ids_note(chosen.iter().map(|(column, _)| column.id));
    creation.notes.insert(note_key(IDS, index), ids);
    let mut fields =
        Vec::from_iter(settings.is_stream().then(|| Field::new("operation", Type::Text)));
    for (column, name) in chosen {
        fields.extend(fields_of(column, name, settings.is_stream())?);
    }
    creation.tables.push(fields);
    Ok(())
}

impl Table<'_> {
    /// The table's name in the database, without its schema.
    pub(crate) fn name(&self) -> &str {
        &self.settings.tables[self.index].name
    }

    /// A note of this table's own.
    pub(crate) fn note(&self, key: &str) -> Option<&str> {
        self.writer.note(&note_key(key, self.index))
    }

    pub(crate) fn set_note(&mut self, key: &str, value: &str) {
        self.writer.set_note(&note_key(key, self.index), value);
    }

    pub(super) fn field(&self, ordinal: usize) -> Option<&Field> {
        self.writer.fields().get(if self.settings.is_stream() { 1 + 2 * ordinal } else { ordinal })
    }

    pub(crate) fn kind(&self, ordinal: usize) -> &Type {
        self.field(ordinal).expect("each ordinal has a field").kind()
    }

    /// A row of nulls, which is what an ordinal has whose column is gone.
    pub(crate) fn blank(&self) -> Image {
        vec![Some(Value::Null); self.names.len()]
    }

    /// The ordinal of each of the columns that the database's rows have now. A column that was renamed keeps
    /// its ordinal, and a new one gets one, unless the source lists its columns.
    pub(crate) fn adopt(&mut self, columns: &[Column]) -> Result<Vec<Option<usize>>> {
        let ids = self.note(IDS).unwrap_or_default().split(' ').map(|id| id.parse().ok());
        let mut ordinals = column::ordinals(columns, self.names, &ids.collect::<Vec<_>>());
        let column_of = |ordinals: &[Option<usize>], ordinal| {
            ordinals.iter().position(|&other| other == Some(ordinal)).map(|index| &columns[index])
        };
        for (ordinal, name) in self.names.iter().enumerate() {
            let own = self.kind(ordinal);
            match column_of(&ordinals, ordinal).map(|column| &column.kind) {
                None if self.field(ordinal).is_some_and(Field::is_key) => {
                    fail!(
                        "the key's column {name} was renamed or dropped; drop the source and create it again"
                    );
                }
                Some(Ok(kind)) if !holds(own, kind) => {
                    fail!(
                        "the column {name} of {} has become a {kind}, which a {own} cannot hold exactly; create the source again",
                        self.name()
                    );
                }
                _ => {}
            }
        }
        let takes_all = self.settings.tables[self.index].columns.is_empty();
        for (column, ordinal) in
            columns.iter().zip(&mut ordinals).filter(|(_, ordinal)| ordinal.is_none() && takes_all)
        {
            self.writer.add_fields(fields_of(
                &Column { is_key: false, ..column.clone() },
                &column.name,
                self.settings.is_stream(),
            )?)?;
            *ordinal = Some(self.names.len());
            self.names.push(column.name.clone());
        }
        let ids = (0..self.names.len()).map(|ordinal| column_of(&ordinals, ordinal)?.id);
        self.set_note(IDS, &ids_note(ids));
        Ok(ordinals)
    }

    /// Calls [`adopt`](Self::adopt) with the table's present columns, and fails if their key is not the bus's.
    pub(crate) fn adopt_present(&mut self, columns: &[Column]) -> Result<Vec<Option<usize>>> {
        let ordinals = self.adopt(columns)?;
        let is_key = |ordinal: &Option<usize>| {
            ordinal.and_then(|ordinal| self.field(ordinal)).is_some_and(Field::is_key)
        };
        if !self.settings.is_stream()
            && self.writer.has_key()
            && columns
                .iter()
                .zip(&ordinals)
                .any(|(column, ordinal)| column.is_key != is_key(ordinal))
        {
            fail!("the key of {} has changed; drop the source and create it again", self.name());
        }
        Ok(ordinals)
    }

    /// A snapshot is of all the source's tables. An event stream never takes one.
    pub(crate) fn set_snapshot_due(&mut self, is_due: bool) {
        set_snapshot_due(self.settings, self.writer, is_due);
    }

    /// Takes a change. An update may come without its old row, and an old row may have only its key.
    pub(crate) fn change(
        &mut self,
        operation: Operation,
        old: Option<Image>,
        mut new: Option<Image>,
    ) -> Result<()> {
        for (new, old) in
            new.iter_mut().flatten().zip(old.iter().flatten()).filter(|(new, _)| new.is_none())
        {
            new.clone_from(&old.clone().filter(|old| *old != Value::Null));
        }
        if self.settings.is_stream() {
            return self.emit(operation, old, new);
        }
        let known = |image: &Image| {
            image.iter().map(|value| value.clone().unwrap_or(Value::Null)).collect::<Vec<_>>()
        };
        let old = old.as_ref().map(known);
        let is_whole = match new {
            None => old.map_or(Ok(false), |old| self.writer.delete(&old))?,
            Some(new) if new.iter().all(Option::is_some) => {
                self.writer.put(old.as_deref(), &new.into_iter().flatten().collect::<Vec<_>>())?
            }
            Some(new) => match self.writer.get(&old.clone().unwrap_or_else(|| known(&new))) {
                Some(kept) => self.writer.put(
                    old.as_deref(),
                    &new.into_iter()
                        .zip(kept)
                        .map(|(new, kept)| new.unwrap_or(kept))
                        .collect::<Vec<_>>(),
                )?,
                None => false,
            },
        };
        // The bus lacks a row that the database had, so the two differ in ways that the log does not show.
        if !is_whole {
            self.set_snapshot_due(true);
        }
        Ok(())
    }

    /// In an event stream it is a delete with no row, as among the bus's own deltas.
    pub(crate) fn truncate(&mut self) -> Result<()> {
        if self.settings.is_stream() {
            self.emit(Operation::Delete, None, None)
        } else {
            self.writer.truncate()
        }
    }

    fn emit(&mut self, operation: Operation, old: Option<Image>, new: Option<Image>) -> Result<()> {
        if !self.settings.operations.contains(&operation) {
            return Ok(());
        }
        let mut event = vec![operation.name().into()];
        for (ordinal, (new, old)) in new
            .unwrap_or_else(|| self.blank())
            .into_iter()
            .zip(old.unwrap_or_else(|| self.blank()))
            .enumerate()
        {
            let new = match (new, self.kind(ordinal)) {
                (Some(value), _) => value,
                (None, Type::Text) => UNAVAILABLE.into(),
                (None, Type::Binary) => Value::Binary(UNAVAILABLE.into()),
                _ => {
                    fail!(
                        "the log lacks a value of {}; set REPLICA IDENTITY FULL, and create the source again",
                        self.names[ordinal]
                    );
                }
            };
            event.extend([new, old.unwrap_or(Value::Null)]);
        }
        self.writer.put(None, &event).map(drop)
    }

    /// The error for a value that its ordinal cannot hold.
    pub(crate) fn misfit(
        &self,
        ordinal: usize,
        value: impl std::fmt::Display,
    ) -> deltabus_sql::Error {
        let name = &self.names[ordinal];
        let kind = self.kind(ordinal);
        let value = value.to_string().chars().take(60).collect::<String>();
        error!(
            "the column {name} has the value {value} in {}, which a {kind} cannot hold; create the source again, without that column if need be",
            self.name()
        )
    }
}
