use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use deltabus::Bus;

use crate::connector::Runtime;
use crate::database::Database;
use crate::error::fail;
use crate::plan::Planner;
use crate::syntax::{Command, Parsed};
use crate::{ConnectorRuntime, Operators, Outcome, Result, Script, Statement, statement};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Transaction {
    /// Each statement is a block by itself.
    None,
    Open,
    /// A statement in it has failed, and all of it has been undone.
    Failed,
}

/// Runs statements on a bus.
///
/// It takes the partition `sql` when it first writes, and holds it until it is [released](Self::release).
/// Sessions in any process take turns so. Dropping one rolls back its transaction, if it has one.
///
/// ```
/// use deltabus_sql::Session;
/// # let scratch = tempfile::tempdir()?;
/// # let bus = deltabus::Bus::open(scratch.path())?;
///
/// let mut session = Session::new(&bus);
/// session.execute("CREATE TABLE limits (account INT PRIMARY KEY, amount BIGINT)")?;
/// assert_eq!(session.execute("INSERT INTO limits VALUES (7, 100), (8, 50)")?.changed(), Some(2));
/// session.execute("BEGIN; DELETE FROM limits WHERE account = 7; ROLLBACK")?;
/// assert_eq!(session.execute("SELECT sum(amount) FROM limits")?.rows(), [[150.into()]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Session {
    database: Database,
    operators: Operators,
    transaction: Transaction,
}

impl Session {
    /// A session that holds nothing yet.
    pub fn new(bus: &Bus) -> Self {
        Self {
            database: Database::new(bus),
            operators: Operators::default(),
            transaction: Transaction::None,
        }
    }

    /// Lets the session's queries use these closures.
    pub fn with_operators(self, operators: Operators) -> Self {
        Self { operators, ..self }
    }

    /// Lets the session create and drop sources and sinks. Give it `deltabus_connect::connectors()`.
    pub fn with_connectors(mut self, connectors: impl ConnectorRuntime + 'static) -> Self {
        self.database.connectors = Runtime(Some(Arc::new(connectors)));
        self
    }

    /// Has the session tell `wait_hook`, again and again, what it is waiting for and for how long it has. If that
    /// breaks, the statement fails. By default it waits for a minute.
    pub fn with_wait_hook(
        mut self,
        wait_hook: impl Fn(&str, Duration) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        self.database.wait_hook = Arc::new(wait_hook);
        self
    }

    /// Has a query ask `interrupt` whenever it has read a block or a thousand rows, and a commit
    /// while the ring is full. If that breaks, the statement fails.
    pub fn with_interrupt(
        mut self,
        interrupt: impl Fn() -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        self.database.interrupt = Arc::new(interrupt);
        self
    }

    /// Runs statements up to the first that fails, and gives the outcome of the last. Then it
    /// [releases](Self::release) the partition.
    ///
    /// # Errors
    /// Gives the error of the statement that fails, or else that of the release. Earlier statements stand.
    pub fn execute(&mut self, text: &str) -> Result<Outcome> {
        let outcome = self.run_script(text);
        let released = self.release();
        outcome.and_then(|outcome| released.map(|()| outcome))
    }

    /// Takes the text a piece at a time, so that it is not all held again as statements.
    fn run_script(&mut self, mut text: &str) -> Result<Outcome> {
        const PIECE_BYTES: usize = 16 << 10;
        let mut script = Script::default();
        let mut outcome = Outcome::default();
        while !text.is_empty() {
            let piece;
            (piece, text) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
            script.push(piece);
            if text.is_empty() {
                script.finish();
            }
            outcome = script.try_fold(outcome, |_, statement| self.run(&statement))?;
        }
        Ok(outcome)
    }

    /// Runs one statement, and keeps the partition for the next. What it writes is published when it
    /// returns, or with its transaction. If it fails, it changes nothing, and nor does its transaction.
    ///
    /// # Errors
    /// If the statement is wrong or refused, a wait is given up, or the bus cannot be read or written.
    pub fn run(&mut self, statement: &Statement) -> Result<Outcome> {
        let outcome = statement.parse().and_then(|parsed| {
            self.run_parsed(&parsed, statement).map_err(|error| error.at(parsed.at))
        });
        self.database.memory.kept = 0;
        let warnings = std::mem::take(&mut self.database.warnings);
        if outcome.is_err() {
            self.database.roll_back();
            if self.transaction == Transaction::Open {
                self.transaction = Transaction::Failed;
            }
        }
        outcome.map(|outcome| outcome.with_warnings(warnings))
    }

    fn run_parsed(&mut self, parsed: &Parsed, statement: &Statement) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        match (&parsed.command, self.transaction) {
            (Command::Commit | Command::Rollback, Transaction::None) => {
                fail!("there is no transaction to end; start one with BEGIN")
            }
            (Command::Rollback, _) => self.roll_back(),
            (Command::Commit, Transaction::Failed) => {
                self.roll_back();
                fail!("the transaction has been rolled back, because a statement in it failed");
            }
            (_, Transaction::Failed) => {
                fail!("a statement in this transaction has failed; end it with ROLLBACK")
            }
            (Command::Commit, _) => self.transaction = Transaction::None,
            (Command::Begin, Transaction::Open) => {
                fail!("a transaction is already open, and they do not nest")
            }
            (Command::Begin, _) => self.transaction = Transaction::Open,
            (Command::SetMemoryLimit(bytes), _) => self.database.memory.limit = *bytes,
            _ => {
                let planner = Planner::new(&mut self.database, &self.operators);
                outcome = statement::run(
                    planner,
                    parsed,
                    statement.text(),
                    self.transaction == Transaction::Open,
                )?;
            }
        }
        if self.transaction == Transaction::None {
            self.database.commit()?;
        }
        Ok(outcome)
    }

    /// Whether there has been a `BEGIN` without its `COMMIT` or `ROLLBACK`.
    pub fn is_in_transaction(&self) -> bool {
        self.transaction != Transaction::None
    }

    /// Undoes the open transaction as `ROLLBACK` does, except that there need be none.
    pub fn roll_back(&mut self) {
        self.database.roll_back();
        self.transaction = Transaction::None;
    }

    /// Makes what it has committed durable, and lets other sessions write. Inside a transaction that has
    /// written, it does nothing.
    ///
    /// # Errors
    /// If what was committed cannot be made durable.
    pub fn release(&mut self) -> Result<()> {
        self.database.release()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("bus", &self.database.bus.path()).finish_non_exhaustive()
    }
}
