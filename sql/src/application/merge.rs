//! The order in which a job takes its inputs' blocks, and how far commit time has got while there are none.
//!
//! The earliest block by commit time goes first. It must not depend on which partition's blocks happen to be
//! there already, so a block waits for each partition that may still publish an earlier one:
//!
//! | a partition without a next block | is waited for |
//! | --- | --- |
//! | an application's | until its [progress](super::progress) is past the block |
//! | one that is being fed with times of the past | until it has been silent for a second |
//! | any other | not at all, since its next block will have a later time from the clock |

use std::collections::HashMap;
use std::time::{Duration, Instant};

use deltabus::{Bus, Reader, ReaderOptions, Replica, Start, Timestamp, WriterState};

use super::inputs::{HISTORICAL_NS, Inputs};
use super::progress::{Progress, Root};
use crate::Result;

/// How long a partition with such times may pause before the others go on without it.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How often it asks silent roots for their writers, and how far it stays behind a live one's time.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// What a job can do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// Take this input's block.
    Block(usize),
    /// End the waits that are due at this time.
    Due(i64),
    /// Nothing until this input has moved on, or a pause has ended.
    Await(usize),
    Nothing,
}

/// The longest allowed lateness and idle time among an application's operators, and when it was created.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timing {
    pub(crate) lateness_ns: i64,
    pub(crate) idle_ns: i64,
    pub(crate) created_ns: Option<i64>,
}

pub(super) struct Merge {
    bus: Bus,
    timing: Timing,
    /// The time of each input's next block.
    next_ns: Vec<Option<i64>>,
    /// The commit time of the last block that was taken in its turn.
    reached_ns: Option<i64>,
    /// How far commit time has got since then, as the last look at the roots has shown.
    presumed_ns: Option<i64>,
    looked_at: Option<Instant>,
    roots: HashMap<String, Watched>,
    /// Whether it last waited for a root that is being fed, which ends by itself.
    pub(super) is_pausing: bool,
}

/// What is known of a root beyond its blocks.
struct Watched {
    /// Its last block that was taken, and when that was first noticed.
    block: u64,
    since: Instant,
    /// Whether nothing is to wait for it until it has another block.
    is_passed_over: bool,
    /// If it is no input: a reader of it, and a time of the clock by which it had published no block after `block`.
    reader: Option<Reader>,
    complete_ns: Option<i64>,
}

impl Watched {
    /// A reader of a root that is no input.
    fn reader(&mut self, bus: &Bus, root: &Root) -> Result<&mut Reader> {
        let attach = || {
            bus.reader(
                &root.partition,
                &ReaderOptions::default().name("progress").start(Start::Now),
            )
        };
        let reader = self.reader.take().map_or_else(attach, Ok)?;
        Ok(self.reader.insert(reader))
    }

    /// Whether it may yet get blocks before this time, because that is long past and a writer is at work on it.
    fn is_being_fed(
        &mut self,
        time_ns: i64,
        writer_state: impl FnOnce(&mut Self) -> Result<WriterState>,
    ) -> Result<bool> {
        if self.is_passed_over || time_ns >= now_ns() - HISTORICAL_NS {
            return Ok(false);
        }
        self.is_passed_over =
            self.since.elapsed() >= LONGEST_PAUSE || writer_state(self)? != WriterState::Live;
        Ok(!self.is_passed_over)
    }
}

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos() as i64
}

fn now_ns() -> i64 {
    Timestamp::now().as_nanos()
}

fn root_of(replica: &Replica) -> Root {
    let position = replica.position();
    Root {
        partition: position.partition().into(),
        block: position.block(),
        time_ns: replica.time().as_nanos(),
    }
}

impl Inputs {
    /// How far the job has got, unless an application upstream has not told.
    pub(super) fn progress(&mut self, due_ns: Option<i64>) -> Result<Option<Progress>> {
        let mut progress = Progress { roots: Vec::new(), due_ns };
        for input in 0..self.replicas.len() {
            if !self.traits[input].is_application {
                progress.add(root_of(&self.replicas[input]));
                continue;
            }
            let Some(upstream) = self.upstream(input)? else { return Ok(None) };
            upstream.roots.iter().for_each(|root| progress.add(root.clone()));
            progress.due_ns = progress.due_ns.into_iter().chain(upstream.due_ns).min();
        }
        Ok(Some(progress))
    }

    /// Whether all its blocks stem from one partition, so that their commit times never go back.
    fn has_one_root(&mut self) -> Result<bool> {
        match &self.traits[..] {
            [only] if !only.is_application => Ok(true),
            _ if self.traits.iter().filter(|traits| !traits.is_application).count() > 1 => {
                Ok(false)
            }
            _ => Ok(self.progress(None)?.is_some_and(|progress| progress.roots.len() == 1)),
        }
    }
}

impl Merge {
    pub(super) fn new(bus: &Bus, timing: Timing) -> Self {
        Self {
            bus: bus.clone(),
            timing,
            next_ns: Vec::new(),
            reached_ns: None,
            presumed_ns: None,
            looked_at: None,
            roots: HashMap::new(),
            is_pausing: false,
        }
    }

    /// `due_ns` is when the graph's first wait ends.
    #[inline]
    pub(super) fn next(&mut self, inputs: &mut Inputs, due_ns: Option<i64>) -> Result<Next> {
        match (&mut inputs.replicas[..], due_ns) {
            ([only], None) => Ok(only.next_time()?.map_or(Next::Nothing, |_| Next::Block(0))),
            _ => self.choose(inputs, due_ns),
        }
    }

    /// Takes note that a block of this time was taken.
    #[inline]
    pub(super) fn took(&mut self, inputs: &Inputs, input: usize, time: Timestamp) {
        // Such a table may have been read ahead of the events.
        let is_reference = inputs.traits[input].reference_since_ns.is_some();
        self.reached_ns = Some(time.as_nanos()).filter(|_| !is_reference);
        self.presumed_ns = None;
    }

    /// Has the next call of [`next`](Self::next) ask the roots again.
    pub(super) fn look_again(&mut self) {
        self.looked_at = None;
        self.roots.values_mut().for_each(|root| (root.reader, root.complete_ns) = (None, None));
    }

    /// How long after its time a wait ends, since blocks of several partitions can come out of order.
    pub(super) fn margin_ns(&self, inputs: &mut Inputs) -> Result<i64> {
        Ok(if inputs.has_one_root()? { 0 } else { self.timing.lateness_ns })
    }

    fn choose(&mut self, inputs: &mut Inputs, due_ns: Option<i64>) -> Result<Next> {
        let margin_ns = if due_ns.is_some() { self.margin_ns(inputs)? } else { 0 };
        let due_by = |time_ns: Option<i64>| {
            due_ns.filter(|due_ns| Some(due_ns.saturating_add(margin_ns)) <= time_ns)
        };
        if let Some(due_ns) = due_by(self.reached_ns) {
            return Ok(Next::Due(due_ns));
        }
        let (next, time_ns) = match self.earliest(inputs, |_, _| true)? {
            Some((input, None)) => return Ok(Next::Block(input)),
            Some((input, Some(time_ns))) => match due_by(Some(time_ns)) {
                Some(due_ns) => (Next::Due(due_ns), time_ns),
                None => (Next::Block(input), time_ns),
            },
            None => {
                self.roots.values_mut().for_each(|root| root.complete_ns = None);
                let Some(due_ns) = due_ns else { return Ok(Next::Nothing) };
                if Some(due_ns) > self.presume(inputs, margin_ns)? {
                    return Ok(Next::Nothing);
                }
                (Next::Due(due_ns), due_ns)
            }
        };
        self.is_pausing = false;
        for input in 0..self.next_ns.len() {
            if self.next_ns[input].is_none() && !self.is_past(inputs, input, time_ns)? {
                return Ok(Next::Await(input));
            }
        }
        Ok(next)
    }

    /// The input whose next block goes first, among those that `may_go_on`, and its time if it goes in its turn.
    pub(super) fn earliest(
        &mut self,
        inputs: &mut Inputs,
        may_go_on: impl Fn(usize, &Replica) -> bool,
    ) -> Result<Option<(usize, Option<i64>)>> {
        self.next_ns.clear();
        for (input, replica) in inputs.replicas.iter_mut().enumerate() {
            let next = if may_go_on(input, replica) { replica.next_time()? } else { None };
            self.next_ns.push(next.map(Timestamp::as_nanos));
        }
        // A block may have come to one input while the next was being asked.
        if self.next_ns.iter().any(Option::is_some) {
            for (input, next) in
                self.next_ns.iter_mut().enumerate().filter(|(_, next)| next.is_none())
            {
                let replica = &mut inputs.replicas[input];
                if may_go_on(input, replica) {
                    *next = replica.next_time()?.map(Timestamp::as_nanos);
                }
            }
        }
        let blocks =
            || self.next_ns.iter().enumerate().filter_map(|(input, next)| Some((input, (*next)?)));
        let first = blocks().min_by_key(|&(input, time_ns)| (time_ns, inputs.traits[input].rank));
        let Some((first, time_ns)) = first else { return Ok(None) };
        // Events that are older than a table would meet it empty, unless their job happened to run before they were fed.
        let traits = &inputs.traits;
        let ahead = blocks().find(|&(input, next_ns)| {
            let since_ns = traits[input].reference_since_ns;
            let is_all_older = traits[first].last_ns.is_some_and(|last| Some(last) < since_ns);
            traits[first].reference_since_ns.is_none()
                && Some(time_ns) < since_ns
                && self.timing.created_ns.is_some_and(|created| next_ns <= created || is_all_older)
        });
        Ok(Some(ahead.map_or((first, Some(time_ns)), |(input, _)| (input, None))))
    }

    fn watch(&mut self, partition: &str, block: u64) -> &mut Watched {
        if self.roots.get(partition).is_none_or(|root| root.block != block) {
            let reader = self.roots.remove(partition).and_then(|root| root.reader);
            let since = Instant::now();
            let root = Watched { block, since, is_passed_over: false, reader, complete_ns: None };
            self.roots.insert(partition.into(), root);
        }
        self.roots.get_mut(partition).expect("it was just added")
    }

    /// Whether an input that has no next block will publish none before this time.
    fn is_past(&mut self, inputs: &mut Inputs, input: usize, time_ns: i64) -> Result<bool> {
        if !inputs.traits[input].is_application {
            let replica = &mut inputs.replicas[input];
            let position = replica.position();
            return Ok(replica.time().as_nanos() >= time_ns || {
                let root = self.watch(position.partition(), position.block());
                self.is_pausing = root.is_being_fed(time_ns, |_| Ok(replica.writer_state()?))?;
                !self.is_pausing
            });
        }
        let Some(progress) = inputs.upstream(input)? else { return Ok(false) };
        if progress.due_ns.is_some_and(|due_ns| due_ns <= time_ns && due_ns <= now_ns()) {
            return Ok(false);
        }
        for root in progress.roots.iter().filter(|root| root.time_ns <= time_ns) {
            if !self.has_no_more(inputs, root, time_ns)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a root has published no block of this time or before, after the one that an application has taken.
    fn has_no_more(&mut self, inputs: &Inputs, root: &Root, time_ns: i64) -> Result<bool> {
        if let Some(input) = inputs.number_of(&root.partition) {
            let replica = &inputs.replicas[input];
            return Ok(match self.next_ns[input].filter(|&next_ns| next_ns <= time_ns) {
                Some(_) => {
                    root.block > replica.position().block() && root.block >= replica.published()?
                }
                None => root.block >= replica.position().block(),
            });
        }
        let bus = self.bus.clone();
        let watched = self.watch(&root.partition, root.block);
        if root.time_ns < time_ns
            && watched.is_being_fed(time_ns, |watched| {
                Ok(watched.reader(&bus, root)?.writer_state()?)
            })?
        {
            self.is_pausing = true;
            return Ok(false);
        }
        if Some(time_ns) > watched.complete_ns {
            let now_ns = now_ns();
            if root.block < watched.reader(&bus, root)?.published()? {
                return Ok(false);
            }
            watched.complete_ns = Some(now_ns);
        }
        Ok(true)
    }

    /// The commit time that every root has got to, although none has a block. It makes system calls now and then.
    fn presume(&mut self, inputs: &mut Inputs, margin_ns: i64) -> Result<Option<i64>> {
        if self.looked_at.is_some_and(|at| at.elapsed() < LOOK_INTERVAL) {
            return Ok(self.presumed_ns);
        }
        self.looked_at = Some(Instant::now());
        let now_ns = now_ns();
        let Some(progress) = inputs.progress(None)? else { return Ok(None) };
        let bus = self.bus.clone();
        let mut presumed_ns = now_ns;
        for root in &progress.roots {
            let state = match inputs.number_of(&root.partition) {
                Some(input) => inputs.replicas[input].writer_state()?,
                None => {
                    self.watch(&root.partition, root.block).reader(&bus, root)?.writer_state()?
                }
            };
            let silence_ns = nanos(self.watch(&root.partition, root.block).since.elapsed());
            let passed_ns = root.time_ns.saturating_add(silence_ns);
            presumed_ns = presumed_ns.min(match state {
                WriterState::Live if silence_ns >= self.timing.idle_ns => now_ns,
                WriterState::Live if passed_ns < now_ns - HISTORICAL_NS => root.time_ns,
                WriterState::Live => passed_ns - margin_ns.max(nanos(LOOK_INTERVAL)),
                _ => now_ns,
            });
        }
        // A writer may have published and closed just before it was asked for.
        if self.earliest(inputs, |_, _| true)?.is_none() {
            self.presumed_ns = Some(presumed_ns);
        }
        Ok(self.presumed_ns)
    }
}
