//! What every server needs: a folder, a port, a user and a process.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::chown;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};

/// Databases refuse to run as root, so root runs them as this user.
const NOBODY: u32 = 65_534;
const TIMEOUT: Duration = Duration::from_secs(180);

/// A port that nothing listens on. It is below those that the kernel hands out, so it stays free while its
/// server restarts.
pub fn free_port() -> u16 {
    // A socket in the abstract namespace keeps other processes off the port, for as long as this one lives.
    let reserve = |port: u16| {
        let claim = UnixListener::bind_addr(
            &SocketAddr::from_abstract_name(format!("deltabus-port-{port}")).ok()?,
        )
        .ok()?;
        TcpListener::bind(("127.0.0.1", port))
            .is_ok()
            .then(|| std::mem::forget(claim))
            .map(|()| port)
    };
    (10_000..30_000).find_map(reserve).expect("a port is free")
}

/// Waits for up to three minutes.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Has `command` run as the user that servers run as.
pub(crate) fn unprivileged(command: &mut Command) -> &mut Command {
    if geteuid().is_root() { command.uid(NOBODY).gid(NOBODY).current_dir("/") } else { command }
}

/// Gives a file or a folder to that user.
pub(crate) fn give_away(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// Runs a command that must succeed, and gives its output.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    let output =
        command.stdin(Stdio::null()).output().unwrap_or_else(|cause| missing(command, &cause));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn missing(command: &Command, cause: &std::io::Error) -> ! {
    panic!("cannot run {:?}: {cause}; scripts/install-servers installs it", command.get_program())
}

/// A server's process.
#[derive(Debug)]
pub(crate) struct Process {
    child: Child,
    /// The signal that ends it at once, along with its own children.
    fatal: Signal,
    log: PathBuf,
}

impl Process {
    /// Starts it with its output in `log`, and waits until it `is_ready`.
    pub(crate) fn start(
        command: &mut Command,
        log: &Path,
        fatal: Signal,
        mut is_ready: impl FnMut() -> bool,
    ) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let child =
            command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        let mut process = Self {
            child: child.unwrap_or_else(|cause| missing(command, &cause)),
            fatal,
            log: log.into(),
        };
        wait_until("the server is ready", || {
            assert!(
                process.child.try_wait().unwrap().is_none(),
                "{command:?} has ended:\n{}",
                process.log()
            );
            is_ready()
        });
        process
    }

    #[cfg(feature = "kafka")]
    pub(crate) fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    /// Sends it a signal, and waits for its end.
    pub(crate) fn end(&mut self, signal: Signal) {
        if self.child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
            self.child.wait().unwrap();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end(self.fatal);
    }
}
