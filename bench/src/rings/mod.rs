//! Rings that carry messages of `WORDS` words from one thread to another, and lose none.
//!
//! Every sender publishes each message by itself. A receiver takes them in batches where its ring
//! offers that. Everyone waits by spinning.

#[cfg(feature = "aeron")]
mod aeron;
#[cfg(target_arch = "x86_64")]
mod bcast;
mod crossbeam;
mod disruptor;
#[cfg(feature = "iceoryx2")]
mod iceoryx2;
mod journal;
mod message;
mod photon;
mod ringfire;
mod rtrb;
mod throttle;

use std::any::Any;
use std::hint::spin_loop;
use std::rc::Rc;

use anyhow::Result;

use crate::method::{Contender, Stage, Trial};
use crate::report::Report;
pub use journal::open_archived;
pub use message::{Checker, message};

pub const OURS: &str = "deltabus";
/// Both of rtrb's layouts have names that start with this.
pub const RTRB: &str = "rtrb";

/// The most that a receiver takes before it frees room for the sender.
const BATCH: usize = 1_024;

pub trait Sender<const WORDS: usize> {
    /// Waits for room, then publishes. The first word rises from message to message.
    fn send(&mut self, message: &[u64; WORDS]) -> Result<()>;
}

pub trait Receiver<const WORDS: usize> {
    /// Gives `each` the messages that it takes, and counts them.
    fn receive(&mut self, each: impl FnMut(&[u64; WORDS])) -> Result<usize>;

    /// Called with each count, to pause if there was nothing.
    #[inline]
    fn wait(&mut self, received: usize) {
        if received == 0 {
            spin_loop();
        }
    }

    /// Receives, then waits.
    #[inline]
    fn poll(&mut self, each: impl FnMut(&[u64; WORDS])) -> Result<usize> {
        let received = self.receive(each)?;
        self.wait(received);
        Ok(received)
    }
}

/// Makes one end of a ring on the thread that will use it, since some cannot be moved.
type End<T> = Box<dyn FnOnce() -> Result<T> + Send>;

/// A new ring.
pub struct Ring<S, R> {
    pub sender: End<S>,
    pub receiver: End<R>,
    /// What must outlive both ends: a directory, or a driver.
    _support: Rc<dyn Any>,
}

impl<S: Send + 'static, R: Send + 'static> Ring<S, R> {
    fn of(sender: S, receiver: R, support: impl Any) -> Self {
        let sender = Box::new(|| Ok(sender));
        let receiver = Box::new(|| Ok(receiver));
        Self { sender, receiver, _support: Rc::new(support) }
    }
}

/// A message as a slot of a ring, aligned as an `A`.
#[derive(Clone, Copy)]
struct Slot<A, const WORDS: usize>([u64; WORDS], [A; 0]);

/// The alignment of slots that never share a cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line;

/// A trial that any ring can run.
pub trait Exercise<const WORDS: usize> {
    type Outcome;

    /// The memory that each ring gets.
    fn ring_bytes(&self) -> usize;

    fn run<S: Sender<WORDS>, R: Receiver<WORDS>>(
        &self,
        stage: &Stage,
        open: impl Fn() -> Result<Ring<S, R>>,
    ) -> Result<Trial<Self::Outcome>>;
}

/// Every ring, ours first. `PADDED` words and a stamp fill the cache lines that a message needs.
///
/// Whether slots are better aligned or packed depends on the exercise, so peers run both ways.
pub fn contenders<'a, const WORDS: usize, const PADDED: usize, E: Exercise<WORDS>>(
    stage: &'a Stage,
    exercise: &'a E,
) -> Vec<Contender<'a, E::Outcome>> {
    macro_rules! enter {
        ($name:expr, $open:expr) => {
            Contender::new($name, || exercise.run(stage, || $open(stage, exercise.ring_bytes())))
        };
    }
    vec![
        enter!(OURS, journal::open),
        enter!("rtrb, aligned", rtrb::open::<Line, WORDS>),
        enter!("rtrb, packed", rtrb::open::<u64, WORDS>),
        enter!("disruptor, aligned", disruptor::open::<Line, WORDS>),
        enter!("disruptor, packed", disruptor::open::<u64, WORDS>),
        enter!("crossbeam-channel", crossbeam::open::<WORDS>),
        enter!("ringfire", ringfire::open::<PADDED>),
        enter!("photon-ring, bounded", photon::open_bounded::<WORDS>),
        enter!("photon-ring, throttled", photon::open_throttled::<WORDS>),
        #[cfg(target_arch = "x86_64")]
        enter!("bcast, aligned, in batches", bcast::open::<PADDED, false>),
        #[cfg(target_arch = "x86_64")]
        enter!("bcast, aligned, in bulk", bcast::open::<PADDED, true>),
        #[cfg(target_arch = "x86_64")]
        enter!("bcast, packed, in batches", bcast::open::<WORDS, false>),
        #[cfg(target_arch = "x86_64")]
        enter!("bcast, packed, in bulk", bcast::open::<WORDS, true>),
        #[cfg(feature = "iceoryx2")]
        enter!("iceoryx2", iceoryx2::open::<WORDS>),
        #[cfg(feature = "aeron")]
        enter!("Aeron IPC", aeron::open),
    ]
}

/// Says which peers this build lacks.
pub fn note_absent_peers(report: &Report) {
    let peers = [
        ("bcast", cfg!(target_arch = "x86_64")),
        ("iceoryx2", cfg!(feature = "iceoryx2")),
        ("Aeron IPC", cfg!(feature = "aeron")),
    ];
    for (name, _) in peers.iter().filter(|(_, built)| !built) {
        report.note(&format!("{name} is not in this build, and is not compared."));
    }
}
