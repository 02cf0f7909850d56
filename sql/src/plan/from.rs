//! The relations that a `FROM` clause names.

use deltabus::{Field, Timestamp};
use sqlparser::ast::{
    self, BinaryOperator, Ident, ObjectName, TableAlias, TableFactor, TableVersion,
};

use super::{Column, Plan, Planner, Reach, Read, Scope};
use crate::definition::Edition;
use crate::error::{error, fail, refuse};
use crate::operator::{EventTime, Step};
use crate::relation::{Relation, delta_stream_of, property, refit};
use crate::scan::{Leaf, LeafRows, Reading, STAMP_COLUMNS, Scan};
use crate::syntax::{Kind, Statement, pick, split_name};
use crate::value::time::Interval;
use crate::value::types::{Family, type_name};
use crate::{Error, Result};

/// The index of the field that the property `timestamp` names.
pub(crate) fn event_time_column(fields: &[Field], name: &str) -> Result<usize> {
    let shown = fields.iter().enumerate().filter(|(_, field)| !field.is_padding());
    let found = pick(&Ident::new(name), shown.map(|(index, field)| (index, field.name())))?;
    let index = found.ok_or_else(|| error!("there is no column {name} to be the 'timestamp'"))?;
    match Family::of(fields[index].kind()) {
        Family::Timestamp | Family::Int => Ok(index),
        _ => fail!(
            "the 'timestamp' {name} is a {}; it must be a TIMESTAMP, or an integer of milliseconds",
            type_name(fields[index].kind())
        ),
    }
}

pub(crate) fn parse_lateness(text: &str) -> Result<i64> {
    Interval::parse(text)?.length_ns()
}

impl Plan {
    /// The rows of `step`, which are those of a relation, and have its `fields`.
    pub(crate) fn of_relation(step: Step, relation: &Relation, fields: Vec<Field>) -> Result<Self> {
        let is_stream = relation.kind == Kind::Stream;
        let named = relation
            .property(property::TIMESTAMP)
            .map(|name| event_time_column(&relation.fields, name))
            .transpose()?;
        let key: Vec<_> =
            (0..fields.len()).filter(|&index| fields[index].is_key() && !is_stream).collect();
        Ok(Self {
            is_stream,
            is_changelog: relation.kind == Kind::Changelog,
            time: named.map(EventTime::Column).or(is_stream.then_some(EventTime::Commit)),
            lateness_ns: relation.property(property::LATENESS).map(parse_lateness).transpose()?,
            identity: (!key.is_empty()).then_some(key),
            is_unique: !relation.is_sharded(),
            ..Self::new(step, fields.into_iter().map(Column::new).collect())
        })
    }

    pub(super) fn called(mut self, table: &str) -> Self {
        self.columns.iter_mut().for_each(|column| column.table = Some(table.into()));
        self
    }

    pub(super) fn aliased(mut self, alias: Option<&TableAlias>) -> Result<Self> {
        let Some(alias @ TableAlias { name, columns, at, explicit: _ }) = alias else {
            return Ok(self);
        };
        let shown = self.shown();
        if at.is_some() || columns.iter().any(|column| column.data_type.is_some()) {
            return Err(Error::unsupported(alias));
        } else if !columns.is_empty() && columns.len() != shown.len() {
            fail!(at name.span.start, "{} has {} columns, but {} are named", name.value, shown.len(), columns.len());
        }
        for (index, column) in shown.into_iter().zip(columns) {
            let field = &mut self.columns[index].field;
            *field = refit(field, &column.name.value, field.is_nullable());
        }
        Ok(self.called(&name.value))
    }

    /// Takes the settings of `WITH ('key' = 'value', ...)` after a relation's name.
    pub(super) fn hinted(mut self, hints: &[ast::Expr]) -> Result<Self> {
        let text = |expr: &ast::Expr| {
            if let ast::Expr::Value(value) = expr {
                value.value.clone().into_string()
            } else {
                None
            }
        };
        for hint in hints {
            let pair = if let ast::Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = hint {
                text(left).zip(text(right))
            } else {
                None
            };
            match pair.map(|(key, value)| (key.to_lowercase(), value)) {
                Some((key, name)) if key == property::TIMESTAMP => {
                    let field = |column: &Column| match column.reach {
                        Reach::None => column.field.clone().padding(),
                        _ => column.field.clone(),
                    };
                    let fields: Vec<_> = self.columns.iter().map(field).collect();
                    self.time = Some(EventTime::Column(event_time_column(&fields, &name)?));
                }
                Some((key, length)) if key == property::LATENESS => {
                    self.lateness_ns = Some(parse_lateness(&length)?);
                }
                _ => return Err(Error::unsupported(format!("WITH ({hint})"))),
            }
        }
        Ok(self)
    }
}

impl<'a> Planner<'a> {
    /// Anything in a `FROM` clause but a join.
    pub(crate) fn factor(&mut self, factor: &'a TableFactor) -> Result<Plan> {
        match factor {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_directives,
                inheritance,
            } => {
                let at = split_name(name)?.1.span.start;
                let plan = refuse(&[
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!partitions.is_empty(), "PARTITION"),
                    (json_path.is_some(), "a JSON path"),
                    (sample.is_some(), "TABLESAMPLE"),
                    (!index_directives.is_empty() || inheritance.is_some(), "a hint"),
                    (
                        args.as_ref()
                            .is_some_and(|args| args.settings.is_some() || version.is_some()),
                        "a clause after a table function",
                    ),
                ]);
                let plan = plan.and_then(|()| match (args, version) {
                    (Some(args), _) => self.table_function(name, &args.args, with_hints),
                    (_, None) => self.named(name, None)?.hinted(with_hints),
                    (
                        _,
                        Some(
                            TableVersion::TimestampAsOf(time)
                            | TableVersion::ForSystemTimeAsOf(time),
                        ),
                    ) => {
                        self.check_is_one_off("TIMESTAMP AS OF")?;
                        let time = self.instant(time)?;
                        self.named(name, Some(time))?.hinted(with_hints)
                    }
                    (_, Some(other)) => Err(Error::unsupported(other)),
                });
                plan.map_err(|error| error.at(at))?.aliased(alias.as_ref())
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                self.query(subquery)?.aliased(alias.as_ref())
            }
            other => Err(Error::unsupported(other)),
        }
    }

    /// A `WITH` query, one of the application's own relations, or one of the bus's.
    pub(super) fn named(
        &mut self,
        full_name: &ObjectName,
        as_of: Option<Timestamp>,
    ) -> Result<Plan> {
        let (is_virtual, name) = split_name(full_name)?;
        if let Some(index) = self.find_with_query(name).filter(|_| !is_virtual) {
            refuse(&[(as_of.is_some(), "TIMESTAMP AS OF on a WITH query")])?;
            return self.with_query(index);
        }
        if let Some((relation, plan)) = self.local(name, is_virtual)? {
            self.note_read(Read { relation, is_virtual, is_delta: false })?;
            return Ok(plan.called(&name.value));
        } else if is_virtual && self.graph.is_continuous {
            fail!("there is no {full_name} so far in this application");
        } else if is_virtual {
            fail!("{full_name} is virtual, and so exists only inside its application");
        }
        let mut scan = self.scan_of(name)?;
        if scan.stream.is_some() {
            self.check_is_one_off("reading a table stream")?;
            refuse(&[(as_of.is_some(), "TIMESTAMP AS OF on a table stream")])?;
        }
        if let Some(time) = as_of {
            self.database.bus.positions_as_of(&scan.relation.name, time)?;
        }
        scan.as_of = as_of;
        let condition = scan
            .stream
            .as_ref()
            .and_then(|stream| stream.property(property::ROWS_WHERE))
            .map(Statement::new);
        let plan = self.scan(scan)?;
        let Some(condition) = condition.map(|text| text.parse_expr()).transpose()? else {
            return Ok(plan);
        };
        let condition = self.aside().condition(
            &condition,
            "a table stream's start",
            &mut Scope::new(&plan.columns),
        )?;
        Ok(self.filter(plan, vec![condition]))
    }

    fn local(&self, name: &Ident, is_virtual: bool) -> Result<Option<(Relation, Plan)>> {
        let locals = self.locals.iter().filter(|local| local.is_virtual == is_virtual);
        let found = pick(name, locals.map(|local| (local, local.relation.name.as_str())))?;
        Ok(found.map(|local| (local.relation.clone(), local.plan.clone())))
    }

    fn scan_of(&mut self, name: &Ident) -> Result<Scan> {
        if let Some(table) = delta_stream_of(name) {
            let table = self
                .local(&table, false)?
                .map_or_else(|| self.get(&table, false), |(relation, _)| Ok(relation))?;
            if matches!(table.kind, Kind::Stream | Kind::TableStream) {
                fail!("{} is a {}, and only a table has a delta stream", table.name, table.kind);
            }
            return Ok(Scan::new(table, Reading::Deltas));
        } else if self.local(name, true)?.is_some() && self.find(name, false)?.is_none() {
            fail!("{0} is virtual, and is always named virtual.public.{0}", name.value);
        }
        Ok(match self.get(name, false)? {
            stream if stream.kind == Kind::TableStream => {
                let table = self.database.table_of(&stream)?;
                let mut scan = Scan::new(table, Reading::Changes);
                scan.stream = Some(stream);
                scan
            }
            relation => Scan::new(relation, Reading::Rows),
        })
    }

    pub(crate) fn scan(&mut self, mut scan: Scan) -> Result<Plan> {
        scan.is_stamped = scan.is_of_events() && self.edition != Edition::First;
        let name = scan.name();
        let fields = scan.fields();
        let is_delta = scan.reading == Reading::Deltas;
        self.note_read(Read { relation: scan.relation.clone(), is_virtual: false, is_delta })?;
        // An application reads each relation once, however many of its queries name it.
        let is_same =
            |leaf: &&Leaf| matches!(&leaf.rows, LeafRows::Scan(other) if other.name() == name);
        let shared = self
            .leaves
            .iter()
            .find(is_same)
            .filter(|_| self.graph.is_continuous)
            .map(|leaf| leaf.step);
        let step = shared.unwrap_or_else(|| self.graph.leaf(scan.describe(), fields.len()));
        let mut plan = match scan.reading {
            Reading::Rows | Reading::History => Plan::of_relation(step, &scan.relation, fields)?,
            _ => Plan {
                is_stream: scan.is_of_events(),
                time: scan.is_of_events().then_some(EventTime::Commit),
                ..Plan::new(step, fields.into_iter().map(Column::new).collect())
            },
        };
        self.name_columns(&plan);
        if scan.is_stamped {
            let first = plan.columns.len() - STAMP_COLUMNS;
            plan = plan.stamped_from(first);
        }
        plan.is_changelog &= scan.as_of.is_none();
        plan.leaf = (!self.graph.is_continuous).then_some(self.leaves.len());
        self.leaves
            .extend(shared.is_none().then_some(Leaf { step, rows: LeafRows::Scan(scan.into()) }));
        Ok(plan.called(&name))
    }
}
