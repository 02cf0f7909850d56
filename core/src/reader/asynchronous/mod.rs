//! A reader's blocks as a [`Stream`].
//!
//! No executor can wait for a futex, and a reader that is behind reads files. So the reader moves to a thread
//! of its own, the *pump*, which copies blocks into a bounded queue and wakes the task.

mod owned;
mod queue;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_core::{FusedStream, Stream};

use self::owned::Copier;
pub use self::owned::OwnedBlock;
use self::queue::Queue;
use crate::{Reader, Result, Stop, Wait, Waiter, Worker, cores};

/// A partition's blocks, whole, in order and once, on any executor.
///
/// It ends only after an error, which comes after the blocks before it. No block is lost if a
/// future that waits for one is dropped. Dropping the stream stops its thread and detaches its reader.
///
/// It reads ahead by at most 1,024 blocks, or by 1 MiB and one block. Beyond that the reader
/// stands still, so a [gating](crate::ReaderOptions::gating) one holds the writer up.
#[derive(Debug)]
#[must_use = "a stream does nothing unless it is polled"]
pub struct BlockStream {
    queue: Arc<Queue>,
    /// None once the stream has ended.
    pump: Option<Worker>,
}

impl Reader {
    /// Turns the reader into a [`Stream`] of the blocks that follow. Ask for handles first.
    ///
    /// A background thread reads for it, and sleeps until the writer wakes it. A
    /// stream stores no position: to resume, [start](crate::Start::After) after the last block handled.
    ///
    /// # Errors
    /// If the thread cannot be started.
    ///
    /// ```
    /// use deltabus::{Bus, Order, ReaderOptions, Side};
    /// use futures_util::StreamExt;
    /// # let scratch = tempfile::tempdir()?;
    /// # let bus = Bus::open(scratch.path())?;
    /// # let mut writer = bus.writer("venue")?;
    /// # let orders = writer.table::<Order>("orders")?;
    /// # writer.insert(orders, Order::new(1, 7, Side::BID, 100.into(), 5.into()))?;
    ///
    /// let mut reader = bus.reader("venue", &ReaderOptions::default())?;
    /// let orders = reader.table::<Order>("orders")?;
    /// let mut blocks = reader.into_stream()?;
    /// let first_order = async {
    ///     while let Some(block) = blocks.next().await {
    ///         if let Some(order) = block?.deltas(orders).find_map(|delta| delta.new()) {
    ///             return Ok(order.id);
    ///         }
    ///     }
    ///     Err(deltabus::Error::Interrupted)
    /// };
    /// assert_eq!(futures_executor::block_on(first_order)?, 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn into_stream(self) -> Result<BlockStream> {
        let queue = Arc::new(Queue::default());
        let closer = CloseOnDrop(Arc::clone(&queue));
        let pump =
            cores::spawn_worker("deltabus-async", &[], move |stop| pump(self, stop, closer))?;
        Ok(BlockStream { queue, pump: Some(pump) })
    }
}

/// Closes the queue however the pump ends, so that the task never waits for a thread that is gone.
struct CloseOnDrop(Arc<Queue>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

fn pump(mut reader: Reader, mut stop: &Stop, closer: CloseOnDrop) {
    let queue = &closer.0;
    let mut copier = Copier::new(&reader);
    let mut waiter = Waiter::new(Wait::Sleep);
    while queue.wait_for_space() {
        match reader.read() {
            Ok(Some(block)) => {
                queue.push(Ok(copier.copy(block)));
                waiter.after(1);
            }
            Ok(None) => _ = waiter.wait(&mut [&mut reader, &mut stop], None),
            Err(error) => return queue.push(Err(error)),
        }
    }
}

impl Stream for BlockStream {
    type Item = Result<OwnedBlock>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.pump.as_ref().is_some_and(Worker::is_inherited) {
            return Poll::Ready(Some(Err(crate::JournalError::Inherited.into())));
        }
        let next = self.queue.poll_pop(context.waker());
        if let Poll::Ready(None) = next {
            // A waker may poll its task where it is called, and the pump cannot wait for itself.
            self.pump.take().filter(|pump| !pump.is_current()).map(Worker::join);
        }
        next
    }
}

impl FusedStream for BlockStream {
    fn is_terminated(&self) -> bool {
        self.pump.is_none()
    }
}

impl Drop for BlockStream {
    fn drop(&mut self) {
        // The pump leaves any wait at once, so dropping it next waits for one read at most.
        if !self.pump.as_ref().is_some_and(Worker::is_inherited) {
            self.queue.abandon();
        }
    }
}
