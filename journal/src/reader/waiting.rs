//! What a reader that has found nothing sleeps on.
//!
//! | the reader | is woken by |
//! | --- | --- |
//! | has caught up with a live ring | the ring's bell: for a block, or when the ring ends or is replaced |
//! | has no live ring, or is at its [bound](Reader::bound) | its partition's word in the bus's file `changes` |
//!
//! Every sleep ends within a second, and the reader then looks whether its ring is [still in use](super::silence).

use super::Reader;
use crate::wake::{Alarm, Waitable};

impl Waitable for Reader {
    fn arm(&mut self, alarm: &mut Alarm) {
        if self.changes.is_waiting() {
            self.changes.arm(alarm);
        } else if let Some(ring) = &self.ring {
            ring.arm(alarm);
            self.check_before_sleep();
        }
    }

    #[inline]
    fn has_work(&mut self) -> bool {
        if self.presence.check_own().is_err() {
            return true;
        } else if self.changes.is_waiting() {
            return self.changes.calls_for_a_look();
        }
        let ring = self.ring.as_ref().filter(|_| self.on_ring);
        ring.is_none_or(|ring| !self.cursor.is_pending(ring) || ring.has_ended())
            || self.doubts_silence()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;
    use std::{fs, thread};

    use tempfile::TempDir;

    use super::*;
    use crate::wake::kernel;
    use crate::{Config, Directory, Partition, ReaderOptions, Writer, WriterOptions};

    fn partition() -> (Partition, TempDir) {
        let scratch = TempDir::new_in("/dev/shm").unwrap();
        let config = Config::default().ring_bytes(1 << 10);
        let config = config.with(|config| config.ring_directory = scratch.path().into());
        let directory = Directory::open_with(scratch.path().join("bus"), &config).unwrap();
        (directory.partition("p").unwrap(), scratch)
    }

    fn begin(partition: &Partition) -> Writer {
        partition.claim().unwrap().begin(&WriterOptions::default()).unwrap()
    }

    /// Does `act` while a thread sleeps on the reader's words with none of a waiter's timers, so that only a
    /// wake can end the sleep. Before that it polls until the reader has no work.
    #[track_caller]
    fn wakes<T>(reader: &mut Reader, poll: fn(&mut Reader), act: impl FnOnce() -> T) -> T {
        let mut alarm = Alarm::default();
        while alarm.words.is_empty() || reader.has_work() {
            poll(reader);
            alarm = Alarm::default();
            reader.arm(&mut alarm);
        }
        let sleeper = thread::spawn(move || kernel::sleep(&alarm.words, Duration::from_secs(120)));
        thread::sleep(Duration::from_millis(50));
        let outcome = act();
        assert!(sleeper.join().unwrap(), "it was not woken");
        assert!(reader.has_work());
        outcome
    }

    fn read(reader: &mut Reader) {
        reader.advance().unwrap();
    }

    #[test]
    fn a_reader_is_woken_by_each_writers_beginning_blocks_and_end() {
        let (partition, _scratch) = partition();
        let mut reader = partition.reader(&ReaderOptions::default()).unwrap();
        for _ in 0..2 {
            let mut writer = wakes(&mut reader, read, || begin(&partition));
            for words in [1, 10, 50] {
                wakes(&mut reader, read, || writer.append(0, &vec![7; words]).unwrap());
            }
            wakes(&mut reader, read, || writer.close().unwrap());
        }
        assert_eq!(reader.block(), 6);
    }

    #[test]
    fn a_reader_is_woken_when_its_ring_is_replaced_and_then_through_the_copy() {
        let (partition, _scratch) = partition();
        let mut writer = begin(&partition);
        let mut reader = partition.reader(&ReaderOptions::default()).unwrap();
        let ring = reader.ring().unwrap().path().to_owned();
        wakes(&mut reader, read, || fs::remove_file(ring).unwrap());
        // The keeper's last step is over once the writer has followed it.
        writer.append(0, &[]).unwrap();
        wakes(&mut reader, read, || writer.append(0, &[]).unwrap());
        assert_eq!(reader.read().unwrap().unwrap().number, 2);
    }

    #[test]
    fn a_gating_reader_is_woken_by_a_block_that_cannot_end_without_it() {
        let (partition, _scratch) = partition();
        let mut writer = begin(&partition);
        let mut reader = partition.reader(&ReaderOptions::default().gating()).unwrap();
        let append = move || writer.append(0, &[7; 1_000]).unwrap();
        let writing = wakes(&mut reader, read, || thread::spawn(append));
        while !reader.advance().unwrap() {
            thread::yield_now();
        }
        writing.join().unwrap();
    }

    #[test]
    fn a_reader_at_its_bound_is_woken_when_a_block_becomes_durable_or_replicated() {
        fn durable(reader: &mut Reader) {
            reader.bound(|partition| partition.positions().durable()).unwrap();
        }
        fn replicated(reader: &mut Reader) {
            reader.bound(|partition| partition.positions().replicated()).unwrap();
        }
        let (partition, _scratch) = partition();
        let mut writer = begin(&partition);
        let attach = || partition.reader(&ReaderOptions::default()).unwrap();
        let (mut first, mut second) = (attach(), attach());
        // The first look maps the file.
        durable(&mut first);
        wakes(&mut first, durable, || writer.append(0, &[]).unwrap());
        writer.wait_durable(writer.position()).unwrap();
        replicated(&mut second);
        wakes(&mut second, replicated, || partition.positions().store_replicated(1).unwrap());
    }
}
