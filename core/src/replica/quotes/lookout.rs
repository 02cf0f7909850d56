//! Finds that a partition's writer can publish no more, which no block can tell.
//!
//! That takes system calls, so a thread of its own does it, and quotes only load its flag.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use deltabus_journal::{Partition, WriterWatch};

use crate::{Worker, cores};

/// It has a cache line of its own, which stays in every reader's cache until the writer fails.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(super) struct Outage(AtomicBool);

impl Outage {
    #[inline]
    pub(super) fn is_on(&self) -> bool {
        // Relaxed, here and in the store: the flag stands for no other data.
        self.0.load(Relaxed)
    }

    /// A writer that cannot be looked at is not vouched for.
    fn update(&self, watch: &mut WriterWatch) {
        let is_on = watch.is_out_of_action().unwrap_or(true);
        if is_on != self.is_on() {
            self.0.store(is_on, Relaxed);
        }
    }
}

#[derive(Debug)]
pub(super) struct Lookout {
    pub(super) outage: Arc<Outage>,
    _worker: Option<Worker>,
}

impl Lookout {
    pub(super) fn start(partition: &Partition) -> Self {
        let (mut watch, outage) = (WriterWatch::new(partition), Arc::<Outage>::default());
        outage.update(&mut watch);
        let shared = Arc::clone(&outage);
        let worker = cores::spawn_worker("deltabus-quotes", &[], move |stop| {
            while stop.sleep(WriterWatch::INTERVAL) {
                shared.update(&mut watch);
            }
        });
        if let Err(cause) = &worker {
            tracing::warn!(%cause, "no quote is tradable, since nothing can watch their writer");
            outage.0.store(true, Relaxed);
        }
        Self { outage, _worker: worker.ok() }
    }
}
