//! The bus's side of a captured table.
//!
//! Each column that is captured has an *ordinal*, which the database's rows find by name. In a table it is
//! the field's index. An event stream has `operation`, and then each ordinal's field and its `before_` field.

use deltabus::{Field, Type, Value};
use deltabus_sql::{Creation, Result};

use super::{Operation, Settings};
use crate::error::{error, fail};
use crate::options::UNAVAILABLE;
use crate::runtime::SourceWriter;

const SNAPSHOT: &str = "snapshot";
const DUE: &str = "due";

/// A column of the database's table.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// The bus's type for it, or the database's name of one that the bus lacks.
    pub(crate) kind: Result<Type, String>,
    pub(crate) is_key: bool,
}

/// A row by ordinal. A value is `None` where the log leaves it out as unchanged.
pub(crate) type Image = Vec<Option<Value>>;

pub(crate) struct Table<'a> {
    pub(crate) writer: &'a mut SourceWriter,
    settings: &'a Settings,
    /// Each ordinal's name in the database.
    names: Vec<String>,
}

/// The column that `name` means: exactly, or else in any case.
pub(super) fn find(columns: &[Column], name: &str) -> Option<usize> {
    let exact = columns.iter().position(|column| column.name == name);
    exact.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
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

/// The fields of a new source.
pub(super) fn fields(settings: &Settings, columns: &[Column]) -> Result<Vec<Field>> {
    let table = &settings.table;
    let listed = settings.columns.iter().map(|(own, name)| match find(columns, own) {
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
    let mut fields =
        Vec::from_iter(settings.is_stream().then(|| Field::new("operation", Type::Text)));
    for (column, name) in chosen {
        fields.extend(fields_of(column, name, settings.is_stream())?);
    }
    Ok(fields)
}

impl<'a> Table<'a> {
    pub(super) fn new(settings: &'a Settings, writer: &'a mut SourceWriter) -> Self {
        let mut table = Self {
            writer,
            settings,
            names: settings.columns.iter().map(|(own, _)| own.clone()).collect(),
        };
        if table.names.is_empty() {
            table.names = (0..)
                .map_while(|ordinal| table.field(ordinal))
                .map(|field| field.name().into())
                .collect();
        }
        table
    }

    fn field(&self, ordinal: usize) -> Option<&Field> {
        self.writer.fields().get(if self.settings.is_stream() { 1 + 2 * ordinal } else { ordinal })
    }

    pub(crate) fn kind(&self, ordinal: usize) -> &Type {
        self.field(ordinal).expect("each ordinal has a field").kind()
    }

    /// A row of nulls, which is what an ordinal has whose column is gone.
    pub(crate) fn blank(&self) -> Image {
        vec![Some(Value::Null); self.names.len()]
    }

    /// The ordinal of each of the columns that the database's rows have now. A new column gets one, unless the
    /// source lists its columns.
    pub(crate) fn adopt(&mut self, columns: &[Column]) -> Result<Vec<Option<usize>>> {
        let mut ordinals = vec![None; columns.len()];
        for (ordinal, name) in self.names.iter().enumerate() {
            match find(columns, name) {
                Some(index) => ordinals[index] = Some(ordinal),
                None if self.field(ordinal).is_some_and(Field::is_key) => {
                    fail!(
                        "the key's column {name} was renamed or dropped; drop the source and create it again"
                    );
                }
                None => {}
            }
        }
        for (column, ordinal) in columns
            .iter()
            .zip(&mut ordinals)
            .filter(|(_, ordinal)| ordinal.is_none() && self.settings.columns.is_empty())
        {
            self.writer.add_fields(fields_of(
                &Column { is_key: false, ..column.clone() },
                &column.name,
                self.settings.is_stream(),
            )?)?;
            *ordinal = Some(self.names.len());
            self.names.push(column.name.clone());
        }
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
            fail!(
                "the key of {} has changed; drop the source and create it again",
                self.settings.table
            );
        }
        Ok(ordinals)
    }

    pub(crate) fn is_snapshot_due(&self) -> bool {
        self.writer.note(SNAPSHOT) == Some(DUE)
    }

    /// An event stream never takes one.
    pub(crate) fn set_snapshot_due(&mut self, is_due: bool) {
        self.writer.set_note(SNAPSHOT, if is_due && !self.settings.is_stream() { DUE } else { "" });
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
            "the column {name} has the value {value}, which a {kind} cannot hold; create the source again, without that column if need be"
        )
    }
}
