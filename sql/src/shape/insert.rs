use sqlparser::ast::{Ident, Insert, Query, TableObject};

use crate::error::{fail, refuse};
use crate::syntax::plain_name;
use crate::{Error, Result};

/// The relation that an `INSERT` writes and the query that it takes, if it says nothing else.
pub(crate) fn insert_parts(insert: &Insert) -> Result<(&Ident, &Query)> {
    let Insert {
        insert_token: _,
        into: _,
        columns: _,
        has_table_keyword: _,
        multi_table_into_clauses: _,
        multi_table_when_clauses: _,
        multi_table_else_clause: _,
        table,
        source,
        optimizer_hints,
        or,
        ignore,
        table_alias,
        by_name,
        overwrite,
        assignments,
        partitioned,
        after_columns,
        overriding,
        on,
        returning,
        output,
        replace_into,
        priority,
        insert_alias,
        settings,
        format_clause,
        multi_table_insert_type,
    } = insert;
    refuse(&[
        (or.is_some() || *ignore || *replace_into, "INSERT OR, INSERT IGNORE or REPLACE"),
        (on.is_some(), "ON CONFLICT or ON DUPLICATE KEY, for which there is MERGE,"),
        (returning.is_some() || output.is_some(), "RETURNING"),
        (*overwrite, "INSERT OVERWRITE"),
        (*by_name, "BY NAME"),
        (partitioned.is_some() || !after_columns.is_empty(), "PARTITION"),
        (overriding.is_some(), "OVERRIDING"),
        (!assignments.is_empty(), "INSERT SET"),
        (table_alias.is_some() || insert_alias.is_some(), "an alias in INSERT"),
        (
            !optimizer_hints.is_empty()
                || priority.is_some()
                || settings.is_some()
                || format_clause.is_some(),
            "a hint",
        ),
        (multi_table_insert_type.is_some(), "INSERT into several tables"),
        (source.is_none(), "DEFAULT VALUES"),
    ])?;
    match (table, source) {
        (TableObject::TableName(name), Some(_))
            if matches!(crate::syntax::split_name(name), Ok((true, _))) =>
        {
            fail!("{name} is virtual, and only its own query writes it")
        }
        (TableObject::TableName(name), Some(query)) => Ok((plain_name(name)?, query)),
        _ => Err(Error::unsupported(format!("INSERT INTO {table}"))),
    }
}
