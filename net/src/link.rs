//! One connection, plain or TLS. Nothing here blocks but [`Link::wait`].

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

use crate::wire::{Inbox, Message, Outbox};
use crate::{Error, Result, Security};

pub(crate) struct Link {
    pub(crate) peer: String,
    socket: TcpStream,
    tls: Option<Connection>,
    pub(crate) inbox: Inbox,
    pub(crate) outbox: Outbox,
    /// When a whole frame last came.
    heard_at: Instant,
    /// From then on, a failure of TLS is the network's and no refusal.
    pub(crate) is_established: bool,
}

/// The addresses of `HOST:PORT`, or of a port on loopback.
pub fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    if let Ok(port) = address.parse::<u16>() {
        return Ok(vec![([127, 0, 0, 1], port).into()]);
    }
    match address.to_socket_addrs() {
        Ok(addresses) => Ok(addresses.collect()),
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            Err(Error::Invalid(format!("{address:?} is not an address; write HOST:PORT")))
        }
        Err(error) => Err(Error::Network { peer: address.into(), cause: error.to_string() }),
    }
}

impl Link {
    pub(crate) fn connect(
        address: &str,
        security: &Security,
        tls: Option<&Arc<ClientConfig>>,
        timeout: Duration,
    ) -> Result<Self> {
        let addresses = resolve(address)?;
        addresses.iter().try_for_each(|&address| security.check_destination(address))?;
        let host =
            address.rsplit_once(':').map_or("127.0.0.1", |(host, _)| host.trim_matches(['[', ']']));
        let secure = |config: &Arc<ClientConfig>| {
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            Ok::<_, io::Error>(
                ClientConnection::new(Arc::clone(config), name).map_err(io::Error::other)?.into(),
            )
        };
        let mut socket = Err(io::Error::other("the name has no address"));
        for address in &addresses {
            socket = socket.or_else(|_| TcpStream::connect_timeout(address, timeout));
        }
        let link = socket
            .and_then(|socket| Self::new(address.into(), socket, tls.map(secure).transpose()?));
        link.map_err(|error| Error::Network {
            peer: address.into(),
            cause: format!("cannot connect: {error}"),
        })
    }

    pub(crate) fn accept(socket: TcpStream, tls: Option<&Arc<ServerConfig>>) -> io::Result<Self> {
        let tls =
            tls.map(|config| ServerConnection::new(Arc::clone(config)).map_err(io::Error::other));
        Self::new(socket.peer_addr()?.to_string(), socket, tls.transpose()?.map(Into::into))
    }

    fn new(peer: String, socket: TcpStream, tls: Option<Connection>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            peer,
            socket,
            tls,
            inbox: Inbox::new(),
            outbox: Outbox::default(),
            heard_at: Instant::now(),
            is_established: false,
        })
    }

    pub(crate) fn send(&mut self, message: &Message<'_>) {
        message.write(&mut self.outbox);
    }

    /// Writes what the socket takes, and tells whether that was all.
    pub(crate) fn flush(&mut self) -> Result<bool> {
        loop {
            let written = match &mut self.tls {
                Some(tls) if tls.wants_write() => tls.write_tls(&mut self.socket).map(|_| 0),
                _ if self.outbox.unsent().is_empty() => return Ok(true),
                Some(tls) if tls.is_handshaking() => return Ok(false),
                Some(tls) => tls.writer().write(self.outbox.unsent()),
                None => self.socket.write(self.outbox.unsent()),
            };
            match written {
                Ok(bytes) => self.outbox.sent(bytes),
                Err(error) if is_temporary(&error) => return Ok(false),
                Err(error) => return Err(self.broken(error)),
            }
        }
    }

    /// The next message, if it has come.
    #[inline]
    pub(crate) fn receive(&mut self) -> Result<Option<Message<'_>>> {
        while !self.inbox.is_ready().map_err(|cause| nonsense(&self.peer, cause))? {
            match self.read() {
                Ok(0) => return Err(self.broken("the connection was closed")),
                Ok(bytes) => self.inbox.filled(bytes),
                Err(error) if is_temporary(&error) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::InvalidData && !self.is_established => {
                    // The alert that says why is waiting to be sent.
                    let _ = self.flush();
                    return Err(self.refused(format!("TLS failed: {error}")));
                }
                Err(error) => return Err(self.broken(error)),
            }
        }
        self.heard_at = Instant::now();
        let body = self.inbox.take().map_err(|cause| nonsense(&self.peer, cause))?;
        Message::read(body).map(Some).ok_or_else(|| nonsense(&self.peer, "a frame is malformed"))
    }

    fn read(&mut self) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(self.inbox.space()) };
        // A peer that sends no end of records that hold nothing must not keep this thread here.
        for _ in 0..64 {
            match tls.reader().read(self.inbox.space()) {
                Err(error) if is_temporary(&error) => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                read => return read,
            }
            tls.read_tls(&mut self.socket)?;
            tls.process_new_packets()
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        }
        tls.reader().read(self.inbox.space())
    }

    /// Waits until something has come or can be written.
    pub(crate) fn wait(&self, timeout: Duration) {
        let has_output = match &self.tls {
            Some(tls) if tls.wants_write() || tls.is_handshaking() => tls.wants_write(),
            _ => !self.outbox.unsent().is_empty(),
        };
        let interest = if has_output { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let _ = poll(&mut [PollFd::new(&self.socket, interest)], timeout.try_into().ok().as_ref());
    }

    pub(crate) fn check_heard_within(&self, patience: Duration) -> Result<()> {
        if self.heard_at.elapsed() < patience {
            Ok(())
        } else {
            Err(self.broken(format!("nothing has come for {patience:?}")))
        }
    }

    pub(crate) fn broken(&self, cause: impl ToString) -> Error {
        Error::Network { peer: self.peer.clone(), cause: cause.to_string() }
    }

    pub(crate) fn refused(&self, cause: impl ToString) -> Error {
        Error::Refused { peer: self.peer.clone(), cause: cause.to_string() }
    }
}

pub(crate) fn nonsense(peer: &str, cause: &str) -> Error {
    Error::Network {
        peer: peer.into(),
        cause: format!("it does not speak deltabus's protocol: {cause}"),
    }
}

fn is_temporary(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
