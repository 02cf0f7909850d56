//! What a peer sends: any bytes, and any bodies in frames whose checksums hold, in pieces of any size.
#![no_main]

#[path = "../../net/src/wire/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the rest is for sending")]
mod wire;

use wire::{FragmentAssembler, PeerMessage, ReceiveBuffer, SendBuffer};

/// Most words of a real body are small.
#[derive(Debug, arbitrary::Arbitrary)]
enum Word {
    Small(u8),
    Any(u64),
    Hello,
}

fn receive(stream: &[u8], piece: usize, mut each: impl FnMut(PeerMessage<'_>)) -> Option<()> {
    let mut input = ReceiveBuffer::new();
    let mut rest = stream;
    input.allow_large_frames();
    loop {
        while input.is_ready().ok()? {
            each(PeerMessage::read(input.take().ok()?)?);
        }
        let len = piece.min(rest.len()).min(input.space().len());
        if len == 0 {
            assert!(rest.is_empty(), "the buffer is full, and has no frame");
            return Some(());
        }
        input.space()[..len].copy_from_slice(rest.split_off(..len)?);
        input.filled(len);
    }
}

libfuzzer_sys::fuzz_target!(|case: (u8, Vec<Vec<Word>>, &[u8])| {
    let (piece, bodies, noise) = case;
    let mut output = SendBuffer::default();
    let mut assembler = FragmentAssembler::default();
    for body in bodies {
        output.begin();
        for word in body {
            output.extend(&[match word {
                Word::Small(word) => u64::from(word % 16),
                Word::Any(word) => word,
                Word::Hello => u64::from_le_bytes(*b"dbus.net"),
            }]);
        }
        output.end();
    }
    receive(&[output.unsent(), noise].concat(), 1 + usize::from(piece), |message| {
        if let PeerMessage::Data { fragments, .. } = message {
            let _ = assembler.take(fragments, |_| (), |_| Ok(()));
        }
        // What has been read is written as itself.
        let mut again = SendBuffer::default();
        message.write(&mut again);
        let mut input = ReceiveBuffer::new();
        input.allow_large_frames();
        input.space()[..again.unsent().len()].copy_from_slice(again.unsent());
        input.filled(again.unsent().len());
        assert_eq!(PeerMessage::read(input.take().unwrap()), Some(message));
    });
});
