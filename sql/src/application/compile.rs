//! From an application's statements to one graph. Nothing is created by it.

use deltabus::Field;
use sqlparser::ast::{Ident, Insert};
use sqlparser::tokenizer::Location;

use super::lineage::{self, Flow};
use super::merge::Timing;
use super::spec::{ApplicationSpec, is_continuous};
use crate::definition::{Definition, Edition, Input};
use crate::error::{error, fail};
use crate::operator::{EventTime, Graph, Step};
use crate::plan::{Local, Patience, Plan, Planner, event_time_column, parse_lateness};
use crate::relation::{Relation, property, refit};
use crate::scan::{LeafRows, Scan};
use crate::shape::{check_keys, insert_parts};
use crate::syntax::{Command, Create, IfTaken, Kind, Parsed, Property, Statement, is_named};
use crate::value::time::Interval;
use crate::{Error, Result};

const DEFAULT_LATENESS_NS: i64 = 10_000_000_000;
const CHECKPOINT_ROWS: &str = "checkpoint_rows";
const DEFAULT_CHECKPOINT_ROWS: u64 = 1 << 20;

pub(crate) struct Compiled {
    pub(crate) graph: Graph,
    pub(super) scans: Vec<(Step, Scan)>,
    /// The relations that it writes, each with the step that has its rows.
    pub(crate) outputs: Vec<(Relation, Step)>,
    /// The relations that the application declares for the partition `sql`.
    pub(super) declared: Vec<Relation>,
    /// The relations and named types that it reads, less its own outputs.
    pub(super) used: Vec<Relation>,
    pub(super) closures: Vec<String>,
    pub(super) checkpoint_rows: u64,
    pub(super) timing: Timing,
}

struct Compiler<'p, 'a> {
    planner: &'p mut Planner<'a>,
    spec: &'p ApplicationSpec<'a>,
    outputs: Vec<Output>,
    flows: Vec<Flow>,
}

struct Output {
    relation: Relation,
    /// Where its queries' rows meet, and where its own are.
    union: Step,
    step: Step,
    /// What its statement sets, which holds for the queries that insert into it too.
    patience: Patience,
}

impl<'a> ApplicationSpec<'a> {
    pub(crate) fn compile(&self, planner: &mut Planner<'a>) -> Result<Compiled> {
        check_keys(
            self.properties,
            &[property::LATENESS, property::IDLE_TIME, CHECKPOINT_ROWS, property::COMMENT],
            Kind::Application,
        )?;
        planner.default_patience = patience_in(self.properties)?;
        planner.default_patience.lateness_ns.get_or_insert(DEFAULT_LATENESS_NS);
        let checkpoint_rows = checkpoint_rows_in(self.properties)?;
        planner.graph.is_continuous = true;
        let mut compiler = Compiler { planner, spec: self, outputs: Vec::new(), flows: Vec::new() };
        for Parsed { command, at, .. } in self.statements {
            let compiled = match command {
                Command::Create(create) => compiler.create(create, *at),
                Command::Insert(insert) => compiler.insert(insert, *at),
                _ => Err(error!(
                    "an application takes only CREATE and INSERT INTO ... SELECT, and this is not supported in one"
                )),
            };
            compiled.map_err(|error| error.at(*at))?;
        }
        compiler.finish(checkpoint_rows)
    }
}

impl Definition {
    /// Plans an application again, as it was planned when it was created.
    pub(crate) fn compile(&self, planner: &mut Planner<'_>) -> Result<Compiled> {
        let program = self.program()?;
        let frozen =
            |input: &Input| input.among(&planner.database.relations_among(Some(&input.name))?);
        let inputs = self.inputs.iter().map(frozen).collect::<Result<_>>()?;
        let parsed = Statement::new(&program.text).parse()?;
        let Some(spec) = ApplicationSpec::of(&parsed) else {
            fail!("the definition of {self} is damaged")
        };
        let mut planner = planner.aside();
        planner.frozen = Some(inputs);
        planner.edition = program.edition;
        let mut compiled = spec.compile(&mut planner)?;
        compiled.timing.created_ns = program.created_ns;
        Ok(compiled)
    }
}

fn patience_in(properties: &[Property]) -> Result<Patience> {
    let length = |key: &str| {
        let given = properties.iter().find(|property| property.key == key);
        given
            .map(|given| parse_lateness(&given.value).map_err(|error| error.at(given.at)))
            .transpose()
    };
    Ok(Patience { lateness_ns: length(property::LATENESS)?, idle_ns: length(property::IDLE_TIME)? })
}

fn checkpoint_rows_in(properties: &[Property]) -> Result<u64> {
    let given = properties.iter().find(|property| property.key == CHECKPOINT_ROWS);
    let Some(Property { value, at, .. }) = given else { return Ok(DEFAULT_CHECKPOINT_ROWS) };
    match value.parse() {
        Ok(rows @ 1..) => Ok(rows),
        _ => fail!(at * at, "'{CHECKPOINT_ROWS}' is a count from 1, and not {value}"),
    }
}

impl<'a> Compiler<'_, 'a> {
    fn create(&mut self, create: &'a Create, at: Location) -> Result<()> {
        let Create { name, kind, is_virtual, .. } = create;
        let is_alone = self.spec.alone.is_some();
        if create.if_taken == IfTaken::Replace && !is_alone {
            return Err(Error::unsupported("OR REPLACE inside an application"));
        } else if *is_virtual
            && (create.query.is_none() || !create.columns.is_empty() || create.of_type.is_some())
        {
            fail!("a virtual relation has AS SELECT, and no list of columns");
        } else if *is_virtual && create.names_store() {
            fail!("a virtual relation is never stored, so it cannot name a 'store'");
        } else if create.query.is_some() && !is_continuous(create) {
            return Err(Error::unsupported(format!(
                "CREATE {} AS SELECT inside an application",
                kind.keywords()
            )));
        } else if self
            .planner
            .locals
            .iter()
            .any(|local| local.is_virtual == *is_virtual && is_named(name, &local.relation.name))
        {
            fail!(at name.span.start, "this application has already created {}", name.value);
        }
        let has_inserts = !is_virtual && *kind != Kind::Type && self.spec.inserts_into(&name.value);
        if !has_inserts && create.query.is_none() {
            return self.declare(create);
        } else if !is_virtual && !is_alone && !self.spec.alters && self.planner.frozen.is_none() {
            self.planner.taken(name, *kind, IfTaken::Fail)?;
        }

        let reads = self.planner.reads.len();
        self.planner.patience = patience_in(&create.properties)?;
        let query = create.query.as_ref().map(|query| self.planner.query(query)).transpose()?;
        let mut relation = self.planner.shape(create, query.as_ref())?;
        let query = query.map(|query| self.rows_for(query, &relation)).transpose()?;
        if query.is_none() {
            relation.check_can_be_fed()?;
        }
        self.flows.push(Flow {
            target: (relation.name.clone(), *is_virtual),
            reads: self.planner.reads[reads..].into(),
            at,
        });
        let plan = match query {
            Some(query) if *is_virtual => self.virtual_relation(query, &relation)?,
            query => self.output(query, &mut relation, has_inserts)?,
        };
        self.planner.locals.push(Local { relation, is_virtual: *is_virtual, plan });
        Ok(())
    }

    /// A relation that no query of the application writes is fed by hand, in the partition `sql`.
    fn declare(&mut self, create: &'a Create) -> Result<()> {
        let if_taken = if self.spec.alters { IfTaken::Keep } else { create.if_taken };
        if self.planner.frozen.is_none()
            && self.planner.taken(&create.name, create.kind, if_taken)?.is_none()
        {
            let relation = self.planner.shape(create, None)?;
            relation.check_can_be_fed()?;
            self.planner.declared.push(relation);
        }
        Ok(())
    }

    /// A stream takes only events. Any other relation's rows are to be the query's as it is now, unless each
    /// replaces the last with its key.
    fn rows_for(&mut self, mut query: Plan, relation: &Relation) -> Result<Plan> {
        if relation.kind == Kind::Stream {
            query = self.planner.when_closed(query);
            if !query.is_stream {
                fail!(
                    "the stream {} takes only events, and this query's rows can change; make it a CHANGELOG, group by a window, or read a table's _SB_delta_ stream",
                    relation.name
                );
            }
        } else if relation.key().is_empty() {
            self.planner.follow_tables(&mut query);
        }
        query.lookups.clear();
        query.ranked = None;
        Ok(query)
    }

    /// The output as the bus has it, which an altered application must go on writing.
    fn kept(&mut self, new: &Relation) -> Result<Relation> {
        let name = &new.name;
        let old = self.planner.database.find(&Ident::with_quote('"', name), false)?;
        let is_own = |old: &Relation| matches!(old.writer(), Some((Kind::Application, writer)) if is_named(self.spec.name, writer));
        let Some(old) = old.filter(is_own) else {
            fail!("{name} is no output of this application, and its outputs must stay the same");
        };
        let shape = |relation: &Relation| {
            let names: Vec<_> = relation.fields.iter().map(Field::name).collect();
            let key: Vec<_> = relation.key().into_iter().map(|column| names[column]).collect();
            let key = if key.is_empty() {
                "no key".into()
            } else {
                format!("the key ({})", key.join(", "))
            };
            format!("a {} of ({}) with {key}", relation.kind, names.join(", "))
        };
        if shape(&old) != shape(new) {
            fail!(
                "{name} is {}, and cannot become {}; drop the application for that",
                shape(&old),
                shape(new)
            );
        }
        let is_free = |key: &str| {
            key.starts_with("sql.") || [property::LATENESS, property::IDLE_TIME].contains(&key)
        };
        let mut given = new.properties.iter().filter(|(key, _)| !is_free(key));
        if let Some((key, _)) = given.find(|(key, value)| old.property(key) != Some(value)) {
            fail!("the '{key}' of {name} cannot change; drop the application for that");
        }
        Ok(Relation { shards: Vec::new(), ..old })
    }

    /// Plans a virtual relation. Its readers share one step, which has the query's event time and identity.
    fn virtual_relation(&mut self, mut plan: Plan, relation: &Relation) -> Result<Plan> {
        if !relation.key().is_empty() {
            if plan.is_stream && self.planner.edition != Edition::First {
                // Its stamps would make each row differ from the last.
                (plan.time, plan.identity) = (plan.own_time(), None);
                let items = plan.shown_items();
                plan = self.planner.project(plan, items);
            }
            plan = self.planner.upsert(plan, relation.key());
        }
        if let Some(name) = relation.property(property::TIMESTAMP) {
            plan.time = Some(EventTime::Column(event_time_column(&relation.fields, name)?));
        }
        self.planner.materialize(&mut plan);
        plan.lateness_ns = self.planner.patience.lateness_ns.or(plan.lateness_ns);
        plan.is_changelog = relation.kind == Kind::Changelog;
        if plan.is_changelog {
            plan.identity.take_if(|_| plan.is_stream);
            plan.is_stream = false;
            plan.time = plan.own_time();
        }
        Ok(plan)
    }

    /// The relation takes the query's key and event time, if it has none and those are among its columns.
    /// The allowed lateness goes with the event time.
    fn output(
        &mut self,
        query: Option<Plan>,
        relation: &mut Relation,
        has_inserts: bool,
    ) -> Result<Plan> {
        let mut needs_upsert = has_inserts || !relation.key().is_empty();
        let mut rows = None;
        if let Some(query) = query {
            let plan = self.planner.fit(query, relation, &relation.columns([])?)?;
            for (field, column) in relation.fields.iter_mut().zip(&plan.columns) {
                if !has_inserts && !field.is_key() && !column.field.is_nullable() {
                    *field = refit(field, field.name(), false);
                }
            }
            let can_be_key = |key: &&Vec<usize>| {
                plan.is_unique && key.iter().all(|&column| relation.fields[column].can_be_key())
            };
            if let Some(key) = plan
                .identity
                .as_ref()
                .filter(can_be_key)
                .filter(|_| relation.kind != Kind::Stream && relation.key().is_empty())
            {
                relation.set_key(key, true)?;
            }
            if let Some(column) = plan.time.and_then(EventTime::column) {
                relation
                    .properties
                    .entry(property::TIMESTAMP.into())
                    .or_insert(relation.fields[column].name().into());
                if let Some(lateness_ns) = plan.lateness_ns {
                    let lateness = Interval::of_nanos(lateness_ns).to_string();
                    relation.properties.entry(property::LATENESS.into()).or_insert(lateness);
                }
            }
            rows = Some(plan);
        }
        if self.spec.alters {
            *relation = self.kept(relation)?;
            let columns = relation.columns([])?;
            rows = rows.map(|plan| self.planner.fit(plan, relation, &columns)).transpose()?;
        }
        let inputs = Vec::from_iter(rows.map(|mut plan| self.planner.materialize(&mut plan)));
        needs_upsert &= !relation.key().is_empty();
        let union = self.planner.graph.union(&inputs, relation.fields.len());
        let mut rows = Plan::of_relation(union, relation, relation.fields.clone())?;
        if needs_upsert {
            rows = self.planner.upsert(rows, relation.key());
        }
        let step = self.planner.materialize(&mut rows);
        let patience = self.planner.patience;
        self.outputs.push(Output { relation: relation.clone(), union, step, patience });
        Ok(self.planner.stamped(Plan::of_relation(step, relation, relation.fields.clone())?))
    }

    fn insert(&mut self, insert: &'a Insert, at: Location) -> Result<()> {
        let (name, query) = insert_parts(insert)?;
        let reads = self.planner.reads.len();
        let output = self.outputs.iter().find(|output| is_named(name, &output.relation.name));
        self.planner.patience = output.map(|output| output.patience).unwrap_or_default();
        let query = self.planner.query(query)?;
        let relation = output
            .map_or_else(|| self.planner.get(name, false), |output| Ok(output.relation.clone()))?;
        self.flows.push(Flow {
            target: (relation.name.clone(), false),
            reads: self.planner.reads[reads..].into(),
            at,
        });
        let Some(output) = output else {
            lineage::check(&self.flows)?;
            relation.check_own("write to")?;
            fail!(
                "cannot write to {} {}: it belongs to partition sql, and an application writes only the relations that it creates",
                relation.kind,
                relation.name
            );
        };
        let union = output.union;
        let query = self.rows_for(query, &relation)?;
        let mut plan = self.planner.fit(query, &relation, &relation.columns(&insert.columns)?)?;
        let step = self.planner.materialize(&mut plan);
        self.planner.graph.unite(union, step);
        Ok(())
    }

    fn finish(self, checkpoint_rows: u64) -> Result<Compiled> {
        let Self { planner, spec, outputs, flows } = self;
        let downstream = lineage::check(&flows)?;
        let is_output = |name: &str| outputs.iter().any(|output| output.relation.name == name);
        flows.iter().try_for_each(|flow| flow.check_reads(is_output))?;
        let mut used = std::mem::take(&mut planner.reads);
        used.retain(|read| {
            !read.is_virtual
                && (read.relation.kind == Kind::Type
                    || !read.relation.shards.is_empty()
                    || !is_output(&read.relation.name))
        });

        let mut outputs: Vec<_> =
            outputs.into_iter().map(|output| (output.relation, output.step)).collect();
        for (relation, _) in &mut outputs {
            let upstream = downstream.get(&(relation.name.clone(), false)).into_iter().flatten();
            relation.properties.extend(
                upstream
                    .map(|table| (format!("{}{table}", property::DOWNSTREAM_OF), String::new())),
            );
            relation
                .properties
                .entry(property::APPLICATION.into())
                .or_insert(spec.name.value.clone());
        }
        let mut graph = std::mem::take(&mut planner.graph);
        graph.prepare(outputs.iter_mut().map(|(_, step)| step));
        let scans =
            planner.leaves.drain(..).filter(|leaf| graph.leaves().contains(&leaf.step)).filter_map(
                |leaf| match leaf.rows {
                    LeafRows::Scan(mut scan) => {
                        scan.want(graph.wanted(leaf.step));
                        Some((leaf.step, *scan))
                    }
                    LeafRows::Values(_) => None,
                },
            );
        Ok(Compiled {
            scans: scans.collect(),
            graph,
            outputs,
            declared: std::mem::take(&mut planner.declared),
            used: used.into_iter().map(|read| read.relation).collect(),
            closures: std::mem::take(&mut planner.closures),
            checkpoint_rows,
            timing: Timing {
                lateness_ns: planner.longest_lateness_ns,
                idle_ns: planner.longest_idle_ns,
                created_ns: None,
            },
        })
    }
}
