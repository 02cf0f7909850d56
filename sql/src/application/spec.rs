//! An application as it is written.

use sqlparser::ast::Ident;

use crate::shape::insert_parts;
use crate::syntax::{Command, Create, Kind, Parsed, Property, is_named};

pub(crate) struct ApplicationSpec<'a> {
    pub(super) name: &'a Ident,
    pub(super) properties: &'a [Property],
    pub(super) statements: &'a [Parsed],
    /// The only statement, if that stands for the whole application.
    pub(super) alone: Option<&'a Create>,
    /// Whether its outputs are there already, and stay as they are.
    pub(crate) alters: bool,
}

impl<'a> ApplicationSpec<'a> {
    /// The application that a statement is, if it is one.
    pub(crate) fn of(parsed: &'a Parsed) -> Option<Self> {
        match &parsed.command {
            Command::Application(application) => Some(Self {
                name: &application.name,
                properties: &application.properties,
                statements: &application.statements,
                alone: None,
                alters: application.alters,
            }),
            Command::Create(create) if is_continuous(create) && !create.is_virtual => Some(Self {
                name: &create.name,
                properties: &[],
                statements: std::slice::from_ref(parsed),
                alone: Some(create),
                alters: false,
            }),
            _ => None,
        }
    }

    /// Whether any of its statements inserts into the relation of this name.
    pub(super) fn inserts_into(&self, relation: &str) -> bool {
        self.statements.iter().any(|statement| {
            matches!(&statement.command, Command::Insert(insert) if insert_parts(insert).is_ok_and(|(name, _)| is_named(name, relation)))
        })
    }
}

pub(super) fn is_continuous(create: &Create) -> bool {
    create.query.is_some() && matches!(create.kind, Kind::Stream | Kind::Changelog | Kind::View)
}
