use std::time::Duration;

use deltabus::{
    Bus, ClientOptions, Handler, Order, Outcome, Service, Side, Turn, Verdict, Wait, Waiter, Worker,
};
use deltabus_net::{Security, connect};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::{Value, json};

use crate::fixture::{Desk, Process, SMALL, wait_until};

/// Serves a bus, and gives its address.
fn serve(desk: &Desk, arguments: &str) -> (Process, String) {
    desk.listen(&format!("serve {arguments}"), "serve")
}

fn status(desk: &Desk, bus: &str) -> Value {
    serde_json::from_slice(&desk.run(&format!("status {bus} --format json")).stdout)
        .unwrap_or_default()
}

#[test]
fn a_follower_is_a_full_bus_that_a_promotion_makes_writable_and_the_old_leader_then_follows() {
    let desk = Desk::new();
    let file = desk.simulate("XYZ", 20_000);
    desk.text(&format!("feed calm {file}"));
    desk.text(&format!("feed east {file} --limit 3000 --ring-size 16KiB"));
    let (server, address) = serve(&desk, "east --node east --in-sync west");
    let follower = desk.start(&format!("follow west --from {address} --node west"), "follow");
    let is_level = || {
        status(&desk, "east")["partitions"][0]
            .as_object()
            .is_some_and(|own| own["replicated"] == own["published"])
    };
    wait_until(is_level);

    // A follower that has stopped slows no writer, and then catches up.
    follower.signal(Signal::STOP);
    desk.text(&format!("feed east {file} --limit 9000"));
    wait_until(|| {
        status(&desk, "east")["replication"]["followers"][0]["lag"].as_u64() > Some(8_000)
    });
    follower.signal(Signal::CONT);
    wait_until(is_level);
    let leader = status(&desk, "east");
    let copy = status(&desk, "west");
    assert_eq!(
        [&leader["role"], &copy["role"], &copy["replication"]["inSync"]],
        [&json!("leader"), &json!("follower"), &json!(["east", "west"])]
    );
    for command in ["tail {} --format json", "book {} --orders --depth 0", "verify {}"] {
        assert!(
            desk.text(&command.replace("{}", "west")) == desk.text(&command.replace("{}", "east")),
            "{command}"
        );
    }
    assert!(desk.error(&format!("feed west {file}"), 1).contains("deltabus promote"));

    drop(server);
    desk.text(&format!("feed east {file} --limit 500"));
    assert_eq!(desk.json("promote west")[0]["term"], 2);
    follower.succeeds();
    desk.text(&format!("feed west {file}"));
    let (server, address) = serve(&desk, "west");
    let output = desk.run(&format!("follow east --from {address} --until-idle"));
    assert!(
        output.status.success()
            && String::from_utf8(output.stderr).unwrap().lines().any(|line| [
                "rewound",
                "partition=feed-0",
                "position=feed-0:",
                "cause=the leader of term 2 lacks"
            ]
            .iter()
            .all(|word| line.contains(word)))
    );
    assert_eq!(
        [desk.json("verify east"), desk.json("verify west")],
        [desk.json("verify calm"), desk.json("verify calm")]
    );
    server.signal(Signal::TERM);
    server.succeeds();
}

#[test]
fn a_follower_that_is_killed_at_random_instants_ends_as_its_leader() {
    let desk = Desk::new();
    let mut random = fastrand::Rng::with_seed(1);
    let file = desk.simulate("XYZ", 40_000);
    desk.text(&format!("feed east {file} --limit 10000"));
    desk.text("prune east --before 2030-01-01T00:00:00Z");
    let (_server, address) = serve(&desk, "east");
    let feed = desk.start(&format!("feed east {file} --rate 15000"), "feed");
    for _ in 0..40 {
        let _follower = desk.start(&format!("follow west --from {address}"), "follow");
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..100_000)));
    }
    feed.succeeds();
    desk.text(&format!("follow west --from {address} --until-idle"));
    assert_eq!(desk.json("verify west")[0]["digest"], desk.json("verify east")[0]["digest"]);
}

#[test]
fn a_token_comes_from_a_file_or_the_environment_and_is_never_printed() {
    let desk = Desk::new();
    desk.text(&format!("feed east {SMALL}"));
    std::fs::write(desk.path("token"), "open sesame\n").unwrap();
    let (_server, address) = serve(&desk, "east --token-file token");
    for (token, works) in [("wrong sesame", false), ("open sesame", true)] {
        let output = desk
            .command(&format!("follow west --from {address} --until-idle"))
            .env("DELTABUS_TOKEN", token)
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap() + &desk.read("serve.err");
        assert!(
            output.status.success() == works
                && said.contains("token is wrong")
                && !said.contains("sesame"),
            "{said}"
        );
        assert_eq!(desk.read("serve.err").matches("token is wrong").count(), 1, "{said}");
    }
    assert!(desk.error("promote east", 1).contains("is being served"));
    assert!(desk.error("serve absent", 1).contains("there is no bus"));
}

pub(crate) struct Echo;

impl Handler for Echo {
    type Command = Order;
    type Reply = Order;

    fn command(&mut self, _: &mut Turn<'_>, order: Order) -> deltabus::Result<Verdict<Order>> {
        Ok(Verdict::Accept(order))
    }
}

#[test]
fn commands_are_taken_only_with_the_token_from_a_file_or_else_the_environment() {
    const PATIENCE: Duration = Duration::from_secs(120);
    let desk = Desk::new();
    let writer = Bus::open(desk.path("east")).unwrap().writer("risk").unwrap();
    let mut service = Service::start(writer, |_| Ok(Echo)).unwrap();
    let serving = Worker::spawn("service", move |mut stop| {
        let mut waiter = Waiter::new(Wait::Sleep);
        while !stop.is_requested() {
            waiter.wait_after(service.poll().unwrap(), &mut [&mut service, &mut stop], None);
        }
    });
    let _serving = serving.unwrap();
    std::fs::write(desk.path("secret"), "file sesame\r\n").unwrap();
    let order = Order::new(7, 1, Side::BID, 100.into(), 5.into());
    for (flag, variable, taken) in [
        ("", None, None),
        ("", Some("variable sesame"), Some("variable sesame")),
        (" --command-token-file secret", Some("variable sesame"), Some("file sesame")),
    ] {
        let mut command = desk.command(&format!("serve east --listen 0{flag}"));
        command
            .env_remove("DELTABUS_COMMAND_TOKEN")
            .envs(variable.map(|own| ("DELTABUS_COMMAND_TOKEN", own)));
        let _server = Process(
            command.stderr(std::fs::File::create(desk.path("log")).unwrap()).spawn().unwrap(),
        );
        wait_until(|| desk.read("log").ends_with('\n'));
        let address = desk.read("log").lines().next().unwrap().replace("listening at ", "");
        for token in ["variable sesame", "file sesame"] {
            let (security, options) = (
                Security::default().command_token(token),
                ClientOptions::default().connect_timeout(PATIENCE),
            );
            let client = connect::<Order, Order>([&address], "risk", &security, &options);
            if taken == Some(token) {
                assert_eq!(
                    client.unwrap().call(order, PATIENCE).unwrap().outcome,
                    Outcome::Accepted(order)
                );
            } else {
                let cause = taken.map_or("takes no commands", |_| "command token is wrong");
                assert!(client.unwrap_err().to_string().contains(cause));
            }
        }
        assert!(!desk.read("log").contains("sesame"));
    }
    assert!(
        desk.error("serve east --listen 0 --command-token-file absent", 1)
            .contains("cannot read absent")
    );
}

#[test]
fn a_follower_outlasts_a_spell_without_file_descriptors() {
    let desk = Desk::new();
    desk.text(&format!("feed east {SMALL} --limit 1"));
    let (_server, address) = serve(&desk, "east");
    let follower = desk.start(&format!("follow west --from {address}"), "follow");
    wait_until(|| status(&desk, "west")["partitions"][0]["published"] == 6);
    let limit =
        |limit| prlimit(Some(Pid::from_child(&follower.0)), Resource::Nofile, limit).unwrap();
    let usual = limit(Rlimit { current: Some(3), ..getrlimit(Resource::Nofile) });
    desk.text(&format!("feed east {SMALL}"));
    wait_until(|| desk.read("follow.err").contains("Too many open files"));
    limit(usual);
    wait_until(|| status(&desk, "west")["partitions"][0]["published"] == 10);
}
