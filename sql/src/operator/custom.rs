//! Operators that are Rust closures.

use std::fmt;
use std::sync::Arc;

use deltabus::{Field, Schema, Timestamp, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Batch, EventTime, Operator, Sign, State, Turn};
use crate::Result;
use crate::error::fail;
use crate::value::cast::{Mode, cast};
use crate::value::is_null;

/// Closures that SQL can use as operators: `SELECT * FROM name(relation)`.
///
/// ```
/// use deltabus::{Field, Schema, Type};
/// use deltabus_sql::{Operators, Session};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = deltabus::Bus::open(scratch.path())?;
///
/// let output = Schema::new([Field::new("number", Type::Int(8))])?;
/// let operators = Operators::default().with("numbered", output, |count: &mut i64, _, out| {
///     *count += 1;
///     out.emit(&[(*count).into()])
/// });
/// let mut session = Session::new(&bus).with_operators(operators);
/// session.execute("CREATE STREAM ticks (price DECIMAL); INSERT INTO ticks VALUES (9.5), (9.6)")?;
/// assert_eq!(session.execute("SELECT max(number) FROM numbered(ticks)")?.rows(), [[2.into()]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Operators(Vec<ClosureDefinition>);

#[derive(Clone)]
pub(crate) struct ClosureDefinition {
    pub(crate) name: String,
    pub(crate) output: Schema,
    start: Arc<dyn Fn() -> Box<dyn Stateful> + Send + Sync>,
}

/// A row that comes to an operator.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    columns: &'a [Field],
    values: &'a [Value],
    sign: Sign,
    time: Option<Timestamp>,
}

/// Takes an operator's rows. All that one block gives rise to go out in one block.
#[derive(Debug)]
pub struct Output<'a> {
    fields: &'a [Field],
    batch: &'a mut Batch,
}

impl Operators {
    /// Adds one, which is called with its state and each row of its input.
    ///
    /// Its rows are events, unless `output` has a key: then each replaces the last with that key. The
    /// state starts as its default and is in every checkpoint. After a restart the closure sees the rows
    /// since the checkpoint again, so it must depend on nothing but those and its state.
    pub fn with<S>(
        mut self,
        name: &str,
        output: Schema,
        closure: impl Fn(&mut S, Input<'_>, &mut Output<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self
    where
        S: Default + Serialize + DeserializeOwned + Send + 'static,
    {
        let closure = Arc::new(closure);
        let start =
            Arc::new(move || Box::new((S::default(), Arc::clone(&closure))) as Box<dyn Stateful>);
        self.0.insert(0, ClosureDefinition { name: name.into(), output, start });
        self
    }

    pub(crate) fn find(&self, name: &str) -> Option<&ClosureDefinition> {
        self.0.iter().find(|definition| definition.name.eq_ignore_ascii_case(name))
    }
}

impl fmt::Debug for Operators {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|definition| &definition.name)).finish()
    }
}

impl<'a> Input<'a> {
    /// The value of each column.
    pub fn values(&self) -> &'a [Value] {
        self.values
    }

    /// The value of the column of this name, in any case.
    ///
    /// # Errors
    /// If the input has no such column.
    pub fn get(&self, column: &str) -> Result<&'a Value> {
        match self.columns.iter().position(|field| field.name().eq_ignore_ascii_case(column)) {
            Some(index) => Ok(&self.values[index]),
            None => fail!("its input has no column {column}"),
        }
    }

    /// Whether the row leaves a table. An update is a retraction and then the new row.
    pub fn is_retraction(&self) -> bool {
        self.sign == Sign::Retract
    }

    /// The row's event time, unless that is null.
    pub fn time(&self) -> Option<Timestamp> {
        self.time
    }
}

impl Output<'_> {
    /// Adds a row, with a value for each field.
    ///
    /// # Errors
    /// If the count of values is wrong, or one does not fit its field.
    pub fn emit(&mut self, row: &[Value]) -> Result<()> {
        if row.len() != self.fields.len() {
            fail!(
                "its output has {} fields, but {} values were given",
                self.fields.len(),
                row.len()
            );
        }
        let checked =
            |(value, field): (&Value, &Field)| match is_null(value) && !field.is_nullable() {
                true => fail!("its output {} cannot be null", field.name()),
                false => cast(value, field.kind(), field, Mode::Implicit),
            };
        let row: Vec<_> = row.iter().zip(self.fields).map(checked).collect::<Result<_>>()?;
        self.batch.push_row(Sign::Insert, &row);
        Ok(())
    }
}

trait Stateful: Send {
    fn call(&mut self, input: Input<'_>, output: &mut Output<'_>) -> Result<()>;
    fn state(&mut self) -> &mut dyn State;
}

impl<S, F> Stateful for (S, Arc<F>)
where
    S: State + Send,
    F: Fn(&mut S, Input<'_>, &mut Output<'_>) -> Result<()> + Send + Sync,
{
    fn call(&mut self, input: Input<'_>, output: &mut Output<'_>) -> Result<()> {
        self.1(&mut self.0, input, output)
    }

    fn state(&mut self) -> &mut dyn State {
        &mut self.0
    }
}

pub(crate) struct Custom {
    definition: ClosureDefinition,
    /// The first of its input's, which are those that the closure sees.
    columns: Vec<Field>,
    time: EventTime,
    closure: Box<dyn Stateful>,
}

impl ClosureDefinition {
    pub(crate) fn start(&self, columns: Vec<Field>, time: EventTime) -> Custom {
        Custom { definition: self.clone(), columns, time, closure: (self.start)() }
    }
}

impl Operator for Custom {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        let ClosureDefinition { name, output, .. } = &self.definition;
        let mut output = Output { fields: output.fields(), batch: out };
        for (sign, row) in turn.inputs[0].rows() {
            let time = self.time.of(row, turn)?.map(Timestamp::from_nanos);
            let input =
                Input { columns: &self.columns, values: &row[..self.columns.len()], sign, time };
            self.closure
                .call(input, &mut output)
                .map_err(|error| error.within(format!("operator {name}")))?;
        }
        Ok(())
    }

    fn reads(&self, _: &[bool], read: &mut dyn FnMut(usize)) {
        (0..self.columns.len()).chain(self.time.column()).for_each(read);
    }

    fn describe(&self) -> String {
        format!("operator {}", self.definition.name)
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(self.closure.state())
    }
}
