//! Statements from a file or a pipe, each run as soon as it has come.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use deltabus_sql::Script;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::console::Console;
use crate::failure::{Failure, Result};
use crate::signal;

/// Input that pauses for this long counts as idle.
const IDLE: Duration = Duration::from_millis(20);
const CHUNK_BYTES: usize = 64 << 10;

/// The next item from another thread, if there will be one. While it waits, it releases the
/// partition and checks for signals.
pub(super) fn receive<T>(console: &mut Console<'_>, items: &Receiver<T>) -> Result<Option<T>> {
    loop {
        match items.recv_timeout(IDLE) {
            _ if signal::received() => return Err(Failure::Interrupted),
            Err(RecvTimeoutError::Timeout) => console.release()?,
            item => return Ok(item.ok()),
        }
    }
}

pub(super) fn run(console: &mut Console<'_>, input: impl Read + Send + 'static) -> Result {
    let (sender, chunks) = mpsc::sync_channel(1);
    thread::spawn(move || {
        let mut input = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input);
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            match input.read(&mut buffer) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) => return,
                read => {
                    if sender.send(read.map(|bytes| buffer[..bytes].to_vec())).is_err() {
                        return;
                    }
                }
            }
        }
    });
    let mut script = Script::default();
    let mut pending = Vec::new();
    let mut offset = 0;
    let not_text = |offset| {
        Failure::Message(format!(
            "byte {offset} is not UTF-8; save the statements in that encoding"
        ))
    };
    while let Some(chunk) = receive(console, &chunks)? {
        pending.extend(
            chunk.map_err(|cause| {
                Failure::Message(format!("cannot read the statements: {cause}"))
            })?,
        );
        // A character may be cut in two by the end of a chunk.
        let is_wrong = str::from_utf8(&pending).is_err_and(|error| error.error_len().is_some());
        let text = pending.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        script.push(text);
        offset += pending.drain(..text.len()).len();
        console.run_all(&mut script)?;
        if is_wrong {
            return Err(not_text(offset));
        }
    }
    if !pending.is_empty() {
        return Err(not_text(offset));
    }
    script.finish();
    console.run_all(&mut script)
}
