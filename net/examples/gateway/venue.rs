//! A venue that takes orders from one connection: the one that has logged on with the highest term.
//! It does not refuse an id that it has seen, so any that is sent twice shows.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
pub(crate) struct Venue {
    pub(crate) term: u64,
    pub(crate) orders: Vec<u64>,
}

pub(crate) fn serve(listener: &TcpListener, venue: &Arc<Mutex<Venue>>) {
    for connection in listener.incoming().flatten() {
        let venue = Arc::clone(venue);
        thread::spawn(move || converse(&connection, &venue));
    }
}

/// Each line is a word and a number, and the answer is `yes` or `no`.
fn converse(mut connection: &TcpStream, venue: &Mutex<Venue>) -> io::Result<()> {
    let mut term = 0;
    for line in BufReader::new(connection).lines() {
        let line = line?;
        let Some((word, number)) = line.split_once(' ') else { break };
        let mut venue = venue.lock().expect("no thread panics");
        let answer = match (word, number.parse()) {
            ("logon", Ok(own)) if own >= venue.term => {
                term = own;
                venue.term = own;
                true
            }
            ("knows", Ok(id)) if term == venue.term => venue.orders.contains(&id),
            ("order", Ok(id)) if term == venue.term => {
                venue.orders.push(id);
                true
            }
            _ => break,
        };
        connection.write_all(if answer { b"yes\n" } else { b"no\n" })?;
    }
    Ok(())
}
