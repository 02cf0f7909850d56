//! The operators that go by time, against a plain model that forgets nothing and shares no code with them.

use std::collections::BTreeMap;

use proptest::prelude::*;

use crate::equivalence::{config, fate, play};
use crate::fixture::{Desk, sorted};

const KEYS: i64 = 3;

#[derive(Clone, Copy, Debug)]
struct Event {
    time: i64,
    key: i64,
}

/// One block: the events of the streams `a` and `b`, and a change to the changelog `c` and the table `t`.
#[derive(Clone, Debug)]
struct Block {
    events: [Vec<Event>; 2],
    /// The changed row, and whether it is deleted.
    change: Option<(Event, bool)>,
}

#[derive(Default)]
struct Model {
    size: i64,
    within: i64,
    lateness: i64,
    /// The events of each stream that were not late.
    admitted: [Vec<Event>; 2],
    windows: BTreeMap<i64, (usize, i64)>,
    /// For each key, its changes in the order that they came: from when, and the row's time unless deleted. The
    /// first is in halves of a millisecond, since a delete counts from just after an event.
    versions: BTreeMap<i64, Vec<(i64, Option<i64>)>>,
    /// The events of `a` that wait for the changelog, and the latest time of one that no longer does.
    waiting: Vec<Event>,
    answered: Option<i64>,
    /// Each event of `a`, with the row that it met in the changelog and in the table.
    temporal: Vec<(i64, Option<i64>)>,
    lookups: Vec<(i64, Option<i64>)>,
    late: usize,
}

impl Model {
    fn watermark(&self, stream: usize) -> i64 {
        self.admitted[stream]
            .iter()
            .map(|event| event.time - self.lateness)
            .max()
            .unwrap_or(i64::MIN)
    }

    fn row(&self, key: i64) -> Option<i64> {
        self.versions.get(&key)?.last()?.1
    }

    fn change(&mut self, Event { time, key }: Event, is_delete: bool) {
        let version = match (is_delete, self.row(key)) {
            (true, None) => return,
            (true, Some(_)) => {
                let of_changes = self.versions.values().flatten().map(|version| version.0);
                (
                    of_changes
                        .chain(self.admitted[0].iter().map(|event| 2 * event.time + 1))
                        .max()
                        .unwrap(),
                    None,
                )
            }
            (false, Some(same)) if same == time => return,
            (false, _) => {
                self.late += 2 * usize::from(Some(time) <= self.answered);
                (2 * time, Some(time))
            }
        };
        self.versions.entry(key).or_default().push(version);
    }

    /// The last row to come of those that began by `time`, and that the next change had not yet ended.
    fn row_at(&self, Event { time, key }: Event) -> Option<i64> {
        let versions = self.versions.get(&key)?;
        (0..versions.len()).rev().find_map(|index| {
            let has_ended = versions.get(index + 1).is_some_and(|next| next.0 <= 2 * time);
            versions[index].1.filter(|&from| from <= time && !has_ended)
        })
    }

    fn take(&mut self, block: &Block) {
        block.change.iter().for_each(|&(event, is_delete)| self.change(event, is_delete));
        let watermarks = [0, 1].map(|stream| self.watermark(stream));
        for &event in &block.events[0] {
            self.lookups.push((event.time, self.row(event.key)));
            let start = event.time.div_euclid(self.size) * self.size;
            if start + self.size > watermarks[0] {
                let (count, sum) = self.windows.entry(start).or_default();
                *count += 1;
                *sum += event.key;
            } else {
                self.late += 1;
            }
            if event.time >= watermarks[0] {
                self.waiting.push(event);
            }
        }
        let passed = self
            .versions
            .values()
            .flatten()
            .filter_map(|version| Some(version.1? - self.lateness))
            .max();
        self.waiting.sort_by_key(|event| event.time);
        while let Some(&event) = self
            .waiting
            .first()
            .filter(|event| Some(event.time) < passed || Some(event.time) <= self.answered)
        {
            self.waiting.remove(0);
            self.answered = self.answered.max(Some(event.time));
            self.temporal.push((event.time, self.row_at(event)));
        }
        // Four joins by time read `a`, and two read `b`.
        for (stream, joins) in [(0, 4), (1, 2)] {
            for &event in &block.events[stream] {
                match event.time >= watermarks[stream] {
                    true => self.admitted[stream].push(event),
                    false => self.late += joins,
                }
            }
        }
    }

    fn pairs(&self) -> Vec<(i64, Option<i64>)> {
        let mut pairs = Vec::new();
        for a in &self.admitted[0] {
            let is_near = |b: &&Event| a.key == b.key && (a.time - b.time).abs() <= self.within;
            let before = pairs.len();
            pairs.extend(self.admitted[1].iter().filter(is_near).map(|b| (a.time, Some(b.time))));
            if pairs.len() == before && a.time + self.within < self.watermark(1) {
                pairs.push((a.time, None));
            }
        }
        pairs
    }
}

impl Block {
    /// Counts the block's times from `now`, so that they mostly rise.
    fn at(mut self, now: i64) -> Self {
        let change = self.change.iter_mut().map(|change| &mut change.0);
        self.events.iter_mut().flatten().chain(change).for_each(|event| event.time += now);
        self
    }

    fn statements(&self) -> String {
        let mut statements = Vec::new();
        for (stream, events) in ["a", "b"].iter().zip(&self.events) {
            let insert = |Event { time, key }: &Event| {
                format!("INSERT INTO {stream} VALUES ({key}, {time})")
            };
            statements.extend(events.iter().map(insert));
        }
        for (table, (Event { time, key }, is_delete)) in
            ["c", "t"].iter().filter_map(|t| Some((t, self.change?)))
        {
            statements.push(format!("DELETE FROM {table} WHERE k = {key}"));
            statements.extend(
                (!is_delete).then(|| format!("INSERT INTO {table} VALUES ({key}, {time})")),
            );
        }
        statements.join("; ")
    }
}

fn block() -> impl Strategy<Value = Block> {
    let event = || (-8..4i64, 0..KEYS).prop_map(|(time, key)| Event { time, key });
    let events = || prop::collection::vec(event(), 0..3);
    (events(), events(), prop::option::of((event(), prop::bool::weighted(0.2))))
        .prop_map(|(a, b, change)| Block { events: [a, b], change })
}

fn lines(pairs: &[(i64, Option<i64>)], keeps_unmatched: bool) -> Vec<String> {
    sorted(pairs.iter().filter_map(|(left, right)| match right {
        Some(right) => Some(format!("{left} {right}")),
        None => keeps_unmatched.then(|| format!("{left} null")),
    }))
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn windows_and_joins_by_time_give_the_models_rows_and_drop_what_it_drops(
        (size, within, lateness) in (1..6i64, 0..5i64, 0..7i64),
        blocks in prop::collection::vec((block(), fate()), 1..40),
    ) {
        let mut joins = String::new();
        for kind in ["inner", "left"] {
            joins += &format!(
                "CREATE STREAM near_{kind} AS SELECT a.ts, b.ts AS other
                   FROM a {kind} JOIN b WITHIN {within} MILLISECONDS ON a.k = b.k;
                 CREATE STREAM then_{kind} AS SELECT a.ts, c.ts AS other FROM a {kind} JOIN c ON a.k = c.k;
                 CREATE STREAM now_{kind} AS SELECT a.ts, t.ts AS other FROM a {kind} JOIN t ON a.k = t.k;"
            );
        }
        let mut desk = Desk::new(&format!(
            "BEGIN APPLICATION x WITH ('allowed_lateness' = '{lateness} milliseconds', 'idle_time' = '1 hour')
               CREATE STREAM a (k INT, ts BIGINT) WITH ('timestamp' = 'ts');
               CREATE STREAM b (k INT, ts BIGINT) WITH ('timestamp' = 'ts');
               CREATE CHANGELOG c (k INT PRIMARY KEY, ts BIGINT) WITH ('timestamp' = 'ts');
               CREATE TABLE t (k INT PRIMARY KEY, ts BIGINT);
               CREATE CHANGELOG windows AS SELECT window_start, count(*) AS n, sum(k) AS keys
                 FROM TUMBLE(a, SIZE {size} MILLISECONDS) GROUP BY window_start;
               {joins}
             END APPLICATION"
        ));
        let mut model = Model { size, within, lateness, ..Model::default() };
        play(&mut desk, blocks.into_iter().zip(0..).map(|((block, fate), now)| {
            let block = block.at(now);
            model.take(&block);
            (block.statements(), fate)
        }));
        desk.run();

        let windows = model.windows.iter().map(|(start, (count, sum))| format!("{start} {count} {sum}"));
        prop_assert_eq!(desk.all("windows"), sorted(windows));
        for (name, pairs) in [("near", &model.pairs()), ("then", &model.temporal), ("now", &model.lookups)] {
            prop_assert_eq!(desk.all(&format!("{name}_inner")), lines(pairs, false), "{}", name);
            prop_assert_eq!(desk.all(&format!("{name}_left")), lines(pairs, true), "{}", name);
        }
        prop_assert_eq!(desk.shown("x", "late"), model.late.to_string());
    }
}
