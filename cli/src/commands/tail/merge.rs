//! Prints the blocks of several partitions, in order of commit time.

use std::collections::HashSet;
use std::io::{self, Write};

use deltabus::{Block, Bus, Reader, Timestamp, Wait, Waiter, WriterState};

use crate::failure::Result;
use crate::signal;
use crate::survey::Survey;

struct Lane {
    name: String,
    reader: Reader,
    /// The last block to take.
    end: u64,
    /// The last block that is known to be out.
    settled: u64,
    /// The text that is next in turn, and its time.
    text: Vec<u8>,
    time: Option<Timestamp>,
}

pub(super) struct Merge<'a, O, P> {
    bus: &'a Bus,
    /// Opens a partition, unless it is of no interest. The flag tells whether it was there first.
    open: O,
    print: P,
    /// Whether the readers are named, and store how far their text is out.
    stores_positions: bool,
    lanes: Vec<Lane>,
    first: HashSet<String>,
}

impl<'a, O, P> Merge<'a, O, P>
where
    O: FnMut(&str, bool) -> Result<Option<Reader>>,
    P: FnMut(&mut Vec<u8>, Block<'_>) -> io::Result<()>,
{
    pub(super) fn new(bus: &'a Bus, stores_positions: bool, open: O, print: P) -> Result<Self> {
        let first = bus.partitions()?.into_iter().collect();
        let mut merge = Self { bus, open, print, stores_positions, lanes: Vec::new(), first };
        merge.open_new_partitions()?;
        Ok(merge)
    }

    /// Prints all that is published now.
    pub(super) fn print_to_end(&mut self, out: &mut impl Write) -> Result {
        for lane in &mut self.lanes {
            lane.end = lane.reader.published()?;
        }
        while !signal::received() && self.print_next(out)? {}
        self.settle(out)
    }

    /// Prints blocks as they come, until a signal.
    pub(super) fn follow(&mut self, out: &mut impl Write) -> Result {
        let (mut waiter, mut survey) = (Waiter::new(Wait::Sleep), Survey::new());
        loop {
            self.lanes.iter_mut().for_each(|lane| lane.end = u64::MAX);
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
            if survey.is_due() {
                self.settle(out)?;
                self.open_new_partitions()?;
                survey.report(self.dead_writers()?);
            }
            waiter.after(printed);
        }
    }

    /// Prints what has been taken, and stores the positions that have moved since the last time.
    fn settle(&mut self, out: &mut impl Write) -> Result {
        self.lanes.iter_mut().for_each(|lane| lane.end = 0);
        while self.print_next(out)? {}
        out.flush()?;
        for Lane { reader, settled, .. } in &mut self.lanes {
            let taken = reader.position().block();
            if std::mem::replace(settled, taken) != taken && self.stores_positions {
                reader.store_position()?;
            }
        }
        Ok(())
    }

    /// Prints the earliest text that any partition has ready.
    fn print_next(&mut self, out: &mut impl Write) -> Result<bool> {
        for lane in self.lanes.iter_mut().filter(|lane| lane.time.is_none()) {
            if lane.reader.position().block() < lane.end
                && let Some(block) = lane.reader.read()?
            {
                lane.time = Some(block.time());
                (self.print)(&mut lane.text, block)?;
            }
        }
        let ready = self.lanes.iter_mut().filter(|lane| lane.time.is_some());
        let Some(lane) = ready.min_by_key(|lane| lane.time) else { return Ok(false) };
        out.write_all(&lane.text)?;
        lane.text.clear();
        lane.time = None;
        Ok(true)
    }

    fn open_new_partitions(&mut self) -> Result {
        for name in self.bus.partitions()? {
            if self.lanes.iter().all(|lane| lane.name != name)
                && let Some(reader) = (self.open)(&name, self.first.contains(&name))?
            {
                let settled = reader.position().block();
                self.lanes.push(Lane {
                    name,
                    reader,
                    end: 0,
                    settled,
                    text: Vec::new(),
                    time: None,
                });
            }
        }
        Ok(())
    }

    fn dead_writers(&mut self) -> Result<Vec<&str>> {
        let mut dead = Vec::new();
        for Lane { name, reader, .. } in &mut self.lanes {
            dead.extend((reader.writer_state()? == WriterState::Dead).then_some(name.as_str()));
        }
        Ok(dead)
    }
}
