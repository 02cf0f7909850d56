//! The bytes of version 1, worked out from `docs/formats.md`. They must never change.

use deltabus_journal::EpochName;

use super::{Data, Hello, Inbox, Message, Outbox, Packer, Progress, Welcome};

const EPOCH: EpochName = EpochName { number: 2, id: 0xe1 };

/// The bytes of lines of hexadecimal words, each in the order that it is sent.
fn bytes(frame: &[&str]) -> Vec<u8> {
    let words = frame.iter().flat_map(|line| line.split(' '));
    words.flat_map(|word| u64::from_str_radix(word, 16).unwrap().to_be_bytes()).collect()
}

/// The message is written as this frame, and the frame is read as this message.
#[track_caller]
fn check(message: &Message<'_>, frame: &[&str]) {
    let (frame, mut outbox, mut inbox) = (bytes(frame), Outbox::default(), Inbox::new());
    message.write(&mut outbox);
    assert_eq!(outbox.unsent(), frame);

    inbox.space()[..frame.len()].copy_from_slice(&frame);
    inbox.filled(frame.len());
    assert_eq!(inbox.is_ready(), Ok(true));
    assert_eq!(Message::read(inbox.take().unwrap()).as_ref(), Some(message));
}

#[test]
fn a_hello_keeps_its_bytes() {
    let message = Message::Hello(Hello {
        token: b"sesame".to_vec(),
        name: "west".into(),
        bus: Some(0xb5),
        incarnations: [0xd1, 0xd2],
    });
    check(
        &message,
        &[
            "0a00000069ed6f4b 646275732e6e6574 0100000000000000 0600000000000000",
            "736573616d650400 0000000000007765 7374010000000000 0000b50000000000",
            "0000d10000000000 0000d20000000000 0000000000000000",
        ],
    );
}

#[test]
fn a_hello_of_another_version_keeps_its_bytes() {
    let message = Message::OtherVersion(2);
    check(&message, &["020000006e79272e 646275732e6e6574 0200000000000000"]);
}

#[test]
fn a_refusal_keeps_its_bytes() {
    let message = Message::Refusal { is_final: true, cause: "no".into() };
    check(
        &message,
        &[
            "04000000ec844027 0100000000000000 0100000000000000 0200000000000000",
            "6e6f000000000000",
        ],
    );
}

#[test]
fn a_welcome_keeps_its_bytes() {
    let message = Message::Welcome(Welcome { bus: 0xb5, term: 3, from_ring: true });
    check(
        &message,
        &[
            "04000000ab790091 0200000000000000 b500000000000000 0300000000000000",
            "0100000000000000",
        ],
    );
}

#[test]
fn an_offer_keeps_its_bytes() {
    let message = Message::Offer { partition: "desk".into(), history: vec![(EPOCH, 40)] };
    check(
        &message,
        &[
            "07000000ac5aed99 0300000000000000 0400000000000000 6465736b01000000",
            "0000000002000000 00000000e1000000 0000000028000000 0000000000000000",
        ],
    );
}

#[test]
fn a_resume_keeps_its_bytes() {
    let message = Message::Resume { lane: 1, block: 40 };
    check(&message, &["0300000025152216 0400000000000000 0100000000000000 2800000000000000"]);
}

#[test]
fn an_epoch_keeps_its_bytes() {
    let message = Message::Epoch { lane: 1, epoch: EPOCH };
    check(
        &message,
        &[
            "04000000bc352fa1 0500000000000000 0100000000000000 0200000000000000",
            "e100000000000000",
        ],
    );
}

#[test]
fn an_install_keeps_its_bytes() {
    let message = Message::Install {
        lane: 1,
        time_ns: -2,
        history: vec![(EPOCH, 40)],
        sources: vec!["feed-0".parse().unwrap()],
    };
    check(
        &message,
        &[
            "0a00000012820f9d 0600000000000000 0100000000000000 feffffffffffffff",
            "0100000000000000 0200000000000000 e100000000000000 2800000000000000",
            "0100000000000000 0600000000000000 666565642d300000",
        ],
    );
}

#[test]
fn progress_keeps_its_bytes() {
    let message = Message::Progress(Progress {
        lanes: vec![(40, 39)],
        in_sync: vec!["east".into(), "west".into()],
    });
    check(
        &message,
        &[
            "08000000b43dae19 0700000000000000 0100000000000000 2800000000000000",
            "2700000000000000 0200000000000000 0400000000000000 6561737404000000",
            "0000000077657374",
        ],
    );
}

#[test]
fn what_is_held_keeps_its_bytes() {
    let message = Message::Held(vec![40, 7]);
    check(
        &message,
        &[
            "04000000f75a463c 0800000000000000 0200000000000000 2800000000000000",
            "0700000000000000",
        ],
    );
}

#[test]
fn blocks_and_snapshots_keep_their_bytes() {
    let blocks: &[&str] = &[
        "060000006736952f 0900000000000000 0100000000000000 2900000000000000",
        "0500000000000000 aa00000000000000 bb00000000000000",
    ];
    let snapshot: &[&str] = &[
        "0600000003034769 0a00000000000000 0100000000000000 2900000000000000",
        "0500000000000000 aa00000000000000 bb00000000000000",
    ];
    for (kind, frame) in [(Data::Blocks, blocks), (Data::Snapshot, snapshot)] {
        let fragments = &[(2 << 1) | 1, 0xaa, 0xbb];
        check(&Message::Data { kind, lane: 1, number: 41, fragments }, frame);

        let mut outbox = Outbox::default();
        let mut packer = Packer::new(&mut outbox, kind, 1, 41);
        packer.push(&[0xaa], &[0xbb]);
        packer.finish();
        assert_eq!(outbox.unsent(), bytes(frame));
    }
}
