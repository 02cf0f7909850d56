use bytemuck::{Pod, Zeroable};
use deltabus::{Error, Operation, ReaderOptions, Row, TableOptions, Text, Timestamp};

use crate::fixture::{Fixture, Holding, Note, holding, sorted};

#[test]
fn each_kind_of_change_gives_its_delta_and_every_attempt_counts() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 10)).unwrap();
    writer.upsert(table, holding(2, 20)).unwrap();
    writer.update(table, holding(1, 11)).unwrap();
    writer.upsert(table, holding(1, 11)).unwrap();
    assert!(matches!(writer.insert(table, holding(1, 0)), Err(Error::DuplicateKey { .. })));
    assert!(matches!(writer.update(table, holding(9, 0)), Err(Error::MissingKey { .. })));
    assert!(!writer.delete(table, &9).unwrap());
    assert!(matches!(writer.delete_strict(table, &9), Err(Error::MissingKey { .. })));
    assert_eq!(writer.delete_where(table, |_| false).unwrap(), 0);
    assert_eq!(writer.delete_where(table, |_| true).unwrap(), 2);
    writer.insert(table, holding(3, 30)).unwrap();
    writer.modify(table, &3, |row| row.account = 4).unwrap();
    writer.truncate(table).unwrap();
    writer.truncate(table).unwrap();

    let expected = [
        vec![(1, None, Some((1, 10)))],
        vec![(2, None, Some((2, 20)))],
        vec![(3, Some((1, 10)), Some((1, 11)))],
        vec![(10, Some((1, 11)), None), (11, Some((2, 20)), None)],
        vec![(12, None, Some((3, 30)))],
        vec![(13, Some((3, 30)), None), (14, None, Some((4, 30)))],
        vec![(15, None, None)],
        vec![(16, None, None)],
    ];
    assert_eq!(bus.blocks(table), expected);
}

#[test]
fn a_truncate_is_one_delete_without_rows() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 10)).unwrap();
    writer.truncate(table).unwrap();
    let mut replica = bus.bus.replica("p").unwrap();
    let mut seen = Vec::new();
    replica
        .poll(|block| seen.extend(block.deltas(table).map(|d| (d.operation(), d.is_truncate()))))
        .unwrap();
    assert_eq!(seen, [(Operation::Insert, false), (Operation::Delete, true)]);
    assert!(replica.rows(table).is_empty() && writer.rows(table).is_empty());
}

#[test]
fn rows_counts_and_block_numbers_go_on_across_writers() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 10)).unwrap();
    writer.close().unwrap();

    let (mut writer, table) = bus.holdings();
    let position = writer.update(table, holding(1, 11)).unwrap();
    assert_eq!(position.to_string(), "p:2:3");
    assert_eq!(bus.blocks(table)[1], [(2, Some((1, 10)), Some((1, 11)))]);
}

#[test]
fn a_commit_time_is_the_clocks_or_the_writers_and_never_goes_back() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    for (account, time) in [(1, 500), (2, 400)] {
        writer.set_time(Timestamp::from_nanos(time));
        writer.insert(table, holding(account, 0)).unwrap();
    }
    writer.use_clock();
    writer.table::<Note>("notes").unwrap();
    let before = Timestamp::now();
    writer.insert(table, holding(3, 0)).unwrap();

    let mut times = Vec::new();
    let mut reader = bus.bus.reader("p", &ReaderOptions::default()).unwrap();
    reader.poll(|block| times.push(block.time().as_nanos())).unwrap();
    assert_eq!(times[..4], [0, 500, 500, 500]);
    assert!((before..=Timestamp::now()).contains(&Timestamp::from_nanos(times[4])));
}

#[test]
fn a_key_may_span_fields_anywhere_in_the_row() {
    #[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C)]
    struct Limit {
        amount: u16,
        #[row(key)]
        desk: u16,
        #[row(key)]
        name: Text<21>,
        level: u8,
        #[row(key)]
        day: u16,
    }
    let limit = |desk, name: &str, day| Limit {
        amount: 5,
        desk,
        name: name.parse().unwrap(),
        level: 1,
        day,
    };
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let table = writer.table::<Limit>("limits").unwrap();
    let rows = [
        limit(1, "a", 1),
        limit(2, "a", 1),
        limit(1, "a long name, this one", 1),
        limit(1, "a", 2),
    ];
    rows.iter().for_each(|&row| _ = writer.insert(table, row).unwrap());

    let error = writer.insert(table, Limit { amount: 6, level: 2, ..rows[0] }).unwrap_err();
    assert!(error.to_string().contains(r#"limits already has the key (1, "a", 1)"#), "{error}");
    let replica = bus.replica();
    rows.iter().for_each(|&row| {
        assert_eq!(replica.rows(table).get(&(row.desk, row.name, row.day)), Some(row));
    });
}

#[test]
fn rows_without_a_key_are_told_apart_by_a_hidden_id() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let notes = writer.table::<Note>("notes").unwrap();
    (0..3).for_each(|_| _ = writer.insert(notes, Note { value: 7 }).unwrap());
    let ids: Vec<_> = writer.rows(notes).iter_with_ids().map(|(id, _)| id).collect();
    writer.modify(notes, &ids[0], |note| note.value = 8).unwrap();
    writer.delete_strict(notes, &ids[1]).unwrap();
    assert!(matches!(writer.update(notes, Note { value: 9 }), Err(Error::Invalid(_))));

    let mut replica = bus.bus.replica("p").unwrap();
    let mut changed = Vec::new();
    replica.poll(|block| changed.extend(block.deltas(notes).filter_map(|d| d.row_id()))).unwrap();
    assert_eq!(changed, [ids[0], ids[1], ids[2], ids[0], ids[1]]);
    let rows = sorted(replica.rows(notes).iter_with_ids().map(|(id, note)| (id, note.value)));
    assert_eq!(rows, [(ids[0], 8), (ids[2], 7)]);
}

#[test]
fn beyond_its_capacity_a_table_grows_or_refuses() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let growing =
        writer.table_with::<Holding>("growing", &TableOptions::default().capacity(3)).unwrap();
    let fixed =
        writer.table_with::<Holding>("fixed", &TableOptions::default().fixed_capacity(3)).unwrap();
    for account in 0..5_000 {
        writer.insert(growing, holding(account, 1)).unwrap();
        let refused = matches!(
            writer.insert(fixed, holding(account, 1)),
            Err(Error::TableFull { capacity: 3, .. })
        );
        assert_eq!(refused, account >= 3);
    }
    writer.upsert(fixed, holding(0, 2)).unwrap();
    writer.delete(fixed, &1).unwrap();
    writer.insert(fixed, holding(9, 1)).unwrap();

    let replica = bus.replica();
    assert!((0..5_000).all(|account| replica.rows(growing).contains(&account)));
    assert_eq!(sorted(replica.rows(fixed).iter()), [holding(0, 2), holding(2, 1), holding(9, 1)]);
}

#[test]
fn a_capacity_that_cannot_be_had_is_an_error_and_declares_nothing() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let refused =
        writer.table_with::<Holding>("huge", &TableOptions::default().capacity(usize::MAX));
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
    assert!(bus.bus.tables("p").unwrap().is_empty() && writer.position().block() == 0);
}

#[test]
fn attempts_without_a_delta_stay_counted_however_a_writer_ends() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 10)).unwrap();
    writer.upsert(table, holding(1, 10)).unwrap();
    writer.close().unwrap();
    bus.writer().close().unwrap();

    let mut writer = bus.writer();
    writer.upsert(table, holding(1, 11)).unwrap();
    assert!(writer.insert(table, holding(1, 0)).is_err());
    let mut standby = bus.bus.standby("p").unwrap();
    standby.catch_up().unwrap();
    drop(writer);

    let mut writer = standby.take_over(&Default::default(), |_| {}).unwrap();
    writer.upsert(table, holding(1, 12)).unwrap();
    let mut transaction = writer.begin();
    transaction.block().insert(table, holding(2, 20)).unwrap();
    let standby = transaction.end().step_down().unwrap();

    let mut writer = standby.take_over(&Default::default(), |_| {}).unwrap();
    writer.upsert(table, holding(1, 13)).unwrap();
    let mut transaction = writer.begin();
    transaction.block().insert(table, holding(2, 20)).unwrap();
    drop(transaction);

    bus.writer().upsert(table, holding(1, 14)).unwrap();
    assert!(bus.blocks(table).concat().iter().map(|delta| delta.0).eq([1, 3, 5, 7, 9]));
    bus.assert_sound();
}

#[test]
fn a_backup_has_the_attempts_and_an_outdated_note_of_them_counts_for_nothing() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 10)).unwrap();
    writer.upsert(table, holding(1, 10)).unwrap();
    writer.close().unwrap();
    let next_count = |bus: &deltabus::Bus| {
        let mut writer = bus.writer("p").unwrap();
        let mut replica = bus.replica("p").unwrap();
        replica.catch_up().unwrap();
        writer.modify(table, &1, |row| row.quantity += 1).unwrap();
        let mut counts = Vec::new();
        replica.poll(|block| counts.extend(block.deltas(table).map(|d| d.modify_count()))).unwrap();
        counts
    };
    let copy = bus.bus.path().with_file_name("copy");
    bus.bus.backup(&copy).unwrap();
    assert_eq!(next_count(&deltabus::Bus::open(copy).unwrap()), [3]);

    // A writer that is killed leaves the note that it found.
    let path = bus.bus.path().join("partitions/p/handover");
    let note = std::fs::read(&path).unwrap();
    assert_eq!(next_count(&bus.bus), [3]);
    std::fs::write(path, note).unwrap();
    assert_eq!(next_count(&bus.bus), [4]);
}
