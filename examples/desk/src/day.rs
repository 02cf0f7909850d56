//! A simulated trading day that opens now, and the commands that take part in it.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use deltabus::{Bus, Timestamp};
use deltabus_feeds::{Date, SimulatedDay};
use deltabus_sql::Session;

use crate::processes::{Process, wait_until};
use crate::{PATIENCE, Result, SYMBOLS};

pub const FILE: &str = "day.itch";
pub const MARKOUTS: &str = include_str!("markouts.sql");
const MESSAGES_PER_SECOND: u32 = 5_000;

pub struct Day {
    pub folder: PathBuf,
    pub date: Date,
    /// When the clients stop.
    pub close: Timestamp,
    /// An address of loopback that is this process's own, so that two days can run at once.
    pub host: Ipv4Addr,
}

impl Day {
    /// Creates the `folder`, and the market's file in it.
    pub fn prepare(folder: &Path, seed: u64, seconds: u32) -> Result<Self> {
        fs::create_dir(folder)
            .map_err(|cause| format!("cannot create {}: {cause}", folder.display()))?;
        fs::create_dir(folder.join("logs"))?;
        let open = Timestamp::now();
        let market = SimulatedDay::new(seed, &SYMBOLS, open)?;
        let date = market.date();
        let market = market.interval(Duration::from_secs(1) / MESSAGES_PER_SECOND);
        market.write(
            File::create(folder.join(FILE))?,
            u64::from(MESSAGES_PER_SECOND) * u64::from(seconds),
        )?;
        let close = Timestamp::from_nanos(open.as_nanos() + i64::from(seconds) * 1_000_000_000);
        let host = Ipv4Addr::from_bits(127 << 24 | std::process::id() << 1 | 1);
        Ok(Self { folder: folder.into(), date, close, host })
    }

    pub fn start(&self, name: &str, command: &str) -> Result<Process> {
        Process::start(&self.folder, name, command)
    }

    pub fn bus(&self, name: &str) -> Result<Bus> {
        Ok(Bus::open(self.folder.join(name))?)
    }

    /// The exchange, which sends to these `ports` and loses a packet in a hundred.
    pub fn exchange(&self, ports: &[u16]) -> String {
        let host = self.host;
        let lines: String =
            ports.iter().map(|port| format!("--to mold://{host}:{port} ")).collect();
        format!(
            "deltabus replay {FILE} {lines}--rerequest {host}:26400 --speed 1 --loss 0.01 --linger 1h"
        )
    }

    pub fn feed(&self, bus: &str, port: u16) -> String {
        let Self { host, date, .. } = self;
        format!(
            "deltabus feed {bus} mold://{host}:{port} --rerequest {host}:26400 --date {date} --standby"
        )
    }

    /// The `strategy` or the `trader`. It connects through the `nodes`, if there are any.
    pub fn client(&self, role: &str, bus: &str, nodes: &[String]) -> String {
        format!("desk {role} {bus} {} {}", self.close.as_nanos(), nodes.join(" "))
    }
}

/// Creates the continuous query, once its inputs are there.
pub fn define_markouts(bus: &Bus) -> Result {
    bus.wait_for_table("fills", PATIENCE)?;
    Session::new(bus).execute(MARKOUTS)?;
    Ok(())
}

/// Whether every order has ended, and every fill has its markout.
pub fn is_settled(bus: &Bus) -> Result<bool> {
    const OPEN: &str = "SELECT 1 FROM working UNION ALL
        SELECT 1 WHERE (SELECT count(*) FROM fills) > (SELECT count(*) FROM markouts)";
    Ok(Session::new(bus).execute(OPEN)?.rows().is_empty())
}

/// Waits until the followers have every block.
pub fn wait_until_replicated(bus: &Bus) -> Result {
    for partition in bus.partitions()? {
        wait_until(&format!("{partition} is replicated"), || {
            let status = bus.status(&partition)?;
            Ok(status.replicated >= status.published)
        })?;
    }
    Ok(())
}
