//! `INSERT`. It finds all its rows before it writes any, since a subquery may read the same table.

use deltabus::Value;
use sqlparser::ast;

use super::modify::{check_downstream, values_row, write_rows};
use crate::error::{error, fail};
use crate::plan::{Planner, Scope, check_query_clauses};
use crate::relation::Relation;
use crate::shape::insert_parts;
use crate::syntax::plain_values;
use crate::value::Tuple;
use crate::{Result, Statement};

/// Inserts rows, and tells how many.
pub(super) fn insert<'a>(
    mut planner: Planner<'a>,
    insert: &'a ast::Insert,
    later_rows: &[Statement],
) -> Result<usize> {
    let (name, query) = insert_parts(insert)?;
    let relation = planner.target(name, false, "write to")?;
    let columns = relation.columns(&insert.columns)?;
    let rows = match plain_values(query) {
        Some(values) => {
            check_query_clauses(query)?;
            evaluate(&mut planner, &relation, &columns, values)?
        }
        None => {
            let plan = planner.query(query)?;
            let plan = planner.fit(plan, &relation, &columns)?;
            planner.run(plan)?
        }
    };
    check_downstream(&planner, &relation.name)?;

    let mut count = rows.len();
    let mut waiting = Vec::new();
    for batch in later_rows {
        if (planner.database.interrupt)().is_break() {
            return Err(deltabus::Error::Interrupted.into());
        }
        let values = batch.parse_rows()?;
        let mut planner = planner.aside();
        planner.writes = true;
        let rows = evaluate(&mut planner, &relation, &columns, &values)?;
        check_downstream(&planner, &relation.name)?;
        count += rows.len();
        waiting.push(pack(rows)?);
    }
    write_rows(planner.database, &relation, &rows)?;
    for packed in waiting {
        write_rows(planner.database, &relation, &unpack(&packed)?)?;
    }
    Ok(count)
}

/// Each value takes the type of its own column, whatever the other rows have there.
fn evaluate<'a>(
    planner: &mut Planner<'a>,
    relation: &Relation,
    columns: &[usize],
    values: &'a ast::Values,
) -> Result<Vec<Vec<Value>>> {
    let rows = values.rows.iter().map(|row| {
        let cells = values_row(planner, relation, columns, &row.content, &mut Scope::default());
        let values = cells.and_then(|cells| {
            cells.iter().map(|cell| Ok(cell.expr.eval(&[])?.into_owned())).collect()
        });
        values.map_err(|error| error.at(row.opening_token.0.span.start))
    });
    rows.collect()
}

/// Rows in about as many bytes as their text, where each value would take 32.
fn pack(rows: Vec<Vec<Value>>) -> Result<Box<[u8]>> {
    let rows: Vec<_> = rows.into_iter().map(|row| Tuple(row.into())).collect();
    postcard::to_stdvec(&rows).map(Box::from).map_err(|cause| error!("cannot keep rows: {cause}"))
}

fn unpack(packed: &[u8]) -> Result<Vec<Vec<Value>>> {
    match postcard::from_bytes::<Vec<Tuple>>(packed) {
        Ok(rows) => Ok(rows.into_iter().map(|row| row.0.into()).collect()),
        Err(cause) => fail!("cannot keep rows: {cause}"),
    }
}
