//! Creating an application.

use deltabus::Timestamp;

use super::{ApplicationSpec, Compiled};
use crate::Result;
use crate::definition::{Definition, Edition, Program, Work};
use crate::error::fail;
use crate::lifecycle::{self, Deployment};
use crate::plan::Planner;
use crate::relation::property;
use crate::syntax::{IfTaken, Kind, is_named};

pub(crate) fn create<'a>(
    mut planner: Planner<'a>,
    spec: &ApplicationSpec<'a>,
    text: &str,
) -> Result<()> {
    lifecycle::drop_replaced(planner.database)?;
    let if_taken = spec.alone.map_or(IfTaken::Fail, |create| create.if_taken);
    let old = spec.alone.map(|create| planner.taken(&create.name, create.kind, if_taken));
    let old = old.transpose()?.flatten();
    // This is asked as well as the relation, since a crash can leave a definition without its outputs.
    let namesake = Definition::find(planner.database.definitions()?, Kind::Application, spec.name)?;
    let is_old = |other: &Definition| match &old {
        Some(old) => old.property(property::APPLICATION) == Some(&other.name),
        None => {
            if_taken != IfTaken::Fail
                && matches!(&other.outputs[..], [only] if is_named(spec.name, only))
        }
    };
    match (&namesake, if_taken) {
        (Some(other), IfTaken::Keep) if is_old(other) => return other.check_is_whole(),
        (_, IfTaken::Keep) if old.is_some() => return Ok(()),
        (Some(other), _) if !is_old(other) => {
            fail!(at spec.name.span.start, "application {} already exists; drop it first", other.name)
        }
        _ => {}
    }
    let Compiled { outputs, declared, used, closures, .. } = spec.compile(&mut planner)?;
    let database = planner.database;
    let mut deployment = Deployment::new(database);
    match (old, namesake) {
        (Some(old), _) if used.iter().any(|source| source.name == old.name) => {
            fail!("this makes a cycle: {} would be made from itself", old.name)
        }
        (Some(old), _) => deployment.replace_relation(database, &old)?,
        (None, Some(unfinished)) => deployment.replace(database, unfinished)?,
        (None, None) => {}
    }
    let mut fed_from_stores = Vec::new();
    for relation in declared {
        match relation.property(property::STORE) {
            Some(_) => fed_from_stores.push(lifecycle::add_from_store(
                database,
                &mut deployment,
                relation,
            )?),
            None => relation.declare(database.writer()?)?,
        }
    }
    let mut sources = database.relations()?;
    sources.append(&mut fed_from_stores);
    sources.retain(|relation| {
        used.iter().any(|source| source.stored_name() == relation.stored_name())
    });
    // A table may have gained a column since it was planned.
    for relation in &mut sources {
        let planned = used.iter().filter(|source| source.stored_name() == relation.stored_name());
        relation.fields.truncate(planned.map(|source| source.fields.len()).min().unwrap_or(0));
    }
    let work = Work::Application(Program {
        text: text.into(),
        closures,
        edition: Edition::Second,
        created_ns: Some(Timestamp::now().as_nanos()),
        revision: 0,
        skip: None,
    });
    let outputs = outputs.into_iter().map(|(relation, _)| relation);
    for output in deployment.add(database, &spec.name.value, work, &sources, outputs.collect())? {
        if output.property(property::STORE).is_some() {
            lifecycle::add_to_store(database, &mut deployment, output)?;
        }
    }
    deployment.finish(database)
}
