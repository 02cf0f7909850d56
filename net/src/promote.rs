use std::thread;
use std::time::{Duration, Instant};

use deltabus::{Bus, JournalError, PartitionCopy, WriterOptions};
use deltabus_journal::Directory;

use crate::membership::{BusLock, BusRole, Membership};
use crate::{Error, Result};

/// How long a follower gets to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Makes a follower's copy writable, in a new term and new epochs, and gives the term. A
/// [`Follower`](crate::Follower) that is still running stops first.
///
/// Nothing here stops the old leader, and what this copy had not received is lost. The old leader
/// can replicate nothing more if this follower was in its in-sync set.
///
/// # Errors
/// [`Error::NotACopy`] if the bus has never been served and has never followed. [`Error::InUse`] if
/// it is being served, its node is running, or its follower has not stopped within 30 s.
pub fn promote(bus: &Bus) -> Result<u64> {
    let directory = Directory::open_existing(bus.path())?;
    let role = Membership::of(&directory)?.ok_or(Error::NotACopy { path: bus.path().into() })?.role;
    let _promotion_lock = BusLock::Promotion.try_take(&directory)?;
    let deadline = Instant::now() + STOP_TIMEOUT;
    let _node_lock = loop {
        match BusLock::Node.take(&directory) {
            Err(Error::InUse { .. }) if role == BusRole::Follower && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(2));
            }
            taken => break taken?,
        }
    };
    if role != BusRole::Primary {
        recover(&directory)?;
    }
    let promoted = Membership::change(&directory, |own| {
        own.role = BusRole::Primary;
        own.term += 1;
    })?;
    for partition in directory.partitions()? {
        match partition.claim() {
            // A standby has been quicker.
            Err(JournalError::WriterExists { .. }) => {}
            claim => claim?.begin(&Default::default())?.close()?,
        }
    }
    tracing::info!(bus = %bus.path().display(), term = promoted.term, "promoted");
    Ok(promoted.term)
}

/// Finishes what a dead follower has left half done. A partition with a writer is already recovered.
pub(crate) fn recover(directory: &Directory) -> Result<()> {
    for partition in directory.partitions()? {
        match PartitionCopy::open(&partition, &WriterOptions::default()) {
            Err(deltabus::Error::Journal(JournalError::WriterExists { .. })) => {}
            copy => copy?.close()?,
        }
    }
    Ok(())
}
