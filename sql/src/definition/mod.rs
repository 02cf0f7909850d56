//! What a runner looks after, as the partition `sql` stores it: applications, sources and sinks.
//!
//! Each has a partition of its own, whose writer is whatever runs it.

mod stored;
mod config;
mod config_format;
mod program;
mod bookkeeping;
mod status;
mod watch;

use std::fmt;

use serde::{Deserialize, Serialize};
use sqlparser::ast::Ident;

pub(crate) use self::bookkeeping::Bookkeeping;
pub(crate) use self::config::{Connection, Planned};
pub use self::config::{ConnectorConfig, ConnectorKind};
pub(crate) use self::program::{Edition, Program, Skip};
pub use self::status::{ERROR_NOTE, POLLS_NOTE, POSITION_NOTE, REPEATED_TIME, SET_UP_NOTE};
pub(crate) use self::status::{
    NOTES, Report, STATES, STATUS, Status, StatusTable, fail_with, failed_at, notes_in, report,
    split_failure,
};
pub(crate) use self::stored::Stored;
pub(crate) use self::watch::DefinitionWatcher;
use crate::Result;
use crate::error::{error, fail};
use crate::relation::Relation;
use crate::syntax::{Kind, pick};

/// The ring of a partition that is open only for a statement, or for a source or a sink.
pub(crate) const SMALL_RING_BYTES: u32 = 1 << 20;

/// What the user wants of an application, a source or a sink.
// The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TargetState {
    Running,
    Stopped,
    Dropped,
}

// The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(crate) name: String,
    pub(crate) partition: String,
    pub(crate) target: TargetState,
    /// A failure counts until this has risen past what it was then.
    pub(crate) restarts: u64,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<String>,
    pub(crate) work: Work,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredWork", into = "StoredWork")]
pub(crate) enum Work {
    Application(Program),
    Connector(Box<ConnectorConfig>),
}

// The order of the variants and of their fields is a stored format.
#[derive(Serialize, Deserialize)]
enum StoredWork {
    /// Only 0.1.0 wrote this.
    FirstEdition {
        text: String,
        closures: Vec<String>,
    },
    Connector(#[serde(with = "config_format")] Box<ConnectorConfig>),
    Application(Program),
}

impl From<StoredWork> for Work {
    fn from(stored: StoredWork) -> Self {
        match stored {
            StoredWork::FirstEdition { text, closures } => {
                Self::Application(Program::of_first_edition(text, closures))
            }
            StoredWork::Connector(config) => Self::Connector(config),
            StoredWork::Application(program) => Self::Application(program),
        }
    }
}

impl From<Work> for StoredWork {
    fn from(work: Work) -> Self {
        match work {
            Work::Application(program) => Self::Application(program),
            Work::Connector(config) => Self::Connector(config),
        }
    }
}

/// A relation or a named type as it was first found, so that an application always has the same plan.
// The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Input {
    pub(crate) name: String,
    fields: usize,
    /// The partition and the id of each shard.
    pub(crate) shards: Vec<(String, u32)>,
}

impl Input {
    pub(crate) fn of(relation: &Relation) -> Self {
        let shards = relation
            .shards
            .iter()
            .map(|shard| (shard.partition.clone(), shard.info.id()))
            .collect();
        Self { name: relation.stored_name(), fields: relation.fields.len(), shards }
    }

    /// The relation as it was, with only the shards that it had.
    pub(crate) fn among(&self, relations: &[Relation]) -> Result<Relation> {
        let mut relation =
            relations.iter().find(|relation| relation.stored_name() == self.name).cloned();
        relation.iter_mut().for_each(|relation| {
            relation.fields.truncate(self.fields);
            relation
                .shards
                .retain(|shard| self.shards.contains(&(shard.partition.clone(), shard.info.id())));
        });
        relation
            .filter(|relation| Self::of(relation) == *self)
            .ok_or_else(|| error!("its input {} was dropped or replaced", self.name))
    }
}

impl Stored for Definition {
    const TABLE: &str = "_definitions";
    const WHAT: &str = "the definition of an application, a source or a sink";

    fn key(&self) -> &str {
        &self.partition
    }
}

impl Definition {
    pub(crate) fn kind(&self) -> Kind {
        self.connector().map_or(Kind::Application, |config| {
            if config.is_sink() { Kind::Sink } else { Kind::Source }
        })
    }

    pub(crate) fn connector(&self) -> Option<&ConnectorConfig> {
        if let Work::Connector(config) = &self.work { Some(config) } else { None }
    }

    /// Whether `old` is still to be dropped, after `OR REPLACE` has put this one in its place.
    pub(crate) fn replaces(&self, old: &Self) -> bool {
        old.target == TargetState::Dropped
            && self.target != TargetState::Dropped
            && ((self.kind(), self.name.to_lowercase()) == (old.kind(), old.name.to_lowercase())
                || self.outputs.iter().any(|output| old.outputs.contains(output)))
    }

    pub(crate) fn is_replaced_among(&self, all: &[Self]) -> bool {
        self.target == TargetState::Dropped && all.iter().any(|new| new.replaces(self))
    }

    pub(crate) fn program(&self) -> Result<&Program> {
        if let Work::Application(program) = &self.work {
            Ok(program)
        } else {
            fail!("{self} is no application")
        }
    }

    pub(crate) fn input_partitions(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().flat_map(|input| &input.shards).map(|(partition, _)| partition.as_str())
    }

    /// The name under which its inputs keep their history, from an alteration until its job has read that.
    pub(crate) fn history_keeper(&self) -> String {
        self.partition.replacen("app-", "new-", 1)
    }

    /// Whether any application among `all` reads its outputs.
    pub(crate) fn is_followed(&self, all: &[Self]) -> bool {
        let applications = all.iter().filter(|other| other.connector().is_none());
        applications.flat_map(Self::input_partitions).any(|partition| partition == self.partition)
    }

    pub(crate) fn find(all: Vec<Self>, kind: Kind, name: &Ident) -> Result<Option<Self>> {
        let of_kind = all.iter().filter(|one| one.kind() == kind && !one.is_replaced_among(&all));
        Ok(pick(name, of_kind.map(|definition| (definition, definition.name.as_str())))?.cloned())
    }

    pub(crate) fn among(all: Vec<Self>, kind: Kind, name: &Ident) -> Result<Self> {
        Self::find(all, kind, name)?.ok_or_else(|| error!(at name.span.start, "there is no {kind} {}; SHOW {}S lists them", name.value, kind.keywords()))
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.name)
    }
}
