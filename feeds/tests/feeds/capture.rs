use etherparse::{PacketBuilder, VlanId};

use crate::fixture::{Fixture, Itch, file, limit, only, resumes_exactly_once, strict};

/// 2020-01-30 15:00 UTC.
const SECONDS: u32 = 1_580_396_400;

/// A frame with the messages from `first` on. Message `n` adds a bid at `n` to stock `n % 2 + 1`.
fn frame(session: &[u8; 10], first: u64, count: u16) -> Vec<u8> {
    let mut itch = Itch::default();
    (first..first + u64::from(count))
        .for_each(|n| _ = itch.add(n as u16 % 2 + 1, n, b'B', 1, n as u32 * 10_000));
    udp(&[session, &first.to_be_bytes()[..], &count.to_be_bytes(), &itch.0].concat())
}

fn udp(payload: &[u8]) -> Vec<u8> {
    let tagged = PacketBuilder::ethernet2([1; 6], [2; 6]).double_vlan(VlanId::ZERO, VlanId::ZERO);
    let mut frame = Vec::new();
    tagged
        .ipv4([10, 0, 0, 1], [233, 54, 12, 111], 8)
        .udp(1, 26_477)
        .write(&mut frame, payload)
        .unwrap();
    // The frame's own checksum, which some cards keep.
    frame.extend([0xee; 4]);
    frame
}

fn frames(packets: &[(u64, u16)]) -> Vec<Vec<u8>> {
    packets.iter().map(|&(first, count)| frame(b"SESSION001", first, count)).collect()
}

fn pcap(frames: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = [0xa1b2_c3d4, 0x0002_0004, 0, 0, 65_535, 1].map(u32::to_be_bytes).concat();
    for frame in frames {
        bytes.extend(
            [SECONDS, 0, frame.len() as u32, frame.len() as u32].map(u32::to_be_bytes).concat(),
        );
        bytes.extend(frame);
    }
    bytes
}

fn pcapng(frames: &[Vec<u8>]) -> Vec<u8> {
    let block = |kind: u32, words: &[u32], data: &[u8]| {
        let padded = data.len().next_multiple_of(4);
        let len = (12 + 4 * words.len() + padded) as u32;
        let start = [&[kind, len], words].concat().into_iter().flat_map(u32::to_le_bytes);
        start
            .chain(data.iter().copied())
            .chain(vec![0; padded - data.len()])
            .chain(len.to_le_bytes())
            .collect::<Vec<_>>()
    };
    let micros = u64::from(SECONDS) * 1_000_000;
    let packet = |frame: &Vec<u8>| {
        block(
            6,
            &[0, (micros >> 32) as u32, micros as u32, frame.len() as u32, frame.len() as u32],
            frame,
        )
    };
    let start =
        [block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, u32::MAX, u32::MAX], &[]), block(1, &[1, 0], &[])];
    start.into_iter().chain(frames.iter().map(packet)).flatten().collect()
}

#[test]
fn two_lines_and_other_traffic_give_each_message_once_and_in_order() {
    let mut frames = frames(&[(1, 2), (1, 2), (5, 1), (2, 3), (5, 1), (6, 0)]);
    frames.insert(0, udp(b"the answer of a name server"));
    for content in [pcap(&frames), pcapng(&frames)] {
        let bus = Fixture::new();
        let summary = bus.feed_with(vec![file("capture", content).unwrap()], strict()).unwrap();
        assert_eq!(bus.levels(), ["S1@XNAS 4x1 2x1 /", "S2@XNAS 5x1 3x1 1x1 /"]);
        assert_eq!(
            (summary.messages, summary.skipped["duplicate packets"], summary.missed),
            (5, 2, 0)
        );
        // Midnight in New York on the day of the capture.
        assert_eq!(bus.replica("feed-0").0.time().as_nanos() / 1_000_000_000, 1_580_360_400);
    }
}

#[test]
fn a_gap_is_reported_and_marks_every_book_stale() {
    for (packets, gap, books) in [
        (&[(1, 1), (4, 1)][..], (2, 3), ["S1@XNAS 4x1 / stale", "S2@XNAS 1x1 / stale"]),
        // Only a heartbeat shows this one.
        (&[(1, 2), (9, 0)], (3, 8), ["S1@XNAS 2x1 / stale", "S2@XNAS 1x1 / stale"]),
    ] {
        let bus = Fixture::new();
        let content = pcap(&frames(packets));
        let error = bus.feed_with(vec![file("c", content.clone()).unwrap()], strict()).unwrap_err();
        assert!(error.to_string().contains(&format!("messages {} to {}", gap.0, gap.1)), "{error}");
        let summary = bus.feed(file("c", content).unwrap()).unwrap();
        assert_eq!(
            (summary.gaps, summary.missed, bus.levels()),
            (vec![gap], gap.1 - gap.0 + 1, books.map(String::from).into())
        );
    }
}

#[test]
fn an_empty_message_takes_its_number_and_is_no_gap() {
    let mut frames = frames(&[(1, 2), (4, 1)]);
    frames.insert(1, udp(b"SESSION001\0\0\0\0\0\0\0\x03\0\x01\0\0"));
    let bus = Fixture::new();
    let summary = bus.feed_with(vec![file("c", pcap(&frames)).unwrap()], strict()).unwrap();
    assert_eq!(summary.skipped["empty messages"], 1);
    assert_eq!(bus.levels(), ["S1@XNAS 4x1 2x1 /", "S2@XNAS 1x1 /"]);
}

#[test]
fn a_gap_is_final_after_a_bounded_wait() {
    let packets: Vec<_> =
        [1].into_iter().chain(3..5_000).chain([2]).map(|first| (first, 1)).collect();
    let summary = Fixture::new().feed(file("c", pcap(&frames(&packets))).unwrap()).unwrap();
    assert_eq!((summary.gaps, summary.messages), (vec![(2, 2)], 4_998));
}

#[test]
fn a_capture_that_is_cut_off_or_mixes_feeds_gives_what_came_before_and_the_byte() {
    let whole = frames(&[(1, 2), (3, 1)]);
    let mixed = [whole[0].clone(), frame(b"SESSION002", 3, 1), whole[1].clone()];
    let cut = |mut content: Vec<u8>| content.drain(..content.len() - 9).collect::<Vec<_>>();
    for (content, reason, orders) in [
        (cut(pcap(&whole)), format!("byte {}: the file is cut off", pcap(&whole[..1]).len()), 2),
        (
            cut(pcapng(&whole)),
            format!("byte {}: the file is cut off", pcapng(&whole[..1]).len()),
            2,
        ),
        (pcap(&mixed), "mixes MoldUDP64 sessions".into(), 3),
    ] {
        let bus = Fixture::new();
        let error = bus.feed(file("c", content).unwrap()).unwrap_err();
        let (replica, table) = bus.replica("feed-0");
        assert!(
            error.to_string().contains(&reason) && replica.rows(table).len() == orders,
            "{error}"
        );
    }
    let error = file("c", pcap(&[udp(b"noise")])).unwrap_err();
    assert!(error.to_string().contains("no whole MoldUDP64 packet"), "{error}");
}

fn capture(packets: &[(u64, u16)]) -> deltabus_feeds::MarketFile {
    file("c", pcap(&frames(packets))).unwrap()
}

#[test]
fn packets_that_are_out_of_order_at_the_very_start_are_kept() {
    for first in [1, 1_001] {
        let later = (first + 1..first + 100).map(|sequence| (sequence, 1));
        let packets: Vec<_> = later.chain([(first, 1)]).collect();
        let summary = Fixture::new().feed_with(vec![capture(&packets)], strict()).unwrap();
        assert_eq!((summary.messages, summary.skipped.len()), (100, 0));
    }
}

#[test]
fn rotated_files_join_by_sequence_number_however_they_are_fed() {
    let files: [&[_]; 3] = [&[(1, 2), (3, 1)], &[(3, 1), (4, 2)], &[(6, 1)]];
    for runs in [
        &[&[0, 1, 2][..]][..],
        &[&[2, 0, 1]],
        &[&[0], &[1], &[2]],
        &[&[0, 1], &[1], &[1, 2], &[0]],
        &[&[0], &[1], &[0, 1, 2], &[2]],
    ] {
        let bus = Fixture::new();
        let feed = |run: &&[usize]| {
            bus.feed_with(run.iter().map(|&at| capture(files[at])).collect(), strict())
        };
        assert_eq!(runs.iter().map(|run| feed(run).unwrap().messages).sum::<u64>(), 6, "{runs:?}");
        assert_eq!(bus.levels(), ["S1@XNAS 6x1 4x1 2x1 /", "S2@XNAS 5x1 3x1 1x1 /"]);
    }
}

#[test]
fn a_packet_that_is_late_for_its_file_is_taken_from_the_next() {
    let files = vec![capture(&[(1, 2), (4, 1)]), capture(&[(3, 1), (5, 1)])];
    assert_eq!(Fixture::new().feed_with(files, strict()).unwrap().messages, 5);
}

#[test]
fn rotated_files_are_fed_for_one_symbol_and_then_for_the_rest() {
    let files = || [capture(&[(1, 3)]), capture(&[(3, 3)])];
    let bus = Fixture::new();
    let mut messages = Vec::new();
    for options in [only("S1"), strict()] {
        messages.extend(
            files().map(|file| bus.feed_with(vec![file], options.clone()).unwrap().messages),
        );
    }
    assert_eq!(messages, [1, 1, 2, 1]);
    assert_eq!(bus.levels(), ["S1@XNAS 4x1 2x1 /", "S2@XNAS 5x1 3x1 1x1 /"]);
}

#[test]
fn a_gap_between_files_marks_even_the_books_that_the_later_file_lacks() {
    let books = ["S1@XNAS 6x1 2x1 / stale", "S2@XNAS 1x1 / stale"];
    let files = || [capture(&[(1, 2)]), capture(&[(6, 1)])];
    let together = Fixture::new();
    assert_eq!(together.feed_with(files().into(), Default::default()).unwrap().gaps, [(3, 5)]);
    assert_eq!(together.levels(), books);

    let apart = Fixture::new();
    assert_eq!(files().map(|file| apart.feed(file).unwrap().missed), [0, 3]);
    assert_eq!(files().map(|file| apart.feed(file).unwrap().blocks), [0, 0]);
    assert_eq!(apart.levels(), books);

    let unfinished = Fixture::new();
    unfinished.feed_with(vec![capture(&[(1, 5)])], limit(2)).unwrap();
    assert_eq!(unfinished.feed(capture(&[(6, 1)])).unwrap().gaps, [(3, 5)]);
}

#[test]
fn another_protocol_is_refused_before_anything_is_applied() {
    for (kind, length) in [(b'A', 50), (b'Q', 23), (b'a', 20)] {
        let mut other = Itch::default();
        other.message(b'S', 0, &[b"O"]);
        let start = udp(&[b"SESSION001", &1u64.to_be_bytes()[..], &[0, 1], &other.0].concat());
        let mut other = Itch::default();
        other.message(kind, 1, &[&vec![b'B'; length]]);
        let next = udp(&[b"SESSION001", &2u64.to_be_bytes()[..], &[0, 1], &other.0].concat());
        let error = file("c", pcap(&[start, next])).unwrap_err();
        assert!(error.to_string().contains("another protocol than ITCH 5.0"), "{error}");
    }
}

#[test]
fn a_capture_that_starts_in_mid_session_is_stale() {
    let bus = resumes_exactly_once(|| capture(&[(5, 2)]));
    assert_eq!(bus.levels(), ["S1@XNAS 6x1 / stale", "S2@XNAS 5x1 / stale"]);
}

#[test]
fn a_stock_is_stale_if_an_earlier_capture_was_fed_only_for_another() {
    let bus = Fixture::new();
    bus.feed_with(vec![capture(&[(1, 2)])], only("S1")).unwrap();
    bus.feed(capture(&[(3, 2)])).unwrap();
    assert_eq!(bus.levels(), ["S1@XNAS 4x1 2x1 /", "S2@XNAS 3x1 / stale"]);

    // The second run has nothing to add, and shows that.
    let bus = Fixture::new();
    for options in [only("S2"), strict()] {
        bus.feed_with(vec![capture(&[(1, 1)])], options).unwrap();
    }
    bus.feed(capture(&[(2, 1)])).unwrap();
    assert_eq!(bus.levels(), ["S1@XNAS 2x1 /", "S2@XNAS 1x1 /"]);
}

#[test]
fn a_stock_that_first_appears_runs_after_a_gap_is_stale() {
    let between: &[&[_]] = &[&[(1, 1)], &[(3, 1)], &[(4, 1)]];
    for files in [between, &[&[(1, 1), (3, 1)], &[(4, 1)]]] {
        let bus = Fixture::new();
        files.iter().for_each(|packets| _ = bus.feed(capture(packets)).unwrap());
        assert_eq!(bus.levels(), ["S1@XNAS 4x1 / stale", "S2@XNAS 3x1 1x1 / stale"]);
    }
}

/// A capture of these messages of a day, which starts, and then gets a bid at `n` at `10 * n` seconds.
fn part_of_day(sequences: std::ops::Range<u64>) -> deltabus_feeds::MarketFile {
    let packet = |n: u64| {
        let mut itch = Itch::default();
        match n {
            1 => itch.message(b'S', 0, &[b"O"]),
            _ => itch.at(n * 10_000_000_000).add(1, n, b'B', 1, n as u32 * 10_000),
        };
        udp(&[b"SESSION001", &n.to_be_bytes()[..], &[0, 1], &itch.0].concat())
    };
    file("c", pcap(&sequences.map(packet).collect::<Vec<_>>())).unwrap()
}

#[test]
fn captures_that_are_fed_backwards_are_stale_and_report_what_is_missing_between_them() {
    for (earlier, gaps) in [
        (vec![part_of_day(1..3)], vec![(3, 4)]),
        (vec![part_of_day(1..5)], vec![]),
        (vec![part_of_day(1..5), part_of_day(5..7)], vec![]),
    ] {
        let bus = Fixture::new();
        bus.feed(part_of_day(5..7)).unwrap();
        assert_eq!(bus.feed_with(earlier, Default::default()).unwrap().gaps, gaps);
        assert_eq!(
            [bus.levels_at(25.0), bus.levels()].concat(),
            ["S1@XNAS 2x1 /", "S1@XNAS 6x1 5x1 / stale"]
        );
    }
    let bus = Fixture::new();
    bus.feed(part_of_day(5..7)).unwrap();
    let error = bus.feed_with(vec![part_of_day(1..3)], strict()).unwrap_err();
    assert!(error.to_string().contains("messages 3 to 4 are missing"), "{error}");
}
