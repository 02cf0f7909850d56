use std::ops::Deref;
use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use deltabus_servers::Mariadb;

use crate::fixture::{Desk, Process, wait_until};

pub(super) const PASSWORD: &str = "s3cr3t-of-the-desk";
pub(super) const EVENTS: &str = ", 'operation' = 'insert,update'";

/// A bus, and a database of its own on a server.
pub(super) struct Shop {
    desk: Desk,
    pub(super) server: Arc<Mariadb>,
    pub(super) database: String,
}

fn start(settings: &[&str]) -> Arc<Mariadb> {
    let server = Mariadb::start(
        &[&["default_time_zone=+05:30", "performance_schema=ON"], settings].concat(),
    );
    server.sql(&format!(
        "CREATE USER cdc@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT{} ON *.* TO cdc@'127.0.0.1'",
        if Mariadb::is_mysql() { ", LOCK TABLES" } else { "" }
    ));
    server.into()
}

impl Shop {
    /// On a server that other tests may be using, whose `binlog_row_metadata` is the default.
    pub(super) fn shared() -> Self {
        static SERVER: Mutex<Weak<Mariadb>> = Mutex::new(Weak::new());
        let mut shared = SERVER.lock().unwrap_or_else(PoisonError::into_inner);
        let server = shared.upgrade().unwrap_or_else(|| start(&[]));
        *shared = Arc::downgrade(&server);
        Self::on(server)
    }

    pub(super) fn alone(settings: &[&str]) -> Self {
        Self::on(start(settings))
    }

    /// Another bus and database, on the same server.
    pub(super) fn neighbour(&self) -> Self {
        Self::on(Arc::clone(&self.server))
    }

    fn on(server: Arc<Mariadb>) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        // Relaxed: it only counts.
        let database = format!("shop{}", COUNT.fetch_add(1, Ordering::Relaxed));
        server.sql(&format!("CREATE DATABASE {database}"));
        let desk = Desk::new();
        desk.password_option(PASSWORD);
        Self { desk, server, database }
    }

    pub(super) fn server_mut(&mut self) -> &mut Mariadb {
        Arc::get_mut(&mut self.server).unwrap()
    }

    /// Runs statements in the database.
    #[track_caller]
    pub(super) fn db(&self, statements: &str) -> Vec<String> {
        self.server.sql(&format!("USE {}; {statements}", self.database))
    }

    /// Starts a client that runs statements in the database, and then waits for more on its input.
    pub(super) fn start_client(&self, statements: &str) -> Process {
        let mut client = self.server.client();
        client
            .arg(&self.database)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut client = Process(client.spawn().unwrap());
        std::io::Write::write_all(
            client.0.stdin.as_mut().unwrap(),
            format!("{statements};\n").as_bytes(),
        )
        .unwrap();
        client
    }

    pub(super) fn url(&self) -> String {
        format!("mysql://127.0.0.1:{}/{}", self.server.port, self.database)
    }

    /// The statement that creates a source. `name` may have a list of columns.
    pub(super) fn source(&self, name: &str, table: &str, options: &str) -> String {
        format!(
            "CREATE SOURCE {name} WITH ('type' = 'cdc', 'url' = '{}', 'username' = 'cdc', 'password.file' = '{}', \
             'table.name' = '{table}'{options});",
            self.url(),
            self.path("password").display()
        )
    }

    #[track_caller]
    pub(super) fn create(&self, name: &str, table: &str, options: &str) {
        self.sql(&self.source(name, table, options));
    }

    /// The query must give the same on the bus as in the database.
    #[track_caller]
    pub(super) fn assert_same(&self, query: &str) {
        assert_eq!(self.lines(query), self.db(query), "{query}");
    }

    /// What `SHOW SOURCES` has for one.
    pub(super) fn shown(&self, source: &str, column: &str) -> String {
        let sources = self.sql("SHOW SOURCES");
        sources.iter().find(|row| row["name"] == source).unwrap()[column].to_string()
    }

    #[track_caller]
    pub(super) fn wait_until_shown(&self, source: &str, column: &str, text: &str) {
        wait_until(|| self.shown(source, column).contains(text));
    }

    /// Runs the sources, of which this one must fail, and gives its message. It is then dropped.
    #[track_caller]
    pub(super) fn failure(&self, source: &str) -> String {
        self.error("run bus --until-idle", 1);
        assert_eq!(self.shown(source, "state"), "\"failed\"");
        let message = self.shown(source, "error");
        self.sql(&format!("DROP SOURCE {source}"));
        message
    }
}

impl Deref for Shop {
    type Target = Desk;

    fn deref(&self) -> &Desk {
        &self.desk
    }
}

#[track_caller]
pub(super) fn assert_has(message: &str, part: &str) {
    assert!(message.contains(part), "{message:?} lacks {part:?}");
}
