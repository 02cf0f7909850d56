//! How a handler gets its tables and its inputs.

use deltabus_journal::Partition;

use crate::handle::Handle;
use crate::storage::MAX_CELLS;
use crate::{
    Dynamic, Error, EventStream, Position, ReaderOptions, Replica, Result, Row, RowType, Rows,
    Schema, Start, Table, TableInfo, TableOptions, Writer,
};

/// Another partition that a [`Handler`](crate::Handler) follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Input(pub(super) usize);

impl Input {
    /// Its place among the handler's inputs, from 0, in the order in which [`Setup::input`] gave them.
    pub fn index(self) -> usize {
        self.0
    }
}

/// Gives a new [`Handler`](crate::Handler) its tables and its inputs, for a [`Service`](crate::Service) or for a
/// [replay](crate::Bus::replay) alike. To fill a table, use [`Handler::start`](crate::Handler::start).
#[derive(Debug)]
pub struct Setup<'a> {
    pub(super) owner: Owner<'a>,
    /// Where each input that the partition has followed before has got to.
    pub(super) known: Vec<Position>,
    pub(super) inputs: Vec<Replica>,
}

/// Whose the tables are.
#[derive(Debug)]
pub(super) enum Owner<'a> {
    Live(&'a mut Writer),
    /// Nothing is declared, and the recorded tables must suit.
    Replay(&'a mut Replica),
}

impl Owner<'_> {
    pub(super) fn partition(&self) -> &Partition {
        match self {
            Self::Live(writer) => writer.partition(),
            Self::Replay(replica) => replica.reader.journal.partition(),
        }
    }

    pub(super) fn rows<R: RowType>(&self, table: Table<R>) -> Rows<'_, R> {
        match self {
            Self::Live(writer) => writer.rows(table),
            Self::Replay(replica) => replica.rows(table),
        }
    }

    pub(super) fn info(&self, id: u32) -> Option<&TableInfo> {
        match self {
            Self::Live(writer) => writer.catalog.tables.get(id as usize).map(|info| &**info),
            Self::Replay(replica) => replica.table_by_id(id).map(|info| &**info),
        }
    }
}

impl Setup<'_> {
    /// A handle of the table of this name, which is created if need be.
    ///
    /// # Errors
    /// As for [`Writer::table`]. In a replay, [`Error::Invalid`] if the recorded service lacked the table, or one of
    /// its fields or indexes.
    pub fn table<R: Row>(&mut self, name: &str) -> Result<Table<R>> {
        self.table_with(name, &TableOptions::default())
    }

    /// A handle of the table of this name, which is created or given these options if need be.
    ///
    /// # Errors
    /// As for [`table`](Self::table).
    pub fn table_with<R: Row>(&mut self, name: &str, options: &TableOptions) -> Result<Table<R>> {
        match &mut self.owner {
            Owner::Live(writer) => writer.table_with(name, options),
            Owner::Replay(replica) => {
                let options = R::indexes().into_iter().fold(options.clone(), TableOptions::index);
                recorded(replica, name, &Schema::of::<R>()?, true, &options).map(Table::new)
            }
        }
    }

    /// A handle of the table of this name, for a schema that is known only at run time.
    ///
    /// # Errors
    /// As for [`table`](Self::table).
    pub fn dynamic_table(
        &mut self,
        name: &str,
        schema: &Schema,
        options: &TableOptions,
    ) -> Result<Table<Dynamic>> {
        match &mut self.owner {
            Owner::Live(writer) => writer.dynamic_table(name, schema, options),
            Owner::Replay(replica) => {
                recorded(replica, name, schema, true, options).map(Table::new)
            }
        }
    }

    /// A handle of the event stream of this name, which is created if need be.
    ///
    /// # Errors
    /// As for [`table`](Self::table).
    pub fn event_stream<R: Row>(&mut self, name: &str) -> Result<EventStream<R>> {
        self.event_stream_with(name, &TableOptions::default())
    }

    /// A handle of the event stream of this name, which is created or given these options if need be.
    ///
    /// # Errors
    /// As for [`table`](Self::table).
    pub fn event_stream_with<R: Row>(
        &mut self,
        name: &str,
        options: &TableOptions,
    ) -> Result<EventStream<R>> {
        self.dynamic_event_stream(name, &Schema::of::<R>()?, options)
            .map(EventStream::as_event_stream)
    }

    /// A handle of the event stream of this name, for a schema that is known only at run time.
    ///
    /// # Errors
    /// As for [`table`](Self::table).
    pub fn dynamic_event_stream(
        &mut self,
        name: &str,
        schema: &Schema,
        options: &TableOptions,
    ) -> Result<EventStream<Dynamic>> {
        match &mut self.owner {
            Owner::Live(writer) => writer.dynamic_event_stream(name, schema, options),
            Owner::Replay(replica) => {
                recorded(replica, name, schema, false, options).map(EventStream::new)
            }
        }
    }

    /// Follows another partition of the bus, and gives [`Handler::input`](crate::Handler::input) a turn for each of
    /// its blocks.
    ///
    /// The first time, it starts where `options` say, or else with the tables as they are now. From then on it goes on
    /// after the last block that any service of this partition has handled, and the blocks after that are kept for it.
    ///
    /// # Errors
    /// [`Error::Invalid`] for the service's own partition, for one that is an input already, or if `options` are those
    /// of a named reader. Otherwise as for [`Bus::replica_with`](crate::Bus::replica_with).
    pub fn input(&mut self, partition: &str, options: &ReaderOptions) -> Result<Input> {
        let own = self.owner.partition();
        let partition = own.directory().partition(partition)?;
        let name = partition.name();
        let refuse = |cause: &str| {
            Err(Error::Invalid(format!("partition {name} cannot be an input: {cause}")))
        };
        let known = self.known.iter().find(|position| position.is_in(&name));
        let mut options = options.clone().name(own.name().as_str());
        if name == own.name() || self.inputs.iter().any(|input| input.position().is_in(&name)) {
            return refuse("the service has it already");
        } else if options.journal.resumes() {
            return refuse("the service keeps the position, so leave `resume` out");
        } else if let Owner::Replay(_) = self.owner {
            if known.is_none() {
                return refuse("the recorded service did not follow it");
            }
            (options.journal, options.only) = (options.journal.scout(), None);
        }
        let first = options.start.unwrap_or(if own.config().archive {
            Start::Now
        } else {
            Start::Beginning
        });
        // An input that had no writer yet has no epoch to start after.
        let start = known
            .map_or(first, |&at| if at.block() == 0 { Start::Beginning } else { Start::After(at) });
        self.inputs.push(Replica::attach(&partition, &options.start(start))?);
        Ok(Input(self.inputs.len() - 1))
    }

    /// A handle of a table of an input.
    ///
    /// # Errors
    /// As for [`Replica::table`].
    pub fn input_table<R: Row>(&mut self, input: Input, name: &str) -> Result<Table<R>> {
        self.inputs[input.0].table(name)
    }

    /// A handle of an event stream of an input.
    ///
    /// # Errors
    /// As for [`Replica::table`].
    pub fn input_event_stream<R: Row>(
        &mut self,
        input: Input,
        name: &str,
    ) -> Result<EventStream<R>> {
        self.inputs[input.0].event_stream(name)
    }
}

/// A handle of the table as it is at the replica's position.
fn recorded(
    replica: &mut Replica,
    name: &str,
    schema: &Schema,
    kept: bool,
    options: &TableOptions,
) -> Result<Handle> {
    let position = replica.position();
    let lacks = |what: String| {
        Error::Invalid(format!(
            "the service that made block {position} had no {what}, so it had another version of the handler; \
             replay with that, or from a later start"
        ))
    };
    let info = replica.reader.catalog.find(name).ok_or_else(|| lacks(format!("table {name}")))?;
    info.check_schema(schema, kept)?;
    if let Some(field) = schema.fields().get(info.schema().fields().len()) {
        return Err(lacks(format!("field `{}` in {name}", field.name)));
    } else if let Some(index) = options.indexes.iter().find(|index| !info.indexes().contains(index))
    {
        return Err(lacks(format!("index {} on {name}", index.name())));
    }
    // A fixed capacity is the writer's own, and not in the journal.
    replica.tables[info.id as usize].limit =
        options.capacity.filter(|_| options.fixed).unwrap_or(MAX_CELLS);
    Ok(info.handle(schema.fields().len()))
}
