//! Creating sources and sinks.

use std::collections::BTreeMap;

use deltabus::{Field, Schema, Type};
use sqlparser::ast::Ident;

use super::{Connection, Creation, Form, Link, Planned, check_has_no_secret};
use crate::Result;
use crate::database::Database;
use crate::definition::{Definition, Launch, Stored, Work, drop_whole, drop_writer_of};
use crate::error::{error, fail};
use crate::plan::Planner;
use crate::relation::property::{
    self, COMMENT, KEY_COLUMNS, LATENESS, RETENTION, STORE, TIMESTAMP,
};
use crate::relation::{Relation, delta_stream_of};
use crate::shape::{check_are_distinct, set_properties};
use crate::syntax::{Create, CreateLink, IfTaken, Kind, Property};

/// The options that name a connection.
const CONNECTION_KEYS: [&str; 3] = ["connection", "datasource.name", STORE];
/// The options of a source that are properties of its relation.
const RELATION_KEYS: [&str; 4] = [COMMENT, RETENTION, TIMESTAMP, LATENESS];
/// After a source's name, it makes that of the stream of records which the source has set aside.
const REJECTS: &str = "_rejects";

pub(super) fn options_of(properties: &[Property]) -> Result<BTreeMap<String, String>> {
    check_has_no_secret(properties)?;
    check_are_distinct(properties)?;
    Ok(properties.iter().map(|property| (property.key.clone(), property.value.clone())).collect())
}

impl Link {
    fn new(
        database: &mut Database,
        name: &str,
        form: Form,
        mut options: BTreeMap<String, String>,
        relation: &Relation,
    ) -> Result<Self> {
        let names: Vec<_> = CONNECTION_KEYS.iter().filter_map(|&key| options.remove(key)).collect();
        let connection = match &names[..] {
            [] => None,
            [name] => Some(Connection::named(database, &Ident::new(name))?),
            _ => fail!("{name} names more than one connection"),
        };
        let kind = match (options.remove("type").map(|kind| kind.to_lowercase()), &connection) {
            (Some(kind), Some(named)) if kind != named.connector => fail!(
                "connection {} is of the TYPE {}, which a {kind} cannot use",
                named.name,
                named.kind
            ),
            (Some(kind), _) => kind,
            (None, Some(named)) => named.connector.clone(),
            (None, None) => fail!("{name} needs a 'type'"),
        };
        let relations = vec![Planned::of(relation)];
        let link = Self {
            name: name.into(),
            form,
            kind,
            own_options: options,
            connection,
            columns: Vec::new(),
            notes: BTreeMap::new(),
            relations,
        };
        database.connectors.of(&link).map(|_| link)
    }

    /// That of a relation which names a store.
    fn of_store(database: &mut Database, form: Form, relation: &Relation) -> Result<Self> {
        let mut options = relation.properties.clone();
        let is_key_of_table = |key: &str| key == KEY_COLUMNS && relation.kind != Kind::Stream;
        options.retain(|key, _| {
            !key.starts_with("sql.")
                && !RELATION_KEYS.contains(&key.as_str())
                && !is_key_of_table(key)
        });
        Self::new(database, &relation.name, form, options, relation)
    }
}

/// Refuses what it can of a link before the one that it replaces is dropped.
fn check_replacement(database: &Database, link: &Link, if_taken: IfTaken) -> Result<()> {
    if if_taken == IfTaken::Replace { database.connectors.of(link)?.check(link) } else { Ok(()) }
}

/// The same for an application's output, if it names a store.
pub(crate) fn check_output(
    database: &mut Database,
    output: &Relation,
    if_taken: IfTaken,
) -> Result<()> {
    if output.property(STORE).is_none() {
        return Ok(());
    }
    let link = Link::of_store(database, Form::ToStore, output)?;
    check_replacement(database, &link, if_taken)
}

/// Makes way for a link of this name. It gives false if there is one that is to be kept.
fn clear_name(
    database: &mut Database,
    kind: Kind,
    name: &Ident,
    if_taken: IfTaken,
) -> Result<bool> {
    match (Definition::find(Definition::all(database)?, kind, name)?, if_taken) {
        (Some(old), IfTaken::Keep) => return old.check_is_whole().map(|()| false),
        (Some(old), IfTaken::Fail) => fail!(at name.span.start, "{old} already exists"),
        (Some(old), IfTaken::Replace) => {
            drop_whole(database, old).and_then(|()| database.commit())?;
        }
        (None, _) => {}
    }
    Ok(true)
}

/// `CREATE SOURCE`, `EXTERNAL TABLE`, `EXTERNAL VOLUME` or `SINK`.
pub(crate) fn create<'a>(mut planner: Planner<'a>, create: &'a CreateLink) -> Result<()> {
    let mut options = options_of(&create.properties)?;
    let name = &create.name;
    if create.kind == Kind::Sink {
        let table = create.table.clone().or(options.remove("table.name").map(Ident::new));
        let table = table
            .ok_or_else(|| error!("a sink is written CREATE SINK name FROM table WITH (...)"))?;
        let relation = planner.get(&delta_stream_of(&table).unwrap_or(table), false)?;
        if relation.kind == Kind::TableStream || relation.name.starts_with('_') {
            fail!("a sink sends a table or a stream, and {} is bookkeeping", relation.name);
        }
        options.remove(COMMENT);
        let mut launch = Launch::new(planner.database);
        let database = planner.database;
        let link = Link::new(database, &name.value, Form::Sink, options, &relation)?;
        check_replacement(database, &link, create.if_taken)?;
        if clear_name(database, Kind::Sink, name, create.if_taken)? {
            add_sink(database, &mut launch, link, relation)?;
        }
        return launch.finish(database);
    }

    let form = match create.kind {
        Kind::ExternalTable => Form::ExternalTable,
        Kind::Volume => Form::Volume,
        _ => Form::Source,
    };
    let mut relation = Relation::planned(name, Kind::Table)?;
    planner.add_columns(&mut relation, &create.columns, &create.constraints)?;
    options.retain(|key, _| !RELATION_KEYS.contains(&key.as_str()));
    if form == Form::Volume && options.insert("type".into(), "volume".into()).is_some() {
        fail!("a volume has no TYPE; its LOCATION says where it is");
    }
    let database = planner.database;
    let link = Link {
        columns: create.selection.clone(),
        ..Link::new(database, &name.value, form, options, &relation)?
    };
    check_replacement(database, &link, create.if_taken)?;
    if !clear_name(database, Kind::Source, name, create.if_taken)? {
        return Ok(());
    }
    let properties: Vec<_> = create
        .properties
        .iter()
        .filter(|property| RELATION_KEYS.contains(&property.key.as_str()))
        .cloned()
        .collect();
    let mut launch = Launch::new(database);
    add_source(database, &mut launch, link, relation, &properties)?;
    launch.finish(database)
}

/// `CREATE STREAM`, `CHANGELOG` or `TABLE`, with columns and a `'store'`.
pub(crate) fn create_from_store<'a>(mut planner: Planner<'a>, create: &'a Create) -> Result<()> {
    if create.query.is_some() {
        fail!("a table that is filled once cannot name a 'store'; create a CHANGELOG, or a SINK");
    }
    let relation = planner.shape(create, None)?;
    relation.check_can_be_fed()?;
    let old = planner.taken(&create.name, create.kind, create.if_taken)?;
    let database = planner.database;
    let link = Link::of_store(database, Form::FromStore, &relation)?;
    check_replacement(database, &link, create.if_taken)?;
    match (old, create.if_taken) {
        (Some(_), IfTaken::Keep) => return Ok(()),
        (Some(old), _) => drop_writer_of(database, &old).and_then(|()| database.commit())?,
        (None, _) if clear_name(database, Kind::Source, &create.name, create.if_taken)? => {}
        (None, _) => return Ok(()),
    }
    let mut launch = Launch::new(database);
    add_from_store(database, &mut launch, relation)?;
    launch.finish(database)
}

/// It gives the relation as it will be on the bus.
pub(crate) fn add_from_store(
    database: &mut Database,
    launch: &mut Launch,
    relation: Relation,
) -> Result<Relation> {
    clear_name(database, Kind::Source, &Ident::new(&relation.name), IfTaken::Fail)?;
    let link = Link::of_store(database, Form::FromStore, &relation)?;
    add_source(database, launch, link, relation, &[])
}

pub(crate) fn add_to_store(
    database: &mut Database,
    launch: &mut Launch,
    relation: Relation,
) -> Result<()> {
    clear_name(database, Kind::Sink, &Ident::new(&relation.name), IfTaken::Fail)?;
    let link = Link::of_store(database, Form::ToStore, &relation)?;
    add_sink(database, launch, link, relation)
}

/// Has the connector check a link, and set up what it needs outside.
fn set_up(database: &mut Database, launch: &mut Launch, link: &mut Link) -> Result<Creation> {
    let connector = database.connectors.of(link)?;
    if let Some(claim) = connector.claim(link) {
        let has_it = |other: &Link| {
            other.kind == link.kind && connector.claim(other).as_ref() == Some(&claim)
        };
        if let Some(other) =
            Definition::all(database)?.iter().find(|other| other.link().is_some_and(has_it))
        {
            fail!("{other} uses {claim}; choose another");
        }
    }
    let creation = connector.create(link)?;
    link.notes.clone_from(&creation.notes);
    launch.guard(link);
    database.warnings.extend_from_slice(&creation.warnings);
    Ok(creation)
}

fn add_sink(
    database: &mut Database,
    launch: &mut Launch,
    mut link: Link,
    relation: Relation,
) -> Result<()> {
    set_up(database, launch, &mut link)?;
    launch
        .add(database, &link.name.clone(), Work::Link(link.into()), &[relation], Vec::new())
        .map(drop)
}

fn check_is_free(database: &mut Database, name: &str) -> Result<()> {
    match database.find(&Ident::new(name), false)? {
        Some(other) => fail!(
            "{} {} already exists, in partition {}",
            other.kind,
            other.name,
            other.partitions()
        ),
        None => Ok(()),
    }
}

fn add_source(
    database: &mut Database,
    launch: &mut Launch,
    mut link: Link,
    mut relation: Relation,
    properties: &[Property],
) -> Result<Relation> {
    check_is_free(database, &relation.name)?;
    let creation = set_up(database, launch, &mut link)?;
    if !creation.fields.is_empty() {
        relation.fields = creation.fields;
    }
    if creation.is_stream {
        relation.kind = Kind::Stream;
    }
    Schema::new(relation.fields.clone())?;
    set_properties(&mut relation, properties, true)?;

    let mut outputs = vec![relation];
    if creation.sets_aside {
        let mut rejects =
            Relation::planned(&Ident::new(format!("{}{REJECTS}", link.name)), Kind::Stream)?;
        let text = |name| Field::new(name, Type::Text);
        let bytes = |name| Field::new(name, Type::Binary).nullable();
        rejects.fields = vec![text("place"), bytes("key"), bytes("value"), text("error")];
        outputs.push(check_is_free(database, &rejects.name).map(|()| rejects)?);
    }
    outputs.iter_mut().for_each(|output| {
        _ = output.properties.insert(property::SOURCE.into(), link.name.clone());
    });
    link.relations = outputs.iter().map(Planned::of).collect();
    let relation = launch
        .add(database, &link.name.clone(), Work::Link(link.into()), &[], outputs)?
        .swap_remove(0);
    launch.fill(&relation, &creation.rows).map(|()| relation)
}
