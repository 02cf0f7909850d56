//! Damaged segments. They are built here, so that chunks can end at any line and checksums can
//! cover the damage. Without faults they must read as the sample, which keeps this file honest.
#![no_main]

use std::fs;
use std::sync::LazyLock;

use arbitrary::Arbitrary;
use bytemuck::{cast_slice, cast_slice_mut};
use deltabus::Config;
use deltabus_fuzz::{Edit, Expect, Remains, Sample, Usage};
use deltabus_journal::ReaderOptions;

const LINE_WORDS: usize = 7;

#[derive(Arbitrary, Debug)]
struct Input {
    usage: Usage,
    /// Whether the epoch is still open, as after a loss of power.
    open: bool,
    /// How the first chunks are cut. One more takes the rest.
    chunks: Vec<Chunk>,
}

#[derive(Arbitrary, Debug, Default)]
struct Chunk {
    lines: u8,
    starts_segment: bool,
    faults: Vec<Fault>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Fault {
    /// These four come before the checksums.
    Words(Edit),
    Compressed(Edit),
    Header(Edit),
    SegmentHeader(Edit),
    /// These come after them.
    Stored(Edit),
    Cut(u8),
}

/// One line of the ring, and the block that it is part of.
struct Line {
    words: Vec<u64>,
    block: u64,
    time_ns: u64,
    ends_block: bool,
}

static SAMPLES: LazyLock<[Sample; 2]> = LazyLock::new(|| {
    [Remains::Closed, Remains::Killed]
        .map(|remains| Sample::write(Config::default().ring_bytes(1 << 10), remains))
});

/// Each sample has its own, since declarations say when they were made.
static LINES: LazyLock<[Vec<Line>; 2]> = LazyLock::new(|| SAMPLES.each_ref().map(lines_of));

fn lines_of(sample: &Sample) -> Vec<Line> {
    let scratch = sample.restore();
    let mut lines = Vec::new();
    let mut reader = scratch.partition().reader(&ReaderOptions::default()).unwrap();
    while let Some(read) = reader.read().unwrap() {
        let block = read.number;
        let time_ns = read.time_ns as u64;
        for words in [&[time_ns], read.payload].concat().chunks(LINE_WORDS) {
            lines.push(Line { words: words.into(), block, time_ns, ends_block: false });
        }
        lines.last_mut().unwrap().ends_block = true;
    }
    lines
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let lines = &LINES[usize::from(input.open)];
    let sample = &SAMPLES[usize::from(input.open)];
    let scratch = sample.restore();
    let sound = scratch.files("segments").remove(0);
    // The magic number, the version, a checksum and the epoch's id.
    let front: [u64; 3] = bytemuck::pod_read_unaligned(&fs::read(&sound).unwrap()[..24]);
    // The durable note holds an offset in the sample's own segment.
    [sound, scratch.path("durable")].into_iter().chain(scratch.ring()).for_each(|path| {
        fs::remove_file(path).unwrap();
    });

    let rest = Chunk { lines: u8::MAX, ..Chunk::default() };
    let mut segments = Vec::new();
    let mut line = 0;
    let mut expect = Expect::Sound(sample);
    for chunk in input.chunks.iter().chain([&rest]) {
        if line == lines.len() {
            break;
        }
        if line == 0 || chunk.starts_segment && lines[line - 1].ends_block {
            let mark = mark(&lines[..line]);
            segments.push((mark[1] + 1, segment_header(front, mark, &chunk.faults)));
        }
        let end = lines.len().min(line + 1 + usize::from(chunk.lines));
        let file = &mut segments.last_mut().unwrap().1;
        file.extend(encode(&lines[..end], line, front[2], &chunk.faults));
        for fault in &chunk.faults {
            match *fault {
                Fault::Stored(edit) => edit.apply(file),
                Fault::Cut(bytes) => file.truncate(file.len().saturating_sub(bytes.into())),
                _ => expect = Expect::Forged,
            }
            if let Expect::Sound(sample) = expect {
                expect = Expect::Detected(sample);
            }
        }
        line = end;
    }
    for (first, bytes) in segments {
        fs::write(scratch.path(&format!("segments/{:010}-{first:020}.segment", 1)), bytes).unwrap();
    }
    input.usage.run(&scratch, expect);
});

/// The line after the last whole block in `lines`, that block, and its commit time.
fn mark(lines: &[Line]) -> [u64; 3] {
    let last = lines.iter().rposition(|line| line.ends_block);
    last.map_or([0; 3], |at| [at as u64 + 1, lines[at].block, lines[at].time_ns])
}

fn segment_header(front: [u64; 3], mark: [u64; 3], faults: &[Fault]) -> Vec<u8> {
    let mut bytes = cast_slice(&[front, mark]).to_vec();
    for fault in faults {
        if let Fault::SegmentHeader(edit) = fault {
            edit.apply(&mut bytes[16..]);
        }
    }
    let checksum = crc32fast::hash(&bytes[16..]);
    bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

/// The chunk of `lines` from `first` on.
fn encode(lines: &[Line], first: usize, epoch_id: u64, faults: &[Fault]) -> Vec<u8> {
    let mut words = Vec::new();
    for fragment in lines[first..].split_inclusive(|line| line.ends_block) {
        let len: usize = fragment.iter().map(|line| line.words.len()).sum();
        words.push((len as u64) << 1 | u64::from(fragment[fragment.len() - 1].ends_block));
        words.extend(fragment.iter().flat_map(|line| &line.words));
    }
    for fault in faults {
        if let Fault::Words(edit) = fault {
            edit.apply(cast_slice_mut(&mut words));
        }
    }
    let mut body = vec![0; lz4_flex::block::get_maximum_output_size(words.len() * 8)];
    let stored = lz4_flex::block::compress_into(cast_slice(&words), &mut body).unwrap();
    body.truncate(stored);

    let [line, block, time_ns] = mark(lines);
    let begun_ns = lines[lines.len() - 1].time_ns;
    let sizes = (stored as u64) << 32 | words.len() as u64;
    let header = [first as u64, lines.len() as u64, line, block, time_ns, begun_ns, sizes];
    let mut header = cast_slice(&header).to_vec();
    for fault in faults {
        match fault {
            Fault::Compressed(edit) => edit.apply(&mut body),
            Fault::Header(edit) => edit.apply(&mut header),
            _ => {}
        }
    }
    header.extend(crc32fast::hash(&body).to_le_bytes());
    header.extend(crc32fast::hash(&[&epoch_id.to_le_bytes()[..], &header].concat()).to_le_bytes());
    [header, body].concat()
}
