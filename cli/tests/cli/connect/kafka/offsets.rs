use deltabus_servers::KafkaClient;
use rustix::process::Signal;

use super::{assert_says, failure, shared};
use crate::fixture::{Desk, wait_until};

const ROWS: &str = "SELECT n FROM t ORDER BY n";

fn numbers(range: std::ops::Range<i32>) -> Vec<String> {
    range.map(|n| format!(r#"{{"n":{n}}}"#)).collect()
}

/// A new topic, and the table `t` with a row for each of its records.
fn counting(topic: &str, options: &str) -> (Desk, KafkaClient) {
    let (desk, client) = shared();
    client.create(topic, 1, &[]);
    desk.sql(&format!("CREATE TABLE t (n INT) WITH ('store' = 'k', 'topic' = '{topic}'{options})"));
    (desk, client)
}

fn wait_for_failure(desk: &Desk) -> String {
    wait_until(|| desk.sql("SHOW SOURCES")[0]["state"] == "failed");
    desk.sql("SHOW SOURCES")[0]["error"].to_string()
}

#[test]
fn only_committed_records_are_read_and_a_run_ends_after_the_others() {
    let (desk, client) = counting("committed", "");
    let [first, second] =
        ["first", "second"].map(|id| client.producer(&[("transactional.id", id)]));
    let begin = |producer: &deltabus_servers::KafkaProducer, n: i32| {
        producer.begin();
        producer.send("committed", 0, None, Some(&numbers(n..n + 1)[0]));
        producer.flush();
    };
    let check = |rows: &[&str]| {
        desk.catch_up();
        assert_eq!(desk.lines(ROWS), rows);
    };
    begin(&first, 1);
    first.commit();
    client.stable_ends("committed");
    check(&["1"]);

    // The readable part ends with an aborted record, whose marker is behind an open transaction.
    begin(&first, 2);
    begin(&second, 3);
    first.abort();
    check(&["1"]);
    second.commit();
    begin(&first, 4);
    first.abort();
    let end = client.stable_ends("committed")[0];
    check(&["1", "3"]);

    // Markers and aborted records that expire were not missed.
    client.expire("committed", end);
    client.write("committed", &numbers(5..6));
    check(&["1", "3", "5"]);
}

#[test]
fn a_partition_that_is_added_is_read_from_its_start() {
    let (desk, client) = counting("widened", "");
    client.write("widened", &numbers(0..1));
    let _run = desk.start_running();
    desk.wait_for(ROWS, &["0"]);
    client.widen("widened", 2);
    let producer = client.producer(&[]);
    producer.send("widened", 1, None, Some(r#"{"n":1}"#));
    producer.flush();
    desk.wait_for(ROWS, &["0", "1"]);
}

#[test]
fn it_starts_with_the_oldest_record_or_after_the_last_at_its_creation() {
    let (desk, client) = counting("starting", "");
    client.write("starting", &numbers(0..3));
    client.expire("starting", 1);
    desk.sql("CREATE TABLE late (n INT) WITH ('store' = 'k', 'topic' = 'starting', 'starting.position' = 'latest')");
    client.write("starting", &numbers(3..4));
    desk.catch_up();
    assert_eq!(desk.lines(ROWS), ["1", "2", "3"]);
    assert_eq!(desk.lines("SELECT n FROM late"), ["3"]);
}

#[test]
fn records_that_expire_unread_are_an_error() {
    let (desk, client) = counting("expired", "");
    client.write("expired", &numbers(0..2));
    desk.catch_up();
    client.write("expired", &numbers(2..6));
    client.expire("expired", 4);
    assert_says(
        &failure(&desk),
        "Kafka has deleted the offsets 2 to 3 of topic expired, partition 0",
    );
    assert_eq!(desk.lines(ROWS), ["0", "1"]);
}

#[test]
fn a_topic_that_is_created_again_is_an_error_even_if_it_is_longer() {
    for is_running in [false, true] {
        let topic = &format!("again-{is_running}");
        let (desk, client) = counting(topic, "");
        client.write(topic, &numbers(0..2));
        let run = desk.start_running();
        desk.wait_for(ROWS, &["0", "1"]);
        let run = is_running.then_some(run);
        // It is paused, so that it never sees the topic missing or short.
        run.iter().for_each(|run| run.signal(Signal::STOP));
        client.delete(topic);
        client.create(topic, 1, &[]);
        client.write(topic, &numbers(10..15));
        run.iter().for_each(|run| run.signal(Signal::CONT));
        let message = if is_running { wait_for_failure(&desk) } else { failure(&desk) };
        assert_says(&message, &format!("topic {topic} was deleted and created again"));
        assert_eq!(desk.lines(ROWS), ["0", "1"]);
    }
}

#[test]
fn a_group_is_told_the_offsets_and_does_not_decide_them() {
    let (desk, client) = counting("watched", ", 'group.id' = 'watchers'");
    client.write("watched", &numbers(0..3));
    let run = desk.start_running();
    wait_until(|| client.group_offset("watchers", "watched") == Some(3));
    run.signal(Signal::TERM);
    run.succeeds();
    desk.sql("CREATE TABLE other (n INT) WITH ('store' = 'k', 'topic' = 'watched', 'group.id' = 'watchers')");
    desk.catch_up();
    assert_eq!(desk.lines("SELECT count(*) FROM other"), ["3"]);
}

#[test]
fn a_group_is_told_only_what_is_replicated_while_the_bus_has_an_in_sync_set() {
    let (desk, client) = counting("awaited", ", 'group.id' = 'awaiters'");
    let told = || client.group_offset("awaiters", "awaited");
    let (serve, address) = desk.serve("bus", "--in-sync west");
    let follow = desk.follow("west", &address);
    client.write("awaited", &numbers(0..3));
    let _run = desk.start_running();
    wait_until(|| told() == Some(3));

    drop((follow, serve));
    client.write("awaited", &numbers(3..5));
    wait_until(|| desk.lines(ROWS).len() == 5);
    // The source tells the group in the round after the one that has shown its position.
    for (next, shown) in [(5, "awaited:0:6"), (6, "awaited:0:7")] {
        client.write("awaited", &numbers(next..next + 1));
        wait_until(|| desk.sql("SHOW SOURCES")[0]["position"] == shown);
    }
    assert_eq!(told(), Some(3));
    let _serve = desk.serve("bus", "");
    wait_until(|| told() == Some(7));
}
