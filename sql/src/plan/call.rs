//! Calls of functions, in their usual form and in those that SQL has words for.

use std::cmp::Ordering;

use deltabus::{Type, Value};
use deltabus_format::interval_type;
use sqlparser::ast::{self, CeilFloorKind, DateTimeField, FunctionArguments, TrimWhereField};

use super::bind::{arithmetic, case, plain_arg};
use super::coerce::{reconcile, unify};
use super::group::fold_named;
use super::literal::{array, structure};
use super::time::{interval_of, interval_part, nanos_of};
use super::{Item, Planner, Scope, Typed};
use crate::error::{fail, refuse};
use crate::expr::function::{Function, Param};
use crate::expr::{Expr, Op};
use crate::value::arithmetic::Arithmetic;
use crate::value::cast::Mode;
use crate::value::types::{Family, UNKNOWN, element_of, nullable};
use crate::{Error, Result};

fn exactly<const N: usize>(name: &str, args: Vec<Typed>) -> Result<[Typed; N]> {
    args.try_into().or_else(|args: Vec<_>| fail!("{name} takes {N} arguments, not {}", args.len()))
}

fn text(text: impl ToString) -> Typed {
    Typed::new(Expr::literal(text.to_string()), Type::Text)
}

impl<'a> Planner<'a> {
    pub(super) fn call(&mut self, expr: &'a ast::Expr, scope: &mut Scope<'_>) -> Result<Typed> {
        use ast::Expr as E;
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let (name, args): (_, Vec<&ast::Expr>) = match expr {
            E::Function(call) => return self.function(call, scope),
            E::Extract { field, expr, .. } => {
                let time = self.bind(expr, scope)?;
                return self.apply("date_part", vec![text(field), time]);
            }
            E::Ceil { expr, field } if *field == PLAIN => ("ceil", vec![expr]),
            E::Floor { expr, field } if *field == PLAIN => ("floor", vec![expr]),
            E::Position { expr, r#in } => ("instr", vec![r#in, expr]),
            E::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                ("substring", [&**expr, from].into_iter().chain(substring_for.as_deref()).collect())
            }
            E::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                (
                    name,
                    [&**expr]
                        .into_iter()
                        .chain(trim_what.as_deref())
                        .chain(trim_characters.iter().flatten())
                        .collect(),
                )
            }
            other => return Err(Error::unsupported(other)),
        };
        let args = self.bind_all(args, scope)?;
        self.apply(name, args)
    }

    fn function(&mut self, call: &'a ast::Function, scope: &mut Scope<'_>) -> Result<Typed> {
        let ast::Function {
            name,
            uses_odbc_syntax: _,
            parameters,
            args,
            within_group,
            filter,
            null_treatment,
            over,
        } = call;
        let name = name.to_string().to_lowercase();
        refuse(&[
            (!within_group.is_empty(), "WITHIN GROUP"),
            (null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (*parameters != FunctionArguments::None, "a second list of arguments"),
        ])?;
        if let Some(over) = over {
            return self.window_call(&name, call, over, scope);
        }
        let list = match args {
            FunctionArguments::List(list) => list,
            FunctionArguments::None => return self.apply(&name, Vec::new()),
            FunctionArguments::Subquery(_) => {
                return Err(Error::unsupported(format!("{name} of a query")));
            }
        };
        if fold_named(&name, Family::Unknown).is_some() {
            return self.aggregate_call(&name, list, filter.as_deref(), scope);
        } else if list.duplicate_treatment.is_some() || !list.clauses.is_empty() || filter.is_some()
        {
            return Err(Error::unsupported(call));
        }
        let args: Vec<_> = list.args.iter().map(plain_arg).collect::<Result<_>>()?;
        if name == "row" {
            return self.structure(args, scope);
        }
        let args = self.bind_all(args, scope)?;
        self.apply(&name, args)
    }

    pub(super) fn concatenation(&mut self, a: Typed, b: Typed) -> Result<Typed> {
        let as_text = |value: Typed| match value.family() {
            Family::Array | Family::Struct | Family::Binary => {
                value.expect("the operator ||", "strings", |_| false)
            }
            _ => value.cast(&nullable("", Type::Text), Mode::Explicit),
        };
        self.apply("||", vec![as_text(a)?, as_text(b)?])
    }

    pub(super) fn apply(&mut self, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
        let of_one_type = |op: Op, args: Vec<Typed>| {
            if args.is_empty() {
                fail!("{name} needs an argument");
            }
            unify(args).map(|(args, kind)| Typed::of(op, args, kind))
        };
        let is_of_interval = args.last().is_some_and(|arg| arg.family() == Family::Interval);
        match name {
            "date_part" if is_of_interval => {
                exactly(name, args).and_then(|[part, interval]| interval_part(part, interval))
            }
            "abs" if is_of_interval => {
                let [interval] = exactly(name, args)?;
                checked_call(name, vec![nanos_of(interval)?]).map(interval_of)
            }
            "current_timestamp" | "now" | "current_date" => {
                let [] = exactly(name, args)?;
                let () = self.check_is_one_off(name)?;
                let kind = if name == "current_date" { Type::Date } else { Type::Timestamp };
                Typed::new(Expr::literal(self.now), Type::Timestamp)
                    .cast(&nullable("", kind), Mode::Explicit)
            }
            "coalesce" | "ifnull" => of_one_type(Op::Coalesce, args),
            "greatest" => of_one_type(Op::Extreme(Ordering::Greater), args),
            "least" => of_one_type(Op::Extreme(Ordering::Less), args),
            "nullif" => {
                let (args, _) = reconcile(exactly::<2>(name, args)?.into())?;
                let kind = args[0].kind.clone();
                Ok(Typed::of(Op::NullIf, args, kind))
            }
            "if" | "iif" => exactly(name, args)
                .and_then(|[when, then, otherwise]| case(None, vec![(when, then)], otherwise)),
            "mod" => exactly(name, args).and_then(|[a, b]| arithmetic(Arithmetic::Remainder, a, b)),
            // In halves, so that a long list makes no deep tree.
            "concat" if args.len() > 1 => {
                let later = args.split_off(args.len() / 2);
                let earlier = args;
                let a = self.apply(name, earlier)?;
                let b = self.apply(name, later)?;
                self.concatenation(a, b)
            }
            "concat" => self.concatenation(args.pop().unwrap_or(text("")), text("")),
            "year" | "month" | "day" | "hour" | "minute" | "second" => exactly(name, args)
                .and_then(|[time]| self.apply("date_part", vec![text(name), time])),
            "array" => array(args),
            "named_struct" => {
                let member = |pair: &[Typed]| match (pair[0].expr.as_literal(), pair.get(1)) {
                    (Some(Value::Text(name)), Some(value)) => Ok(Item::new(name, value.clone())),
                    _ => fail!("named_struct takes pairs of a name in quotes and a value"),
                };
                structure(args.chunks(2).map(member).collect::<Result<_>>()?)
            }
            _ => checked_call(name, args),
        }
    }
}

fn checked_call(name: &str, args: Vec<Typed>) -> Result<Typed> {
    let function =
        Function::named(name).ok_or_else(|| Error::unsupported(format!("the function {name}")))?;
    let most = function.params.len();
    let given = args.len();
    if !(most - function.optional..=most).contains(&given) {
        let least = if function.optional > 0 {
            format!("{} to ", most - function.optional)
        } else {
            String::new()
        };
        fail!("{name} takes {least}{most} arguments, not {given}");
    }
    let element = args
        .first()
        .and_then(|array| element_of(&array.kind))
        .map_or(UNKNOWN, |element| element.kind().clone());
    let check = |(arg, param): (Typed, &Param)| match param {
        Param::Integer => arg.expect(name, "an integer", |family| family == Family::Int),
        Param::Number => arg.expect(name, "a number", Family::is_number),
        Param::Text => arg.expect(name, "a STRING", |family| family == Family::Text),
        Param::Bytes => arg.expect(name, "a STRING or a BINARY", |family| {
            matches!(family, Family::Text | Family::Binary)
        }),
        Param::Timestamp => arg.assigned_to(&nullable("", Type::Timestamp)),
        Param::Instant => arg.adapted_to(&Type::Timestamp)?.expect(
            name,
            "a DATE or a TIMESTAMP",
            Family::is_instant,
        ),
        Param::Interval => {
            arg.adapted_to(&interval_type())?
                .expect(name, "an INTERVAL", |family| family == Family::Interval)
        }
        Param::Array => arg.expect(name, "an ARRAY", |family| family == Family::Array),
        Param::Element => {
            Ok(reconcile(vec![arg, Typed::new(Expr::column(0), element.clone())])?.0.swap_remove(0))
        }
    };
    let args: Vec<_> = args.into_iter().zip(function.params).map(check).collect::<Result<_>>()?;
    let kind = function.result(&args.iter().map(|arg| arg.kind.clone()).collect::<Vec<_>>());
    Ok(Typed::of(Op::Call(function), args, kind))
}
