//! Accepts connections, and bounds those that have not shown who they are.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deltabus::cores::spawn_worker;
use deltabus_support::worker::{Stop, Worker};
use rustix::event::{PollFd, PollFlags, poll};
use rustls::ServerConfig;

use super::{Hub, session};
use crate::link::{self, Link};
use crate::{Error, Options, Result};

/// With more strangers than this, the oldest is dropped, so that idle ones keep no follower out.
const MAX_STRANGERS: usize = 64;
const TICK: Duration = Duration::from_millis(20);

pub(crate) struct Listener {
    socket: TcpListener,
    pub(crate) address: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
}

impl Listener {
    pub(crate) fn bind(address: &str, options: &Options) -> Result<Self> {
        let failed = |cause: &dyn ToString| {
            Error::Invalid(format!("cannot listen at {address}: {}", cause.to_string()))
        };
        let wanted =
            *link::resolve(address)?.first().ok_or_else(|| failed(&"the name has no address"))?;
        let tls = options.security.server(wanted)?;
        let socket = TcpListener::bind(wanted).map_err(|error| failed(&error))?;
        let address = socket
            .set_nonblocking(true)
            .and_then(|()| socket.local_addr())
            .map_err(|error| failed(&error))?;
        Ok(Self { socket, address, tls })
    }

    pub(crate) fn start(self, hub: Arc<Hub>) -> Result<Worker> {
        let cores = hub.options.cores.clone();
        Ok(spawn_worker("deltabus-listener", &cores, move |stop| self.run(&hub, stop))?)
    }

    fn run(&self, hub: &Arc<Hub>, stop: &Stop) {
        // Each with whether it has been admitted. Relaxed: a stale flag only drops or spares one more.
        let mut sessions = Vec::<(Worker, Arc<AtomicBool>)>::new();
        while !stop.is_requested() {
            sessions.retain(|(session, _)| !session.is_finished());
            let socket = match self.socket.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                    let _ = poll(
                        &mut [PollFd::new(&self.socket, PollFlags::IN)],
                        TICK.try_into().ok().as_ref(),
                    );
                    continue;
                }
                // It may be out of descriptors, and the socket then stays ready.
                Err(_) => {
                    stop.sleep(TICK);
                    continue;
                }
            };
            let is_stranger =
                |(_, is_admitted): &(Worker, Arc<AtomicBool>)| !is_admitted.load(Ordering::Relaxed);
            if sessions.iter().filter(|session| is_stranger(session)).count() >= MAX_STRANGERS {
                sessions.iter().position(is_stranger).map(|oldest| sessions.remove(oldest));
            }
            let Ok(link) = Link::accept(socket, self.tls.as_ref()) else { continue };
            let (own_hub, is_admitted) = (Arc::clone(hub), Arc::<AtomicBool>::default());
            let flag = Arc::clone(&is_admitted);
            let serve = move |stop: &Stop| {
                _ = session::run(&own_hub, link, stop, || flag.store(true, Ordering::Relaxed));
            };
            sessions.extend(
                spawn_worker("deltabus-shipper", &hub.options.cores, serve)
                    .map(|session| (session, is_admitted)),
            );
        }
        sessions.iter().for_each(|(session, _)| session.stop());
    }
}
