use std::collections::HashMap;
use std::time::{Duration, Instant};

use deltabus::{Bus, JournalError};

use crate::application::HOUSEKEEPING_INTERVAL;
use crate::definition::{Definition, Wanted, Watch, report};
use crate::link::Worker;
use crate::syntax::Kind;
use crate::{Connectors, Error, Job, Operators, Result};

/// How long what could not be had is left alone, the first time and at most.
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
    definitions: Watch,
    jobs: Vec<Job>,
    connectors: Connectors,
    workers: Vec<Worker>,
    /// How often the links have been found caught up.
    rounds: u64,
    /// The definitions that are not to be tried again until they change.
    given_up: Vec<Definition>,
    /// By partition.
    delayed: HashMap<String, Delay>,
    checked_at: Option<Instant>,
}

#[derive(Debug)]
struct Delay {
    since: Instant,
    next_try: Instant,
    is_told: bool,
}

impl Runner {
    /// Makes a runner, which starts nothing until it is polled.
    ///
    /// # Errors
    ///
    /// Fails if the partition `sql` cannot be read.
    pub fn new(bus: &Bus, operators: Operators) -> Result<Self> {
        Ok(Self {
            bus: bus.clone(),
            operators,
            definitions: Watch::attach(bus)?,
            jobs: Vec::new(),
            connectors: Connectors::default(),
            workers: Vec::new(),
            rounds: 0,
            given_up: Vec::new(),
            delayed: HashMap::new(),
            checked_at: None,
        })
    }

    /// Lets it run the sources and sinks that these connectors serve.
    pub fn with_connectors(self, connectors: Connectors) -> Self {
        Self { connectors, ..self }
    }

    /// Polls each job, and tells how many input blocks there were in all.
    ///
    /// # Errors
    ///
    /// Fails if the definitions cannot be read. The failure of what it runs is an [`Event`], not an error.
    pub fn poll(&mut self, mut tell: impl FnMut(Event<'_>)) -> Result<usize> {
        if self.checked_at.is_none_or(|at| at.elapsed() >= HOUSEKEEPING_INTERVAL) {
            self.housekeep(&mut tell)?;
        }
        let mut count = 0;
        self.each_job(&mut tell, |job| job.poll().map(|blocks| count += blocks));
        Ok(count)
    }

    /// Whether every source has what the outside had when it started, every job has taken every block that
    /// is published, and every sink has sent them. What is [delayed](Self::longest_delay) does not count.
    /// This makes system calls.
    ///
    /// # Errors
    ///
    /// Fails if the definitions cannot be read.
    pub fn is_caught_up(&mut self, mut tell: impl FnMut(Event<'_>)) -> Result<bool> {
        // A job that starts, or finds a new shard, may publish what an earlier one reads.
        self.each_job(&mut tell, |job| job.is_caught_up().map(drop));
        self.housekeep(&mut tell)?;
        let mut is_caught_up = self.have_caught_up(Kind::Source);
        self.each_job(&mut tell, |job| job.is_caught_up().map(|own| is_caught_up &= own));
        is_caught_up = is_caught_up && self.have_caught_up(Kind::Sink);
        self.rounds += u64::from(is_caught_up);
        Ok(is_caught_up)
    }

    fn have_caught_up(&self, kind: Kind) -> bool {
        let workers = self.workers.iter().filter(|worker| worker.definition().kind() == kind);
        // Each is asked, so that they answer at the same time.
        workers
            .filter(|worker| !worker.has_caught_up(self.rounds + 1) && worker.delay().is_none())
            .count()
            == 0
    }

    /// For how long what has been delayed the longest has been, if anything is.
    pub fn longest_delay(&self) -> Option<Duration> {
        self.delayed
            .values()
            .map(|delay| delay.since.elapsed())
            .chain(self.workers.iter().filter_map(Worker::delay))
            .max()
    }

    /// Closes every job and link.
    ///
    /// # Errors
    ///
    /// Gives the first error that any of them ends with. The others are closed all the same.
    pub fn close(mut self) -> Result<()> {
        self.workers.iter().for_each(Worker::ask_to_stop);
        self.jobs
            .into_iter()
            .map(Job::close)
            .chain(self.workers.iter_mut().map(Worker::join))
            .fold(Ok(()), Result::and)
    }

    fn each_job(
        &mut self,
        tell: &mut impl FnMut(Event<'_>),
        mut work: impl FnMut(&mut Job) -> Result<()>,
    ) {
        let mut index = 0;
        while let Some(job) = self.jobs.get_mut(index) {
            match work(job) {
                Ok(()) if !job.is_stopped() => index += 1,
                Ok(()) => tell(Event::Stopped(&self.jobs.remove(index).definition().to_string())),
                Err(error) => {
                    let job = self.jobs.remove(index);
                    self.set_aside(job.definition().clone(), &error, false, tell);
                }
            }
        }
    }

    fn housekeep(&mut self, tell: &mut impl FnMut(Event<'_>)) -> Result<()> {
        let mut wanted = self.definitions.read()?;
        wanted.retain(|definition| definition.wanted == Wanted::Running);
        self.given_up.retain(|definition| wanted.contains(definition));
        self.delayed.retain(|partition, _| {
            wanted.iter().any(|definition| definition.partition == *partition)
        });
        self.tend_workers(&wanted, tell);
        // A source declares what a crash has left undeclared, and an application may read that.
        wanted.sort_by_key(|definition| definition.kind() != Kind::Source);
        for definition in wanted {
            let mut running = self
                .jobs
                .iter()
                .map(Job::definition)
                .chain(self.workers.iter().map(Worker::definition));
            let is_running = running.any(|other| other.partition == definition.partition);
            let is_resting = self
                .delayed
                .get(&definition.partition)
                .is_some_and(|delay| Instant::now() < delay.next_try);
            if is_running || is_resting || self.given_up.contains(&definition) {
                continue;
            }
            let had_failed = self.has_failed(&definition);
            match self.start(&definition) {
                Ok(()) => {
                    tell(Event::Started(&definition.to_string()));
                    self.delayed.remove(&definition.partition);
                }
                Err(error) => self.set_aside(definition, &error, had_failed, tell),
            }
        }
        self.checked_at = Some(Instant::now());
        Ok(())
    }

    fn start(&mut self, definition: &Definition) -> Result<()> {
        match definition.link() {
            Some(link) => self.workers.push(Worker::start(
                &self.bus,
                &mut self.definitions,
                definition,
                link,
                &self.connectors,
            )?),
            None => self.jobs.push(Job::open(&self.bus, &definition.name, &self.operators)?),
        }
        Ok(())
    }

    fn tend_workers(&mut self, wanted: &[Definition], tell: &mut impl FnMut(Event<'_>)) {
        for worker in &mut self.workers {
            worker.news().iter().for_each(|error| tell(Event::Delayed(error)));
            if !wanted.contains(worker.definition()) {
                worker.ask_to_stop();
            }
        }
        for mut worker in
            self.workers.extract_if(.., |worker| worker.has_ended()).collect::<Vec<_>>()
        {
            match worker.join() {
                Ok(()) => tell(Event::Stopped(&worker.definition().to_string())),
                Err(error) => self.set_aside(worker.definition().clone(), &error, false, tell),
            }
        }
    }

    fn has_failed(&self, definition: &Definition) -> bool {
        report(&self.bus, definition).is_ok_and(|report| report.failure.is_some())
    }

    fn set_aside(
        &mut self,
        definition: Definition,
        error: &Error,
        had_failed: bool,
        tell: &mut impl FnMut(Event<'_>),
    ) {
        if error.is_transient() {
            let now = Instant::now();
            let delay = self.delayed.entry(definition.partition).or_insert(Delay {
                since: now,
                next_try: now,
                is_told: false,
            });
            delay.next_try = now + delay.since.elapsed().clamp(FIRST_RETRY, LONGEST_RETRY);
            // The first try can meet the statement that creates it, which still has its partition.
            let is_taken = matches!(
                error.bus_error(),
                Some(deltabus::Error::Journal(JournalError::WriterExists { .. }))
            );
            if (delay.since < now || !is_taken) && !std::mem::replace(&mut delay.is_told, true) {
                tell(Event::Delayed(error));
            }
            return;
        }
        let has_failed = !had_failed && self.has_failed(&definition);
        tell(if has_failed { Event::Failed(error) } else { Event::Skipped(error) });
        self.delayed.remove(&definition.partition);
        self.given_up.push(definition);
    }
}
