//! What a peer sends: any bytes, and any bodies in frames whose checksums hold, in pieces of any size.
#![no_main]

#[path = "../../net/src/wire/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the rest is for sending")]
mod wire;

use wire::{Assembler, Inbox, Message, Outbox};

/// Most words of a real body are small.
#[derive(Debug, arbitrary::Arbitrary)]
enum Word {
    Small(u8),
    Any(u64),
    Hello,
}

fn receive(stream: &[u8], piece: usize, mut each: impl FnMut(Message<'_>)) -> Option<()> {
    let (mut inbox, mut rest) = (Inbox::new(), stream);
    inbox.trust();
    loop {
        while inbox.is_ready().ok()? {
            each(Message::read(inbox.take().ok()?)?);
        }
        let len = piece.min(rest.len()).min(inbox.space().len());
        if len == 0 {
            return rest
                .is_empty()
                .then_some(())
                .or_else(|| panic!("the inbox is full, and has no frame"));
        }
        inbox.space()[..len].copy_from_slice(rest.split_off(..len)?);
        inbox.filled(len);
    }
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Vec<Word>>, &[u8])| {
    let (piece, bodies, noise) = input;
    let (mut outbox, mut assembler) = (Outbox::default(), Assembler::default());
    for body in bodies {
        outbox.begin();
        for word in body {
            outbox.extend(&[match word {
                Word::Small(word) => u64::from(word % 16),
                Word::Any(word) => word,
                Word::Hello => u64::from_le_bytes(*b"dbus.net"),
            }]);
        }
        outbox.end();
    }
    receive(&[outbox.unsent(), noise].concat(), 1 + usize::from(piece), |message| {
        if let Message::Data { fragments, .. } = message {
            let _ = assembler.take(fragments, |_| (), |_| Ok(()));
        }
        // What has been read is written as itself.
        let mut again = Outbox::default();
        message.write(&mut again);
        let mut inbox = Inbox::new();
        inbox.trust();
        inbox.space()[..again.unsent().len()].copy_from_slice(again.unsent());
        inbox.filled(again.unsent().len());
        assert_eq!(Message::read(inbox.take().unwrap()), Some(message));
    });
});
