//! A real etcd, for as long as a test or a benchmark needs it.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// An etcd process, which is killed when this is dropped.
pub(crate) struct Etcd {
    pub(crate) url: String,
    pub(crate) process: Child,
    _data: TempDir,
}

impl Etcd {
    /// `command` is `etcd` or leads to it, and `origin` is a scheme and a host. It grants leases from a
    /// second on. If etcd is not installed, this says so and gives none.
    pub(crate) fn start(mut command: Command, origin: &str) -> Option<Self> {
        if Command::new("etcd").arg("--version").output().is_err() {
            // Written past the harness, which hides what a passing test prints.
            let test = std::thread::current();
            let notice =
                format!("SKIPPED {}: etcd is not installed\n", test.name().unwrap_or_default());
            std::io::stderr().write_all(notice.as_bytes()).unwrap();
            return None;
        }
        let ports = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|free| free.local_addr().unwrap().port());
        let url = format!("{origin}:{}", ports[0]);
        let peer = format!("http://127.0.0.1:{}", ports[1]);
        let data = TempDir::new_in("/dev/shm").unwrap();
        let log = data.path().join("log");
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.args(["--initial-cluster", &format!("default={peer}")]);
        command.args(["--heartbeat-interval", "50", "--election-timeout", "500"]);
        command.arg("--data-dir").arg(data.path().join("data"));
        command.stdout(Stdio::null()).stderr(std::fs::File::create(&log).unwrap());
        let process = command.spawn().unwrap();
        let etcd = Self { url, process, _data: data };
        let started = Instant::now();
        while let log = std::fs::read_to_string(&log).unwrap()
            && !log.contains("ready to serve client requests")
        {
            assert!(started.elapsed() < Duration::from_secs(60), "etcd did not start: {log}");
            std::thread::sleep(Duration::from_millis(10));
        }
        Some(etcd)
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
