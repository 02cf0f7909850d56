//! `SHOW` and `DESC` of applications, sources, sinks and connections.

use std::collections::BTreeMap;

use deltabus::{Bus, Field, Type, Value};
use sqlparser::ast::Ident;

use crate::database::Database;
use crate::definition::{Definition, Stored, report};
use crate::link::{Connection, ERROR, notes_of};
use crate::outcome::{COUNT, TEXT, joined};
use crate::syntax::Kind;
use crate::{Form, Link, Outcome, Result};

/// Lists everything of a kind, or the one of this name.
pub(super) fn list(database: &mut Database, kind: Kind, name: Option<&Ident>) -> Result<Outcome> {
    let Some(running) = kind.running() else {
        return Ok(connections(match name {
            Some(name) => vec![Connection::named(database, name)?],
            None => Connection::all(database)?,
        }));
    };
    let mut definitions = match name {
        Some(name) => vec![Definition::named(database, running, name)?],
        None => Definition::all(database)?,
    };
    definitions.retain(|definition| match (kind, definition.link().map(Link::form)) {
        (Kind::ExternalTable, form) => form == Some(Form::ExternalTable),
        (Kind::Volume, form) => form == Some(Form::Volume),
        _ => definition.kind() == kind,
    });
    definitions.sort_by(|a, b| a.name.cmp(&b.name));
    if kind == Kind::Application {
        applications(&database.bus, &definitions)
    } else {
        links(&database.bus, &definitions, kind == Kind::Sink)
    }
}

fn listed(options: &BTreeMap<String, String>) -> Value {
    joined(options.iter().map(|(key, value)| format!("{key}={value}")))
}

fn connections(all: Vec<Connection>) -> Outcome {
    let row = |connection: Connection| {
        vec![
            connection.name.into(),
            connection.kind.into(),
            listed(&connection.options),
            connection.comment.into(),
        ]
    };
    Outcome::new(
        [("name", TEXT), ("type", TEXT), ("options", TEXT), ("comment", TEXT)],
        all.into_iter().map(row).collect(),
    )
}

fn applications(bus: &Bus, definitions: &[Definition]) -> Result<Outcome> {
    let row = |definition: &Definition| {
        let report = report(bus, definition)?;
        Ok(vec![
            definition.name.as_str().into(),
            report.state.into(),
            definition.partition.as_str().into(),
            joined(&definition.outputs),
            report.late.into(),
            report.failure.into(),
        ])
    };
    let columns = [
        ("name", TEXT),
        ("state", TEXT),
        ("partition", TEXT),
        ("outputs", TEXT),
        ("late", COUNT),
        ("error", TEXT),
    ];
    Ok(Outcome::new(columns, definitions.iter().map(row).collect::<Result<_>>()?))
}

fn links(bus: &Bus, definitions: &[Definition], are_sinks: bool) -> Result<Outcome> {
    let row = |(definition, link): (&Definition, &Link)| {
        let mut notes = notes_of(bus, definition)?;
        let report = report(bus, definition)?.troubled_by(notes.remove(ERROR));
        let polls = notes
            .remove("polls")
            .map_or(Value::Null, |polls| Value::Array(polls.lines().map(Value::from).collect()));
        Ok(vec![
            definition.name.as_str().into(),
            link.kind().into(),
            report.state.into(),
            definition.partition.as_str().into(),
            notes.remove("position").into(),
            if are_sinks { link.relation().into() } else { polls },
            link.connection().into(),
            listed(&link.options()),
            report.failure.into(),
        ])
    };
    let own = if are_sinks {
        ("table", TEXT)
    } else {
        ("polls", Type::Array(Field::new("", TEXT).into()))
    };
    let columns = [
        ("name", TEXT),
        ("type", TEXT),
        ("state", TEXT),
        ("partition", TEXT),
        ("position", TEXT),
        own,
        ("connection", TEXT),
        ("options", TEXT),
        ("error", TEXT),
    ];
    let rows =
        definitions.iter().filter_map(|definition| Some((definition, definition.link()?))).map(row);
    Ok(Outcome::new(columns, rows.collect::<Result<_>>()?))
}
