//! A blocking connection, for simple queries and for the replication stream. The usual clients lack that
//! stream or need an async runtime, so this frames messages itself and leaves the rest to `postgres-protocol`.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use deltabus::Stop;
use deltabus_sql::{Error, Result};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

use super::fields::{Fields, malformed};
use super::socket::{self, Socket};
use crate::capture::{Endpoint, Settings};
use crate::error::transient;

/// How long an answer may take. A snapshot waits for the transactions that are open.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const READ_BYTES: usize = 256 << 10;

/// Every value is spelled one way, in a query's rows and in the log, whatever the server's defaults are.
const SESSION: [(&str, &str); 11] = [
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, YMD"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    // The planner overrates the queries of the catalog, and would compile them each time.
    ("jit", "off"),
    // A policy that hides rows is then an error.
    ("row_security", "off"),
    ("search_path", "pg_catalog"),
];
/// A server that is busy with other tables' changes answers after half its time-out, which must be before
/// the source takes it for silent.
const REPLICATION: [(&str, &str); 2] = [("replication", "database"), ("wal_sender_timeout", "60s")];

pub(super) struct Wire {
    stream: Box<dyn Socket>,
    address: String,
    stop: Stop,
    /// Whether the server has yet to say that it is ready for a query, as after an error.
    is_busy: bool,
    input: BytesMut,
    chunk: Box<[u8]>,
}

/// Takes the values of a row.
type EachRow<'a> = dyn FnMut(&[Option<&str>]) -> Result<ControlFlow<()>> + 'a;

/// Faults of the connection, of credentials, of resources and of timing may pass.
fn server_error(mut fields: Fields<'_>) -> Error {
    let mut code = "";
    let mut message = String::from("PostgreSQL says");
    while let (Ok(kind @ 1..), Ok(text)) = (fields.u8(), fields.name()) {
        match kind {
            b'C' => code = text,
            b'M' | b'D' | b'H' => {
                message += &format!(
                    "{} {}",
                    if kind == b'M' { ":" } else { ";" },
                    text.trim_end_matches('.')
                );
            }
            _ => {}
        }
    }
    let may_pass = ["08", "25", "28", "40", "53", "55006", "55P03", "57"]
        .iter()
        .any(|class| code.starts_with(class));
    if may_pass { Error::transient(message) } else { Error::new(message) }
}

impl Wire {
    /// A connection that `replicates` takes replication commands as well as queries.
    pub(super) fn connect(settings: &Settings, replicates: bool, stop: Stop) -> Result<Self> {
        let endpoint = &settings.endpoint;
        let address = format!("{}:{}", endpoint.host, endpoint.port);
        let chunk = vec![0; READ_BYTES].into();
        let mut wire = Self {
            stream: socket::open(endpoint)?,
            address,
            stop,
            is_busy: true,
            input: BytesMut::new(),
            chunk,
        };
        let own = [
            ("user", &*endpoint.user),
            ("database", &endpoint.database),
            ("application_name", &settings.server_name),
        ];
        let replication = REPLICATION.into_iter().filter(|_| replicates);
        let parameters = own.into_iter().chain(SESSION).chain(replication);
        wire.send(|out| frontend::startup_message(parameters, out))?;
        wire.authenticate(endpoint)?;
        wire.wait_until_ready().map(|()| wire)
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        while self.is_busy {
            self.is_busy = self.receive()?.0 != b'Z';
        }
        Ok(())
    }

    fn authenticate(&mut self, endpoint: &Endpoint) -> Result<()> {
        let password = || {
            endpoint.password()?.ok_or_else(|| {
                endpoint
                    .unreachable("it asks for a password; give 'password.env' or 'password.file'")
            })
        };
        let mut scram = None;
        let mut is_first = true;
        loop {
            let (_, message) = self.receive()?;
            let mut fields = Fields(&message);
            let request = fields.u32()?;
            let login = match request {
                0 if is_first => Some("none"),
                3 => Some("password"),
                5 => Some("md5"),
                10 => Some("scram-sha-256"),
                _ => None,
            };
            is_first = false;
            if let Some(login) = login.filter(|login| !endpoint.logins.contains(login)) {
                return Err(endpoint.unreachable(format!(
                    "its way of authenticating is '{login}', which require_auth does not allow"
                )));
            }
            match (request, fields.0, &mut scram) {
                // A server that has begun SCRAM must finish it, which proves that it knows the password.
                (0, _, None) => return Ok(()),
                (3, ..) => password().and_then(|password| {
                    self.send(|out| frontend::password_message(password.as_bytes(), out))
                })?,
                (5, &[a, b, c, d], _) => {
                    let hash =
                        md5_hash(endpoint.user.as_bytes(), password()?.as_bytes(), [a, b, c, d]);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (10, ..) => {
                    let scram = scram.insert(ScramSha256::new(
                        password()?.as_bytes(),
                        ChannelBinding::unsupported(),
                    ));
                    self.send(|out| {
                        frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out)
                    })?;
                }
                (11, challenge, Some(scram)) => self.send(|out| {
                    scram
                        .update(challenge)
                        .and_then(|()| frontend::sasl_response(scram.message(), out))
                })?,
                (12, proof, Some(begun)) => {
                    begun.finish(proof).map(|()| scram = None).map_err(|cause| self.lost(cause))?;
                }
                _ => return Err(endpoint.unreachable(
                    "its way of authenticating is not supported; use scram-sha-256 in pg_hba.conf",
                )),
            }
        }
    }

    pub(super) fn lost(&self, cause: impl std::fmt::Display) -> Error {
        transient!("cannot talk to the database at {}: {cause}", self.address)
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out)
            .and_then(|()| self.stream.write_all(&out))
            .and_then(|()| self.stream.flush())
            .map_err(|cause| self.lost(cause))
    }

    /// The kind and the body of the next message, unless none comes for a moment.
    pub(super) fn try_receive(&mut self) -> Result<Option<(u8, Bytes)>> {
        loop {
            if let Some(&[kind, a, b, c, d]) = self.input.first_chunk()
                && let length =
                    u32::from_be_bytes([a, b, c, d]).checked_sub(4).ok_or_else(malformed)? as usize
                && self.input.len() >= 5 + length
            {
                self.input.advance(5);
                match (kind, self.input.split_to(length).freeze()) {
                    (b'E', body) => return Err(server_error(Fields(&body))),
                    (b'N' | b'S', _) => continue,
                    message => return Ok(Some(message)),
                }
            }
            match self.stream.read(&mut self.chunk) {
                Ok(0) => return Err(self.lost("it has closed the connection")),
                Ok(bytes) => self.input.extend_from_slice(&self.chunk[..bytes]),
                Err(cause)
                    if matches!(
                        cause.kind(),
                        ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted
                    ) =>
                {
                    return Ok(None);
                }
                Err(cause) => return Err(self.lost(cause)),
            }
        }
    }

    /// Whether any of a further message has been read.
    pub(super) fn has_input(&self) -> bool {
        !self.input.is_empty()
    }

    fn receive(&mut self) -> Result<(u8, Bytes)> {
        let mut since = None;
        loop {
            if let Some(message) = self.try_receive()? {
                return Ok(message);
            } else if self.stop.is_requested()
                || since.get_or_insert_with(Instant::now).elapsed() > LONGEST_SILENCE
            {
                return Err(self.lost("it has not answered"));
            }
        }
    }

    /// Once `each` has broken, the rest is skipped.
    pub(super) fn for_each_row(&mut self, sql: &str, each: &mut EachRow<'_>) -> Result<()> {
        self.wait_until_ready()?;
        self.send(|out| frontend::query(sql, out))?;
        self.is_busy = true;
        let mut flow = ControlFlow::Continue(());
        loop {
            match self.receive()? {
                (b'D', row) if flow.is_continue() => {
                    let mut fields = Fields(&row);
                    flow = each(
                        &(0..fields.u16()?).map(|_| fields.value()).collect::<Result<Vec<_>>>()?,
                    )?;
                }
                (b'D', _) if self.stop.is_requested() => {
                    return Err(self.lost("the source is stopping"));
                }
                // The second starts the replication stream.
                (b'Z' | b'W', _) => {
                    self.is_busy = false;
                    return Ok(());
                }
                _ => {}
            }
        }
    }

    /// The first `N` values of each row, with nulls as empty text.
    pub(super) fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let mut rows = Vec::new();
        self.for_each_row(sql, &mut |row| {
            rows.push(std::array::from_fn(|index| {
                row.get(index).copied().flatten().unwrap_or_default().into()
            }));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(rows)
    }

    pub(super) fn row<const N: usize>(&mut self, sql: &str) -> Result<[String; N]> {
        self.rows(sql)?.pop().ok_or_else(malformed)
    }

    pub(super) fn execute(&mut self, sql: &str) -> Result<()> {
        self.rows::<0>(sql).map(drop)
    }

    /// Sends a message of the replication stream.
    pub(super) fn send_copy(&mut self, data: &[u8]) -> Result<()> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out)))
    }

    /// Ends the replication stream, once the server has taken all that was sent and let the slot go.
    /// If that fails, the next connection finds out why.
    pub(super) fn end_copy(mut self) {
        const TIMEOUT: Duration = Duration::from_secs(2);
        let sent = self.send(|out| {
            frontend::copy_done(out);
            Ok(())
        });
        let started = Instant::now();
        while sent.is_ok()
            && started.elapsed() < TIMEOUT
            && !matches!(self.try_receive(), Ok(Some((b'Z', _))) | Err(_))
        {}
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        let _ = self.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
    }
}
