use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;

use deltabus::{
    Config, Error, JournalError, OpenBlock, ReaderOptions, Result, Table, Wait, WhenFull,
    WriterOptions,
};

use crate::fixture::{Fixture, Holding, Note, Seen, holding, sorted};

/// The deltas of one block, on a table that holds (1, 10) after one attempt.
fn deltas_of(changes: impl FnOnce(&mut OpenBlock<'_>, Table<Holding>) -> Result<()>) -> Vec<Seen> {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 10)).unwrap();
    writer.block(|block| changes(block, table)).unwrap();
    assert_eq!(sorted(bus.replica().rows(table).iter()), sorted(writer.rows(table).iter()));
    bus.blocks(table).into_iter().skip(1).flatten().collect()
}

#[test]
fn changes_to_one_key_coalesce() {
    let put = |account, quantity| Some((account, Some(quantity)));
    let delete = |account| Some((account, None));
    let truncate = None;
    let cases: [(&[_], &[Seen]); 11] = [
        (&[put(2, 1), put(2, 2)], &[(3, None, Some((2, 2)))]),
        (&[put(2, 1), delete(2)], &[]),
        (&[put(1, 11), put(1, 12)], &[(3, Some((1, 10)), Some((1, 12)))]),
        (&[put(1, 11), put(1, 10)], &[]),
        (&[put(1, 11), delete(1)], &[(3, Some((1, 10)), None)]),
        (&[delete(1), put(1, 11)], &[(3, Some((1, 10)), Some((1, 11)))]),
        (&[delete(1), put(1, 10)], &[]),
        (&[put(1, 11), put(2, 1), truncate], &[(4, None, None)]),
        (
            &[truncate, put(1, 10), truncate, put(1, 10)],
            &[(4, None, None), (5, None, Some((1, 10)))],
        ),
        // The place and the count are those of the last change that had an effect.
        (&[put(2, 1), put(3, 1), put(2, 2)], &[(3, None, Some((3, 1))), (4, None, Some((2, 2)))]),
        (&[put(2, 1), put(3, 1), put(2, 1)], &[(2, None, Some((2, 1))), (3, None, Some((3, 1)))]),
    ];
    for (changes, expected) in cases {
        let deltas = deltas_of(|block, table| {
            changes.iter().try_for_each(|&change| match change {
                Some((account, Some(quantity))) => block.upsert(table, holding(account, quantity)),
                Some((account, None)) => block.delete_strict(table, &account).map(drop),
                None => block.truncate(table),
            })
        });
        assert_eq!(deltas, expected, "{changes:?}");
    }
}

#[test]
fn a_block_spans_tables_reads_its_own_writes_and_never_coalesces_events() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let audit = writer.event_stream::<Holding>("audit").unwrap();
    let (position, seen) = writer
        .block(|block| {
            block.insert(table, holding(1, 10))?;
            block.emit(audit, holding(1, 10))?;
            block.emit(audit, holding(1, 10))?;
            Ok(block.rows(table).get(&1))
        })
        .unwrap();
    assert_eq!((position.block(), seen), (3, Some(holding(1, 10))));

    let mut events = Vec::new();
    bus.bus
        .replica("p")
        .unwrap()
        .poll(|b| events.extend(b.events(audit).map(|e| (b.position(), e))))
        .unwrap();
    assert_eq!(events, [(position, holding(1, 10)); 2]);
}

#[test]
fn an_error_an_ignored_error_or_a_panic_undoes_the_whole_block() {
    #[derive(Debug, PartialEq)]
    struct Own(&'static str);
    impl From<Error> for Own {
        fn from(_: Error) -> Self {
            Self("deltabus")
        }
    }
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let notes = writer.event_stream::<Note>("notes").unwrap();
    let position = writer.insert(table, holding(1, 10)).unwrap();
    let scribble = |block: &mut OpenBlock<'_>| {
        block.update(table, holding(1, 11)).unwrap();
        block.emit(notes, Note { value: 1 }).unwrap();
        block.truncate(table).unwrap();
        block.insert(table, holding(2, 20)).unwrap();
    };

    let own = writer.try_block(|block| {
        scribble(block);
        Err::<(), _>(Own("limit"))
    });
    assert_eq!(own, Err(Own("limit")));
    let ignored = writer.block(|block| {
        scribble(block);
        Ok(block.insert(table, holding(2, 0)).is_ok())
    });
    assert!(matches!(ignored, Err(Error::DuplicateKey { .. })));
    let panicking = |block: &mut OpenBlock<'_>| -> Result<()> {
        scribble(block);
        panic!("on purpose")
    };
    assert!(catch_unwind(AssertUnwindSafe(|| writer.block(panicking))).is_err());

    assert_eq!(
        (writer.position(), sorted(writer.rows(table).iter())),
        (position, vec![holding(1, 10)])
    );
    writer.delete(table, &1).unwrap();
    assert_eq!(bus.blocks(table)[1..], [[(12, Some((1, 10)), None)]]);
}

/// Fills the ring behind a gating reader, and checks that changes then fail and leave no trace.
fn check_a_full_ring(options: &WriterOptions, is_expected: fn(&Error) -> bool) {
    let bus = Fixture::with(Config::default().ring_bytes(4 << 10).memory_only());
    let mut replica = bus.bus.replica_with("p", &ReaderOptions::default().gating()).unwrap();
    let mut writer = bus.bus.writer_with("p", options).unwrap();
    let table = writer.table::<Holding>("holdings").unwrap();
    let refused =
        (0..).find(|&account| writer.insert(table, holding(account, 1)).is_err()).unwrap();
    assert!(is_expected(&writer.update(table, holding(0, 2)).unwrap_err()));
    assert!(is_expected(&writer.truncate(table).unwrap_err()));
    assert_eq!(writer.rows(table).len() as u64, refused);

    replica.catch_up().unwrap();
    assert_eq!(sorted(replica.rows(table).iter()), sorted(writer.rows(table).iter()));
    writer.insert(table, holding(refused, 1)).unwrap();
}

#[test]
fn a_full_ring_refuses_a_change_and_the_table_stays_as_it_was() {
    check_a_full_ring(&WriterOptions::default().when_full(WhenFull::Fail), |error| {
        matches!(error, Error::Journal(JournalError::RingFull { .. }))
    });
}

#[test]
fn an_interrupt_ends_a_wait_for_a_full_ring_and_the_table_stays_as_it_was() {
    for wait in [Wait::Spin, Wait::Yield, Wait::Sleep] {
        let options = WriterOptions::default().when_full(WhenFull::Wait(wait));
        check_a_full_ring(&options.interrupt(|| ControlFlow::Break(())), |error| {
            matches!(error, Error::Interrupted)
        });
    }
}

/// Writes a block that is larger than the ring, whose gating replica catches up once `hold` returns.
fn check_a_large_block(options: &WriterOptions, hold: impl FnOnce()) {
    let bus = Fixture::with(Config::default().ring_bytes(4 << 10).memory_only());
    let mut replica = bus.bus.replica_with("p", &ReaderOptions::default().gating()).unwrap();
    let mut writer = bus.bus.writer_with("p", options).unwrap();
    let table = writer.table::<Holding>("holdings").unwrap();
    replica.catch_up().unwrap();
    let fill = move |block: &mut OpenBlock<'_>| {
        (0..1_000).try_for_each(|account| block.insert(table, holding(account, 1)))
    };
    let writing = thread::spawn(move || writer.block(fill).map(|_| writer));
    hold();
    while !writing.is_finished() {
        replica.catch_up().unwrap();
    }
    let _writer = writing.join().unwrap().unwrap();
    replica.catch_up().unwrap();
    assert_eq!(replica.rows(table).len(), 1_000);
}

#[test]
fn a_gating_replica_that_only_catches_up_lets_a_block_larger_than_the_ring_through() {
    check_a_large_block(&WriterOptions::default(), || {});
}

#[test]
fn an_interrupt_never_cuts_a_block_that_is_larger_than_the_ring() {
    let (ask, asked) = mpsc::channel();
    let options = WriterOptions::default().interrupt(move || {
        _ = ask.send(());
        ControlFlow::Break(())
    });
    check_a_large_block(&options, || asked.recv().unwrap());
}

#[test]
fn a_block_of_256_mib_passes_a_small_ring_and_one_over_the_limit_is_undone() {
    #[derive(deltabus::Row, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct Page {
        words: [u64; 512],
    }
    let bus = Fixture::with(Config::default().ring_bytes(1 << 20));
    let (mut writer, table) = bus.holdings();
    let pages = writer.event_stream::<Page>("pages").unwrap();
    let mut write = |account, count| {
        writer.block(|block| {
            block.insert(table, holding(account, 1))?;
            (0..count).try_for_each(|page| block.emit(pages, Page { words: [page; 512] }))
        })
    };
    write(1, 1 << 16).unwrap();
    assert!(matches!(write(2, 1 << 17), Err(Error::Journal(JournalError::BlockTooLarge { .. }))));
    assert_eq!(sorted(writer.rows(table).iter()), [holding(1, 1)]);

    let mut seen = Vec::new();
    bus.bus
        .replica("p")
        .unwrap()
        .poll(|b| seen.extend(b.events(pages).map(|page| page.words[511])))
        .unwrap();
    assert!(seen.into_iter().eq(0..1 << 16));
}

#[test]
fn a_block_starts_with_its_needs_unless_they_are_of_its_own_partition() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let mut source = bus.bus.writer("q").unwrap();
    source.table::<Holding>("source").unwrap();
    let own = writer.position();
    let other = source.position();
    let mut write = |position, row: Option<Holding>| {
        let written = writer.block(|block| {
            row.into_iter().try_for_each(|row| block.insert(table, row))?;
            block.depend_on(position);
            Ok(())
        });
        written.unwrap().0.block()
    };
    assert_eq!(write(other, Some(holding(1, 1))), 2);
    assert_eq!(write(other, None), 2, "dependencies alone are no block");
    assert_eq!(write(own, Some(holding(2, 2))), 3);
    writer.create_table_stream("s", "source", &crate::fixture::standard()).unwrap();

    let has_dependency = bus
        .payloads()
        .into_iter()
        .map(|words| words.starts_with(&deltabus_journal::Dependency::of(other).words()));
    assert!(has_dependency.eq([false, true, false, true]));
    assert_eq!(bus.replica().rows(table).len(), 2);
    assert_eq!(bus.blocks(table).len(), 2);
}
