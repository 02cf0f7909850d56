//! What each of an application's relations is made from, and the shapes that are refused.

use std::collections::{BTreeMap, BTreeSet};

use sqlparser::tokenizer::Location;

use crate::error::fail;
use crate::plan::Read;
use crate::relation::property::DOWNSTREAM_OF;
use crate::syntax::Kind;
use crate::{Error, Result};

/// A relation's name, and whether it is virtual.
pub(super) type Name = (String, bool);

/// One query: what it writes and what it reads.
pub(super) struct Flow {
    pub(super) target: Name,
    pub(super) reads: Vec<Read>,
    pub(super) at: Location,
}

impl Flow {
    /// Refuses the sources that its own job would write.
    pub(super) fn check_reads(&self, is_output: impl Fn(&str) -> bool) -> Result<()> {
        for Read { relation, is_delta, .. } in &self.reads {
            let name = &relation.name;
            if name.starts_with('_') && relation.is_sharded() {
                fail!(at self.at, "{name} is bookkeeping, and an application cannot read it");
            } else if *is_delta && is_output(name) {
                fail!(at self.at, "the delta stream of {name} can be read only by another application, since this one writes it");
            }
        }
        Ok(())
    }
}

/// What lies upstream of a query or a relation.
#[derive(Clone, Default, PartialEq)]
struct Upstream {
    /// The tables whose delta streams do.
    deltas: BTreeSet<String>,
    /// The relations that it reads itself, or through virtual ones.
    accessed: BTreeSet<String>,
    all: BTreeSet<Name>,
}

impl Upstream {
    fn of(flow: &Flow, known: &BTreeMap<&Name, Self>) -> Self {
        let mut upstream = Self::default();
        for Read { relation, is_virtual, is_delta } in
            flow.reads.iter().filter(|read| read.relation.kind != Kind::Type)
        {
            let name = (relation.name.clone(), *is_virtual);
            let further = known.get(&name).cloned().unwrap_or_default();
            upstream.deltas.extend(
                further.deltas.into_iter().chain(relation.marks(DOWNSTREAM_OF).map(String::from)),
            );
            match (is_virtual, is_delta) {
                (true, _) => upstream.accessed.extend(further.accessed),
                (_, true) => _ = upstream.deltas.insert(name.0.clone()),
                _ => _ = upstream.accessed.insert(name.0.clone()),
            }
            upstream.all.extend(further.all.into_iter().chain([name]));
        }
        upstream
    }
}

/// Refuses any cycle, and any access to a table downstream of its own delta stream. It gives, for each
/// relation that is written, the tables whose delta streams lie upstream.
pub(super) fn check(flows: &[Flow]) -> Result<BTreeMap<Name, BTreeSet<String>>> {
    let mut known = BTreeMap::<&Name, Upstream>::new();
    let mut before = None;
    // A later statement can write to an earlier one's source, so this repeats until nothing is added.
    while before.as_ref() != Some(&known) {
        before = Some(known.clone());
        for flow in flows {
            let Upstream { deltas, accessed, all } = Upstream::of(flow, &known);
            let own = known.entry(&flow.target).or_default();
            own.deltas.extend(deltas);
            own.accessed.extend(accessed);
            own.all.extend(all);
        }
    }
    let upstreams: Vec<_> =
        flows.iter().rev().map(|flow| (flow, Upstream::of(flow, &known))).collect();
    for (Flow { target, at, .. }, Upstream { deltas, accessed, .. }) in &upstreams {
        if let Some(table) = deltas
            .iter()
            .find(|&table| accessed.contains(table) || *target == (table.clone(), false))
        {
            return Err(Error::from(deltabus::Error::Downstream { table: table.clone() }).at(*at));
        }
    }
    if let Some((Flow { target, at, .. }, _)) =
        upstreams.iter().find(|(flow, upstream)| upstream.all.contains(&flow.target))
    {
        fail!(at * at, "this makes a cycle: {} would be made from itself", target.0);
    }
    Ok(known.into_iter().map(|(name, upstream)| (name.clone(), upstream.deltas)).collect())
}
