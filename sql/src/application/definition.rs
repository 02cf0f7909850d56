//! An application as the partition `sql` stores it.

use deltabus::{Dynamic, Field, Record, Rows, Schema, TableOptions, Type, Value};
use serde::{Deserialize, Serialize};
use sqlparser::ast::Ident;

use super::{Blueprint, Compiled};
use crate::Result;
use crate::database::Database;
use crate::error::{error, fail};
use crate::plan::Planner;
use crate::relation::Relation;
use crate::syntax::{Statement, pick};

pub(super) const TABLE: &str = "_applications";
const VERSION: u32 = 1;

/// What its user wants of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Wanted {
    Running,
    Stopped,
    Dropped,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(crate) name: String,
    pub(crate) partition: String,
    pub(super) text: String,
    pub(super) wanted: Wanted,
    /// A failure counts until this has risen past what it was then.
    pub(super) restarts: u64,
    pub(super) sources: Vec<Source>,
    pub(crate) outputs: Vec<String>,
    pub(super) closures: Vec<String>,
}

/// A relation or a named type as the application first found it, so that it always has the same plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Source {
    pub(super) name: String,
    fields: usize,
    /// The partition and the id of each shard.
    shards: Vec<(String, u32)>,
}

impl Source {
    pub(super) fn of(relation: &Relation) -> Self {
        let shards = relation
            .shards
            .iter()
            .map(|shard| (shard.partition.clone(), shard.info.id()))
            .collect();
        Self { name: relation.stored_name(), fields: relation.fields.len(), shards }
    }

    /// The relation as it was, with only the shards that it had.
    fn among(&self, relations: &[Relation]) -> Result<Relation> {
        let mut relation =
            relations.iter().find(|relation| relation.stored_name() == self.name).cloned();
        relation.iter_mut().for_each(|relation| {
            relation.fields.truncate(self.fields);
            relation
                .shards
                .retain(|shard| self.shards.contains(&(shard.partition.clone(), shard.info.id())));
        });
        relation
            .filter(|relation| Self::of(relation) == *self)
            .ok_or_else(|| error!("its source {} was dropped or replaced", self.name))
    }
}

/// Fails unless `bytes` start with the `VERSION` of this build, and gives the rest.
pub(super) fn after_version<'a>(bytes: &'a [u8], supported: u32, what: &str) -> Result<&'a [u8]> {
    match postcard::take_from_bytes::<u32>(bytes) {
        Ok((version, rest)) if version == supported => Ok(rest),
        Ok((version, _)) => fail!(
            "{what} has format version {version} and this build reads {supported}; upgrade deltabus"
        ),
        Err(cause) => fail!("{what} is damaged: {cause}"),
    }
}

impl Definition {
    fn read(record: Record<'_>) -> Result<Self> {
        const WHAT: &str = "an application's definition";
        let Some(Value::Binary(bytes)) = record.get("definition") else {
            fail!("{WHAT} is damaged")
        };
        postcard::from_bytes(after_version(&bytes, VERSION, WHAT)?)
            .map_err(|cause| error!("{WHAT} is damaged: {cause}"))
    }

    pub(super) fn read_all(rows: Rows<'_, Dynamic>) -> Result<Vec<Self>> {
        let mut all: Vec<_> = rows.iter().map(Self::read).collect::<Result<_>>()?;
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    pub(crate) fn all(database: &mut Database) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        if let Some(table) = database.find(&Ident::with_quote('"', TABLE), false)? {
            database
                .with_rows(&table.shards[0], |rows| Self::read_all(rows).map(|read| all = read))?;
        }
        Ok(all)
    }

    pub(super) fn find(all: Vec<Self>, name: &Ident) -> Result<Option<Self>> {
        Ok(pick(name, all.iter().map(|definition| (definition, definition.name.as_str())))?
            .cloned())
    }

    pub(super) fn among(all: Vec<Self>, name: &Ident) -> Result<Self> {
        Self::find(all, name)?.ok_or_else(|| error!(at name.span.start, "there is no application {}; SHOW APPLICATIONS lists them", name.value))
    }

    pub(crate) fn named(database: &mut Database, name: &Ident) -> Result<Self> {
        Self::among(Self::all(database)?, name)
    }

    /// Writes it in the open block, or removes it.
    pub(super) fn store(&self, database: &mut Database, is_kept: bool) -> Result<()> {
        let schema = Schema::new([
            Field::new("name", Type::Text).key(),
            Field::new("definition", Type::Binary),
        ])?;
        let transaction = database.writer()?;
        let table =
            transaction.dynamic_table(TABLE, &schema, &TableOptions::default().capacity(0))?;
        let bytes = postcard::to_stdvec(&(VERSION, self))
            .map_err(|cause| error!("cannot write a definition: {cause}"))?;
        let row = [self.name.as_str().into(), Value::Binary(bytes)];
        Ok(if is_kept {
            transaction.block().upsert(table, &row)
        } else {
            transaction.block().delete(table, &row[..1]).map(drop)
        }?)
    }

    /// Plans it again, as it was planned when it was created.
    pub(crate) fn compile(&self, planner: &mut Planner<'_>) -> Result<Compiled> {
        let (relations, parsed) =
            (planner.database.relations()?, Statement::new(&self.text).parse()?);
        let blueprint = Blueprint::of(&parsed)
            .ok_or_else(|| error!("the definition of {} is damaged", self.name))?;
        let mut planner = planner.aside();
        planner.frozen = Some(
            self.sources.iter().map(|source| source.among(&relations)).collect::<Result<_>>()?,
        );
        blueprint.compile(&mut planner)
    }
}
