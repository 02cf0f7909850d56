mod exposition;
mod http;
mod server;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::Duration;

use deltabus::Bus;

use self::http::Response;
use self::server::Server;
use crate::failure::{Failure, Result};
use crate::sample::Sampler;
use crate::{output, signal};

/// How long a scrape waits for its sample. It is within a connection's time, so the client is told.
const PATIENCE: Duration = Duration::from_secs(8);

/// Serve a bus's counters to Prometheus at /metrics, until a signal
#[derive(Debug, clap::Args)]
#[command(after_help = "Example: deltabus metrics desk --listen 127.0.0.1:7412")]
pub(crate) struct Args {
    /// The bus's directory
    bus: PathBuf,
    /// HOST:PORT, or a port on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7412")]
    listen: String,
    /// Allow an address other than loopback, although there is no TLS and no password
    #[arg(long)]
    insecure: bool,
}

pub(crate) fn run(args: &Args) -> Result {
    signal::catch();
    let (sampler, address) = (Sampler::new(&Bus::open_existing(&args.bus)?), args.address()?);
    let (ask, scrapes) = mpsc::sync_channel(Server::MAX_CLIENTS);
    let mut server = Server::bind(address, move |stream| http::converse(stream, || scrape(&ask)))
        .map_err(|cause| {
        Failure::Message(format!(
            "cannot listen at {address}: {cause}; choose another with --listen"
        ))
    })?;
    output::note(format!("listening at {}", server.address()));
    let sampling = thread::spawn(move || answer(sampler, &scrapes));
    signal::wait_until(|| {
        server.tend();
        sampling.is_finished()
    });
    if signal::received() {
        Ok(())
    } else {
        Err(Failure::Message("the sampling has stopped".into()))
    }
}

impl Args {
    fn address(&self) -> Result<SocketAddr> {
        let listen = &self.listen;
        match deltabus_net::resolve(listen)?.first() {
            None => Err(Failure::Message(format!("{listen} has no address"))),
            Some(address) if self.insecure || address.ip().is_loopback() => Ok(*address),
            Some(_) => Err(Failure::Message(format!(
                "{listen} is not on loopback, and metrics have no TLS and no password; allow it with --insecure"
            ))),
        }
    }
}

fn scrape(ask: &SyncSender<Sender<Response>>) -> Response {
    let (reply, response) = mpsc::channel();
    let response = ask.try_send(reply).ok().and_then(|()| response.recv_timeout(PATIENCE).ok());
    response.unwrap_or_else(|| {
        Response::error("503 Service Unavailable", "the bus is still being read")
    })
}

/// Gives each scrape a sample that was begun after it came. Those that wait together share one.
fn answer(mut sampler: Sampler, scrapes: &Receiver<Sender<Response>>) {
    // The first sample replays history, which the first scrape should not have to wait for.
    let (mut waiting, mut last_failure) = (Vec::<Sender<Response>>::new(), None);
    loop {
        let sampled = sampler.take().map_err(|failure| failure.to_string());
        let response = match &sampled {
            Ok(sample) => Response::metrics(exposition::of(sample)),
            Err(cause) => Response::error("500 Internal Server Error", cause),
        };
        let failure = sampled.err();
        if let Some(cause) = failure.as_ref().filter(|_| failure != last_failure) {
            output::note(format!("warning: {cause}"));
        }
        last_failure = failure;
        waiting.drain(..).for_each(|reply| _ = reply.send(response.clone()));
        while waiting.is_empty() {
            match scrapes.recv_timeout(Sampler::PACE) {
                Ok(first) => waiting.extend(
                    [first].into_iter().chain(scrapes.try_iter().take(Server::MAX_CLIENTS)),
                ),
                Err(RecvTimeoutError::Timeout) => sampler.keep_up(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::Command;

    /// Nothing is bound or looked up.
    fn address(flags: &str) -> Result<String, String> {
        let words = ["deltabus", "metrics", "bus"].into_iter().chain(flags.split_whitespace());
        let Command::Metrics(args) = Command::parse_from(words) else { unreachable!() };
        args.address().map(|address| address.to_string()).map_err(|failure| failure.to_string())
    }

    #[test]
    fn the_address_is_on_loopback_unless_another_is_allowed() {
        assert_eq!(address("").unwrap(), "127.0.0.1:7412");
        assert_eq!(address("--listen 9").unwrap(), "127.0.0.1:9");
        assert_eq!(address("--listen [::1]:9").unwrap(), "[::1]:9");
        assert!(address("--listen 0.0.0.0:9").unwrap_err().contains("--insecure"));
        assert_eq!(address("--listen 0.0.0.0:9 --insecure").unwrap(), "0.0.0.0:9");
    }
}
