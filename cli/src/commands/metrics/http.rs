//! As much of HTTP/1.1 as a scrape needs: one request on each connection, with no body.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};

use deltabus_format::escape;

const MAX_HEAD_BYTES: u64 = 16 << 10;
const MAX_DISCARDED_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Response {
    status: &'static str,
    content_type: &'static str,
    body: String,
}

impl Response {
    pub(super) fn metrics(body: String) -> Self {
        Self { status: "200 OK", content_type: "text/plain; version=0.0.4; charset=utf-8", body }
    }

    pub(super) fn error(status: &'static str, cause: &str) -> Self {
        Self {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{}\n", escape(cause)),
        }
    }
}

/// Reads a request and answers it. `metrics` is called only if it asks for them.
pub(super) fn converse(
    mut stream: &TcpStream,
    metrics: impl FnOnce() -> Response,
) -> io::Result<()> {
    let (mut head, mut first) = (BufReader::new(stream.take(MAX_HEAD_BYTES)), Vec::new());
    head.read_until(b'\n', &mut first)?;
    let request = parse(&first);
    let Response { status, content_type, body } = match request {
        None => Response::error("400 Bad Request", "this is not an HTTP/1 request"),
        Some(_) if !skip_headers(&mut head)? => {
            Response::error("400 Bad Request", "the headers are unfinished or too long")
        }
        Some(("GET" | "HEAD", "/metrics")) => metrics(),
        Some((_, "/metrics")) => Response::error("405 Method Not Allowed", "use GET"),
        Some(_) => Response::error("404 Not Found", "the metrics are at /metrics"),
    };
    let mut text = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n",
        body.len()
    );
    if !matches!(request, Some(("HEAD", _))) {
        text.push_str(&body);
    }
    stream.write_all(text.as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    // Closing with bytes unread resets the connection, and the client could lose the response.
    io::copy(&mut stream.take(MAX_DISCARDED_BYTES), &mut io::sink()).map(drop)
}

/// The method and the path of a request line.
fn parse(line: &[u8]) -> Option<(&str, &str)> {
    let words: Vec<_> = str::from_utf8(line).ok()?.split_ascii_whitespace().collect();
    let [method, target, "HTTP/1.0" | "HTTP/1.1"] = words[..] else { return None };
    Some((method, target.split('?').next()?))
}

/// Whether they came to their end.
fn skip_headers(head: &mut impl BufRead) -> io::Result<bool> {
    let mut line = Vec::new();
    while head.read_until(b'\n', &mut line)? > 0 {
        if matches!(&line[..], b"\r\n" | b"\n") {
            return Ok(true);
        }
        line.clear();
    }
    Ok(false)
}
