//! A process that is started again whenever it ends, as a service manager would do.

use std::time::{Duration, Instant};

use desk::Result;
use desk::day::Day;
use desk::processes::Process;
use rustix::process::Signal;

/// What a process may fail with, since the faults bring it about.
const EXPECTED_FAILURES: [&str; 4] = [
    "this node is not the leader",
    "No space left on device",
    "rewound",
    "its last blocks were lost",
];
const REST_AFTER_FAILURE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Node,
    Feed,
    Manager,
    Runner,
    Client,
}

pub(crate) struct Part {
    pub(crate) name: String,
    pub(crate) role: Role,
    command: String,
    process: Option<Process>,
    /// It is neither started nor woken before this.
    away_until: Option<Instant>,
    /// Whether it has done its day's work.
    pub(crate) is_done: bool,
    /// Whether it is never killed.
    pub(crate) is_spared: bool,
}

impl Part {
    pub(crate) fn new(name: String, role: Role, command: String) -> Self {
        Self {
            name,
            role,
            command,
            process: None,
            away_until: None,
            is_done: false,
            is_spared: false,
        }
    }

    pub(crate) fn id(&self) -> Option<u32> {
        self.process.as_ref().map(Process::id)
    }

    /// Tells whether it was running.
    pub(crate) fn kill(&mut self) -> Result<bool> {
        self.reap()?;
        Ok(self.process.take().is_some())
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result {
        self.process.iter().try_for_each(|process| process.signal(signal))
    }

    /// Leaves it dead or paused for this long.
    pub(crate) fn keep_away(&mut self, time: Duration) {
        self.away_until = Some(Instant::now() + time);
    }

    /// Starts it or wakes it, if that is due.
    pub(crate) fn supervise(&mut self, day: &Day) -> Result {
        self.reap()?;
        if self.away_until.take_if(|until| *until <= Instant::now()).is_some() {
            self.signal(Signal::CONT)?;
        }
        if self.process.is_none() && self.away_until.is_none() && !self.is_done {
            self.process = Some(day.start(&self.name, &self.command)?);
        }
        Ok(())
    }

    /// Looks at why it has ended, if it has.
    fn reap(&mut self) -> Result {
        let Some(process) = &mut self.process else { return Ok(()) };
        let Some(status) = process.status()? else { return Ok(()) };
        let words = process.last_words()?;
        self.process = None;
        match status.code() {
            Some(0) => self.is_done = self.role != Role::Node,
            Some(1) if EXPECTED_FAILURES.iter().any(|cause| words.contains(cause)) => {
                self.away_until.get_or_insert(Instant::now() + REST_AFTER_FAILURE);
            }
            _ => return Err(format!("{} has ended with {status}: {words}", self.name).into()),
        }
        Ok(())
    }
}
