//! Creating, stopping, restarting and dropping applications.
//!
//! Each takes blocks in two partitions. The definition decides: it is written first and removed last,
//! and a job or another `DROP` finishes what a crash has cut short.

use deltabus::{Bus, JournalError, Transaction, WriterState};
use sqlparser::ast::Ident;

use super::definition::{Definition, Source, Wanted};
use super::ledger::REPEATED_TIME;
use super::{Blueprint, Compiled};
use crate::Result;
use crate::database::Database;
use crate::error::fail;
use crate::plan::Planner;
use crate::relation::{Relation, property};
use crate::syntax::{IfTaken, is_named};

pub(crate) fn create<'a>(
    mut planner: Planner<'a>,
    blueprint: &Blueprint<'a>,
    text: &str,
) -> Result<()> {
    let if_taken = blueprint.alone.map_or(IfTaken::Fail, |create| create.if_taken);
    let old = blueprint.alone.map(|create| planner.taken(&create.name, create.kind, if_taken));
    let old = old.transpose()?.flatten();
    // This is asked as well as the relation, since a crash can leave a definition without its outputs.
    let namesake = Definition::find(Definition::all(planner.database)?, blueprint.name)?;
    let is_old = |other: &Definition| match &old {
        Some(old) => old.property(property::APPLICATION) == Some(&other.name),
        None => {
            if_taken != IfTaken::Fail
                && matches!(&other.outputs[..], [only] if is_named(blueprint.name, only))
        }
    };
    match (&namesake, if_taken) {
        (Some(other), IfTaken::Keep) if is_old(other) => return check_is_whole(other),
        (_, IfTaken::Keep) if old.is_some() => return Ok(()),
        (Some(other), _) if !is_old(other) => {
            fail!(at blueprint.name.span.start, "application {} already exists; drop it first", other.name)
        }
        _ => {}
    }
    let Compiled { outputs, declared, used, closures, .. } = blueprint.compile(&mut planner)?;
    let database = planner.database;
    match (old, namesake) {
        (Some(old), _) if used.iter().any(|source| source.name == old.name) => {
            fail!("this makes a cycle: {} would be made from itself", old.name)
        }
        (Some(old), _) => drop_writer_of(database, &old)?,
        (None, Some(unfinished)) => drop_whole(database, unfinished)?,
        (None, None) => {}
    }
    database.commit()?;

    declared.iter().try_for_each(|relation| relation.declare(database.writer()?))?;
    let mut sources = database.relations()?;
    sources.retain(|relation| {
        used.iter().any(|source| source.stored_name() == relation.stored_name())
    });
    // A table may have gained a column since it was planned.
    for relation in &mut sources {
        let planned = used.iter().filter(|source| source.stored_name() == relation.stored_name());
        relation.fields.truncate(planned.map(|source| source.fields.len()).min().unwrap_or(0));
    }
    let definition = Definition {
        name: blueprint.name.value.clone(),
        partition: new_partition(database, &blueprint.name.value)?,
        text: text.into(),
        wanted: Wanted::Running,
        restarts: 0,
        sources: sources.iter().map(Source::of).collect(),
        outputs: outputs.iter().map(|(relation, _)| relation.name.clone()).collect(),
        closures,
    };
    definition.store(database, true)?;
    let mut own = open(&database.bus, &definition.partition)?;
    outputs.iter().try_for_each(|(relation, _)| relation.declare(&mut own))?;
    database.commit()?;
    finish(database, own)
}

/// A partition is never used again, since its commit times could not go back for the next application.
fn new_partition(database: &mut Database, application: &str) -> Result<String> {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    let stem = format!("app-{}", application.chars().take(32).map(plain).collect::<String>());
    // A follower can have been promoted with a definition and without its partition.
    let mut taken = database.bus.partitions()?;
    taken.extend(Definition::all(database)?.into_iter().map(|other| other.partition));
    let mut names =
        (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
    Ok(names.find(|name| !taken.contains(name)).expect("not every number is taken"))
}

/// The application's own partition, for a block of bookkeeping, which repeats the previous time.
pub(super) fn open(bus: &Bus, partition: &str) -> Result<Transaction> {
    let mut writer = bus.writer(partition)?;
    writer.set_time(REPEATED_TIME);
    Ok(writer.begin())
}

/// Publishes a block that follows from the definition, and closes the partition.
fn finish(database: &mut Database, mut own: Transaction) -> Result<()> {
    let definitions = database.writer()?;
    definitions.wait_durable(definitions.position())?;
    own.block().depend_on(definitions.position());
    own.commit()?;
    Ok(own.end().close()?)
}

/// Fails if an application reads any of `names`, unless it is the one that is `exempt`.
pub(crate) fn check_is_unread(
    database: &mut Database,
    names: &[String],
    exempt: Option<&str>,
) -> Result<()> {
    for other in
        Definition::all(database)?.iter().filter(|other| Some(other.name.as_str()) != exempt)
    {
        if let Some(source) = other.sources.iter().find(|source| names.contains(&source.name)) {
            fail!(
                "cannot drop {}: application {} reads it; drop that first",
                source.name,
                other.name
            );
        }
    }
    Ok(())
}

fn check_is_whole(definition: &Definition) -> Result<()> {
    if definition.wanted == Wanted::Dropped {
        fail!("application {} is half dropped; drop it again", definition.name);
    }
    Ok(())
}

fn want(database: &mut Database, definition: &mut Definition, wanted: Wanted) -> Result<()> {
    if wanted != Wanted::Dropped {
        check_is_whole(definition)?;
    }
    definition.wanted = wanted;
    definition.store(database, true)?;
    database.commit()
}

fn job_of(definition: &Definition) -> String {
    format!("the job of application {} to stop", definition.name)
}

/// It returns once the job has stopped, so nothing that is written later reaches the outputs.
pub(crate) fn stop(database: &mut Database, name: &Ident) -> Result<()> {
    let mut definition = Definition::named(database, name)?;
    want(database, &mut definition, Wanted::Stopped)?;
    database.wait_for(&job_of(&definition), |database| {
        Ok((database.bus.status(&definition.partition)?.writer != WriterState::Live).then_some(()))
    })
}

pub(crate) fn restart(database: &mut Database, name: &Ident) -> Result<()> {
    let mut definition = Definition::named(database, name)?;
    definition.restarts += 1;
    want(database, &mut definition, Wanted::Running)
}

pub(crate) fn drop_named(database: &mut Database, names: &[Ident], if_exists: bool) -> Result<()> {
    let [name] = names else { fail!("drop one application at a time") };
    let all = Definition::all(database)?;
    let found =
        if if_exists { Definition::find(all, name)? } else { Some(Definition::among(all, name)?) };
    found.map_or(Ok(()), |definition| drop_whole(database, definition))
}

/// Drops a relation by dropping its application, which must write no other.
pub(crate) fn drop_writer_of(database: &mut Database, relation: &Relation) -> Result<()> {
    let Some(name) = relation.property(property::APPLICATION) else {
        relation.check_own("drop")?;
        check_is_unread(database, &[relation.stored_name()], None)?;
        return database.remove(relation);
    };
    let definition = Definition::named(database, &Ident::with_quote('"', name))?;
    if definition.outputs.len() > 1 {
        fail!(
            "cannot drop {} {}: it belongs to application {name}; use DROP APPLICATION",
            relation.kind,
            relation.name
        );
    }
    drop_whole(database, definition)
}

fn drop_whole(database: &mut Database, mut definition: Definition) -> Result<()> {
    // After a crash an output can be gone, and its name be another relation's.
    let (mut outputs, stored) =
        (definition.outputs.clone(), database.bus.tables(&definition.partition)?);
    outputs.retain(|output| stored.iter().any(|table| table.name() == output));
    check_is_unread(database, &outputs, Some(&definition.name))?;
    want(database, &mut definition, Wanted::Dropped)?;
    let mut own = database.wait_for(&job_of(&definition), |database| {
        match open(&database.bus, &definition.partition) {
            Err(error)
                if matches!(
                    error.bus_error(),
                    Some(deltabus::Error::Journal(JournalError::WriterExists { .. }))
                ) =>
            {
                Ok(None)
            }
            opened => opened.map(Some),
        }
    })?;
    for table in own.tables().to_vec() {
        own.drop_table(table.name())?;
    }
    finish(database, own)?;
    for source in database.bus.partitions()? {
        database.bus.forget_reader(&source, &definition.partition)?;
    }
    definition.store(database, false)
}
