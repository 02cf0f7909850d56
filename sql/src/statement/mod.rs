//! What each statement does.

mod modify;
mod insert;
mod copy;
mod merge;
mod siddhi;
mod define;
mod index;
mod table_stream;
mod show_running;
mod show;

use crate::application::{self, ApplicationSpec};
use crate::error::fail;
use crate::plan::Planner;
use crate::syntax::{Command, Kind, Parsed};
use crate::{Outcome, Result, lifecycle};

/// Runs any statement but those that begin and end a transaction. The caller commits.
pub(crate) fn run<'a>(
    mut planner: Planner<'a>,
    parsed: &'a Parsed,
    text: &str,
    is_in_transaction: bool,
) -> Result<Outcome> {
    match &parsed.command {
        Command::Query(query) => {
            let plan = planner.query(query)?;
            let plan = planner.finish(plan);
            let fields = plan.shown_fields();
            return Ok(Outcome::new(
                fields.iter().map(|field| (field.name(), field.kind().clone())),
                planner.run(plan)?,
            ));
        }
        Command::Show(kind) => return show::list(planner.database, *kind),
        Command::ShowIndexes(table) => return index::show(planner, table.as_ref()),
        Command::Describe(kind, name) => return show::describe(planner, *kind, name),
        Command::Explain(inner) => return show::explain(planner, inner),
        Command::ExplainApplication(name) => return show::explain_application(planner, name),
        _ => {}
    }

    lifecycle::check_has_no_secret(planner.database, &parsed.command)?;
    // The turn comes first, so that the statement is planned on the tables that it will change.
    planner.database.writer()?;
    planner.writes = matches!(
        parsed.command,
        Command::Insert(_)
            | Command::Update(_)
            | Command::Delete(_)
            | Command::Merge(_)
            | Command::Create(_)
    );
    let check_is_alone = || match is_in_transaction {
        true => fail!(
            "an application, a source or a sink cannot be created, stopped, restarted or dropped inside a transaction"
        ),
        false => Ok(()),
    };
    if let Some(spec) = ApplicationSpec::of(parsed) {
        check_is_alone()?;
        let run = if spec.alters { application::alter } else { application::create };
        return run(planner, &spec, text).map(|()| Outcome::default());
    }
    match &parsed.command {
        Command::Insert(insert) => {
            return insert::insert(planner, insert, &parsed.later_rows).map(Outcome::changing);
        }
        Command::Copy(copy) => return copy::copy(planner, copy).map(Outcome::changing),
        Command::Update(update) => {
            return modify::update(&mut planner, update)?.run(planner).map(Outcome::changing);
        }
        Command::Delete(delete) => {
            return modify::delete(&mut planner, delete)?.run(planner).map(Outcome::changing);
        }
        Command::Merge(merge) => return merge::merge(planner, merge).map(Outcome::changing),
        Command::Truncate(truncate) => modify::truncate(planner, truncate)?,
        Command::Create(create) if !create.is_virtual && create.names_store() => {
            check_is_alone().and_then(|()| lifecycle::create_from_store(planner, create))?;
        }
        Command::CreateConnector(create) if create.kind == Kind::Connection => {
            lifecycle::create_connection(planner.database, create)?;
        }
        Command::CreateConnector(create) => {
            check_is_alone().and_then(|()| lifecycle::create_connector(planner, create))?;
        }
        Command::DefineStream(define) => {
            check_is_alone().and_then(|()| siddhi::define(planner, define))?;
        }
        Command::Create(create) => define::create(planner, create)?,
        Command::CreateTableStream(create) => table_stream::create(planner, create)?,
        Command::CreateIndex(create) => index::create(planner, create)?,
        Command::DropIndex { name, table, if_exists } => {
            index::drop(planner, name, table.as_ref(), *if_exists)?;
        }
        Command::AddColumns { kind, name, columns } => {
            define::add_columns(planner, *kind, name, columns)?;
        }
        Command::SetProperties { kind, name, properties } => {
            define::set(planner, *kind, name, properties)?;
        }
        Command::Drop { kind: Kind::Connection, names, if_exists } => {
            lifecycle::drop_connections(planner.database, names, *if_exists)?;
        }
        Command::Drop { kind, names, if_exists } if let Some(kind) = kind.running() => {
            check_is_alone()?;
            lifecycle::drop_named(planner.database, kind, names, *if_exists)?;
            if kind == Kind::Application {
                siddhi::drop_source_of(planner.database, &names[0])?;
            }
        }
        Command::Drop { kind, names, if_exists } => {
            define::drop(planner, *kind, names, *if_exists, check_is_alone)?;
        }
        Command::Stop(kind, name) => {
            check_is_alone().and_then(|()| lifecycle::stop(planner.database, *kind, name))?;
        }
        Command::Restart(kind, name) => {
            check_is_alone().and_then(|()| lifecycle::restart(planner.database, *kind, name))?;
        }
        Command::Skip { name, is_of_block } => {
            check_is_alone()
                .and_then(|()| lifecycle::skip(planner.database, name, *is_of_block))?;
        }
        other => unreachable!("{other:?} is handled earlier"),
    }
    Ok(Outcome::default())
}
