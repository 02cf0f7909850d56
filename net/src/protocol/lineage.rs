//! Whether a bus may follow a leader, and from where.

use std::collections::HashMap;

use deltabus_journal::EpochName;

use crate::membership::{BusRole, Membership};
use crate::wire::Welcome;

/// The last block that two histories share. Two that have the same epoch agree on all before it.
pub(crate) fn common_block(own: &[(EpochName, u64)], other: &[(EpochName, u64)]) -> u64 {
    let other: HashMap<_, _> = other.iter().map(|&(epoch, last)| (epoch.id, last)).collect();
    own.iter().rev().find_map(|(epoch, last)| Some(*last.min(other.get(&epoch.id)?))).unwrap_or(0)
}

/// Says why a bus must not follow `leader`. Following drops whatever the leader lacks, so the leader
/// must have the same bus, and must not be the older of the two.
pub(crate) fn check_leader(
    own: &Membership,
    is_empty: bool,
    leader: &Welcome,
) -> Result<(), String> {
    let Welcome { bus, term, .. } = *leader;
    match own.bus {
        None if is_empty => Ok(()),
        None => Err(format!(
            "it has bus {bus:016x}, and this is a different bus that was never served; follow into a new directory"
        )),
        Some(own) if own != bus => Err(format!(
            "it has bus {bus:016x}, and this is a different bus, {own:016x}; follow into a new directory"
        )),
        Some(_) if term < own.term => Err(format!(
            "it leads in term {term}, and this bus has seen term {}; make it follow the newer leader",
            own.term
        )),
        Some(_) if term == own.term && matches!(own.role, BusRole::Primary | BusRole::Founder) => {
            Err(format!(
                "both buses are writable in term {term}; run `deltabus promote` on the one to keep"
            ))
        }
        Some(_) => Ok(()),
    }
}
