//! How far an application has got, for those that read its outputs.
//!
//! An output that is not there may be yet to come, or never. So a job tells, in its table `_progress`, up to which
//! block of each *root* its outputs are complete. A root is a partition upstream of it that is no application's.

use deltabus::{
    Dynamic, Field, OpenBlock, Replica, Schema, Table, TableOptions, Type, Value, Writer,
};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::versioned::{decode, encode};

pub(super) const TABLE: &str = "_progress";
const VERSION: u32 = 1;
const WHAT: &str = "an application's progress";

// The order of the fields is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) roots: Vec<Root>,
    /// The earliest commit time at which it, or an application upstream, is to give rows that it holds.
    pub(super) due_ns: Option<i64>,
}

// The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Root {
    pub(super) partition: String,
    /// The last block that was taken, and its commit time.
    pub(super) block: u64,
    pub(super) time_ns: i64,
}

impl Progress {
    /// What the partition has told by the replica's position, if anything.
    pub(super) fn read(replica: &Replica) -> Result<Option<Self>> {
        let table = replica.tables().iter().find(|info| info.name() == TABLE);
        let row = table.and_then(|info| replica.rows(info.table()?).iter().next());
        match row.and_then(|row| row.get("progress")) {
            Some(Value::Binary(bytes)) => decode(&bytes, VERSION, WHAT),
            _ => Ok(None),
        }
    }

    /// A root that is reached in two ways has got as far as on the slower.
    pub(super) fn add(&mut self, root: Root) {
        match self.roots.iter_mut().find(|known| known.partition == root.partition) {
            Some(known) if known.block <= root.block => {}
            Some(known) => *known = root,
            None => self.roots.push(root),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct ProgressTable(Table<Dynamic>);

impl ProgressTable {
    pub(super) fn open(writer: &mut Writer) -> Result<Self> {
        let fields = [Field::new("id", Type::UInt(8)).key(), Field::new("progress", Type::Binary)];
        let options = TableOptions::default().sharded().capacity(1);
        Ok(Self(writer.dynamic_table(TABLE, &Schema::new(fields)?, &options)?))
    }

    /// There is no progress while an application upstream has told none.
    pub(super) fn write(
        self,
        block: &mut OpenBlock<'_>,
        progress: Option<&Progress>,
    ) -> Result<()> {
        Ok(block.upsert(self.0, &[0.into(), Value::Binary(encode(&progress, VERSION, WHAT)?)])?)
    }
}
