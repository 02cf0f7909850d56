//! Random histories of a sharded table, against copies that are kept from its table streams alone.

use std::collections::BTreeMap;

use deltabus::{
    ChangeType, Changes, Dynamic, Field, Record, Schema, Table, TableOptions, Transaction, Type,
    Until, Value,
};
use proptest::prelude::*;

use crate::fixture::{Fixture, append_only, sorted, standard};

const SHARDS: [&str; 2] = ["p", "q"];
const MAX_FIELDS: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Key {
    Number,
    Text,
    None,
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Upsert { key: u8, value: u8 },
    Delete { key: u8 },
    Truncate,
    AddField,
}

#[derive(Clone, Debug)]
enum Step {
    Block { shard: usize, changes: Vec<Change>, is_undone: bool },
    Read { is_consumed: bool },
    Reopen { shard: usize },
    Snapshot { shard: usize },
}

fn steps(most: usize) -> impl Strategy<Value = Vec<Step>> {
    let change = prop_oneof![
        12 => (0..6u8, 0..4u8).prop_map(|(key, value)| Change::Upsert { key, value }),
        5 => (0..6u8).prop_map(|key| Change::Delete { key }),
        1 => Just(Change::Truncate),
        1 => Just(Change::AddField),
    ];
    let block = (0..SHARDS.len(), prop::collection::vec(change, 1..5), prop::bool::weighted(0.2));
    let step = prop_oneof![
        24 => block.prop_map(|(shard, changes, is_undone)| Step::Block { shard, changes, is_undone }),
        6 => any::<bool>().prop_map(|is_consumed| Step::Read { is_consumed }),
        1 => (0..SHARDS.len()).prop_map(|shard| Step::Reopen { shard }),
        1 => (0..SHARDS.len()).prop_map(|shard| Step::Snapshot { shard }),
    ];
    prop::collection::vec(step, 0..most)
}

impl Key {
    fn schema(self, fields: usize) -> Schema {
        let first = match self {
            Self::Number => Field::new("key", Type::UInt(1)).key(),
            Self::Text => Field::new("key", Type::Text).nullable().key(),
            Self::None => Field::new("key", Type::UInt(1)),
        };
        // A fixed row gains a field in its padding, then a tail, and then a word.
        let kinds = [Type::UInt(1), Type::UInt(2), Type::Text, Type::UInt(8)];
        let others = (1..fields).zip(kinds).map(|(n, kind)| Field::new(format!("f{n}"), kind));
        Schema::new([first].into_iter().chain(others.map(Field::nullable))).unwrap()
    }

    fn value(self, key: u8) -> Value {
        match self {
            Self::Text => (key > 0).then(|| "k".repeat(5 * usize::from(key - 1))).into(),
            _ => u32::from(key).into(),
        }
    }

    fn row(self, key: u8, value: u8, fields: usize) -> Vec<Value> {
        let number = Value::from((value > 0).then_some(u32::from(value)));
        let text = (value > 1).then(|| "v".repeat(9 * usize::from(value))).into();
        [self.value(key), number.clone(), number.clone(), text, number][..fields].to_vec()
    }
}

/// Rows with every field, by their partition and key.
type Contents = BTreeMap<(String, String), Vec<Value>>;

fn entry(partition: &str, row: Record<'_>) -> ((String, String), Vec<Value>) {
    let mut values = row.values();
    values.resize(MAX_FIELDS, Value::Null);
    ((partition.into(), format!("{:?}", row.key())), values)
}

struct Shard {
    transaction: Transaction,
    key: Key,
}

impl Shard {
    fn open(bus: &Fixture, partition: &str, key: Key) -> Self {
        let mut shard = Self { transaction: bus.bus.writer(partition).unwrap().begin(), key };
        shard.declare(2);
        shard.transaction.commit().unwrap();
        shard
    }

    fn declare(&mut self, fields: usize) {
        let options = TableOptions::default().capacity(2).sharded();
        self.transaction.dynamic_table("t", &self.key.schema(fields), &options).unwrap();
    }

    fn table(&self) -> (Table<Dynamic>, usize) {
        let info = &self.transaction.tables()[0];
        (info.table().unwrap(), info.schema().fields().len())
    }

    fn contents(&self) -> Contents {
        let position = self.transaction.position();
        let rows = self.transaction.rows(self.table().0);
        rows.iter().map(|row| entry(position.partition(), row)).collect()
    }

    fn change(&mut self, change: Change) {
        let (table, fields) = self.table();
        let kind = self.key;
        let mut block = self.transaction.block();
        match change {
            Change::Upsert { key, value } => {
                // Without a key, half of them replace a row and keep its id.
                let has_key = |row: &Record<'_>| row.values()[0] == kind.value(key);
                let found = block.rows(table).iter().find(has_key).map(|row| row.key());
                match (found.filter(|_| value % 2 == 0), kind.row(key, value, fields)) {
                    (Some(key), row) => block.replace(table, &key, &row).unwrap(),
                    (None, row) => block.upsert(table, &row).unwrap(),
                }
            }
            Change::Delete { key } => {
                block.delete_where(table, |row| row.values()[0] == kind.value(key)).unwrap();
            }
            Change::Truncate => block.truncate(table).unwrap(),
            Change::AddField => self.declare(MAX_FIELDS.min(fields + 1)),
        }
    }

    /// Gives the rows that the block inserts: those whose key was not there, or was truncated.
    fn block(&mut self, changes: &[Change], is_undone: bool) -> Contents {
        let before = self.contents();
        changes.iter().for_each(|&change| self.change(change));
        if is_undone {
            self.transaction.roll_back();
            assert_eq!(self.contents(), before);
            return Contents::new();
        }
        self.transaction.commit().unwrap();
        let truncates = changes.iter().any(|change| matches!(change, Change::Truncate));
        let is_new = |(key, _): &(_, _)| truncates || !before.contains_key(key);
        self.contents().into_iter().filter(is_new).collect()
    }
}

/// Applies net changes, each of which must fit the copy, change it and be the only one to its key.
fn applied(mut copy: Contents, changes: &Changes) -> Contents {
    let mut touched = Vec::new();
    let mut changes = changes.records().map(|c| (c.change_type(), entry(c.partition(), c.row())));
    while let Some((change_type, (key, row))) = changes.next() {
        assert!(!touched.contains(&key), "{key:?} changes twice");
        touched.push(key.clone());
        match change_type {
            ChangeType::Insert => assert_eq!(copy.insert(key, row), None),
            ChangeType::Delete => assert_eq!(copy.remove(&key), Some(row)),
            _ => {
                let (next_type, (next_key, new)) = changes.next().unwrap();
                let types = [ChangeType::UpdateBefore, ChangeType::UpdateAfter];
                assert_eq!(([change_type, next_type], &next_key), (types, &key));
                assert_ne!(new, row);
                assert_eq!(copy.insert(key, new), Some(row));
            }
        }
    }
    copy
}

fn described<T: std::fmt::Debug>(rows: impl IntoIterator<Item = T>) -> Vec<String> {
    sorted(rows.into_iter().map(|row| format!("{row:?}")))
}

/// The table, whose second shard opens only when a step first needs it.
struct Producer {
    bus: Fixture,
    shards: [Option<Shard>; 2],
    key: Key,
}

impl Producer {
    fn shard(&mut self, index: usize) -> &mut Shard {
        self.shards[index].get_or_insert_with(|| Shard::open(&self.bus, SHARDS[index], self.key))
    }

    fn contents(&self) -> Contents {
        self.shards.iter().flatten().flat_map(Shard::contents).collect()
    }

    /// Gives the rows that the step inserts.
    fn take(&mut self, step: &Step) -> Contents {
        match *step {
            Step::Block { shard, ref changes, is_undone } => {
                return self.shard(shard).block(changes, is_undone);
            }
            Step::Reopen { shard } => {
                self.shards[shard] = None;
                self.shard(shard);
            }
            Step::Snapshot { shard } => {
                let writer = &self.shard(shard).transaction;
                writer.wait_durable(writer.position()).unwrap();
                self.bus.bus.snapshot(SHARDS[shard]).unwrap();
            }
            Step::Read { .. } => {}
        }
        Contents::new()
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn a_standard_stream_turns_the_table_at_its_offset_into_the_table_now_and_append_only_gives_its_inserts(
        key in prop::sample::select(&[Key::Number, Key::Text, Key::None][..]),
        shows_rows in any::<bool>(),
        earlier in steps(6),
        later in steps(50),
    ) {
        let mut source = Producer { bus: Fixture::new(), shards: [None, None], key };
        source.shard(0);
        earlier.iter().for_each(|step| _ = source.take(step));
        let mut consumer = source.bus.bus.writer("c").unwrap();
        for (name, options) in [("net", standard()), ("inserts", append_only())] {
            let options = if shows_rows { options.show_initial_rows() } else { options };
            consumer.create_table_stream(name, "t", &options).unwrap();
        }
        let (mut copy, mut inserted) = match shows_rows {
            true => (Contents::new(), Vec::from_iter(source.contents())),
            false => (source.contents(), Vec::new()),
        };

        for step in later.iter().chain([&Step::Read { is_consumed: true }]) {
            inserted.extend(source.take(step));
            let &Step::Read { is_consumed } = step else { continue };
            let [net, inserts] = ["net", "inserts"].map(|name| {
                consumer.table_stream(name).unwrap().read_until(Until::Published).unwrap()
            });
            let now = applied(copy.clone(), &net);
            prop_assert_eq!(&now, &source.contents());
            prop_assert!(inserts.records().all(|change| change.change_type() == ChangeType::Insert));
            let given = inserts.records().map(|change| entry(change.partition(), change.row()));
            prop_assert_eq!(described(given), described(&inserted));
            if is_consumed {
                consumer.block(|block| block.consume(&net).and(block.consume(&inserts))).unwrap();
                copy = now;
                inserted = Vec::new();
            }
        }
        source.bus.assert_sound();
    }
}
