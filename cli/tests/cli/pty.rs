//! A pseudo-terminal to run the binary on.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::thread;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::fixture::Process;

const FLAGS: OpenptFlags = OpenptFlags::RDWR.union(OpenptFlags::NOCTTY).union(OpenptFlags::CLOEXEC);

/// A pseudo-terminal, whose size is zero until it is set.
pub(crate) struct Pty(File);

impl Pty {
    pub(crate) fn new() -> Self {
        let terminal = File::from(openpt(FLAGS).unwrap());
        unlockpt(&terminal).unwrap();
        Self(terminal)
    }

    /// The end that a program has.
    pub(crate) fn end(&self) -> OwnedFd {
        ioctl_tiocgptpeer(&self.0, FLAGS).unwrap()
    }

    pub(crate) fn spawn(&self, mut command: Command) -> Process {
        Process(command.stdin(self.end()).stdout(self.end()).stderr(self.end()).spawn().unwrap())
    }

    /// Gives `shown` all that the program writes, on another thread.
    pub(crate) fn watch(&self, mut shown: impl FnMut(&[u8]) + Send + 'static) {
        let mut output = self.0.try_clone().unwrap();
        thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(bytes @ 1..) = output.read(&mut buffer) {
                shown(&buffer[..bytes]);
            }
        });
    }

    pub(crate) fn press(&self, keys: &str) {
        (&self.0).write_all(keys.as_bytes()).unwrap();
    }

    pub(crate) fn resize(&self, ws_col: u16, ws_row: u16) {
        tcsetwinsize(&self.0, Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    }

    pub(crate) fn echoes(&self) -> bool {
        tcgetattr(&self.0).unwrap().local_modes.contains(LocalModes::ECHO)
    }
}
