//! The bytes of each version, worked out from `docs/formats.md`. They must never change.

use deltabus_journal::EpochName;

use super::{
    DataKind, Fragmenter, Heartbeat, Hello, Lineage, Origin, PartitionEnds, PeerMessage, Promotion,
    ReceiveBuffer, SendBuffer, Welcome,
};

const EPOCH: EpochName = EpochName { number: 2, id: 0xe1 };

/// The bytes of hexadecimal words, each in the order that it is sent.
fn bytes(frame: &str) -> Vec<u8> {
    let words = frame.split_whitespace();
    words.flat_map(|word| u64::from_str_radix(word, 16).unwrap().to_be_bytes()).collect()
}

/// The message is written as this frame, and the frame is read as this message.
#[track_caller]
fn check(message: &PeerMessage<'_>, frame: &str) {
    let frame = bytes(frame);
    let mut output = SendBuffer::default();
    message.write(&mut output);
    assert_eq!(output.unsent(), frame);

    let mut input = ReceiveBuffer::new();
    input.space()[..frame.len()].copy_from_slice(&frame);
    input.filled(frame.len());
    assert_eq!(input.is_ready(), Ok(true));
    assert_eq!(PeerMessage::read(input.take().unwrap()).as_ref(), Some(message));
}

#[test]
fn the_handshake_keeps_its_bytes() {
    let message = PeerMessage::Hello(Hello {
        token: b"sesame".to_vec(),
        name: "west".into(),
        bus: Some(0xb5),
        incarnations: [0xd1, 0xd2],
        lineage: None,
    });
    let frame = "0a00000069ed6f4b 646275732e6e6574 0100000000000000 0600000000000000
                 736573616d650400 0000000000007765 7374010000000000 0000b50000000000
                 0000d10000000000 0000d20000000000 0000000000000000";
    check(&message, frame);

    let message = PeerMessage::OtherVersion(2);
    check(&message, "020000006e79272e 646275732e6e6574 0200000000000000");

    let message = PeerMessage::Refusal { is_final: true, cause: "no".into() };
    let frame = "04000000ec844027 0100000000000000 0100000000000000 0200000000000000
                 6e6f000000000000";
    check(&message, frame);

    let message =
        PeerMessage::Welcome(Welcome { bus: 0xb5, term: 3, from_ring: true, origin: None });
    let frame = "04000000ab790091 0200000000000000 b500000000000000 0300000000000000
                 0100000000000000";
    check(&message, frame);
}

#[test]
fn version_2_adds_the_lineage_to_the_end_of_the_handshake() {
    let lineage = Lineage(vec![Promotion { term: 3, id: 0xa1 }]);
    let message = PeerMessage::Hello(Hello {
        token: Vec::new(),
        name: "west".into(),
        bus: None,
        incarnations: [0xd1, 0xd2],
        lineage: Some(lineage.clone()),
    });
    let frame = "0d000000d5cebc7d 646275732e6e6574 0100000000000000 0000000000000000
                 0400000000000000 7765737400000000 0000000000000000 00000000d1000000
                 00000000d2000000 0000000002000000 0000000001000000 0000000003000000
                 00000000a1000000 0000000000000000";
    check(&message, frame);

    let origin = Some(Origin { lineage, is_fixed: true });
    let message = PeerMessage::Welcome(Welcome { bus: 0xb5, term: 3, from_ring: true, origin });
    let frame = "09000000aca97bc7 0200000000000000 b500000000000000 0300000000000000
                 0100000000000000 0200000000000000 0100000000000000 0300000000000000
                 a100000000000000 0100000000000000";
    check(&message, frame);
}

#[test]
fn the_messages_about_one_partition_keep_their_bytes() {
    let message = PeerMessage::Offer { partition: "desk".into(), history: vec![(EPOCH, 40)] };
    let frame = "07000000ac5aed99 0300000000000000 0400000000000000 6465736b01000000
                 0000000002000000 00000000e1000000 0000000028000000 0000000000000000";
    check(&message, frame);

    let message = PeerMessage::Resume { index: 1, block: 40 };
    check(&message, "0300000025152216 0400000000000000 0100000000000000 2800000000000000");

    let message = PeerMessage::Epoch { index: 1, epoch: EPOCH };
    let frame = "04000000bc352fa1 0500000000000000 0100000000000000 0200000000000000
                 e100000000000000";
    check(&message, frame);

    let message = PeerMessage::Install {
        index: 1,
        time_ns: -2,
        history: vec![(EPOCH, 40)],
        upstream: vec!["feed-0".parse().unwrap()],
    };
    let frame = "0a00000012820f9d 0600000000000000 0100000000000000 feffffffffffffff
                 0100000000000000 0200000000000000 e100000000000000 2800000000000000
                 0100000000000000 0600000000000000 666565642d300000";
    check(&message, frame);
}

#[test]
fn heartbeats_and_acks_keep_their_bytes() {
    let message = PeerMessage::Heartbeat(Heartbeat {
        partitions: vec![PartitionEnds { published: 40, replicated: 39 }],
        in_sync: vec!["east".into(), "west".into()],
        out_of_action: Vec::new(),
    });
    let frame = "08000000b43dae19 0700000000000000 0100000000000000 2800000000000000
                 2700000000000000 0200000000000000 0400000000000000 6561737404000000
                 0000000077657374";
    check(&message, frame);

    let message = PeerMessage::Ack(vec![40, 7]);
    let frame = "04000000f75a463c 0800000000000000 0200000000000000 2800000000000000
                 0700000000000000";
    check(&message, frame);
}

#[test]
fn blocks_and_snapshots_keep_their_bytes() {
    let blocks = "060000006736952f 0900000000000000 0100000000000000 2900000000000000
                 0500000000000000 aa00000000000000 bb00000000000000";
    let snapshot = "0600000003034769 0a00000000000000 0100000000000000 2900000000000000
                 0500000000000000 aa00000000000000 bb00000000000000";
    for (kind, frame) in [(DataKind::Blocks, blocks), (DataKind::Snapshot, snapshot)] {
        let fragments = &[(2 << 1) | 1, 0xaa, 0xbb];
        check(&PeerMessage::Data { kind, index: 1, number: 41, fragments }, frame);

        let mut output = SendBuffer::default();
        let mut fragmenter = Fragmenter::new(&mut output, kind, 1, 41);
        fragmenter.push(&[0xaa], &[0xbb]);
        fragmenter.finish();
        assert_eq!(output.unsent(), bytes(frame));
    }
}
