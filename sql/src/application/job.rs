use std::fmt;
use std::time::{Duration, Instant};

use deltabus::{Bus, Writer, WriterOptions};
use sqlparser::ast::Ident;

use super::definition::{Definition, Wanted};
use super::ledger::{Ledger, REPEATED_TIME, Status};
use super::run::Run;
use super::watch::Watch;
use crate::database::Database;
use crate::error::{error, fail};
use crate::plan::Planner;
use crate::{Error, Operators, Result};

/// The most blocks that one `poll` takes, so that its caller gets a turn under any load.
const POLL_LIMIT: usize = 256;
/// How often it looks at its definition, and for new shards.
pub(super) const SURVEY_INTERVAL: Duration = Duration::from_millis(100);

/// Keeps one application's relations current, on the thread that polls it.
///
/// It is the writer of the application's partition, so there is one at a time. It never waits: pass the
/// count from each poll to a [`Waiter`](deltabus::Waiter), on a thread that you may have
/// [pinned](deltabus::cores::pin). Dropping it loses nothing, but the next one has more to replay.
///
/// ```
/// use deltabus_sql::{Job, Operators, Session};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = deltabus::Bus::open(scratch.path())?;
///
/// let mut session = Session::new(&bus);
/// session.execute(
///     "CREATE STREAM fills (account INT, quantity BIGINT);
///      CREATE CHANGELOG exposure AS SELECT account, sum(quantity) AS net FROM fills GROUP BY account;
///      INSERT INTO fills VALUES (7, 100), (7, -40)",
/// )?;
/// let mut job = Job::open(&bus, "exposure", &Operators::default())?;
/// while job.poll()? > 0 {}
/// assert_eq!(session.execute("SELECT net FROM exposure")?.rows(), [[60.into()]]);
/// job.close()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Job {
    definition: Definition,
    definitions: Watch,
    /// None once it has stopped.
    work: Option<(Run, Writer)>,
    surveyed_at: Instant,
}

impl Job {
    /// Takes the application of this name where its last job left it. It fails if the application is
    /// stopped or has failed, or another job has it.
    pub fn open(bus: &Bus, application: &str, operators: &Operators) -> Result<Self> {
        Self::open_with(bus, application, operators, &WriterOptions::default())
    }

    /// The same, with options for the writer of its partition.
    pub fn open_with(
        bus: &Bus,
        application: &str,
        operators: &Operators,
        options: &WriterOptions,
    ) -> Result<Self> {
        let mut definitions = Watch::attach(bus)?;
        let definition = Definition::among(definitions.read()?, &Ident::new(application))?;
        let name = &definition.name;
        if let Some(closure) =
            definition.closures.iter().find(|closure| operators.find(closure).is_none())
        {
            fail!(
                "application {name} uses the operator {closure}, so it runs only in a program that has that"
            );
        }
        let stopped = || error!("application {name} is stopped; use RESTART APPLICATION");
        if definition.wanted != Wanted::Running {
            return Err(stopped());
        }
        let mut writer = bus.writer_with(&definition.partition, options)?;
        // Whoever stops it stores that first, and then looks for a writer.
        if !definitions.read()?.contains(&definition) {
            return Err(stopped());
        }
        let ledger = Ledger::open(&mut writer)?;
        if let Some(cause) = ledger.status(&writer).failure_of(&definition) {
            fail!("application {name} has failed: {cause}; use RESTART APPLICATION, or drop it");
        }

        writer.set_time(REPEATED_TIME);
        let mut own = writer.begin();
        let compiled = definition
            .compile(&mut Planner::new(&mut Database::new(bus), operators))
            .and_then(|compiled| {
                compiled.outputs.iter().try_for_each(|(relation, _)| relation.declare(&mut own))?;
                own.block().depend_on(definitions.position());
                Ok(own.commit().map(|_| compiled)?)
            });
        let mut writer = own.end();
        match compiled.and_then(|compiled| Run::open(bus, &mut writer, ledger, compiled)) {
            Ok(run) => Ok(Self {
                definition,
                definitions,
                work: Some((run, writer)),
                surveyed_at: Instant::now(),
            }),
            Err(error) => Err(fail_with(&definition, writer, error)),
        }
    }

    /// Takes the input blocks that are there, up to 256, and tells how many there were. Ten times a
    /// second it also makes system calls, to see whether it is to stop.
    ///
    /// After an error it has stopped. If the data was at fault and not the host, the application has
    /// failed, and stays so until it is restarted.
    pub fn poll(&mut self) -> Result<usize> {
        let count = self.attempt(|run, writer| {
            let mut count = 0;
            while count < POLL_LIMIT && run.step(writer)? {
                count += 1;
            }
            Ok(count)
        })?;
        if self.surveyed_at.elapsed() >= SURVEY_INTERVAL {
            self.survey()?;
        }
        Ok(count)
    }

    /// Whether it has taken every block that is published, in every shard. This makes system calls.
    pub fn is_caught_up(&mut self) -> Result<bool> {
        self.survey()?;
        Ok(!self.attempt(|run, _| run.has_input())?)
    }

    /// Whether it has ended: by an error, or because its application was stopped, restarted or dropped.
    pub fn is_stopped(&self) -> bool {
        self.work.is_none()
    }

    /// How many groups, rows and versions its operators hold.
    pub fn state_size(&self) -> usize {
        self.work.as_ref().map_or(0, |(run, _)| run.remembered())
    }

    /// Takes a checkpoint, makes everything durable and gives up the partition.
    pub fn close(mut self) -> Result<()> {
        self.stop()
    }

    pub(super) fn definition(&self) -> &Definition {
        &self.definition
    }

    fn stop(&mut self) -> Result<()> {
        let Some((run, mut writer)) = self.work.take() else { return Ok(()) };
        run.close(&mut writer)?;
        Ok(writer.close()?)
    }

    fn survey(&mut self) -> Result<()> {
        self.surveyed_at = Instant::now();
        if self.is_stopped() {
            return Ok(());
        }
        match self.definitions.read() {
            Ok(all) if all.contains(&self.definition) => self.attempt(Run::tend),
            other => self.stop().and(other.map(drop)),
        }
    }

    #[inline]
    fn attempt<T: Default>(
        &mut self,
        work: impl FnOnce(&mut Run, &mut Writer) -> Result<T>,
    ) -> Result<T> {
        let Some((run, writer)) = &mut self.work else { return Ok(T::default()) };
        work(run, writer).map_err(|error| {
            let (_, writer) = self.work.take().expect("it was just used");
            fail_with(&self.definition, writer, error)
        })
    }
}

/// Stores a failure that would come again, and gives the error for the caller.
#[cold]
fn fail_with(definition: &Definition, mut writer: Writer, error: Error) -> Error {
    if error.is_transient() {
        return error.within(format!("application {}", definition.name));
    }
    writer.set_time(REPEATED_TIME);
    // If this cannot be stored, the next job meets the same failure and tries again.
    let _ = Ledger::open(&mut writer).and_then(|ledger| {
        let status = Status {
            failure: Some((definition.restarts, error.to_string())),
            ..ledger.status(&writer)
        };
        writer.try_block(|block| ledger.write_status(block, &status))
    });
    error.within(format!("application {} has failed", definition.name))
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("application", &self.definition.name).finish_non_exhaustive()
    }
}
