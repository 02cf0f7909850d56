//! From a query's syntax to a graph of operators.

mod coerce;
mod scope;
mod literal;
mod time;
mod data_type;
mod bind;
mod waiting;
mod from;
mod subquery;
mod query;
mod group;
mod over;
mod call;
mod select;
mod access;
mod asof;
mod join;
mod join_order;
mod window;
mod table_function;

use deltabus::{Field, Timestamp, Value};
use sqlparser::ast::{Cte, Ident, NamedWindowDefinition};

pub(crate) use self::coerce::Typed;
pub(crate) use self::from::{event_time_column, parse_lateness};
pub(crate) use self::query::check_query_clauses;
pub(crate) use self::scope::{Column, Item, Reach, Scope};
use crate::database::Database;
use crate::definition::Edition;
use crate::error::fail;
use crate::expr::Expr;
use crate::operator::{EventTime, Graph, Project, Step};
use crate::relation::{Relation, refit};
use crate::scan::Leaf;
use crate::syntax::{Kind, pick};
use crate::value::types::nullable;
use crate::{Operators, Result};

/// The most relations that one statement reads, counting a `WITH` query's each time that it is used.
const MAX_READS: usize = 2_000;
/// The most columns of a relation, a query or a join, and the most keys or aggregates of a query.
const MAX_COLUMNS: usize = 4_096;

/// Fails if there are too many columns. Without a bound, each `SELECT *, *` of a chain would double the work.
pub(crate) fn check_width(count: usize, what: &str) -> Result<()> {
    if count > MAX_COLUMNS {
        fail!("there are more than {MAX_COLUMNS} {what}");
    }
    Ok(())
}

/// The one side of a join whose columns `expr` reads, if there is one.
fn side_of(expr: &Expr, left_width: usize) -> Option<usize> {
    let mut reads = [false; 2];
    expr.columns(&mut |column| reads[usize::from(column >= left_width)] = true);
    (reads[0] != reads[1]).then_some(usize::from(reads[1]))
}

/// The rows that a part of a query gives, and what is known of them.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    step: Step,
    /// What is still to be done to the step's rows, so that the next operator can do it in its own pass.
    filter: Option<Expr>,
    projection: Option<Vec<Expr>>,
    pub(crate) columns: Vec<Column>,
    /// Whether its rows are events, which are never retracted.
    pub(crate) is_stream: bool,
    /// Whether it is a changelog by name, whose earlier rows a join can ask for.
    pub(crate) is_changelog: bool,
    pub(crate) time: Option<EventTime>,
    pub(crate) lateness_ns: Option<i64>,
    /// How far its own operators can put events out of order, which makes none of them late.
    disorder_ns: i64,
    /// For how long they can hold events back, which is no silence of the input.
    delay_ns: i64,
    /// The columns that tell its rows apart, if any do. Those of events put the ones of one time in order.
    pub(crate) identity: Option<Vec<usize>>,
    /// False if they do so only within a shard.
    pub(crate) is_unique: bool,
    /// The leaf that it is, if nothing else reads that.
    leaf: Option<usize>,
    /// Its joins of events to tables, while those may yet [follow](Planner::follow_tables) the tables.
    pub(crate) lookups: Vec<Step>,
    /// Its last operator of window functions, if nothing else reads that.
    pub(crate) ranked: Option<Step>,
}

impl Plan {
    pub(crate) fn new(step: Step, columns: Vec<Column>) -> Self {
        Self {
            step,
            filter: None,
            projection: None,
            columns,
            is_stream: false,
            is_changelog: false,
            time: None,
            lateness_ns: None,
            disorder_ns: 0,
            delay_ns: 0,
            identity: None,
            is_unique: false,
            leaf: None,
            lookups: Vec::new(),
            ranked: None,
        }
    }

    /// The indexes of the columns that `*` stands for.
    pub(crate) fn shown(&self) -> Vec<usize> {
        (0..self.columns.len()).filter(|&index| self.columns[index].reach == Reach::Any).collect()
    }

    pub(crate) fn shown_fields(&self) -> Vec<Field> {
        self.shown().into_iter().map(|index| self.columns[index].field.clone()).collect()
    }

    pub(crate) fn typed(&self, index: usize) -> Typed {
        self.columns[index].typed(index)
    }

    /// An item that passes a column on.
    pub(crate) fn item(&self, index: usize) -> Item {
        Item::new(self.columns[index].field.name(), self.typed(index))
    }

    pub(crate) fn shown_items(&self) -> Vec<Item> {
        self.shown().into_iter().map(|index| self.item(index)).collect()
    }
}

/// How long to wait for rows, as a statement or an application has set it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Patience {
    pub(crate) lateness_ns: Option<i64>,
    pub(crate) idle_ns: Option<i64>,
}

/// A relation that an application has defined so far.
pub(crate) struct Local {
    pub(crate) relation: Relation,
    pub(crate) is_virtual: bool,
    pub(crate) plan: Plan,
}

/// A relation or a named type that a statement has named.
#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub(crate) relation: Relation,
    pub(crate) is_virtual: bool,
    /// Whether it is the relation's delta stream that is read.
    pub(crate) is_delta: bool,
}

/// A query that `WITH` has named.
struct WithQuery<'a> {
    cte: &'a Cte,
    is_used: bool,
}

pub(crate) struct Planner<'a> {
    pub(crate) database: &'a mut Database,
    operators: &'a Operators,
    /// What `current_timestamp` is.
    now: Timestamp,
    /// Whether the statement writes, and so consumes the table streams that it reads.
    pub(crate) writes: bool,
    pub(crate) graph: Graph,
    pub(crate) leaves: Vec<Leaf>,
    pub(crate) reads: Vec<Read>,
    /// The closures that it has used.
    pub(crate) closures: Vec<String>,
    with: Vec<WithQuery<'a>>,
    /// Those of the `SELECT` at hand.
    named_windows: &'a [NamedWindowDefinition],
    read_count: usize,

    pub(crate) locals: Vec<Local>,
    /// What the application has declared so far for the partition `sql`.
    pub(crate) declared: Vec<Relation>,
    /// Where an application is planned again, the bus's relations as it first found them.
    pub(crate) frozen: Option<Vec<Relation>>,
    pub(crate) edition: Edition,
    /// What the statement sets, and what holds where neither it nor a source does.
    pub(crate) patience: Patience,
    pub(crate) default_patience: Patience,
    /// The longest that any operator so far has been given.
    pub(crate) longest_lateness_ns: i64,
    pub(crate) longest_idle_ns: i64,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(database: &'a mut Database, operators: &'a Operators) -> Self {
        Self {
            database,
            operators,
            now: Timestamp::now(),
            writes: false,
            graph: Graph::default(),
            leaves: Vec::new(),
            reads: Vec::new(),
            closures: Vec::new(),
            with: Vec::new(),
            named_windows: &[],
            read_count: 0,
            locals: Vec::new(),
            declared: Vec::new(),
            frozen: None,
            edition: Edition::Second,
            patience: Patience::default(),
            default_patience: Patience::default(),
            longest_lateness_ns: 0,
            longest_idle_ns: 0,
        }
    }

    /// A planner for syntax that does not live as long as the statement's.
    pub(crate) fn aside(&mut self) -> Planner<'_> {
        let mut planner = Planner::new(self.database, self.operators);
        planner.now = self.now;
        planner.graph.is_continuous = self.graph.is_continuous;
        planner
    }

    /// The relation or the named type that the bus has under this name, if any.
    pub(crate) fn find(&mut self, name: &Ident, is_type: bool) -> Result<Option<Relation>> {
        let known = self.frozen.as_ref().unwrap_or(&self.declared);
        let named = known.iter().filter(|relation| (relation.kind == Kind::Type) == is_type);
        match pick(name, named.map(|relation| (relation, relation.name.as_str())))? {
            None if self.frozen.is_none() => self.database.find(name, is_type),
            found => Ok(found.cloned()),
        }
    }

    pub(crate) fn get(&mut self, name: &Ident, is_type: bool) -> Result<Relation> {
        self.find(name, is_type)?.map_or_else(|| self.database.get(name, is_type), Ok)
    }

    fn note_read(&mut self, read: Read) -> Result<()> {
        self.reads.push(read);
        self.count_read()
    }

    fn count_read(&mut self) -> Result<()> {
        self.read_count += 1;
        if self.read_count > MAX_READS {
            fail!("the statement reads more than {MAX_READS} relations; split it");
        }
        Ok(())
    }

    fn check_is_one_off(&self, what: &str) -> Result<()> {
        if self.graph.is_continuous {
            fail!("{what} is not supported in a continuous query");
        }
        Ok(())
    }

    /// Tells the graph the names of the plan's step's columns, for the rows that an application skips.
    fn name_columns(&mut self, plan: &Plan) {
        if plan.projection.is_none() {
            self.graph.name_columns(
                plan.step,
                plan.columns.iter().map(|column| column.field.name().into()),
            );
        }
    }

    /// Does what is still to be done, and gives the step that has exactly the plan's rows.
    pub(crate) fn materialize(&mut self, plan: &mut Plan) -> Step {
        let all: Vec<_> = (0..self.graph.batch(plan.step).width()).map(Expr::column).collect();
        let filter = plan.filter.take();
        let projection = plan.projection.take().filter(|columns| *columns != all);
        if filter.is_some() || projection.is_some() {
            let project = Project { filter, columns: projection.unwrap_or(all) };
            plan.step = self.graph.operator(project, &[plan.step], plan.columns.len());
            plan.leaf = None;
        }
        plan.step
    }

    pub(crate) fn filter(&mut self, mut plan: Plan, mut conditions: Vec<Expr>) -> Plan {
        self.name_columns(&plan);
        if !conditions.is_empty() {
            conditions.iter().for_each(|condition| self.limit_ranks(&plan, condition));
            if plan.projection.is_some() {
                self.materialize(&mut plan);
            }
            conditions.splice(..0, plan.filter.take());
            plan.filter = Expr::all(conditions);
        }
        plan
    }

    /// Gives `items`, and after them, hidden, the plan's identity and event time.
    pub(crate) fn project(&mut self, plan: Plan, mut items: Vec<Item>) -> Plan {
        for &index in plan.identity.iter().flatten().chain(&plan.time.and_then(EventTime::column)) {
            if !items.iter().any(|item| item.value.expr.as_column() == Some(index)) {
                items.push(Item::hidden(plan.typed(index)));
            }
        }
        self.project_only(plan, items)
    }

    /// Gives `items` and nothing else.
    pub(crate) fn project_only(&mut self, mut plan: Plan, items: Vec<Item>) -> Plan {
        let passed: Vec<_> = items.iter().map(|item| item.value.expr.as_column()).collect();
        let moved = |index: usize| passed.iter().position(|&passed| passed == Some(index));
        let column = |(item, passed): (&Item, &Option<usize>)| {
            let passed = passed
                .map(|index| &plan.columns[index])
                .filter(|column| *column.field.kind() == item.value.kind);
            let own = || nullable(&item.name, item.value.kind.clone());
            Column {
                table: None,
                field: passed.map_or_else(own, |column| {
                    refit(&column.field, &item.name, column.field.is_nullable())
                }),
                reach: if item.is_hidden { Reach::None } else { Reach::Any },
                is_local: item.value.is_local,
                window: passed.and_then(|column| column.window),
                is_commit_time: passed.is_some_and(|column| column.is_commit_time),
            }
        };
        let columns = items.iter().zip(&passed).map(column).collect();
        // A choice among the columns of a projection is a projection too.
        let chosen = plan.projection.as_ref().and_then(|earlier| {
            passed.iter().map(|index| Some(earlier[(*index)?].clone())).collect()
        });
        if chosen.is_none() && plan.projection.is_some() {
            self.materialize(&mut plan);
        }
        self.name_columns(&plan);
        let time = plan.time.and_then(|time| {
            time.column().map_or(Some(time), |index| moved(index).map(EventTime::Column))
        });
        let identity =
            plan.identity.take().and_then(|identity| identity.into_iter().map(moved).collect());
        let projection =
            chosen.or_else(|| Some(items.into_iter().map(|item| item.value.expr).collect()));
        Plan { projection, columns, time, identity, is_changelog: false, leaf: None, ..plan }
    }

    /// Runs a one-off query, and gives every column of its rows.
    pub(crate) fn run(&mut self, mut plan: Plan) -> Result<Vec<Vec<Value>>> {
        let step = self.materialize(&mut plan);
        self.database.run(
            std::mem::take(&mut self.graph),
            std::mem::take(&mut self.leaves),
            step,
            self.writes,
        )
    }

    /// Drops a plan's hidden columns.
    pub(crate) fn finish(&mut self, plan: Plan) -> Plan {
        let items = plan.shown_items();
        self.project_only(plan, items)
    }
}
