//! What a record does to the relation.

use deltabus::Value;

use crate::runtime::SourceWriter;

/// What a record's meaning depends on, besides the table.
#[derive(Clone, Copy)]
pub(super) struct Surroundings {
    /// How many the topic has.
    pub(super) partitions: usize,
    /// Whether compaction may have taken a change that the record's row has not had.
    pub(super) may_follow_hidden_change: bool,
}

pub(super) enum Change {
    Nothing,
    Put { old: Option<Vec<Value>>, new: Vec<Value> },
    Delete(Vec<Value>),
    Truncate,
}

impl Change {
    /// A row that is to go may be missing: the source may have started after its record.
    pub(super) fn apply(self, writer: &mut SourceWriter) -> deltabus_sql::Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Put { old, new } => writer.put(old.as_deref(), &new).map(drop),
            Self::Delete(old) => writer.delete(&old).map(drop),
            Self::Truncate => writer.truncate(),
        }
    }
}
