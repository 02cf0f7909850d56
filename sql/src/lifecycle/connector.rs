//! Creating sources and sinks.

use std::collections::BTreeMap;

use deltabus::{Field, Schema, Type};
use sqlparser::ast::Ident;

use super::Deployment;
use super::connection::{connection_named, options_of};
use super::control::drop_replaced;
use crate::Result;
use crate::connector::Creation;
use crate::database::Database;
use crate::definition::{ConnectorConfig, ConnectorKind, Definition, Planned, SET_UP_NOTE, Work};
use crate::error::{error, fail};
use crate::plan::Planner;
use crate::relation::property::{
    self, COMMENT, IDLE_TIME, KEY_COLUMNS, LATENESS, RETENTION, STORE, TIMESTAMP,
};
use crate::relation::{Relation, delta_stream_of};
use crate::shape::set_properties;
use crate::syntax::{Command, Create, CreateConnector, IfTaken, Kind, Property, is_named};

/// The options that name a connection.
const CONNECTION_KEYS: [&str; 3] = ["connection", "datasource.name", STORE];
/// The options of a source that are properties of its relation.
const RELATION_KEYS: [&str; 5] = [COMMENT, RETENTION, TIMESTAMP, LATENESS, IDLE_TIME];
/// After a source's name, it makes that of the stream of records which the source has set aside.
const REJECTS: &str = "_rejects";

/// Refuses a statement that would journal a literal password among a connector's options.
pub(crate) fn check_has_no_secret(database: &Database, command: &Command) -> Result<()> {
    let (properties, runtime) = match (command, &database.connectors.0) {
        (Command::CreateConnector(create), Some(runtime)) => (&create.properties, runtime),
        (Command::DefineStream(define), Some(runtime)) => (&define.source.properties, runtime),
        (Command::Create(create), Some(runtime)) if create.names_store() => {
            (&create.properties, runtime)
        }
        // An application's text is journaled whole, even a statement that `IF NOT EXISTS` skips.
        (Command::Application(application), None) => {
            for inner in &application.statements {
                if matches!(&inner.command, Command::Create(create) if create.names_store()) {
                    fail!("a relation with a 'store' needs a connector, and this program has none");
                }
            }
            return Ok(());
        }
        (Command::Application(application), _) => {
            let mut statements = application.statements.iter();
            return statements.try_for_each(|inner| check_has_no_secret(database, &inner.command));
        }
        _ => return Ok(()),
    };
    for Property { key, value, at } in properties {
        if key != COMMENT && runtime.is_secret(key, value) {
            fail!(
                at * at,
                "'{key}' holds a literal password, which would be journaled; name a variable with 'password.env' or a file with 'password.file'"
            );
        }
    }
    Ok(())
}

impl ConnectorConfig {
    fn new(
        database: &mut Database,
        name: &str,
        kind: ConnectorKind,
        mut options: BTreeMap<String, String>,
        relation: &Relation,
    ) -> Result<Self> {
        let names: Vec<_> = CONNECTION_KEYS.iter().filter_map(|&key| options.remove(key)).collect();
        let connection = match &names[..] {
            [] => None,
            [name] => Some(connection_named(database, &Ident::new(name))?),
            _ => fail!("{name} names more than one connection"),
        };
        let connector_type =
            match (options.remove("type").map(|kind| kind.to_lowercase()), &connection) {
                (Some(kind), Some(named)) if kind != named.connector_type => fail!(
                    "connection {} is of the TYPE {}, which a {kind} cannot use",
                    named.name,
                    named.kind
                ),
                (Some(kind), _) => kind,
                (None, Some(named)) => named.connector_type.clone(),
                (None, None) => fail!("{name} needs a 'type'"),
            };
        let relations = vec![Planned::of(relation)];
        let config = Self {
            name: name.into(),
            kind,
            connector_type,
            own_options: options,
            connection,
            columns: Vec::new(),
            tables: Vec::new(),
            notes: BTreeMap::new(),
            relations,
        };
        database.connectors.of(&config).map(|_| config)
    }

    /// The source or the sink of a relation which names a store.
    fn of_store(database: &mut Database, kind: ConnectorKind, relation: &Relation) -> Result<Self> {
        let mut options = relation.properties.clone();
        let is_key_of_table = |key: &str| key == KEY_COLUMNS && relation.kind != Kind::Stream;
        options.retain(|key, _| {
            !key.starts_with("sql.")
                && !RELATION_KEYS.contains(&key.as_str())
                && !is_key_of_table(key)
        });
        Self::new(database, &relation.name, kind, options, relation)
    }
}

/// Frees a name for a source or a sink. It gives false if there is one that is to be kept.
fn clear_name(
    database: &mut Database,
    deployment: &mut Deployment,
    kind: Kind,
    name: &Ident,
    if_taken: IfTaken,
) -> Result<bool> {
    let old = Definition::find(database.definitions()?, kind, name)?;
    match (old.filter(|old| !deployment.replaces(old)), if_taken) {
        (Some(old), IfTaken::Keep) => return old.check_is_whole().map(|()| false),
        (Some(old), IfTaken::Fail) => fail!(at name.span.start, "{old} already exists"),
        (Some(old), IfTaken::Replace) => deployment.replace(database, old)?,
        (None, _) => {}
    }
    Ok(true)
}

/// `CREATE SOURCE`, `EXTERNAL TABLE`, `EXTERNAL VOLUME` or `SINK`.
pub(crate) fn create_connector<'a>(
    mut planner: Planner<'a>,
    create: &'a CreateConnector,
) -> Result<()> {
    let mut options = options_of(&create.properties)?;
    let name = &create.name;
    drop_replaced(planner.database)?;
    let mut deployment = Deployment::new(planner.database);
    if create.kind == Kind::Sink {
        let table = create.table.clone().or(options.remove("table.name").map(Ident::new));
        let table = table
            .ok_or_else(|| error!("a sink is written CREATE SINK name FROM table WITH (...)"))?;
        let relation = planner.get(&delta_stream_of(&table).unwrap_or(table), false)?;
        if relation.kind == Kind::TableStream || relation.name.starts_with('_') {
            fail!("a sink sends a table or a stream, and {} is bookkeeping", relation.name);
        }
        options.remove(COMMENT);
        let database = planner.database;
        let config =
            ConnectorConfig::new(database, &name.value, ConnectorKind::Sink, options, &relation)?;
        if clear_name(database, &mut deployment, Kind::Sink, name, create.if_taken)? {
            add_sink(database, &mut deployment, config, relation)?;
        }
        return deployment.finish(database);
    }

    let kind = match create.kind {
        Kind::ExternalTable => ConnectorKind::ExternalTable,
        Kind::Volume => ConnectorKind::Volume,
        _ => ConnectorKind::Source,
    };
    let mut relation = Relation::planned(name, Kind::Table)?;
    planner.add_columns(&mut relation, &create.columns, &create.constraints)?;
    options.retain(|key, _| !RELATION_KEYS.contains(&key.as_str()));
    if kind == ConnectorKind::Volume && options.insert("type".into(), "volume".into()).is_some() {
        fail!("a volume has no TYPE; its LOCATION says where it is");
    }
    let database = planner.database;
    let config = ConnectorConfig {
        columns: create.selection.clone(),
        tables: create.tables.clone(),
        ..ConnectorConfig::new(database, &name.value, kind, options, &relation)?
    };
    if !clear_name(database, &mut deployment, Kind::Source, name, create.if_taken)? {
        return Ok(());
    }
    let properties: Vec<_> = create
        .properties
        .iter()
        .filter(|property| RELATION_KEYS.contains(&property.key.as_str()))
        .cloned()
        .collect();
    add_source(database, &mut deployment, config, relation, &properties)?;
    deployment.finish(database)
}

/// `CREATE STREAM`, `CHANGELOG` or `TABLE`, with columns and a `'store'`.
pub(crate) fn create_from_store<'a>(mut planner: Planner<'a>, create: &'a Create) -> Result<()> {
    if create.query.is_some() {
        fail!("a table that is filled once cannot name a 'store'; create a CHANGELOG, or a SINK");
    }
    let relation = planner.shape(create, None)?;
    relation.check_can_be_fed()?;
    drop_replaced(planner.database)?;
    let old = planner.taken(&create.name, create.kind, create.if_taken)?;
    let database = planner.database;
    let config = ConnectorConfig::of_store(database, ConnectorKind::StoreSource, &relation)?;
    let mut deployment = Deployment::new(database);
    match (old, create.if_taken) {
        (Some(_), IfTaken::Keep) => return Ok(()),
        (Some(old), _) => {
            deployment.replace_relation(database, &old)?;
            clear_name(database, &mut deployment, Kind::Source, &create.name, IfTaken::Fail)?;
        }
        (None, if_taken) => {
            if !clear_name(database, &mut deployment, Kind::Source, &create.name, if_taken)? {
                return Ok(());
            }
        }
    }
    add_source(database, &mut deployment, config, relation, &[])?;
    deployment.finish(database)
}

/// Adds the source of a relation that names a store, and gives the relation as it will be on the bus.
pub(crate) fn add_from_store(
    database: &mut Database,
    deployment: &mut Deployment,
    relation: Relation,
) -> Result<Relation> {
    clear_name(database, deployment, Kind::Source, &Ident::new(&relation.name), IfTaken::Fail)?;
    let config = ConnectorConfig::of_store(database, ConnectorKind::StoreSource, &relation)?;
    add_source(database, deployment, config, relation, &[])
}

pub(crate) fn add_to_store(
    database: &mut Database,
    deployment: &mut Deployment,
    relation: Relation,
) -> Result<()> {
    clear_name(database, deployment, Kind::Sink, &Ident::new(&relation.name), IfTaken::Fail)?;
    let config = ConnectorConfig::of_store(database, ConnectorKind::StoreSink, &relation)?;
    add_sink(database, deployment, config, relation)
}

/// Has the connector check a source or a sink against the outside.
fn examine(
    database: &mut Database,
    deployment: &mut Deployment,
    config: &mut ConnectorConfig,
) -> Result<Creation> {
    let (replaced, others): (Vec<_>, Vec<_>) =
        database.definitions()?.into_iter().partition(|other| deployment.replaces(other));
    let others: Vec<_> = others.iter().filter_map(Definition::connector).collect();
    let former = replaced.iter().find_map(Definition::connector);
    let creation = database.connectors.of(config)?.create(config, &others, former)?;
    config.notes.clone_from(&creation.notes);
    config.notes.extend(creation.needs_set_up.then(|| (SET_UP_NOTE.into(), "due".into())));
    deployment.guard(config);
    database.warnings.extend_from_slice(&creation.warnings);
    Ok(creation)
}

fn add_sink(
    database: &mut Database,
    deployment: &mut Deployment,
    mut config: ConnectorConfig,
    relation: Relation,
) -> Result<()> {
    examine(database, deployment, &mut config)?;
    deployment
        .add(
            database,
            &config.name.clone(),
            Work::Connector(config.into()),
            &[relation],
            Vec::new(),
        )
        .map(drop)
}

fn check_is_free(database: &mut Database, deployment: &Deployment, name: &str) -> Result<()> {
    match database.find(&Ident::new(name), false)?.filter(|other| !deployment.frees(&other.name)) {
        Some(other) => fail!(
            "{} {} already exists, in partition {}",
            other.kind,
            other.name,
            other.partitions()
        ),
        None => Ok(()),
    }
}

/// The relations that a source writes its rows to, without the columns that its connector will find.
fn relations_of(config: &ConnectorConfig, declared: Relation) -> Result<Vec<Relation>> {
    let mut relations = Vec::<Relation>::new();
    for table in &config.tables {
        let name = Ident::new(&table.relation);
        if relations.iter().any(|other| is_named(&name, &other.name)) {
            fail!("two tables would be named {name}; give one another name with AS");
        }
        relations.push(Relation::planned(&name, Kind::Table)?);
    }
    Ok(if relations.is_empty() { vec![declared] } else { relations })
}

fn add_source(
    database: &mut Database,
    deployment: &mut Deployment,
    mut config: ConnectorConfig,
    relation: Relation,
    properties: &[Property],
) -> Result<Relation> {
    let mut outputs = relations_of(&config, relation)?;
    outputs.iter().try_for_each(|output| check_is_free(database, deployment, &output.name))?;
    let creation = examine(database, deployment, &mut config)?;
    let found = if config.tables.is_empty() { vec![creation.fields] } else { creation.tables };
    for (output, fields) in outputs.iter_mut().zip(found) {
        if !fields.is_empty() {
            output.fields = fields;
        }
        if creation.is_stream {
            output.kind = Kind::Stream;
        }
        Schema::new(output.fields.clone())?;
        set_properties(output, properties, true)?;
    }
    if creation.sets_aside {
        let mut rejects =
            Relation::planned(&Ident::new(format!("{}{REJECTS}", config.name)), Kind::Stream)?;
        let text = |name| Field::new(name, Type::Text);
        let bytes = |name| Field::new(name, Type::Binary).nullable();
        rejects.fields = vec![text("place"), bytes("key"), bytes("value"), text("error")];
        outputs.push(check_is_free(database, deployment, &rejects.name).map(|()| rejects)?);
    }
    outputs.iter_mut().for_each(|output| {
        _ = output.properties.insert(property::SOURCE.into(), config.name.clone());
    });
    config.relations = outputs.iter().map(Planned::of).collect();
    let relation = deployment
        .add(database, &config.name.clone(), Work::Connector(config.into()), &[], outputs)?
        .swap_remove(0);
    deployment.fill(creation.rows).map(|()| relation)
}
