use std::io::Read;

use deltabus::Timestamp;
use deltabus_feeds::{DbnFeed, FeedOptions, ItchFeed, Result};

use super::day::Day;
use super::{assert_has_all, from_file, options, staleness, with};
use crate::databento::events;
use crate::fixture::{Fixture, file, path};

fn push_itch(bus: &Fixture, options: &FeedOptions, bytes: &[u8], piece: usize) -> Result<u64> {
    let mut feed = ItchFeed::new(&bus.bus, bus.bus.writer("feed-0")?, options)?;
    bytes.chunks(piece).try_for_each(|piece| feed.push(piece, Timestamp::now()))?;
    feed.finish().map(|()| feed.summary().already_applied)
}

fn push_dbn(bus: &Fixture, options: &FeedOptions, bytes: &[u8], piece: usize) -> Result<u64> {
    let mut feed = DbnFeed::new(&bus.bus, bus.bus.writer("feed-0")?, options)?;
    bytes.chunks(piece).try_for_each(|piece| feed.push(piece, Timestamp::now()))?;
    feed.finish().map(|()| feed.summary().already_applied)
}

fn named() -> FeedOptions {
    with(|options| options.session = "STREAM".parse().ok())
}

#[test]
fn itch_in_pieces_of_any_size_gives_the_files_books() {
    let day = Day::simulate(600);
    let zero_prefixed: Vec<_> = day.0.iter().flat_map(|m| [&[0, 0], &m[..]].concat()).collect();
    let closed = [day.file(600), vec![0, 0]].concat();
    for (bytes, piece) in [(&closed, 1), (&closed, 1_000), (&zero_prefixed, 5)] {
        let bus = Fixture::new();
        push_itch(&bus, &options(), bytes, piece).unwrap();
        assert_has_all(&bus, &day);
    }
}

#[test]
fn a_named_stream_is_applied_once_and_another_goes_on_with_the_books() {
    let day = Day::simulate(600);
    let (start, whole) = (day.file(250), day.file(600));
    let bus = Fixture::new();
    assert_eq!(push_itch(&bus, &named(), &start, 100).unwrap(), 0);
    assert_eq!(push_itch(&bus, &named(), &whole, 100).unwrap(), 250);
    assert_has_all(&bus, &day);

    let bus = Fixture::new();
    push_itch(&bus, &options(), &start, 100).unwrap();
    push_itch(&bus, &options(), &whole[start.len()..], 100).unwrap();
    assert_has_all(&bus, &day);
}

#[test]
fn a_stream_that_is_cut_or_broken_keeps_its_whole_messages_and_names_the_byte() {
    let day = Day::simulate(100);
    let start = day.file(50);
    for tail in [&b"\0\x24A"[..], b"\0\x02A\0"] {
        let bus = Fixture::new();
        let error = push_itch(&bus, &options(), &[&start, tail].concat(), 9).unwrap_err();
        assert!(error.to_string().contains(&format!("byte {}:", start.len())), "{error}");
        assert_eq!(bus.books(), from_file(&day, 50).books());
    }
    let whole = events();
    let last = whole.len() - 56;
    let misaligned = [&whole[..last], &[5]].concat();
    for (bytes, at) in
        [(&whole[..last + 9], last), (&misaligned, last), (&whole[..20], 0), (&start, 0)]
    {
        let error = push_dbn(&Fixture::new(), &options(), bytes, 9).unwrap_err();
        assert!(error.to_string().contains(&format!("byte {at}:")), "{error}");
    }
}

#[test]
fn dbn_in_pieces_of_any_size_publishes_whole_events_once() {
    let (bytes, calm) = (events(), Fixture::new());
    calm.feed(file("x", bytes.clone()).unwrap()).unwrap();
    for piece in [1, 61, 10_000] {
        let bus = Fixture::new();
        let mut feed = DbnFeed::new(&bus.bus, bus.bus.writer("feed-0").unwrap(), &named()).unwrap();
        // The fourth record leaves its event open.
        feed.push(&bytes[..bytes.len() - 6 * 56], Timestamp::now()).unwrap();
        assert_eq!(bus.books(), ["5 bid 1 1:10", "6 "]);
        drop(feed);
        assert_eq!(push_dbn(&bus, &named(), &bytes, piece).unwrap(), 3);
        assert_eq!(
            (bus.books(), bus.levels(), bus.trades()),
            (calm.books(), calm.levels(), calm.trades())
        );
    }
}

#[test]
fn real_itch_and_dbn_give_the_books_of_their_files() {
    let names =
        ["itch/AAPL_01302020_first10k.itch", "itch/ex20101224.TEST_ITCH_50.gz", "dbn/CLX5_mbo.dbn"];
    for name in names.into_iter().chain(["dbn/esh4-glbx-mdp3-20231225.mbo.dbn.zst"]) {
        let Some(path) = path(name) else { return };
        let stored = std::fs::read(&path).unwrap();
        let mut bytes = Vec::new();
        match path.extension().unwrap().to_str() {
            Some("gz") => {
                _ = flate2::read::GzDecoder::new(&stored[..]).read_to_end(&mut bytes).unwrap();
            }
            Some("zst") => bytes = zstd::decode_all(&stored[..]).unwrap(),
            _ => bytes = stored,
        }
        let (bus, calm) = (Fixture::new(), Fixture::new());
        let push = if name.starts_with("itch") { push_itch } else { push_dbn };
        push(&bus, &options(), &bytes, 100_001).unwrap();
        calm.feed(file("x", bytes).unwrap()).unwrap();
        assert!(bus.books() == calm.books() && bus.levels() == calm.levels(), "{name}");
        assert!(bus.trades() == calm.trades(), "{name}");
    }
}

#[test]
fn a_stream_that_is_closed_leaves_its_books_stale_unless_it_was_finished() {
    for is_finished in [false, true] {
        let bus = Fixture::new();
        let mut feed =
            ItchFeed::new(&bus.bus, bus.bus.writer("feed-0").unwrap(), &named()).unwrap();
        feed.push(&Day::simulate(100).file(100), Timestamp::now()).unwrap();
        if is_finished {
            feed.finish().unwrap();
        }
        feed.close().unwrap();
        assert_eq!(staleness(&bus), [!is_finished; 3]);
    }
}
