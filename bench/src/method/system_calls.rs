//! Counts one thread's system calls, without privileges.
//!
//! The thread installs a seccomp filter on itself that holds each of its calls until the thread
//! that started it has counted the call and let it go on. This needs Linux 5.9.
#![allow(unsafe_code, reason = "seccomp's notifications have no safe wrapper")]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, mem, panic, thread};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};

/// Runs `work` on a new thread, with a function that tells how many calls that thread has made.
/// `work` must not start a thread, which would inherit the filter.
pub fn count_system_calls<T: Send>(
    work: impl FnOnce(&dyn Fn() -> u64) -> Result<T> + Send,
) -> Result<T> {
    // SeqCst: a call is counted before it is let go, and that order must hold through the kernel.
    let calls = AtomicU64::new(0);
    let listener = OnceLock::new();
    thread::scope(|scope| {
        let watched = scope.spawn(|| {
            // Nobody blocks on the cell, so setting it makes no call, which nobody would answer.
            listener.set(watch_this_thread().context("seccomp refused the filter")?).ok();
            let before = calls.load(SeqCst);
            thread::yield_now();
            ensure!(calls.load(SeqCst) == before + 1, "a known system call was not counted");
            work(&|| calls.load(SeqCst))
        });
        while listener.get().is_none() && !watched.is_finished() {
            thread::yield_now();
        }
        while listener.get().is_some_and(|listener| pass_next_call(listener, &calls)) {}
        watched.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    })
}

fn watch_this_thread() -> io::Result<OwnedFd> {
    rustix::thread::set_no_new_privs(true)?;
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut notify = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_USER_NOTIF };
    let program = libc::sock_fprog { len: 1, filter: &raw mut notify };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: the program and its one instruction outlive the call, which copies them.
    match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the call returned a new descriptor, which nothing else owns.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
    }
}

/// Waits for a call, counts it and lets it go on. It gives false once the thread has exited.
fn pass_next_call(listener: &OwnedFd, calls: &AtomicU64) -> bool {
    let mut ready = [PollFd::new(listener, PollFlags::IN)];
    if poll(&mut ready, None).is_err() || !ready[0].revents().contains(PollFlags::IN) {
        return !ready[0].revents().contains(PollFlags::HUP);
    }
    let listener = listener.as_raw_fd();
    // SAFETY: the struct holds only integers, and the kernel requires it zeroed.
    let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
    // SAFETY: the request writes one `seccomp_notif`, which `call` is.
    if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } == 0 {
        calls.fetch_add(1, SeqCst);
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`, which `answer` is. It fails only if
        // a signal withdrew the call, which then comes again.
        unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
    }
    true
}
