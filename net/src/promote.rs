use std::thread;
use std::time::{Duration, Instant};

use deltabus::{Bus, JournalError, PartitionCopy, WriterOptions};
use deltabus_journal::Directory;

use crate::membership::{Duty, Membership, Role};
use crate::{Error, Result};

/// How long a follower gets to stop.
const PATIENCE: Duration = Duration::from_secs(30);

/// Makes a follower's copy writable, in a new term and new epochs, and gives the term. A
/// [`Follower`](crate::Follower) that is still running stops first.
///
/// Nothing here stops the old leader, and what this copy had not received is lost. The old leader
/// can replicate nothing more if this follower was in its in-sync set.
pub fn promote(bus: &Bus) -> Result<u64> {
    let (directory, path) = (Directory::open_existing(bus.path())?, bus.path().display());
    let Some(role) = Membership::of(&directory)?.map(|membership| membership.role) else {
        return Err(Error::Invalid(format!(
            "the bus at {path} is not a follower's copy, and is already writable"
        )));
    };
    let (_asking, started) = (Duty::Promoter.try_take(&directory)?, Instant::now());
    let _node = loop {
        match Duty::Node.try_take(&directory)? {
            Some(duty) => break duty,
            None if role == Role::Follower && started.elapsed() < PATIENCE => {
                thread::sleep(Duration::from_millis(2));
            }
            None => {
                return Err(Error::Invalid(format!(
                    "the bus at {path} is being served, or its node is running; stop that first"
                )));
            }
        }
    };
    if role != Role::Primary {
        recover(&directory)?;
    }
    let promoted =
        Membership::change(&directory, |own| (own.role, own.term) = (Role::Primary, own.term + 1))?;
    for partition in directory.partitions()? {
        match partition.claim() {
            // A standby has been quicker.
            Err(JournalError::WriterExists { .. }) => {}
            claim => claim?.begin(&Default::default())?.close()?,
        }
    }
    Ok(promoted.term)
}

/// Ends what a follower that died has left unfinished. A partition that has a writer has nothing such.
pub(crate) fn recover(directory: &Directory) -> Result<()> {
    for partition in directory.partitions()? {
        match PartitionCopy::open(&partition, &WriterOptions::default()) {
            Err(deltabus::Error::Journal(JournalError::WriterExists { .. })) => {}
            copy => copy?.close()?,
        }
    }
    Ok(())
}
