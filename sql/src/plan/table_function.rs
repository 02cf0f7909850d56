//! `TUMBLE`, and the operators that are closures.

use deltabus::{Field, Type};
use sqlparser::ast::{self, FunctionArg, ObjectName};

use super::bind::plain_arg;
use super::literal::interval;
use super::{Column, Plan, Planner, Reach};
use crate::error::fail;
use crate::operator::{Clock, EventTime, Tumble, Upsert, Window};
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
        let closure = self.operators.find(&name);
        let size = match (&args[..], closure) {
            ([_, size], _)
                if name == "tumble"
                    && let Some(size) = interval(size) =>
            {
                Some(size?.length_ns()?)
            }
            _ if name == "tumble" => fail!("a window is written TUMBLE(relation, SIZE n unit)"),
            ([_], Some(_)) => None,
            (_, Some(_)) => fail!("the operator {name} takes one relation"),
            _ => return Err(Error::unsupported(format!("the table function {name}"))),
        };
        let input = match args[0] {
            ast::Expr::Identifier(relation) => self.named(&vec![relation.clone()].into(), None)?,
            ast::Expr::CompoundIdentifier(path) => self.named(&path.clone().into(), None)?,
            ast::Expr::Subquery(query) => self.query(query)?,
            other => fail!("{name} takes a relation or a query in brackets, not {other}"),
        };
        let input = input.hinted(hints)?;
        let Some(closure) = closure.filter(|_| size.is_none()) else {
            return self.tumble(input, size.unwrap_or(0));
        };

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
        Ok(if key.is_empty() { plan } else { self.upsert(plan, key) }.called(&name))
    }

    /// Makes each of a plan's rows replace the last with the same `key`.
    pub(crate) fn upsert(&mut self, mut plan: Plan, key: Vec<usize>) -> Plan {
        let input = self.materialize(&mut plan);
        let step = self.graph.operator(Upsert::new(key.clone()), &[input], plan.columns.len());
        plan.columns.iter_mut().for_each(|column| column.window = None);
        let time = plan.time.filter(|time| time.column().is_some());
        let identity = Some(key);
        let lateness_ns = plan.lateness_ns;
        Plan { identity, is_unique: true, time, lateness_ns, ..Plan::new(step, plan.columns) }
    }

    fn tumble(&mut self, mut plan: Plan, size_ns: i64) -> Result<Plan> {
        let Some(time) = plan.time else {
            fail!(
                "TUMBLE needs an event time, and these rows have none; name a column with WITH ('timestamp' = 'column')"
            );
        };
        if size_ns == 0 {
            fail!("a window cannot be of no length");
        }
        let input = self.materialize(&mut plan);
        let clock = Clock::new([self.lateness_of(&plan); 2], [time; 2]);
        let table = plan.columns.first().and_then(|column| column.table.clone());
        for column in &mut plan.columns {
            column.window = None;
            // The new window takes the names of any that the rows already have.
            if ["window_start", "window_end"]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(column.field.name()))
            {
                column.reach = Reach::None;
            }
        }
        // A closed window keeps a table's row, which may then be in a later window too.
        plan.identity.iter_mut().for_each(|identity| identity.push(plan.columns.len()));
        for (name, to_end_ns) in [("window_start", size_ns), ("window_end", 0)] {
            let column = Column::new(Field::new(name, Type::Timestamp));
            plan.columns.push(Column {
                table: table.clone(),
                window: Some(Window { to_end_ns }),
                ..column
            });
        }
        let step =
            self.graph.operator(Tumble { time, size_ns, clock }, &[input], plan.columns.len());
        Ok(Plan { step, is_changelog: false, leaf: None, ..plan })
    }
}
