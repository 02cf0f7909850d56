use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use deltabus_journal::{Directory, Error, ReaderOptions};

use crate::fixture::{Fixture, drain, files, tiny, try_drain, write};

#[test]
fn any_flipped_byte_gives_an_error_or_the_right_blocks() {
    let bus = Fixture::new(tiny().with(|config| config.segment_bytes = 600));
    (0..2).for_each(|_| write(&mut bus.writer(), 8));
    let root = bus.partition.directory().path();
    let read = || {
        let partition = Directory::open_existing(root)?.partition("p")?;
        try_drain(&mut partition.reader(&ReaderOptions::default())?)
    };
    for path in files(root) {
        let file = File::options().write(true).open(&path).unwrap();
        for (offset, byte) in (0..).zip(fs::read(&path).unwrap()) {
            file.write_all_at(&[byte ^ 1 << (offset % 8)], offset).unwrap();
            match read() {
                Ok(blocks) => assert_eq!(blocks, 1..17, "{path:?} at {offset}"),
                Err(
                    Error::Damaged { path: named, .. } | Error::NewerFormat { path: named, .. },
                ) => {
                    assert_eq!(named, path);
                }
                Err(other) => panic!("{path:?} at {offset}: {other}"),
            }
            file.write_all_at(&[byte], offset).unwrap();
        }
    }
}

#[test]
fn a_missing_or_shortened_segment_is_an_error() {
    let bus = Fixture::new(tiny().with(|config| config.segment_bytes = 1 << 10));
    write(&mut bus.writer(), 60);
    for segment in bus.segments() {
        let bytes = fs::read(&segment).unwrap();
        fs::write(&segment, &bytes[..bytes.len() - 1]).unwrap();
        assert!(matches!(try_drain(&mut bus.reader()), Err(Error::Damaged { .. })));
        fs::remove_file(&segment).unwrap();
        assert!(matches!(try_drain(&mut bus.reader()), Err(Error::Damaged { .. })));
        fs::write(&segment, bytes).unwrap();
    }
    assert_eq!(drain(&mut bus.reader()), 1..61);
}

#[test]
fn a_damaged_stamp_is_an_error_and_never_an_endless_wait() {
    let bus = Fixture::new(tiny().memory_only());
    let mut writer = bus.writer();
    (0..3).for_each(|_| writer.append(0, &[9; 13]).unwrap());
    let ring = File::options().read(true).write(true).open(&bus.ring_files()[0]).unwrap();
    // The third line starts the second block.
    let offset = (40 << 10) + 2 * 64;
    let mut stamp = [0; 8];
    ring.read_exact_at(&mut stamp, offset).unwrap();

    for bit in (0..5).chain(8..64) {
        ring.write_all_at(&(u64::from_le_bytes(stamp) ^ 1 << bit).to_le_bytes(), offset).unwrap();
        let mut reader = bus.reader();
        let mut read = || {
            while reader.advance()? {}
            reader.writer_state()
        };
        assert!(read().is_err(), "bit {bit}");
    }
}

#[test]
fn a_ring_that_is_not_one_is_an_error() {
    let bus = Fixture::new(tiny());
    let _writer = bus.writer();
    let ring = &bus.ring_files()[0];
    let len = fs::metadata(ring).unwrap().len() as usize;
    for content in [vec![], vec![0; 100], vec![0; len], vec![0xff; len]] {
        fs::remove_file(ring).unwrap();
        fs::write(ring, content).unwrap();
        let error = bus.partition.reader(&ReaderOptions::default()).unwrap_err();
        assert!(matches!(error, Error::Damaged { .. }), "{error}");
    }
}

#[test]
fn a_head_that_counts_too_many_blocks_is_an_error_and_never_an_endless_wait() {
    let bus = Fixture::new(tiny().memory_only());
    let mut writer = bus.writer();
    (0..3).for_each(|_| writer.append(0, &[9; 13]).unwrap());
    let ring = File::options().write(true).open(&bus.ring_files()[0]).unwrap();
    // The head's count of records. Its low byte must match the tag beside the line number.
    for records in [0x103, u64::MAX << 8 | 3] {
        ring.write_all_at(&records.to_le_bytes(), 128).unwrap();
        let mut reader = bus.reader();
        assert_eq!(std::iter::from_fn(|| reader.read().unwrap().map(drop)).count(), 3);
        assert!(matches!(reader.writer_state(), Err(Error::Damaged { .. })));
        let mut spinning = bus.reader();
        let error = (0..1 << 21).find_map(|_| spinning.advance().err());
        assert!(matches!(error, Some(Error::Damaged { .. })), "polls alone find it too");
        assert_eq!(reader.published().unwrap(), 6, "no more blocks than lines");
    }
}
