//! The boundary between SQL and the runtime of sources and sinks, which `deltabus-connect` has.
//!
//! A source or a sink has a partition of its own. A source's has its relations and its *notes*, so that rows
//! and the position that they were read at are in one block. A sink's has only notes.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use deltabus::{
    Bus, Dynamic, Field, Schema, Table, TableOptions, Timestamp, Transaction, Type, Value, Worker,
    Writer, WriterOptions,
};

use crate::definition::{
    ConnectorConfig, Definition, DefinitionWatcher, NOTES, REPEATED_TIME, SMALL_RING_BYTES,
    fail_with, notes_in,
};
use crate::error::fail;
use crate::relation::Relation;
use crate::{Error, Result};

/// Does all that the statements about sources and sinks need from outside the bus.
///
/// SQL parses, stores and drops their definitions, and a [`Runner`](crate::Runner) decides when each runs.
/// `deltabus_connect::Connectors` implements this trait. To add a `'type'` of your own, implement that
/// crate's `Connector` instead.
pub trait ConnectorRuntime: Debug + Send + Sync {
    /// The values of `'type'` that have a connector. No other method is given a configuration of another.
    fn connector_types(&self) -> Vec<&str>;

    /// Whether an option has a literal password. SQL refuses such an option, since it would be journaled.
    fn is_secret(&self, key: &str, value: &str) -> bool;

    /// Checks a new connection of the `TYPE` `kind`, and gives the type of the connector that takes it.
    ///
    /// # Errors
    /// If no connector takes that `TYPE`, or an option is wrong.
    fn check_connection(&self, kind: &str, options: &BTreeMap<String, String>) -> Result<String>;

    /// Checks a new source or sink against the outside, the bus's `others`, and the one that it `replaces`,
    /// which is still there.
    ///
    /// # Errors
    /// If an option is wrong, the outside refuses, or one of `others` uses the same resource.
    fn create(
        &self,
        config: &ConnectorConfig,
        others: &[&ConnectorConfig],
        replaces: Option<&ConnectorConfig>,
    ) -> Result<Creation>;

    /// Makes what a source or a sink [needs](Creation::needs_set_up) outside, once its definition is durable,
    /// and gives further notes.
    ///
    /// # Errors
    /// If the outside refuses. The statement is then undone.
    fn set_up(&self, config: &ConnectorConfig) -> Result<BTreeMap<String, String>>;

    /// Removes what a source or a sink has made outside, unless one of the bus's `others` has taken it over.
    ///
    /// # Errors
    /// If something is left outside. `DROP` then succeeds with a warning.
    fn remove(&self, config: &ConnectorConfig, others: &[&ConnectorConfig]) -> Result<()>;

    /// A condition in SQL that holds for the rows which an external table's outside gets from `time` on, or
    /// from now on. A table stream starts there, however far the source has got.
    ///
    /// # Errors
    /// If the connector has no such condition, or cannot reach the outside.
    fn rows_since(&self, config: &ConnectorConfig, time: Option<Timestamp>) -> Result<String>;

    /// Starts a thread that runs a source or a sink until it is stopped or fails. `partition` is the open
    /// block of its own partition, where its relations are declared.
    ///
    /// # Errors
    /// If the thread cannot be started.
    fn start(
        &self,
        bus: &Bus,
        assignment: Assignment,
        partition: Transaction,
    ) -> Result<Worker<Result<()>>>;
}

/// What a connector has found out about a new source or sink. Only a source has a use for all of it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Creation {
    /// The relation's columns. If there are none, it has those that were [declared](ConnectorConfig::fields).
    pub fields: Vec<Field>,
    /// The columns of each of the [tables](ConnectorConfig::tables) that the statement lists, if it does.
    pub tables: Vec<Vec<Field>>,
    /// Whether each relation is an event stream, and not a table.
    pub is_stream: bool,
    /// The rows that the table starts with.
    pub rows: Vec<Vec<Value>>,
    /// Whether the source gets the stream `NAME_rejects`, for records that cannot be made rows.
    pub sets_aside: bool,
    /// Whether the connector has something to [set up](ConnectorRuntime::set_up) outside.
    pub needs_set_up: bool,
    /// What the statement's user should know.
    pub warnings: Vec<String>,
    /// The first values of the notes, which are stored with the definition.
    pub notes: BTreeMap<String, String>,
}

/// The runtime that a session or a runner was given, if any.
#[derive(Clone, Debug, Default)]
pub(crate) struct Runtime(pub(crate) Option<Arc<dyn ConnectorRuntime>>);

impl Runtime {
    /// Fails unless there is a runtime, and it has the connector for `config`.
    pub(crate) fn of(&self, config: &ConnectorConfig) -> Result<Arc<dyn ConnectorRuntime>> {
        let Some(runtime) = &self.0 else {
            fail!("{} needs a connector, and this program has none", config.name())
        };
        let types = runtime.connector_types();
        let wanted = config.connector_type();
        if !types.contains(&wanted) {
            fail!("the type '{wanted}' is not supported; there is '{}'", types.join("', '"));
        }
        Ok(Arc::clone(runtime))
    }
}

/// What a running source or sink and its runner tell each other.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// The number of the runner's latest request to catch up, and the highest that has been met.
    pub(crate) requested: u64,
    pub(crate) met: u64,
    /// The last transient error, and for how long there had been such errors by then.
    pub(crate) retrying: Option<(Error, Duration)>,
}

/// A source or a sink that a [`Runner`](crate::Runner) has handed to a [`ConnectorRuntime`].
///
/// Through it the runtime reads the definition, keeps the notes, and reports how the work goes.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub(crate) definition: Definition,
    notes: Table<Dynamic>,
    is_replicated: bool,
    progress: Arc<Mutex<Progress>>,
}

impl Assignment {
    /// Takes the partition of a source or a sink, and declares there what a crash has left undeclared.
    pub(crate) fn claim(
        definitions: &mut DefinitionWatcher,
        definition: &Definition,
        config: &ConnectorConfig,
        is_replicated: bool,
    ) -> Result<(Self, Transaction)> {
        let options = WriterOptions::default().ring_bytes_at_most(SMALL_RING_BYTES);
        let mut own = definitions.claim(definition, &options)?.begin();
        own.set_time(REPEATED_TIME);
        for planned in config.relations.iter().filter(|_| !config.is_sink()) {
            if !own.tables().iter().any(|table| table.name() == planned.name) {
                planned.relation().declare(&mut own)?;
                own.block().depend_on(definitions.position());
            }
        }
        let schema =
            Schema::new([Field::new("key", Type::Text).key(), Field::new("value", Type::Text)])?;
        let notes =
            own.dynamic_table(NOTES, &schema, &TableOptions::default().sharded().capacity(8))?;
        own.commit()?;
        let definition = definition.clone();
        Ok((Self { definition, notes, is_replicated, progress: Arc::default() }, own))
    }

    pub(crate) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the statement has defined.
    pub fn config(&self) -> &ConnectorConfig {
        self.definition.connector().expect("only a source or a sink is assigned")
    }

    /// Whether the bus [is replicated](Bus::is_replicated). The runner starts the task again when that changes.
    pub fn is_replicated(&self) -> bool {
        self.is_replicated
    }

    /// The partition and the table id of each shard that a sink's table had when the sink was created.
    pub fn shards(&self) -> &[(String, u32)] {
        self.definition.inputs.first().map_or(&[], |input| &input.shards)
    }

    /// The name of the stream for the records that a source sets aside, if it has one.
    pub fn rejects(&self) -> Option<&str> {
        let config = self.config();
        config.relations.get(config.relations().count()).map(|rejects| rejects.name.as_str())
    }

    /// Declares the source's [relation](ConnectorConfig::relations) with this index again in the open block,
    /// with these columns.
    ///
    /// # Errors
    /// Unless `fields` are the relation's columns, followed by any new ones.
    pub fn declare(
        &self,
        partition: &mut Transaction,
        index: usize,
        fields: &[Field],
    ) -> Result<()> {
        Relation { fields: fields.into(), ..self.config().relations[index].relation() }
            .declare(partition)
    }

    /// The notes, as `partition` has them.
    pub fn notes(&self, partition: &Writer) -> BTreeMap<String, String> {
        notes_in(Some(partition.rows(self.notes)), &self.definition)
    }

    /// Writes a note in the open block. An empty value removes it.
    ///
    /// # Errors
    /// If an earlier change has doomed the block.
    pub fn store_note(&self, partition: &mut Transaction, key: &str, value: &str) -> Result<()> {
        Ok(partition.block().upsert(self.notes, &[key.into(), value.into()])?)
    }

    /// The number of the runner's latest request to catch up with the input, or 0 before the first.
    pub fn catch_up_request(&self) -> u64 {
        self.progress().requested
    }

    /// Reports that all the input which there was at this [request](Self::catch_up_request) has been
    /// handled. `u64::MAX` meets every request to come.
    pub fn report_caught_up(&self, request: u64) {
        self.progress().met = request;
    }

    /// Reports a transient error and for how long there have been such errors, or `None` once they are over.
    pub fn report_retrying(&self, retrying: Option<(Error, Duration)>) {
        self.progress().retrying = retrying;
    }

    /// Gives up the partition after an error, and gives what the thread is to return. Unless the error is
    /// transient, it is stored, and the source or the sink stays failed until it is restarted.
    pub fn fail(&self, partition: Transaction, error: Error) -> Error {
        fail_with(&self.definition, partition.end(), error)
    }
}
