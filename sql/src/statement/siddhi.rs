//! Siddhi's `define stream`: a source, and an application that gives its changes the stream's columns.

use deltabus::Field;
use sqlparser::ast::Ident;

use crate::application::{self, ApplicationSpec};
use crate::database::Database;
use crate::error::{error, fail};
use crate::plan::Planner;
use crate::relation::{DELTA_PREFIX, Relation, property};
use crate::syntax::{Attribute, DefineStream, IfTaken, Kind, Origin, pick};
use crate::value::types::Family;
use crate::{Error, Result, Statement, lifecycle};

/// Creates both, or leaves neither.
pub(super) fn define(mut planner: Planner<'_>, define: &DefineStream) -> Result<()> {
    Relation::planned(&define.name, Kind::Stream)?;
    planner.taken(&define.name, Kind::Stream, IfTaken::Fail)?;
    lifecycle::create_connector(planner.aside(), &define.source)?;
    let created = create_stream(&mut planner, define);
    let database = planner.database;
    if created.is_err() {
        database.roll_back();
        database.writer()?;
        lifecycle::drop_named(
            database,
            Kind::Source,
            std::slice::from_ref(&define.source.name),
            false,
        )?;
        database.commit()?;
    }
    let unused = |key| format!("@attributes maps {key}, which {} does not have", define.name.value);
    database.warnings.extend(define.strays.iter().map(unused));
    // A place in the text that was made here would mean nothing to the user.
    created.map_err(|error| Error::new(error.message()))
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn create_stream(planner: &mut Planner<'_>, define: &DefineStream) -> Result<()> {
    planner.database.writer()?;
    let source = planner.get(&define.source.name, false)?;
    let values = define.attributes.iter().map(|attribute| value_of(attribute, &source));
    let values = values.collect::<Result<Vec<_>>>()?.join(", ");
    let column = |Attribute { name, sql_type, .. }: &Attribute| {
        format!("{} {sql_type}", quoted(&name.value))
    };
    let columns = define.attributes.iter().map(column).collect::<Vec<_>>().join(", ");
    let from = match define.is_polling {
        true => format!(
            "{} WHERE operation <> 'delete'",
            quoted(&format!("{DELTA_PREFIX}{}", source.name))
        ),
        false => quoted(&source.name),
    };
    let name = quoted(&define.name.value);
    let text = format!("CREATE STREAM {name} ({columns}) AS SELECT {values} FROM {from}");
    let parsed = Statement::new(&text).parse()?;
    let spec = ApplicationSpec::of(&parsed).expect("a stream with a query is an application");
    application::create(planner.aside(), &spec, &text)
}

/// An attribute's value in SQL. One number becomes another without a cast, which would round it.
fn value_of(attribute: &Attribute, source: &Relation) -> Result<String> {
    let Attribute { name, sql_type, origin } = attribute;
    let (row, column) = match origin {
        Origin::Operation if *sql_type == "STRING" => return Ok("operation".into()),
        Origin::Operation => {
            fail!("{} is mapped to trp:operation, and so must be a string", name.value)
        }
        Origin::Logged(column) => ("", column),
        Origin::Polled(column) => ("new.", column),
    };
    let fields = source.fields.iter().map(|field| (field, field.name()));
    let field: &Field = pick(&Ident::new(column), fields)?.ok_or_else(|| {
        error!("the table has no column {column}, for the attribute {}", name.value)
    })?;
    let value = format!("{row}{}", quoted(field.name()));
    Ok(match (Family::of(field.kind()), *sql_type) {
        (Family::Date | Family::Timestamp, "BIGINT") => format!("unix_millis({value})"),
        (family, "INT" | "BIGINT") if family.is_number() => value,
        _ => format!("CAST({value} AS {sql_type})"),
    })
}

/// Drops the source that `define stream` has made for a stream, if that stream is gone.
pub(super) fn drop_source_of(database: &mut Database, stream: &Ident) -> Result<()> {
    let name = Ident { value: DefineStream::source_name(&stream.value), ..stream.clone() };
    let comment = DefineStream::source_comment(&stream.value).to_lowercase();
    let is_marked = |source: Relation| {
        source.property(property::COMMENT).is_some_and(|own| own.to_lowercase() == comment)
    };
    if database.find(&name, false)?.is_some_and(is_marked) {
        database.commit()?;
        database.writer()?;
        if let Err(error) = lifecycle::drop_named(database, Kind::Source, &[name], false) {
            database.roll_back();
            database.warnings.push(format!("its source stays: {}", error.message()));
        }
    }
    Ok(())
}
