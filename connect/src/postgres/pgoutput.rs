//! The messages of the plugin `pgoutput`, as changes to the bus's tables.

use deltabus::Value;
use deltabus_sql::Result;

use super::catalog::Attribute;
use super::database::{Postgres, value_in};
use super::fields::{Fields, malformed};
use super::layout::{self, LAYOUT};
use super::lsn::Lsn;
use super::setup::WHOLE_ROWS;
use crate::capture::{Image, Operation, Settings, Table, Tables};
use crate::error::transient;

pub(super) enum Step {
    Begin,
    Within,
    /// The transaction's end in the log, and its time.
    Commit(Lsn, u64),
    /// The log does not say what has happened to a row, for this reason.
    Gap(String),
}

/// Whether the table cannot do with the key of an old row.
pub(super) fn needs_whole_rows(settings: &Settings, table: &Table<'_>) -> bool {
    if settings.is_stream() {
        table.writer.note(WHOLE_ROWS).is_some()
    } else {
        !table.writer.has_key()
    }
}

pub(super) struct Decoder<'a> {
    settings: &'a Settings,
    /// For each table, the ordinal of each column that the log's rows have now.
    ordinals: Vec<Vec<Option<usize>>>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(settings: &'a Settings) -> Self {
        Self { settings, ordinals: vec![Vec::new(); settings.tables.len()] }
    }

    /// `catalog` is a connection that takes queries.
    pub(super) fn decode(
        &mut self,
        mut message: Fields<'_>,
        catalog: &mut Postgres,
        tables: &mut Tables<'_>,
    ) -> Result<Step> {
        let index_of = |id| catalog.relations.iter().position(|relation| relation.id == id);
        match message.u8()? {
            b'B' => return Ok(Step::Begin),
            b'C' => {
                let _flags = message.u8()?;
                let _start = message.u64()?;
                return Ok(Step::Commit(Lsn(message.u64()?), message.u64()?));
            }
            b'R' => {
                if let Some(index) = index_of(message.u32()?) {
                    self.ordinals[index] = describe(message, catalog, &mut tables.get(index))?;
                }
            }
            kind @ (b'I' | b'U' | b'D') => {
                let operation = match kind {
                    b'I' => Operation::Insert,
                    b'U' => Operation::Update,
                    _ => Operation::Delete,
                };
                if let Some(index) = index_of(message.u32()?)
                    && self.settings.operations.contains(&operation)
                {
                    return self.change(operation, message, &mut tables.get(index));
                }
            }
            b'T' => {
                let count = message.u32()?;
                let _options = message.u8()?;
                for _ in 0..count {
                    index_of(message.u32()?)
                        .map_or(Ok(()), |index| tables.get(index).truncate())?;
                }
            }
            _ => {}
        }
        Ok(Step::Within)
    }

    fn change(
        &self,
        operation: Operation,
        mut message: Fields<'_>,
        table: &mut Table<'_>,
    ) -> Result<Step> {
        let has_whole_old_row = message.0.first() == Some(&b'O');
        if operation != Operation::Insert
            && !has_whole_old_row
            && needs_whole_rows(self.settings, table)
        {
            return Ok(Step::Gap(format!(
                "{} was changed while it lacked REPLICA IDENTITY FULL",
                table.name()
            )));
        }
        let mut old = None;
        let mut new = None;
        while !message.0.is_empty() {
            let image = if message.u8()? == b'N' { &mut new } else { &mut old };
            *image = Some(self.image(&mut message, table)?);
        }
        table.change(operation, old, new).map(|()| Step::Within)
    }

    fn image(&self, message: &mut Fields<'_>, table: &Table<'_>) -> Result<Image> {
        let ordinals = &self.ordinals[table.index];
        let mut image = table.blank();
        if usize::from(message.u16()?) != ordinals.len() {
            return Err(malformed());
        }
        for &ordinal in ordinals {
            let kind = message.u8()?;
            let text = if kind == b't' { message.value()? } else { None };
            if let Some(ordinal) = ordinal {
                image[ordinal] = (kind != b'u')
                    .then(|| text.map_or(Ok(Value::Null), |text| value_in(table, ordinal, text)))
                    .transpose()?;
            }
        }
        Ok(image)
    }
}

/// Takes the columns that a table's next rows have, and gives their ordinals.
fn describe(
    mut message: Fields<'_>,
    catalog: &mut Postgres,
    table: &mut Table<'_>,
) -> Result<Vec<Option<usize>>> {
    let _schema = message.name()?;
    let _name = message.name()?;
    let identity = message.u8()?;
    let mut logged = Vec::new();
    for _ in 0..message.u16()? {
        logged.push(Attribute {
            is_key: message.u8()? & 1 != 0,
            name: message.name()?.into(),
            declared: (message.u32()?, message.u32()? as i32),
            ..Attribute::default()
        });
    }
    let relation = &catalog.relations[table.index];
    let earlier = layout::from_note(table.note(LAYOUT).unwrap_or_default());
    if !layout::identify(&mut logged, &earlier, &relation.attributes(&mut catalog.wire)?) {
        // The log has a transaction a moment before queries see it.
        return Err(transient!("the log has columns of {} that its catalog lacks", relation.name));
    }
    if !layout::is_same(&earlier, &logged) {
        // The log has no rows for what `ALTER TABLE` does to them, such as giving them a default.
        table.set_snapshot_due(true);
        table.set_note(LAYOUT, &layout::to_note(&logged));
    }
    let captured = logged.iter().filter(|attribute| !attribute.is_generated);
    let columns: Vec<_> = captured.map(|attribute| relation.column(attribute)).collect();
    // Any other identity flags every column or none, whatever the key.
    let mut ordinals = match identity {
        b'd' | b'i' => table.adopt_present(&columns)?,
        _ => table.adopt(&columns)?,
    }
    .into_iter();
    let ordinal =
        |attribute: &Attribute| if attribute.is_generated { None } else { ordinals.next()? };
    Ok(logged.iter().map(ordinal).collect())
}
