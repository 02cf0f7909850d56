//! What a record does to the relation.

use deltabus::Value;
use deltabus_sql::Feed;

pub(super) enum Change {
    Nothing,
    Put { old: Option<Vec<Value>>, new: Vec<Value> },
    Delete(Vec<Value>),
    Truncate,
}

impl Change {
    /// A row that is to go may be missing: the source may have started after its record.
    pub(super) fn apply(self, feed: &mut Feed) -> deltabus_sql::Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Put { old, new } => feed.put(old.as_deref(), &new).map(drop),
            Self::Delete(old) => feed.delete(&old).map(drop),
            Self::Truncate => feed.truncate(),
        }
    }
}
