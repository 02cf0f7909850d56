//! `MERGE`: an outer join of the source to the target, and the first clause that fits each row.

use deltabus::{Type, Value};
use sqlparser::ast::{
    self, Ident, MergeAction, MergeClause, MergeClauseKind, MergeInsertKind, MergeUpdateKind,
};

use super::modify::{Edit, apply, check_downstream, edited, set_row, values_row};
use crate::error::{fail, refuse};
use crate::expr::Expr;
use crate::plan::{Column, Item, Plan, Planner, Reach, Scope, Typed};
use crate::relation::Relation;
use crate::value::{Map, Tuple, is_null};
use crate::{Error, Result};

enum Action {
    Insert(Vec<Typed>),
    Update(Vec<Typed>),
    Delete,
    Nothing,
}

struct Clause {
    /// Whether its rows have a source side, and a target side.
    has: [bool; 2],
    condition: Option<Expr>,
    action: Action,
}

/// Gives a plan a last, hidden column that is null only where a join pads it.
fn marked(planner: &mut Planner<'_>, plan: Plan) -> Plan {
    let mut items: Vec<_> = (0..plan.columns.len()).map(|index| plan.item(index)).collect();
    items.push(Item::hidden(Typed::new(Expr::literal(true), Type::Bool)));
    let names = plan.columns.clone();
    let mut plan = planner.project_only(plan, items);
    plan.columns[..names.len()].clone_from_slice(&names);
    plan
}

pub(super) fn merge<'a>(mut planner: Planner<'a>, merge: &'a ast::Merge) -> Result<usize> {
    let ast::Merge { merge_token: _, into: _, table, source, on, clauses, optimizer_hints, output } =
        merge;
    refuse(&[
        (output.is_some(), "RETURNING"),
        (!optimizer_hints.is_empty(), "a hint"),
        (clauses.is_empty(), "MERGE without WHEN"),
    ])?;
    let relation = edited(&mut planner, table, "merge into")?;
    let sides =
        [planner.factor(source)?, planner.factor(table)?].map(|side| marked(&mut planner, side));
    let split = sides[0].columns.len();
    let key: Vec<_> = sides[1].identity.iter().flatten().map(|column| split + column).collect();
    let keeps_target =
        clauses.iter().any(|clause| clause.clause_kind == MergeClauseKind::NotMatchedBySource);
    let joined = planner.join_on(sides, [true, keeps_target], on)?;
    let bind = |clause: &'a MergeClause| {
        bind_clause(&mut planner, clause, &relation, &joined, split)
            .map_err(|error| error.at(clause.when_token.0.span.start))
    };
    let clauses: Vec<_> = clauses.iter().map(bind).collect::<Result<_>>()?;
    check_downstream(&planner, &relation.name)?;

    let mut edits = Vec::new();
    let mut edited_keys = Map::default();
    for row in planner.run(joined)? {
        let Some(action) =
            action_for(&clauses, [!is_null(&row[split - 1]), !is_null(&row[row.len() - 1])], &row)?
        else {
            continue;
        };
        let values = |cells: &[Typed]| {
            cells.iter().map(|cell| Ok(cell.expr.eval(&row)?.into_owned())).collect::<Result<_>>()
        };
        let key: Vec<_> = key.iter().map(|&column| row[column].clone()).collect();
        if matches!(action, Action::Update(_) | Action::Delete)
            && edited_keys.insert(Tuple(key[..].into()), ()).is_some()
        {
            let which = if relation.has_row_ids() {
                String::new()
            } else {
                format!(" with the key {}", Value::Struct(key))
            };
            fail!(
                "MERGE would change the row of {}{which} twice, since several source rows match it; from a table stream, leave out UPDATE_BEFORE",
                relation.name
            );
        }
        edits.push(match action {
            Action::Insert(cells) => Edit::Insert(values(cells)?),
            Action::Update(cells) => Edit::Update(key, values(cells)?),
            Action::Delete => Edit::Delete(key),
            Action::Nothing => continue,
        });
    }
    apply(planner.database, &relation, edits)
}

fn action_for<'c>(
    clauses: &'c [Clause],
    has: [bool; 2],
    row: &[Value],
) -> Result<Option<&'c Action>> {
    for clause in clauses.iter().filter(|clause| clause.has == has) {
        if clause.condition.as_ref().map_or(Ok(true), |condition| condition.holds(row))? {
            return Ok(Some(&clause.action));
        }
    }
    Ok(None)
}

fn bind_clause<'a>(
    planner: &mut Planner<'a>,
    clause: &'a MergeClause,
    relation: &Relation,
    joined: &Plan,
    split: usize,
) -> Result<Clause> {
    let has = match clause.clause_kind {
        MergeClauseKind::Matched => [true, true],
        MergeClauseKind::NotMatchedBySource => [false, true],
        _ => [true, false],
    };
    // A bare name means a column of a side that is there.
    let reach = |(index, column): (usize, &Column)| match has[usize::from(index >= split)]
        || column.reach == Reach::None
    {
        true => column.clone(),
        false => Column { reach: Reach::Qualified, ..column.clone() },
    };
    let columns: Vec<_> = joined.columns.iter().enumerate().map(reach).collect();
    let scope = &mut Scope::new(&columns);
    let by_name = || {
        let source = Scope::new(&columns[..split]);
        let cell = |field: &deltabus::Field| {
            source.resolve(&[&Ident::new(field.name())])?.value.assigned_to(field)
        };
        relation.fields.iter().map(cell).collect::<Result<_>>()
    };
    let action = match &clause.action {
        MergeAction::Delete { .. } if has[1] => Action::Delete,
        MergeAction::DoNothing { .. } => Action::Nothing,
        MergeAction::Update(update)
            if has[1] && update.update_predicate.is_none() && update.delete_predicate.is_none() =>
        {
            Action::Update(match &update.kind {
                MergeUpdateKind::Wildcard => by_name()?,
                MergeUpdateKind::Set(assignments) => {
                    let row = (0..relation.fields.len())
                        .map(|column| joined.typed(split + column))
                        .collect();
                    set_row(planner, relation, row, assignments, scope)?
                }
            })
        }
        MergeAction::Insert(insert) if !has[1] && insert.insert_predicate.is_none() => {
            Action::Insert(match &insert.kind {
                MergeInsertKind::Wildcard => by_name()?,
                MergeInsertKind::Values(values) if values.rows.len() == 1 => values_row(
                    planner,
                    relation,
                    &relation.columns(&insert.columns)?,
                    &values.rows[0].content,
                    scope,
                )?,
                _ => return Err(Error::unsupported(clause)),
            })
        }
        _ => return Err(Error::unsupported(clause)),
    };
    let condition = clause
        .predicate
        .as_ref()
        .map(|condition| planner.condition(condition, "WHEN", scope))
        .transpose()?;
    Ok(Clause { has, condition, action })
}
