//! Aeron IPC through rusteron: an exclusive publication, and the C media driver in this process.
//!
//! Only the driver's conductor moves the publisher's limit. Left to a thread that has no core of its
//! own, it would throttle the publisher, so a sender that finds no room runs the conductor itself.

use std::cell::RefCell;
use std::ffi::CString;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use deltabus::cores;
use rusteron_client::{Aeron, AeronExclusivePublication, AeronSubscription, Handlers};
use rusteron_media_driver::bindings::aeron_threading_mode_t::AERON_THREADING_MODE_SHARED;
use rusteron_media_driver::{AeronDriver, AeronDriverContext};
use tempfile::TempDir;

use super::{BATCH, Receiver, Ring, Sender};
use crate::method::Stage;

const PATIENCE: Duration = Duration::from_secs(10);
/// Often enough to answer clients, and seldom enough to stay out of the p99.9.
const DUTY_INTERVAL: Duration = Duration::from_millis(5);

/// A publication or a subscription, and the client that must outlive it.
pub struct Connected<T> {
    end: T,
    _client: Aeron,
    conductor: Conductor,
}

/// The driver's duty cycle, for any one thread at a time.
#[derive(Clone)]
struct Conductor(Arc<Mutex<AeronDriver>>);

impl Conductor {
    #[cold]
    fn work(&self) -> Result<()> {
        if let Ok(driver) = self.0.lock() {
            driver.main_do_work()?;
        }
        Ok(())
    }
}

/// A media driver, and the thread that keeps it going while no sender does.
struct Driver {
    conductor: Conductor,
    directory: String,
    duty: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    _scratch: TempDir,
}

impl Driver {
    fn launch(stage: &Stage) -> Result<Self> {
        let scratch = stage.scratch_in_memory()?;
        let directory = scratch.path().join("aeron").to_string_lossy().into_owned();
        let context = AeronDriverContext::new()?;
        context.set_dir(&CString::new(directory.as_str())?)?;
        context.set_threading_mode(AERON_THREADING_MODE_SHARED)?;
        let driver = AeronDriver::new(&context)?;
        driver.start(true)?;

        let conductor = Conductor(Arc::new(Mutex::new(driver)));
        let (stop, stopped) = mpsc::channel();
        let on_duty = conductor.clone();
        let thread = thread::spawn(move || {
            let is_due =
                || stopped.recv_timeout(DUTY_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout);
            // If the driver fails, its clients time out and say so.
            while is_due() && on_duty.work().is_ok() {}
        });
        Ok(Self { conductor, directory, duty: Some((stop, thread)), _scratch: scratch })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.duty.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

pub fn open(
    stage: &Stage,
    bytes: usize,
) -> Result<Ring<Connected<AeronExclusivePublication>, Connected<AeronSubscription>>> {
    static STREAMS: AtomicI32 = AtomicI32::new(1);
    // Relaxed: the numbers only have to differ.
    let stream = STREAMS.fetch_add(1, Ordering::Relaxed);
    // A log is three terms, each a power of two, so Aeron gets half as much again as the others.
    let channel = CString::new(format!("aeron:ipc?term-length={}|sparse=false", bytes / 2))?;
    let driver = shared_driver(stage)?;
    let publisher = (driver.directory.clone(), channel, driver.conductor.clone());
    let subscriber = publisher.clone();
    Ok(Ring {
        sender: Box::new(move || {
            let (directory, channel, conductor) = publisher;
            let client = connect(&directory)?;
            let adding = client.async_add_exclusive_publication(&channel, stream)?;
            Ok(Connected { end: adding.poll_blocking(PATIENCE)?, _client: client, conductor })
        }),
        receiver: Box::new(move || {
            let (directory, channel, conductor) = subscriber;
            let client = connect(&directory)?;
            let adding =
                client.async_add_subscription(&channel, stream, Handlers::NONE, Handlers::NONE)?;
            Ok(Connected { end: adding.poll_blocking(PATIENCE)?, _client: client, conductor })
        }),
        _support: driver,
    })
}

/// One driver for the rings of a trial, and none while other contenders run.
fn shared_driver(stage: &Stage) -> Result<Rc<Driver>> {
    thread_local! {
        static RUNNING: RefCell<Weak<Driver>> = const { RefCell::new(Weak::new()) };
    }
    if let Some(driver) = RUNNING.with_borrow(Weak::upgrade) {
        return Ok(driver);
    }
    let driver = Rc::new(Driver::launch(stage)?);
    RUNNING.set(Rc::downgrade(&driver));
    Ok(driver)
}

/// Connects unpinned, or the client's own thread would be confined to this one's core.
fn connect(directory: &str) -> Result<Aeron> {
    let core = cores::current()[0];
    cores::unpin()?;
    let client = Aeron::connect_dir(directory)?;
    cores::pin(core)?;
    Ok(client)
}

impl<const WORDS: usize> Sender<WORDS> for Connected<AeronExclusivePublication> {
    #[inline]
    fn send(&mut self, message: &[u64; WORDS]) -> Result<()> {
        loop {
            match self.end.offer(bytemuck::cast_slice(message)) {
                Ok(_) => return Ok(()),
                Err(error) if error.is_retryable() => self.conductor.work()?,
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl<const WORDS: usize> Receiver<WORDS> for Connected<AeronSubscription> {
    #[inline]
    fn receive(&mut self, mut each: impl FnMut(&[u64; WORDS])) -> Result<usize> {
        // Frames are aligned to 32 bytes, so the cast holds.
        Ok(self.end.poll_fn(|bytes, _| each(bytemuck::from_bytes(bytes)), BATCH)? as usize)
    }
}
