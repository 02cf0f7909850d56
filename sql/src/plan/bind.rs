//! From the syntax of an expression to one whose names and types are resolved.

use deltabus::{Field, Timestamp, Type, Value};
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, FunctionArg, FunctionArgExpr, InTarget, Subscript,
    TimezoneInfo, UnaryOperator,
};
use sqlparser::tokenizer::Location;

use super::coerce::{compared, reconcile, unify};
use super::literal::{array, interval, literal, number, structure};
use super::scope::member;
use super::time::{at_time_zone, interval_literal, is_temporal, shifted, temporal_arithmetic};
use super::{Item, Planner, Scope, Typed};
use crate::error::fail;
use crate::expr::{Comparison, Expr, Op};
use crate::value::arithmetic::Arithmetic;
use crate::value::cast::Mode;
use crate::value::compare;
use crate::value::types::{Family, nullable};
use crate::value::wide::Excess;
use crate::{Error, Result};

/// Where an expression starts. The parser's own spans walk the whole of it.
pub(super) fn start_of(mut expr: &ast::Expr) -> Location {
    use ast::Expr as E;
    loop {
        expr = match expr {
            E::Identifier(name) => return name.span.start,
            E::CompoundIdentifier(path) => return path[0].span.start,
            E::Value(value) | E::TypedString(ast::TypedString { value, .. }) => {
                return value.span.start;
            }
            E::Case { case_token, .. } => return case_token.0.span.start,
            E::Function(call) => {
                return call.name.0[0].as_ident().map_or(Location::empty(), |name| name.span.start);
            }
            E::BinaryOp { left: inner, .. }
            | E::CompoundFieldAccess { root: inner, .. }
            | E::UnaryOp { expr: inner, .. }
            | E::Cast { expr: inner, .. }
            | E::In { expr: inner, .. }
            | E::Between { expr: inner, .. }
            | E::Like { expr: inner, .. }
            | E::Interval(ast::Interval { value: inner, .. })
            | E::AtTimeZone { timestamp: inner, .. }
            | E::IsNull(inner)
            | E::IsNotNull(inner)
            | E::Nested(inner) => inner,
            _ => return Location::empty(),
        };
    }
}

/// An argument that has no name and is no `*`.
pub(super) fn plain_arg(arg: &FunctionArg) -> Result<&ast::Expr> {
    match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        other => Err(Error::unsupported(format!("the argument {other}"))),
    }
}

fn negated_if(negated: bool, condition: Typed) -> Typed {
    if negated { Typed::of(Op::Not, [condition], Type::Bool) } else { condition }
}

fn boolean(value: Typed, what: &str) -> Result<Typed> {
    value.expect(what, "a BOOLEAN", |family| family == Family::Bool)
}

pub(super) fn arithmetic(op: Arithmetic, a: Typed, b: Typed) -> Result<Typed> {
    if is_temporal(&a) || is_temporal(&b) {
        return temporal_arithmetic(op, a, b);
    }
    let operand =
        |value: Typed| value.expect(&format!("the operator {op}"), "numbers", Family::is_number);
    let a = operand(a)?;
    let b = operand(b)?;
    let kind = op.result(&a.kind, &b.kind);
    Ok(Typed::of(Op::Arithmetic(op, Excess::of(&kind)), [a, b], kind))
}

fn negation(value: Typed) -> Result<Typed> {
    let whole = |number: i64| Typed::new(Expr::literal(number), Type::Int(8));
    match value.family() {
        Family::Interval => arithmetic(Arithmetic::Multiply, value, whole(-1)),
        _ => arithmetic(Arithmetic::Subtract, whole(0), value),
    }
}

/// A timestamp whose type is written `WITH TIME ZONE` is an instant, whatever it was made from.
fn zoned_as(data_type: &ast::DataType, value: Typed) -> Typed {
    use TimezoneInfo::{Tz, WithTimeZone};
    let has_zone = matches!(data_type, ast::DataType::Timestamp(_, Tz | WithTimeZone));
    Typed { is_local: value.is_local && !has_zone, ..value }
}

/// `arms` are pairs of a condition and a result.
pub(super) fn case(
    operand: Option<Typed>,
    arms: Vec<(Typed, Typed)>,
    otherwise: Typed,
) -> Result<Typed> {
    let (conditions, mut results): (Vec<_>, Vec<_>) = arms.into_iter().unzip();
    results.push(otherwise);
    let (mut results, kind) = unify(results)?;
    let (op, mut conditions) = match operand {
        Some(operand) => {
            (Op::Switch, reconcile([operand].into_iter().chain(conditions).collect())?.0)
        }
        None => (
            Op::Case,
            conditions.into_iter().map(|when| boolean(when, "WHEN")).collect::<Result<_>>()?,
        ),
    };
    let operand = (op == Op::Switch).then(|| conditions.remove(0));
    let otherwise = results.pop();
    let arms = conditions.into_iter().zip(results).flat_map(<[_; 2]>::from);
    Ok(Typed::of(op, operand.into_iter().chain(arms).chain(otherwise), kind))
}

impl<'a> Planner<'a> {
    pub(crate) fn bind(&mut self, expr: &'a ast::Expr, scope: &mut Scope<'_>) -> Result<Typed> {
        Ok(self.bind_named(expr, scope)?.value)
    }

    /// Binds an expression, and gives it the name of the column or the member that it is, if any.
    #[recursive::recursive]
    pub(super) fn bind_named(
        &mut self,
        expr: &'a ast::Expr,
        scope: &mut Scope<'_>,
    ) -> Result<Item> {
        let item = match expr {
            ast::Expr::Identifier(name) => scope.resolve(&[name]),
            ast::Expr::CompoundIdentifier(path) => scope.resolve(&path.iter().collect::<Vec<_>>()),
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                self.access(root, access_chain, scope)
            }
            ast::Expr::Nested(inner) => self.bind_named(inner, scope),
            _ => self.unnamed(expr, scope).map(|value| Item::new("", value)),
        };
        item.map_err(
            |error| if error.location().is_some() { error } else { error.at(start_of(expr)) },
        )
    }

    pub(super) fn bind_all(
        &mut self,
        exprs: impl IntoIterator<Item = &'a ast::Expr>,
        scope: &mut Scope<'_>,
    ) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.bind(expr, scope)).collect()
    }

    /// The condition of the clause `what`.
    pub(crate) fn condition(
        &mut self,
        expr: &'a ast::Expr,
        what: &str,
        scope: &mut Scope<'_>,
    ) -> Result<Expr> {
        Ok(boolean(self.bind(expr, scope)?, what).map_err(|error| error.at(start_of(expr)))?.expr)
    }

    /// `expr` as `column` holds it.
    pub(crate) fn assignment(
        &mut self,
        expr: &'a ast::Expr,
        column: &Field,
        scope: &mut Scope<'_>,
    ) -> Result<Typed> {
        self.bind(expr, scope)?.assigned_to(column).map_err(|error| error.at(start_of(expr)))
    }

    /// Evaluates an expression that reads no row, as `column` holds it.
    pub(crate) fn constant(&mut self, expr: &'a ast::Expr, column: &Field) -> Result<Value> {
        let typed = self.assignment(expr, column, &mut Scope::default())?;
        Ok(typed.expr.eval(&[]).map_err(|error| error.at(start_of(expr)))?.into_owned())
    }

    /// The time of a `TIMESTAMP AS OF`.
    pub(crate) fn instant(&mut self, expr: &'a ast::Expr) -> Result<Timestamp> {
        match self.constant(expr, &nullable("", Type::Timestamp))? {
            Value::Timestamp(time) => Ok(time),
            _ => fail!(at start_of(expr), "the time of TIMESTAMP AS OF cannot be null"),
        }
    }

    fn unnamed(&mut self, expr: &'a ast::Expr, scope: &mut Scope<'_>) -> Result<Typed> {
        use ast::Expr as E;
        let is = |value: Typed, other: Typed, negated: bool| {
            Ok(negated_if(
                negated,
                Typed::of(Op::Same, reconcile(vec![value, other])?.0, Type::Bool),
            ))
        };
        let truth = |flag: bool| Typed::new(Expr::literal(flag), Type::Bool);
        match expr {
            E::Value(value) => literal(&value.value),
            E::TypedString(ast::TypedString { data_type, value, .. }) => {
                let value = literal(&value.value)?.assigned_to(&self.field("", data_type)?)?;
                Ok(zoned_as(data_type, value))
            }
            E::Cast { kind, expr, data_type, format: None } => {
                let mode = if matches!(kind, CastKind::TryCast | CastKind::SafeCast) {
                    Mode::Try
                } else {
                    Mode::Explicit
                };
                if matches!(data_type, ast::DataType::Timestamp(Some(..9), _)) {
                    fail!("a cast to {data_type} is not supported; use date_trunc");
                }
                let value = self.bind(expr, scope)?.cast(&self.field("", data_type)?, mode)?;
                Ok(zoned_as(data_type, value))
            }
            E::UnaryOp { op, expr: operand } => self.unary(*op, operand, scope),
            E::BinaryOp { left, op, right } => self.binary(left, op, right, scope),
            E::IsNull(value) | E::IsUnknown(value) => {
                is(self.bind(value, scope)?, Typed::null(), false)
            }
            E::IsNotNull(value) | E::IsNotUnknown(value) => {
                is(self.bind(value, scope)?, Typed::null(), true)
            }
            E::IsTrue(value) | E::IsNotTrue(value) | E::IsFalse(value) | E::IsNotFalse(value) => {
                let wanted = truth(matches!(expr, E::IsTrue(_) | E::IsNotTrue(_)));
                is(
                    self.bind(value, scope)?,
                    wanted,
                    matches!(expr, E::IsNotTrue(_) | E::IsNotFalse(_)),
                )
            }
            E::IsDistinctFrom(a, b) | E::IsNotDistinctFrom(a, b) => is(
                self.bind(a, scope)?,
                self.bind(b, scope)?,
                matches!(expr, E::IsDistinctFrom(..)),
            ),
            E::Between { expr, negated, low, high } => {
                let (args, _) = reconcile(self.bind_all([&**expr, low, high], scope)?)?;
                Ok(negated_if(*negated, Typed::of(Op::Between, args, Type::Bool)))
            }
            E::In { expr, target, negated, global: false } => {
                Ok(negated_if(*negated, self.is_in(expr, target, scope)?))
            }
            E::Like { negated, any: false, expr: text, pattern, escape_char }
            | E::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let mut args = self.bind_all(
                    [&**text, pattern].into_iter().chain(escape_char.as_deref()),
                    scope,
                )?;
                if matches!(expr, E::ILike { .. }) {
                    args = args
                        .into_iter()
                        .map(|arg| self.apply("lower", vec![arg]))
                        .collect::<Result<_>>()?;
                }
                Ok(negated_if(*negated, self.apply("LIKE", args)?))
            }
            E::Case { operand, conditions, else_result, .. } => {
                let operand =
                    operand.as_ref().map(|operand| self.bind(operand, scope)).transpose()?;
                let arms = conditions.iter().map(|arm| {
                    Ok((self.bind(&arm.condition, scope)?, self.bind(&arm.result, scope)?))
                });
                let arms = arms.collect::<Result<_>>()?;
                case(
                    operand,
                    arms,
                    else_result
                        .as_ref()
                        .map_or(Ok(Typed::null()), |result| self.bind(result, scope))?,
                )
            }
            E::Array(elements) => array(self.bind_all(&elements.elem, scope)?),
            E::Tuple(values) => self.structure(values, scope),
            E::Struct { values, fields } if fields.is_empty() => self.structure(values, scope),
            E::Dictionary(entries) => {
                let members = entries
                    .iter()
                    .map(|entry| Ok(Item::new(&entry.key.value, self.bind(&entry.value, scope)?)));
                structure(members.collect::<Result<_>>()?)
            }
            E::Subquery(query) => {
                let (mut values, kind) = self.column_of(query)?;
                if values.len() > 1 {
                    fail!("a subquery that stands for a value gave {} rows", values.len());
                }
                Ok(Typed::new(Expr::literal(values.pop()), kind))
            }
            E::Exists { subquery, negated } => {
                Ok(truth(self.subquery(subquery)?.0.is_empty() == *negated))
            }
            E::Interval(_) if let Some(written) = interval(expr) => interval_literal(written?),
            E::AtTimeZone { timestamp, time_zone } => {
                at_time_zone(self.bind(timestamp, scope)?, self.bind(time_zone, scope)?)
            }
            _ => self.call(expr, scope),
        }
    }

    pub(super) fn structure(
        &mut self,
        values: impl IntoIterator<Item = &'a ast::Expr>,
        scope: &mut Scope<'_>,
    ) -> Result<Typed> {
        let members = values.into_iter().map(|value| match value {
            ast::Expr::Named { expr, name } => Ok(Item::new(&name.value, self.bind(expr, scope)?)),
            _ => self.bind_named(value, scope),
        });
        structure(members.collect::<Result<_>>()?)
    }

    fn access(
        &mut self,
        root: &'a ast::Expr,
        chain: &'a [AccessExpr],
        scope: &mut Scope<'_>,
    ) -> Result<Item> {
        let name_in = |step: &'a AccessExpr| {
            if let AccessExpr::Dot(ast::Expr::Identifier(name)) = step { Some(name) } else { None }
        };
        let (mut item, rest) = match root {
            ast::Expr::Identifier(first) => {
                let path: Vec<_> =
                    [first].into_iter().chain(chain.iter().map_while(name_in)).collect();
                (scope.resolve(&path)?, &chain[path.len() - 1..])
            }
            _ => (self.bind_named(root, scope)?, chain),
        };
        for step in rest {
            item = match (step, name_in(step)) {
                (_, Some(name)) => member(item.value, name)?,
                (AccessExpr::Subscript(Subscript::Index { index }), _) => {
                    let index = self.bind(index, scope)?;
                    Item::new("", self.apply("element_at", vec![item.value, index])?)
                }
                _ => return Err(Error::unsupported(step)),
            };
        }
        Ok(item)
    }

    fn unary(
        &mut self,
        op: UnaryOperator,
        operand: &'a ast::Expr,
        scope: &mut Scope<'_>,
    ) -> Result<Typed> {
        match (op, operand) {
            (UnaryOperator::Minus, ast::Expr::Value(value))
                if let ast::Value::Number(digits, false) = &value.value =>
            {
                number(&format!("-{digits}"))
            }
            (UnaryOperator::Minus, _) => negation(self.bind(operand, scope)?),
            (UnaryOperator::Plus, _) => {
                self.bind(operand, scope)?.expect("the operator +", "a number", Family::is_number)
            }
            (UnaryOperator::Not, _) => {
                Ok(negated_if(true, boolean(self.bind(operand, scope)?, "NOT")?))
            }
            _ => Err(Error::unsupported(format!("the operator {op}"))),
        }
    }

    fn binary(
        &mut self,
        left: &'a ast::Expr,
        op: &BinaryOperator,
        right: &'a ast::Expr,
        scope: &mut Scope<'_>,
    ) -> Result<Typed> {
        use BinaryOperator as B;
        let shift = match op {
            B::Plus => interval(right)
                .map(|by| (left, by))
                .or_else(|| interval(left).map(|by| (right, by))),
            B::Minus => interval(right).map(|by| (left, by.map(|by| by.negated()))),
            _ => None,
        };
        if let Some((time, by)) = shift {
            let time = self.bind(time, scope)?.adapted_to(&Type::Timestamp)?;
            let by = by?;
            if time.family() == Family::Interval {
                return arithmetic(Arithmetic::Add, time, interval_literal(by)?);
            }
            let time = time.expect("an interval", "a DATE or a TIMESTAMP", Family::is_instant)?;
            return Ok(shifted(time, by));
        }
        let a = self.bind(left, scope)?;
        let b = self.bind(right, scope)?;
        match op {
            B::Plus => arithmetic(Arithmetic::Add, a, b),
            B::Minus => arithmetic(Arithmetic::Subtract, a, b),
            B::Multiply => arithmetic(Arithmetic::Multiply, a, b),
            B::Divide => arithmetic(Arithmetic::Divide, a, b),
            B::Modulo => arithmetic(Arithmetic::Remainder, a, b),
            B::StringConcat => self.concatenation(a, b),
            B::Eq | B::NotEq | B::Lt | B::LtEq | B::Gt | B::GtEq => {
                let holds = [
                    matches!(op, B::NotEq | B::Lt | B::LtEq),
                    matches!(op, B::Eq | B::LtEq | B::GtEq),
                    matches!(op, B::NotEq | B::Gt | B::GtEq),
                ];
                compared(Comparison(holds), a, b)
            }
            B::And | B::Or => {
                let (name, op) = if *op == B::And { ("AND", Op::And) } else { ("OR", Op::Or) };
                let a = boolean(a, name)?.expr;
                let b = boolean(b, name)?.expr;
                // A chain is one list, which is evaluated without recursion.
                let earlier = if a.op == op { a.args } else { vec![a] };
                Ok(Typed::new(Expr::new(op, earlier.into_iter().chain([b])), Type::Bool))
            }
            _ => Err(Error::unsupported(format!("the operator {op}"))),
        }
    }

    fn is_in(
        &mut self,
        value: &'a ast::Expr,
        target: &'a InTarget,
        scope: &mut Scope<'_>,
    ) -> Result<Typed> {
        let mut args = vec![self.bind(value, scope)?];
        let mut set = match target {
            InTarget::List(items) => {
                args.extend(self.bind_all(items, scope)?);
                let (items, kind) = reconcile(args)?;
                // Large exact numbers that differ can equal one float, so a mixture has no order.
                let may_hold_floats =
                    matches!(Family::of(&kind), Family::Float | Family::Array | Family::Struct);
                args = if may_hold_floats { unify(items)?.0 } else { items };
                let literals = args[1..].iter().map(|item| item.expr.as_literal().cloned());
                match literals.collect::<Option<Vec<_>>>() {
                    Some(literals) => literals,
                    None => return Ok(Typed::of(Op::In, args, Type::Bool)),
                }
            }
            InTarget::Subquery(query) => {
                let (values, kind) = self.column_of(query)?;
                args.push(Typed::new(Expr::column(0), kind));
                args = reconcile(args)?.0;
                values
            }
            _ => return Err(Error::unsupported("IN without a list or a query")),
        };
        set.sort_unstable_by(compare);
        Ok(Typed::of(Op::InSet(set.into()), args.into_iter().take(1), Type::Bool))
    }
}
