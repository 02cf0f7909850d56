//! Reaching the server: over a Unix socket, or over TCP with the TLS that is asked for.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bytes::BytesMut;
use deltabus_sql::Result;
use postgres_protocol::message::frontend;

use super::tls;
use crate::capture::{Endpoint, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long one read waits, before its caller gets a turn.
const READ_TIMEOUT: Duration = Duration::from_millis(20);

pub(super) trait Socket: Read + Write {}

impl<S: Read + Write> Socket for S {}

pub(super) fn open(endpoint: &Endpoint) -> Result<Box<dyn Socket>> {
    if !endpoint.host.starts_with('/') {
        return open_tcp(endpoint);
    } else if endpoint.tls >= Tls::Required {
        return Err(endpoint.unreachable("a Unix socket has no TLS; leave the mode of TLS out"));
    }
    let socket = UnixStream::connect(format!("{}/.s.PGSQL.{}", endpoint.host, endpoint.port))
        .and_then(|socket| {
            socket.set_write_timeout(Some(CONNECT_TIMEOUT))?;
            socket.set_read_timeout(Some(READ_TIMEOUT)).map(|()| socket)
        });
    Ok(Box::new(socket.map_err(|cause| endpoint.unreachable(cause))?))
}

fn open_tcp(endpoint: &Endpoint) -> Result<Box<dyn Socket>> {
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
    } else if endpoint.tls >= Tls::Required {
        return Err(endpoint.unreachable("it does not offer TLS; set ssl = on there"));
    }
    set_up(&tcp, READ_TIMEOUT).map_err(unreachable)?;
    Ok(match client {
        Some(client) => Box::new(rustls::StreamOwned::new(client, tcp)),
        None => Box::new(tcp),
    })
}
