//! Model-checks the protocol behind views: the files that ship, compiled against loom's atomics.
//!
//! The last test weakens each labelled ordering in turn and demands that some model then fails, so
//! the models are known to depend on every one of them.

#[path = "../src/storage"]
#[allow(dead_code, reason = "the models use the protocol, not what only columns need")]
mod storage {
    mod buffer;
    pub(crate) mod mirror {
        mod chain;
        pub(crate) mod version;
        pub(crate) mod pool;
    }
}

mod sync {
    use std::cell::{Cell, RefCell};
    use std::collections::BTreeSet;
    use std::panic::Location;

    pub(crate) use loom::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

    pub(crate) const SPARE_WORDS: usize = 1;

    // Loom runs all of a model's threads on the thread that started it.
    thread_local! {
        pub(crate) static SITES: RefCell<BTreeSet<&'static Location<'static>>> = RefCell::default();
        pub(crate) static WEAKENED: Cell<Option<&'static Location<'static>>> = Cell::default();
        pub(crate) static RESTARTS: Cell<u32> = Cell::default();
    }

    /// A reader calls it when it has strayed, and starts its walk again.
    pub(crate) fn spin_loop() {
        RESTARTS.set(RESTARTS.get() + 1);
        loom::hint::spin_loop();
    }

    #[track_caller]
    pub(crate) fn paired(_label: &'static str, ordering: Ordering) -> Ordering {
        let site = Location::caller();
        SITES.with_borrow_mut(|sites| sites.insert(site));
        if WEAKENED.get() == Some(site) { Ordering::Relaxed } else { ordering }
    }

    pub(crate) fn fence(ordering: Ordering) {
        if ordering != Ordering::Relaxed {
            loom::sync::atomic::fence(ordering);
        }
    }
}

use std::panic::catch_unwind;
use std::sync::Arc;

use loom::thread;
use storage::mirror::pool::Mirror;
use storage::mirror::version::Version;

const STRIDE: usize = 8;

/// A column of two cells, each a leaf of its own. No two pages ever have the same first word.
struct Column {
    words: [u64; 2 * STRIDE],
    mirror: Mirror,
    last_value: u64,
}

impl Column {
    fn new() -> Self {
        let words = std::array::from_fn(|index| 100 + index as u64);
        Self { words, mirror: Mirror::new(&words, STRIDE), last_value: 0 }
    }

    fn present(&mut self) -> Arc<Version> {
        self.mirror.freeze(&self.words, &[])
    }

    fn change(&mut self, cell: u32) -> Arc<Version> {
        self.last_value += 1;
        self.words[cell as usize * STRIDE] = self.last_value;
        self.mirror.freeze(&self.words, &[cell])
    }

    /// Changes `cells` in turn, while another thread finds `expected` in the first cell of `held`.
    /// It tells how often that reader had to start again.
    fn race(mut self, cells: &'static [u32], held: Arc<Version>, expected: u64) -> u32 {
        sync::RESTARTS.set(0);
        // Loom tries other orders only around the last access to each atomic. If the reader ran first,
        // the writer's loads of its own fields would hide the reader's from it.
        let writer = thread::spawn(move || cells.iter().for_each(|&cell| _ = self.change(cell)));
        let reader = thread::spawn(move || {
            let cell = held.cell(0);
            assert_eq!(cell[0], expected);
            thread::yield_now();
            assert_eq!(cell[0], expected, "the page was reused");
        });
        [writer, reader].into_iter().for_each(|thread| thread.join().unwrap());
        sync::RESTARTS.get()
    }
}

fn check(model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(model);
}

fn replaced() {
    let mut column = Column::new();
    let held = column.present();
    assert_eq!(column.race(&[0, 0], held, 100), 0, "no record was reused");
}

fn first_record_reused() {
    let mut column = Column::new();
    let held = column.present();
    column.change(0);
    column.change(0);
    column.race(&[1], held, 100);
}

fn middle_record_reused() {
    let mut column = Column::new();
    let held = column.present();
    column.change(0);
    let dropped = column.change(0);
    let _newer = column.change(0);
    drop(dropped);
    column.race(&[1], held, 100);
}

fn last_record_reused() {
    let mut column = Column::new();
    let oldest = column.present();
    let held = column.change(0);
    column.change(0);
    drop(oldest);
    column.race(&[0], held, 1);
}

#[test]
fn a_version_finds_its_page_at_the_first_try_while_that_is_replaced() {
    check(replaced);
}

#[test]
fn a_version_never_takes_a_record_that_is_reused_under_it() {
    check(first_record_reused);
    check(middle_record_reused);
}

#[test]
fn a_version_keeps_its_page_when_an_older_one_is_reclaimed() {
    check(last_record_reused);
}

#[test]
fn weakening_any_ordering_breaks_a_model() {
    let models: [fn(); 2] = [replaced, first_record_reused];
    models.into_iter().for_each(check);
    let sites = sync::SITES.take();
    assert_eq!(sites.len(), 10, "five pairs: {sites:?}");
    for site in sites {
        sync::WEAKENED.set(Some(site));
        let caught = models.into_iter().any(|model| catch_unwind(|| check(model)).is_err());
        assert!(caught, "no model needs the ordering at {site}");
    }
}
