use std::collections::HashMap;
use std::time::{Duration, Instant};

use deltabus::Bus;

use super::Job;
use super::definition::{Definition, Wanted};
use super::job::SURVEY_INTERVAL;
use super::report::report;
use super::watch::Watch;
use crate::{Error, Operators, Result};

/// How long an application that could not be had is left alone, the first time and at most.
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

/// What happens to an application that a [`Runner`] looks after.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Its job has started.
    Started(&'a str),
    /// It was stopped, restarted or dropped.
    Stopped(&'a str),
    /// It has just failed, and stays so until it is restarted.
    Failed(&'a Error),
    /// It is left alone: it had failed before, or needs an operator that this runner lacks.
    Skipped(&'a Error),
    /// It cannot run for now, as when another job has it. It is tried again and again.
    Delayed(&'a Error),
}

/// Runs every application of a bus on the thread that polls it, and follows their creation, stopping and
/// restarting. One that fails leaves the others alone.
#[derive(Debug)]
pub struct Runner {
    bus: Bus,
    operators: Operators,
    definitions: Watch,
    jobs: Vec<Job>,
    /// Those that are not to be tried again as they are defined now.
    given_up: Vec<Definition>,
    /// By partition.
    delayed: HashMap<String, Delay>,
    surveyed_at: Option<Instant>,
}

#[derive(Debug)]
struct Delay {
    since: Instant,
    next_try: Instant,
    tries: u64,
}

impl Runner {
    /// It starts no job until it is polled.
    pub fn new(bus: &Bus, operators: Operators) -> Result<Self> {
        let (bus, definitions) = (bus.clone(), Watch::attach(bus)?);
        Ok(Self {
            bus,
            operators,
            definitions,
            jobs: Vec::new(),
            given_up: Vec::new(),
            delayed: HashMap::new(),
            surveyed_at: None,
        })
    }

    /// Polls each job, and tells how many input blocks there were in all.
    pub fn poll(&mut self, mut tell: impl FnMut(Event<'_>)) -> Result<usize> {
        if self.surveyed_at.is_none_or(|at| at.elapsed() >= SURVEY_INTERVAL) {
            self.survey(&mut tell)?;
        }
        let mut count = 0;
        self.each_job(&mut tell, |job| job.poll().map(|blocks| count += blocks));
        Ok(count)
    }

    /// Whether every job has taken every block that is published. This makes system calls.
    pub fn is_caught_up(&mut self, mut tell: impl FnMut(Event<'_>)) -> Result<bool> {
        // A job that starts, or finds a new shard, may publish what an earlier one reads.
        self.each_job(&mut tell, |job| job.is_caught_up().map(drop));
        self.survey(&mut tell)?;
        let mut is_caught_up = true;
        self.each_job(&mut tell, |job| job.is_caught_up().map(|own| is_caught_up &= own));
        Ok(is_caught_up)
    }

    /// For how long the application that has been delayed the longest has been, if any is.
    pub fn longest_delay(&self) -> Option<Duration> {
        self.delayed.values().map(|delay| delay.since.elapsed()).max()
    }

    /// Closes every job, and gives the first error.
    pub fn close(self) -> Result<()> {
        self.jobs.into_iter().map(Job::close).fold(Ok(()), Result::and)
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
                Ok(()) => tell(Event::Stopped(&self.jobs.remove(index).definition().name)),
                Err(error) => {
                    let job = self.jobs.remove(index);
                    self.set_aside(job.definition().clone(), &error, false, tell);
                }
            }
        }
    }

    fn survey(&mut self, tell: &mut impl FnMut(Event<'_>)) -> Result<()> {
        let mut wanted = self.definitions.read()?;
        wanted.retain(|definition| definition.wanted == Wanted::Running);
        self.given_up.retain(|definition| wanted.contains(definition));
        self.delayed.retain(|partition, _| {
            wanted.iter().any(|definition| definition.partition == *partition)
        });
        for definition in wanted {
            let has_job = self.jobs.iter().any(|job| job.definition().name == definition.name);
            let is_resting = self
                .delayed
                .get(&definition.partition)
                .is_some_and(|delay| Instant::now() < delay.next_try);
            if has_job || is_resting || self.given_up.contains(&definition) {
                continue;
            }
            let had_failed = self.has_failed(&definition);
            match Job::open(&self.bus, &definition.name, &self.operators) {
                Ok(job) => {
                    tell(Event::Started(&definition.name));
                    self.delayed.remove(&definition.partition);
                    self.jobs.push(job);
                }
                Err(error) => self.set_aside(definition, &error, had_failed, tell),
            }
        }
        self.surveyed_at = Some(Instant::now());
        Ok(())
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
                tries: 0,
            });
            delay.next_try = now + delay.since.elapsed().clamp(FIRST_RETRY, LONGEST_RETRY);
            delay.tries += 1;
            // The first try can meet the statement that creates it, which still has its partition.
            if delay.tries == 2 {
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
