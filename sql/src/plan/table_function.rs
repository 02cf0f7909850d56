//! Functions in a `FROM` clause: windows, the tops of books, and the operators that are closures.

use deltabus::{ReaderOptions, Start, Type, Value};
use sqlparser::ast::{self, FunctionArg, ObjectName};

use super::bind::plain_arg;
use super::window::Windows;
use super::{Column, Plan, Planner};
use crate::error::fail;
use crate::operator::{EventTime, Upsert};
use crate::relation::OWN_PARTITION;
use crate::scan::{Reading, Scan};
use crate::tops::{Books, MAX_DEPTH};
use crate::value::types::nullable;
use crate::{Error, Result};

impl<'a> Planner<'a> {
    pub(super) fn table_function(
        &mut self,
        name: &ObjectName,
        args: &'a [FunctionArg],
        hints: &[ast::Expr],
    ) -> Result<Plan> {
        let name = name.to_string().to_lowercase();
        let args: Vec<_> = args.iter().map(plain_arg).collect::<Result<_>>()?;
        let Some(closure) = self.operators.find(&name).filter(|_| name != "tumble") else {
            if let Some(windows) = Windows::of(&name, &args)? {
                let input = self.argument(&name, args[0])?.hinted(hints)?;
                return self.windows(&name, input, windows);
            }
            return self.tops(&name, &args)?.called(&name).hinted(hints);
        };
        let [input] = args[..] else { fail!("the operator {name} takes one relation") };
        let input = self.argument(&name, input)?.hinted(hints)?;
        let items = input.shown_items();
        let fields = input.shown_fields();
        let mut input = self.project(input, items);
        let operator = closure.start(fields, input.time.unwrap_or(EventTime::Commit));
        let output = closure.output.fields();
        let from = self.materialize(&mut input);
        let step = self.graph.operator(operator, &[from], output.len());
        let plan = Plan {
            is_stream: true,
            time: Some(EventTime::Commit),
            ..Plan::new(step, output.iter().cloned().map(Column::new).collect())
        };
        let key: Vec<_> = (0..output.len()).filter(|&index| output[index].is_key()).collect();
        self.closures.push(closure.name.clone());
        Ok(if key.is_empty() { self.stamped(plan) } else { self.upsert(plan, key) }.called(&name))
    }

    fn argument(&mut self, function: &str, relation: &'a ast::Expr) -> Result<Plan> {
        match relation {
            ast::Expr::Identifier(name) => self.named(&vec![name.clone()].into(), None),
            ast::Expr::CompoundIdentifier(path) => self.named(&path.clone().into(), None),
            ast::Expr::Subquery(query) => self.query(query),
            other => fail!("{function} takes a relation or a query in brackets, not {other}"),
        }
    }

    /// `QUOTES` or `LEVELS`.
    fn tops(&mut self, name: &str, args: &[&'a ast::Expr]) -> Result<Plan> {
        let (table, reading) = match (name, args) {
            ("quotes", [ast::Expr::Identifier(table)]) => (table, Reading::Quotes),
            ("levels", [ast::Expr::Identifier(table), depth]) => {
                match self.constant(depth, &nullable("", Type::Int(8)))? {
                    Value::Int(depth) if (1..=MAX_DEPTH as i128).contains(&depth) => {
                        (table, Reading::Levels(depth as usize))
                    }
                    other => fail!("LEVELS gives from 1 to {MAX_DEPTH} levels, not {other}"),
                }
            }
            ("quotes" | "levels", _) => {
                fail!("the top of a book is written QUOTES(table) or LEVELS(table, n)")
            }
            _ => return Err(Error::unsupported(format!("the table function {name}"))),
        };
        let table = self.get(table, false)?;
        let partition = table.shards.first().map_or(OWN_PARTITION, |shard| &shard.partition);
        let options = ReaderOptions::default().name("sql").start(Start::Now);
        let mut reader = self.database.bus.reader(partition, &options)?;
        Books::of(&table.name, reader.table(&table.name), || reader.table(&table.name))?;
        self.scan(Scan::new(table, reading))
    }

    /// Makes each of a plan's rows replace the last with the same `key`.
    pub(crate) fn upsert(&mut self, mut plan: Plan, key: Vec<usize>) -> Plan {
        let input = self.materialize(&mut plan);
        let step = self.graph.operator(Upsert::new(key.clone()), &[input], plan.columns.len());
        plan.columns.iter_mut().for_each(|column| column.window = None);
        let time = plan.own_time();
        let identity = Some(key);
        let lateness_ns = plan.lateness_ns;
        Plan { identity, is_unique: true, time, lateness_ns, ..Plan::new(step, plan.columns) }
    }
}
