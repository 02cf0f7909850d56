//! MoldUDP64 packets in any order and with any messages, in a pcap or a pcapng that may be damaged.
#![no_main]

#[path = "../src/market.rs"]
mod market;

/// A packet's session, its sequence number, and each message's type and first bytes.
type Packet<'a> = (bool, u8, Vec<(u8, &'a [u8])>);

fn frame((session, sequence, messages): &Packet<'_>) -> Vec<u8> {
    let sequence =
        if *sequence < 250 { u64::from(*sequence) } else { u64::MAX - u64::from(255 - sequence) };
    let mut mold = [
        &[u8::from(*session); 10][..],
        &sequence.to_be_bytes(),
        &(messages.len() as u16).to_be_bytes(),
    ]
    .concat();
    for (kind, start) in messages {
        mold.extend([0, 50, b"SRHhAFECXDUPQBz"[usize::from(*kind) % 15]]);
        mold.extend(start.iter().copied().chain(std::iter::repeat(0)).take(49));
    }
    let [ip, udp] = [28, 8].map(|header| ((header + mold.len()) as u16).to_be_bytes());
    [&[0; 12][..], &[8, 0, 0x45, 0], &ip, &[0, 0, 0, 0, 8, 17], &[0; 14], &udp, &[0; 2], &mold]
        .concat()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<(u16, u8)>, Vec<Packet<'_>>)| {
    let (is_pcapng, damage, packets) = input;
    let mut file = match is_pcapng {
        true => words(&[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, u32::MAX, u32::MAX, 28, 1, 20, 1, 0, 20]),
        false => words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1]),
    };
    for mut frame in packets.iter().map(frame) {
        frame.resize(frame.len().next_multiple_of(4), 0);
        let len = frame.len() as u32;
        file.extend(match is_pcapng {
            true => {
                [words(&[6, 32 + len, 0, 1 << 18, 0, len, len]), frame, words(&[32 + len])].concat()
            }
            false => [words(&[1 << 30, 0, len, len]), frame].concat(),
        });
    }
    damage.into_iter().for_each(|(at, byte)| {
        file.get_mut(usize::from(at)).into_iter().for_each(|old| *old = byte)
    });
    market::read_market_file(file);
});
