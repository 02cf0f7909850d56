//! Queries inside others: those that `WITH` names, and those in expressions.

use std::collections::HashSet;
use std::mem;

use deltabus::{Field, Type, Value};
use sqlparser::ast::{Cte, Ident, Query, With};

use super::scope::NO_COLUMN;
use super::{Plan, Planner, WithQuery};
use crate::error::{fail, refuse};
use crate::syntax::is_named;
use crate::{Error, Result};

/// A column that a subquery lacks may well be one of the query around it.
fn explained(error: Error) -> Error {
    match error.message().starts_with(NO_COLUMN) {
        true => error.within("a correlated subquery is not supported, and in this one"),
        false => error,
    }
}

impl<'a> Planner<'a> {
    /// Runs `plan` with the queries of `with` in sight.
    pub(super) fn under<T>(
        &mut self,
        with: Option<&'a With>,
        plan: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = self.with.len();
        let mut names = HashSet::new();
        refuse(&[(with.is_some_and(|with| with.recursive), "WITH RECURSIVE")])?;
        for cte in with.iter().flat_map(|with| &with.cte_tables) {
            let name = &cte.alias.name;
            refuse(&[(cte.from.is_some() || cte.materialized.is_some(), "an option of WITH")])?;
            if !names.insert(name.value.to_lowercase()) {
                fail!(at name.span.start, "WITH has two queries named {}", name.value);
            }
            self.count_read()?;
            self.with.push(WithQuery { cte, is_used: false });
        }
        let planned = plan(self)?;
        for index in (outer..self.with.len()).rev() {
            if !self.with[index].is_used {
                self.check_unused(index)?;
            }
        }
        self.with.truncate(outer);
        Ok(planned)
    }

    /// Plans a `WITH` query that nothing reads. Unchecked, a `DELETE` in it would pass for done.
    fn check_unused(&mut self, index: usize) -> Result<()> {
        let name = &self.with[index].cte.alias.name;
        self.check_is_one_off(&format!("the unused WITH query {}", name.value))?;
        let writes = mem::take(&mut self.writes);
        let reads = self.reads.len();
        self.apart(|planner| planner.with_query(index))?;
        self.writes = writes;
        self.reads.truncate(reads);
        Ok(())
    }

    /// The index of the innermost `WITH` query of this name.
    pub(super) fn find_with_query(&self, name: &Ident) -> Option<usize> {
        self.with.iter().rposition(|query| is_named(name, &query.cte.alias.name.value))
    }

    pub(super) fn with_query(&mut self, index: usize) -> Result<Plan> {
        self.count_read()?;
        self.with[index].is_used = true;
        // It sees only those before it.
        let later = self.with.split_off(index);
        let Cte { alias, query, .. } = later[0].cte;
        let plan = self.query(query)?.aliased(Some(alias));
        self.with.extend(later);
        plan
    }

    /// Runs `plan` on a graph of its own.
    fn apart<T>(&mut self, plan: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = (mem::take(&mut self.graph), mem::take(&mut self.leaves));
        let planned = plan(self);
        (self.graph, self.leaves) = outer;
        planned
    }

    /// Runs a subquery at once. It cannot see the row of the query around it.
    pub(super) fn subquery(&mut self, query: &'a Query) -> Result<(Vec<Vec<Value>>, Vec<Field>)> {
        self.check_is_one_off("a subquery in an expression")?;
        self.apart(|planner| {
            let plan = planner.query(query).map_err(explained)?;
            let plan = planner.finish(plan);
            let fields = plan.shown_fields();
            Ok((planner.run(plan)?, fields))
        })
    }

    pub(super) fn column_of(&mut self, query: &'a Query) -> Result<(Vec<Value>, Type)> {
        match self.subquery(query)? {
            (rows, fields) if fields.len() == 1 => {
                Ok((rows.into_iter().flatten().collect(), fields[0].kind().clone()))
            }
            (_, fields) => fail!("this subquery must have one column, and has {}", fields.len()),
        }
    }
}
