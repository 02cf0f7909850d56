//! The partition that each application, source and sink has.

use deltabus::{Bus, Transaction, WriterOptions};

use crate::Result;
use crate::database::Database;
use crate::definition::{REPEATED_TIME, SMALL_RING_BYTES};
use crate::syntax::Kind;

/// What the name of the partition of each definition of this kind starts with.
pub(super) fn partition_prefix(kind: Kind) -> String {
    if kind == Kind::Application { "app-".into() } else { format!("{kind}-") }
}

/// A partition that is still there is not used again, since its commit times could not go back.
pub(super) fn new_partition(database: &mut Database, kind: Kind, name: &str) -> Result<String> {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    let stem = partition_prefix(kind) + &name.chars().take(32).map(plain).collect::<String>();
    // A follower can have been promoted with a definition and without its partition.
    let mut taken = database.bus.partitions()?;
    taken.extend(database.definitions()?.into_iter().map(|other| other.partition));
    let mut names =
        (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
    Ok(names.find(|name| !taken.contains(name)).expect("not every number is taken"))
}

/// A definition's own partition, for a block of bookkeeping, which repeats the previous time.
pub(super) fn open(bus: &Bus, partition: &str) -> Result<Transaction> {
    let mut own = bus
        .writer_with(partition, &WriterOptions::default().ring_bytes_at_most(SMALL_RING_BYTES))?
        .begin();
    own.set_time(REPEATED_TIME);
    Ok(own)
}

/// Publishes a block that follows from the definition, and closes the partition.
pub(super) fn finish(database: &mut Database, mut own: Transaction) -> Result<()> {
    let definitions = database.writer()?;
    definitions.wait_durable(definitions.position())?;
    own.block().depend_on(definitions.position());
    own.commit()?;
    Ok(own.end().close()?)
}
