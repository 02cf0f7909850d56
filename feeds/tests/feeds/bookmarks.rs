//! What a feed stores to resume. Later releases must find it, so it must never change.

use bytemuck::{Pod, Zeroable};
use deltabus::{Row, TableOptions};
use deltabus_feeds::{MarketFile, ReplayOptions};

use crate::fixture::{Fixture, Itch, file};

#[derive(Row, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bookmark {
    #[row(key)]
    key: u64,
    place: u64,
}

fn day() -> MarketFile {
    let mut itch = Itch::default();
    itch.add(1, 7, b'B', 125, 100).message(b'X', 1, &[&7u64.to_be_bytes(), &3u32.to_be_bytes()]);
    file("day", itch.0).unwrap()
}

#[test]
fn a_bookmark_has_the_words_of_version_1() {
    let bus = Fixture::new();
    bus.feed(day()).unwrap();
    let (mut replica, _) = bus.replica("feed-0");
    let bookmarks = replica.table::<Bookmark>("_bookmarks").unwrap();
    let rows: Vec<_> = replica.rows(bookmarks).iter().map(|row| (row.key, row.place)).collect();
    assert_eq!(rows, [(0xade0_928d_8f16_d495, 0x2fa_1658)]);
}

#[test]
fn newer_bookmarks_are_refused_with_both_versions() {
    let (bus, newer) =
        (Fixture::new(), TableOptions::default().sharded().property("feed.version", "2"));
    bus.bus.writer("feed-0").unwrap().table_with::<Bookmark>("_bookmarks", &newer).unwrap();
    for standby in [false, true] {
        let mut options = ReplayOptions::default();
        options.standby = standby;
        let error = bus.feed_with(vec![day()], options).unwrap_err();
        assert!(error.to_string().contains("version 2 and this build reads 1"), "{error}");
    }
}
