//! Prints what several partitions give, in order of commit time.

use std::collections::HashSet;
use std::io::Write;
use std::time::{Duration, Instant};

use deltabus::{Bus, Timestamp, Wait, Waiter, WriterState};

use crate::failure::Result;
use crate::{output, signal};

/// How often a follower looks for new partitions and dead writers.
const SURVEY_INTERVAL: Duration = Duration::from_millis(100);

/// One partition's output.
pub(crate) trait Lane {
    /// Takes up to `blocks` more, at least one if there is any, and adds their text to `out`.
    /// It gives the commit time of the last.
    fn step(&mut self, blocks: u64, out: &mut Vec<u8>) -> Result<Option<Timestamp>>;
    /// All the text that it has given is out.
    fn printed(&self) -> Result {
        Ok(())
    }
    /// The number of the last block that was taken, and of the last that is published.
    fn taken(&self) -> u64;
    fn published(&self) -> Result<u64>;
    fn writer_state(&mut self) -> Result<WriterState>;
}

struct Open<L> {
    name: String,
    lane: L,
    /// The last block to take.
    end: u64,
    /// The last block that the lane was told is out.
    settled: u64,
    /// The text that is next in turn, and its time.
    text: Vec<u8>,
    time: Option<Timestamp>,
    writer_died: bool,
}

pub(crate) struct Merge<'a, L, F> {
    bus: &'a Bus,
    /// Opens a partition, unless it is of no interest yet. The flag tells whether it was there first.
    open: F,
    lanes: Vec<Open<L>>,
    first: HashSet<String>,
}

impl<'a, L: Lane, F: FnMut(&str, bool) -> Result<Option<L>>> Merge<'a, L, F> {
    pub(crate) fn new(bus: &'a Bus, open: F) -> Result<Self> {
        let mut merge =
            Self { bus, open, lanes: Vec::new(), first: bus.partitions()?.into_iter().collect() };
        merge.open_new_partitions()?;
        Ok(merge)
    }

    pub(crate) fn lanes(&mut self) -> impl Iterator<Item = &mut L> {
        self.lanes.iter_mut().map(|open| &mut open.lane)
    }

    /// Prints all that is published now.
    pub(crate) fn print_to_end(&mut self, out: &mut impl Write) -> Result {
        for open in &mut self.lanes {
            open.end = open.lane.published()?;
        }
        while !signal::received() && self.print_next(out)? {}
        self.settle(out)
    }

    /// Prints blocks as they come, until a signal.
    pub(crate) fn follow(&mut self, out: &mut impl Write) -> Result {
        let (mut waiter, mut surveyed) = (Waiter::new(Wait::Sleep), Instant::now());
        loop {
            self.lanes.iter_mut().for_each(|open| open.end = u64::MAX);
            // The signal is looked at first, so the last round has what was published before it.
            let last_round = signal::received();
            let mut printed = 0;
            while printed < 1 << 10 && self.print_next(out)? {
                printed += 1;
            }
            out.flush()?;
            if last_round {
                return self.settle(out);
            }
            if surveyed.elapsed() >= SURVEY_INTERVAL {
                self.settle(out)?;
                self.open_new_partitions()?;
                self.report_dead_writers()?;
                surveyed = Instant::now();
            }
            waiter.after(printed);
        }
    }

    /// Prints what has been taken, and tells the lanes that have moved since the last time.
    fn settle(&mut self, out: &mut impl Write) -> Result {
        self.lanes.iter_mut().for_each(|open| open.end = 0);
        while self.print_next(out)? {}
        out.flush()?;
        for open in self.lanes.iter_mut().filter(|open| open.settled != open.lane.taken()) {
            open.lane.printed()?;
            open.settled = open.lane.taken();
        }
        Ok(())
    }

    /// Prints the earliest text that any partition has ready.
    fn print_next(&mut self, out: &mut impl Write) -> Result<bool> {
        for open in self.lanes.iter_mut().filter(|open| open.time.is_none()) {
            if let blocks @ 1.. = open.end.saturating_sub(open.lane.taken()) {
                open.time = open.lane.step(blocks, &mut open.text)?;
            }
        }
        let ready = self.lanes.iter_mut().filter(|open| open.time.is_some());
        let Some(open) = ready.min_by_key(|open| open.time) else { return Ok(false) };
        out.write_all(&open.text)?;
        open.text.clear();
        open.time = None;
        Ok(true)
    }

    fn open_new_partitions(&mut self) -> Result {
        for name in self.bus.partitions()? {
            if self.lanes.iter().all(|open| open.name != name)
                && let Some(lane) = (self.open)(&name, self.first.contains(&name))?
            {
                self.lanes.push(Open {
                    name,
                    settled: lane.taken(),
                    lane,
                    end: 0,
                    text: Vec::new(),
                    time: None,
                    writer_died: false,
                });
            }
        }
        Ok(())
    }

    fn report_dead_writers(&mut self) -> Result {
        for open in &mut self.lanes {
            let died = open.lane.writer_state()? == WriterState::Dead;
            if died && !open.writer_died {
                output::note(format!(
                    "warning: the writer of {} has died; waiting for the next",
                    open.name
                ));
            }
            open.writer_died = died;
        }
        Ok(())
    }
}
