//! A blocking connection, for simple queries and for the replication stream. The usual clients lack that
//! stream or need an async runtime, so this frames messages itself and leaves the rest to `postgres-protocol`.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use deltabus::Stop;
use deltabus_sql::{Error, Result};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

use super::fields::{Fields, malformed};
use super::tls;
use crate::capture::{Endpoint, Settings, Tls};
use crate::error::transient;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long one read waits, before its caller gets a turn.
const READ_TIMEOUT: Duration = Duration::from_millis(20);
/// How long an answer may take. A snapshot waits for the transactions that are open.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const READ_BYTES: usize = 256 << 10;

/// Every value is spelled one way, in a query's rows and in the log, whatever the server's defaults are.
const SESSION: [(&str, &str); 9] = [
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, YMD"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("statement_timeout", "0"),
    // A policy that hides rows is then an error.
    ("row_security", "off"),
    ("search_path", "pg_catalog"),
];
/// A server that is busy with other tables' changes answers after half its time-out, which must be before
/// the source takes it for silent.
const REPLICATION: [(&str, &str); 2] = [("replication", "database"), ("wal_sender_timeout", "60s")];

trait Stream: Read + Write {}

impl<S: Read + Write> Stream for S {}

pub(super) struct Wire {
    stream: Box<dyn Stream>,
    address: String,
    stop: Stop,
    input: BytesMut,
    chunk: Box<[u8]>,
}

/// Takes the values of a row.
type EachRow<'a> = dyn FnMut(&[Option<&str>]) -> Result<ControlFlow<()>> + 'a;

fn open(endpoint: &Endpoint) -> Result<Box<dyn Stream>> {
    let unreachable = |cause: io::Error| endpoint.unreachable(cause);
    let mut tcp = Err(ErrorKind::NotFound.into());
    for address in (endpoint.host.as_str(), endpoint.port).to_socket_addrs().map_err(unreachable)? {
        tcp = tcp.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let mut tcp = tcp.map_err(unreachable)?;
    let set_up = |tcp: &TcpStream, wait| {
        tcp.set_nodelay(true)
            .and(tcp.set_write_timeout(Some(CONNECT_TIMEOUT)))
            .and(tcp.set_read_timeout(Some(wait)))
    };
    let mut request = BytesMut::new();
    let mut answer = [0];
    let mut client = None;
    if endpoint.tls != Tls::Off {
        frontend::ssl_request(&mut request);
        set_up(&tcp, CONNECT_TIMEOUT)
            .and_then(|()| tcp.write_all(&request))
            .and_then(|()| tcp.read_exact(&mut answer))
            .map_err(unreachable)?;
    }
    if answer == *b"S" {
        client.insert(tls::client(endpoint)?).complete_io(&mut tcp).map_err(unreachable)?;
    } else if matches!(endpoint.tls, Tls::Required | Tls::Verified) {
        return Err(endpoint.unreachable("it does not offer TLS; set ssl = on there"));
    }
    set_up(&tcp, READ_TIMEOUT).map_err(unreachable)?;
    Ok(match client {
        Some(client) => Box::new(rustls::StreamOwned::new(client, tcp)),
        None => Box::new(tcp),
    })
}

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
        let mut wire =
            Self { stream: open(endpoint)?, address, stop, input: BytesMut::new(), chunk };
        let own = [
            ("user", &*endpoint.user),
            ("database", &endpoint.database),
            ("application_name", &settings.server_name),
        ];
        let replication = REPLICATION.into_iter().filter(|_| replicates);
        let parameters = own.into_iter().chain(SESSION).chain(replication);
        wire.send(|out| frontend::startup_message(parameters, out))?;
        wire.authenticate(endpoint)?;
        while wire.receive()?.0 != b'Z' {}
        Ok(wire)
    }

    fn authenticate(&mut self, endpoint: &Endpoint) -> Result<()> {
        let password = || {
            endpoint.password()?.ok_or_else(|| {
                endpoint
                    .unreachable("it asks for a password; give 'password.env' or 'password.file'")
            })
        };
        let mut scram = None;
        loop {
            let (_, message) = self.receive()?;
            let mut fields = Fields(&message);
            match (fields.u32()?, fields.0, &mut scram) {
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

    /// After an error the connection is of no more use. Once `each` has broken, the rest is skipped.
    pub(super) fn for_each_row(&mut self, sql: &str, each: &mut EachRow<'_>) -> Result<()> {
        self.send(|out| frontend::query(sql, out))?;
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
                (b'Z' | b'W', _) => return Ok(()),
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
    pub(super) fn end_copy(mut self) -> Result<()> {
        const TIMEOUT: Duration = Duration::from_secs(2);
        self.send(|out| {
            frontend::copy_done(out);
            Ok(())
        })?;
        let started = Instant::now();
        while started.elapsed() < TIMEOUT && !matches!(self.try_receive()?, Some((b'Z', _))) {}
        Ok(())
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
