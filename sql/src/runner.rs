use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltabus::{Alarm, Bus, Position, Waitable, Worker, WriterOptions};

use crate::application::HOUSEKEEPING_INTERVAL;
use crate::connector::{Assignment, Runtime};
use crate::definition::{Definition, DefinitionWatcher, TargetState, report};
use crate::lifecycle::finish_dropping;
use crate::syntax::Kind;
use crate::{ConnectorRuntime, Error, Job, Operators, Result};

/// How long the runner waits before it tries a start again, the first time and at most.
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

/// What happens to an application, a source or a sink that a [`Runner`] looks after. A text is its kind
/// and its name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// An application, a source or a sink has started.
    Started(&'a str),
    /// An application, a source or a sink has ended, because it was stopped, restarted or dropped.
    Stopped(&'a str),
    /// Something has just failed, and stays so until it is restarted.
    Failed(&'a Error),
    /// Something is left alone: it had failed before, or needs an operator or a connector that this runner lacks.
    Skipped(&'a Error),
    /// Something cannot run for now, as when another runner has it or its server is down. The runner retries.
    Delayed(&'a Error),
}

/// Runs every application of a bus on the thread that polls it, and each source and sink on a thread of its
/// own. It follows their creation, stopping and restarting. One that fails leaves the others alone.
///
/// It never waits: pass it and the count from each poll to [`Waiter::wait_after`](deltabus::Waiter::wait_after).
///
/// ```
/// use deltabus_sql::{Operators, Runner, Session};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = deltabus::Bus::open(scratch.path())?;
///
/// let mut session = Session::new(&bus);
/// session.execute(
///     "CREATE STREAM fills (quantity BIGINT);
///      CREATE STREAM buys AS SELECT * FROM fills WHERE quantity > 0;
///      CREATE CHANGELOG bought AS SELECT sum(quantity) AS total FROM buys;
///      INSERT INTO fills VALUES (100), (-40), (20)",
/// )?;
/// let mut runner = Runner::new(&bus, Operators::default())?;
/// while !runner.is_caught_up(|event| println!("{event:?}"))? {
///     runner.poll(|event| println!("{event:?}"))?;
/// }
/// runner.close()?;
/// assert_eq!(session.execute("SELECT total FROM bought")?.rows(), [[120.into()]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Runner {
    bus: Bus,
    operators: Operators,
    definitions: DefinitionWatcher,
    jobs: Vec<Job>,
    connectors: Runtime,
    tasks: Vec<Task>,
    /// Whether the bus was replicated at the last look. A task goes by what held when it started.
    is_replicated: bool,
    /// How often the sources and sinks have been found caught up.
    rounds: u64,
    /// The definitions that are not to be tried again until they change.
    given_up: Vec<Definition>,
    /// What could not be started for now, by partition.
    delayed: HashMap<String, Delay>,
    checked_at: Option<Instant>,
    /// The position of the definitions, if all that they ask for is running or given up.
    settled_at: Option<Position>,
}

#[derive(Debug)]
struct Delay {
    since: Instant,
    next_try: Instant,
    is_reported: bool,
}

/// A source or a sink that is running.
#[derive(Debug)]
struct Task {
    assignment: Assignment,
    worker: Worker<Result<()>>,
    /// The message of the transient error that was last reported.
    reported: Option<String>,
}

impl Task {
    fn definition(&self) -> &Definition {
        &self.assignment.definition
    }

    /// Makes a request to catch up, and tells whether it has been met.
    fn has_caught_up(&self, request: u64) -> bool {
        let mut progress = self.assignment.progress();
        progress.requested = request;
        progress.met >= request
    }

    /// For how long transient errors have held the task up, if they do.
    fn delay(&self) -> Option<Duration> {
        self.assignment.progress().retrying.as_ref().map(|(_, lasted)| *lasted)
    }

    /// The transient error that holds the task up, unless that has been reported.
    fn new_error(&mut self) -> Option<Error> {
        let error = self.assignment.progress().retrying.clone().map(|(error, _)| error);
        let before = std::mem::replace(&mut self.reported, error.as_ref().map(Error::to_string));
        error.filter(|_| before != self.reported).map(|error| error.within(self.definition()))
    }
}

fn report_delay(definition: &Definition, error: &Error, on_event: &mut impl FnMut(Event<'_>)) {
    if !matches!(error.bus_error(), Some(deltabus::Error::Interrupted)) {
        tracing::warn!(partition = definition.partition, cause = %error, "{definition} is delayed");
    }
    on_event(Event::Delayed(error));
}

impl Runner {
    /// Makes a runner, which starts nothing until it is polled.
    ///
    /// # Errors
    /// If the partition `sql` cannot be read.
    pub fn new(bus: &Bus, operators: Operators) -> Result<Self> {
        Ok(Self {
            bus: bus.clone(),
            operators,
            definitions: DefinitionWatcher::attach(bus)?,
            jobs: Vec::new(),
            connectors: Runtime::default(),
            tasks: Vec::new(),
            is_replicated: false,
            rounds: 0,
            given_up: Vec::new(),
            delayed: HashMap::new(),
            checked_at: None,
            settled_at: None,
        })
    }

    /// Lets the runner run sources and sinks. Give it `deltabus_connect::connectors()`.
    pub fn with_connectors(self, connectors: impl ConnectorRuntime + 'static) -> Self {
        Self { connectors: Runtime(Some(Arc::new(connectors))), ..self }
    }

    /// Polls each job, and tells how many input blocks there were in all.
    ///
    /// # Errors
    /// If the definitions cannot be read. The failure of what it runs is an [`Event`], not an error.
    pub fn poll(&mut self, mut on_event: impl FnMut(Event<'_>)) -> Result<usize> {
        if self.is_housekeeping_due() {
            self.housekeep(&mut on_event)?;
        }
        let mut count = 0;
        self.each_job(&mut on_event, |job| job.poll().map(|blocks| count += blocks));
        Ok(count)
    }

    /// Whether every source has what the outside had when it started, every job has taken every block that
    /// is published, and every sink has sent them. What is [delayed](Self::longest_delay) does not count.
    /// This makes system calls.
    ///
    /// # Errors
    /// If the definitions cannot be read.
    pub fn is_caught_up(&mut self, mut on_event: impl FnMut(Event<'_>)) -> Result<bool> {
        // A job that starts, or finds a new shard, may publish what an earlier one reads.
        self.each_job(&mut on_event, |job| job.is_caught_up().map(drop));
        self.housekeep(&mut on_event)?;
        let mut is_caught_up = self.have_caught_up(Kind::Source);
        self.each_job(&mut on_event, |job| job.is_caught_up().map(|own| is_caught_up &= own));
        is_caught_up = is_caught_up && self.have_caught_up(Kind::Sink);
        self.rounds += u64::from(is_caught_up);
        Ok(is_caught_up)
    }

    fn have_caught_up(&self, kind: Kind) -> bool {
        let tasks = self.tasks.iter().filter(|task| task.definition().kind() == kind);
        // Each is asked, so that they answer at the same time.
        let is_behind =
            |task: &&Task| !task.has_caught_up(self.rounds + 1) && task.delay().is_none();
        tasks.filter(is_behind).count() == 0
    }

    /// The longest time for which anything has been [delayed](Event::Delayed) without a break, if anything is.
    pub fn longest_delay(&self) -> Option<Duration> {
        self.delayed
            .values()
            .map(|delay| delay.since.elapsed())
            .chain(self.tasks.iter().filter_map(Task::delay))
            .max()
    }

    /// Closes every job, source and sink.
    ///
    /// # Errors
    /// Gives the first error that any of them ends with. The others are closed all the same.
    pub fn close(self) -> Result<()> {
        self.tasks.iter().for_each(|task| task.worker.stop());
        self.jobs
            .into_iter()
            .map(Job::close)
            .chain(self.tasks.into_iter().map(|task| task.worker.join()))
            .fold(Ok(()), Result::and)
    }

    fn each_job(
        &mut self,
        on_event: &mut impl FnMut(Event<'_>),
        mut work: impl FnMut(&mut Job) -> Result<()>,
    ) {
        let mut index = 0;
        while let Some(job) = self.jobs.get_mut(index) {
            match work(job) {
                Ok(()) if !job.is_stopped() => index += 1,
                Ok(()) => {
                    on_event(Event::Stopped(&self.jobs.remove(index).definition().to_string()));
                }
                Err(error) => {
                    let job = self.jobs.remove(index);
                    self.handle_error(job.definition().clone(), &error, false, on_event);
                }
            }
        }
    }

    fn is_housekeeping_due(&self) -> bool {
        self.checked_at.is_none_or(|at| at.elapsed() >= HOUSEKEEPING_INTERVAL)
    }

    fn housekeep(&mut self, on_event: &mut impl FnMut(Event<'_>)) -> Result<()> {
        self.definitions.current()?;
        self.check_tasks(on_event);
        // A node that has lost the lead cannot follow while anything has its partitions, and its sinks would
        // fence the new leader's.
        if self.bus.is_clustered()? && self.bus.check_writable().is_err() {
            self.tasks.iter().for_each(|task| task.worker.stop());
            self.each_job(on_event, Job::stop);
            self.settled_at = None;
        }
        let is_replicated = self.bus.is_replicated()?;
        if std::mem::replace(&mut self.is_replicated, is_replicated) != is_replicated {
            self.tasks.iter().for_each(|task| task.worker.stop());
        }
        if self.settled_at != Some(self.definitions.position()) {
            self.follow_definitions(on_event)?;
        }
        self.checked_at = Some(Instant::now());
        Ok(())
    }

    /// Stops what is no longer wanted, and starts what is.
    fn follow_definitions(&mut self, on_event: &mut impl FnMut(Event<'_>)) -> Result<()> {
        // What has replaced another is delayed until that is gone, so this is tried again.
        if let Err(error) =
            finish_dropping(&self.bus, &self.connectors, self.definitions.current()?)
        {
            tracing::debug!(cause = %error, "a drop cannot be finished yet");
        }
        let mut wanted = self.definitions.read()?;
        let position = self.definitions.position();
        self.jobs.iter_mut().for_each(|job| job.follow(&wanted));
        wanted.retain(|definition| definition.target == TargetState::Running);
        let by_partition: HashMap<_, _> = wanted.iter().map(|one| (&one.partition, one)).collect();
        let is_wanted = |one: &Definition| by_partition.get(&one.partition) == Some(&one);
        self.given_up.retain(is_wanted);
        self.delayed.retain(|partition, _| by_partition.contains_key(partition));
        let unwanted = self.tasks.iter().filter(|task| !is_wanted(task.definition()));
        unwanted.for_each(|task| task.worker.stop());
        self.each_job(
            on_event,
            |job| if is_wanted(job.definition()) { Ok(()) } else { job.stop() },
        );

        let running =
            self.jobs.iter().map(Job::definition).chain(self.tasks.iter().map(Task::definition));
        let running: HashSet<_> = running.map(|definition| definition.partition.clone()).collect();
        // A source declares what a crash has left undeclared, and an application may read that.
        wanted.sort_by_key(|definition| definition.kind() != Kind::Source);
        for definition in wanted {
            let is_running = running.contains(&definition.partition);
            let delay = self.delayed.get(&definition.partition);
            let is_backing_off = delay.is_some_and(|delay| Instant::now() < delay.next_try);
            if is_running || is_backing_off || self.given_up.contains(&definition) {
                continue;
            }
            let had_failed = self.has_failed(&definition);
            match self.start(&definition) {
                Ok(()) => {
                    on_event(Event::Started(&definition.to_string()));
                    self.delayed.remove(&definition.partition);
                }
                Err(error) => self.handle_error(definition, &error, had_failed, on_event),
            }
        }
        self.settled_at = self.delayed.is_empty().then_some(position);
        Ok(())
    }

    fn start(&mut self, definition: &Definition) -> Result<()> {
        match definition.connector() {
            Some(config) => {
                let runtime = self.connectors.of(config)?;
                let (assignment, partition) = Assignment::claim(
                    &mut self.definitions,
                    definition,
                    config,
                    self.is_replicated,
                )?;
                let worker = runtime.start(&self.bus, assignment.clone(), partition)?;
                self.tasks.push(Task { assignment, worker, reported: None });
            }
            None => self.jobs.push(Job::start(
                &self.bus,
                &mut self.definitions,
                definition.clone(),
                &self.operators,
                &WriterOptions::default(),
            )?),
        }
        Ok(())
    }

    fn check_tasks(&mut self, on_event: &mut impl FnMut(Event<'_>)) {
        for task in &mut self.tasks {
            task.new_error().inspect(|error| report_delay(task.definition(), error, on_event));
        }
        let ended: Vec<_> = self.tasks.extract_if(.., |task| task.worker.is_finished()).collect();
        for Task { assignment, worker, .. } in ended {
            self.settled_at = None;
            match worker.join() {
                Ok(()) => on_event(Event::Stopped(&assignment.definition.to_string())),
                Err(error) => self.handle_error(assignment.definition, &error, false, on_event),
            }
        }
    }

    fn has_failed(&self, definition: &Definition) -> bool {
        report(&self.bus, definition).is_ok_and(|report| report.failure.is_some())
    }

    fn handle_error(
        &mut self,
        definition: Definition,
        error: &Error,
        had_failed: bool,
        on_event: &mut impl FnMut(Event<'_>),
    ) {
        self.settled_at = None;
        if error.is_transient() {
            let now = Instant::now();
            let delay = self.delayed.entry(definition.partition.clone()).or_insert(Delay {
                since: now,
                next_try: now,
                is_reported: false,
            });
            delay.next_try = now + delay.since.elapsed().clamp(FIRST_RETRY, LONGEST_RETRY);
            // The first try can meet the statement that creates it, which still has its partition.
            let is_taken = error.is_partition_taken();
            if (delay.since < now || !is_taken) && !std::mem::replace(&mut delay.is_reported, true)
            {
                report_delay(&definition, error, on_event);
            }
            return;
        }
        if !had_failed && self.has_failed(&definition) {
            on_event(Event::Failed(error));
        } else {
            tracing::warn!(partition = definition.partition, cause = %error, "{definition} is skipped");
            on_event(Event::Skipped(error));
        }
        self.delayed.remove(&definition.partition);
        self.given_up.push(definition);
    }
}

/// A runner has work when an application's input has a block, and ten times a second. Its jobs look after themselves
/// at those times, so that an idle one wakes no more often for a hundred than for one.
impl Waitable for Runner {
    fn arm(&mut self, alarm: &mut Alarm) {
        self.jobs.iter_mut().for_each(|job| job.inputs().arm(alarm));
        self.checked_at.into_iter().for_each(|at| alarm.at(at + HOUSEKEEPING_INTERVAL));
    }

    fn has_work(&mut self) -> bool {
        self.jobs.iter_mut().any(|job| job.inputs().has_work()) || self.is_housekeeping_due()
    }
}
