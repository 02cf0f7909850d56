//! Literals, intervals, and the arrays and structs that are written out.

use std::collections::HashSet;

use deltabus::{Type, Value, WideDecimal};
use sqlparser::ast;

use super::coerce::unify;
use super::{Item, Typed, check_width};
use crate::error::{error, fail};
use crate::expr::{Expr, Op};
use crate::value::time::Interval;
use crate::value::types::{array_of, check_size, nullable};
use crate::{Error, Result};

pub(super) fn literal(value: &ast::Value) -> Result<Typed> {
    let (value, kind) = match value {
        ast::Value::Null => return Ok(Typed::null()),
        ast::Value::Number(digits, false) => return number(digits),
        ast::Value::Boolean(flag) => ((*flag).into(), Type::Bool),
        ast::Value::SingleQuotedString(text) => (text.as_str().into(), Type::Text),
        ast::Value::HexStringLiteral(hex) => {
            let byte = |pair: &[u8]| {
                Some(
                    (char::from(pair[0]).to_digit(16)? * 16
                        + char::from(*pair.get(1)?).to_digit(16)?) as u8,
                )
            };
            let bytes = hex.as_bytes().chunks(2).map(byte).collect::<Option<_>>();
            (
                Value::Binary(
                    bytes.ok_or_else(|| error!("X'{hex}' is not pairs of hexadecimal digits"))?,
                ),
                Type::Binary,
            )
        }
        other => return Err(Error::unsupported(other)),
    };
    Ok(Typed::new(Expr::literal(value), kind))
}

/// Parses a number: a float if it has an exponent, an integer if it fits one, and otherwise a decimal.
pub(super) fn number(digits: &str) -> Result<Typed> {
    let overflow = || error!("overflow: the number {digits} is too large or has too many digits");
    let (value, kind) = if digits.contains(['e', 'E']) {
        (
            digits.parse::<f64>().ok().filter(|x| x.is_finite()).ok_or_else(overflow)?.into(),
            Type::Float(8),
        )
    } else if let Ok(whole) = digits.parse::<i64>() {
        (whole.into(), Type::Int(8))
    } else if let Ok(whole) = digits.parse::<u64>() {
        (whole.into(), Type::UInt(8))
    } else {
        let number = digits
            .parse::<WideDecimal>()
            .ok()
            .filter(|number| number.fits_38_digits())
            .ok_or_else(overflow)?;
        let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len().min(38)) as u8;
        let is_fixed = number.to_fixed(38, scale).is_some();
        (
            Value::from(number),
            if is_fixed { Type::WideDecimal { precision: 38, scale } } else { Type::Numeric },
        )
    };
    Ok(Typed::new(Expr::literal(value), kind))
}

/// The interval that `expr` is, if it is one.
pub(super) fn interval(mut expr: &ast::Expr) -> Option<Result<Interval>> {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    let ast::Expr::Interval(interval) = expr else { return None };
    let ast::Interval {
        value,
        leading_field,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    } = interval
    else {
        return Some(Err(Error::unsupported(interval)));
    };
    let unit = leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    Some(Interval::parse(&format!("{} {unit}", value.to_string().trim_matches('\''))))
}

fn composite(op: Op, parts: Vec<Typed>, kind: Type) -> Result<Typed> {
    check_size(&kind).map(|()| Typed::of(op, parts, kind))
}

pub(super) fn array(elements: Vec<Typed>) -> Result<Typed> {
    let (elements, kind) = unify(elements)?;
    composite(Op::Array, elements, array_of(kind))
}

/// Members without a name, or with that of an earlier one, are `col1`, `col2` and so on.
pub(super) fn structure(members: Vec<Item>) -> Result<Typed> {
    let mut taken = HashSet::from([String::new()]);
    let field = |(index, Item { name, value, .. }): (usize, &Item)| {
        let mut names =
            [name.clone()].into_iter().chain((index + 1..).map(|number| format!("col{number}")));
        let name = names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default();
        nullable(&name, value.kind.clone())
    };
    check_width(members.len(), "members in a struct")?;
    if members.is_empty() {
        fail!("a struct needs a member");
    }
    let kind = Type::Struct(members.iter().enumerate().map(field).collect());
    composite(Op::Struct, members.into_iter().map(|member| member.value).collect(), kind)
}
