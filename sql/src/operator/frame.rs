//! Window functions over the rows of one partition, once those are in order.

use std::cmp::Ordering;
use std::collections::VecDeque;

use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::accumulator::Accumulator;
use super::{Batch, Call, Sign};
use crate::Result;
use crate::expr::Expr;
use crate::value::{Direction, Ranked, Tuple, is_null};

/// One end of a frame.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Bound {
    Unbounded,
    /// So many rows after the row.
    Rows(i64),
    /// The first or the last row that sorts as the row does.
    Peers,
    /// Where this value of the row would sort, among those of the only key.
    Value(Expr),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    /// `lag` or `lead`: the value of the row so many rows later, or else the default.
    Neighbour {
        value: Expr,
        rows: i64,
        default: Expr,
    },
    /// `first_value` or `last_value`: the value at the start or at the end of the frame.
    Edge {
        value: Expr,
        is_last: bool,
        frame: [Bound; 2],
    },
    Aggregate {
        call: Call,
        frame: [Bound; 2],
    },
}

/// What one `OVER` clause computes. Each function adds a column to the row.
pub(crate) struct Over {
    pub(crate) partition: Vec<Expr>,
    pub(crate) order: Vec<(Expr, Direction)>,
    /// The columns that order rows which sort alike, so that no result depends on the order that they came in.
    pub(crate) ties: Vec<usize>,
    pub(crate) functions: Vec<WindowFunction>,
}

impl WindowFunction {
    /// Calls `visit` with each expression over the row.
    pub(crate) fn each_expr(&mut self, visit: &mut dyn FnMut(&mut Expr)) {
        let frame = match self {
            Self::Neighbour { value, default, .. } => {
                return [value, default].into_iter().for_each(visit);
            }
            Self::Edge { value, frame, .. } => {
                visit(value);
                frame
            }
            Self::Aggregate { call, frame } => {
                call.filter
                    .iter_mut()
                    .chain(&mut call.second)
                    .chain([&mut call.value])
                    .for_each(&mut *visit);
                frame
            }
            _ => return,
        };
        for bound in frame {
            if let Bound::Value(expr) = bound {
                visit(expr);
            }
        }
    }
}

impl Over {
    pub(super) fn key_of(&self, row: &[Value]) -> Result<Tuple> {
        let values = self.partition.iter().map(|key| Ok(key.eval(row)?.into_owned()));
        values.collect::<Result<_>>().map(Tuple)
    }

    /// The row's sort keys, and then what breaks its ties.
    pub(super) fn rank_of(&self, row: &[Value]) -> Result<Vec<Ranked>> {
        let keys =
            self.order.iter().map(|(key, way)| Ok(Ranked(key.eval(row)?.into_owned(), *way)));
        let ties = self.ties.iter().map(|&tie| Ok(Ranked(row[tie].clone(), Direction::ASCENDING)));
        keys.chain(ties).collect()
    }

    /// Fails if any of its expressions does on the row.
    pub(super) fn check(&self, row: &[Value]) -> Result<()> {
        Expr::check_all(None, self.order.iter().map(|(key, _)| key).chain(&self.partition), row)?;
        self.functions.iter().try_for_each(|function| match function {
            WindowFunction::Neighbour { value, .. } | WindowFunction::Edge { value, .. } => {
                Expr::check_all(None, [value], row)
            }
            WindowFunction::Aggregate { call, .. } => {
                Expr::check_all(call.filter.as_ref(), call.exprs(), row)
            }
            _ => Ok(()),
        })
    }

    pub(super) fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        super::pass_through(wanted, wanted.len() - self.functions.len(), read);
        let keys = self.order.iter().map(|(key, _)| key).chain(&self.partition);
        keys.for_each(|key| key.columns(read));
        self.ties.iter().for_each(|&tie| read(tie));
        for mut function in self.functions.clone() {
            function.each_expr(&mut |expr| expr.columns(read));
        }
    }
}

/// The rows of a partition that its functions still need, and how far those have got. Rows are known by
/// their number in the partition.
// The order of the fields is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Frames {
    /// Each row, after its sort keys.
    rows: VecDeque<(Vec<Ranked>, Tuple)>,
    /// The number of the first of those, and of the first that has no results yet.
    first: usize,
    next: usize,
    /// The number of the first row that sorts as the last one with results does, and how many distinct keys there were.
    peers: usize,
    distinct: usize,
    /// One for each function.
    cursors: Vec<Cursor>,
}

/// A function's frame at the last row. Both of its ends only ever move on.
// The order of the fields is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    start: usize,
    end: usize,
    accumulator: Option<Accumulator>,
    /// The value at the start of a frame that is unbounded there, whose first row is not kept.
    first_value: Option<Tuple>,
}

impl Frames {
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    /// Adds a row that sorts before none of those that it has.
    pub(super) fn push(&mut self, over: &Over, mut rank: Vec<Ranked>, row: Tuple) {
        rank.truncate(over.order.len());
        self.rows.push_back((rank, row));
    }

    fn at(&self, number: usize) -> Option<&(Vec<Ranked>, Tuple)> {
        self.rows.get(number.checked_sub(self.first)?)
    }

    fn row(&self, number: usize) -> &[Value] {
        &self.rows[number - self.first].1
    }

    /// Gives `out` the next row with its results. It must have every row of that one's frames.
    pub(super) fn emit_next(&mut self, over: &Over, out: &mut Batch) -> Result<()> {
        let number = self.next;
        let keys = |number: usize| self.at(number).map(|(keys, _)| keys);
        if number == 0 || keys(number - 1) != keys(number) {
            self.peers = number;
            self.distinct += 1;
        }
        let mut cursors = std::mem::take(&mut self.cursors);
        cursors.resize_with(over.functions.len(), Cursor::default);
        let row = self.row(number);
        let results = &mut out.push_joined(Sign::Insert, row, &[])[row.len()..];
        for ((function, cursor), result) in over.functions.iter().zip(&mut cursors).zip(results) {
            self.compute(function, cursor, result)?;
        }
        self.cursors = cursors;
        self.next += 1;
        Ok(())
    }

    fn compute(
        &self,
        function: &WindowFunction,
        cursor: &mut Cursor,
        out: &mut Value,
    ) -> Result<()> {
        let count = |count: usize| Value::from(count as u64);
        match function {
            WindowFunction::RowNumber => *out = count(self.next + 1),
            WindowFunction::Rank => *out = count(self.peers + 1),
            WindowFunction::DenseRank => *out = count(self.distinct),
            WindowFunction::Neighbour { value, rows, default } => {
                match self.next.checked_add_signed(*rows as isize).and_then(|other| self.at(other))
                {
                    Some((_, other)) => value.eval_into(other, out)?,
                    None => default.eval_into(self.row(self.next), out)?,
                }
            }
            WindowFunction::Edge { value, is_last, frame } => {
                if self.next == 0 && frame[0] == Bound::Unbounded && !is_last {
                    let first = value.eval(self.row(0))?.into_owned();
                    cursor.first_value = Some(Tuple([first].into()));
                }
                [cursor.start, cursor.end] = self.frame(frame, cursor)?;
                match &cursor.first_value {
                    _ if cursor.start >= cursor.end => *out = Value::Null,
                    Some(first) => out.clone_from(&first[0]),
                    None => {
                        let edge = if *is_last { cursor.end - 1 } else { cursor.start };
                        value.eval_into(self.row(edge), out)?;
                    }
                }
            }
            WindowFunction::Aggregate { call, frame } => {
                let [start, end] = self.frame(frame, cursor)?;
                let slides = frame[0] != Bound::Unbounded;
                let accumulator = cursor.accumulator.get_or_insert_with(|| call.start(slides));
                for number in cursor.start..cursor.end.min(start) {
                    call.add(accumulator, Sign::Retract, self.row(number))?;
                }
                for number in cursor.end.max(start)..end {
                    call.add(accumulator, Sign::Insert, self.row(number))?;
                }
                call.result(accumulator, out)?;
                [cursor.start, cursor.end] = [start, end];
            }
        }
        Ok(())
    }

    /// The numbers of the first row in the next row's frame, and of the first after it.
    fn frame(&self, [start, end]: &[Bound; 2], cursor: &Cursor) -> Result<[usize; 2]> {
        Ok([self.bound(start, false, cursor.start)?, self.bound(end, true, cursor.end)?])
    }

    fn bound(&self, bound: &Bound, is_end: bool, from: usize) -> Result<usize> {
        let count = self.first + self.rows.len();
        let (own, row) = &self.rows[self.next - self.first];
        let computed;
        let limit = match bound {
            Bound::Unbounded => return Ok(if is_end { count } else { 0 }),
            Bound::Rows(rows) => {
                let past = self.next + usize::from(is_end);
                return Ok(past.saturating_add_signed(*rows as isize).min(count));
            }
            Bound::Value(value) if !is_null(&own[0].0) => {
                computed = [Ranked(value.eval(row)?.into_owned(), own[0].1)];
                &computed[..]
            }
            _ => own,
        };
        let is_past = |number: &usize| match self.rows[number - self.first].0[..].cmp(limit) {
            Ordering::Equal => !is_end,
            order => order.is_gt(),
        };
        Ok((from..count).find(is_past).unwrap_or(count))
    }

    /// Frees the rows that no later one's results depend on.
    pub(super) fn trim(&mut self, over: &Over) {
        let needs =
            over.functions.iter().zip(&self.cursors).map(|(function, cursor)| match function {
                WindowFunction::Neighbour { rows, .. } => {
                    self.next.saturating_add_signed(*rows as isize)
                }
                WindowFunction::Edge { frame, .. } | WindowFunction::Aggregate { frame, .. } => {
                    let last = cursor.end.saturating_sub(1);
                    if frame[0] == Bound::Unbounded { last } else { cursor.start.min(last) }
                }
                _ => self.next,
            });
        // The last row tells whether the next sorts alike.
        let needed = needs.fold(self.next.saturating_sub(1), usize::min).max(self.first);
        self.rows.drain(..needed - self.first);
        self.first = needed;
    }
}
