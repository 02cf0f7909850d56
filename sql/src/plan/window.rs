//! `TUMBLE`, `HOP` and `SESSION`.

use deltabus::{Field, Type};
use sqlparser::ast;

use super::literal::interval;
use super::{Column, Plan, Planner, Reach, Scope};
use crate::Result;
use crate::error::{error, fail};
use crate::operator::{EventTime, Hop, Operator, Session, Window};
use crate::syntax::split_mark;

/// The most windows of a `HOP` that one row is in.
const MAX_OVERLAP: i64 = 10_000;

/// The length that an argument gives after this word. The word may be left out if it `is_implied`.
fn length_after(word: &str, is_implied: bool, arg: &ast::Expr) -> Result<Option<i64>> {
    let (mark, length) = split_mark(arg);
    let length = interval(length).filter(|_| mark.map_or(is_implied, |mark| mark == word));
    match length.map(|length| length?.length_ns()).transpose()? {
        Some(0) => fail!("a window cannot be of no length"),
        length => Ok(length),
    }
}

/// What the arguments after a window's relation say.
pub(super) enum Windows<'a> {
    Hop { size_ns: i64, advance_ns: i64 },
    Session { gap_ns: i64, keys: Vec<&'a ast::Expr> },
}

impl<'a> Windows<'a> {
    /// `name` is in lower case. It gives `None` unless that is a window's.
    pub(super) fn of(name: &str, args: &[&'a ast::Expr]) -> Result<Option<Self>> {
        let form = match name {
            "tumble" => "TUMBLE(relation, SIZE n unit)",
            "hop" => "HOP(relation, SIZE n unit, ADVANCE BY n unit)",
            "session" => "SESSION(relation, GAP n unit [, PARTITION BY value, ...])",
            _ => return Ok(None),
        };
        let windows = match (name, args) {
            ("tumble", [_, size]) => length_after("SIZE", true, size)?
                .map(|size_ns| Self::Hop { size_ns, advance_ns: size_ns }),
            ("hop", [_, size, advance]) => {
                let lengths = length_after("SIZE", false, size)?
                    .zip(length_after("ADVANCE", false, advance)?);
                lengths.map(|(size_ns, advance_ns)| Self::Hop { size_ns, advance_ns })
            }
            ("session", [_, gap, keys @ ..])
                if keys.first().is_none_or(|key| split_mark(key).0 == Some("PARTITION")) =>
            {
                let keys = keys.iter().map(|key| split_mark(key).1).collect();
                length_after("GAP", true, gap)?.map(|gap_ns| Self::Session { gap_ns, keys })
            }
            _ => None,
        };
        windows.map(Some).ok_or_else(|| error!("a window is written {form}"))
    }
}

impl<'a> Planner<'a> {
    /// The plan's rows with `window_start` and `window_end`.
    pub(super) fn windows(&mut self, name: &str, plan: Plan, windows: Windows<'a>) -> Result<Plan> {
        let Some(time) = plan.time else {
            fail!(
                "{} needs an event time, and these rows have none; name a column with WITH ('timestamp' = 'column')",
                name.to_uppercase()
            );
        };
        match windows {
            Windows::Hop { size_ns, advance_ns } => {
                if !(1..=MAX_OVERLAP).contains(&(size_ns / advance_ns)) {
                    fail!("the SIZE of a HOP must be from 1 to {MAX_OVERLAP} times its ADVANCE");
                }
                let clock = self.clock([&plan; 2], [time; 2], 0);
                let hop = Hop::new(time, size_ns, advance_ns, clock);
                Ok(self.with_windows(plan, hop, Some(size_ns)))
            }
            Windows::Session { gap_ns, keys } => {
                if !plan.is_stream {
                    fail!("SESSION takes a stream, and these rows can change");
                }
                let keys = self.bind_all(keys, &mut Scope::new(&plan.columns))?;
                let keys = keys.into_iter().map(|key| key.expr).collect();
                let clock = self.clock([&plan; 2], [time; 2], gap_ns);
                // Sessions that start together need not end so, and only the end tells when one has closed.
                let mut plan =
                    self.with_windows(plan, Session::new(time, keys, gap_ns, clock), None);
                plan.identity.get_or_insert_default().splice(..0, time.column());
                plan.time = Some(EventTime::Column(plan.columns.len() - 1));
                let delay_ns = gap_ns.saturating_add(self.idle_ns([&plan; 2]));
                Ok(plan.delayed(delay_ns))
            }
        }
    }

    fn with_windows(
        &mut self,
        mut plan: Plan,
        operator: impl Operator + 'static,
        size_ns: Option<i64>,
    ) -> Plan {
        let input = self.materialize(&mut plan);
        let table = plan.columns.first().and_then(|column| column.table.clone());
        let bounds = [("window_start", size_ns), ("window_end", Some(0))];
        for column in &mut plan.columns {
            column.window = None;
            // The new window takes the names of any that the rows already have.
            if bounds.iter().any(|(name, _)| name.eq_ignore_ascii_case(column.field.name())) {
                column.reach = Reach::None;
            }
        }
        // A closed window keeps a table's row, which may then be in a later window too.
        plan.identity.iter_mut().for_each(|identity| identity.push(plan.columns.len()));
        for (name, to_end_ns) in bounds {
            plan.columns.push(Column {
                table: table.clone(),
                window: to_end_ns.map(|to_end_ns| Window { to_end_ns }),
                ..Column::new(Field::new(name, Type::Timestamp))
            });
        }
        let step = self.graph.operator(operator, &[input], plan.columns.len());
        Plan { step, is_changelog: false, leaf: None, lookups: Vec::new(), ..plan }
    }
}
