//! Making the types of expressions agree.

use deltabus::{Field, Type, Value};
use deltabus_format::parse_time;

use crate::Result;
use crate::error::fail;
use crate::expr::{Comparison, Expr, Op};
use crate::value::cast::{Mode, common, converts};
use crate::value::types::{Family, UNKNOWN, field_type_name, nullable, type_name};

/// An expression and the type of its values.
#[derive(Clone, Debug)]
pub(crate) struct Typed {
    pub(crate) expr: Expr,
    pub(crate) kind: Type,
    /// Whether it is a timestamp that stands for what a clock shows, in no zone, and not for an instant.
    /// That decides which way `AT TIME ZONE` goes.
    pub(crate) is_local: bool,
}

impl Typed {
    pub(crate) fn new(expr: Expr, kind: Type) -> Self {
        Self { expr, kind, is_local: false }
    }

    pub(crate) fn null() -> Self {
        Self::new(Expr::literal(Value::Null), UNKNOWN)
    }

    pub(super) fn of(op: Op, args: impl IntoIterator<Item = Self>, kind: Type) -> Self {
        let mut are_local = None;
        let args = args.into_iter().map(|arg| {
            if arg.family().is_instant() {
                *are_local.get_or_insert(true) &= arg.is_local_time();
            }
            arg.expr
        });
        let expr = Expr::new(op, args);
        Self { expr, is_local: kind == Type::Timestamp && are_local == Some(true), kind }
    }

    /// Whether it would be a local time as a timestamp. Dates are, and times that are written without a zone.
    pub(super) fn is_local_time(&self) -> bool {
        match self.expr.as_literal() {
            Some(Value::Text(text)) => parse_time(text).is_err(),
            _ => self.is_local || self.kind == Type::Date,
        }
    }

    pub(super) fn family(&self) -> Family {
        Family::of(&self.kind)
    }

    /// A string in quotes takes whichever type it meets.
    fn is_untyped(&self) -> bool {
        self.kind == Type::Text && self.expr.as_literal().is_some()
    }

    pub(super) fn cast(self, to: &Field, mode: Mode) -> Result<Self> {
        let is_untyped = self.is_untyped();
        let is_local = *to.kind() == Type::Timestamp && self.is_local_time();
        if !converts(&self.kind, to.kind(), if is_untyped { Mode::Explicit } else { mode }) {
            let advice =
                if converts(&self.kind, to.kind(), Mode::Explicit) { "; use CAST" } else { "" };
            let column = if to.name().is_empty() {
                String::new()
            } else {
                format!(" for column {}", to.name())
            };
            fail!(
                "a {} cannot be made a {}{column}{advice}",
                type_name(&self.kind),
                field_type_name(to)
            );
        } else if self.family() == Family::Unknown
            || self.kind == *to.kind() && to.max_length().is_none()
        {
            return Ok(Self { expr: self.expr, kind: to.kind().clone(), is_local });
        }
        let cast = Expr::new(Op::Cast((self.kind, to.clone(), mode).into()), [self.expr]);
        if is_untyped && mode == Mode::Implicit {
            cast.eval(&[])?;
        }
        Ok(Self { expr: cast, kind: to.kind().clone(), is_local })
    }

    /// Converts the expression to the type of `column`.
    pub(crate) fn assigned_to(self, column: &Field) -> Result<Self> {
        self.cast(column, Mode::Implicit)
    }

    /// Converts the expression to a type that holds all its values.
    pub(super) fn widened(self, to: &Type) -> Result<Self> {
        if self.family() == Family::of(to)
            && !matches!(self.family(), Family::Array | Family::Struct)
        {
            return Ok(Self { kind: to.clone(), ..self });
        }
        self.assigned_to(&nullable("", to.clone()))
    }

    /// Fails unless it is null or of a family that `accepts`. `what` names its place.
    pub(super) fn expect(
        self,
        what: &str,
        wanted: &str,
        accepts: impl Fn(Family) -> bool,
    ) -> Result<Self> {
        if self.family() != Family::Unknown && !accepts(self.family()) {
            fail!("{what} needs {wanted}, not {}", type_name(&self.kind));
        }
        Ok(self)
    }

    /// If it is a string in quotes, it becomes a value of `other`'s family, as wide as need be.
    pub(super) fn adapted_to(self, other: &Type) -> Result<Self> {
        let kind = match Family::of(other) {
            _ if !self.is_untyped() => return Ok(self),
            Family::Int | Family::Decimal => Type::Numeric,
            Family::Float => Type::Float(8),
            Family::Date
                if self.expr.as_literal().is_some_and(|text| text.to_string().contains(':')) =>
            {
                Type::Timestamp
            }
            Family::Bool | Family::Date | Family::Timestamp | Family::Interval | Family::Binary => {
                other.clone()
            }
            _ => return Ok(self),
        };
        self.assigned_to(&nullable("", kind))
    }
}

/// Readies `values` to be compared with each other, and gives a type that holds them all.
pub(super) fn reconcile(values: Vec<Typed>) -> Result<(Vec<Typed>, Type)> {
    let guide =
        values.iter().find(|value| !value.is_untyped() && value.family() != Family::Unknown);
    let guide = guide.map_or(UNKNOWN, |value| value.kind.clone());
    let values: Vec<_> =
        values.into_iter().map(|value| value.adapted_to(&guide)).collect::<Result<_>>()?;
    let kind = values.iter().try_fold(UNKNOWN, |kind, value| match common(&kind, &value.kind) {
        Some(kind) => Ok(kind),
        None => fail!(
            "{} and {} do not go together; use CAST",
            type_name(&kind),
            type_name(&value.kind)
        ),
    })?;
    Ok((values, kind))
}

/// Converts each of `values` to one type that holds them all, and gives that type too.
pub(super) fn unify(values: Vec<Typed>) -> Result<(Vec<Typed>, Type)> {
    let (values, kind) = reconcile(values)?;
    Ok((values.into_iter().map(|value| value.widened(&kind)).collect::<Result<_>>()?, kind))
}

pub(super) fn compared(comparison: Comparison, a: Typed, b: Typed) -> Result<Typed> {
    // Two columns may become the keys of a join, which are hashed and so must be of one type.
    let may_be_keys = comparison == Comparison::EQUAL
        && [&a, &b].iter().all(|side| side.expr.as_literal().is_none());
    let (sides, _) = if may_be_keys { unify(vec![a, b]) } else { reconcile(vec![a, b]) }?;
    Ok(Typed::of(Op::Compare(comparison), sides, Type::Bool))
}
