//! `CREATE`, `ALTER` and `DROP`, for what lives in the partition `sql`.

use deltabus::Value;
use sqlparser::ast::{ColumnDef, Ident};

use super::modify::{check_downstream, write_rows};
use super::siddhi::drop_source_of;
use crate::Result;
use crate::database::Database;
use crate::error::fail;
use crate::lifecycle::{check_is_unread, drop_writer_of};
use crate::plan::Planner;
use crate::relation::{Relation, delta_stream_of, property};
use crate::shape::{effective, set_properties};
use crate::syntax::{Create, IfTaken, Kind, Property, is_named};

pub(super) fn create<'a>(mut planner: Planner<'a>, create: &'a Create) -> Result<()> {
    if create.is_virtual {
        fail!("a virtual relation can be created only inside an application");
    }
    let old = planner.taken(&create.name, create.kind, create.if_taken)?;
    if old.is_some() && create.if_taken == IfTaken::Keep {
        return Ok(());
    }
    let query = create.query.as_ref().map(|query| planner.query(query)).transpose()?;
    let relation = planner.shape(create, query.as_ref())?;
    relation.check_can_be_fed()?;
    old.iter().try_for_each(|old| check_downstream(&planner, &old.name))?;
    let columns = relation.columns([])?;
    let rows = query
        .map(|query| planner.fit(query, &relation, &columns).and_then(|plan| planner.run(plan)))
        .transpose()?;

    old.iter().try_for_each(|old| remove(planner.database, old))?;
    relation.declare(planner.database.writer()?)?;
    let Some(rows) = rows else { return Ok(()) };
    let relation = planner.database.get(&Ident::with_quote('"', &relation.name), false)?;
    write_rows(planner.database, &relation, &rows)
}

/// `STREAM` also stands for a table stream, and `TABLE` for a changelog or any source's relation.
pub(super) fn check_kind(relation: &Relation, kind: Kind, verb: &str) -> Result<()> {
    let is_loose = matches!(
        (kind, relation.kind),
        (Kind::Stream, Kind::TableStream) | (Kind::Table, Kind::Changelog)
    ) || kind == Kind::Table && relation.property(property::SOURCE).is_some();
    if relation.kind != kind && !is_loose {
        fail!("{} is a {}; use {verb} {}", relation.name, relation.kind, relation.kind.keywords());
    }
    Ok(())
}

pub(super) fn remove(database: &mut Database, relation: &Relation) -> Result<()> {
    relation.check_own("drop")?;
    check_is_unread(database, &[relation.stored_name()], None)?;
    if relation.kind == Kind::Type
        && let Some(user) = database
            .relations()?
            .iter()
            .find(|other| is_of(other, relation) || has_column_of(other, relation))
    {
        fail!("cannot drop type {}: {} {} uses it", relation.name, user.kind, user.name);
    }
    database.remove(relation)
}

fn is_of(relation: &Relation, named_type: &Relation) -> bool {
    relation.property(property::TYPE) == Some(&named_type.name)
}

fn has_column_of(relation: &Relation, named_type: &Relation) -> bool {
    relation.marks(property::USES).any(|name| name == named_type.name)
}

pub(super) fn drop(
    mut planner: Planner<'_>,
    kind: Kind,
    names: &[Ident],
    if_exists: bool,
    check_is_alone: impl Fn() -> Result<()>,
) -> Result<()> {
    for name in names {
        if delta_stream_of(name).is_some() {
            fail!(at name.span.start, "cannot drop {}: a delta stream cannot be written", name.value);
        } else if if_exists && planner.find(name, kind == Kind::Type)?.is_none() {
            continue;
        }
        let relation = planner.get(name, kind == Kind::Type)?;
        let dropped = check_kind(&relation, kind, "DROP").and_then(|()| match relation.writer() {
            Some(_) if names.len() > 1 => {
                fail!(
                    "{} has an application or a source, and must be dropped by itself",
                    relation.name
                )
            }
            Some(_) => {
                check_is_alone()?;
                drop_writer_of(planner.database, &relation)?;
                drop_source_of(planner.database, name)
            }
            None => remove(planner.database, &relation),
        });
        dropped.map_err(|error| error.at(name.span.start))?;
    }
    Ok(())
}

fn altered(planner: &mut Planner<'_>, kind: Kind, name: &Ident) -> Result<Relation> {
    if matches!(kind, Kind::TableStream | Kind::Connection) || kind.running().is_some() {
        fail!("ALTER {} is not supported; create it again", kind.keywords());
    }
    let relation = planner.target(name, kind == Kind::Type, "alter")?;
    check_kind(&relation, kind, "ALTER").map(|()| relation)
}

pub(super) fn set(
    mut planner: Planner<'_>,
    kind: Kind,
    name: &Ident,
    properties: &[Property],
) -> Result<()> {
    if effective(properties)?.is_empty() {
        return planner.get(name, kind == Kind::Type).map(|_| ());
    }
    let mut relation = altered(&mut planner, kind, name)?;
    set_properties(&mut relation, properties, false)?;
    relation.declare(planner.database.writer()?)
}

/// A type's new columns go to every table of it, in the same block.
pub(super) fn add_columns<'a>(
    mut planner: Planner<'a>,
    kind: Kind,
    name: &Ident,
    columns: &'a [(ColumnDef, IfTaken)],
) -> Result<()> {
    let mut changed = vec![altered(&mut planner, kind, name)?];
    if let Some(of) = changed[0].property(property::TYPE) {
        fail!(
            "{} is of the type {of}; use ALTER TYPE {of}, which changes every table of it",
            changed[0].name
        );
    }
    for other in if kind == Kind::Type { planner.database.relations()? } else { Vec::new() } {
        if has_column_of(&other, &changed[0]) {
            fail!(
                "cannot alter type {}: a column of {} {} is of it, and a column cannot change",
                changed[0].name,
                other.kind,
                other.name
            );
        } else if is_of(&other, &changed[0]) {
            changed.push(other.check_own("alter").map(|()| other)?);
        }
    }
    for mut relation in changed {
        let old_width = relation.fields.len();
        let key = relation.key();
        for (column, if_taken) in columns {
            if !(*if_taken == IfTaken::Keep
                && relation.fields.iter().any(|field| is_named(&column.name, field.name())))
            {
                planner.add_column(&mut relation, column)?;
            }
        }
        if relation.key() != key {
            fail!("the primary key of {} cannot be changed", relation.name);
        }
        let added: Vec<_> = (old_width..relation.fields.len())
            .map(|column| planner.default_of(&relation, column))
            .collect::<Result<_>>()?;
        relation.declare(planner.database.writer()?)?;
        fill(planner.database, &relation, &added)?;
    }
    Ok(())
}

/// Gives the rows that a table has the defaults of its last columns, which were just added.
fn fill(database: &mut Database, relation: &Relation, added: &[Value]) -> Result<()> {
    let transaction = database.writer()?;
    let old_width = relation.fields.len() - added.len();
    let table = transaction
        .tables()
        .iter()
        .find(|table| table.id() == relation.info().id())
        .and_then(|table| table.table());
    let is_given =
        |(field, value): (&deltabus::Field, &Value)| *value != Value::Null || !field.is_nullable();
    let Some(table) =
        table.filter(|_| relation.fields[old_width..].iter().zip(added).any(is_given))
    else {
        return Ok(());
    };
    let rows: Vec<_> =
        transaction.rows(table).iter().map(|record| (record.key(), record.values())).collect();
    for (key, mut row) in rows {
        row[old_width..].clone_from_slice(added);
        let filled = transaction.block().replace(table, &key, &row);
        filled.map_err(|error| {
            crate::Error::from(error)
                .within(format!("{} has rows, so a NOT NULL column needs a DEFAULT", relation.name))
        })?;
    }
    Ok(())
}
