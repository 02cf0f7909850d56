//! Accepts connections, and bounds those that have not authenticated.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deltabus_support::worker::{Stop, Worker};
use rustix::event::{PollFd, PollFlags, poll};
use rustls::ServerConfig;

use super::session;
use crate::connection::{Connection, resolve};
use crate::context::NodeContext;
use crate::{Error, Result, Security};

/// Beyond this many, the oldest is dropped, so that idle connections keep no follower out.
const MAX_UNAUTHENTICATED: usize = 64;
const TICK: Duration = Duration::from_millis(20);

pub(crate) struct Acceptor {
    socket: TcpListener,
    pub(crate) address: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
}

struct SessionThread {
    worker: Worker,
    /// Relaxed: a stale flag only drops or spares one more connection.
    is_admitted: Arc<AtomicBool>,
}

impl Acceptor {
    pub(crate) fn bind(address: &str, security: &Security) -> Result<Self> {
        let failed = |error: io::Error| Error::CannotListen {
            address: address.into(),
            cause: error.to_string(),
        };
        let Some(&wanted) = resolve(address)?.first() else {
            return Err(failed(io::Error::other("the name has no address")));
        };
        let tls = security.server(wanted)?;
        let socket = TcpListener::bind(wanted).map_err(failed)?;
        socket.set_nonblocking(true).map_err(failed)?;
        Ok(Self { address: socket.local_addr().map_err(failed)?, socket, tls })
    }

    pub(crate) fn start(self, context: &Arc<NodeContext>) -> Result<Worker> {
        context.spawn("deltabus-listener", move |context, stop| self.run(context, stop))
    }

    fn run(&self, context: &Arc<NodeContext>, stop: &Stop) {
        let mut sessions = Vec::<SessionThread>::new();
        while !stop.is_requested() {
            sessions.retain(|session| !session.worker.is_finished());
            match self.socket.accept() {
                Ok((socket, _)) => {
                    limit_unauthenticated(&mut sessions);
                    if let Ok(connection) = Connection::accept(socket, self.tls.clone()) {
                        sessions.extend(spawn_session(context, connection));
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let readable = PollFd::new(&self.socket, PollFlags::IN);
                    let _ = poll(&mut [readable], TICK.try_into().ok().as_ref());
                }
                // The process may be out of descriptors, and the socket then stays ready.
                Err(_) => _ = stop.sleep(TICK),
            }
        }
        sessions.iter().for_each(|session| session.worker.stop());
    }
}

fn limit_unauthenticated(sessions: &mut Vec<SessionThread>) {
    let is_waiting = |session: &SessionThread| !session.is_admitted.load(Ordering::Relaxed);
    if sessions.iter().filter(|session| is_waiting(session)).count() >= MAX_UNAUTHENTICATED
        && let Some(oldest) = sessions.iter().position(is_waiting)
    {
        sessions.remove(oldest);
    }
}

fn spawn_session(context: &Arc<NodeContext>, connection: Connection) -> Result<SessionThread> {
    let is_admitted = Arc::<AtomicBool>::default();
    let flag = Arc::clone(&is_admitted);
    let worker = context.spawn("deltabus-shipper", move |context, stop| {
        _ = session::run(context, connection, stop, || flag.store(true, Ordering::Relaxed));
    })?;
    Ok(SessionThread { worker, is_admitted })
}
