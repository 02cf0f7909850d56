//! Stores a node's [`Standing`] in its bus.

use std::time::{SystemTime, UNIX_EPOCH};

use deltabus_journal::Directory;
use deltabus_support::codec::{Decoder, Encoder};

use crate::Result;
use crate::membership::{BusRole, Membership};
use crate::protocol::{Contact, LastBlocks, Standing, Time, last_block};
use crate::report::Report;

/// The time as a standing has it.
pub(crate) fn now() -> Time {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Reads the standing of a bus in its present term, if it has one.
pub(crate) fn load(directory: &Directory, own: &Membership) -> Result<Option<Standing>> {
    Ok(match directory.fence().standing()? {
        Some(bytes) => decode(&mut Decoder::new(&bytes)).filter(|stored| stored.term == own.term),
        None => Report::of(directory)?.and_then(|report| from_report(directory, own, report)),
    })
}

/// Stores a standing. One that takes back what an earlier one said must be synced.
pub(crate) fn store(directory: &Directory, standing: &Standing, syncs: bool) -> Result<()> {
    let Standing { term, name, incarnation, from_ring, is_fixed, replicates, .. } = standing;
    let (contact, at) = match standing.contact {
        Contact::Leading => (0, 0),
        Contact::Following { at } => (1, at.as_nanos() as u64),
        Contact::LeaderGone => (2, 0),
        Contact::LeftOut => (3, 0),
    };
    let mut out = Encoder::default();
    out.number(*term).bytes(name.as_bytes()).number(*incarnation);
    out.number((*from_ring).into()).number((*is_fixed).into()).number((*replicates).into());
    out.number(contact).number(at).texts(&standing.in_sync);
    out.number(standing.published.len() as u64);
    for (partition, &published) in &standing.published {
        out.bytes(partition.as_bytes()).number(published);
        out.number(last_block(&standing.required, partition));
    }
    Ok(directory.fence().store_standing(&out.finish(), syncs)?)
}

/// Stores the bus's standing again, durably, if it has one and `change` tells that it has changed it.
pub(crate) fn change(
    directory: &Directory,
    change: impl FnOnce(&mut Standing) -> bool,
) -> Result<()> {
    let Some(own) = Membership::of(directory)? else { return Ok(()) };
    let Some(mut standing) = load(directory, &own)? else { return Ok(()) };
    if change(&mut standing) { store(directory, &standing, true) } else { Ok(()) }
}

fn decode(input: &mut Decoder<'_>) -> Option<Standing> {
    let mut standing = Standing {
        term: input.number()?,
        name: input.text()?.into(),
        incarnation: input.number()?,
        from_ring: input.flag()?,
        is_fixed: input.flag()?,
        replicates: input.flag()?,
        contact: match (input.number::<u8>()?, Time::from_nanos(input.number()?)) {
            (0, _) => Contact::Leading,
            (1, at) => Contact::Following { at },
            (2, _) => Contact::LeaderGone,
            _ => Contact::LeftOut,
        },
        in_sync: input.texts()?,
        published: LastBlocks::new(),
        required: LastBlocks::new(),
    };
    input.list(|input| {
        let partition = input.text()?;
        let published = input.number()?;
        standing.published.insert(partition.into(), published);
        standing.required.insert(partition.into(), published.min(input.number()?));
        Some(())
    })?;
    Some(standing)
}

/// Version 0.1.0 stored no standing. A leader's last report has its fixed set. That of a follower does not
/// say whether it outlived its leader, and so counts for nothing.
fn from_report(directory: &Directory, own: &Membership, report: Report) -> Option<Standing> {
    (own.role == BusRole::Primary && report.needed > 0).then(|| Standing {
        term: own.term,
        name: report.name,
        incarnation: own.incarnation(directory, true),
        from_ring: true,
        is_fixed: true,
        replicates: report.in_sync.len() > 1,
        contact: Contact::Leading,
        in_sync: report.in_sync,
        published: LastBlocks::new(),
        required: LastBlocks::new(),
    })
}
