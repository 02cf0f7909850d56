//! Creating all that one statement defines, or none of it.
//!
//! The definitions are one block of the partition `sql`, and decide. That block also marks what they replace as
//! dropped. Then the connectors set up what they need outside, and if one cannot, the block is undone. What
//! was replaced is dropped last, and the outputs are declared. After a crash, a runner does the rest.

use deltabus::{Transaction, Value};

use super::control::{
    check_can_be_dropped, drop_whole, implied_sinks, sole_writer_of, take_partition,
};
use super::partition::{finish, new_partition, open};
use crate::connector::Runtime;
use crate::database::Database;
use crate::definition::{Definition, Input, SET_UP_NOTE, TargetState, Work};
use crate::relation::{Relation, Shard};
use crate::{ConnectorConfig, Result};

/// The definitions of one statement, until they are stored. Dropping it undoes what they set up outside.
pub(crate) struct Deployment {
    staged: Vec<Staged>,
    connectors: Runtime,
    /// The sources and sinks whose connectors may have set something up outside, until their definitions are stored.
    unstored: Vec<ConnectorConfig>,
    /// The definitions that the statement replaces, as they were. A sink comes before what it reads.
    replaced: Vec<Definition>,
    /// The names that are free only once the statement has taken effect.
    freed: Vec<String>,
}

struct Staged {
    definition: Definition,
    own: Transaction,
    /// The outputs, if their names are not free yet.
    undeclared: Vec<Relation>,
    /// The first output's first rows.
    rows: Vec<Vec<Value>>,
}

impl Staged {
    fn declare(&mut self) -> Result<()> {
        self.undeclared.drain(..).try_for_each(|output| output.declare(&mut self.own))?;
        let is_first =
            |name: &str| self.definition.outputs.first().is_some_and(|first| first == name);
        let first = self.own.tables().iter().find(|info| is_first(info.name()));
        if let Some(table) = first.and_then(|info| info.table()).filter(|_| !self.rows.is_empty()) {
            self.own.use_clock();
            self.rows.drain(..).try_for_each(|row| self.own.block().insert(table, &row))?;
        }
        Ok(())
    }
}

impl Deployment {
    pub(crate) fn new(database: &Database) -> Self {
        Self {
            staged: Vec::new(),
            connectors: database.connectors.clone(),
            unstored: Vec::new(),
            replaced: Vec::new(),
            freed: Vec::new(),
        }
    }

    /// Has `old` dropped if the statement succeeds, and otherwise kept.
    pub(crate) fn replace(&mut self, database: &mut Database, old: Definition) -> Result<()> {
        self.freed.extend(check_can_be_dropped(database, &old)?);
        self.replaced.extend(implied_sinks(database, &old)?);
        self.replaced.push(old);
        Ok(())
    }

    /// Has a relation dropped with what writes it if the statement succeeds, and otherwise kept.
    pub(crate) fn replace_relation(
        &mut self,
        database: &mut Database,
        old: &Relation,
    ) -> Result<()> {
        if let Some(writer) = sole_writer_of(database, old)? {
            return self.replace(database, writer);
        }
        self.freed.push(old.name.clone());
        database.remove(old)
    }

    pub(crate) fn replaces(&self, definition: &Definition) -> bool {
        self.replaced.iter().any(|old| old.partition == definition.partition)
    }

    pub(crate) fn frees(&self, name: &str) -> bool {
        self.freed.iter().any(|freed| freed == name)
    }

    /// Has what a connector has set up removed again, unless the statement succeeds.
    pub(crate) fn guard(&mut self, config: &ConnectorConfig) {
        self.unstored.push(config.clone());
    }

    /// Stages a definition and its outputs, which it gives back as they will be on the bus.
    pub(crate) fn add(
        &mut self,
        database: &mut Database,
        name: &str,
        work: Work,
        inputs: &[Relation],
        mut outputs: Vec<Relation>,
    ) -> Result<Vec<Relation>> {
        let mut definition = Definition {
            name: name.into(),
            partition: String::new(),
            target: TargetState::Running,
            restarts: 0,
            inputs: inputs.iter().map(Input::of).collect(),
            outputs: outputs.iter().map(|relation| relation.name.clone()).collect(),
            work,
        };
        definition.partition = new_partition(database, definition.kind(), name)?;
        database.store(&definition)?;
        let mut own = open(&database.bus, &definition.partition)?;
        let is_taken = outputs.iter().any(|output| self.frees(&output.name));
        for (index, relation) in outputs.iter_mut().enumerate() {
            // Until its name is free, it is declared on trial under another. It will get the same id.
            let name = if self.frees(&relation.name) {
                format!("_{} {index}", definition.partition)
            } else {
                relation.name.clone()
            };
            Relation { name, ..relation.clone() }.declare(&mut own)?;
            let info = own.tables().last().expect("it was just declared").clone();
            relation.shards = vec![Shard { partition: definition.partition.clone(), info }];
        }
        let mut undeclared = Vec::new();
        if is_taken {
            own.roll_back();
            undeclared.clone_from(&outputs);
        }
        self.staged.push(Staged { definition, own, undeclared, rows: Vec::new() });
        Ok(outputs)
    }

    /// Gives the first output of the definition that was just added its first rows.
    pub(crate) fn fill(&mut self, rows: Vec<Vec<Value>>) -> Result<()> {
        let staged = self.staged.last_mut().expect("a definition was just added");
        staged.rows = rows;
        if staged.undeclared.is_empty() { staged.declare() } else { Ok(()) }
    }

    pub(crate) fn finish(mut self, database: &mut Database) -> Result<()> {
        for old in &self.replaced {
            database.store(&Definition { target: TargetState::Dropped, ..old.clone() })?;
        }
        database.commit()?;
        self.unstored.clear();
        if let Err(error) = self.set_up(database) {
            return self.undo(database).and(Err(error));
        }
        for old in self.replaced.drain(..) {
            drop_whole(database, old)?;
        }
        database.commit()?;
        for mut staged in self.staged.drain(..) {
            if !staged.undeclared.is_empty() {
                // A name is free once its drop is durable.
                wait_durable(database)?;
                staged.declare()?;
            }
            finish(database, staged.own)?;
        }
        Ok(())
    }

    fn set_up(&mut self, database: &mut Database) -> Result<()> {
        for old in &self.replaced {
            take_partition(database, old)?.end().close()?;
        }
        for Staged { definition, .. } in &mut self.staged {
            if let Work::Connector(config) = &mut definition.work
                && config.note(SET_UP_NOTE).is_some()
            {
                wait_durable(database)?;
                let notes = self.connectors.of(config)?.set_up(config)?;
                config.notes.remove(SET_UP_NOTE);
                config.notes.extend(notes);
                database.store(definition)?;
                database.commit()?;
            }
        }
        Ok(())
    }

    /// Puts back what was replaced, in one block with the mark that the new definitions are dropped.
    fn undo(&mut self, database: &mut Database) -> Result<()> {
        database.roll_back();
        let dropped =
            |staged: Staged| Definition { target: TargetState::Dropped, ..staged.definition };
        let new: Vec<_> = self.staged.drain(..).rev().map(dropped).collect();
        new.iter().chain(&self.replaced).try_for_each(|definition| database.store(definition))?;
        database.commit()?;
        new.into_iter().try_for_each(|definition| drop_whole(database, definition))?;
        database.commit()
    }
}

fn wait_durable(database: &mut Database) -> Result<()> {
    let definitions = database.writer()?;
    Ok(definitions.wait_durable(definitions.position())?)
}

impl Drop for Deployment {
    fn drop(&mut self) {
        let kept = Vec::from_iter(self.replaced.iter().filter_map(Definition::connector));
        for config in &self.unstored {
            // The statement's own error is the one to report.
            let _ = self.connectors.of(config).and_then(|runtime| runtime.remove(config, &kept));
        }
    }
}
