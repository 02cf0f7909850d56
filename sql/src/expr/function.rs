//! The functions that give null if any argument is null.

use std::borrow::Cow;
use std::fmt;

use deltabus::{MAX_BLOCK_BYTES, Timestamp, Type, Value, WideDecimal};
use deltabus_format::{interval_nanos, interval_type, interval_value};

use super::like::like;
use crate::Result;
use crate::error::{error, fail};
use crate::value::arithmetic::{Arithmetic, Rounding, as_decimal, as_float, round};
use crate::value::types::{Family, UNKNOWN, element_of};
use crate::value::{compare, is_null, time};

const MAX_ARGS: usize = 3;

/// What an argument may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Param {
    Integer,
    Number,
    Text,
    /// Text or binary.
    Bytes,
    Timestamp,
    /// A date or a timestamp.
    Instant,
    Interval,
    Array,
    /// What the array before it holds.
    Element,
}

#[derive(Clone, Copy)]
enum Returns {
    Bool,
    Integer,
    Double,
    Text,
    Timestamp,
    Interval,
    /// The widest type of the first argument's family, with its scale.
    Widened,
    /// The widest type of the first argument's family, with as many digits as a decimal turns out to need.
    Rounded,
    Like(usize),
    Element,
}

pub(crate) struct Function {
    pub(crate) names: &'static [&'static str],
    pub(crate) params: &'static [Param],
    /// How many of the last parameters may be left out.
    pub(crate) optional: usize,
    returns: Returns,
    body: fn(&Args<'_>) -> Result<Value>,
}

/// A call's arguments. Any that were left out are null.
struct Args<'a>([Cow<'a, Value>; MAX_ARGS]);

impl Args<'_> {
    fn value(&self, index: usize) -> &Value {
        &self.0[index]
    }

    fn optional_text(&self, index: usize) -> Option<&str> {
        if let Value::Text(text) = self.value(index) { Some(text) } else { None }
    }

    fn text(&self, index: usize) -> &str {
        self.optional_text(index).unwrap_or_default()
    }

    fn integer(&self, index: usize) -> Option<i128> {
        if let Value::Int(whole) = self.value(index) { Some(*whole) } else { None }
    }

    fn nanos(&self, index: usize) -> i64 {
        interval_nanos(self.value(index)).unwrap_or_default()
    }

    fn array(&self) -> &[Value] {
        if let Value::Array(values) = self.value(0) { values } else { &[] }
    }

    fn is_trimmed(&self) -> impl Fn(char) -> bool {
        |c| self.optional_text(1).unwrap_or(" ").contains(c)
    }
}

impl Function {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.names.contains(&name))
    }

    pub(crate) fn result(&self, args: &[Type]) -> Type {
        match self.returns {
            Returns::Bool => Type::Bool,
            Returns::Integer => Type::Int(8),
            Returns::Double => Type::Float(8),
            Returns::Text => Type::Text,
            Returns::Timestamp => Type::Timestamp,
            Returns::Interval => interval_type(),
            Returns::Rounded if Family::of(&args[0]) == Family::Decimal => Type::Numeric,
            Returns::Widened | Returns::Rounded => Arithmetic::Add.result(&args[0], &args[0]),
            Returns::Like(index) => args[index].clone(),
            Returns::Element => {
                element_of(&args[0]).map_or(UNKNOWN, |element| element.kind().clone())
            }
        }
    }

    pub(super) fn call<'a>(
        &self,
        values: impl Iterator<Item = Result<Cow<'a, Value>>>,
    ) -> Result<Value> {
        let mut args = Args([const { Cow::Owned(Value::Null) }; MAX_ARGS]);
        for (arg, value) in args.0.iter_mut().zip(values) {
            *arg = value?;
            if is_null(arg) {
                return Ok(Value::Null);
            }
        }
        (self.body)(&args)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.names[0])
    }
}

macro_rules! functions {
    ($($($name:literal)|+ ($($param:ident),* $(; $($optional:ident),*)?) -> $returns:expr => $body:expr;)*) => {
        static FUNCTIONS: &[Function] = &[$(Function {
            names: &[$($name),+],
            params: &[$(Param::$param,)* $($(Param::$optional),*)?],
            optional: <[Param]>::len(&[$($(Param::$optional),*)?]),
            returns: $returns,
            body: $body,
        }),*];
    };
}

// A query's names are made lower case, so only the planner can call those in capitals.
functions! {
    "abs"(Number) -> Returns::Widened => |a| match compare(a.value(0), &0.into()).is_lt() {
        true => Arithmetic::Subtract.apply(&0.into(), a.value(0)),
        false => Arithmetic::Add.apply(&0.into(), a.value(0)),
    };
    "sign"(Number) -> Returns::Integer => |a| Ok((compare(a.value(0), &0.into()) as i32).into());
    "round"(Number; Integer) -> Returns::Rounded => |a| rounded(a, Rounding::HalfAwayFromZero);
    "floor"(Number) -> Returns::Rounded => |a| rounded(a, Rounding::Down);
    "ceil" | "ceiling"(Number) -> Returns::Rounded => |a| rounded(a, Rounding::Up);
    "power" | "pow"(Number, Number) -> Returns::Double => |a| float("power", a, |x| x.powf(as_float(a.value(1))));
    "sqrt"(Number) -> Returns::Double => |a| float("sqrt", a, f64::sqrt);
    "exp"(Number) -> Returns::Double => |a| float("exp", a, f64::exp);
    "ln"(Number) -> Returns::Double => |a| float("ln", a, f64::ln);

    "length" | "char_length"(Bytes) -> Returns::Integer => |a| Ok(count(match a.value(0) {
        Value::Binary(bytes) => bytes.len(),
        _ => a.text(0).chars().count(),
    }));
    "upper"(Text) -> Returns::Text => |a| Ok(a.text(0).to_uppercase().into());
    "lower"(Text) -> Returns::Text => |a| Ok(a.text(0).to_lowercase().into());
    "trim"(Text; Text) -> Returns::Text => |a| Ok(a.text(0).trim_matches(a.is_trimmed()).into());
    "ltrim"(Text; Text) -> Returns::Text => |a| Ok(a.text(0).trim_start_matches(a.is_trimmed()).into());
    "rtrim"(Text; Text) -> Returns::Text => |a| Ok(a.text(0).trim_end_matches(a.is_trimmed()).into());
    "substring" | "substr"(Text, Integer; Integer) -> Returns::Text => substring;
    "replace"(Text, Text, Text) -> Returns::Text => replace;
    "instr"(Text, Text) -> Returns::Integer => |a| {
        Ok(count(a.text(0).find(a.text(1)).map_or(0, |at| a.text(0)[..at].chars().count() + 1)))
    };
    "||"(Text, Text) -> Returns::Text => |a| {
        check_length(a.text(0).len() + a.text(1).len()).map(|()| [a.text(0), a.text(1)].concat().into())
    };
    "LIKE"(Text, Text; Text) -> Returns::Bool => |a| like(a.text(0), a.text(1), a.optional_text(2)).map(Value::Bool);

    "date_part"(Text, Instant) -> Returns::Integer => |a| time::extract(a.text(0), a.value(1));
    "date_trunc"(Text, Instant) -> Returns::Like(1) => |a| time::truncate(a.text(0), a.value(1));
    "unix_millis"(Timestamp) -> Returns::Integer => |a| since_1970(a, 1_000_000);
    "unix_nanos"(Timestamp) -> Returns::Integer => |a| since_1970(a, 1);
    "timestamp_millis"(Integer) -> Returns::Timestamp => |a| timestamp(a, 1_000_000);
    "timestamp_nanos"(Integer) -> Returns::Timestamp => |a| timestamp(a, 1);
    "DAYS"(Instant) -> Returns::Integer => |a| Ok(match *a.value(0) {
        Value::Date(days) => days.into(),
        _ => Value::Null,
    });
    "TO ZONE"(Timestamp, Text) -> Returns::Timestamp => |a| time::to_zone(a.value(0), a.text(1));
    "FROM ZONE"(Timestamp, Text) -> Returns::Timestamp => |a| time::from_zone(a.value(0), a.text(1));

    "INTERVAL"(Number) -> Returns::Interval => interval;
    "INTERVAL PART"(Text, Interval) -> Returns::Integer => |a| {
        time::Interval::part_of(a.text(0), a.nanos(1)).map(Value::from)
    };
    "epoch"(Interval) -> Returns::Double => |a| {
        Ok(as_float(&WideDecimal::new(a.nanos(0).into(), 9).into()).into())
    };
    "epoch_ms"(Interval) -> Returns::Integer => |a| Ok((a.nanos(0) / 1_000_000).into());
    "epoch_us"(Interval) -> Returns::Integer => |a| Ok((a.nanos(0) / 1_000).into());
    "epoch_ns"(Interval) -> Returns::Integer => |a| Ok(a.nanos(0).into());

    "element_at"(Array, Integer) -> Returns::Element => |a| {
        let index = a.integer(1).and_then(|index| usize::try_from(index - 1).ok());
        Ok(index.and_then(|index| a.array().get(index)).cloned().unwrap_or(Value::Null))
    };
    "cardinality" | "array_length"(Array) -> Returns::Integer => |a| Ok(count(a.array().len()));
    "array_contains"(Array, Element) -> Returns::Bool => |a| {
        Ok(a.array().iter().any(|element| compare(element, a.value(1)).is_eq()).into())
    };
}

fn count(items: usize) -> Value {
    Value::Int(items as i128)
}

fn check_length(bytes: usize) -> Result<()> {
    if bytes > MAX_BLOCK_BYTES {
        fail!("overflow: a string would be longer than {MAX_BLOCK_BYTES} bytes");
    }
    Ok(())
}

fn rounded(args: &Args<'_>, rounding: Rounding) -> Result<Value> {
    let digits = args.integer(1).unwrap_or(0).clamp(-100, 100) as i64;
    let exact = |number: WideDecimal| round(number, digits, rounding).map(Value::Decimal);
    Ok(match *args.value(0) {
        Value::Float(x) if rounding == Rounding::Down => x.floor().into(),
        Value::Float(x) if rounding == Rounding::Up => x.ceil().into(),
        // By its shortest decimal, which is the number that its writer meant.
        Value::Float(x) => match format!("{x:e}").parse() {
            Ok(number) => as_float(&exact(number)?).into(),
            Err(_) => if x.abs() < 1.0 && digits < 21 { 0.0 } else { x }.into(),
        },
        Value::Decimal(number) => exact(number)?,
        ref whole => {
            let rounded =
                as_decimal(whole).map(|number| round(number, digits, rounding)).transpose()?;
            Arithmetic::Add.apply(
                &rounded.and_then(|number| number.to_units(0)).map_or(Value::Null, Value::Int),
                &0.into(),
            )?
        }
    })
}

fn float(name: &str, args: &Args<'_>, function: impl Fn(f64) -> f64) -> Result<Value> {
    let x = as_float(args.value(0));
    let result = function(x);
    if x.is_finite() && !result.is_finite() {
        fail!("{name} of {x} overflows, or is not defined");
    }
    Ok(result.into())
}

/// Characters count from 1, or back from the end if the start is negative.
fn substring(args: &Args<'_>) -> Result<Value> {
    let text = args.text(0);
    let start = args.integer(1).unwrap_or(1);
    let first = if start < 0 { text.chars().count() as i128 + start } else { start - 1 };
    let end = match args.integer(2) {
        Some(length @ ..0) => fail!("substring cannot take {length} characters"),
        length => length.map_or(i128::MAX, |length| first + length),
    };
    let [first, end] = [first, end].map(|at| at.clamp(0, text.len() as i128) as usize);
    Ok(text.chars().take(end).skip(first).collect::<String>().into())
}

fn replace(args: &Args<'_>) -> Result<Value> {
    let text = args.text(0);
    let from = args.text(1);
    let to = args.text(2);
    if from.is_empty() {
        return Ok(text.into());
    }
    check_length(text.len() + text.matches(from).count() * to.len())?;
    Ok(text.replace(from, to).into())
}

fn since_1970(args: &Args<'_>, unit_ns: i64) -> Result<Value> {
    Ok(time::event_time_ns(args.value(0))?.map(|nanos| nanos.div_euclid(unit_ns)).into())
}

/// The interval that is nearest to a number of nanoseconds.
fn interval(args: &Args<'_>) -> Result<Value> {
    let nanos = match *args.value(0) {
        Value::Float(x) => x.is_finite().then_some(x.round() as i128),
        Value::Decimal(number) => round(number, 0, Rounding::HalfAwayFromZero)?.to_units(0),
        _ => args.integer(0),
    };
    let nanos = nanos.and_then(|nanos| i64::try_from(nanos).ok());
    nanos.map(interval_value).ok_or_else(|| error!("overflow: an INTERVAL is at most 292 years"))
}

fn timestamp(args: &Args<'_>, unit_ns: i128) -> Result<Value> {
    let nanos = args.integer(0).and_then(|count| i64::try_from(count * unit_ns).ok());
    let overflow = || error!("overflow: {} is out of the range of TIMESTAMP", args.value(0));
    Ok(Timestamp::from_nanos(nanos.ok_or_else(overflow)?).into())
}
