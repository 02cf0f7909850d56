//! A connection that a stop never waits for.
//!
//! The driver blocks for as long as the server takes, and reads a result to its end even when it is dropped.
//! So it has a thread of its own, which is left to finish alone.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use deltabus::{Stop, cores};
use deltabus_sql::{Error, Result};
use mysql::binlog::events::Event;
use mysql::prelude::Queryable;
use mysql::{BinlogRequest, Conn, DriverError, OptsBuilder, SslOpts, Value as Raw};

use crate::capture::{Endpoint, Tls};
use crate::error::{error, transient};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The log has heartbeats far more often.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const STOP_INTERVAL: Duration = Duration::from_millis(20);
/// How far the thread reads ahead.
const REPLIES_AHEAD: usize = 32;
const ROWS_PER_REPLY: usize = 64;
const LARGEST_EVENT_BYTES: usize = 1 << 30;

/// Whatever the server's defaults are, every row is sent, and every value is spelled as the log has it. The
/// server waits for a reader of its log that is busy with a snapshot.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '', autocommit = 1, \
    sql_quote_show_create = 1, sql_select_limit = 18446744073709551615, net_write_timeout = 3600";

type Job = Box<dyn FnOnce(&mut Option<Conn>) + Send>;

pub(super) struct Connection {
    jobs: Sender<Job>,
    stop: Stop,
}

/// What the server sends for one request.
pub(super) struct Replies<T> {
    receiver: Receiver<mysql::Result<Option<T>>>,
    stop: Stop,
}

/// A missing privilege, table or setting can be mended on the server, so all of these may pass.
fn failure(error: mysql::Error) -> Error {
    match error {
        mysql::Error::MySqlError(error) => {
            transient!("the database says: {}", error.message)
        }
        other => transient!("cannot talk to the database: {}", cause_of(other)),
    }
}

/// The error's message, without the name of the variant that the driver prints around it.
fn cause_of(error: mysql::Error) -> String {
    match error {
        mysql::Error::IoError(cause) => cause.to_string(),
        mysql::Error::CodecError(cause) => cause.to_string(),
        mysql::Error::DriverError(DriverError::TlsNotSupported) => {
            "it does not offer TLS; set ssl_cert and ssl_key there".into()
        }
        mysql::Error::DriverError(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

pub(super) fn is_denial(error: &Error) -> bool {
    error.to_string().contains("denied")
}

/// Says what to grant, which the server's own message may not.
pub(super) fn needing(privilege: &str) -> impl Fn(Error) -> Error {
    move |error| {
        if is_denial(&error) { transient!("{error}; GRANT {privilege} to the user") } else { error }
    }
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    error!("cannot read an event of the binary log: {cause}")
}

fn closed() -> mysql::Error {
    std::io::Error::from(std::io::ErrorKind::NotConnected).into()
}

impl<T> Replies<T> {
    fn receive(&self) -> Result<mysql::Result<Option<T>>> {
        while !self.stop.is_requested() {
            match self.receiver.recv_timeout(STOP_INTERVAL) {
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(Err(closed())),
            }
        }
        Err(transient!("it was stopped while it waited for the database"))
    }

    pub(super) fn next(&self) -> Result<Option<T>> {
        self.receive()?.map_err(failure)
    }
}

impl Connection {
    /// The server knows it by `name`, as its `program_name`.
    pub(super) fn open(endpoint: &Endpoint, name: &str, stop: Stop) -> Result<Self> {
        let plain = OptsBuilder::new()
            .ip_or_hostname(Some(&endpoint.host))
            .tcp_port(endpoint.port)
            .prefer_socket(false)
            .user(Some(&endpoint.user))
            .pass(endpoint.password()?)
            .connect_attrs(Some([("program_name", name)].into()))
            .tcp_connect_timeout(Some(CONNECT_TIMEOUT))
            .read_timeout(Some(LONGEST_SILENCE))
            // An event has a row before and after, so it can be larger than the server lets a packet be.
            .max_allowed_packet(Some(LARGEST_EVENT_BYTES))
            .init(vec![SESSION]);
        if let Some(path) = &endpoint.authority {
            std::fs::File::open(path).map_err(|cause| {
                transient!("cannot read {}, which 'ssl.ca' names: {cause}", path.display())
            })?;
        }
        let mode = endpoint.tls;
        let is_unverified = endpoint.tls != Tls::Verified;
        // The driver knows only the public authorities by itself, and a firm's own are among the system's.
        let of_system = || openssl_probe::probe().cert_file.filter(|_| !is_unverified);
        let tls = SslOpts::default()
            .with_root_cert_path(endpoint.authority.clone().or_else(of_system))
            .with_danger_accept_invalid_certs(is_unverified)
            .with_danger_skip_domain_validation(is_unverified);
        let (jobs, queue) = mpsc::channel::<Job>();
        let work = move |_: &Stop| {
            let mut connection = None;
            queue.into_iter().for_each(|job| job(&mut connection));
        };
        cores::spawn_worker("deltabus-mysql", &[], work).map_err(Error::transient)?.detach();
        let connection = Self { jobs, stop };
        let opened = connection.ask::<()>(move |connection, _| {
            let secure = plain.clone().ssl_opts((mode != Tls::Off).then_some(tls));
            *connection = Some(match Conn::new(secure) {
                Err(mysql::Error::DriverError(DriverError::TlsNotSupported))
                    if mode == Tls::Preferred =>
                {
                    Conn::new(plain)?
                }
                opened => opened?,
            });
            Ok(())
        });
        match opened.receive()? {
            Ok(_) => Ok(connection),
            Err(error @ mysql::Error::MySqlError(_)) => Err(failure(error)),
            Err(error) => Err(endpoint.unreachable(cause_of(error))),
        }
    }

    /// `job` replies through its second argument, which gives false once no one listens.
    fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Option<Conn>, &dyn Fn(T) -> bool) -> mysql::Result<()> + Send + 'static,
    ) -> Replies<T> {
        let (sender, receiver) = mpsc::sync_channel(REPLIES_AHEAD);
        // If the thread is gone, so is the sender, which the receiver reports.
        _ = self.jobs.send(Box::new(move |connection| {
            let outcome = job(connection, &|reply| sender.send(Ok(Some(reply))).is_ok());
            _ = sender.send(outcome.map(|()| None));
        }));
        Replies { receiver, stop: self.stop.clone() }
    }

    /// A small result's values, as text. Nulls are empty.
    pub(super) fn rows(&self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        let sql = sql.to_owned();
        let parameters = Vec::from_iter(parameters.iter().map(Raw::from));
        let replies = self.ask(move |connection, reply| {
            let connection = connection.as_mut().ok_or_else(closed)?;
            let rows: Vec<mysql::Row> = if parameters.is_empty() {
                connection.query(sql)?
            } else {
                connection.exec(sql, parameters)?
            };
            reply(rows);
            Ok(())
        });
        let text = |value: Raw| match value {
            Raw::Bytes(bytes) => String::from_utf8_lossy(&bytes).into(),
            Raw::NULL => String::new(),
            other => other.as_sql(true),
        };
        let rows = replies.next()?.into_iter().flatten();
        Ok(rows.map(|row| row.unwrap().into_iter().map(text).collect()).collect())
    }

    /// A result of any size. It is that of a prepared statement, which has floats exactly.
    pub(super) fn select(&self, sql: String, parameters: Vec<String>) -> Replies<Vec<Vec<Raw>>> {
        self.ask(move |connection, reply| {
            let mut rows = connection.as_mut().ok_or_else(closed)?.exec_iter(sql, parameters)?;
            loop {
                let some =
                    rows.by_ref().take(ROWS_PER_REPLY).map(|row| row.map(mysql::Row::unwrap));
                let some: Vec<_> = some.collect::<mysql::Result<_>>()?;
                let is_last = some.len() < ROWS_PER_REPLY;
                if !reply(some) || is_last {
                    return Ok(());
                }
            }
        })
    }

    pub(super) fn into_log(self, request: BinlogRequest<'static>) -> Replies<Event> {
        self.ask(move |connection, reply| {
            for event in connection.take().ok_or_else(closed)?.get_binlog_stream(request)? {
                if !reply(event?) {
                    break;
                }
            }
            Ok(())
        })
    }
}
