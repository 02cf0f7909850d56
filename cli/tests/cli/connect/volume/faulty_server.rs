//! What a real server cannot be made to do on cue, from one that gives the answers that it is told to.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use super::{CHANGES, FILES, LISTED, NOTHING, OFTEN};
use crate::fixture::{Desk, wait_until};

struct Server(TcpListener);

/// A page with objects of one byte, by their escaped keys.
fn page(keys: &[&str], next: Option<&str>) -> String {
    let object = |key: &&str| {
        format!(
            "<Contents><Key>{key}</Key><Size>1</Size><LastModified>2020-01-30T00:00:00Z</LastModified></Contents>"
        )
    };
    format!(
        "<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>{}</IsTruncated>\
         <NextContinuationToken>{}</NextContinuationToken>{}</ListBucketResult>",
        next.is_some(),
        next.unwrap_or_default(),
        keys.iter().map(object).collect::<String>()
    )
}

fn answer(status: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn ok(body: &str) -> String {
    answer("200 OK", body)
}

impl Server {
    /// Creates the volume, with the listing `first`.
    fn with_volume(desk: &Desk, first: &str) -> Self {
        let server = Self(TcpListener::bind("127.0.0.1:0").unwrap());
        server.0.set_nonblocking(true).unwrap();
        let create = format!(
            "CREATE EXTERNAL VOLUME v LOCATION 's3://b/p' {LISTED} {OFTEN} ENDPOINT = 'http://{}';
             CREATE STREAM s ON VOLUME v",
            server.0.local_addr().unwrap()
        );
        let mut creating = desk.sql_command(&create).spawn().unwrap();
        server.give(&ok(first));
        assert!(creating.wait().unwrap().success());
        server
    }

    /// Waits for a request. Once one has come, all that earlier answers led to is committed.
    fn request(&self) -> TcpStream {
        let mut accepted = None;
        wait_until(|| {
            accepted = self.0.accept().ok();
            accepted.is_some()
        });
        let (stream, _) = accepted.unwrap();
        assert!(BufReader::new(&stream).lines().any(|line| line.unwrap().is_empty()));
        stream
    }

    fn give(&self, answer: &str) {
        self.request().write_all(answer.as_bytes()).unwrap();
    }
}

#[test]
fn a_listing_that_breaks_off_after_a_page_changes_nothing() {
    let desk = Desk::new();
    let server = Server::with_volume(&desk, &page(&["p/a", "p/z"], None));
    let _run = desk.run_volume();
    let last = page(&["p/z"], None);
    let moved = format!("301 Moved\r\nLocation: http://{}/b", server.0.local_addr().unwrap());
    let mut waiting = server.request();
    for (second, text) in [
        (String::new(), "no answer from"),
        (ok(&last).replace("</ListBucketResult>", ""), "no answer from"),
        (ok(&last[..last.find("<Contents>").unwrap()]), "no listing"),
        (ok("<html><body>Back soon</body></html>"), "no listing"),
        (ok("<Error><Code>InternalError</Code></Error>"), "InternalError"),
        (answer("503 Service Unavailable", ""), "503"),
        (answer(&moved, ""), "check ENDPOINT and REGION"),
        (ok(&page(&[], Some(""))), "stops early"),
        (ok(&page(&[], Some("2"))), "circle"),
        (ok(&page(&["q/z"], None)), "elsewhere"),
    ] {
        waiting.write_all(ok(&page(&["p/a", "p/new"], Some("2"))).as_bytes()).unwrap();
        server.give(&second);
        waiting = server.request();
        desk.wait_for_trouble(text);
        assert_eq!(desk.lines(FILES), ["a|1", "z|1"], "{text}");
    }
    // A page may be empty, and yet not the last.
    waiting.write_all(ok(&page(&[], Some("2"))).as_bytes()).unwrap();
    server.give(&ok(&last));
    desk.wait_for(CHANGES, &["a|DELETE|1"]);
}

#[test]
fn keys_that_are_no_paths_are_listed_as_they_are() {
    let desk = Desk::new();
    let keys = ["p//a", "p/../b", "p/c", "p/c/", "p/c//d", "p/e%00"];
    let marker = page(&["p/"], None).replace("<Size>1", "<Size>0");
    let server = Server::with_volume(&desk, &marker);
    assert_eq!(desk.lines(FILES), NOTHING);
    let _run = desk.run_volume();
    server.give(&ok(&page(&keys, None)));
    desk.wait_for(FILES, &["../b|1", "/a|1", "c|1", "c/|1", "c//d|1", "e\0|1"]);
}

#[test]
fn a_refresh_is_one_block_or_none() {
    let desk = Desk::new();
    let server = Server::with_volume(&desk, &page(&["p/a", "p/b"], None));
    let _run = desk.run_volume();
    let partition = desk.shown_volume()["partition"].clone();
    let published = || {
        let status = desk.json("status bus").remove(0);
        let mut all = status["partitions"].as_array().unwrap().iter();
        all.find(|one| one["name"] == partition).unwrap()["published"].as_u64().unwrap()
    };
    let mut waiting = server.request();
    let first = published();
    for (keys, blocks) in [(["p/a", "p/b"], 0), (["p/c", "p/d"], 1), (["p/c", "p/d"], 1)] {
        waiting.write_all(ok(&page(&keys[..1], Some("2"))).as_bytes()).unwrap();
        server.give(&ok(&page(&keys[1..], None)));
        waiting = server.request();
        assert_eq!(published() - first, blocks);
    }
}

#[test]
fn a_stop_does_not_wait_for_a_silent_server() {
    let desk = Desk::new();
    let server = Server::with_volume(&desk, &page(&["p/a"], None));
    let run = desk.run_volume();
    let unanswered = server.request();
    desk.sql("STOP VOLUME v");
    wait_until(|| desk.read("run.err").contains("has stopped"));
    // Had it waited for the time-out, it would have hung up.
    unanswered.set_nonblocking(true).unwrap();
    assert_eq!(unanswered.peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    desk.sql("START VOLUME v");
    let _also_unanswered = server.request();
    run.signal(Signal::TERM);
    run.succeeds();
    assert_eq!(desk.lines(FILES), ["a|1"]);
}
