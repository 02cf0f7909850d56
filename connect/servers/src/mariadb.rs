use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{Process, give_away, run, unprivileged};
use crate::{Certificates, free_port};

const MYSQL: &str = "DELTABUS_MYSQL_BIN";

/// A MariaDB server with a binary log of rows, and TLS. Its database is `desk`, and `root` needs no password.
#[derive(Debug)]
pub struct Mariadb {
    // It is dropped before its folder.
    process: Option<Process>,
    folder: TempDir,
    /// What it is started with, each as `name=value` or `name`. A later one beats an earlier one.
    pub settings: Vec<String>,
    /// The server's port on 127.0.0.1.
    pub port: u16,
    /// What it proves itself with.
    pub certificates: Certificates,
}

/// A MariaDB program, set to read no file of options, which might name another server.
fn program(mariadb: &str, mysql: &str) -> Command {
    // Debian keeps the server off most users' path.
    let usual = Some(Path::new("/usr/sbin").join(mariadb)).filter(|path| path.exists());
    let mut command = Command::new(match std::env::var_os(MYSQL) {
        Some(folder) => PathBuf::from(folder).join(mysql),
        None => usual.unwrap_or(mariadb.into()),
    });
    command.arg("--no-defaults");
    command
}

impl Mariadb {
    /// Whether `DELTABUS_MYSQL_BIN` names the `bin` folder of a MySQL, which is then started instead.
    pub fn is_mysql() -> bool {
        std::env::var_os(MYSQL).is_some()
    }

    /// Starts one, with further `settings` such as `binlog_format=MIXED`.
    pub fn start(settings: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let certificates = Certificates::new(folder.path());
        let port = free_port();
        [folder.path(), &certificates.key].into_iter().for_each(give_away);
        let file = |setting: &str, path: &Path| format!("{setting}={}", path.display());
        let mut all = vec![
            file("datadir", &folder.path().join("data")),
            file("tmpdir", folder.path()),
            "innodb_buffer_pool_size=32M".into(),
            if Self::is_mysql() {
                "innodb_redo_log_capacity=16M"
            } else {
                "innodb_log_file_size=16M"
            }
            .into(),
        ];
        let how: &[_] = if Self::is_mysql() {
            &["--initialize-insecure"]
        } else {
            &["--auth-root-authentication-method=normal", "--skip-test-db"]
        };
        run(unprivileged(&mut program("mariadb-install-db", "mysqld"))
            .args(all.iter().map(|setting| format!("--{setting}")))
            .args(how));
        all.extend([
            format!("port={port}"),
            file("socket", &folder.path().join("socket")),
            file("ssl_cert", &certificates.certificate),
            file("ssl_key", &certificates.key),
        ]);
        let usual = [
            "bind_address=127.0.0.1",
            "log_bin=log",
            "binlog_format=ROW",
            "server_id=1",
            "character_set_server=utf8mb4",
            // Enough to outlast the process, if not the host.
            "innodb_flush_log_at_trx_commit=2",
            "sync_binlog=0",
        ];
        all.extend(Self::is_mysql().then(|| "mysqlx=OFF".into()));
        all.extend(usual.iter().chain(settings).map(ToString::to_string));
        let mut server = Self { process: None, folder, settings: all, port, certificates };
        server.resume();
        run(server.client().args(["-e", "CREATE DATABASE desk"]));
        server
    }

    /// Starts it again, after it has been stopped.
    pub fn resume(&mut self) {
        let mut command = program("mariadbd", "mysqld");
        unprivileged(&mut command).args(self.settings.iter().map(|setting| format!("--{setting}")));
        let is_ready = || {
            self.client().args(["-e", "DO 1"]).output().is_ok_and(|output| output.status.success())
        };
        self.process = Some(Process::start(
            &mut command,
            &self.folder.path().join("log"),
            Signal::KILL,
            is_ready,
        ));
    }

    /// Shuts it down in order.
    pub fn stop(&mut self) {
        self.process.take().unwrap().end(Signal::TERM);
    }

    /// Kills it, so that it must recover.
    pub fn crash(&mut self) {
        self.process = None;
    }

    /// The command-line client, set to connect as `root` and to print bare values with tabs between them.
    pub fn client(&self) -> Command {
        let mut command = program("mariadb", "mysql");
        command.args([
            "--protocol=tcp",
            "--host=127.0.0.1",
            "--user=root",
            &format!("--port={}", self.port),
        ]);
        command.args([
            "--default-character-set=utf8mb4",
            "--batch",
            "--raw",
            "--skip-column-names",
        ]);
        command.args((!Self::is_mysql()).then_some("--skip-ssl"));
        command
    }

    /// Runs statements in `desk`, and gives their rows as lines with `|` between values. Null is nothing.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<String> {
        let line = |line: &str| {
            line.split('\t')
                .map(|value| if value == "NULL" { "" } else { value })
                .collect::<Vec<_>>()
                .join("|")
        };
        run(self.client().args(["desk", "-e", statements])).lines().map(line).collect()
    }

    /// What it has logged.
    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().log()
    }
}
