//! The example gateway, in processes that are killed or stopped at each of its steps.

#[path = "../../examples/gateway/gateway.rs"]
mod example;
#[path = "../../examples/gateway/venue.rs"]
mod venue;

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, getpid, kill_process};

use self::venue::Venue;
use crate::fixture::{Hosts, etcd, wait_until};

const NAME: &str = "gateway::the_venue_sees_each_id_once_whichever_step_a_gateway_fails_at";
const ORDERS: u64 = 20;

struct Gateway(Child);

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Whichever gateway comes to a step first takes the file of its fault, and suffers it.
fn be_a_gateway(setting: &str) {
    let [folder, name, etcd, venue] = setting.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{setting}")
    };
    let suffer = |step, id| {
        for (ending, signal) in [("kill", Signal::KILL), ("stop", Signal::STOP)] {
            if fs::remove_file(format!("{folder}/{step:?}-{id}.{ending}")).is_ok() {
                kill_process(getpid(), signal).unwrap();
            }
        }
    };
    example::run(&Path::new(folder).join(name), name, etcd, venue, ORDERS, suffer).unwrap();
}

#[test]
fn the_venue_sees_each_id_once_whichever_step_a_gateway_fails_at() {
    if let Ok(setting) = env::var("DELTABUS_GATEWAY") {
        return be_a_gateway(&setting);
    }
    let Some(etcd) = etcd() else { return };
    let hosts = Hosts::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let venue = Arc::<Mutex<Venue>>::default();
    let address = listener.local_addr().unwrap();
    let served = Arc::clone(&venue);
    thread::spawn(move || venue::serve(&listener, &served));
    let mut faults = Vec::new();
    for (first, ending) in [(3, "kill"), (12, "stop")] {
        // A successor asks about the order that its predecessor had replicated and not sent.
        for (step, offset) in
            [("Journaled", 0), ("Replicated", 2), ("Asked", 2), ("Sent", 4), ("Confirmed", 6)]
        {
            faults.push(hosts.path(&format!("{step}-{}.{ending}", first + offset)));
        }
    }
    faults.iter().for_each(|fault| fs::write(fault, "").unwrap());
    let start = |index: usize| {
        let bus = hosts.bus(&index.to_string());
        let folder = bus.path().parent().unwrap().display();
        let mut command = Command::new(env::current_exe().unwrap());
        command.env("DELTABUS_GATEWAY", format!("{folder} {index} {} {address}", etcd.url));
        Gateway(command.args(["--exact", NAME]).stdout(Stdio::null()).spawn().unwrap())
    };
    let mut gateways = [0, 1, 2].map(start);
    let mut struck_in = [None; 3];
    wait_until(|| {
        let Venue { term, ref orders } = *venue.lock().unwrap();
        for (index, gateway) in gateways.iter_mut().enumerate() {
            let is_dead = gateway.0.try_wait().unwrap().is_some();
            let is_struck = is_dead
                || fs::read_to_string(format!("/proc/{}/stat", gateway.0.id()))
                    .unwrap()
                    .contains(") T ");
            // It comes back once a successor has the venue, or no other could be one.
            let (since, at) = *struck_in[index].get_or_insert((term, std::time::Instant::now()));
            let is_due = term > since || at.elapsed().as_secs() >= 3;
            match (is_struck && is_due, is_dead) {
                (true, true) => *gateway = start(index),
                (true, false) => kill_process(Pid::from_child(&gateway.0), Signal::CONT).unwrap(),
                (false, _) => {}
            }
            struck_in[index].take_if(|_| !is_struck || is_due);
        }
        orders.contains(&ORDERS)
    });
    let venue = venue.lock().unwrap();
    assert_eq!(venue.orders, Vec::from_iter(1..=ORDERS));
    assert!(venue.term > faults.len() as u64 / 2, "term {}", venue.term);
    assert!(faults.iter().filter(|fault| fault.exists()).count() <= 1);
}
