//! `SHOW` and `DESC` of applications, sources, sinks and connections.

use std::collections::BTreeMap;

use deltabus::{Bus, Field, Type, Value};
use sqlparser::ast::Ident;

use crate::database::Database;
use crate::definition::{Connection, Definition, POLLS_NOTE, POSITION_NOTE, Report, report};
use crate::lifecycle::connection_named;
use crate::outcome::{COUNT, TEXT, joined};
use crate::syntax::Kind;
use crate::{ConnectorConfig, ConnectorKind, Outcome, Result};

/// Lists everything of a kind, or the one of this name.
pub(super) fn list(database: &mut Database, kind: Kind, name: Option<&Ident>) -> Result<Outcome> {
    let Some(running) = kind.running() else {
        return Ok(connections(match name {
            Some(name) => vec![connection_named(database, name)?],
            None => database.all()?,
        }));
    };
    let mut definitions = match name {
        Some(name) => vec![database.definition(running, name)?],
        None => database.definitions()?,
    };
    definitions.retain(|definition| {
        match (kind, definition.connector().map(ConnectorConfig::kind)) {
            (Kind::ExternalTable, form) => form == Some(ConnectorKind::ExternalTable),
            (Kind::Volume, form) => form == Some(ConnectorKind::Volume),
            _ => definition.kind() == kind,
        }
    });
    definitions.sort_by(|a, b| a.name.cmp(&b.name));
    if kind == Kind::Application {
        applications(&database.bus, &definitions)
    } else {
        connectors(&database.bus, &definitions, kind == Kind::Sink)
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

fn connectors(bus: &Bus, definitions: &[Definition], are_sinks: bool) -> Result<Outcome> {
    let row = |(definition, config): (&Definition, &ConnectorConfig)| {
        let Report { state, mut notes, failure, .. } = report(bus, definition)?;
        let polls = notes
            .remove(POLLS_NOTE)
            .map_or(Value::Null, |polls| Value::Array(polls.lines().map(Value::from).collect()));
        Ok(vec![
            definition.name.as_str().into(),
            config.connector_type().into(),
            state.into(),
            definition.partition.as_str().into(),
            notes.remove(POSITION_NOTE).into(),
            if are_sinks { config.relation().into() } else { polls },
            config.connection().into(),
            listed(&config.options()),
            failure.into(),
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
    let rows = definitions
        .iter()
        .filter_map(|definition| Some((definition, definition.connector()?)))
        .map(row);
    Ok(Outcome::new(columns, rows.collect::<Result<_>>()?))
}
