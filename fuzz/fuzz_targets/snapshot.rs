//! A damaged snapshot, through to the tables and books that are restored from it.
#![no_main]

use std::fs;
use std::sync::LazyLock;

use arbitrary::Arbitrary;
use deltabus::Config;
use deltabus_fuzz::{Change, Edit, Expect, Remains, Sample, Usage};

const ENVELOPE_BYTES: usize = 16;
const HEADER_BYTES: usize = ENVELOPE_BYTES + 40;

#[derive(Arbitrary, Debug)]
struct Input {
    usage: Usage,
    /// Whether checksums are made to cover the edits of the file. They always cover the changes.
    sealed: bool,
    edits: Vec<Edit>,
    changes: Vec<Change>,
}

static SAMPLE: LazyLock<Sample> =
    LazyLock::new(|| Sample::write(Config::default().ring_bytes(1 << 10), Remains::Closed));

libfuzzer_sys::fuzz_target!(|input: Input| {
    let scratch = SAMPLE.restore();
    let partition = scratch.partition();
    let snapshot = partition.snapshots().list().unwrap().remove(0);
    if !input.changes.is_empty() {
        let mut sound = partition.snapshots().open(&snapshot).unwrap();
        let frames: Vec<_> = std::iter::from_fn(|| Some(sound.read().unwrap()?.to_vec())).collect();
        let mut draft = partition.snapshots().draft().unwrap();
        Change::apply_all(&input.changes, &frames).iter().for_each(|f| draft.write(f).unwrap());
        draft.commit(sound.position(), sound.time_ns()).unwrap();
    }
    let mut bytes = fs::read(&snapshot.path).unwrap();
    Edit::apply_all(&input.edits, &mut bytes);
    if input.sealed {
        seal(&mut bytes);
    }
    fs::write(&snapshot.path, bytes).unwrap();

    let expect = match (input.changes.is_empty(), input.edits.is_empty()) {
        (true, true) => Expect::Sound(&SAMPLE),
        (true, false) if !input.sealed => Expect::Detected(&SAMPLE),
        _ => Expect::Forged,
    };
    input.usage.run(&scratch, expect);
});

/// Gives the header, and each frame that can be found, the checksum of what it now holds.
fn seal(file: &mut [u8]) {
    let checksum = crc32fast::hash(&file[ENVELOPE_BYTES..HEADER_BYTES]);
    file[ENVELOPE_BYTES - 4..ENVELOPE_BYTES].copy_from_slice(&checksum.to_le_bytes());
    let mut offset = HEADER_BYTES;
    while let Some((header, rest)) = file[offset..].split_first_chunk_mut::<12>()
        && let [_, stored_bytes, _] = bytemuck::cast::<_, [u32; 3]>(*header)
        && let Some(stored) = rest.get(..stored_bytes as usize)
    {
        let covered = [&(offset as u64).to_le_bytes()[..], &header[..4], stored].concat();
        header[8..].copy_from_slice(&crc32fast::hash(&covered).to_le_bytes());
        offset += header.len() + stored.len();
    }
}
