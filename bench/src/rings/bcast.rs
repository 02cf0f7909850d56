//! bcast, which has no back-pressure, behind a throttle. A payload has `PAYLOAD` words, which may be
//! more than its message, so that frames fill cache lines.

use std::rc::Rc;

use anyhow::Result;
use bcast::{LocalStorage, Reader, SharedStorage, StorageExt, Writer};

use super::throttle::{Receipts, Throttle, throttle};
use super::{BATCH, Receiver, Ring, Sender};
use crate::method::Stage;

type Storage = SharedStorage<LocalStorage>;

pub struct Sending<const PAYLOAD: usize> {
    writer: Writer<Storage>,
    throttle: Throttle,
}

/// With `BULK` it copies all that is published at once, and otherwise a message at a time.
pub struct Receiving<const PAYLOAD: usize, const BULK: bool> {
    reader: Reader<Storage>,
    receipts: Receipts,
    copies: Vec<u8>,
}

pub fn open<const PAYLOAD: usize, const BULK: bool>(
    _: &Stage,
    bytes: usize,
) -> Result<Ring<Sending<PAYLOAD>, Receiving<PAYLOAD, BULK>>> {
    let storage = LocalStorage::with_capacity(bytes).into_shared();
    let writers_storage = storage.clone();
    // A frame has a header of one word. The writer claims 1% of the ring ahead of itself, and pads
    // the ring's end, so the window leaves 3% free.
    let (throttle, receipts) = throttle((bytes - bytes / 32) / (8 * (1 + PAYLOAD)));
    // They are not zeros, so that their pages are touched now.
    let copies = vec![1; if BULK { bytes } else { 0 }];
    Ok(Ring {
        sender: Box::new(|| Ok(Sending { writer: writers_storage.into_writer(), throttle })),
        receiver: Box::new(|| {
            Ok(Receiving { reader: storage.into_reader_at(0), receipts, copies })
        }),
        _support: Rc::new(()),
    })
}

impl<const WORDS: usize, const PAYLOAD: usize> Sender<WORDS> for Sending<PAYLOAD> {
    #[inline]
    fn send(&mut self, message: &[u64; WORDS]) -> Result<()> {
        self.throttle.admit();
        self.writer.publish(8 * PAYLOAD, true, |payload| {
            payload[..8 * WORDS].copy_from_slice(bytemuck::bytes_of(message));
        });
        Ok(())
    }
}

impl<const WORDS: usize, const PAYLOAD: usize, const BULK: bool> Receiver<WORDS>
    for Receiving<PAYLOAD, BULK>
{
    #[inline]
    fn receive(&mut self, mut each: impl FnMut(&[u64; WORDS])) -> Result<usize> {
        let mut take = |payload: &[u8]| each(&bytemuck::pod_read_unaligned(&payload[..8 * WORDS]));
        let mut count = 0;
        if BULK {
            let Some(bulk) = self.reader.read_bulk() else { return Ok(0) };
            for message in bulk?.into_iter(&mut self.copies)? {
                take(message.payload);
                count += 1;
            }
        } else {
            let Some(mut batch) = self.reader.read_batch() else { return Ok(0) };
            let mut copy = [0_u64; PAYLOAD];
            while count < BATCH
                && let Some(message) = batch.receive_next(bytemuck::bytes_of_mut(&mut copy))
            {
                take(message?.payload);
                count += 1;
            }
        }
        self.receipts.confirm(count);
        Ok(count)
    }
}
