//! Serves `/metrics` through hyper, and bounds how many connections there are and how long each lasts.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use deltabus_format::escape;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::scrape::Scraper;

const MAX_CLIENTS: usize = 64;
/// The time for a whole exchange. A limit on each read would let a client drip bytes for ever.
const LIFETIME: Duration = Duration::from_secs(10);
/// The time that a scrape waits for its page. It is shorter than [`LIFETIME`], so the client is told.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(8);
/// In a flood of connections, this gives each some time before it is the oldest.
const ACCEPT_INTERVAL: Duration = Duration::from_millis(1);
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_DISCARDED_BYTES: u64 = 1 << 20;

pub(super) async fn serve(listener: TcpListener, scraper: Scraper) {
    // Oldest first.
    let mut clients = VecDeque::<JoinHandle<_>>::new();
    loop {
        // A lack of descriptors passes as clients leave, so a failure only delays the next client.
        if let Ok((stream, _)) = listener.accept().await {
            clients.retain(|client| !client.is_finished());
            clients.push_back(tokio::spawn(timeout(LIFETIME, exchange(stream, scraper.clone()))));
        }
        // If the newest were refused instead, silent clients could keep a scrape out.
        if clients.len() > MAX_CLIENTS {
            clients.pop_front().inspect(JoinHandle::abort);
        }
        sleep(ACCEPT_INTERVAL).await;
    }
}

/// Answers one request, and closes the connection.
async fn exchange(mut stream: TcpStream, scraper: Scraper) -> io::Result<u64> {
    let service = service_fn(async |request| Ok::<_, Infallible>(answer(request, &scraper).await));
    // Hyper answers a malformed request by itself, and reports it as an error.
    _ = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_header_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(&mut stream), service)
        .await;
    // Closing with bytes unread resets the connection, and the client could lose the response.
    stream.shutdown().await?;
    io::copy(&mut stream.take(MAX_DISCARDED_BYTES), &mut io::sink()).await
}

async fn answer(request: Request<hyper::body::Incoming>, scraper: &Scraper) -> Response<String> {
    let error = |status, cause: &str| (status, "text/plain", format!("{}\n", escape(cause)));
    let (status, content_type, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            match timeout(SAMPLE_TIMEOUT, scraper.page()).await {
                Ok(Some(Ok(page))) => (StatusCode::OK, prometheus::TEXT_FORMAT, page),
                Ok(Some(Err(cause))) => error(StatusCode::INTERNAL_SERVER_ERROR, &cause),
                _ => error(StatusCode::SERVICE_UNAVAILABLE, "the bus is still being read"),
            }
        }
        (_, "/metrics") => error(StatusCode::METHOD_NOT_ALLOWED, "use GET"),
        _ => error(StatusCode::NOT_FOUND, "the metrics are at /metrics"),
    };
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, format!("{content_type}; charset=utf-8"))
        .header(header::ALLOW, "GET, HEAD")
        .header(header::CACHE_CONTROL, "no-store")
        .body(body)
        .expect("the headers are valid")
}
