//! `UPDATE`, `DELETE` and `TRUNCATE`, and what all changes share. Each finds all its rows before it changes any.

use deltabus::{Dynamic, Table, Value};
use sqlparser::ast::{self, Assignment, AssignmentTarget, FromTable, TableFactor, TableWithJoins};

use crate::database::Database;
use crate::error::{error, fail, refuse};
use crate::expr::Expr;
use crate::plan::{Item, Plan, Planner, Scope, Typed};
use crate::relation::{Relation, property};
use crate::syntax::{Kind, is_named, plain_name};
use crate::value::same_values;
use crate::{Error, Result};

/// A change to a table, by the key or the id of a row that it has.
pub(super) enum Edit {
    Insert(Vec<Value>),
    Update(Vec<Value>, Vec<Value>),
    Delete(Vec<Value>),
}

fn explained(relation: &Relation) -> impl Fn(deltabus::Error) -> Error {
    |error| match error {
        deltabus::Error::DuplicateKey { table, key } => {
            error!("table {table} already has the key {key}; use UPDATE or MERGE")
        }
        deltabus::Error::Invalid(_)
        | deltabus::Error::InvalidValue { .. }
        | deltabus::Error::InvalidBookRow { .. } => {
            Error::from(error).within(format!("cannot write to {}", relation.name))
        }
        other => other.into(),
    }
}

fn table_of(relation: &Relation, verb: &str) -> Result<Table<Dynamic>> {
    relation.info().table().ok_or_else(|| {
        error!("cannot {verb} {}: it is a stream, whose events never change", relation.name)
    })
}

pub(super) fn write_rows(
    database: &mut Database,
    relation: &Relation,
    rows: &[Vec<Value>],
) -> Result<()> {
    let mut block = database.writer()?.block();
    let info = relation.info();
    let written = rows.iter().try_for_each(|row| match (info.table(), info.event_stream()) {
        (Some(table), _) if relation.kind == Kind::Changelog => block.upsert(table, row),
        (Some(table), _) => block.insert(table, row),
        (_, stream) => stream.map_or(Ok(()), |stream| block.emit(stream, row)),
    });
    written.map_err(explained(relation))
}

/// Every key that is given up goes before any is taken, so that rows may trade keys. They may trade
/// the values of a unique index too.
pub(super) fn apply(
    database: &mut Database,
    relation: &Relation,
    edits: Vec<Edit>,
) -> Result<usize> {
    let table = table_of(relation, "change")?;
    let key = relation.key();
    let count = edits.len();
    let mut block = database.writer()?.block();
    let mut arrivals = Vec::new();
    let keeps_key = |old: &[Value], row: &[Value]| {
        key.iter()
            .zip(old)
            .all(|(&column, old)| same_values(&row[column..=column], std::slice::from_ref(old)))
    };
    if edits.is_empty() {
        block.count_attempt(table);
    }
    block.defer_unique_checks(|block| {
        for edit in edits {
            match edit {
                Edit::Insert(row) => arrivals.push(row),
                Edit::Update(old, row) if keeps_key(&old, &row) => {
                    block.replace(table, &old, &row).map_err(explained(relation))?;
                }
                Edit::Update(old, row) => {
                    block.delete_strict(table, &old).map(|_| arrivals.push(row))?;
                }
                Edit::Delete(old) => _ = block.delete_strict(table, &old)?,
            }
        }
        Ok::<_, Error>(())
    })?;
    write_rows(database, relation, &arrivals).map(|()| count)
}

/// Fails if the statement has read the delta stream of the table that it writes.
pub(super) fn check_downstream(planner: &Planner<'_>, table: &str) -> Result<()> {
    let is_downstream = planner.reads.iter().any(|read| {
        read.is_delta && read.relation.name == table
            || read.relation.marks(property::DOWNSTREAM_OF).any(|name| name == table)
    });
    if is_downstream {
        Err(deltabus::Error::Downstream { table: table.into() }.into())
    } else {
        Ok(())
    }
}

/// The table that an `UPDATE`, a `DELETE` or a `MERGE` changes.
pub(super) fn edited(
    planner: &mut Planner<'_>,
    factor: &TableFactor,
    verb: &str,
) -> Result<Relation> {
    let TableFactor::Table { name, args: None, version: None, .. } = factor else {
        fail!("cannot {verb} {factor}; name a table")
    };
    let relation = planner.target(plain_name(name)?, false, verb)?;
    table_of(&relation, verb).map(|_| relation)
}

/// What one of `VALUES` or `SET` puts in a column.
fn cell<'a>(
    planner: &mut Planner<'a>,
    expr: &'a ast::Expr,
    relation: &Relation,
    column: usize,
    scope: &mut Scope<'_>,
) -> Result<Typed> {
    let field = &relation.fields[column];
    match expr {
        ast::Expr::Identifier(word) if word.quote_style.is_none() && is_named(word, "default") => {
            Ok(Typed::new(
                Expr::literal(planner.default_of(relation, column)?),
                field.kind().clone(),
            ))
        }
        _ => planner.assignment(expr, field, scope),
    }
}

/// A whole row from one row of `VALUES`.
pub(super) fn values_row<'a>(
    planner: &mut Planner<'a>,
    relation: &Relation,
    columns: &[usize],
    values: &'a [ast::Expr],
    scope: &mut Scope<'_>,
) -> Result<Vec<Typed>> {
    if values.len() != columns.len() {
        fail!(
            "{} columns of {} are to be filled, but {} values are given",
            columns.len(),
            relation.name,
            values.len()
        );
    }
    let given = columns
        .iter()
        .zip(values)
        .map(|(&column, expr)| Ok((column, cell(planner, expr, relation, column, scope)?)));
    let given = given.collect::<Result<_>>()?;
    planner.whole_row(relation, given)
}

/// `row` with what `SET` says in place of some of its values.
pub(super) fn set_row<'a>(
    planner: &mut Planner<'a>,
    relation: &Relation,
    mut row: Vec<Typed>,
    assignments: &'a [Assignment],
    scope: &mut Scope<'_>,
) -> Result<Vec<Typed>> {
    let name = |assignment: &Assignment| match &assignment.target {
        AssignmentTarget::ColumnName(name) => match &name.0[..] {
            // Only a column of the statement's own table can be meant.
            [table, column] if table.as_ident().is_some_and(|table| scope.ends_with(table)) => {
                Ok(ast::ObjectName(vec![column.clone()]))
            }
            _ => Ok(name.clone()),
        },
        other => Err(Error::unsupported(format!("SET {other}"))),
    };
    let names: Vec<_> = assignments.iter().map(name).collect::<Result<_>>()?;
    for (column, assignment) in relation.columns(&names)?.into_iter().zip(assignments) {
        row[column] = cell(planner, &assignment.value, relation, column, scope)?;
    }
    Ok(row)
}

/// An `UPDATE` or a `DELETE` that has been planned.
pub(super) struct Editing {
    pub(super) relation: Relation,
    /// The key of each row that changes, and for an update its new values. A truncate has none.
    pub(super) rows: Option<Plan>,
    key_width: usize,
}

impl Editing {
    /// Makes the changes, and tells how many there were.
    pub(super) fn run(self, mut planner: Planner<'_>) -> Result<usize> {
        let Self { relation, rows, key_width } = self;
        let Some(rows) = rows else { return clear(planner.database, &relation) };
        let edits = planner.run(rows)?.into_iter().map(|mut key| match key.split_off(key_width) {
            row if row.is_empty() => Edit::Delete(key),
            row => Edit::Update(key, row),
        });
        apply(planner.database, &relation, edits.collect())
    }
}

/// Plans `assignments` for the rows that pass `selection`, or their deletion if there are none.
fn edit<'a>(
    planner: &mut Planner<'a>,
    relation: Relation,
    table: &'a TableWithJoins,
    selection: Option<&'a ast::Expr>,
    assignments: &'a [Assignment],
) -> Result<Editing> {
    let plan = planner.from(std::slice::from_ref(table), selection)?;
    let mut values: Vec<_> =
        plan.identity.iter().flatten().map(|&column| plan.typed(column)).collect();
    let key_width = values.len();
    if !assignments.is_empty() {
        let row = (0..relation.fields.len()).map(|column| plan.typed(column)).collect();
        values.extend(set_row(
            planner,
            &relation,
            row,
            assignments,
            &mut Scope::new(&plan.columns),
        )?);
    }
    check_downstream(planner, &relation.name)?;
    let rows = planner.project_only(plan, values.into_iter().map(Item::hidden).collect());
    Ok(Editing { relation, rows: Some(rows), key_width })
}

pub(super) fn update<'a>(planner: &mut Planner<'a>, update: &'a ast::Update) -> Result<Editing> {
    let ast::Update {
        update_token: _,
        table,
        assignments,
        selection,
        optimizer_hints,
        on_cluster,
        from,
        returning,
        output,
        or,
        order_by,
        limit,
        settings,
    } = update;
    refuse(&[
        (
            from.is_some() || !table.joins.is_empty(),
            "UPDATE with FROM or JOIN, for which there is MERGE,",
        ),
        (returning.is_some() || output.is_some(), "RETURNING"),
        (or.is_some(), "UPDATE OR"),
        (!order_by.is_empty() || limit.is_some(), "ORDER BY or LIMIT in UPDATE"),
        (!optimizer_hints.is_empty() || on_cluster.is_some() || settings.is_some(), "a hint"),
    ])?;
    let relation = edited(planner, &table.relation, "update")?;
    edit(planner, relation, table, selection.as_ref(), assignments)
}

pub(super) fn delete<'a>(planner: &mut Planner<'a>, delete: &'a ast::Delete) -> Result<Editing> {
    let ast::Delete {
        delete_token: _,
        from,
        selection,
        optimizer_hints,
        tables,
        on_cluster,
        using,
        returning,
        output,
        order_by,
        limit,
        settings,
    } = delete;
    let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = from;
    refuse(&[
        (
            using.is_some() || !tables.is_empty() || from.len() != 1 || !from[0].joins.is_empty(),
            "DELETE with USING or JOIN, for which there is MERGE,",
        ),
        (returning.is_some() || output.is_some(), "RETURNING"),
        (!order_by.is_empty() || limit.is_some(), "ORDER BY or LIMIT in DELETE"),
        (!optimizer_hints.is_empty() || on_cluster.is_some() || settings.is_some(), "a hint"),
    ])?;
    let relation = edited(planner, &from[0].relation, "delete from")?;
    if selection.is_some() {
        return edit(planner, relation, &from[0], selection.as_ref(), &[]);
    }
    planner.factor(&from[0].relation)?;
    Ok(Editing { relation, rows: None, key_width: 0 })
}

pub(super) fn truncate(mut planner: Planner<'_>, truncate: &ast::Truncate) -> Result<()> {
    let ast::Truncate {
        table: _,
        table_names,
        if_exists,
        partitions,
        identity,
        cascade,
        on_cluster,
    } = truncate;
    refuse(&[
        (partitions.is_some(), "PARTITION"),
        (table_names.iter().any(|table| table.only || table.has_asterisk), "ONLY or * in TRUNCATE"),
        (identity.is_some() || cascade.is_some() || on_cluster.is_some(), "an option of TRUNCATE"),
    ])?;
    for table in table_names {
        let name = plain_name(&table.name)?;
        if !*if_exists || planner.find(name, false)?.is_some() {
            let relation = planner.target(name, false, "truncate")?;
            clear(planner.database, &relation)?;
        }
    }
    Ok(())
}

fn clear(database: &mut Database, relation: &Relation) -> Result<usize> {
    let table = table_of(relation, "truncate")?;
    let transaction = database.writer()?;
    let rows = transaction.rows(table).len();
    Ok(transaction.block().truncate(table).map(|()| rows)?)
}
