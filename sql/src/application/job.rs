use std::fmt;
use std::time::{Duration, Instant};

use deltabus::{Alarm, Bus, Waitable, Writer, WriterOptions};
use sqlparser::ast::Ident;

use super::run::Run;
use crate::database::Database;
use crate::definition::{Definition, DefinitionWatcher, REPEATED_TIME, fail_with};
use crate::error::fail;
use crate::plan::Planner;
use crate::syntax::Kind;
use crate::{Operators, Result};

/// The most blocks that one `poll` takes, so that its caller gets a turn under any load.
const POLL_LIMIT: usize = 256;
/// How often it looks at its definition, and for new shards.
pub(crate) const HOUSEKEEPING_INTERVAL: Duration = Duration::from_millis(100);

/// How often a job that has had no input looks after itself.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// Keeps one application's relations current, on the thread that polls it.
///
/// It is the writer of the application's partition, so there is one at a time. It never waits: pass it and the
/// count from each poll to [`Waiter::wait_after`](deltabus::Waiter::wait_after), on a thread that you may have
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
    /// None if a runner follows them, for all of its jobs.
    definitions: Option<DefinitionWatcher>,
    /// The running application and its partition's writer, until the job stops.
    work: Option<(Run, Writer)>,
    checked_at: Instant,
    maintained_at: Instant,
    has_had_input: bool,
}

impl Job {
    /// Takes the application of this name where its last job left it.
    ///
    /// # Errors
    /// If the application is missing, stopped or failed, needs a closure that `operators` lacks, or
    /// cannot be recovered. The error is [transient](crate::Error::is_transient) if another job has it.
    pub fn open(bus: &Bus, application: &str, operators: &Operators) -> Result<Self> {
        Self::open_with(bus, application, operators, &WriterOptions::default())
    }

    /// Opens a job as [`open`](Self::open) does, with options for the writer of its partition.
    ///
    /// # Errors
    /// As [`open`](Self::open).
    pub fn open_with(
        bus: &Bus,
        application: &str,
        operators: &Operators,
        options: &WriterOptions,
    ) -> Result<Self> {
        let mut definitions = DefinitionWatcher::attach(bus)?;
        let definition =
            Definition::among(definitions.read()?, Kind::Application, &Ident::new(application))?;
        let job = Self::start(bus, &mut definitions, definition, operators, options)?;
        Ok(Self { definitions: Some(definitions), ..job })
    }

    /// Opens a job that runs until its caller closes it.
    pub(crate) fn start(
        bus: &Bus,
        definitions: &mut DefinitionWatcher,
        definition: Definition,
        operators: &Operators,
        options: &WriterOptions,
    ) -> Result<Self> {
        let closures = &definition.program()?.closures;
        if let Some(closure) = closures.iter().find(|closure| operators.find(closure).is_none()) {
            fail!(
                "{definition} uses the operator {closure}, so it runs only in a program that has that"
            );
        }
        // An output has its input's commit time, which that partition's writer has vouched for.
        let mut writer = definitions.claim(&definition, &options.clone().simulated_time())?;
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
        match compiled.and_then(|compiled| Run::open(bus, &mut writer, &definition, compiled)) {
            Ok(mut run) => {
                run.is_followed = definition.is_followed(definitions.current()?);
                let position = writer.position();
                tracing::info!(partition = position.partition(), %position, "{definition} is running");
                Ok(Self {
                    definition,
                    definitions: None,
                    work: Some((run, writer)),
                    checked_at: Instant::now(),
                    maintained_at: Instant::now(),
                    has_had_input: true,
                })
            }
            Err(error) => Err(fail_with(&definition, writer, error)),
        }
    }

    /// Takes the input blocks that are there and ends the waits that are due, up to 256, and tells how many there were. Ten times a
    /// second it also makes system calls, to see whether it is to stop.
    ///
    /// # Errors
    /// If a block cannot be read, computed or written, and the job has then stopped. Unless the error
    /// is [transient](crate::Error::is_transient), the application stays failed until it is restarted.
    pub fn poll(&mut self) -> Result<usize> {
        let count = self.attempt(|run, writer| {
            let mut count = 0;
            while count < POLL_LIMIT && run.step(writer)? {
                count += 1;
            }
            if count > 0 {
                run.tell_progress(writer)?;
            }
            Ok(count)
        })?;
        self.has_had_input |= count > 0;
        if self.checked_at.elapsed() >= HOUSEKEEPING_INTERVAL {
            self.housekeep(self.has_had_input || self.maintained_at.elapsed() >= IDLE_INTERVAL)?;
        }
        Ok(count)
    }

    /// Whether it has taken every block that is published, in every shard, but for those that wait for an application
    /// upstream to catch up. This makes system calls.
    ///
    /// # Errors
    /// As [`poll`](Self::poll).
    pub fn is_caught_up(&mut self) -> Result<bool> {
        self.housekeep(true)?;
        Ok(!self.attempt(|run, _| run.has_work())?)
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
    ///
    /// # Errors
    /// If the checkpoint cannot be written or made durable.
    pub fn close(mut self) -> Result<()> {
        self.stop()
    }

    pub(crate) fn definition(&self) -> &Definition {
        &self.definition
    }

    /// Takes note of which applications there are now.
    pub(crate) fn follow(&mut self, all: &[Definition]) {
        self.work
            .iter_mut()
            .for_each(|(run, _)| run.is_followed = self.definition.is_followed(all));
    }

    pub(crate) fn inputs(&mut self) -> &mut [deltabus::Replica] {
        self.work.as_mut().map_or(&mut [], |(run, _)| run.watched())
    }

    pub(crate) fn stop(&mut self) -> Result<()> {
        let Some((run, mut writer)) = self.work.take() else { return Ok(()) };
        run.close(&mut writer)?;
        let position = writer.position();
        writer.close()?;
        tracing::info!(partition = position.partition(), %position, "{} has stopped", self.definition);
        Ok(())
    }

    fn housekeep(&mut self, maintains: bool) -> Result<()> {
        self.checked_at = Instant::now();
        if self.is_stopped() {
            return Ok(());
        }
        let mut watcher = self.definitions.take();
        let is_wanted = watcher.as_mut().map_or(Ok(true), |watcher| {
            let all = watcher.current()?;
            self.follow(all);
            Ok(all.contains(&self.definition))
        });
        self.definitions = watcher;
        match is_wanted {
            Ok(true) if maintains => {
                self.maintained_at = self.checked_at;
                self.has_had_input = false;
                self.attempt(Run::maintain)
            }
            Ok(true) => Ok(()),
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

/// A job has work when an input has a block, and ten times a second.
impl Waitable for Job {
    fn arm(&mut self, alarm: &mut Alarm) {
        self.inputs().arm(alarm);
        alarm.at(self.checked_at + HOUSEKEEPING_INTERVAL);
    }

    fn has_work(&mut self) -> bool {
        self.inputs().has_work() || self.checked_at.elapsed() >= HOUSEKEEPING_INTERVAL
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("application", &self.definition.name).finish_non_exhaustive()
    }
}
