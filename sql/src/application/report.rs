use deltabus::{Bus, WriterState};

use super::definition::{Definition, Wanted};
use super::ledger::Status;
use crate::Result;

/// How an application stands.
pub(crate) struct Report {
    pub(crate) state: &'static str,
    pub(crate) late: u64,
    pub(crate) failure: Option<String>,
}

pub(crate) fn report(bus: &Bus, definition: &Definition) -> Result<Report> {
    let status = Status::load(bus, &definition.partition)?;
    let failure = status.failure_of(definition).map(String::from);
    let state = match definition.wanted {
        Wanted::Dropped => "dropping",
        _ if failure.is_some() => "failed",
        Wanted::Stopped => "stopped",
        Wanted::Running if bus.status(&definition.partition)?.writer == WriterState::Live => {
            "running"
        }
        Wanted::Running => "ready",
    };
    Ok(Report { state, late: status.late, failure })
}
