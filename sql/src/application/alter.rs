//! Giving an application other queries, while its outputs stay.

use deltabus::{ReaderOptions, Start, Timestamp};

use super::{ApplicationSpec, Compiled};
use crate::Result;
use crate::definition::{Definition, Edition, Input, Program, Work};
use crate::error::fail;
use crate::plan::Planner;
use crate::syntax::Kind;

/// Whether the outputs of `definition` are made from those in `partition`, however indirectly.
#[recursive::recursive]
fn is_made_from(definition: &Definition, partition: &str, others: &mut Vec<Definition>) -> bool {
    definition.input_partitions().any(|input| {
        let upstream = others.iter().position(|other| other.partition == input);
        input == partition
            || upstream
                .is_some_and(|index| is_made_from(&others.swap_remove(index), partition, others))
    })
}

/// Stores the new text, in one block. The next job computes the operators' state from the inputs' history.
pub(crate) fn alter<'a>(
    mut planner: Planner<'a>,
    spec: &ApplicationSpec<'a>,
    text: &str,
) -> Result<()> {
    let old = planner.database.definition(Kind::Application, spec.name)?;
    old.check_is_whole()?;
    let Compiled { graph, outputs, declared, used, closures, scans, .. } =
        spec.compile(&mut planner)?;
    // The new operators take over the rows that wait, by holding the same ones after the same history.
    if outputs.iter().any(|(output, _)| output.kind == Kind::Stream)
        && old.compile(&mut planner)?.graph.waits()? != graph.waits()?
    {
        fail!(
            "the new statements wait for rows otherwise than {old} does, so its streams could lose or repeat events; keep its joins by time, its windows and their settings, or drop it"
        );
    }
    let database = planner.database;
    if let Some(relation) = declared.first() {
        fail!("ALTER APPLICATION creates nothing; create {} first", relation.name);
    } else if let Some(name) =
        old.outputs.iter().find(|&name| outputs.iter().all(|(new, _)| new.name != *name))
    {
        fail!("{old} writes {name}, and the new statements do not; its outputs must stay the same");
    }
    let has_table = outputs.iter().any(|(output, _)| output.kind != Kind::Stream);
    let mut oldest_kept = Vec::new();
    for (_, scan) in &scans {
        for shard in &scan.relation.shards {
            let options = ReaderOptions::default().name("sql").start(Start::Oldest);
            let oldest = database.bus.reader(&shard.partition, &options)?;
            oldest_kept.push(oldest.position());
            let is_pruned = oldest.position().block() > 0 && oldest.time() >= shard.info.created();
            if is_pruned && has_table && scan.is_of_events() {
                fail!(
                    "events of {} have been pruned, so new queries could not compute all the rows that {old} has; skip the rows that it fails on, or drop it",
                    scan.name()
                );
            }
        }
    }

    let mut inputs: Vec<_> = used.iter().map(Input::of).collect();
    inputs.sort_by(|a, b| a.name.cmp(&b.name));
    inputs.dedup();
    let program = Program {
        text: text.into(),
        closures,
        edition: Edition::Second,
        created_ns: old.program()?.created_ns.or(Some(Timestamp::now().as_nanos())),
        revision: old.program()?.revision + 1,
        skip: None,
    };
    let new =
        Definition { restarts: old.restarts + 1, inputs, work: Work::Application(program), ..old };
    if is_made_from(&new, &new.partition, &mut database.definitions()?) {
        fail!("this makes a cycle: {new} would be made from its own outputs");
    }
    let keeper = new.history_keeper();
    oldest_kept.into_iter().try_for_each(|position| database.bus.keep_for(&keeper, position))?;
    database.store(&new)
}
