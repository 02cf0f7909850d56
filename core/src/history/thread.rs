//! A thread that works beside a writer for as long as its handle lives.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use deltabus_journal::cores::{self, Background};

use crate::Result;

/// Dropping it disconnects the thread's receiver, and waits for the thread to end.
#[derive(Debug)]
pub(super) struct Thread(Option<(Sender<()>, JoinHandle<()>)>);

impl Thread {
    pub(super) fn start(
        name: &str,
        cores: &[usize],
        work: impl FnOnce(Receiver<()>, Background) + Send + 'static,
    ) -> Result<Self> {
        let (running, stopped) = mpsc::channel();
        let thread = cores::spawn_background(name, cores, move |place| work(stopped, place))?;
        Ok(Self(Some((running, thread))))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.0.take() {
            drop(running);
            let _ = thread.join();
        }
    }
}
