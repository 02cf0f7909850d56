//! Takes connections, and bounds how many there are and how long each lasts.

use std::collections::VecDeque;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

/// The time for a whole exchange. A limit on each read would let a client drip bytes for ever.
const LIFETIME: Duration = Duration::from_secs(10);

type Handler = dyn Fn(&TcpStream) -> io::Result<()> + Send + Sync;

pub(super) struct Server {
    listener: TcpListener,
    address: SocketAddr,
    handler: Arc<Handler>,
    /// Oldest first. Each one's thread owns its stream.
    clients: VecDeque<(Instant, Weak<TcpStream>)>,
}

impl Server {
    pub(super) const MAX_CLIENTS: usize = 64;

    /// `handler` gets each connection on a thread of its own.
    pub(super) fn bind(
        address: SocketAddr,
        handler: impl Fn(&TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        Ok(Self { listener, address, handler: Arc::new(handler), clients: VecDeque::new() })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts the clients that have come, and cuts off those that are overdue. It never waits.
    pub(super) fn tend(&mut self) {
        self.clients.retain(|(_, stream)| stream.strong_count() > 0);
        // A few at a time, so that a flood leaves each one some rounds before it is the oldest.
        for _ in 0..Self::MAX_CLIENTS / 8 {
            // A want of descriptors or threads passes as clients leave, so it only costs this one.
            let Ok((stream, _)) = self.listener.accept() else { break };
            let (stream, handler) = (Arc::new(stream), Arc::clone(&self.handler));
            self.clients.push_back((Instant::now(), Arc::downgrade(&stream)));
            let _ = thread::Builder::new().spawn(move || handler(&stream));
        }
        // The oldest make room. If the newest were refused, silent clients could keep a scrape out.
        while let Some((since, stream)) = self.clients.front()
            && (since.elapsed() > LIFETIME || self.clients.len() > Self::MAX_CLIENTS)
        {
            // This wakes its thread from a read or a write.
            stream.upgrade().inspect(|stream| _ = stream.shutdown(Shutdown::Both));
            self.clients.pop_front();
        }
    }
}
