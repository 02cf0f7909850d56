//! What is left of applications, sources and sinks that have been dropped.

use std::ops::ControlFlow;
use std::sync::Arc;

use deltabus::{Bus, WriterState};

use super::control::{drop_replaced, drop_whole};
use super::partition::partition_prefix;
use crate::Result;
use crate::connector::Runtime;
use crate::database::Database;
use crate::definition::{Definition, DefinitionWatcher, TargetState};
use crate::relation::OWN_PARTITION;
use crate::syntax::Kind;

fn is_half_dropped_connector(definition: &Definition) -> bool {
    definition.target == TargetState::Dropped && definition.connector().is_some()
}

/// Drops what a crash has left among `definitions`: whatever was replaced, and sources and sinks that were being
/// dropped. It does nothing while a statement may be about to, and fails rather than wait.
pub(crate) fn finish_dropping(
    bus: &Bus,
    connectors: &Runtime,
    definitions: &[Definition],
) -> Result<()> {
    if !definitions
        .iter()
        .any(|old| old.is_replaced_among(definitions) || is_half_dropped_connector(old))
        || bus.status(OWN_PARTITION)?.writer == WriterState::Live
    {
        return Ok(());
    }
    let mut database = Database::new(bus);
    database.connectors = connectors.clone();
    database.wait_hook = Arc::new(|_, _| ControlFlow::Break(()));
    drop_replaced(&mut database)?;
    database.warnings.drain(..).for_each(|warning| tracing::warn!("{warning}"));
    database.roll_back();
    database.writer()?;
    let (dropped, others): (Vec<_>, Vec<_>) =
        database.definitions()?.into_iter().partition(is_half_dropped_connector);
    let others: Vec<_> = others.iter().filter_map(Definition::connector).collect();
    for definition in dropped {
        let config = definition.connector().expect("it is a source or a sink");
        // What cannot be removed outside keeps its owner, for a later `DROP`.
        match connectors.of(config).and_then(|runtime| runtime.remove(config, &others)) {
            Ok(()) => drop_whole(&mut database, definition)?,
            Err(error) => tracing::warn!(cause = %error, "{definition} is half dropped"),
        }
    }
    database.commit()?;
    database.release()
}

/// Removes the partition of each dropped application, source and sink whose blocks have all been
/// [pruned](Bus::prune), and gives their names. On a follower's copy it removes none, since the leader decides.
///
/// # Errors
/// If the definitions cannot be read, or the disk fails.
pub fn remove_dropped(bus: &Bus) -> Result<Vec<String>> {
    let prefixes = [Kind::Application, Kind::Source, Kind::Sink].map(partition_prefix);
    let mut partitions = bus.partitions()?;
    partitions.retain(|partition| prefixes.iter().any(|prefix| partition.starts_with(prefix)));
    if partitions.is_empty() || bus.check_writable().is_err() {
        return Ok(Vec::new());
    }
    let definitions = DefinitionWatcher::attach(bus)?.read()?;
    let mut removed = Vec::new();
    for partition in partitions {
        if definitions.iter().all(|definition| definition.partition != partition)
            && bus.remove_if_spent(&partition)?
        {
            removed.push(partition);
        }
    }
    Ok(removed)
}
