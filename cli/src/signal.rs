//! SIGINT and SIGTERM ask a command to finish. A second one ends it at once.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::flag;

/// How often a command that has nothing else to do checks for a signal.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(5);

static RECEIVED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let received = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&received))
            .and_then(|_| flag::register(signal, Arc::clone(&received)))
            .expect("these signals can be handled");
    }
    received
});

/// Starts to catch the signals.
pub(crate) fn catch() {
    LazyLock::force(&RECEIVED);
}

/// Catches SIGHUP and SIGQUIT too, for a command that has a terminal to restore.
pub(crate) fn catch_all() {
    for signal in [SIGHUP, SIGQUIT] {
        flag::register(signal, Arc::clone(&RECEIVED)).expect("these signals can be handled");
    }
}

pub(crate) fn received() -> bool {
    // Relaxed: the flag stands for no other data.
    RECEIVED.load(Ordering::Relaxed)
}

/// Breaks once a signal has come.
pub(crate) fn flow() -> ControlFlow<()> {
    if received() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Sleeps until a signal has come, or the `condition` holds.
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    while !received() && !condition() {
        std::thread::sleep(POLL_INTERVAL);
    }
}
