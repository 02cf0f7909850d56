//! Promotion by hand, and what becomes of the old leader.

use std::process::Command;

use deltabus::{Bus, Error, JournalError, Order, ReaderOptions, Timestamp, WriterOptions};
use deltabus_net::{Options, Replication, promote};

use crate::fixture::*;

#[test]
fn an_old_leader_drops_what_only_it_had_and_its_readers_are_told() {
    let hosts = Hosts::new();
    let (old, new) = (hosts.bus("a"), hosts.bus("b"));
    let (server, mut writer) = (serve(&old, &["b"]), old.writer("p").unwrap());
    let (follower, mut standby) = (follow(&new, &server, "b"), new.standby("p").unwrap());
    let shared = add(&mut writer, 0..2_000);
    wait_until(|| Replication::of(&old).unwrap().wait(shared, PATIENCE).is_ok());
    standby.catch_up().unwrap();
    assert!(!standby.try_claim().unwrap());

    assert_eq!(promote(&new).unwrap(), 2);
    assert!(follower.has_stopped() || follower.close().is_ok());
    writer.table::<Order>("only_here").unwrap();
    let lost = add(&mut writer, 2_000..5_000);
    add(&mut old.writer("q").unwrap(), 0..5);
    assert!(Replication::of(&old).unwrap().wait(lost, PATIENCE).is_err());
    old.snapshot("p").unwrap();
    let named = ReaderOptions::default().resume("audit");
    let (mut ahead, mut behind) =
        (old.reader("p", &named).unwrap(), old.reader("p", &ReaderOptions::default()).unwrap());
    while ahead.read().unwrap().is_some() {}
    ahead.store_position().unwrap();
    behind.poll(|_| {}).unwrap();
    assert!(
        refusal(&new, &server.address().to_string(), &Options::default())
            .contains("has seen term 2")
    );
    drop(server);

    let mut successor = standby.take_over(&WriterOptions::default(), |_| {}).unwrap();
    let last = add(&mut successor, 9_000..9_100);
    let server = serve(&new, &[]);
    assert!(
        refusal(&old, &server.address().to_string(), &Options::default())
            .contains("already has a writer")
    );
    drop(writer);
    catch_up(&old, &server);
    assert!(blocks(&old) == blocks(&new));
    assert_eq!(
        (digest(&old), old.tables("p").unwrap().len(), old.status("q").unwrap().published),
        (digest(&new), 1, 0)
    );

    let is_rewind = |error| matches!(error, Error::Journal(JournalError::Rewound { position, to }) if (position, to) == (lost, shared.block()));
    assert!(is_rewind(ahead.read().unwrap_err()));
    drop(ahead);
    assert!(is_rewind(old.reader("p", &named).unwrap_err()));
    assert_eq!(old.reader("p", &named).unwrap().position().block(), shared.block());
    while behind.read().unwrap().is_some() {}
    assert_eq!(behind.position(), last);
}

#[test]
fn an_old_leader_that_has_pruned_past_the_parting_starts_anew() {
    let hosts = Hosts::new();
    let (old, new) = (hosts.bus("a"), hosts.bus("b"));
    add(&mut old.writer("p").unwrap(), 0..100);
    catch_up(&new, &serve(&old, &[]));
    add(&mut old.writer("p").unwrap(), 100..3_000);
    old.prune("p", Timestamp::now(), false).unwrap();
    promote(&new).unwrap();
    add(&mut new.writer("p").unwrap(), 5_000..5_010);
    catch_up(&old, &serve(&new, &[]));
    assert!(blocks(&old) == blocks(&new));
    assert_eq!((digest(&old), digest(&new).0), (digest(&new), 110));
}

#[test]
fn no_follower_gives_up_blocks_to_a_leader_that_is_no_newer() {
    let hosts = Hosts::new();
    let (bus, copy) = (hosts.bus("a"), hosts.bus("b"));
    add(&mut bus.writer("p").unwrap(), 0..10);
    let server = serve(&bus, &["b"]);
    assert!(
        Command::new("cp")
            .arg("-r")
            .args([hosts.path("a"), hosts.path("stale")])
            .status()
            .unwrap()
            .success()
    );
    let stale = Bus::open(hosts.path("stale")).unwrap();
    assert!(
        refusal(&stale, &server.address().to_string(), &Options::default())
            .contains("both buses are writable")
    );

    let (follower, last) =
        (follow(&copy, &server, "b"), add(&mut bus.writer("p").unwrap(), 10..20));
    wait_until(|| copy.status("p").unwrap().replicated == last.block());
    drop(follower);
    let restored = serve(&stale, &[]);
    assert!(
        refusal(&copy, &restored.address().to_string(), &Options::default())
            .contains("has lost blocks 12 to 21")
    );
    assert_eq!(digest(&copy), digest(&bus));
}
