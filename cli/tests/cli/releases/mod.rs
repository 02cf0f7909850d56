//! What a release has stored opens in every later one.
//!
//! `cli/tests/samples` has a sample from each release: a bus that uses everything which is stored, its
//! follower, the file that it was fed, the ring of a writer that has died, and what queries gave then.

#[cfg(all(feature = "postgres", feature = "mysql", feature = "kafka", feature = "volume"))]
mod making;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bytemuck::{Pod, Zeroable};
use deltabus::{
    Bus, Decimal, Field, Flag, Nullable, Order, Row, Schema, Side, Text, Timestamp, Type,
};
use deltabus_sql::{Job, Operators};
use serde_json::{Value, json};

use crate::fixture::{Desk, parse};

const DAY: &str = "AAA_2020-01-30.csv";

/// A row with every type of field that a Rust row can have.
#[derive(Row, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ticket {
    #[row(order)]
    order: Order,
    at: Timestamp,
    weight: f64,
    legs: [i16; 2],
    desk: Text<6>,
    is_urgent: Flag,
    limit: Nullable<u32>,
}

fn ticket(id: u64) -> Ticket {
    Ticket {
        order: Order::new(1, id, Side::ASK, Decimal::new(-3_763, 2).unwrap(), 5.into()),
        at: Timestamp::from_nanos(id as i64),
        weight: 0.5,
        legs: [1, -1],
        desk: "rates".parse().unwrap(),
        is_urgent: true.into(),
        limit: id.is_multiple_of(2).then_some(7).into(),
    }
}

/// Runs an application that has a closure. Without a checkpoint, its next job goes by the journaled order.
fn run_numbers(bus: &Bus) -> Job {
    let mut job = Job::open(bus, "numbers", &operators()).unwrap();
    while job.poll().unwrap() > 0 {}
    job
}

fn operators() -> Operators {
    let output = Schema::new([Field::new("number", Type::Int(8))]).unwrap();
    Operators::default().with("numbered", output, |count: &mut i64, _, out| {
        *count += 1;
        out.emit(&[(*count).into()])
    })
}

/// How the names of the rings of the partition `desk` start. They go with its folder's inode.
fn ring_prefix(desk: &Desk) -> String {
    let folder = fs::metadata(desk.path("bus/partitions/desk")).unwrap();
    format!("deltabus-{:x}-{:x}-", folder.dev(), folder.ino())
}

fn files_in(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn tar(desk: &Desk, arguments: &[&str]) {
    assert!(
        Command::new("tar").args(arguments).current_dir(desk.path("")).status().unwrap().success()
    );
}

/// A sample that is unpacked, with its ring in shared memory.
struct Sample {
    desk: Desk,
    ring: PathBuf,
}

impl Sample {
    fn unpack(archive: &Path) -> Self {
        let desk = Desk::new();
        tar(&desk, &["--no-same-owner", "-xzf", archive.to_str().unwrap()]);
        let stored = files_in(desk.path("ring")).remove(0);
        let key = stored.file_name().unwrap().display();
        let ring = PathBuf::from(format!("/dev/shm/{}{key}", ring_prefix(&desk)));
        fs::copy(&stored, &ring).unwrap();
        Self { desk, ring }
    }

    fn check_is_as_it_was(&self) {
        let desk = &self.desk;
        let then = &parse(&self.desk.read("answers.json"))[0];
        let verified = &desk.json("verify bus")[0];
        assert_eq!((&verified["ok"], &verified["digest"]), (&json!(true), &then["digest"]));
        for (query, rows) in then["queries"].as_object().unwrap() {
            let now = desk.sql(query);
            let rows = rows.as_array().unwrap();
            assert!(!rows.is_empty() && now.len() == rows.len(), "{query}");
            // A later release may show more columns.
            for (now, row) in now.iter().zip(rows) {
                row.as_object()
                    .unwrap()
                    .iter()
                    .for_each(|(name, value)| assert_eq!(&now[name], value, "{query}"));
            }
        }
    }

    fn carry_on_feeding(&self) {
        let desk = &self.desk;
        desk.text(&format!("feed calm {DAY}"));
        desk.text(&format!("feed bus {DAY}"));
        let book = |bus| desk.text(&format!("book {bus} AAA --orders --depth 0"));
        assert_eq!(book("bus"), book("calm"));
    }

    fn carry_on_writing(&self) {
        let mut writer = Bus::open(self.desk.path("bus")).unwrap().writer("desk").unwrap();
        let tickets = writer.table::<Ticket>("tickets").unwrap();
        writer.insert(tickets, ticket(0)).unwrap();
        let queue = writer.rows(tickets).book(1).queue(Side::ASK, ticket(0).order.price);
        // The third and the fourth were only in the ring.
        assert_eq!(queue.map(|ticket| ticket.order.id).collect::<Vec<_>>(), [1, 2, 3, 4, 0]);
        writer.close().unwrap();
        let unread = self.desk.json("tail bus tickets --name audit");
        assert_eq!(unread.iter().map(|delta| &delta["new"]["id"]).collect::<Vec<_>>(), [3, 4, 0]);
    }

    fn carry_on_in_sql(&self) {
        let desk = &self.desk;
        desk.sql(
            "INSERT INTO s (at, k, n, d, f, x) VALUES ('2020-01-30 10:10:00', 1, 3, 0.25, 0.25, 'a');
             INSERT INTO c VALUES (2, 4, '2020-01-30 10:11:00');
             INSERT INTO c VALUES (9, 99, '2020-01-30 13:00:00');
             UPDATE limits SET amount = 3 WHERE account = 1;
             INSERT INTO audit SELECT __change_type, account FROM limit_changes",
        );
        desk.text("run bus --until-idle");
        run_numbers(&Bus::open(desk.path("bus")).unwrap()).close().unwrap();
        let row = |query| desk.sql(query).remove(0);
        assert_eq!(
            row("SELECT n, d, f, high, x, kinds FROM windows"),
            json!({"n": 16, "d": "4.00", "f": 1.0, "high": 7, "x": "a", "kinds": 2})
        );
        let counts = [
            "SELECT v AS n FROM lowest",
            "SELECT sum(v) AS n FROM priced",
            "SELECT count(*) AS n FROM pairs",
            "SELECT n FROM latest",
            "SELECT sum(number) AS n FROM numbers",
            "SELECT count(*) AS n FROM audit",
        ];
        assert_eq!(
            counts.map(|query| row(query)["n"].clone()),
            [4, 43, 16, 3, 10, 5].map(Value::from)
        );
    }

    fn carry_on_following(&self) {
        let (_server, address) = self.desk.listen("serve bus", "serve");
        self.desk.text(&format!("follow copy --from {address} --until-idle"));
        let digest = |bus| self.desk.json(&format!("verify {bus}"))[0]["digest"].clone();
        assert_eq!(digest("copy"), digest("bus"));
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.ring);
    }
}

fn check(archive: &Path) {
    let sample = Sample::unpack(archive);
    sample.check_is_as_it_was();
    sample.carry_on_feeding();
    sample.carry_on_writing();
    sample.carry_on_in_sql();
    sample.carry_on_following();
}

fn samples() -> Vec<PathBuf> {
    let samples = files_in(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples"));
    assert!(!samples.is_empty());
    samples
}

#[test]
fn the_bus_of_each_release_opens_whole_and_goes_on() {
    samples().iter().for_each(|archive| check(archive));
}

#[test]
fn a_newer_version_of_any_file_is_refused_with_both_numbers_and_no_repair_touches_it() {
    let feed = format!("feed bus {DAY}");
    for (place, command) in [
        ("bus/bus", "status bus"),
        ("bus/membership", &feed),
        ("bus/partitions/feed-0/manifest", &feed),
        ("bus/partitions/feed-0/catalog", "tail bus orders"),
        ("bus/partitions/feed-0/gaps", "status bus"),
        ("bus/partitions/feed-0/segments", "verify bus"),
        ("bus/partitions/feed-0/snapshots", &feed),
        ("bus/partitions/desk/readers", "tail bus tickets --name audit"),
        ("ring", "tail bus tickets"),
    ] {
        let sample = Sample::unpack(&samples().pop().unwrap());
        let file = match sample.desk.path(place) {
            _ if place == "ring" => sample.ring.clone(),
            folder if folder.is_dir() => files_in(folder).pop().unwrap(),
            file => file,
        };
        let mut bytes = fs::read(&file).unwrap();
        bytes[8] = 99;
        fs::write(&file, &bytes).unwrap();
        let output = sample.desk.run(command);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{place}");
        assert!(
            message.contains("has format version 99 and this build reads "),
            "{place}: {message}"
        );
        sample.desk.run("verify bus --repair");
        assert!(fs::read(&file).is_ok_and(|now| now == bytes), "{place}");
    }
}
