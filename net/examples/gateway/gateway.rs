//! Journals an order's id, waits until that is replicated, and only then sends the order. So a
//! successor knows of every order that may have been sent, and asks the venue about those.

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::thread;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use deltabus::{Bus, Position, Row};
use deltabus_net::{Cluster, Event, Leadership, Node, Options, Replication};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Row, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ClientOrder {
    #[row(key)]
    id: u64,
    is_at_venue: u64,
}

/// What has just happened to an order.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Journaled,
    Replicated,
    Sent,
    Confirmed,
    /// A successor has learnt that the venue does not have it.
    Asked,
}

/// Sends the orders up to `last`, whenever this node leads. It ends only with an error.
pub(crate) fn run(
    bus: &Path,
    name: &str,
    etcd: &str,
    venue: &str,
    last: u64,
    mut tell: impl FnMut(Step, u64),
) -> Result<()> {
    let cluster = Cluster::new([etcd], "127.0.0.1:0")
        .name("gateway")
        .lease(Duration::from_secs(1))
        .partitions(["gateway"]);
    let mut node = Node::start(&Bus::open(bus)?, &cluster, &Options::default().name(name))?;
    loop {
        if let Some(Event::Leading(leadership)) = node.next_event(Duration::MAX)?
            && let Err(error) = lead(*leadership, venue, last, &mut tell)
        {
            eprintln!("{name} stops sending: {error}");
            node.hand_over()?;
        }
    }
}

fn lead(
    Leadership { term, mut writers, replication, .. }: Leadership,
    venue: &str,
    last: u64,
    tell: &mut impl FnMut(Step, u64),
) -> Result<()> {
    let writer = &mut writers[0];
    let orders = writer.table::<ClientOrder>("client_orders")?;
    // From this logon on, the venue takes nothing from an old leader, even one that was only paused.
    let mut venue = Venue(BufReader::new(TcpStream::connect(venue)?));
    venue.ask("logon", term)?;

    let inherited: Vec<_> = writer
        .rows(orders)
        .iter()
        .filter(|order| order.is_at_venue == 0)
        .map(|order| order.id)
        .collect();
    let first_new = writer.rows(orders).len() as u64 + 1;
    for id in inherited.into_iter().chain(first_new..=last) {
        let is_inherited = id < first_new;
        if !(is_inherited && venue.ask("knows", id)?) {
            let position = writer.upsert(orders, ClientOrder { id, is_at_venue: 0 })?;
            tell(if is_inherited { Step::Asked } else { Step::Journaled }, id);
            wait_until_safe(&replication, position)?;
            tell(Step::Replicated, id);
            venue.ask("order", id)?;
            tell(Step::Sent, id);
        }
        writer.update(orders, ClientOrder { id, is_at_venue: 1 })?;
        tell(Step::Confirmed, id);
    }
    Ok(())
}

/// With too few nodes it is better to send nothing, and wait for one to come back.
fn wait_until_safe(replication: &Replication, position: Position) -> Result<()> {
    loop {
        match replication.wait(position, Duration::MAX) {
            Err(deltabus_net::Error::TooFewInSync { .. }) => {
                thread::sleep(Duration::from_millis(10));
            }
            outcome => return Ok(outcome?),
        }
    }
}

struct Venue(BufReader<TcpStream>);

impl Venue {
    fn ask(&mut self, word: &str, number: u64) -> Result<bool> {
        let mut answer = String::new();
        self.0.get_mut().write_all(format!("{word} {number}\n").as_bytes())?;
        match self.0.read_line(&mut answer)? {
            0 => Err("the venue has a newer session".into()),
            _ => Ok(answer == "yes\n"),
        }
    }
}
