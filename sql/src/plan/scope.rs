//! What the names in an expression can mean.

use deltabus::{Field, Type};
use sqlparser::ast::Ident;

use super::Typed;
use crate::Result;
use crate::error::{error, fail};
use crate::expr::{Expr, Op};
use crate::operator::{Call, Window, WindowFunction};
use crate::syntax::{is_named, pick};
use crate::value::Direction;
use crate::value::types::type_name;

pub(super) const NO_COLUMN: &str = "there is no column";

/// How a query can name a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Any,
    /// Only after its table's name, as the right one of a `USING` pair.
    Qualified,
    /// By its name, but no `*` stands for it.
    Named,
    None,
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub(crate) table: Option<String>,
    pub(crate) field: Field,
    pub(crate) reach: Reach,
    /// Whether its values are [local times](Typed::is_local).
    pub(crate) is_local: bool,
    pub(crate) window: Option<Window>,
    /// Whether it has the time of the turn in which its row comes.
    pub(crate) is_commit_time: bool,
}

impl Column {
    pub(crate) fn new(field: Field) -> Self {
        let reach = if field.is_padding() { Reach::None } else { Reach::Any };
        Self { table: None, field, reach, is_local: false, window: None, is_commit_time: false }
    }

    /// Its value, where it is the column at `index`.
    pub(super) fn typed(&self, index: usize) -> Typed {
        let value = Typed::new(Expr::column(index), self.field.kind().clone());
        Typed { is_local: self.is_local, ..value }
    }

    /// The column as `named` has it, with what the operators so far have made of its times.
    pub(super) fn renamed(&self, named: Self) -> Self {
        Self { window: self.window, is_commit_time: self.is_commit_time, ..named }
    }

    pub(super) fn is_of(&self, table: &Ident) -> bool {
        self.reach != Reach::None && self.table.as_ref().is_some_and(|own| is_named(table, own))
    }
}

/// One column of a projection.
#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub(crate) name: String,
    pub(crate) value: Typed,
    pub(crate) is_hidden: bool,
}

impl Item {
    pub(crate) fn new(name: &str, value: Typed) -> Self {
        Self { name: name.into(), value, is_hidden: false }
    }

    pub(crate) fn hidden(value: Typed) -> Self {
        Self { name: String::new(), value, is_hidden: true }
    }
}

/// A call with `OVER`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct WindowCall {
    pub(super) partition: Vec<Expr>,
    pub(super) order: Vec<(Expr, Direction)>,
    pub(super) function: WindowFunction,
    /// Whether it reads rows that sort after its own.
    pub(super) looks_ahead: bool,
}

/// The aggregates and the window functions that a query has called so far.
#[derive(Default)]
pub(super) struct Aggregates {
    pub(super) calls: Vec<Call>,
    pub(super) windows: Vec<WindowCall>,
    /// How `first_value` and `last_value` rank rows, unless they say.
    pub(super) order: Vec<(Expr, Direction)>,
    /// Whether the rows come in an order that means something, which then breaks ties.
    pub(super) is_stream: bool,
}

#[derive(Default)]
pub(crate) struct Scope<'s> {
    pub(super) columns: &'s [Column],
    /// Names for where no column has them.
    pub(super) aliases: &'s [Item],
    /// Where calls of aggregates are collected, or `None` where they are not allowed.
    pub(super) aggregates: Option<&'s mut Aggregates>,
}

impl<'s> Scope<'s> {
    pub(crate) fn new(columns: &'s [Column]) -> Self {
        Self { columns, ..Self::default() }
    }

    /// Whether its last relation goes by this name.
    pub(crate) fn ends_with(&self, table: &Ident) -> bool {
        self.columns
            .iter()
            .rfind(|column| column.reach != Reach::None)
            .is_some_and(|column| column.is_of(table))
    }

    fn column(&self, name: &Ident, is_candidate: impl Fn(&Column) -> bool) -> Result<Option<Item>> {
        let candidates = self.columns.iter().enumerate().filter(|(_, column)| is_candidate(column));
        // An exact spelling decides only among the columns of one relation.
        let mut named =
            candidates.clone().filter(|(_, column)| is_named(name, column.field.name()));
        if let Some((_, first)) = named.next()
            && named.any(|(_, other)| other.table != first.table)
        {
            fail!(at name.span.start, "the name {} is ambiguous; qualify it", name.value);
        }
        let found =
            pick(name, candidates.map(|(index, column)| ((index, column), column.field.name())))?;
        Ok(found.map(|(index, column)| Item::new(column.field.name(), column.typed(index))))
    }

    /// A column, after its table's name or not, and then any members of it.
    pub(crate) fn resolve(&self, path: &[&Ident]) -> Result<Item> {
        // A virtual relation's columns go by its last name.
        let path = match path {
            [database, schema, rest @ ..]
                if rest.len() > 1
                    && is_named(database, "virtual")
                    && is_named(schema, "public") =>
            {
                rest
            }
            _ => path,
        };
        let qualified = path
            .get(1)
            .map(|name| self.column(name, |column| column.is_of(path[0])))
            .transpose()?;
        let (column, members) = match qualified.flatten() {
            Some(column) => (column, &path[2..]),
            None => (self.unqualified(path)?, &path[1..]),
        };
        members.iter().try_fold(column, |item, name| member(item.value, name))
    }

    /// The index of the selected item of this name. Several may have it if they are all the same.
    pub(super) fn alias(&self, name: &Ident) -> Result<Option<usize>> {
        let items = self.aliases.iter().enumerate();
        let mut named: Vec<_> =
            items.filter(|(_, item)| !item.is_hidden && is_named(name, &item.name)).collect();
        named.dedup_by(|(_, a), (_, b)| a.value.expr == b.value.expr);
        pick(name, named.into_iter().map(|(index, item)| (index, item.name.as_str())))
    }

    fn unqualified(&self, path: &[&Ident]) -> Result<Item> {
        let mut found = self.column(path[0], |column| column.reach == Reach::Any)?;
        if found.is_none() {
            found = self.alias(path[0])?.map(|index| self.aliases[index].clone());
        }
        if found.is_none() {
            found = self.column(path[0], |column| column.reach == Reach::Named)?;
        }
        found.ok_or_else(|| {
            const MOST_LISTED: usize = 16;
            let name: Vec<_> = path.iter().take(2).map(|part| part.value.as_str()).collect();
            let shown = self.columns.iter().filter(|column| column.reach == Reach::Any);
            let known: Vec<_> = shown.map(|column| column.field.name()).collect();
            let advice = match known.len() {
                1..=MOST_LISTED => format!("; there are {}", known.join(", ")),
                _ => String::new(),
            };
            error!(at path[0].span.start, "{NO_COLUMN} {}{advice}", name.join("."))
        })
    }
}

pub(super) fn member(of: Typed, name: &Ident) -> Result<Item> {
    let members = if let Type::Struct(members) = &of.kind { &members[..] } else { &[] };
    let shown = members.iter().enumerate().filter(|(_, member)| !member.is_padding());
    let Some(index) = pick(name, shown.map(|(index, member)| (index, member.name())))? else {
        fail!(at name.span.start, "{} has no member {}", type_name(&of.kind), name.value);
    };
    let member = &members[index];
    Ok(Item::new(
        member.name(),
        Typed::new(Expr::new(Op::Member(index), [of.expr]), member.kind().clone()),
    ))
}
