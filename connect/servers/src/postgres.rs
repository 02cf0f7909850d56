use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{Process, give_away, run, unprivileged};
use crate::{Certificates, free_port, wait_until};

/// A PostgreSQL server with logical replication and TLS. Its database is `postgres`. The superuser `admin`
/// needs no password, and any other role does. `cleartext` is asked for it as it is, and the rest for SCRAM.
///
/// It is the newest that the system has, or the one whose programs are in the folder that the variable
/// `DELTABUS_POSTGRES` names.
#[derive(Debug)]
pub struct Postgres {
    // It is dropped before its folder.
    process: Option<Process>,
    folder: TempDir,
    settings: Vec<String>,
    /// The server's port on 127.0.0.1.
    pub port: u16,
    /// What it proves itself with.
    pub certificates: Certificates,
}

/// Debian keeps the programs off the path.
fn program(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("DELTABUS_POSTGRES") {
        return Path::new(&folder).join(name);
    }
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}

impl Postgres {
    /// Starts one, with further `settings` such as `wal_level=replica`.
    pub fn start(settings: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let certificates = Certificates::new(folder.path());
        let data = folder.path().join("data");
        [folder.path(), &certificates.key].into_iter().for_each(give_away);
        run(unprivileged(&mut Command::new(program("initdb")))
            .args(["--no-sync", "--no-locale", "-E", "UTF8", "-U", "admin"])
            .arg(&data));
        fs::write(
            data.join("pg_hba.conf"),
            "host all admin 127.0.0.1/32 trust\nlocal all admin trust\nhost all cleartext 127.0.0.1/32 password\n\
             host all all 127.0.0.1/32 scram-sha-256\n",
        )
        .unwrap();
        let port = free_port();
        let file = |setting: &str, path: &Path| format!("{setting}={}", path.display());
        let mut all = vec![
            format!("port={port}"),
            file("unix_socket_directories", folder.path()),
            file("ssl_cert_file", &certificates.certificate),
            file("ssl_key_file", &certificates.key),
        ];
        let usual = [
            "listen_addresses=127.0.0.1",
            "wal_level=logical",
            "ssl=on",
            "fsync=off",
            "max_replication_slots=20",
            "max_wal_senders=20",
        ];
        all.extend(usual.iter().chain(settings).map(ToString::to_string));
        let mut server = Self { process: None, folder, settings: all, port, certificates };
        server.resume();
        server
    }

    /// Starts it again, after it has been stopped.
    pub fn resume(&mut self) {
        let mut command = Command::new(program("postgres"));
        unprivileged(&mut command).arg("-D").arg(self.folder.path().join("data"));
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        let is_ready =
            || self.client("pg_isready").output().is_ok_and(|output| output.status.success());
        self.process = Some(Process::start(
            &mut command,
            &self.folder.path().join("log"),
            Signal::QUIT,
            is_ready,
        ));
    }

    /// Shuts it down in order.
    pub fn stop(&mut self) {
        self.process.take().unwrap().end(Signal::INT);
    }

    /// Ends it as a crash does, so that it must recover.
    pub fn crash(&mut self) {
        self.process = None;
    }

    /// Stops it, and copies its files as a snapshot of its disk would.
    pub fn back_up(&mut self) {
        self.stop();
        run(Command::new("cp").args(["-a", "data", "backup"]).current_dir(self.folder.path()));
        self.resume();
    }

    /// Goes back to that copy.
    pub fn restore(&mut self) {
        self.stop();
        let [data, backup] = ["data", "backup"].map(|name| self.folder.path().join(name));
        fs::remove_dir_all(&data).and_then(|()| fs::rename(backup, data)).unwrap();
        self.resume();
    }

    /// Restarts it as a standby and promotes that, which begins a new timeline.
    pub fn promote(&mut self) {
        self.stop();
        fs::write(self.folder.path().join("data/standby.signal"), "").unwrap();
        self.resume();
        self.sql("SELECT pg_promote(false)");
        wait_until("it is promoted", || self.sql("SELECT pg_is_in_recovery()") == ["f"]);
    }

    /// The folder of its Unix socket.
    pub fn socket_folder(&self) -> &Path {
        self.folder.path()
    }

    /// Its major version.
    pub fn version(&self) -> u32 {
        self.sql("SHOW server_version_num")[0].parse::<u32>().unwrap() / 10_000
    }

    /// One of its client programs, such as `pgbench`, set to connect as `admin`.
    pub fn client(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command.envs([
            ("PGHOST", "127.0.0.1"),
            ("PGUSER", "admin"),
            ("PGDATABASE", "postgres"),
            ("PGSSLMODE", "disable"),
            ("PGTZ", "UTC"),
        ]);
        command.env("PGPORT", self.port.to_string()).env("PGCLIENTENCODING", "UTF8");
        command
    }

    /// Runs statements as one transaction, and gives their rows as lines with `|` between values.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<String> {
        run(self.client("psql").args(["-XqAt", "-c", statements]))
            .lines()
            .map(String::from)
            .collect()
    }

    /// What it has logged.
    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().log()
    }
}
