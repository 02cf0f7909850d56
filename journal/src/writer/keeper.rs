//! The thread that sees to it that a writer's bus and ring are still where others look for them, and that its node
//! still leads. While all that holds, it shows a [pulse](crate::WriterWatch).
//!
//! Anyone may remove a file in shared memory, and systemd does at logout. A file that has lost its name cannot
//! get it back, so the keeper replaces the ring by a copy, with the same line numbers:
//!
//! 1. It takes the lock of the [shared](Shared) ring and raises [`Alert::Ring`]. The writer stops at its next
//!    block, and waits for that lock.
//! 2. It copies the lines, the head, the gates and the slots, and gives the copy the name.
//! 3. It marks the old ring as superseded. Readers and the archiver go on in the copy.
//! 4. The writer copies what it has written since step 2, and goes on in the copy.
//!
//! A writer that was past the alert puts one more block in the old ring, and may then be idle for long. So the
//! keeper copies such lines too, until step 4. The lock keeps the copy to one producer at a time.

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use deltabus_support::worker::{Stop, Worker, lock, on_the_beat};

use super::claim::Claim;
use crate::archiver::shared::{Alert, Shared};
use crate::archiver::syncer::ThreadHook;
use crate::changes;
use crate::error::{Context, Error, Result};
use crate::fence::Fence;
use crate::history::positions::published_in;
use crate::manifest::Epoch;
use crate::partition::Partition;
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::orphans::OrphanRing;
use crate::ring::producer::Producer;
use crate::ring::slot::WATCHING;

const LONGEST_REST: Duration = Duration::from_millis(600);
/// The rest after a replacement, which then doubles.
const SHORTEST_REST: Duration = Duration::from_micros(100);

#[derive(Debug)]
pub(super) struct Keeper {
    worker: Option<Worker>,
    work: Arc<Work>,
}

#[derive(Debug)]
struct Work {
    partition: Partition,
    epoch: Epoch,
    /// A copy's writer ignores the fence.
    is_copy: bool,
    shared: Arc<Shared>,
    /// The ring that the writer has, while that is superseded. It is locked after the shared one.
    left_behind: Mutex<Option<Ring>>,
    /// Why the last round failed.
    failure: Mutex<Option<Error>>,
}

impl Keeper {
    pub(super) fn start(
        claim: &Claim,
        epoch: Epoch,
        shared: &Arc<Shared>,
        hook: &ThreadHook,
    ) -> Result<Self> {
        let work = Arc::new(Work {
            partition: claim.partition.clone(),
            epoch,
            is_copy: claim.is_copy,
            shared: Arc::clone(shared),
            left_behind: Mutex::default(),
            failure: Mutex::default(),
        });
        shared.ring().show_pulse();
        let own = Arc::clone(&work);
        Ok(Self { worker: Some(hook.spawn("deltabus-keeper", move |stop| own.run(stop))?), work })
    }

    /// Why the writer's blocks might not be found after its death or would be dropped, if that is so.
    pub(super) fn failure(&self) -> Option<Error> {
        self.work.shared.has(Alert::Keeper).then(|| lock(&self.work.failure).clone())?
    }

    /// Moves the writer to the ring's copy, if it has been replaced.
    #[inline]
    pub(super) fn follow_ring(&self, producer: &mut Producer<Ring>) {
        if self.work.shared.has(Alert::Ring) {
            let ring = lock(&self.work.shared.ring);
            if let Some(old) = lock(&self.work.left_behind).take() {
                copy_new_lines(&old, &ring);
                producer.move_to(ring.clone());
            }
            self.work.shared.set(Alert::Ring, false);
        }
    }

    /// Waits for the thread to end. The ring is not replaced after that.
    pub(super) fn stop(&mut self) {
        self.worker = None;
    }
}

impl Work {
    fn run(&self, stop: &Stop) {
        if self.partition.directory().shared().has_reclaimed.set(()).is_ok() {
            // Another bus's disk may hang, so nothing waits for this. What fails now can be done later.
            let directory = self.partition.config().ring_directory.clone();
            let _ = Worker::spawn("reclaim", move |_| OrphanRing::reclaim_own(&directory))
                .map(Worker::detach);
        }
        let mut rest = LONGEST_REST;
        let until_the_beat = |period| {
            let now = Instant::now();
            on_the_beat(now + SHORTEST_REST, period) - now
        };
        while stop.sleep(until_the_beat(rest)) {
            let outcome = self.check_bus().and_then(|()| self.keep_ring());
            if outcome.is_ok() {
                self.shared.ring().show_pulse();
            }
            let is_replaced = matches!(outcome, Ok(true));
            rest = if is_replaced { SHORTEST_REST } else { LONGEST_REST.min(2 * rest) };
            let before = std::mem::replace(&mut *lock(&self.failure), outcome.clone().err());
            self.shared.set(Alert::Keeper, outcome.is_err());
            if let (None, Err(cause)) = (before, outcome) {
                let message = match cause {
                    Error::NotLeader { .. } => "the writer's node no longer leads",
                    _ => "the writer's ring or bus cannot be found",
                };
                self.log(&cause.to_string(), message);
            }
        }
    }

    fn check_bus(&self) -> Result<()> {
        self.partition.folder().check_anchor()?;
        let fence = (!self.is_copy).then(|| Fence(self.partition.directory()));
        fence.and_then(Fence::deposal).map_or(Ok(()), Err)
    }

    /// Tells whether it had to replace the ring.
    fn keep_ring(&self) -> Result<bool> {
        let ring = lock(&self.shared.ring);
        lock(&self.left_behind).iter().for_each(|written| copy_new_lines(written, &ring));
        let old = ring.clone();
        drop(ring);
        if old.has_its_name()? {
            return Ok(false);
        }
        let directory = &self.partition.config().ring_directory;
        if let Some(parent) = directory.parent().filter(|_| !directory.exists()) {
            fs::create_dir_all(parent).context("create", parent)?;
            self.partition.folder().at(directory).create()?;
        }
        let mut held = None;
        let copy =
            self.partition.create_ring(&self.epoch, size_of_val(old.lines()) as u64, |copy| {
                held = Some(lock(&self.shared.ring));
                self.shared.set(Alert::Ring, true);
                copy_ring(&old, copy);
            })?;
        let mut ring = held.expect("the copy has been filled");
        *ring = copy;
        copy_new_lines(lock(&self.left_behind).get_or_insert_with(|| old.clone()), &ring);
        old.supersede();
        drop(ring);
        changes::announce(self.partition.folder());
        self.log(&format!("{} was removed", old.path().display()), "replaced the ring");
        Ok(true)
    }

    fn log(&self, cause: &str, message: &str) {
        let block = published_in(&self.shared.ring(), &self.epoch);
        let position = self.partition.position(self.epoch.name.number, block);
        tracing::warn!(partition = %self.partition.name(), %position, cause, "{message}");
    }
}

/// Fills a ring that nobody else has yet. A gate or a slot that moves meanwhile only holds more than it need.
fn copy_ring(old: &Ring, copy: &Ring) {
    // The head is loaded first, so every line before it is copied whole.
    let head = old.head().load();
    for (gate, own) in old.gates().iter().zip(copy.gates()) {
        gate.held().into_iter().for_each(|line| own.hold(line));
    }
    (0..WATCHING.end).for_each(|slot| copy.slot(slot).copy_from(old.slot(slot)));
    if let (Some(old), Some(copy)) = (old.latencies(), copy.latencies()) {
        old.readers.iter().zip(&copy.readers).for_each(|(counts, own)| own.copy_from(counts));
    }
    old.lines().iter().zip(copy.lines()).for_each(|(line, own)| own.copy_from(line));
    copy.head().store(head);
    copy_new_lines(old, copy);
}

fn copy_new_lines(old: &Ring, copy: &Ring) {
    if old.has_passed_archiver() && !copy.has_passed_archiver() {
        copy.pass_archiver();
    }
    // As in `copy_ring`.
    let head = old.head().load();
    let lap = (copy.head().load().line..).take(old.lines().len());
    for line in lap.take_while(|&line| old.has_begun(line)) {
        copy.line(line).copy_from(old.line(line));
    }
    old.sample_lines().iter().zip(copy.sample_lines()).for_each(|(line, own)| own.copy_from(line));
    copy.head().store(head);
    copy.wake_readers();
}
