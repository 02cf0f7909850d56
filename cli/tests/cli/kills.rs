//! SIGKILL for writers, standbys, readers and housekeeping commands, at random instants.
//!
//! `DELTABUS_KILLS` and `DELTABUS_SEED` change the count of kills and the seed.

use std::time::Duration;
use std::{env, fs, thread};

use deltabus::{Bus, Order, Reader, ReaderOptions, Timestamp};
use fastrand::Rng;

use crate::fixture::{Desk, Process, parse, wait_until};

const PARTITIONS: [&str; 2] = ["feed-0", "feed-1"];
const KILLS_PER_BUS: u64 = 25;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

/// Follows one partition from outside, and is never killed.
struct Witness {
    reader: Reader,
    /// Each block's commit time and rows.
    blocks: Vec<String>,
}

impl Witness {
    fn new(bus: &Bus, partition: &str) -> Self {
        Self {
            reader: bus.reader(partition, &ReaderOptions::default()).unwrap(),
            blocks: Vec::new(),
        }
    }

    /// Counts are left out: a successor does not know of attempts that published nothing. So are
    /// the feed's bookmarks, which it writes in other blocks after a kill.
    fn follow(&mut self) -> &[String] {
        while let Some(block) = self.reader.read().unwrap() {
            let rows: Vec<_> = block
                .all_deltas()
                .filter(|delta| !delta.table().is_bookkeeping())
                .map(|delta| (delta.old(), delta.new()))
                .collect();
            self.blocks.push(format!("{:?} {rows:?}", block.time()));
            assert_eq!(block.position().block(), self.blocks.len() as u64);
        }
        &self.blocks
    }
}

struct Trial<'a> {
    desk: &'a Desk,
    feed: String,
    random: Rng,
    kills: u64,
}

impl Trial<'_> {
    /// Small rings, segments and snapshot intervals, so that kills fall in all of their changes.
    fn create_bus(&mut self) {
        for setting in
            ["ring-size 16KiB", "segment-size 8KiB", "snapshot-size 16KiB", "sync-interval 1ms"]
        {
            self.desk.text(&format!("config bus {setting}"));
        }
    }

    /// A process that has ended by itself must have succeeded.
    fn kill(&mut self, mut process: Process, name: &str) {
        match process.0.try_wait().unwrap() {
            Some(status) => {
                assert!(status.success(), "{name}: {}", self.desk.read(&format!("{name}.err")));
            }
            None => self.kills += 1,
        }
    }

    fn pause(&mut self) {
        let longest_us = 1 << self.random.u32(10..18);
        thread::sleep(Duration::from_micros(self.random.u64(..longest_us)));
    }

    fn run(&mut self) -> [Vec<String>; 2] {
        let desk = self.desk;
        let target = self.kills + KILLS_PER_BUS;
        // The first feeds race each other to create the bus, and are killed at it.
        let creators = ["one", "two"].map(|name| {
            (desk.start(&format!("{} --standby --ring-size 16KiB", self.feed), name), name)
        });
        thread::sleep(Duration::from_micros(self.random.u64(..15_000)));
        creators.into_iter().for_each(|(process, name)| self.kill(process, name));
        self.create_bus();

        let bus = Bus::open_existing(desk.path("bus")).unwrap();
        let mut witnesses = PARTITIONS.map(|partition| Witness::new(&bus, partition));
        let feed = format!("{} --standby --rate 40000", self.feed);
        let roles =
            [&feed, &feed, "tail bus --follow --name audit", "book bus --follow", "snapshot bus"];
        let start = |role: usize| desk.start(roles[role], &role.to_string());
        let mut processes: Vec<_> = (0..roles.len()).map(start).collect();
        let mut epoch = 0;
        while self.kills < target {
            self.pause();
            let mut role = [0, 1, 0, 1, 0, 1, 2, 3, 4][self.random.usize(..9)];
            // On a busy machine, a feed might never get as far as writing between two kills.
            if self.random.u8(..4) == 0 {
                wait_until(|| {
                    let writer =
                        bus.status(PARTITIONS[1]).ok().filter(|status| status.epoch > epoch);
                    epoch = writer.as_ref().map_or(epoch, |status| status.epoch);
                    let pid = writer.as_ref().and_then(|status| status.writer_pid);
                    let ended =
                        (0..2).find(|&feed| processes[feed].0.try_wait().unwrap().is_some());
                    role = (0..2)
                        .find(|&feed| Some(processes[feed].0.id()) == pid)
                        .or(ended)
                        .unwrap_or(role);
                    writer.is_some() || ended.is_some()
                });
                self.pause();
            }
            self.kill(processes.remove(role), &role.to_string());
            processes.insert(role, start(role));
            witnesses.iter_mut().for_each(|witness| _ = witness.follow());
        }
        drop(processes);
        desk.text(&self.feed);
        let seen = witnesses.map(|mut witness| witness.follow().to_vec());
        for (partition, seen) in PARTITIONS.iter().zip(&seen) {
            assert!(
                Witness::new(&bus, partition).follow() == seen,
                "a published block has changed"
            );
        }
        seen
    }
}

#[test]
fn kills_at_random_instants_lose_and_repeat_nothing() {
    let desk = Desk::new();
    let files = ["AAA", "BBB", "CCC"].map(|symbol| desk.simulate(symbol, 15_000)).join(" ");
    let feed = |bus| format!("feed {bus} {files} --partitions 2");
    desk.text(&feed("calm"));
    let calm = Bus::open_existing(desk.path("calm")).unwrap();
    let expected = PARTITIONS.map(|partition| Witness::new(&calm, partition).follow().to_vec());
    let digest = desk.json("verify calm")[0]["digest"].clone();

    let random = Rng::with_seed(setting("DELTABUS_SEED", 1));
    let mut trial = Trial { desk: &desk, feed: feed("bus"), random, kills: 0 };
    let mut epochs = 0;
    while trial.kills < setting("DELTABUS_KILLS", 50) {
        assert!(trial.run() == expected, "the blocks differ from those of an undisturbed run");
        assert_eq!(desk.json("verify bus")[0]["digest"], digest);
        epochs += desk.partition()["epoch"].as_u64().unwrap();
        fs::remove_dir_all(desk.path("bus")).unwrap();
    }
    println!("{} kills, {epochs} epochs", trial.kills);
    assert!(epochs > trial.kills / 10, "too few kills hit a writer: {epochs} epochs");
}

#[test]
fn a_feed_that_is_killed_at_full_speed_resumes_only_on_the_messages_that_it_applied() {
    const ROWS: usize = 100_000;
    const NAME: &str = "AAA_2020-01-30.csv";
    let desk = Desk::new();
    // Each row adds an order. The one that is `changed` has another price.
    let write = |rows: usize, changed: usize| {
        let row = |id| {
            format!("{}.{:03},1,{id},1,{},1\n", id / 1_000, id % 1_000, 1 + u8::from(id == changed))
        };
        fs::write(desk.path(NAME), (1..=rows).map(row).collect::<String>()).unwrap();
    };
    desk.text("config bus ring-size 16KiB");
    let bus = Bus::open_existing(desk.path("bus")).unwrap();
    let published = || bus.status(PARTITIONS[0]).map_or(0, |status| status.published);
    let feed = format!("feed bus {NAME}");
    let mut applied = 0;
    for round in 0..8 {
        write(ROWS, 0);
        let before = published();
        let mut process = desk.start(&feed, "feed");
        wait_until(|| published() > before + 500 || process.0.try_wait().unwrap().is_some());
        drop(process);

        let mut writer = bus.writer(PARTITIONS[0]).unwrap();
        let sharded = deltabus::TableOptions::default().sharded();
        let orders = writer.table_with::<Order>("orders", &sharded).unwrap();
        applied = writer.rows(orders).len();
        writer.table::<Order>(&format!("other{round}")).unwrap();
        writer.close().unwrap();
        if round % 2 == 1 {
            bus.prune(PARTITIONS[0], Timestamp::from_nanos(i64::MAX)).unwrap();
        } else {
            write(applied - 1, applied - 2);
            assert!(desk.error(&feed, 1).contains("goes on differently"));
        }
        write(ROWS, applied);
        assert!(desk.error(&feed, 1).contains("goes on differently"));
    }
    write(ROWS, applied + 1);
    let summary = &desk.json(&feed)[0];
    assert_eq!([&summary["alreadyApplied"], &summary["messages"]], [applied, ROWS - applied]);
}

#[test]
fn a_standby_carries_on_where_the_dead_writer_stopped_and_never_displaces_a_paused_one() {
    for archive in ["", " --memory-only"] {
        let desk = Desk::new();
        let file = desk.simulate("AAA", 20_000);
        let total = desk.json(&format!("feed calm {file}"))[0]["messages"].as_u64().unwrap();
        let primary = desk.start(&format!("feed bus {file} --rate 500{archive}"), "primary");
        wait_until(|| desk.partition()["published"].as_u64() > Some(50));
        let standby = desk.start(&format!("feed bus {file} --standby --format json"), "standby");
        let book = desk.start("book bus --follow --format json", "book");
        wait_until(|| {
            desk.read("standby.err").contains("standing by") && !desk.read("book").is_empty()
        });

        primary.signal(rustix::process::Signal::STOP);
        thread::sleep(Duration::from_millis(500));
        assert_eq!(desk.partition()["writer"]["pid"], primary.0.id());
        drop(primary);
        standby.succeeds();

        let summary = &parse(&desk.read("standby"))[0];
        let [new, old] = ["messages", "alreadyApplied"].map(|key| summary[key].as_u64().unwrap());
        assert!(old > 0 && new + old == total, "{summary}");
        assert_eq!(desk.partition()["epoch"], 2);
        let expected = &desk.json("book calm")[0];
        let last_book = || {
            desk.read("book").lines().last().and_then(|line| line.parse::<serde_json::Value>().ok())
        };
        if archive.is_empty() {
            wait_until(|| {
                last_book().is_some_and(|book| {
                    book["bids"] == expected["bids"] && book["asks"] == expected["asks"]
                })
            });
            assert_eq!(desk.json("verify bus"), desk.json("verify calm"));
        }
        drop(book);
    }
}

#[test]
fn a_stopped_reader_delays_no_one_and_then_catches_up() {
    let desk = Desk::new();
    let file = desk.simulate("AAA", 20_000);
    desk.text(&format!("feed bus {file} --limit 10 --ring-size 4KiB"));
    let reader = desk.start("tail bus --follow --format json", "tail");
    let slow = desk.start(&format!("feed bus {file} --rate 100"), "slow");
    wait_until(|| desk.partition()["readers"][0]["name"] == "tail");
    reader.signal(rustix::process::Signal::STOP);
    drop(slow);
    desk.text(&format!("feed bus {file}"));
    reader.signal(rustix::process::Signal::CONT);
    let expected = desk.text("tail bus --format json");
    wait_until(|| desk.read("tail").len() >= expected.len());
    assert!(desk.read("tail") == expected);
}

#[test]
fn processes_that_race_to_create_a_bus_get_one_valid_bus() {
    let desk = Desk::new();
    let file = desk.simulate("AAA", 200);
    desk.text(&format!("feed calm {file}"));
    for round in 0..20 {
        let racers =
            ["one", "two"].map(|name| desk.start(&format!("feed {round} {file} --standby"), name));
        racers.into_iter().for_each(Process::succeeds);
        assert_eq!(desk.json(&format!("verify {round}")), desk.json("verify calm"));
    }
}
