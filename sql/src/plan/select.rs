//! One `SELECT`.

use sqlparser::ast::{
    self, Distinct, GroupByExpr, OrderByExpr, Select, SelectFlavor, SelectItem,
    SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};
use sqlparser::tokenizer::Location;

use super::bind::start_of;
use super::group::{has_aggregate, over_groups};
use super::over::{has_window, over_windows};
use super::query::{SortKeys, ordinal};
use super::scope::Aggregates;
use super::{Item, Plan, Planner, Reach, Scope, Typed, check_width};
use crate::error::{fail, refuse};
use crate::syntax::split_name;
use crate::{Error, Result};

fn check_clauses(select: &Select) -> Result<()> {
    let Select {
        select_token: _,
        projection: _,
        from: _,
        selection: _,
        group_by: _,
        having: _,
        top_before_distinct: _,
        window_before_qualify: _,
        optimizer_hints,
        distinct,
        select_modifiers,
        top,
        exclude,
        into,
        lateral_views,
        prewhere,
        connect_by,
        cluster_by,
        distribute_by,
        sort_by,
        named_window: _,
        qualify: _,
        value_table_mode,
        flavor,
    } = select;
    refuse(&[
        (matches!(distinct, Some(Distinct::On(_))), "DISTINCT ON"),
        (!optimizer_hints.is_empty() || select_modifiers.is_some(), "a hint"),
        (top.is_some(), "TOP"),
        (exclude.is_some(), "EXCLUDE"),
        (into.is_some(), "SELECT INTO"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (prewhere.is_some(), "PREWHERE"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!sort_by.is_empty(), "SORT BY"),
        (value_table_mode.is_some(), "SELECT AS"),
        (*flavor != SelectFlavor::Standard, "FROM before SELECT"),
    ])
}

impl<'a> Planner<'a> {
    /// The plan has a column for each key of `order`, hidden if need be.
    pub(super) fn select(
        &mut self,
        select: &'a Select,
        order: &'a [OrderByExpr],
    ) -> Result<(Plan, SortKeys)> {
        let at = select.select_token.0.span.start;
        let outer = std::mem::replace(&mut self.named_windows, &select.named_window);
        let planned = self.unlocated_select(select, order);
        self.named_windows = outer;
        planned.map_err(|error| error.at(at))
    }

    fn unlocated_select(
        &mut self,
        select: &'a Select,
        order: &'a [OrderByExpr],
    ) -> Result<(Plan, SortKeys)> {
        check_clauses(select)?;
        let mut plan = self.from(&select.from, select.selection.as_ref())?;
        let mut aggregates = Aggregates::over(&plan);
        let mut items = Vec::new();
        let mut locations = Vec::new();
        for item in &select.projection {
            let scope = &mut Scope {
                columns: &plan.columns,
                aliases: &[],
                aggregates: Some(&mut aggregates),
            };
            let location = self.select_item(item, &plan, scope, &mut items)?;
            check_width(items.len(), "columns")?;
            locations.resize(items.len(), location);
        }
        let keys = self.group_keys(
            &select.group_by,
            &mut Scope { columns: &plan.columns, aliases: &items, aggregates: None },
        )?;
        let scope = &mut Scope {
            columns: &plan.columns,
            aliases: &items,
            aggregates: Some(&mut aggregates),
        };
        let mut having = select
            .having
            .as_ref()
            .map(|having| self.condition(having, "HAVING", scope))
            .transpose()?;
        let mut qualify = select
            .qualify
            .as_ref()
            .map(|qualify| self.condition(qualify, "QUALIFY", scope))
            .transpose()?;
        if having.as_ref().is_some_and(has_window) {
            fail!("HAVING cannot use a window function; use QUALIFY");
        }
        let (sort, extra) = self.sort_keys(order, scope)?;
        let is_distinct = select.distinct == Some(Distinct::Distinct);
        if is_distinct && !extra.is_empty() {
            fail!("with DISTINCT, ORDER BY can only use what is selected");
        }
        items.extend(extra);

        if !keys.is_empty() || having.is_some() || !aggregates.calls.is_empty() {
            locations.resize(
                items.len(),
                order.first().map_or(Location::empty(), |key| start_of(&key.expr)),
            );
            locations.extend(select.having.as_ref().map(start_of));
            for (expr, location) in
                items.iter_mut().map(|item| &mut item.value.expr).chain(&mut having).zip(locations)
            {
                over_groups(expr, &keys, &plan.columns).map_err(|error| error.at(location))?;
            }
            let mut outcome =
                qualify.iter_mut().try_for_each(|expr| over_groups(expr, &keys, &plan.columns));
            for window in &mut aggregates.windows {
                window.each_expr(&mut |expr| {
                    outcome =
                        outcome.clone().and_then(|()| over_groups(expr, &keys, &plan.columns));
                });
            }
            outcome?;
            plan = self.group(plan, &keys, aggregates.calls);
            plan = self.filter(plan, having.into_iter().collect());
        }
        let (plan, columns) = self.over(plan, &aggregates.windows);
        let exprs = items.iter_mut().map(|item| &mut item.value.expr).chain(&mut qualify);
        exprs.filter(|_| !columns.is_empty()).for_each(|expr| over_windows(expr, &columns));
        let plan = self.filter(plan, qualify.into_iter().collect());
        let plan = self.project(plan, items);
        Ok((if is_distinct { self.distinct(plan) } else { plan }, sort))
    }

    /// Adds to `items`, and gives where they are written.
    fn select_item(
        &mut self,
        item: &'a SelectItem,
        from: &Plan,
        scope: &mut Scope<'_>,
        items: &mut Vec<Item>,
    ) -> Result<Location> {
        let is_plain = |options: &WildcardAdditionalOptions| options.to_string().is_empty();
        let (columns, options) = match item {
            SelectItem::UnnamedExpr(expr) => {
                let Item { name, value, .. } = self.bind_named(expr, scope)?;
                items
                    .push(Item::new(&if name.is_empty() { expr.to_string() } else { name }, value));
                return Ok(start_of(expr));
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                items.push(Item::new(&alias.value, self.bind(expr, scope)?));
                return Ok(start_of(expr));
            }
            SelectItem::Wildcard(options) if is_plain(options) => (from.shown(), options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(table),
                options,
            ) if is_plain(options) => {
                let (_, table) = split_name(table)?;
                (
                    (0..from.columns.len())
                        .filter(|&index| from.columns[index].is_of(table))
                        .filter(|&index| from.columns[index].reach != Reach::Named)
                        .collect(),
                    options,
                )
            }
            other => return Err(Error::unsupported(other)),
        };
        let at = options.wildcard_token.0.span.start;
        if columns.is_empty() {
            fail!(at at, "{item} stands for no columns; check the FROM clause");
        }
        items.extend(columns.into_iter().map(|index| from.item(index)));
        Ok(at)
    }

    fn group_keys(
        &mut self,
        group_by: &'a GroupByExpr,
        scope: &mut Scope<'_>,
    ) -> Result<Vec<Typed>> {
        let exprs = match group_by {
            GroupByExpr::Expressions(exprs, modifiers) if modifiers.is_empty() => exprs,
            other => return Err(Error::unsupported(other)),
        };
        check_width(exprs.len(), "keys in GROUP BY")?;
        let key = |expr: &'a ast::Expr| {
            let key = match ordinal(expr, scope.aliases.len())? {
                Some(index) => scope.aliases[index].value.clone(),
                None => self.bind(expr, scope)?,
            };
            if has_aggregate(&key.expr) || has_window(&key.expr) {
                fail!(at start_of(expr), "GROUP BY cannot use an aggregate or a window function");
            }
            Ok(key)
        };
        exprs.iter().map(key).collect()
    }
}
