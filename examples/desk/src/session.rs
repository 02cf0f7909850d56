//! A client's connection to the order manager. It has no code for the manager's death.
//!
//! It notes each reply in a file, as its own record of the day. After a restart it goes on with the next.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use deltabus::{Bus, Client, ClientOptions, Outcome, Reply};
use deltabus_net::Security;

use crate::rows::{Report, Request};
use crate::{MANAGER, PATIENCE, Result};

/// What a client on another host shows the nodes. A real one would be a secret.
pub const COMMAND_TOKEN: &str = "the desk's own clients";

pub struct Session {
    pub account: u32,
    client: Client<Request, Report>,
    record: File,
}

impl Session {
    /// Connects through the first of the `nodes` that leads, or without any to the manager on this host.
    pub fn open(bus: &Bus, nodes: &[String], account: u32) -> Result<Self> {
        // A reply comes only once its block would survive the loss of the manager's host.
        let name = format!("account-{account}");
        let options = ClientOptions::default().name(name).replicated().connect_timeout(PATIENCE);
        let security = Security::default().command_token(COMMAND_TOKEN);
        let mut client = match nodes {
            [] => bus.client_with(MANAGER, &options)?,
            _ => deltabus_net::connect(nodes, MANAGER, &security, &options)?,
        };
        let path = record_path(Path::new("."), account);
        let record = File::options().create(true).append(true).open(&path)?;
        client.rewind(fs::read_to_string(path)?.lines().count() as u64 + 1)?;
        Ok(Self { account, client, record })
    }

    /// The id for an order in the next request. No other request of any account has it.
    pub fn next_id(&self) -> u64 {
        u64::from(self.account) * 1_000_000_000 + self.client.next_sequence()
    }

    /// Sends a request without waiting for its reply, unless many are in flight.
    pub fn send(&mut self, request: Request) -> Result {
        self.client.send(request)?;
        while let Some(reply) = self.client.poll()? {
            self.note(reply)?;
        }
        self.wait_until_in_flight(64)
    }

    pub fn close(mut self) -> Result {
        self.wait_until_in_flight(0)
    }

    fn wait_until_in_flight(&mut self, most: u64) -> Result {
        while self.client.in_flight() > most {
            let reply = self.client.wait(PATIENCE)?;
            self.note(reply)?;
        }
        Ok(())
    }

    fn note(&mut self, reply: Reply<Report>) -> Result {
        let (Outcome::Accepted(report) | Outcome::Rejected(report)) = reply.outcome else {
            return Err(format!("the manager has failed: {reply:?}").into());
        };
        let line = format!("{} {} {}\n", reply.sequence, report.id, report.status);
        Ok(self.record.write_all(line.as_bytes())?)
    }
}

/// The file with a line for each reply to an account: its sequence number, the order's id and the status.
pub fn record_path(folder: &Path, account: u32) -> PathBuf {
    folder.join(format!("replies-{account}.txt"))
}
