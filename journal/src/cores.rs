//! Which threads run on which cores.
//!
//! A new thread inherits the affinity of the one that spawned it, so a background thread started
//! by a pinned writer would compete with it for its core. Background threads therefore choose for
//! themselves: the cores that the process started with, less those of pinned threads.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use core_affinity::CoreId;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::error::{Error, Result};

/// The core of each thread that called [`pin`] and still lives.
static PINNED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

thread_local! {
    static PIN: Pin = const { Pin(Cell::new(None)) };
}

/// Notes the process's cores before `main` can pin its thread, by this crate or by another.
#[used]
#[allow(unsafe_code, reason = "only a constructor runs before the program's own pinning")]
// SAFETY: the loader calls each entry of `.init_array` as a C function that may ignore its
// arguments. This one makes a system call and allocates, and needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn note_cores() {
        available();
    }
    note_cores
};

/// The cores that the process was allowed when it started.
pub fn available() -> &'static [usize] {
    static CORES: OnceLock<Vec<usize>> = OnceLock::new();
    CORES.get_or_init(current)
}

/// The cores that the calling thread may run on.
pub fn current() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect()
}

/// Pins the calling thread to `core`, and keeps deltabus's background threads off it for as long
/// as the thread lives. The core may be an isolated one, outside [`available`].
pub fn pin(core: usize) -> Result<()> {
    // A number past the end of the kernel's set would panic there.
    if core >= CpuSet::MAX_CPU || !core_affinity::set_for_current(CoreId { id: core }) {
        return Err(unavailable(core));
    }
    PIN.with(|pin| pin.replace(Some(core)));
    Ok(())
}

/// Lets the calling thread run on any of the [`available`] cores, whatever it inherited.
pub fn unpin() -> Result<()> {
    confine(available())?;
    PIN.with(|pin| pin.replace(None));
    Ok(())
}

fn unavailable(core: usize) -> Error {
    Error::CoreUnavailable { core, available: available().to_vec() }
}

/// Keeps the calling thread to a set of cores, which `core_affinity` cannot do.
fn confine(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().filter(|&&core| core < CpuSet::MAX_CPU).for_each(|&core| set.set(core));
    // The kernel refuses only when it can give none of the cores, so see what it gave.
    let given = sched_setaffinity(None, &set).map(|()| current()).unwrap_or_default();
    cores.iter().find(|core| !given.contains(core)).map_or(Ok(()), |&core| Err(unavailable(core)))
}

fn pinned() -> MutexGuard<'static, Vec<usize>> {
    PINNED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread's entry in [`PINNED`].
struct Pin(Cell<Option<usize>>);

impl Pin {
    fn replace(&self, core: Option<usize>) {
        let (old, mut pinned) = (self.0.replace(core), pinned());
        if let Some(entry) = pinned.iter().position(|&core| Some(core) == old) {
            pinned.swap_remove(entry);
        }
        pinned.extend(core);
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.replace(None);
    }
}

/// Starts a thread on `cores`, or if there are none then away from pinned threads.
#[doc(hidden)]
pub fn spawn_background<T: Send + 'static>(
    name: &str,
    cores: &[usize],
    work: impl FnOnce(Background) -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let spawner = Some(current()).filter(|cores| cores != available()).unwrap_or_default();
    let mut place = Background { configured: cores.to_vec(), spawner, applied: Vec::new() };
    let (report, placed) = mpsc::channel();
    let thread = thread::Builder::new().name(name.into()).spawn(move || {
        let _ = report.send(place.try_settle());
        work(place)
    });
    let thread = thread.map_err(|cause| Error::Thread { cause: cause.into() })?;
    placed.recv().expect("the thread reports first").map(|()| thread)
}

/// Where one background thread belongs.
#[doc(hidden)]
#[derive(Debug)]
pub struct Background {
    configured: Vec<usize>,
    /// The cores of the thread that started it, if that one is pinned, by whatever means.
    spawner: Vec<usize>,
    applied: Vec<usize>,
}

impl Background {
    /// Moves the calling thread off the cores of threads that have been pinned since the last call.
    pub fn settle(&mut self) {
        let _ = self.try_settle();
    }

    fn try_settle(&mut self) -> Result<()> {
        let cores = match self.configured.as_slice() {
            [] => choose(available(), &self.spawner, &pinned()),
            configured => configured.to_vec(),
        };
        let outcome = if cores == self.applied { Ok(()) } else { confine(&cores) };
        self.applied = cores;
        // A cpuset may have shrunk since the start, which fails only what was asked for by name.
        if self.configured.is_empty() { Ok(()) } else { outcome }
    }
}

/// The cores of no pinned thread; failing that, those not of the spawner; failing that, all.
fn choose(available: &[usize], spawner: &[usize], pinned: &[usize]) -> Vec<usize> {
    let without = |cores: &[usize], taken: &[usize]| -> Vec<usize> {
        let rest: Vec<_> = cores.iter().copied().filter(|core| !taken.contains(core)).collect();
        if rest.is_empty() { cores.to_vec() } else { rest }
    };
    without(&without(available, spawner), pinned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn background_threads_avoid_pinned_cores_while_any_other_is_left() {
        assert_eq!(choose(&[0, 1, 2, 3], &[1], &[1, 2]), [0, 3]);
        assert_eq!(choose(&[0, 1], &[1], &[0, 1]), [0]);
        assert_eq!(choose(&[0, 1], &[], &[0, 1]), [0, 1]);
        assert_eq!(choose(&[0], &[], &[0]), [0]);
    }
}
