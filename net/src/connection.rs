//! One connection, plain or TLS. Nothing here blocks but [`Connection::wait`].

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};

use crate::wire::{PeerMessage, ReceiveBuffer, SendBuffer};
use crate::{Error, Result, Security, local_peer};

pub(crate) struct Connection {
    pub(crate) peer: String,
    socket: TcpStream,
    tls: Option<rustls::Connection>,
    pub(crate) input: ReceiveBuffer,
    pub(crate) output: SendBuffer,
    /// When a whole frame last came.
    heard_at: Instant,
    /// Whether the handshake is over. After it, a failure of TLS is the network's and no refusal.
    pub(crate) is_established: bool,
    /// Whether the peer has closed or reset the connection.
    pub(crate) has_hung_up: bool,
}

/// Looks up an address as this crate takes it: `HOST:PORT`, or a bare port, which is on loopback.
///
/// # Errors
/// [`Error::InvalidAddress`] for any other form, and [`Error::Network`] if the look-up fails.
pub fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    if let Ok(port) = address.parse::<u16>() {
        return Ok(vec![([127, 0, 0, 1], port).into()]);
    }
    match address.to_socket_addrs() {
        Ok(addresses) => Ok(addresses.collect()),
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            Err(Error::InvalidAddress { address: address.into() })
        }
        Err(error) => Err(Error::Network { peer: address.into(), cause: error.to_string() }),
    }
}

impl Connection {
    pub(crate) fn connect(address: &str, security: &Security, timeout: Duration) -> Result<Self> {
        let failed = |cause| Error::Network { peer: address.into(), cause };
        // The files are read each time, so that certificates can be replaced. One may be half
        // written, so a failure here is worth another try.
        let tls = security.client().map_err(|error| failed(error.to_string()))?;
        let addresses = resolve(address)?;
        security.check_destinations(&addresses)?;
        let mut socket = Err(io::Error::other("the name has no address"));
        for address in &addresses {
            socket = socket.or_else(|_| TcpStream::connect_timeout(address, timeout));
        }
        let connection = socket.and_then(|socket| {
            let tls = tls.map(|config| begin_tls(config, address)).transpose()?;
            Self::new(address.into(), socket, tls)
        });
        connection.map_err(|error| failed(format!("cannot connect: {error}")))
    }

    pub(crate) fn accept(socket: TcpStream, tls: Option<Arc<ServerConfig>>) -> io::Result<Self> {
        let tls = tls.map(ServerConnection::new).transpose().map_err(io::Error::other)?;
        Self::new(socket.peer_addr()?.to_string(), socket, tls.map(Into::into))
    }

    fn new(peer: String, socket: TcpStream, tls: Option<rustls::Connection>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            peer,
            socket,
            tls,
            input: ReceiveBuffer::new(),
            output: SendBuffer::default(),
            heard_at: Instant::now(),
            is_established: false,
            has_hung_up: false,
        })
    }

    /// The user at the other end, if that is on this host.
    pub(crate) fn local_user(&self) -> Option<u32> {
        local_peer::user_of(self.socket.peer_addr().ok()?, self.socket.local_addr().ok()?)
    }

    pub(crate) fn send(&mut self, message: &PeerMessage<'_>) {
        message.write(&mut self.output);
    }

    /// Writes what the socket takes, and tells whether that was all.
    pub(crate) fn flush(&mut self) -> Result<bool> {
        loop {
            let written = match &mut self.tls {
                Some(tls) if tls.wants_write() => tls.write_tls(&mut self.socket).map(|_| 0),
                _ if self.output.unsent().is_empty() => return Ok(true),
                Some(tls) if tls.is_handshaking() => return Ok(false),
                Some(tls) => tls.writer().write(self.output.unsent()),
                None => self.socket.write(self.output.unsent()),
            };
            match written {
                Ok(bytes) => self.output.sent(bytes),
                Err(error) if is_temporary(&error) => return Ok(false),
                Err(error) => return Err(self.failed(&error)),
            }
        }
    }

    /// The next message, if it has come.
    #[inline]
    pub(crate) fn receive(&mut self) -> Result<Option<PeerMessage<'_>>> {
        while !self.input.is_ready().map_err(|cause| protocol_violation(&self.peer, cause))? {
            match self.read() {
                Ok(0) => {
                    self.has_hung_up = true;
                    return Err(self.broken("the connection was closed"));
                }
                Ok(bytes) => self.input.filled(bytes),
                Err(error) if is_temporary(&error) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::InvalidData && !self.is_established => {
                    // The alert that says why is waiting to be sent.
                    let _ = self.flush();
                    return Err(self.refused(format!("TLS failed: {error}")));
                }
                Err(error) => return Err(self.failed(&error)),
            }
        }
        self.heard_at = Instant::now();
        let body = self.input.take().map_err(|cause| protocol_violation(&self.peer, cause))?;
        PeerMessage::read(body)
            .map(Some)
            .ok_or_else(|| protocol_violation(&self.peer, "a frame is malformed"))
    }

    fn read(&mut self) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(self.input.space()) };
        // Bounded, so that an endless run of empty TLS records cannot keep this thread here.
        for _ in 0..64 {
            match tls.reader().read(self.input.space()) {
                Err(error) if is_temporary(&error) => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                read => return read,
            }
            tls.read_tls(&mut self.socket)?;
            tls.process_new_packets()
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        }
        tls.reader().read(self.input.space())
    }

    /// Waits until something has come or can be written.
    pub(crate) fn wait(&self, timeout: Duration) {
        let _ = poll(&mut [self.interest()], timeout.try_into().ok().as_ref());
    }

    /// Waits as [`wait`](Self::wait) does, or until `other` is readable.
    pub(crate) fn wait_also_for(&self, other: BorrowedFd<'_>, timeout: Duration) {
        let other = PollFd::from_borrowed_fd(other, PollFlags::IN);
        let _ = poll(&mut [self.interest(), other], timeout.try_into().ok().as_ref());
    }

    fn interest(&self) -> PollFd<'_> {
        let has_output = match &self.tls {
            Some(tls) if tls.wants_write() || tls.is_handshaking() => tls.wants_write(),
            _ => !self.output.unsent().is_empty(),
        };
        let interest = if has_output { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        PollFd::new(&self.socket, interest)
    }

    pub(crate) fn check_heard_within(&self, timeout: Duration) -> Result<()> {
        if self.heard_at.elapsed() < timeout {
            Ok(())
        } else {
            Err(self.broken(format!("nothing has come for {timeout:?}")))
        }
    }

    fn failed(&mut self, error: &io::Error) -> Error {
        self.has_hung_up =
            matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe);
        self.broken(error)
    }

    pub(crate) fn broken(&self, cause: impl ToString) -> Error {
        Error::Network { peer: self.peer.clone(), cause: cause.to_string() }
    }

    pub(crate) fn refused(&self, cause: impl ToString) -> Error {
        Error::Refused { peer: self.peer.clone(), cause: cause.to_string() }
    }
}

fn begin_tls(config: Arc<ClientConfig>, address: &str) -> io::Result<rustls::Connection> {
    let host = address.rsplit_once(':').map_or("127.0.0.1", |(host, _)| host);
    let name =
        ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)?;
    Ok(ClientConnection::new(config, name).map_err(io::Error::other)?.into())
}

pub(crate) fn protocol_violation(peer: &str, cause: &str) -> Error {
    Error::Network {
        peer: peer.into(),
        cause: format!("it does not speak deltabus's protocol: {cause}"),
    }
}

fn is_temporary(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
