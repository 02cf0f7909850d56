//! From text to statements. `sqlparser` reads queries, changes, columns and expressions, and this module
//! the statements and clauses that are our own.

mod dialect;
mod limits;
mod script;
mod batches;
mod tokens;
mod parse;
mod connectors;
mod index;
mod copy;
mod ccl;
mod siddhi;
mod setting;

use deltabus_format::CsvOptions;
use sqlparser::ast::{self, ColumnDef, Expr, Ident, ObjectName, Query, TableConstraint};
use sqlparser::tokenizer::Location;

pub(crate) use self::dialect::{split_mark, split_within};
pub use self::script::Script;
use crate::Result;
use crate::error::fail;

/// The text of one statement, and its place in its script.
#[derive(Clone, Debug)]
pub struct Statement {
    text: String,
    start: Location,
}

/// What a statement says, and where it starts.
#[derive(Debug)]
pub(crate) struct Parsed {
    pub(crate) command: Command,
    pub(crate) at: Location,
    /// The rows of a long `INSERT` that follow those in its command, in batches that are yet to be parsed.
    pub(crate) later_rows: Vec<Statement>,
}

#[derive(Debug)]
pub(crate) enum Command {
    Query(Box<Query>),
    Insert(Box<ast::Insert>),
    Copy(Box<CopyFrom>),
    Update(Box<ast::Update>),
    Delete(Box<ast::Delete>),
    Truncate(Box<ast::Truncate>),
    Merge(Box<ast::Merge>),
    Begin,
    Commit,
    Rollback,
    SetMemoryLimit(Option<usize>),
    Create(Box<Create>),
    CreateTableStream(Box<CreateTableStream>),
    CreateConnector(Box<CreateConnector>),
    DefineStream(Box<DefineStream>),
    CreateIndex(Box<CreateIndex>),
    DropIndex {
        name: Ident,
        table: Option<Ident>,
        if_exists: bool,
    },
    ShowIndexes(Option<Ident>),
    AddColumns {
        kind: Kind,
        name: Ident,
        columns: Vec<(ColumnDef, IfTaken)>,
    },
    SetProperties {
        kind: Kind,
        name: Ident,
        properties: Vec<Property>,
    },
    Drop {
        kind: Kind,
        names: Vec<Ident>,
        if_exists: bool,
    },
    Show(Kind),
    Describe(Option<Kind>, Ident),
    Explain(Box<Parsed>),
    ExplainApplication(Ident),
    Application(Application),
    Stop(Kind, Ident),
    Restart(Kind, Ident),
    /// `RESTART APPLICATION name SKIP ROWS`, or `SKIP BLOCK`.
    Skip {
        name: Ident,
        is_of_block: bool,
    },
}

/// What can be created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Table,
    Stream,
    Changelog,
    View,
    TableStream,
    Type,
    Application,
    Source,
    ExternalTable,
    Volume,
    Sink,
    Connection,
}

impl Kind {
    /// What statements call it.
    pub(crate) fn keywords(self) -> &'static str {
        match self {
            Self::Table => "TABLE",
            Self::Stream => "STREAM",
            Self::Changelog => "CHANGELOG",
            Self::View => "MATERIALIZED VIEW",
            Self::TableStream => "TABLE STREAM",
            Self::Type => "TYPE",
            Self::Application => "APPLICATION",
            Self::Source => "SOURCE",
            Self::ExternalTable => "EXTERNAL TABLE",
            Self::Volume => "VOLUME",
            Self::Sink => "SINK",
            Self::Connection => "CONNECTION",
        }
    }

    /// The kind of its definition, if it is something that runs.
    pub(crate) fn running(self) -> Option<Self> {
        match self {
            Self::Source | Self::ExternalTable | Self::Volume => Some(Self::Source),
            Self::Application | Self::Sink => Some(self),
            _ => None,
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.keywords().to_lowercase())
    }
}

/// What a `CREATE` does if its name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfTaken {
    Fail,
    Keep,
    Replace,
}

#[derive(Debug)]
pub(crate) struct Create {
    pub(crate) kind: Kind,
    /// For a virtual relation, the part after `virtual.public`.
    pub(crate) name: Ident,
    pub(crate) is_virtual: bool,
    pub(crate) if_taken: IfTaken,
    pub(crate) of_type: Option<Ident>,
    pub(crate) columns: Vec<ColumnDef>,
    pub(crate) constraints: Vec<TableConstraint>,
    pub(crate) properties: Vec<Property>,
    pub(crate) query: Option<Box<Query>>,
}

#[derive(Debug)]
pub(crate) struct CreateTableStream {
    pub(crate) name: Ident,
    pub(crate) if_taken: IfTaken,
    pub(crate) table: Ident,
    pub(crate) is_on_volume: bool,
    pub(crate) as_of: Option<Expr>,
    pub(crate) properties: Vec<Property>,
}

#[derive(Debug)]
pub(crate) struct CreateIndex {
    pub(crate) name: Ident,
    pub(crate) if_taken: IfTaken,
    pub(crate) is_unique: bool,
    pub(crate) table: Ident,
    pub(crate) columns: Vec<Ident>,
}

#[derive(Debug)]
pub(crate) struct CopyFrom {
    pub(crate) table: Ident,
    pub(crate) columns: Vec<ObjectName>,
    pub(crate) path: String,
    pub(crate) options: CsvOptions,
}

/// A source of any kind, a sink or a connection.
#[derive(Debug)]
pub(crate) struct CreateConnector {
    pub(crate) kind: Kind,
    pub(crate) name: Ident,
    pub(crate) if_taken: IfTaken,
    /// What a sink sends.
    pub(crate) table: Option<Ident>,
    /// Columns without types: each one's name outside, and on the bus.
    pub(crate) selection: Vec<(String, String)>,
    /// What a source lists after `FOR TABLES`.
    pub(crate) tables: Vec<SourceTable>,
    pub(crate) columns: Vec<ColumnDef>,
    pub(crate) constraints: Vec<TableConstraint>,
    pub(crate) properties: Vec<Property>,
}

/// One of the tables in `CREATE SOURCE name FOR TABLES (...)`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceTable {
    /// Its schema or database outside, if the statement names one.
    pub schema: Option<String>,
    /// Its name outside.
    pub name: String,
    /// The columns that the statement lists, each by its name outside and its name on the bus.
    pub columns: Vec<(String, String)>,
    /// Its name on the bus.
    pub relation: String,
}

/// Siddhi's `@source(...) define stream`.
#[derive(Debug)]
pub(crate) struct DefineStream {
    pub(crate) name: Ident,
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) is_polling: bool,
    /// What `@attributes` maps, though the stream does not have it.
    pub(crate) strays: Vec<String>,
    pub(crate) source: CreateConnector,
}

impl DefineStream {
    pub(crate) fn source_name(stream: &str) -> String {
        format!("{stream}_cdc")
    }

    /// The comment on a stream's source, by which `DROP` knows it too.
    pub(crate) fn source_comment(stream: &str) -> String {
        format!("Feeds the stream {stream}, and is dropped with it.")
    }
}

/// A column of a stream that Siddhi's statement defines.
#[derive(Debug)]
pub(crate) struct Attribute {
    pub(crate) name: Ident,
    pub(crate) sql_type: &'static str,
    pub(crate) origin: Origin,
}

/// Where an attribute's values come from.
#[derive(Debug)]
pub(crate) enum Origin {
    Operation,
    /// A column of the event stream of a source that listens.
    Logged(String),
    /// A column of the table of a source that polls.
    Polled(String),
}

#[derive(Debug)]
pub(crate) struct Application {
    pub(crate) name: Ident,
    pub(crate) properties: Vec<Property>,
    pub(crate) statements: Vec<Parsed>,
    /// Whether it starts with `ALTER`.
    pub(crate) alters: bool,
}

/// A setting. `COMMENT` is one too.
#[derive(Clone, Debug)]
pub(crate) struct Property {
    /// In lower case.
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) at: Location,
}

/// The rows of a query that is only `VALUES`.
pub(crate) fn plain_values(query: &Query) -> Option<&ast::Values> {
    match (query, &*query.body) {
        (
            Query { with: None, order_by: None, limit_clause: None, .. },
            ast::SetExpr::Values(values),
        ) => Some(values),
        _ => None,
    }
}

/// Whether a relation's name is `virtual.public.x`, and its last part.
pub(crate) fn split_name(name: &ObjectName) -> Result<(bool, &Ident)> {
    let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
    match parts[..] {
        [only] if name.0.len() == 1 => Ok((false, only)),
        [database, schema, last] if is_named(database, "virtual") && is_named(schema, "public") => {
            Ok((true, last))
        }
        _ => {
            let at = parts.first().map_or(Location::empty(), |first| first.span.start);
            fail!(at at, "{name} is not a name: a bus has no databases or schemas, except virtual.public")
        }
    }
}

/// A relation's name, where no virtual relation can be meant.
pub(crate) fn plain_name(name: &ObjectName) -> Result<&Ident> {
    match split_name(name)? {
        (false, name) => Ok(name),
        (true, last) => {
            fail!(at last.span.start, "{name} is virtual, and so exists only inside its application")
        }
    }
}

/// Whether `ident` means `name`: exactly if it is quoted, and otherwise in any case.
pub(crate) fn is_named(ident: &Ident, name: &str) -> bool {
    let folded = |text: &'_ str| text.to_lowercase();
    ident.value == name
        || ident.quote_style.is_none()
            && (ident.value.eq_ignore_ascii_case(name)
                || !name.is_ascii() && folded(&ident.value) == folded(name))
}

/// The one of `named` that `ident` means. Of names that differ only in case, an exact one wins.
pub(crate) fn pick<'a, T>(
    ident: &Ident,
    named: impl IntoIterator<Item = (T, &'a str)>,
) -> Result<Option<T>> {
    let mut found: Vec<_> = named.into_iter().filter(|(_, name)| is_named(ident, name)).collect();
    if found.iter().any(|(_, name)| *name == ident.value) {
        found.retain(|(_, name)| *name == ident.value);
    }
    if found.len() > 1 {
        fail!(at ident.span.start, "the name {} is ambiguous; qualify it or quote it", ident.value);
    }
    Ok(found.pop().map(|(item, _)| item))
}
