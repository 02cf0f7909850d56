//! The commands that look after a bus, and those that go back in time.

use std::fs;

use serde_json::json;

use crate::fixture::{Desk, SMALL, wait_until};

#[test]
fn config_shows_and_sets_what_the_bus_stores() {
    let desk = Desk::new();
    assert!(desk.error("config bus", 1).contains("there is no bus"));
    for (key, value) in [
        ("ring-size", "64KiB"),
        ("segment-size", "1MiB"),
        ("sync-interval", "500us"),
        ("snapshot-size", "none"),
        ("retention-size", "2GiB"),
        ("retention-age", "7d"),
        ("when-disk-fails", "publish"),
        ("stall-timeout", "3s"),
        ("evict-after", "1m"),
        ("ring-directory", "/dev/shm"),
    ] {
        desk.text(&format!("config bus {key} {value}"));
        assert_eq!(desk.text(&format!("config bus {key}")), format!("{value}\n"));
        assert_eq!(desk.json("config bus")[0][key], value);
    }
    let before = desk.text("config bus");
    for (arguments, status) in [
        ("colour", 2),
        ("ring-size big", 2),
        ("sync-interval 5", 2),
        ("ring-size 3000", 1),
        ("archive false", 1),
    ] {
        desk.error(&format!("config bus {arguments}"), status);
    }
    assert_eq!(desk.text("config bus"), before);
}

#[test]
fn books_and_deltas_are_had_from_a_time_or_a_position() {
    let desk = Desk::new();
    desk.text(&format!("feed bus {SMALL}"));
    let history = desk.json("book bus --history");
    for book in &history {
        assert_eq!(
            desk.json(&format!("book bus --at {}", book["time"].as_str().unwrap())),
            std::slice::from_ref(book)
        );
    }
    let local = desk
        .command("book bus ABC --format json --at")
        .arg("2020-01-30 09:30:01.5 America/New_York")
        .output();
    assert_eq!(
        crate::fixture::parse(str::from_utf8(&local.unwrap().stdout).unwrap()),
        [history[1].clone()]
    );
    assert!(
        desk.error("book bus ABC --at 2020-01-01T00:00:00Z", 1)
            .contains("had no instrument ABC then")
    );
    assert!(desk.error("book bus --at 2020-01-30T09:30:00", 2).contains("is not a time"));
    assert!(desk.error("book bus --at other:1:1", 1).contains("no partition other"));

    let deltas = desk.json("tail bus orders --from 2020-01-30T14:30:03Z");
    assert_eq!(deltas, desk.json("tail bus orders")[4..]);
    assert_eq!(
        desk.json(&format!("book bus --at {}", deltas[0]["position"].as_str().unwrap())),
        [history[3].clone()]
    );
    assert!(desk.json("tail bus --from 2021-01-01T00:00:00Z").is_empty());
}

#[test]
fn the_end_of_a_day_keeps_the_rows_and_frees_the_disk() {
    let desk = Desk::new();
    let file = desk.simulate("AAA", 30_000);
    desk.text("config bus segment-size 16KiB");
    desk.text(&format!("feed bus {file} --limit 100"));
    let first = desk.json("tail bus --name audit");
    desk.text(&format!("feed bus {file}"));
    let all = desk.json("tail bus");
    let book = desk.text("book bus");
    let verified = desk.json("verify bus");

    let published = desk.partition()["published"].clone();
    assert_eq!(desk.json("snapshot bus")[0]["block"], published);
    assert_eq!(desk.json("backup bus copy")[0]["block"], published);
    assert!(desk.error("backup bus copy", 1).contains("already holds files"));
    assert!([first, desk.json("tail copy --name audit")].concat() == all);

    let prune = "prune bus --before 2020-01-30T14:30:20Z";
    assert!(desk.error(prune, 1).contains("reader audit has only read up to feed-0:1:"));
    let pruned = &desk.json(&format!("{prune} --force"))[0];
    assert!(pruned["removedBytes"].as_u64() > Some(0));
    // The oldest block may have no delta to show.
    let gone = all.partition_point(|delta| delta["block"].as_u64() < pruned["oldest"].as_u64());
    assert!(gone > 0 && desk.json("tail bus") == all[gone..]);
    assert!(String::from_utf8(desk.run("tail bus").stderr).unwrap().contains("no longer kept"));
    for gone in [
        "tail bus --name audit",
        "tail bus --from feed-0:1:9",
        "book bus --at 2020-01-30T14:30:01Z",
    ] {
        assert!(
            desk.error(gone, 1)
                .contains(&format!("left after it is feed-0:2:{}", pruned["oldest"])),
            "{gone}"
        );
    }
    assert_eq!(
        (desk.text("book bus"), &desk.json("verify bus")[0]["digest"]),
        (book, &verified[0]["digest"])
    );
    assert_eq!(desk.json(&format!("feed bus {file}"))[0]["messages"], 0);

    desk.text("prune bus --forget audit");
    assert_eq!(desk.partition()["namedReaders"], json!([]));
    assert!(desk.error("prune bus --forget audit", 1).contains("no named reader audit"));
}

#[test]
fn verify_says_what_a_repair_would_drop_and_a_feed_then_fills_it_in() {
    let desk = Desk::new();
    let file = desk.simulate("AAA", 20_000);
    desk.text("config bus segment-size 16KiB");
    desk.text(&format!("feed bus {file}"));
    let sound = desk.json("verify bus");
    assert_eq!(
        (&sound[0]["ok"], &sound[0]["blocks"]),
        (&json!(true), &desk.partition()["published"])
    );

    let segments = fs::read_dir(desk.path("bus/partitions/feed-0/segments")).unwrap();
    let segment = segments.map(|entry| entry.unwrap().path()).max().unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&segment, &bytes).unwrap();
    assert!(desk.error(&format!("feed bus {file}"), 1).contains("is damaged at byte"));
    let output = desk.run("verify bus");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stdout).unwrap().contains("a repair would drop blocks"));
    assert_eq!(fs::read(&segment).unwrap(), bytes);

    let repaired = &desk.json("verify bus --repair")[0];
    let kept = std::path::Path::new(repaired["damage"][0]["keptIn"].as_str().unwrap());
    assert_eq!(fs::read(kept.join(segment.file_name().unwrap())).unwrap(), bytes);
    assert_eq!(repaired["damage"][0]["lostBlocks"]["last"], sound[0]["blocks"]);
    desk.text(&format!("feed bus {file}"));
    assert_eq!(desk.json("verify bus"), sound);
}

#[test]
fn status_check_fails_on_a_dead_writer_lag_or_low_disk() {
    let desk = Desk::new();
    let file = desk.simulate("AAA", 20_000);
    let objection = |arguments: &str| {
        let output = desk.run(&format!("status bus --check {arguments}"));
        assert_eq!(output.status.code(), Some(i32::from(!output.stderr.is_empty())));
        String::from_utf8(output.stderr).unwrap()
    };
    let writer = desk.start(&format!("feed bus {file} --rate 200"), "feed");
    wait_until(|| desk.partition()["published"].as_u64() > Some(5));
    assert_eq!(objection("--min-free 0"), "");
    assert!(objection("--min-free 1000TiB").contains("which is under 1000TiB"));

    let bus = deltabus::Bus::open_existing(desk.path("bus")).unwrap();
    let reader = bus.reader("feed-0", &deltabus::ReaderOptions::default().name("idle")).unwrap();
    assert!(objection("--min-free 0 --max-lag 5").contains("reader \"idle\" of feed-0"));
    drop((reader, writer));
    assert!(objection("--min-free 0").contains("the writer of feed-0 has died"));
    desk.text("status bus");
    desk.text(&format!("feed bus {file}"));
    assert_eq!(objection("--min-free 0"), "");
}

#[test]
fn a_named_tail_prints_all_that_came_since_whatever_its_start_says() {
    for from in ["now", "2030-01-01T00:00:00Z"] {
        let desk = Desk::new();
        desk.text(&format!("feed bus {SMALL} --limit 2"));
        let before = desk.json("tail bus").len();
        let tail = format!("tail bus --name audit --from {from}");
        assert!(desk.json(&tail).is_empty());
        desk.text(&format!("feed bus {SMALL} {} --partitions 2", desk.simulate("AAA", 50)));
        assert_eq!(desk.json(&tail).len(), desk.json("tail bus").len() - before);
    }
}
