//! A day at a small venue. An order manager dies at noon, and its standby finishes the day. Meanwhile a
//! strategy reads views, and a follower keeps a copy of the bus over TCP.
//!
//! The first manager is a process of its own. The other parts could be too, the follower on another host.

mod manager;
mod strategy;

use std::error::Error;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use deltabus::{Bus, Decimal, Order, Side, Writer, WriterOptions};
use deltabus_net::{Follower, Options, Replication, Server};

use crate::manager::{ClientOrder, Manager};

const PARTITION: &str = "venue";
const INSTRUMENT: u32 = 1;
const ORDERS: u64 = 100_000;
const PATIENCE: Duration = Duration::from_secs(60);

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Result {
    match env::args_os().nth(1) {
        Some(path) => trade_until_noon(&Bus::open(path)?),
        None => run_the_day(),
    }
}

fn trade_until_noon(bus: &Bus) -> Result {
    let mut writer = bus.writer(PARTITION)?;
    trade(&mut writer, ORDERS / 2)?;
    // It closes nothing and syncs nothing.
    process::exit(1)
}

fn run_the_day() -> Result {
    let folder = tempfile::tempdir()?;
    let bus = Bus::open(folder.path().join("here"))?;
    let copy = Bus::open(folder.path().join("there"))?;
    let server = Server::start(&bus, "127.0.0.1:0", &Options::default().in_sync(["backup"]))?;
    let follower =
        Follower::start(&copy, &server.address().to_string(), &Options::default().name("backup"))?;

    let mut first_manager = Command::new(env::current_exe()?).arg(bus.path()).spawn()?;
    bus.wait_for_table("orders", PATIENCE)?;
    let chances = thread::scope(|scope| -> Result<u64> {
        let standby = scope.spawn(|| finish_the_day(&bus));
        let chances = strategy::watch(&bus, || standby.is_finished())?;
        standby.join().expect("the standby does not panic").map(|()| chances)
    })?;
    first_manager.wait()?;
    follower.close()?;
    println!("the strategy saw a wide spread {chances} times");

    // A day with no failure ends with the same rows, and so does the copy.
    let calm = Bus::open(folder.path().join("calm"))?;
    trade(&mut calm.writer(PARTITION)?, ORDERS)?;
    let digest = bus.verify()?.digest;
    assert_eq!((copy.verify()?.digest, calm.verify()?.digest), (digest, digest));
    println!("the bus, its copy and a day without a failure all have the digest {digest}");
    Ok(())
}

fn finish_the_day(bus: &Bus) -> Result {
    // It follows the manager, and has the tables ready when that dies.
    let mut writer = bus.standby(PARTITION)?.take_over(&WriterOptions::default(), |_| {})?;
    println!("the standby takes over at {}", writer.position());
    trade(&mut writer, ORDERS)?;
    Replication::of(bus)?.wait(writer.position(), PATIENCE)?;
    println!("the follower has all up to {}", writer.position());
    Ok(writer.close()?)
}

/// Takes the day's orders from wherever the bus says that they stopped.
fn trade(writer: &mut Writer, end: u64) -> Result {
    let manager = Manager::new(writer)?;
    for id in manager.next_id(writer)..end {
        manager.submit(writer, order_of_the_day(id))?;
    }
    Ok(())
}

fn order_of_the_day(id: u64) -> ClientOrder {
    let [.., account, size, cents, side] = id.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
    let side = if side < 128 { Side::BID } else { Side::ASK };
    let price =
        Decimal::new(9_990 + i64::from(cents % 21), 2).expect("a price of five digits fits");
    let order = Order::new(INSTRUMENT, id, side, price, (1 + u32::from(size)).into());
    ClientOrder { order, account: u64::from(account % 8) }
}
