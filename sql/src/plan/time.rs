//! Arithmetic on times and intervals, and `AT TIME ZONE`.

use deltabus::{Type, Value};
use deltabus_format::{interval_type, interval_value};

use super::Typed;
use crate::Result;
use crate::error::fail;
use crate::expr::function::Function;
use crate::expr::{Expr, Op};
use crate::value::arithmetic::Arithmetic;
use crate::value::cast::Mode;
use crate::value::time::{Interval, zone_named};
use crate::value::types::{Family, nullable, type_name};
use crate::value::wide::Excess;

fn call<const N: usize>(name: &str, args: [Typed; N]) -> Typed {
    let function = Function::named(name).expect("it is in the list of functions");
    let kind = function.result(&args.each_ref().map(|arg| arg.kind.clone()));
    Typed::of(Op::Call(function), args, kind)
}

fn computed(op: Arithmetic, a: Typed, b: Typed) -> Typed {
    let kind = op.result(&a.kind, &b.kind);
    Typed::of(Op::Arithmetic(op, Excess::of(&kind)), [a, b], kind)
}

fn timestamp(time: Typed) -> Result<Typed> {
    time.assigned_to(&nullable("", Type::Timestamp))
}

/// An interval that is written out, as a value.
pub(super) fn interval_literal(interval: Interval) -> Result<Typed> {
    Ok(Typed::new(Expr::literal(interval_value(interval.signed_ns()?)), interval_type()))
}

fn whole_nanos(interval: Typed) -> Typed {
    Typed::of(Op::Member(0), [interval], Type::Int(8))
}

/// An interval's nanoseconds, as a decimal, so that a sum has room and a quotient keeps its fraction.
pub(super) fn nanos_of(interval: Typed) -> Result<Typed> {
    whole_nanos(interval).cast(&nullable("", Type::Numeric), Mode::Explicit)
}

/// The interval that is nearest to a number of nanoseconds.
pub(super) fn interval_of(nanos: Typed) -> Typed {
    call("INTERVAL", [nanos])
}

/// A date or a timestamp that is later by an interval that is written out, and so may have months.
pub(super) fn shifted(time: Typed, by: Interval) -> Typed {
    let is_date = time.kind == Type::Date && by.is_whole_days();
    Typed::of(Op::Shift(by), [time], if is_date { Type::Date } else { Type::Timestamp })
}

pub(super) fn is_temporal(value: &Typed) -> bool {
    value.family().is_instant() || value.family() == Family::Interval
}

/// `a op b`, of which at least one is a date, a timestamp or an interval.
pub(super) fn temporal_arithmetic(op: Arithmetic, a: Typed, b: Typed) -> Result<Typed> {
    use Arithmetic::{Add, Divide, Multiply, Subtract};
    use Family::{Date, Interval, Timestamp};
    let beside = |value: Typed, other: &Typed| {
        let kind = match op {
            Add => interval_type(),
            Subtract => other.kind.clone(),
            _ => Type::Numeric,
        };
        if value.family() == Family::Unknown {
            value.widened(&kind)
        } else {
            value.adapted_to(&kind)
        }
    };
    let a = beside(a, &b)?;
    let b = beside(b, &a)?;
    let nanos = |time| timestamp(time).map(|time| call("unix_nanos", [time]));
    Ok(match (a.family(), op, b.family()) {
        (Date, Subtract, Date) => computed(op, call("DAYS", [a]), call("DAYS", [b])),
        (Date | Timestamp, Subtract, Date | Timestamp) => {
            interval_of(computed(op, nanos(a)?, nanos(b)?))
        }
        (Date | Timestamp, Add | Subtract, Interval) => {
            let is_local = a.is_local_time();
            Typed { is_local, ..call("timestamp_nanos", [computed(op, nanos(a)?, whole_nanos(b))]) }
        }
        (Interval, Add, Date | Timestamp) => temporal_arithmetic(op, b, a)?,
        (Interval, Add | Subtract, Interval) => {
            interval_of(computed(op, whole_nanos(a), whole_nanos(b)))
        }
        (Interval, Divide, Interval) => computed(op, nanos_of(a)?, nanos_of(b)?),
        (Interval, Multiply | Divide, factor) if factor.is_number() => {
            interval_of(computed(op, nanos_of(a)?, b))
        }
        (factor, Multiply, Interval) if factor.is_number() => temporal_arithmetic(op, b, a)?,
        _ => fail!(
            "the operator {op} needs numbers, or times and intervals that go together, not {} and {}",
            type_name(&a.kind),
            type_name(&b.kind)
        ),
    })
}

/// What the clocks of a zone show at an instant, or the instant at which they show a local time.
pub(super) fn at_time_zone(time: Typed, zone: Typed) -> Result<Typed> {
    const WHAT: &str = "AT TIME ZONE";
    let time = time.adapted_to(&Type::Timestamp)?;
    let time = timestamp(time.expect(WHAT, "a DATE or a TIMESTAMP", Family::is_instant)?)?;
    let zone = zone.expect(WHAT, "the name of a zone", |family| family == Family::Text)?;
    if let Some(Value::Text(name)) = zone.expr.as_literal() {
        zone_named(name)?;
    }
    let is_local = !time.is_local;
    Ok(Typed { is_local, ..call(if is_local { "TO ZONE" } else { "FROM ZONE" }, [time, zone]) })
}

/// `date_part` of an interval, where `epoch` is the whole of it.
pub(super) fn interval_part(part: Typed, interval: Typed) -> Result<Typed> {
    match part.expr.as_literal() {
        Some(Value::Text(name)) if name.eq_ignore_ascii_case("epoch") => {
            Ok(call("epoch", [interval]))
        }
        Some(Value::Text(name)) => {
            Interval::part_of(name, 0).map(|_| call("INTERVAL PART", [part, interval]))
        }
        _ => fail!("the part to take of an INTERVAL must be written out, such as 'second'"),
    }
}
