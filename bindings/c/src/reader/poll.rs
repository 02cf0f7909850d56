//! Takes a reader's blocks, and runs the callbacks of each.

use std::ptr::NonNull;

use super::dispatch::deltabus_handlers;
use super::{AnyReader, ReaderState, deltabus_reader, with_reader};
use crate::argument::give;
use crate::status::{Result, deltabus_status};

/// The most blocks that a poll takes if it is given no limit.
pub const DELTABUS_POLL_LIMIT: usize = 1024;

pub(crate) fn limit_of(limit: usize) -> usize {
    if limit == 0 { DELTABUS_POLL_LIMIT } else { limit }
}

/// Takes the blocks that are published, up to `limit` or if that is 0 `DELTABUS_POLL_LIMIT`, and never
/// waits. A replica then publishes its views. `count` gets the number of blocks, also before a
/// failure, once the callbacks have returned. `count` and `handlers` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_reader_poll(
    reader: *mut deltabus_reader,
    limit: usize,
    handlers: *const deltabus_handlers,
    count: *mut usize,
) -> deltabus_status {
    // SAFETY: the contract. A callback may change or free the original, so this is a copy.
    let handlers = unsafe { handlers.as_ref() }.copied().unwrap_or_default();
    let limit = limit_of(limit);
    let mut blocks = 0;
    let work = |reader: &deltabus_reader,
                ReaderState { inner, dispatcher }: &mut ReaderState|
     -> Result {
        match inner {
            AnyReader::Reader(inner) => {
                while blocks < limit
                    && let Some(block) = inner.read()?
                {
                    blocks += 1;
                    // SAFETY: the contract.
                    unsafe { dispatcher.dispatch(block, &handlers) };
                }
            }
            AnyReader::Replica(inner) => {
                inner.poll_up_to(limit, |block| {
                    blocks += 1;
                    let lent = NonNull::from(&block).cast();
                    // SAFETY: the contract, and `block` outlives the callbacks.
                    unsafe { reader.state.lend(lent, || dispatcher.dispatch(*block, &handlers)) };
                })?;
            }
        }
        Ok(())
    };
    // SAFETY: the contract.
    let status = unsafe { with_reader(reader, work) };
    // SAFETY: the contract, and no callback runs from here on.
    give(unsafe { count.as_mut() }, blocks);
    status
}
