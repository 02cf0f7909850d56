//! An order gateway that never sends an order twice, whichever host fails and when.
//!
//! With an etcd on its usual port, start a venue and two gateways, and kill or stop the leader:
//!
//! ```sh
//! cargo run --example gateway -- venue 127.0.0.1:9000
//! cargo run --example gateway -- gateway 127.0.0.1:9000 http://127.0.0.1:2379 east
//! cargo run --example gateway -- gateway 127.0.0.1:9000 http://127.0.0.1:2379 west
//! ```

mod gateway;
mod venue;

use std::error::Error;
use std::net::TcpListener;
use std::sync::Arc;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["venue", address] => venue::serve(&TcpListener::bind(address)?, &Arc::default()),
        ["gateway", venue, etcd, name] => {
            let bus = std::env::temp_dir().join(format!("gateway-{name}"));
            gateway::run(&bus, name, etcd, venue, 10_000, |step, id| println!("{step:?} {id}"))?;
        }
        _ => return Err("usage: gateway venue ADDRESS | gateway gateway VENUE ETCD NAME".into()),
    }
    Ok(())
}
