//! The shape of a relation that is being created.

mod fit;
mod insert;
mod properties;

use std::mem::discriminant;

use deltabus::{Field, Schema};
use sqlparser::ast::{self, ColumnDef, ColumnOption, Ident, ObjectName, TableConstraint};

pub(crate) use self::insert::insert_parts;
pub(crate) use self::properties::{check_are_distinct, check_keys, effective, set_properties};
use crate::error::{error, fail, refuse};
use crate::plan::{Plan, Planner, check_width};
use crate::relation::{Properties, Relation, delta_stream_of, property, refit};
use crate::syntax::{Create, IfTaken, Kind, is_named, pick, plain_name};
use crate::value::types::storable;
use crate::{Error, Result};

impl Relation {
    /// A relation that is not on the bus yet, and has no columns.
    pub(crate) fn planned(name: &Ident, kind: Kind) -> Result<Self> {
        if name.value.starts_with('_') || name.value.is_empty() {
            fail!(at name.span.start, "{name} cannot be created: names that start with _ are kept for bookkeeping and delta streams");
        }
        let marked = matches!(kind, Kind::Changelog | Kind::View)
            .then(|| (property::KIND.into(), kind.to_string()));
        Ok(Self {
            name: name.value.clone(),
            kind,
            fields: Vec::new(),
            properties: Properties::from_iter(marked),
            shards: Vec::new(),
        })
    }

    pub(crate) fn column(&self, name: &Ident) -> Result<usize> {
        let found = pick(name, self.fields.iter().map(Field::name).enumerate())?;
        found
            .ok_or_else(|| error!(at name.span.start, "{} has no column {}", self.name, name.value))
    }

    /// The columns that a statement lists, or all if it lists none.
    pub(crate) fn columns<'a>(
        &self,
        names: impl IntoIterator<Item = &'a ObjectName>,
    ) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        for name in names {
            let name = plain_name(name)?;
            if columns.contains(&self.column(name)?) {
                fail!(at name.span.start, "the column {} is named twice", name.value);
            }
            columns.push(self.column(name)?);
        }
        Ok(if columns.is_empty() { (0..self.fields.len()).collect() } else { columns })
    }

    fn add_field(&mut self, name: &Ident, field: Field) -> Result<()> {
        if self.fields.iter().any(|other| is_named(name, other.name())) {
            fail!(at name.span.start, "{} would have two columns named {}; give one another name", self.name, name.value);
        }
        self.fields.push(field);
        check_width(self.fields.len(), "columns")
    }

    /// Makes these columns its key.
    pub(crate) fn set_key(&mut self, columns: &[usize], may_be_null: bool) -> Result<()> {
        if matches!(self.kind, Kind::Stream | Kind::Type) {
            fail!("a {} has no primary key", self.kind);
        } else if !self.key().is_empty() {
            fail!(
                "{} can have only one primary key; write PRIMARY KEY (a, b) for one of several columns",
                self.name
            );
        }
        for &index in columns {
            let field = &mut self.fields[index];
            if !field.can_be_key() {
                fail!(
                    "the column {} cannot be in a primary key, since it holds an array or nested text",
                    field.name()
                );
            }
            *field = refit(field, field.name(), may_be_null && field.is_nullable()).key();
        }
        Ok(())
    }

    /// Fails unless `INSERT` could feed it.
    pub(crate) fn check_can_be_fed(&self) -> Result<()> {
        match self.kind {
            Kind::View => fail!("a materialized view needs AS SELECT"),
            Kind::Changelog if self.key().is_empty() => fail!("a changelog needs a PRIMARY KEY"),
            _ => Ok(()),
        }
    }
}

fn key_columns(relation: &Relation, constraint: &TableConstraint) -> Result<Vec<usize>> {
    let TableConstraint::PrimaryKey(key) = constraint else {
        return Err(Error::unsupported(constraint));
    };
    let names = key.columns.iter().map(|column| match &column.column.expr {
        ast::Expr::Identifier(name) if column.to_string() == name.to_string() => {
            Some(ObjectName::from(vec![name.clone()]))
        }
        _ => None,
    });
    let is_plain = key.index_type.is_none()
        && key.index_name.is_none()
        && key.include.is_empty()
        && key.index_options.is_empty()
        && key.characteristics.is_none();
    relation.columns(
        &names
            .collect::<Option<Vec<_>>>()
            .filter(|_| is_plain)
            .ok_or_else(|| Error::unsupported(constraint))?,
    )
}

impl<'a> Planner<'a> {
    /// What has the name that is to be created, if anything does and the statement allows for it.
    pub(crate) fn taken(
        &mut self,
        name: &Ident,
        kind: Kind,
        if_taken: IfTaken,
    ) -> Result<Option<Relation>> {
        match self.find(name, kind == Kind::Type)? {
            Some(other) if if_taken == IfTaken::Fail || other.kind != kind => {
                fail!(at name.span.start, "{} {} already exists, in partition {}", other.kind, other.name, other.partitions())
            }
            other => Ok(other),
        }
    }

    /// The relation or the named type that a statement is to change, which must be SQL's own.
    pub(crate) fn target(&mut self, name: &Ident, is_type: bool, verb: &str) -> Result<Relation> {
        if delta_stream_of(name).is_some() {
            fail!(at name.span.start, "cannot {verb} {}: a delta stream cannot be written", name.value);
        }
        let relation = self.get(name, is_type)?;
        if relation.kind == Kind::TableStream {
            fail!(at name.span.start, "cannot {verb} {}: a table stream cannot be written", relation.name);
        }
        relation.check_own(verb).map_err(|error| error.at(name.span.start)).map(|()| relation)
    }

    /// The relation that `create` describes. Unless it lists columns, it has those of `query`.
    pub(crate) fn shape(&mut self, create: &'a Create, query: Option<&Plan>) -> Result<Relation> {
        let mut relation = Relation::planned(&create.name, create.kind)?;
        if let Some(name) = &create.of_type {
            let of = self.get(name, true)?;
            if !create.columns.is_empty() {
                fail!("a {} OF a type has the type's columns and no others", create.kind);
            }
            relation.fields.clone_from(&of.fields);
            relation.properties.extend(
                of.properties.clone().into_iter().filter(|(key, _)| key != property::COMMENT),
            );
            relation.properties.insert(property::TYPE.into(), of.name.clone());
            self.note_type(of)?;
        }
        create.columns.iter().try_for_each(|column| self.add_column(&mut relation, column))?;
        for field in
            query.filter(|_| relation.fields.is_empty()).map(Plan::shown_fields).unwrap_or_default()
        {
            let stored = Field::new("", storable(field.kind()));
            let stored = refit(
                if stored.kind() == field.kind() { &field } else { &stored },
                field.name(),
                true,
            );
            relation.add_field(&Ident::new(field.name()), stored)?;
        }
        if relation.fields.is_empty() {
            fail!("a {} needs columns", create.kind);
        }
        self.add_columns(&mut relation, &[], &create.constraints)?;
        set_properties(&mut relation, &create.properties, true)?;
        Schema::new(relation.fields.clone())?;
        Ok(relation)
    }

    pub(crate) fn add_columns(
        &mut self,
        relation: &mut Relation,
        columns: &'a [ColumnDef],
        constraints: &[TableConstraint],
    ) -> Result<()> {
        columns.iter().try_for_each(|column| self.add_column(relation, column))?;
        constraints
            .iter()
            .try_for_each(|constraint| relation.set_key(&key_columns(relation, constraint)?, false))
    }

    pub(crate) fn add_column(
        &mut self,
        relation: &mut Relation,
        column: &'a ColumnDef,
    ) -> Result<()> {
        self.add_unlocated_column(relation, column)
            .map_err(|error| error.at(column.name.span.start))
    }

    fn add_unlocated_column(
        &mut self,
        relation: &mut Relation,
        column: &'a ColumnDef,
    ) -> Result<()> {
        let name = &column.name.value;
        let reads = self.reads.len();
        let mut field = self.field(name, &column.data_type)?;
        let mut is_key = false;
        let used = self.reads[reads..]
            .iter()
            .map(|read| (format!("{}{}", property::USES, read.relation.name), String::new()));
        relation.properties.extend(used);
        let mut said = Vec::new();
        for option in &column.options {
            let topic = match option.option {
                ColumnOption::NotNull => discriminant(&ColumnOption::Null),
                ref other => discriminant(other),
            };
            if said.contains(&topic) {
                fail!("{option} repeats or contradicts an earlier option of the column {name}");
            }
            said.push(topic);
            match &option.option {
                ColumnOption::Null => {}
                ColumnOption::NotNull => field = refit(&field, name, false),
                ColumnOption::PrimaryKey(key) if key.characteristics.is_none() => is_key = true,
                ColumnOption::Comment(text) => {
                    _ = relation
                        .properties
                        .insert(format!("{}{name}", property::COMMENT_OF), text.clone());
                }
                ColumnOption::Default(value) => {
                    let reads = self.reads.len();
                    self.constant(value, &field)?;
                    let reads_rows =
                        self.reads[reads..].iter().any(|read| read.relation.kind != Kind::Type);
                    refuse(&[(reads_rows, "a DEFAULT that reads a relation")])?;
                    relation
                        .properties
                        .insert(format!("{}{name}", property::DEFAULT_OF), value.to_string());
                }
                other => return Err(Error::unsupported(other)),
            }
        }
        relation.add_field(&column.name, field)?;
        if is_key { relation.set_key(&[relation.fields.len() - 1], false) } else { Ok(()) }
    }
}
