//! What a job keeps in its own partition, so that it goes on exactly where it stopped.
//!
//! | table | rows |
//! | --- | --- |
//! | `_checkpoint_0`, `_checkpoint_1` | the operators' state and the inputs' positions, in chunks |
//! | `_order` | the spans of input blocks that were taken since, in order |
//! | `_progress` | how far it has got, for the applications downstream |
//! | `_status` | the count of late events, and the last failure |
//!
//! They are tables, so no pruning takes them, and followers have them. A checkpoint goes into the table
//! that is not in use, and counts once that has its *seal*, in a block that empties the other and `_order`.

use deltabus::{
    Dynamic, Field, InputOrder, InputSpan, OpenBlock, Schema, Table, TableOptions, Type, Value,
    Writer,
};
use serde::{Deserialize, Serialize};

use super::progress::ProgressTable;
use crate::Result;
use crate::definition::StatusTable;
use crate::error::error;
use crate::versioned::{decode, encode};

/// Version 1 had no marks, and its states lack the operators' [added fields](crate::operator::Operator::added_fields).
const VERSION: u32 = 2;
const CHUNK_BYTES: usize = 256 << 10;
/// The key of a checkpoint's last chunk.
const SEAL: u64 = u64::MAX;

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// Each input's position, as text.
    pub(super) positions: Vec<String>,
    pub(super) states: Vec<Vec<u8>>,
    /// Only one of version 1 has none.
    pub(super) marks: Option<Marks>,
}

// The order of the fields is a stored format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Marks {
    /// The revision of the application whose operators have the states.
    pub(super) revision: u64,
    /// The number of the last request to skip that has been met.
    pub(super) skips: u64,
    /// The latest commit time at which a wait has ended.
    pub(super) ended_ns: Option<i64>,
}

impl Checkpoint {
    pub(super) fn revision(&self) -> u64 {
        self.marks.map_or(0, |marks| marks.revision)
    }

    fn decode(bytes: &[u8], what: &str) -> Result<Self> {
        if bytes.first() != Some(&1) {
            return decode(bytes, VERSION, what);
        }
        let (positions, states) = decode(bytes, 1, what)?;
        Ok(Self { positions, states, marks: None })
    }
}

pub(super) struct CheckpointStore {
    checkpoints: [Table<Dynamic>; 2],
    pub(super) order: InputOrder,
    pub(super) status: StatusTable,
    pub(super) progress: ProgressTable,
}

impl CheckpointStore {
    pub(super) fn open(writer: &mut Writer) -> Result<Self> {
        let options = TableOptions::default().sharded().capacity(16);
        let number = |name| Field::new(name, Type::UInt(8));
        let chunks = Schema::new([number("chunk").key(), Field::new("bytes", Type::Binary)])?;
        Ok(Self {
            checkpoints: [
                writer.dynamic_table("_checkpoint_0", &chunks, &options)?,
                writer.dynamic_table("_checkpoint_1", &chunks, &options)?,
            ],
            order: InputOrder::open(writer)?,
            status: StatusTable::open(writer)?,
            progress: ProgressTable::open(writer)?,
        })
    }

    fn sealed(&self, writer: &Writer) -> Option<usize> {
        self.checkpoints.iter().position(|&table| writer.rows(table).contains(&[SEAL.into()]))
    }

    /// The last checkpoint, and the spans since.
    pub(super) fn load(&self, writer: &Writer) -> Result<Option<(Checkpoint, Vec<InputSpan>)>> {
        const WHAT: &str = "the checkpoint";
        let Some(slot) = self.sealed(writer) else { return Ok(None) };
        let chunks = writer.rows(self.checkpoints[slot]);
        let mut bytes = Vec::new();
        for key in (0..chunks.len() as u64 - 1).chain([SEAL]) {
            match chunks.get(&[key.into()]).and_then(|chunk| chunk.get("bytes")) {
                Some(Value::Binary(chunk)) => bytes.extend(chunk),
                _ => return Err(error!("{WHAT} lacks its chunk {key}")),
            }
        }
        Ok(Some((Checkpoint::decode(&bytes, WHAT)?, self.order.spans(writer))))
    }

    /// Writes a checkpoint. What `with_seal` writes joins the block that makes it count.
    pub(super) fn save(
        &mut self,
        writer: &mut Writer,
        checkpoint: &Checkpoint,
        with_seal: impl FnOnce(&Self, &mut OpenBlock<'_>) -> Result<()>,
    ) -> Result<()> {
        let bytes = encode(checkpoint, VERSION, "a checkpoint")?;
        let slot = self.sealed(writer).map_or(0, |sealed| 1 - sealed);
        let table = self.checkpoints[slot];
        let mut chunks = bytes.chunks(CHUNK_BYTES).map(|chunk| Value::Binary(chunk.into()));
        let last = chunks.next_back().expect("there is at least a version");
        if !writer.rows(table).is_empty() {
            writer.truncate(table)?;
        }
        for (key, chunk) in (0u64..).zip(chunks) {
            writer.insert(table, &[key.into(), chunk])?;
        }
        writer.try_block(|block| {
            with_seal(self, block)?;
            block.insert(table, &[SEAL.into(), last])?;
            block.truncate(self.checkpoints[1 - slot])?;
            Ok::<_, crate::Error>(self.order.clear(block)?)
        })?;
        Ok(())
    }
}
