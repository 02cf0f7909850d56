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
    let Compiled { outputs, declared, used, closures, scans, .. } = spec.compile(&mut planner)?;
    let database = planner.database;
    if let Some(relation) = declared.first() {
        fail!("ALTER APPLICATION creates nothing; create {} first", relation.name);
    } else if let Some(name) =
        old.outputs.iter().find(|&name| outputs.iter().all(|(new, _)| new.name != *name))
    {
        fail!("{old} writes {name}, and the new statements do not; its outputs must stay the same");
    }
    let has_table = outputs.iter().any(|(output, _)| output.kind != Kind::Stream);
    for (_, scan) in scans.iter().filter(|(_, scan)| has_table && scan.is_of_events()) {
        for shard in &scan.relation.shards {
            let options = ReaderOptions::default().name("sql").start(Start::Oldest);
            let oldest = database.bus.reader(&shard.partition, &options)?;
            if oldest.position().block() > 0 && oldest.time() >= shard.info.created() {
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
    database.store(&new)
}
