//! What a record does to the relation.

use deltabus::Value;

use crate::runtime::SourceWriter;

/// The note with the time of the latest [removal](Change::Removal).
const REMOVED_AT: &str = "removed at";

pub(super) fn removed_at(writer: &SourceWriter) -> Option<i64> {
    writer.note(REMOVED_AT)?.parse().ok()
}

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
    Put {
        old: Option<Vec<Value>>,
        new: Vec<Value>,
    },
    Delete(Vec<Value>),
    Truncate,
    /// A delete or a truncate, and when its database made it, in milliseconds.
    Removal(Box<Self>, i64),
}

impl Change {
    /// A row that is to go may be missing: the source may have started after its record.
    pub(super) fn apply(self, writer: &mut SourceWriter) -> deltabus_sql::Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Put { old, new } => writer.put(old.as_deref(), &new).map(drop),
            Self::Delete(old) => writer.delete(&old).map(drop),
            Self::Truncate => writer.truncate(),
            Self::Removal(change, at_ms) => {
                let latest = removed_at(writer).map_or(at_ms, |earlier| earlier.max(at_ms));
                writer.set_note(REMOVED_AT, &latest.to_string());
                change.apply(writer)
            }
        }
    }
}
