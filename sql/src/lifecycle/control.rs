//! Stopping, restarting and dropping applications, sources and sinks.
//!
//! The definition decides: it is marked first and removed last, so another `DROP` finishes what a crash
//! has cut short.

use deltabus::{Transaction, WriterState};
use sqlparser::ast::Ident;

use super::partition::{finish, open};
use crate::database::Database;
use crate::definition::{Definition, Skip, TargetState, Work, report, split_failure};
use crate::error::fail;
use crate::relation::Relation;
use crate::syntax::Kind;
use crate::{ConnectorKind, Result};

impl Definition {
    pub(crate) fn check_is_whole(&self) -> Result<()> {
        if self.target == TargetState::Dropped {
            fail!("{self} is half dropped; drop it again");
        }
        Ok(())
    }

    /// Whether it is the sink of a relation that names a store, which goes with that relation.
    fn is_implied(&self) -> bool {
        self.connector().is_some_and(|config| config.kind() == ConnectorKind::StoreSink)
    }

    fn first_read_of(&self, names: &[String]) -> Option<&str> {
        self.inputs
            .iter()
            .map(|input| input.name.as_str())
            .find(|&input| names.iter().any(|name| name == input))
    }

    fn set_target(&mut self, database: &mut Database, target: TargetState) -> Result<()> {
        if target != TargetState::Dropped {
            self.check_is_whole()?;
        }
        self.target = target;
        database.store(self)?;
        database.commit()
    }

    fn stopping(&self) -> String {
        let prefix = if self.kind() == Kind::Application { "the job of " } else { "" };
        format!("{prefix}{self} to stop")
    }
}

/// Fails if an application or a sink reads any of `names`, unless it has the partition that is `exempt`.
pub(crate) fn check_is_unread(
    database: &mut Database,
    names: &[String],
    exempt: Option<&str>,
) -> Result<()> {
    for other in database.definitions()? {
        if let Some(name) = other
            .first_read_of(names)
            .filter(|_| Some(other.partition.as_str()) != exempt && !other.is_implied())
        {
            fail!("cannot drop {name}: {other} reads it; drop that first");
        }
    }
    Ok(())
}

/// Runs `STOP`, and returns once the work has stopped, so that nothing written later reaches the outputs.
pub(crate) fn stop(database: &mut Database, kind: Kind, name: &Ident) -> Result<()> {
    let mut definition = database.definition(kind, name)?;
    definition.set_target(database, TargetState::Stopped)?;
    database.wait_for(&definition.stopping(), |database| {
        Ok((database.bus.status(&definition.partition)?.writer != WriterState::Live).then_some(()))
    })
}

pub(crate) fn restart(database: &mut Database, kind: Kind, name: &Ident) -> Result<()> {
    let mut definition = database.definition(kind, name)?;
    definition.restarts += 1;
    definition.set_target(database, TargetState::Running)
}

/// Restarts an application that has failed, and has its job leave out what it failed on.
pub(crate) fn skip(database: &mut Database, name: &Ident, is_of_block: bool) -> Result<()> {
    let mut definition = database.definition(Kind::Application, name)?;
    let Some(failure) = report(&database.bus, &definition)?.failure else {
        fail!("{definition} has not failed, so there is nothing to skip");
    };
    let (position, cause) = split_failure(&failure);
    if is_of_block && position.is_none() {
        fail!(
            "{definition} has failed in no block of its inputs; use SKIP ROWS, or ALTER APPLICATION"
        );
    }
    definition.restarts += 1;
    if let Work::Application(program) = &mut definition.work {
        let position = position.map(|position| position.to_string());
        program.skip =
            Some(Skip { number: definition.restarts, is_of_block, position, cause: cause.into() });
    }
    definition.set_target(database, TargetState::Running)
}

pub(crate) fn drop_named(
    database: &mut Database,
    kind: Kind,
    names: &[Ident],
    if_exists: bool,
) -> Result<()> {
    let [name] = names else { fail!("drop one {kind} at a time") };
    drop_replaced(database)?;
    if if_exists && Definition::find(database.definitions()?, kind, name)?.is_none() {
        return Ok(());
    }
    match database.definition(kind, name)? {
        sink if sink.is_implied() => fail!(
            "{sink} is that of a relation which names a store; drop the relation, or use STOP SINK"
        ),
        definition => drop_whole(database, definition),
    }
}

/// Drops what a crash in `OR REPLACE` has left of the old.
pub(crate) fn drop_replaced(database: &mut Database) -> Result<()> {
    let find = |all: Vec<Definition>| all.iter().find(|old| old.is_replaced_among(&all)).cloned();
    while find(database.definitions()?).is_some() {
        // The statement that replaces it may have been at work until this turn came.
        database.roll_back();
        database.writer()?;
        find(database.definitions()?).map_or(Ok(()), |old| drop_whole(database, old))?;
        database.commit()?;
    }
    Ok(())
}

/// Drops a relation by dropping its source, or its application, which must write no other.
pub(crate) fn drop_writer_of(database: &mut Database, relation: &Relation) -> Result<()> {
    match sole_writer_of(database, relation)? {
        Some(definition) => drop_whole(database, definition),
        None => database.remove(relation),
    }
}

/// What is to be dropped with a relation, if it is not one of the partition `sql`. It fails if the relation
/// cannot be dropped by itself.
pub(super) fn sole_writer_of(
    database: &mut Database,
    relation: &Relation,
) -> Result<Option<Definition>> {
    let Some(definition) = database.writer_of(relation)? else {
        relation.check_own("drop")?;
        return check_is_unread(database, &[relation.stored_name()], None).map(|()| None);
    };
    let is_all = if let Some(config) = definition.connector() {
        config.relations().eq([relation.name.as_str()])
    } else {
        definition.outputs.len() == 1
    };
    if !is_all {
        fail!(
            "cannot drop {} {}: it belongs to {definition}; use DROP {}",
            relation.kind,
            relation.name,
            definition.kind().keywords()
        );
    }
    Ok(Some(definition))
}

/// Gives the outputs that it has on the bus, unless something else reads one.
pub(super) fn check_can_be_dropped(
    database: &mut Database,
    definition: &Definition,
) -> Result<Vec<String>> {
    // After a crash an output can be gone, and its name be another relation's.
    let mut outputs = definition.outputs.clone();
    let stored = database.bus.tables(&definition.partition)?;
    outputs.retain(|output| stored.iter().any(|table| table.name() == output));
    check_is_unread(database, &outputs, Some(&definition.partition)).map(|()| outputs)
}

/// The sinks of those of its outputs that name a store.
pub(super) fn implied_sinks(
    database: &mut Database,
    definition: &Definition,
) -> Result<Vec<Definition>> {
    let is_own = |(partition, _): &(String, u32)| *partition == definition.partition;
    let mut all = database.definitions()?;
    all.retain(|other| {
        other.is_implied() && other.inputs.iter().any(|input| input.shards.iter().any(is_own))
    });
    Ok(all)
}

/// Takes the partition of a definition that is no longer to run, once it has stopped.
pub(super) fn take_partition(
    database: &mut Database,
    definition: &Definition,
) -> Result<Transaction> {
    database.wait_for(&definition.stopping(), |database| {
        match open(&database.bus, &definition.partition) {
            Err(error) if error.is_partition_taken() => Ok(None),
            opened => opened.map(Some),
        }
    })
}

pub(crate) fn drop_whole(database: &mut Database, mut definition: Definition) -> Result<()> {
    check_can_be_dropped(database, &definition)?;
    let runtime =
        definition.connector().map(|config| database.connectors.of(config)).transpose()?;
    definition.set_target(database, TargetState::Dropped)?;
    for sink in implied_sinks(database, &definition)? {
        drop_whole(database, sink)?;
    }
    let mut own = take_partition(database, &definition)?;
    let mut others = database.definitions()?;
    others.retain(|other| other.target != TargetState::Dropped);
    let others: Vec<_> = others.iter().filter_map(Definition::connector).collect();
    // A server that is gone for good must not keep a source from being dropped.
    let removed = runtime
        .zip(definition.connector())
        .map(|(runtime, config)| runtime.remove(config, &others));
    database.warnings.extend(removed.and_then(Result::err).map(|error| error.to_string()));
    for table in own.tables().to_vec() {
        own.drop_table(table.name())?;
    }
    finish(database, own)?;
    for partition in database.bus.partitions()? {
        database.bus.forget_reader(&partition, &definition.partition)?;
        database.bus.forget_reader(&partition, &definition.history_keeper())?;
    }
    database.delete(&definition)
}
