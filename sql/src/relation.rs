//! The bus's tables, event streams and table streams, as SQL sees them.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltabus::{Field, Schema, TableInfo, TableOptions, Transaction};
use sqlparser::ast::Ident;

use crate::Result;
use crate::syntax::{Create, Kind, is_named};

/// The partition of all that SQL creates, except the outputs of applications.
pub(crate) const OWN_PARTITION: &str = "sql";
/// Before a table's name, it makes that of its delta stream.
pub(crate) const DELTA_PREFIX: &str = "_SB_delta_";
/// A named type is stored as an event stream that has no events, under its name after this.
pub(crate) const TYPE_PREFIX: &str = "_type_";

/// The keys of the properties that mean something to SQL.
pub(crate) mod property {
    pub(crate) const COMMENT: &str = "comment";
    pub(crate) const RETENTION: &str = "data_retention_days";
    pub(crate) const TIMESTAMP: &str = "timestamp";
    pub(crate) const LATENESS: &str = "allowed_lateness";
    pub(crate) const IDLE_TIME: &str = "idle_time";
    pub(crate) const KEY_COLUMNS: &str = "key.columns";
    pub(crate) const STORE: &str = "store";

    // SQL alone sets these.
    /// `changelog` or `materialized view`.
    pub(crate) const KIND: &str = "sql.kind";
    /// The named type that its rows are of.
    pub(crate) const TYPE: &str = "sql.type";
    /// The application that writes it.
    pub(crate) const APPLICATION: &str = "sql.application";
    /// The source that writes it.
    pub(crate) const SOURCE: &str = "sql.source";
    /// On a table stream of an external table: the condition that its rows meet.
    pub(crate) const ROWS_WHERE: &str = "sql.where";
    /// Prefixes of keys. A name follows each: of a column, of a column, of a type that a column has, and
    /// of a table whose delta stream it is made from.
    pub(crate) const DEFAULT_OF: &str = "sql.default.";
    pub(crate) const COMMENT_OF: &str = "sql.comment.";
    pub(crate) const USES: &str = "sql.uses.";
    pub(crate) const DOWNSTREAM_OF: &str = "sql.downstream.";
}

pub(crate) type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub(crate) struct Relation {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// The fields of the shard that has the most.
    pub(crate) fields: Vec<Field>,
    pub(crate) properties: Properties,
    /// The relation's shards. It has none while it is only planned.
    pub(crate) shards: Vec<Shard>,
}

#[derive(Clone, Debug)]
pub(crate) struct Shard {
    pub(crate) partition: String,
    pub(crate) info: Arc<TableInfo>,
}

impl Relation {
    /// `shards` are those of one name, and at least one.
    pub(crate) fn of(shards: Vec<Shard>) -> Self {
        let infos = shards.iter().map(|shard| &shard.info);
        let info = infos.max_by_key(|info| info.schema().fields().len()).expect("it has a shard");
        let is_marked =
            |kind: Kind| info.properties().get(property::KIND) == Some(&kind.to_string());
        let (name, kind) = match info.name().strip_prefix(TYPE_PREFIX) {
            Some(name) if info.is_event_stream() => (name, Kind::Type),
            _ if info.tracks().is_some() => (info.name(), Kind::TableStream),
            _ if info.is_event_stream() => (info.name(), Kind::Stream),
            _ => (
                info.name(),
                [Kind::Changelog, Kind::View]
                    .into_iter()
                    .find(|&kind| is_marked(kind))
                    .unwrap_or(Kind::Table),
            ),
        };
        let name = name.into();
        let fields = info.schema().fields().into();
        let properties = info.properties().clone();
        Self { name, kind, fields, properties, shards }
    }

    /// The declaration of the first shard. The relation must be on the bus.
    pub(crate) fn info(&self) -> &TableInfo {
        &self.shards[0].info
    }

    /// The relation's name in the journal.
    pub(crate) fn stored_name(&self) -> String {
        format!("{}{}", if self.kind == Kind::Type { TYPE_PREFIX } else { "" }, self.name)
    }

    pub(crate) fn property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    /// The application or the source that writes it, if any does.
    pub(crate) fn writer(&self) -> Option<(Kind, &str)> {
        let named = |kind, key| self.property(key).map(|name| (kind, name));
        named(Kind::Application, property::APPLICATION).or(named(Kind::Source, property::SOURCE))
    }

    /// The names that follow `prefix` in the keys of its properties.
    pub(crate) fn marks<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.properties.keys().filter_map(move |key| key.strip_prefix(prefix))
    }

    pub(crate) fn is_sharded(&self) -> bool {
        self.shards.iter().any(|shard| shard.info.is_sharded())
    }

    /// The indexes of its key's fields.
    pub(crate) fn key(&self) -> Vec<usize> {
        (0..self.fields.len()).filter(|&index| self.fields[index].is_key()).collect()
    }

    /// Whether it is a table without a key, whose rows are followed by their id when they are read.
    pub(crate) fn has_row_ids(&self) -> bool {
        self.kind != Kind::Stream && !self.fields.iter().any(Field::is_key)
    }

    pub(crate) fn partitions(&self) -> String {
        self.shards.iter().map(|shard| shard.partition.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Creates the relation in the open block, or gives it the columns and the properties that it has gained.
    pub(crate) fn declare(&self, transaction: &mut Transaction) -> Result<()> {
        let options = self.properties.iter().fold(
            TableOptions::default(),
            |options, (key, value)| match value.parse() {
                Ok(days) if key == property::RETENTION => options.retention_days(days),
                _ => options.property(key, value),
            },
        );
        let schema = Schema::new(self.fields.clone())?;
        Ok(match self.kind {
            Kind::Stream | Kind::Type => {
                transaction.dynamic_event_stream(&self.stored_name(), &schema, &options).map(drop)
            }
            _ => transaction.dynamic_table(&self.name, &schema, &options).map(drop),
        }?)
    }
}

/// `field` with another name and nullability, and not in a key.
pub(crate) fn refit(field: &Field, name: &str, is_nullable: bool) -> Field {
    let plain = Field::new(name, field.kind().clone());
    let limited = field.max_length().into_iter().fold(plain, Field::limited_to);
    if is_nullable { limited.nullable() } else { limited }
}

impl Create {
    /// Whether the relation is read from a store, or sent to one.
    pub(crate) fn names_store(&self) -> bool {
        self.properties.iter().any(|given| given.key == property::STORE)
    }
}

/// The table whose delta stream `name` means, if it means one.
pub(crate) fn delta_stream_of(name: &Ident) -> Option<Ident> {
    let (prefix, table) = name.value.split_at_checked(DELTA_PREFIX.len())?;
    let part = |part: &str| Ident { value: part.into(), ..name.clone() };
    is_named(&part(prefix), DELTA_PREFIX).then(|| part(table))
}
