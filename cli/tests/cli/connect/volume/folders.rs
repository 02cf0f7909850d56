//! Volumes on local folders.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::process::{Signal, geteuid};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use super::{CHANGES, FILES, LISTED, NOTHING, OFTEN, assert_has};
use crate::fixture::{Desk, skipped};
use crate::storage::is_in_namespace;

#[test]
fn a_stream_shows_what_has_changed_since_it_was_made_until_that_is_consumed() {
    let desk = Desk::new();
    ["kept", "gone/a", "grown"].iter().for_each(|name| desk.write_file(name, 1));
    let time = SystemTime::UNIX_EPOCH + Duration::new(1_580_342_400, 5_000);
    File::open(desk.path("files/kept")).unwrap().set_modified(time).unwrap();
    desk.create_volume(&desk.folder_url(), "");
    assert_eq!(
        desk.lines("SELECT * FROM v WHERE relative_path = 'kept'"),
        [format!("kept|{}/kept|1|2020-01-30T00:00:00.000005000Z", desk.folder_url())]
    );
    assert_eq!(desk.lines(CHANGES), NOTHING);

    fs::remove_dir_all(desk.path("files/gone")).unwrap();
    desk.write_file("grown", 2);
    desk.write_file("new/deep/b", 3);
    desk.catch_up();
    let changes =
        ["gone/a|DELETE|1", "grown|UPDATE_AFTER|2", "grown|UPDATE_BEFORE|1", "new/deep/b|INSERT|3"];
    assert_eq!(desk.lines(CHANGES), changes);
    assert_eq!(desk.lines("SELECT count(DISTINCT __commit_version) FROM s"), ["1"]);
    desk.sql("CREATE TABLE seen (path STRING); INSERT INTO seen SELECT relative_path FROM s");
    assert_eq!(desk.lines(CHANGES), NOTHING);

    ["kept", "grown", "new/deep/b"]
        .iter()
        .for_each(|name| fs::remove_file(desk.path("files").join(name)).unwrap());
    desk.catch_up();
    assert_eq!(desk.lines(FILES), NOTHING);
}

#[test]
fn a_stop_does_not_wait_for_the_next_refresh() {
    let desk = Desk::new();
    desk.write_file("a", 1);
    desk.create_volume(&desk.folder_url(), "REFRESH_INTERVAL = 86400");
    desk.write_file("b", 1);
    let run = desk.run_volume();
    desk.wait_for(FILES, &["a|1", "b|1"]);
    run.signal(Signal::TERM);
    run.succeeds();
}

#[test]
fn every_name_is_listed() {
    let desk = Desk::new();
    desk.write_file("plain", 0);
    desk.create_volume(&desk.folder_url(), "");
    let names: [(&[u8], &str, &str); 9] = [
        (b" a b ", " a b ", "%20a%20b%20"),
        (b"%FF", "%FF", "%25FF"),
        (b"\xFF", "./%FF", "%FF"),
        (b"\xFE", "./%FE", "%FE"),
        (b".hidden", ".hidden", ".hidden"),
        (b"a#1", "a#1", "a%231"),
        (b"a\n\x01", "a\n\x01", "a%0A%01"),
        (b"it's?\\", "it's?\\", "it%27s%3F%5C"),
        ("é".as_bytes(), "é", "%C3%A9"),
    ];
    for (name, ..) in names {
        fs::write(desk.path("files").join(OsStr::from_bytes(name)), "").unwrap();
    }
    desk.catch_up();
    let mut expected = names.map(|(_, path, url)| format!("{path}|{}/{url}", desk.folder_url()));
    let mut found = desk.lines("SELECT relative_path, url FROM s");
    expected.sort();
    found.sort();
    assert_eq!(found, expected);
}

#[test]
fn links_are_followed_but_not_in_circles_and_never_out_of_the_root() {
    let desk = Desk::new();
    desk.write_file("in/a", 1);
    desk.write_file("../outside/b", 2);
    let absolute = |name: &str| desk.path(name).display().to_string();
    symlink("a", desk.path("files/in/same")).unwrap();
    for (name, target) in [
        ("file", "in/a"),
        ("absolute", &absolute("files/in")),
        ("folder", "../outside"),
        ("out-absolute", &absolute("outside")),
        ("out-file", "../outside/b"),
        ("out-through", "folder/b"),
        ("out-up", &absolute("files/../outside")),
        ("in/up", ".."),
        ("in/above", "../.."),
        ("itself", "itself"),
        ("dangling", "nowhere"),
    ] {
        symlink(target, desk.path("files").join(name)).unwrap();
    }
    let _no_file = UnixListener::bind(desk.path("files/socket")).unwrap();
    // The root itself may be a link.
    symlink("files", desk.path("root")).unwrap();
    let create =
        format!("CREATE EXTERNAL VOLUME v LOCATION 'file://{}' {LISTED}", absolute("root"));
    assert_has(&desk.warnings(&create), "links that lead out of");
    assert_eq!(
        desk.lines(FILES),
        ["absolute/a|1", "absolute/same|1", "file|1", "in/a|1", "in/same|1"]
    );

    fs::rename(desk.path("files/in"), desk.path("away")).unwrap();
    symlink("../away", desk.path("files/in")).unwrap();
    desk.catch_up();
    assert_eq!(desk.lines(FILES), NOTHING);
}

#[test]
fn a_missing_root_deletes_nothing() {
    let desk = Desk::new();
    assert_has(&desk.volume_refusal(&desk.folder_url(), ""), "No such file");
    desk.write_file("a", 1);
    assert_has(&desk.volume_refusal(&format!("{}/a", desk.folder_url()), ""), "Not a directory");
    desk.create_volume(&desk.folder_url(), OFTEN);
    let _run = desk.run_volume();

    fs::rename(desk.path("files"), desk.path("away")).unwrap();
    desk.wait_for_trouble("No such file");
    fs::rename(desk.path("away"), desk.path("files")).unwrap();
    desk.wait_for_recovery();
    assert_eq!((desk.lines(FILES), desk.deletions()), (vec!["a|1".into()], 0));
}

#[test]
fn a_folder_that_cannot_be_read_deletes_nothing() {
    let desk = Desk::new();
    desk.write_file("in/a", 1);
    desk.create_volume(&desk.folder_url(), OFTEN);
    // Root reads anything, unless the thread that starts it has given that up.
    let start = || {
        let overrides = [CapabilitySet::DAC_OVERRIDE, CapabilitySet::DAC_READ_SEARCH];
        let give_up = |capability| remove_capability_from_bounding_set(capability).is_ok();
        (!geteuid().is_root() || overrides.into_iter().all(give_up)).then(|| desk.run_volume())
    };
    let Some(_run) = thread::scope(|scope| scope.spawn(start).join().unwrap()) else {
        return skipped("root cannot give up its right to read any folder");
    };
    // With the last, names can be read and sizes cannot.
    for (folder, mode) in [("files", 0), ("files/in", 0), ("files/in", 0o400)] {
        fs::set_permissions(desk.path(folder), Permissions::from_mode(mode)).unwrap();
        desk.wait_for_trouble("Permission denied");
        fs::set_permissions(desk.path(folder), Permissions::from_mode(0o700)).unwrap();
        desk.wait_for_recovery();
    }
    assert_eq!((desk.lines(FILES), desk.deletions()), (vec!["in/a|1".into()], 0));
}

#[test]
fn an_unmounted_disk_deletes_nothing() {
    if !is_in_namespace() {
        return;
    }
    let desk = Desk::new();
    desk.write_file("../disk/a", 1);
    let run = |words: &str| {
        let (program, arguments) = words.split_once(' ').unwrap();
        let mut command = Command::new(program);
        assert!(
            command
                .args(arguments.split(' '))
                .current_dir(desk.path(""))
                .status()
                .unwrap()
                .success()
        );
    };
    run("mount --bind disk files");
    desk.create_volume(&desk.folder_url(), OFTEN);
    run("umount -l files");
    let _run = desk.run_volume();
    desk.wait_for_trouble("no longer mounted");
    run("mount --bind disk files");
    desk.write_file("b", 2);
    desk.wait_for(FILES, &["a|1", "b|2"]);
    assert_eq!(desk.deletions(), 0);
    run("umount -l files");
}
