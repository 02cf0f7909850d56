use rustix::process::Signal;

use crate::fixture::{Desk, parse, wait_until};

#[test]
fn followers_in_other_processes_end_with_the_feeds_book_and_every_delta() {
    let desk = Desk::new();
    let file = desk.simulate("XYZ", 30_000);
    desk.text(&format!("feed alone {file}"));
    let expected = desk.text("book alone --depth 0 --orders --format json");

    desk.text(&format!("feed bus {file} --limit 100 --ring-size 64KiB"));
    let book = desk.start("book bus XYZ --follow --depth 0 --orders --format json", "book");
    let tail = desk.start("tail bus --follow --format json", "tail");
    wait_until(|| !desk.read("book").is_empty() && !desk.read("tail").is_empty());
    desk.text(&format!("feed bus {file} --rate 100000"));

    let deltas = desk.text("tail bus --format json");
    wait_until(|| {
        desk.read("book").ends_with(&expected) && desk.read("tail").len() >= deltas.len()
    });
    for (process, signal) in [(book, Signal::INT), (tail, Signal::TERM)] {
        process.signal(signal);
        process.succeeds();
    }
    assert!(desk.read("tail") == deltas && parse(&desk.read("book")).len() > 2);
}

#[test]
fn a_signal_ends_a_feed_with_everything_durable_and_the_next_goes_on() {
    let desk = Desk::new();
    let file = desk.simulate("XYZ", 5_000);
    let feed = desk.start(&format!("feed bus {file} --rate 50 --format json"), "feed");
    wait_until(|| desk.partition()["published"].as_u64() > Some(6));
    assert_eq!(desk.partition()["writer"]["pid"], feed.0.id());
    feed.signal(Signal::TERM);
    feed.succeeds();

    let partition = desk.partition();
    assert_eq!(
        (&partition["state"], &partition["durable"]),
        (&"closed".into(), &partition["published"])
    );
    assert_eq!(
        desk.json(&format!("feed bus {file}"))[0]["alreadyApplied"],
        parse(&desk.read("feed"))[0]["messages"]
    );
    desk.text(&format!("feed alone {file}"));
    assert_eq!(
        desk.json("book bus --depth 0 --orders"),
        desk.json("book alone --depth 0 --orders")
    );
}

#[test]
fn a_follower_shows_in_status_and_learns_that_the_writer_has_died() {
    let desk = Desk::new();
    let file = desk.simulate("XYZ", 5_000);
    let feed = desk.start(&format!("feed bus {file} --rate 50"), "feed");
    wait_until(|| desk.partition()["published"].as_u64() > Some(6));
    let tail = desk.start("tail bus --follow --from now", "tail");
    wait_until(|| desk.partition()["readers"][0]["pid"] == tail.0.id());

    drop(feed);
    wait_until(|| desk.read("tail.err").contains("the writer of feed-0 has died"));
    assert_eq!(desk.partition()["state"], "dead");
    desk.text(&format!("feed bus {file} --limit 1"));
}
