//! What operators and their hosts do to a running bus.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::fixture::{Desk, Process, SMALL, skipped, wait_until};

/// A ring directory of the test's own.
pub(crate) struct Rings(TempDir);

impl Rings {
    pub(crate) fn new() -> Self {
        Self(TempDir::new_in("/dev/shm").unwrap())
    }

    pub(crate) fn flag(&self) -> String {
        format!("--ring-directory {}", self.0.path().display())
    }

    pub(crate) fn files(&self) -> Vec<PathBuf> {
        everything_in(self.0.path())
    }
}

fn everything_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let below = |path: &Path| if path.is_dir() { everything_in(path) } else { Vec::new() };
    paths.flat_map(|path| [below(&path), vec![path]].concat()).collect()
}

fn published(desk: &Desk) -> u64 {
    let bus = deltabus::Bus::open_existing(desk.path("bus"));
    bus.and_then(|bus| bus.status("feed-0")).map_or(0, |status| status.published)
}

#[test]
fn a_feed_whose_ring_is_removed_gets_it_back_and_a_kill_then_loses_nothing() {
    let (desk, rings) = (Desk::new(), Rings::new());
    let file = desk.simulate("ABC", 100_000);
    let feed = desk.start(&format!("feed bus {file} --rate 2000 {}", rings.flag()), "feed");
    wait_until(|| published(&desk) > 10);
    let ring = rings.files().remove(0);
    feed.signal(Signal::STOP);
    fs::remove_file(&ring).unwrap();
    let check = desk.run("status bus --check");
    assert!(String::from_utf8(check.stderr).unwrap().contains("ring") && !check.status.success());
    feed.signal(Signal::CONT);
    wait_until(|| ring.exists() && desk.read("feed.err").contains("replaced the ring"));
    let before = published(&desk);
    wait_until(|| published(&desk) > before + 100);

    drop(feed);
    let last = published(&desk);
    let bus = deltabus::Bus::open_existing(desk.path("bus")).unwrap();
    assert_eq!(bus.writer("feed-0").unwrap().position().block(), last);
    desk.text("verify bus");
}

const USER: u32 = 54_321;

fn run_as_user(desk: &Desk, arguments: &str) -> Output {
    // The user may not be able to reach the binary where it was built.
    let binary = fs::File::open(env!("CARGO_BIN_EXE_deltabus")).unwrap();
    let mut command = Command::new("/proc/self/fd/0");
    command.args(arguments.split(' ')).current_dir(desk.path("")).uid(USER).gid(USER);
    command.stdin(binary).output().unwrap()
}

#[test]
fn another_user_follows_on_loopback_only_with_a_token() {
    let desk = Desk::new();
    if chown(desk.path(""), Some(USER), Some(USER)).is_err() {
        return skipped("only root can act as another user");
    }
    fs::write(desk.path("token"), "open sesame").unwrap();
    let feed = |bus| format!("feed {bus} {SMALL}");
    desk.text(&feed("roots"));
    assert!(run_as_user(&desk, &feed("users")).status.success());
    for (copy, (bus, flags, is_admitted)) in
        [("roots", "", false), ("roots", " --token-file token", true), ("users", "", true)]
            .into_iter()
            .enumerate()
    {
        let (_server, address) = desk.listen(&format!("serve {bus}{flags}"), "serve");
        let output =
            run_as_user(&desk, &format!("follow {copy} --from {address} --until-idle{flags}"));
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            [output.status.success(), !message.contains("another user's")],
            [is_admitted; 2],
            "{message}"
        );
        assert_eq!(
            desk.feed_status(&copy.to_string()).is_some_and(|own| own.published > 0),
            is_admitted
        );
    }
}

#[test]
fn what_root_writes_in_another_users_bus_belongs_to_that_user() {
    let (desk, rings) = (Desk::new(), Rings::new());
    if [&desk.path(""), rings.0.path()]
        .iter()
        .any(|path| chown(path, Some(USER), Some(USER)).is_err())
    {
        return skipped("only root can act as another user");
    }
    let file = desk.simulate("ABC", 3_000);
    let as_user = |arguments: &str| {
        let output = run_as_user(&desk, arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    as_user(&format!("feed bus {file} --limit 1000 {}", rings.flag()));
    for arguments in [
        "snapshot bus",
        "config bus segment-size 1MiB",
        "tail bus --name audit",
        "prune bus --before 2030-01-01T00:00:00Z",
        "backup bus copy",
    ] {
        desk.text(arguments);
    }
    desk.sql("CREATE TABLE t (v INT); CREATE CHANGELOG total AS SELECT sum(v) AS v FROM t");
    let before = published(&desk);
    let killed = desk.start(&format!("feed bus {file} --rate 100"), "feed");
    wait_until(|| published(&desk) > before + 5);
    drop(killed);

    let all = [everything_in(&desk.path("bus")), everything_in(&desk.path("copy")), rings.files()];
    for path in all.concat() {
        let metadata = path.metadata().unwrap();
        assert_eq!((metadata.uid(), metadata.gid()), (USER, USER), "{path:?}");
    }
    for arguments in
        [&format!("feed bus {file}"), "run bus --until-idle", "verify bus", "verify copy"]
    {
        as_user(arguments);
    }

    // Root gives the owner nothing that a link in the bus leads to.
    fs::create_dir(desk.path("private")).unwrap();
    fs::write(desk.path("private/secret"), "secret").unwrap();
    fs::set_permissions(desk.path("private/secret"), Permissions::from_mode(0o600)).unwrap();
    let snapshots = desk.path("bus/partitions/feed-0/snapshots");
    symlink(desk.path("private/secret"), snapshots.join(format!("{:020}.snapshot", 1))).unwrap();
    assert!(desk.error("backup bus leak", 1).contains("owner could not"));
    fs::remove_dir_all(&snapshots).unwrap();
    symlink(desk.path("private"), &snapshots).unwrap();
    desk.error("snapshot bus", 1);
    assert_eq!(everything_in(&desk.path("private")).len(), 1);
}

#[test]
fn every_command_that_runs_on_ends_when_its_bus_is_moved_or_deleted() {
    for is_moved in [true, false] {
        let (desk, rings) = (Desk::new(), Rings::new());
        let file = desk.simulate("ABC", 100_000);
        let feed = format!("feed bus {file} --rate 2000 {}", rings.flag());
        let mut running = vec![("feed", desk.start(&feed, "feed"))];
        wait_until(|| published(&desk) > 10);
        desk.sql("CREATE TABLE t (v INT); CREATE CHANGELOG total AS SELECT sum(v) AS v FROM t");
        for (name, arguments, sign) in [
            ("standby", &*format!("{feed} --standby"), "standing by"),
            ("run", "run bus", "is running"),
            ("serve", "serve bus --listen 0", "listening"),
            ("tail", "tail bus none --follow", "waiting for it"),
        ] {
            running.push((name, desk.start(arguments, name)));
            wait_until(|| desk.read(&format!("{name}.err")).contains(sign));
        }
        fs::rename(desk.path("bus"), desk.path("moved")).unwrap();
        if !is_moved {
            wait_until(|| fs::remove_dir_all(desk.path("moved")).is_ok());
        }
        for (name, process) in running {
            assert_eq!(process.wait(), Some(1), "{name}");
            let messages = desk.read(&format!("{name}.err"));
            let last = messages.lines().last().unwrap();
            assert!(last.contains("was moved or deleted"), "{name}: {messages}");
        }
        assert!(!desk.path("bus").exists());
        if is_moved {
            desk.text(&format!("feed calm {file}"));
            desk.text(&format!("feed moved {file}"));
            assert_eq!(desk.text("book moved --orders"), desk.text("book calm --orders"));
        } else {
            assert_eq!(rings.files(), [] as [PathBuf; 0]);
        }
    }
}

#[test]
fn a_feed_that_waits_for_input_ends_when_its_bus_is_deleted() {
    let desk = Desk::new();
    let mut command = desk.command("feed bus - --symbol ABC --date 2020-01-30");
    let mut feed = Process(
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
    );
    let mut input = feed.0.stdin.take().unwrap();
    std::io::Write::write_all(&mut input, desk.read(&desk.simulate("ABC", 3_000)).as_bytes())
        .unwrap();
    wait_until(|| published(&desk) > 10);
    wait_until(|| fs::remove_dir_all(desk.path("bus")).is_ok());
    assert_eq!(feed.wait(), Some(1));
}

#[test]
fn clean_frees_the_ring_of_a_killed_writer_once_its_bus_is_deleted() {
    let (desk, rings) = (Desk::new(), Rings::new());
    let feed = desk.start(&format!("feed bus {SMALL} --rate 0.001 {}", rings.flag()), "feed");
    wait_until(|| desk.partition()["durable"].as_u64() > Some(0));
    wait_until(|| desk.partition()["durable"] == published(&desk));
    drop(feed);
    let clean = format!("clean {}", rings.flag());
    assert!(desk.json(&clean).is_empty() && rings.files().len() == 1);
    fs::remove_dir_all(desk.path("bus")).unwrap();
    assert_eq!(desk.json(&clean)[0]["removed"], true);
    assert!(rings.files().is_empty());
    assert!(desk.error("clean --ring-directory absent", 1).contains("no directory absent"));
}

#[test]
fn a_paused_feed_stops_neither_an_application_that_reads_it_nor_its_successor() {
    let desk = Desk::new();
    let file = desk.simulate("ABC", 100_000);
    // The feed never syncs, so that the application is sure to have read blocks which are not durable.
    desk.text("config bus sync-interval 1h");
    let feed = desk.start(&format!("feed bus {file} --rate 2000"), "feed");
    wait_until(|| published(&desk) > 200);
    feed.signal(Signal::STOP);
    desk.text("config bus sync-interval 10ms");
    desk.sql("CREATE CHANGELOG total AS SELECT count(*) AS orders FROM orders");
    let first = desk.start("run bus", "first");
    wait_until(|| desk.read("first.err").contains("is running"));
    drop(first);
    desk.text("run bus --until-idle");
    assert_eq!(
        desk.sql("SELECT orders FROM total"),
        desk.sql("SELECT count(*) AS orders FROM orders")
    );
    desk.text("snapshot bus");
    desk.text("verify bus");

    let before = published(&desk);
    feed.signal(Signal::CONT);
    wait_until(|| published(&desk) > before);
    feed.signal(Signal::TERM);
    feed.succeeds();
    desk.text("verify bus");
}

#[test]
fn pruning_takes_the_partition_of_a_dropped_application_and_its_name_is_free_again() {
    let desk = Desk::new();
    let create = "CREATE CHANGELOG total AS SELECT sum(v) AS v FROM t";
    desk.sql(&format!("CREATE TABLE t (v INT); INSERT INTO t VALUES (1); {create}"));
    desk.sql("CREATE CHANGELOG kept AS SELECT count(*) AS n FROM t");
    desk.text("run bus --until-idle");
    desk.sql("CREATE TABLE STREAM changes ON TABLE total WITH PROPERTIES ('TABLE_STREAM_MODE' = 'STANDARD'); DROP CHANGELOG total");
    let partitions =
        || deltabus::Bus::open_existing(desk.path("bus")).unwrap().partitions().unwrap();
    desk.text("prune bus --before 2001-01-01T00:00:00Z");
    assert_eq!(partitions(), ["app-kept", "app-total", "sql"]);

    desk.text("run bus --until-idle");
    let pruned = desk.json("prune bus --before 2100-01-01T00:00:00Z");
    assert!(pruned[0]["oldest"].is_u64() && pruned[1]["oldest"].is_null(), "{pruned:?}");
    assert_eq!(partitions(), ["app-kept", "sql"]);
    desk.sql(&format!("{create}; INSERT INTO t VALUES (2)"));
    desk.text("run bus --until-idle");
    assert_eq!(partitions(), ["app-kept", "app-total", "sql"]);
    assert_eq!(desk.sql("SELECT v FROM total")[0]["v"], 3);
    let stale = desk.sql_command("SELECT * FROM changes").output().unwrap();
    assert!(String::from_utf8(stale.stderr).unwrap().contains("stale"));
    desk.text("verify bus");
}

#[test]
fn followers_lose_a_removed_partition_and_keep_their_history_however_long_they_were_away() {
    let desk = Desk::new();
    let create = "CREATE CHANGELOG total AS SELECT sum(v) AS v FROM t";
    desk.sql(&format!("CREATE TABLE t (v INT); INSERT INTO t VALUES (1), (2); {create}"));
    desk.sql("CREATE CHANGELOG other AS SELECT count(*) AS n FROM t");
    desk.text("run bus --until-idle");
    let (_server, address) = desk.listen("serve bus --in-sync near", "serve");
    let _near = desk.start(&format!("follow near --from {address} --node near"), "near.log");
    let open = |bus| deltabus::Bus::open_existing(desk.path(bus)).unwrap();
    let settle = || {
        let is_replicated = |partition: &String| {
            open("bus").status(partition).is_ok_and(|status| status.replicated == status.published)
        };
        wait_until(|| open("bus").partitions().unwrap().iter().all(is_replicated));
    };
    let catch_up = format!("follow far --from {address} --node far --until-idle");
    settle();
    desk.text(&catch_up);
    let history = desk.text("tail far t");

    desk.sql("DROP CHANGELOG total; DROP CHANGELOG other; INSERT INTO t VALUES (3); DELETE FROM t");
    settle();
    desk.text("prune bus --before 2100-01-01T00:00:00Z");
    wait_until(|| open("near").partitions().unwrap() == ["sql"]);
    desk.sql(&format!("{create}; INSERT INTO t VALUES (4)"));
    desk.text("run bus --until-idle");
    settle();
    desk.text(&catch_up);
    for copy in ["near", "far"] {
        assert_eq!(open(copy).partitions().unwrap(), ["app-total", "sql"]);
        assert_eq!(
            desk.json(&format!("verify {copy}"))[0]["digest"],
            desk.json("verify bus")[0]["digest"]
        );
    }
    assert_eq!(String::from_utf8(desk.run("tail far t").stdout).unwrap(), history);
}
