//! Where a thread runs, and how it waits.

use deltabus::{Wait, Waiter, cores};

use crate::argument::create;
use crate::status::{Failure, Result, deltabus_status, free, guard};

/// Spins and yields briefly, then sleeps for longer each time, up to 3 ms.
pub const DELTABUS_WAIT_SLEEP: u32 = 0;
/// Spins briefly, then offers the core to other threads.
pub const DELTABUS_WAIT_YIELD: u32 = 1;
/// Never enters the kernel.
pub const DELTABUS_WAIT_SPIN: u32 = 2;

/// How one thread passes the time between polls. Nobody ever wakes it.
#[derive(Debug)]
pub struct deltabus_waiter(Waiter);

pub(crate) fn wait_of(wait: u32) -> Result<Wait> {
    match wait {
        DELTABUS_WAIT_SLEEP => Ok(Wait::Sleep),
        DELTABUS_WAIT_YIELD => Ok(Wait::Yield),
        DELTABUS_WAIT_SPIN => Ok(Wait::Spin),
        _ => Err(Failure::invalid(format!("{wait} is not a DELTABUS_WAIT_ constant"))),
    }
}

/// Makes a waiter. `wait` is a `DELTABUS_WAIT_` constant.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_waiter_open(
    wait: u32,
    out: Option<&mut *mut deltabus_waiter>,
) -> deltabus_status {
    guard(|| create(out, || Ok(deltabus_waiter(Waiter::new(wait_of(wait)?)))))
}

/// Pauses if `blocks` is 0. Call this after each poll, with its count of blocks.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_waiter_after(
    waiter: Option<&mut deltabus_waiter>,
    blocks: usize,
) -> deltabus_status {
    guard(|| crate::argument::required(waiter, "waiter").map(|waiter| waiter.0.after(blocks)))
}

/// Frees a waiter.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_waiter_close(waiter: Option<Box<deltabus_waiter>>) {
    free(waiter);
}

/// Pins the calling thread to a core, which the library's own threads then keep off.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_pin_thread(core: usize) -> deltabus_status {
    guard(|| Ok(cores::pin(core)?))
}
