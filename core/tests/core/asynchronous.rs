//! Blocks as a stream.

use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;

use deltabus::{
    BlockStream, Bus, Config, Error, JournalError, OwnedBlock, ReaderOptions, Start, WhenFull,
    WriterOptions,
};
use futures_core::FusedStream;
use futures_executor::block_on;
use futures_util::{FutureExt, StreamExt};
use tempfile::TempDir;

use crate::fixture::{Holding, Note, PricedHolding, at, holding};

fn bus(config: &Config) -> (TempDir, Bus) {
    let scratch = TempDir::new().unwrap();
    let bus = Bus::open_with(scratch.path(), config).unwrap();
    (scratch, bus)
}

fn small_ring() -> Config {
    Config::default().memory_only().ring_bytes(1 << 12)
}

fn from_now(bus: &Bus, options: ReaderOptions) -> BlockStream {
    bus.reader("p", &options.start(Start::Now)).unwrap().into_stream().unwrap()
}

fn next(stream: &mut BlockStream) -> OwnedBlock {
    block_on(stream.next()).unwrap().unwrap()
}

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

#[test]
fn a_live_writers_blocks_come_in_order_and_once_however_often_a_wait_is_cancelled() {
    let (_scratch, bus) = bus(&small_ring());
    let mut writer = bus.writer("p").unwrap();
    let holdings = writer.table::<Holding>("holdings").unwrap();
    let mut stream = from_now(&bus, ReaderOptions::default().gating());
    thread::scope(|scope| {
        scope.spawn(|| (1..=5_000).for_each(|n| _ = writer.upsert(holdings, holding(1, n))));
        for n in 1..=5_000 {
            let block = stream.next().now_or_never().flatten().map(Result::unwrap);
            let block = block.unwrap_or_else(|| next(&mut stream));
            let rows: Vec<_> = block.deltas(holdings).map(|delta| delta.new()).collect();
            assert_eq!((block.position().block(), rows), (n as u64 + 1, vec![Some(holding(1, n))]));
        }
    });
}

#[test]
fn kept_blocks_have_the_selection_and_the_schemas_of_their_own_time() {
    let (_scratch, bus) = bus(&Config::default());
    let mut writer = bus.writer("p").unwrap();
    let holdings = writer.table::<Holding>("holdings").unwrap();
    let notes = writer.event_stream::<Note>("notes").unwrap();
    let hidden = writer.table::<Holding>("hidden").unwrap();
    let mut stream = from_now(&bus, ReaderOptions::default().tables(["holdings", "notes"]));
    writer.set_time(at(9));
    let changes = writer.block(|block| {
        block.insert(hidden, holding(2, 2))?;
        block.insert(holdings, holding(1, 1))?;
        block.emit(notes, Note { value: 3 })
    });
    let priced = writer.table::<PricedHolding>("holdings").unwrap();
    writer.update(priced, PricedHolding { account: 1, quantity: 1, price: 5 }).unwrap();

    let [first, declaration, last] = [(); 3].map(|()| next(&mut stream));
    drop(stream);
    let widths = |block: &OwnedBlock| -> Vec<_> {
        block.all_deltas().map(|delta| delta.new().unwrap().values().len()).collect()
    };
    assert_eq!((first.position(), first.time()), (changes.unwrap().0, at(9)));
    assert_eq!((widths(&first), widths(&last)), (vec![2, 1], vec![3]));
    assert_eq!(first.events(notes).collect::<Vec<_>>(), [Note { value: 3 }]);
    assert_eq!(declaration.declared().collect::<Vec<_>>(), ["holdings"]);
}

#[test]
fn only_the_latest_waker_is_woken_and_only_for_a_block() {
    let (_scratch, bus) = bus(&small_ring());
    let mut writer = bus.writer("p").unwrap();
    let holdings = writer.table::<Holding>("holdings").unwrap();
    let mut stream = from_now(&bus, ReaderOptions::default());
    let (sender, wakes) = mpsc::channel();
    for name in ["earlier", "latest"] {
        let sender = sender.clone();
        let waker = Waker::from(Arc::new(OnWake(move || sender.send(name).unwrap())));
        assert!(stream.poll_next_unpin(&mut Context::from_waker(&waker)).is_pending());
    }
    writer.insert(holdings, holding(1, 1)).unwrap();
    assert_eq!(wakes.recv(), Ok("latest"));
    assert!(stream.next().now_or_never().is_some());
    drop((stream, sender));
    assert_eq!(wakes.iter().count(), 0);
}

#[test]
fn a_stream_that_nobody_polls_reads_only_so_far_ahead_and_lets_go_when_dropped() {
    // By count for blocks of one row, and by bytes for those of 200.
    for (rows, most) in [(1, 1_024 + 1_024), (200, 131 + 1 + 8)] {
        let (_scratch, bus) = bus(&small_ring().ring_bytes(1 << 16));
        let options = WriterOptions::default().when_full(WhenFull::Fail);
        let mut writer = bus.writer_with("p", &options).unwrap();
        let holdings = writer.table::<Holding>("holdings").unwrap();
        let stream = from_now(&bus, ReaderOptions::default().gating());
        let mut write =
            |n| writer.block(|b| (0..rows).try_for_each(|key| b.upsert(holdings, holding(key, n))));
        let written = (0..5_000).filter(|&n| write(n).inspect_err(|_| thread::yield_now()).is_ok());
        assert!(written.count() <= most + 1);

        drop(stream);
        assert_eq!(bus.status("p").unwrap().readers.len(), 0);
        (5_000..5_100).for_each(|n| _ = write(n).unwrap());
    }
}

#[test]
fn an_error_is_the_last_item() {
    let (_scratch, bus) = bus(&small_ring());
    let mut writer = bus.writer("p").unwrap();
    let holdings = writer.table::<Holding>("holdings").unwrap();
    let reader = bus.reader("p", &ReaderOptions::default()).unwrap();
    (0..1_000).for_each(|n| _ = writer.upsert(holdings, holding(1, n)).unwrap());

    let mut stream = reader.into_stream().unwrap();
    let items = block_on(stream.by_ref().collect::<Vec<_>>());
    assert!(matches!(items[..], [Err(Error::Journal(JournalError::Lapped { .. }))]), "{items:?}");
    assert!(stream.is_terminated() && block_on(stream.next()).is_none());
}

#[test]
fn a_waker_may_drop_the_stream() {
    let (_scratch, bus) = bus(&small_ring());
    let mut writer = bus.writer("p").unwrap();
    let task = Arc::new(Mutex::new(Some(from_now(&bus, ReaderOptions::default()))));
    let (sender, dropped) = mpsc::channel();
    let held = Arc::clone(&task);
    let waker = Waker::from(Arc::new(OnWake(move || {
        let had_stream = held.lock().unwrap().take().is_some();
        sender.send(had_stream).unwrap();
    })));
    let mut context = Context::from_waker(&waker);
    assert!(task.lock().unwrap().as_mut().unwrap().poll_next_unpin(&mut context).is_pending());
    drop(waker);
    writer.table::<Holding>("holdings").unwrap();
    assert_eq!(dropped.recv(), Ok(true));
}
