//! Real file systems that are full or read-only, in a mount namespace of the test's own.

use std::process::Command;
use std::{env, fs, thread};

use rustix::process::Signal;

use crate::fixture::{Desk, wait_until};
use crate::host::Rings;

const INSIDE: &str = "DELTABUS_TEST_NAMESPACE";

/// Tells whether this is the copy of the test that may mount. If not, it runs that copy.
pub(crate) fn is_in_namespace() -> bool {
    if env::var_os(INSIDE).is_some() {
        return true;
    }
    let unshare = |flags: &str| {
        let mut command = Command::new("unshare");
        command.arg(flags).env(INSIDE, "1");
        command
    };
    let works =
        |flags: &&str| unshare(flags).arg("true").output().is_ok_and(|o| o.status.success());
    let test = thread::current().name().unwrap().to_owned();
    match ["-m", "-rm"].into_iter().find(works) {
        Some(flags) => {
            let copy = unshare(flags)
                .arg(env::current_exe().unwrap())
                .args([&test, "--exact"])
                .output()
                .unwrap();
            assert!(copy.status.success(), "{}", String::from_utf8_lossy(&copy.stdout));
        }
        None => crate::fixture::skipped("this system lets it make no mount namespace"),
    }
    false
}

/// A tmpfs at `bus`, which ends with the namespace.
pub(crate) struct Volume<'a>(&'a Desk);

impl<'a> Volume<'a> {
    pub(crate) fn mount(desk: &'a Desk, size: &str) -> Self {
        fs::create_dir(desk.path("bus")).unwrap();
        let volume = Self(desk);
        volume.run("mount", &["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"]);
        volume
    }

    pub(crate) fn remount(&self, options: &str) {
        self.run("mount", &["-o", &format!("remount,{options}")]);
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        assert!(
            Command::new(program)
                .args(arguments)
                .arg(self.0.path("bus"))
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Drop for Volume<'_> {
    fn drop(&mut self) {
        self.run("umount", &["-l"]);
    }
}

fn calm_run(desk: &Desk) -> (String, serde_json::Value) {
    let file = desk.simulate("AAA", 100_000);
    desk.text(&format!("feed calm {file}"));
    (format!("feed bus {file} --ring-size 64KiB"), desk.json("verify calm")[0]["digest"].clone())
}

#[test]
fn a_bus_on_read_only_storage_can_be_read() {
    if is_in_namespace() {
        let desk = Desk::new();
        let (feed, _) = calm_run(&desk);
        let volume = Volume::mount(&desk, "64m");
        desk.text(&format!("{feed} --limit 500"));
        desk.text("snapshot bus");
        let killed = desk.start(&format!("{feed} --rate 1000"), "feed");
        wait_until(|| desk.partition()["published"].as_u64() > Some(600));
        drop(killed);
        let commands =
            ["book bus", "tail bus", "verify bus", "book bus --at 2020-01-30T14:30:00.1Z"];
        let before = commands.map(|command| desk.text(command));

        volume.remount("ro");
        assert_eq!(commands.map(|command| desk.text(command)), before);
        desk.text("backup bus copy");
        assert_eq!(desk.text("verify copy"), before[2]);
        assert!(desk.error(&feed, 1).contains("Read-only file system"));
        volume.remount("rw");
        desk.text(&feed);
    }
}

#[test]
fn a_feed_waits_out_a_full_disk_and_loses_nothing() {
    if is_in_namespace() {
        let desk = Desk::new();
        let (feed, digest) = calm_run(&desk);
        let volume = Volume::mount(&desk, "256k");
        let stopped = desk.start(&feed, "stopped");
        wait_until(|| desk.read("stopped.err").contains("No space left on device"));
        assert_eq!(desk.partition()["diskFailing"], true);
        stopped.signal(Signal::TERM);
        assert_eq!(stopped.wait(), Some(1), "what it published is not durable, and it says so");
        let published = desk.partition()["published"].as_u64();

        volume.remount("size=512k");
        let waiting = desk.start(&feed, "waiting");
        wait_until(|| desk.read("waiting.err").contains("No space left on device"));
        assert!(desk.partition()["durable"].as_u64() >= published);
        volume.remount("size=64m");
        waiting.succeeds();
        assert_eq!(desk.json("verify bus")[0]["digest"], digest);
        assert_eq!(desk.partition()["gaps"], serde_json::json!([]));
    }
}

#[test]
fn a_feed_that_may_publish_past_a_full_disk_records_the_gap_and_keeps_its_rows() {
    if is_in_namespace() {
        let desk = Desk::new();
        let (feed, digest) = calm_run(&desk);
        let volume = Volume::mount(&desk, "256k");
        desk.text("config bus when-disk-fails publish");
        let mut feeding =
            desk.command(&feed.replace("AAA_2020-01-30.csv", "- --symbol AAA --date 2020-01-30"));
        let file = desk.read("AAA_2020-01-30.csv");
        let mut feeding = crate::fixture::Process(
            feeding
                .stdin(std::process::Stdio::piped())
                .stdout(std::process::Stdio::null())
                .spawn()
                .unwrap(),
        );
        let mut input = feeding.0.stdin.take().unwrap();
        let (first, rest) = file.as_bytes().split_at(file.len() / 2);
        std::io::Write::write_all(&mut input, first).unwrap();
        let bus = deltabus::Bus::open_existing(desk.path("bus")).unwrap();
        let status = || bus.status("feed-0").unwrap();
        wait_until(|| status().published > 40_000 && status().disk_failing);

        volume.remount("size=64m");
        wait_until(|| status().durable > 40_000);
        std::io::Write::write_all(&mut input, rest).unwrap();
        drop(input);
        feeding.succeeds();
        let gaps = status().gaps;
        assert!(gaps.last().is_some_and(|gap| gap.1 > 20_000), "{gaps:?}");
        assert_eq!(desk.json("verify bus")[0]["digest"], digest);
        let tail = desk.run("tail bus");
        assert!(String::from_utf8(tail.stderr).unwrap().contains("is no longer kept"));
    }
}

#[test]
fn a_full_disk_can_be_pruned_and_a_standby_waits_for_that() {
    if is_in_namespace() {
        let desk = Desk::new();
        let (feed, digest) = calm_run(&desk);
        let _volume = Volume::mount(&desk, "16m");
        desk.text("config bus segment-size 64KiB");
        desk.text(&format!("{feed} --limit 95000"));
        desk.text("snapshot bus");
        let primary = desk.start(&format!("{feed} --rate 500"), "primary");
        wait_until(|| desk.partition()["state"] == "live");
        let standby = desk.start(&format!("{feed} --standby"), "standby");
        wait_until(|| desk.read("standby.err").contains("standing by"));
        assert!(fs::write(desk.path("bus/ballast"), vec![1; 16 << 20]).is_err());
        drop(primary);
        wait_until(|| desk.read("standby.err").contains("No space left on device"));

        desk.text("prune bus --before 2020-01-30T14:31:00Z");
        standby.succeeds();
        assert_eq!(desk.json("verify bus")[0]["digest"], digest);
        assert!(!desk.json("book bus --history").is_empty());
    }
}

#[test]
fn a_disk_that_a_feed_has_filled_before_its_first_snapshot_can_be_pruned() {
    if is_in_namespace() {
        let desk = Desk::new();
        let (feed, digest) = calm_run(&desk);
        let _volume = Volume::mount(&desk, "1m");
        fs::create_dir(desk.path("scratch")).unwrap();
        let prune = "prune bus --before 2030-01-01T00:00:00Z --scratch";
        let mut feeding = desk.start(&feed, "feed");
        wait_until(|| desk.read("feed.err").contains("No space left on device"));
        assert!(fs::write(desk.path("bus/ballast"), vec![1; 1 << 20]).is_err());
        let refusal = desk.error(&format!("{prune} bus"), 1);
        assert!(refusal.contains("too full") && refusal.contains("same disk"), "{refusal}");

        assert!(
            desk.json(&format!("{prune} scratch"))[0]["removedBytes"].as_u64() > Some(500 << 10)
        );
        wait_until(|| {
            desk.run(&format!("{prune} scratch"));
            feeding.0.try_wait().unwrap().is_some()
        });
        feeding.succeeds();
        desk.text(&format!("{prune} scratch"));
        assert_eq!(fs::read_dir(desk.path("scratch")).unwrap().count(), 0);
        assert_eq!(desk.json("verify bus")[0]["digest"], digest);
    }
}

#[test]
fn the_ring_of_a_bus_that_is_unmounted_is_kept_and_listed() {
    if is_in_namespace() {
        let (desk, rings) = (Desk::new(), Rings::new());
        let file = desk.simulate("AAA", 10_000);
        let volume = Volume::mount(&desk, "16m");
        let feed = desk.start(&format!("feed bus {file} --rate 1000 {}", rings.flag()), "feed");
        wait_until(|| desk.partition()["published"].as_u64() > Some(10));
        drop(feed);
        drop(volume);
        let listed = desk.json(&format!("clean {}", rings.flag()));
        assert_eq!(listed[0]["cause"], "its bus may only be unmounted");
        assert_eq!(rings.files().len(), 1);
    }
}
