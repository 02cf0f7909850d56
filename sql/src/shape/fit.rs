//! Fitting rows to a relation that is written.

use deltabus::Value;

use crate::Result;
use crate::error::{error, fail};
use crate::expr::Expr;
use crate::plan::{Item, Plan, Planner, Typed};
use crate::relation::{Relation, property};
use crate::syntax::Statement;

impl Planner<'_> {
    /// What a column gets when a statement gives it nothing.
    pub(crate) fn default_of(&mut self, relation: &Relation, column: usize) -> Result<Value> {
        let field = &relation.fields[column];
        let Some(text) = relation.property(&format!("{}{}", property::DEFAULT_OF, field.name()))
        else {
            return Ok(Value::Null);
        };
        let value =
            Statement::new(text).parse_expr().and_then(|expr| self.aside().constant(&expr, field));
        value.map_err(|error| error!("in the default of column {}, {error}", field.name()))
    }

    /// A value for each of the relation's columns: those `given`, and the default for the rest.
    pub(crate) fn whole_row(
        &mut self,
        relation: &Relation,
        given: Vec<(usize, Typed)>,
    ) -> Result<Vec<Typed>> {
        let mut row = vec![None; relation.fields.len()];
        given.into_iter().for_each(|(column, value)| row[column] = Some(value));
        let fill = |(column, value): (usize, Option<Typed>)| match value {
            Some(value) => Ok(value),
            None => Ok(Typed::new(
                Expr::literal(self.default_of(relation, column)?),
                relation.fields[column].kind().clone(),
            )),
        };
        row.into_iter().enumerate().map(fill).collect()
    }

    /// The rows of `query` as those of `relation`, with its columns going to `columns`.
    pub(crate) fn fit(
        &mut self,
        query: Plan,
        relation: &Relation,
        columns: &[usize],
    ) -> Result<Plan> {
        let items = query.shown_items();
        if items.len() != columns.len() {
            fail!(
                "{} columns of {} are to be filled, but the query has {}",
                columns.len(),
                relation.name,
                items.len()
            );
        }
        let assign = |(&column, item): (&usize, Item)| {
            Ok((column, item.value.assigned_to(&relation.fields[column])?))
        };
        let row = self
            .whole_row(relation, columns.iter().zip(items).map(assign).collect::<Result<_>>()?)?;
        let items =
            relation.fields.iter().zip(row).map(|(field, value)| Item::new(field.name(), value));
        Ok(self.project_only(query, items.collect()))
    }
}
