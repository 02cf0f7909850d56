//! An application as it is written, and its options.

use sqlparser::ast::Ident;

use super::compile::{Compiled, compile};
use crate::Result;
use crate::definition::{Definition, Work};
use crate::error::fail;
use crate::plan::{Planner, parse_lateness};
use crate::relation::property;
use crate::shape::{check_keys, insert_parts};
use crate::syntax::{Command, Create, Kind, Parsed, Property, Statement, is_named};

const DEFAULT_LATENESS_NS: i64 = 10_000_000_000;
const CHECKPOINT_ROWS: &str = "checkpoint_rows";
const DEFAULT_CHECKPOINT_ROWS: u64 = 1 << 20;

pub(crate) struct Blueprint<'a> {
    pub(super) name: &'a Ident,
    properties: &'a [Property],
    pub(super) statements: &'a [Parsed],
    /// Its only statement, if that stands for the whole application.
    pub(super) alone: Option<&'a Create>,
}

impl<'a> Blueprint<'a> {
    /// The application that a statement is, if it is one.
    pub(crate) fn of(parsed: &'a Parsed) -> Option<Self> {
        match &parsed.command {
            Command::Application(application) => Some(Self {
                name: &application.name,
                properties: &application.properties,
                statements: &application.statements,
                alone: None,
            }),
            Command::Create(create) if is_continuous(create) && !create.is_virtual => Some(Self {
                name: &create.name,
                properties: &[],
                statements: std::slice::from_ref(parsed),
                alone: Some(create),
            }),
            _ => None,
        }
    }

    pub(crate) fn compile(&self, planner: &mut Planner<'a>) -> Result<Compiled> {
        check_keys(
            self.properties,
            &[property::LATENESS, CHECKPOINT_ROWS, property::COMMENT],
            Kind::Application,
        )?;
        planner.default_lateness_ns = lateness_in(self.properties)?.unwrap_or(DEFAULT_LATENESS_NS);
        let checkpoint_rows = checkpoint_rows_in(self.properties)?;
        planner.graph.is_continuous = true;
        compile(planner, self, checkpoint_rows)
    }

    /// Whether any of its statements inserts into the relation of this name.
    pub(super) fn inserts_into(&self, relation: &str) -> bool {
        self.statements.iter().any(|statement| {
            matches!(&statement.command, Command::Insert(insert) if insert_parts(insert).is_ok_and(|(name, _)| is_named(name, relation)))
        })
    }
}

impl Definition {
    /// Plans an application again, as it was planned when it was created.
    pub(crate) fn compile(&self, planner: &mut Planner<'_>) -> Result<Compiled> {
        let Work::Application { text, .. } = &self.work else { fail!("{self} is no application") };
        let (relations, parsed) = (planner.database.relations()?, Statement::new(text).parse()?);
        let Some(blueprint) = Blueprint::of(&parsed) else {
            fail!("the definition of {self} is damaged")
        };
        let mut planner = planner.aside();
        planner.frozen =
            Some(self.inputs.iter().map(|input| input.among(&relations)).collect::<Result<_>>()?);
        blueprint.compile(&mut planner)
    }
}

pub(super) fn is_continuous(create: &Create) -> bool {
    create.query.is_some() && matches!(create.kind, Kind::Stream | Kind::Changelog | Kind::View)
}

pub(super) fn lateness_in(properties: &[Property]) -> Result<Option<i64>> {
    let given = properties.iter().find(|property| property.key == property::LATENESS);
    given
        .map(|property| parse_lateness(&property.value).map_err(|error| error.at(property.at)))
        .transpose()
}

fn checkpoint_rows_in(properties: &[Property]) -> Result<u64> {
    let given = properties.iter().find(|property| property.key == CHECKPOINT_ROWS);
    let Some(Property { value, at, .. }) = given else { return Ok(DEFAULT_CHECKPOINT_ROWS) };
    match value.parse() {
        Ok(rows @ 1..) => Ok(rows),
        _ => fail!(at * at, "'{CHECKPOINT_ROWS}' is a count from 1, and not {value}"),
    }
}
