use std::fs;
use std::io::Read;
use std::process::Stdio;

use crate::fixture::{Desk, SMALL, wait_until};

#[test]
fn what_cannot_work_gives_one_clear_message_and_creates_nothing() {
    let desk = Desk::new();
    fs::write(desk.path("notes.txt"), "not a feed\n").unwrap();
    for (arguments, cause) in [
        ("book bus".into(), "there is no bus at bus"),
        ("tail bus".into(), "there is no bus at bus"),
        ("status bus".into(), "there is no bus at bus"),
        ("top bus".into(), "there is no bus at bus"),
        ("metrics bus --listen 0".into(), "there is no bus at bus"),
        (format!("feed bus {SMALL} notes.txt"), "notes.txt is not market data"),
        (
            "feed bus notes.txt --input lobster --symbol A --date 2020-01-01".into(),
            "notes.txt, line 1:",
        ),
        ("feed bus absent.itch".into(), "cannot read absent.itch"),
        (format!("feed bus {SMALL} --ring-size 1TiB"), "too little shared memory in /dev/shm"),
        (format!("feed bus {SMALL} --ring-size 3000"), "power of two"),
        (format!("feed bus {SMALL} --cores 999"), "core 999 cannot be had"),
        (format!("feed . {SMALL}"), "already holds files"),
    ] {
        let message = desk.error(&arguments, 1);
        assert!(message.contains(cause) && message.lines().count() == 1, "{arguments}: {message}");
        assert_eq!(desk.path("").read_dir().unwrap().count(), 2, "{arguments}");
    }
}

#[test]
fn a_usage_error_has_status_two() {
    let desk = Desk::new();
    for arguments in [
        "feed bus",
        "feed bus x --rate 0",
        "feed bus x --date 2020-13-01",
        "tail bus --from yesterday",
        "tail bus --op upsert",
        "fly",
    ] {
        assert!(desk.error(arguments, 2).contains("error:"));
    }
}

#[test]
fn what_is_not_on_the_bus_is_named_beside_what_is() {
    let desk = Desk::new();
    desk.text(&format!("feed bus {SMALL}"));
    assert!(desk.error("book bus MSFT", 1).contains("no instrument MSFT; it has ABC"));
    assert!(desk.error("tail bus order", 1).contains("it has instruments, levels, orders, trades"));
    assert!(
        desk.error("tail bus --from feed-0:1:99", 1)
            .contains("position feed-0:1:99 is not in this bus")
    );
    assert!(desk.error("tail bus --from sql:1:1", 1).contains("no partition sql"));
}

#[test]
fn a_second_feed_is_refused_and_changes_nothing() {
    let desk = Desk::new();
    let first = desk.start(&format!("feed bus {SMALL} --speed 0.0001"), "first");
    wait_until(|| desk.partition()["durable"] == 6);
    let before = desk.partition();
    let message = desk.error(&format!("feed bus {SMALL}"), 1);
    assert!(
        message.contains(&format!("already has a writer (process {})", first.0.id())),
        "{message}"
    );
    assert_eq!(desk.partition(), before);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let desk = Desk::new();
    desk.text(&format!("feed bus {}", desk.simulate("XYZ", 20_000)));
    for arguments in ["tail bus", "book bus --history --follow"] {
        let mut child =
            desk.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
    }
}

#[test]
fn feed_refuses_a_nodes_flags_without_a_cluster() {
    for flag in ["--node east", "--insecure", "--ack ring", "--min-in-sync 1", "--tls-ca f"] {
        assert!(Desk::new().error(&format!("feed bus {SMALL} {flag}"), 2).contains("--cluster"));
    }
}
