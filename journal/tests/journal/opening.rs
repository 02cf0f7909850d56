use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::{fs, thread};

use deltabus_journal::{Config, Directory, Error, ReaderOptions, WriterOptions, WriterState};
use tempfile::TempDir;

use crate::fixture::{Fixture, drain, files, mode, tiny, write};

#[test]
fn a_second_writer_is_refused_and_changes_nothing() {
    let bus = Fixture::new(tiny());
    let mut writer = bus.writer();
    let error = bus.partition.claim().unwrap_err();
    assert!(matches!(error, Error::WriterExists { pid, .. } if pid == Some(std::process::id())));
    write(&mut writer, 1);
    let status = bus.partition.status().unwrap();
    assert_eq!((status.epoch, status.writer, status.published), (1, WriterState::Live, 1));
}

#[test]
fn a_missing_bus_is_an_error_and_is_not_created() {
    let scratch = TempDir::new().unwrap();
    fs::write(scratch.path().join("file"), "text").unwrap();
    for name in ["absent", "file", "."] {
        let opened = Directory::open_existing(scratch.path().join(name));
        assert!(matches!(opened, Err(Error::NoBus { .. })), "{name}");
    }
    assert!(matches!(Directory::open(scratch.path()), Err(Error::NotEmpty { .. })));
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
}

#[test]
fn too_little_shared_memory_is_an_error_and_creates_nothing() {
    let scratch = TempDir::new().unwrap();
    let opened =
        Directory::open_with(scratch.path().join("bus"), &Config::default().ring_bytes(1 << 40));
    assert!(matches!(opened, Err(Error::SharedMemory { .. })), "{opened:?}");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let bus = Fixture::new(tiny());
    let path = bus.partition.directory().path();
    for config in [
        tiny().ring_bytes(3_000),
        tiny().ring_bytes(64),
        tiny().with(|config| config.ring_directory = "relative".into()),
        tiny().with(|config| config.ring_directory = "/proc".into()),
    ] {
        assert!(
            matches!(Directory::open_with(path, &config), Err(Error::Invalid(_))),
            "{config:?}"
        );
    }
    let changed = Directory::open_with(path, &tiny().memory_only());
    assert!(matches!(changed, Err(Error::FixedSetting { .. })));
    assert_eq!(Directory::open(path).unwrap().config(), bus.partition.directory().config());
}

#[test]
fn racing_creators_get_one_bus() {
    let scratch = TempDir::new().unwrap();
    for round in 0..20 {
        let path = scratch.path().join(round.to_string());
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    assert_eq!(Directory::open(&path).unwrap().config(), &Config::default());
                });
            }
        });
    }
}

#[test]
fn files_are_private_unless_a_group_is_asked_for() {
    let own_group = TempDir::new().unwrap().path().metadata().unwrap().gid();
    for (config, file_mode) in
        [(tiny(), 0o600), (tiny().with(|config| config.group = Some(own_group)), 0o660)]
    {
        let bus = Fixture::new(config);
        write(&mut bus.writer(), 1);
        let _writer = bus.writer();
        for path in files(bus.scratch.path()).into_iter().chain(bus.ring_files()) {
            assert_eq!(mode(&path), file_mode, "{path:?}");
        }
        assert_eq!(mode(bus.partition.path()), file_mode | file_mode >> 2 & 0o110);
    }
}

#[test]
fn a_copy_of_a_live_bus_is_independent() {
    let bus = Fixture::new(tiny());
    let mut writer = bus.writer();
    write(&mut writer, 3);
    while bus.partition.status().unwrap().durable < 3 {
        thread::yield_now();
    }
    let path = bus.scratch.path().join("copy");
    let copied =
        Command::new("cp").arg("-a").arg(bus.partition.directory().path()).arg(&path).status();
    assert!(copied.unwrap().success());
    write(&mut writer, 10);

    let copy = Directory::open_existing(path).unwrap().partition("p").unwrap();
    write(&mut copy.claim().unwrap().begin(&WriterOptions::default()).unwrap(), 1);
    assert_eq!(drain(&mut copy.reader(&ReaderOptions::default()).unwrap()), 1..5);
    assert_eq!(drain(&mut bus.reader()), 1..14);
}

#[test]
fn the_writer_of_a_deleted_bus_leaves_a_new_one_at_its_path_alone() {
    let bus = Fixture::new(tiny());
    let path = bus.partition.directory().path();
    let config = bus.partition.config();
    let mut orphan = bus.writer();
    write(&mut orphan, 5);
    orphan.wait_durable(orphan.position()).unwrap();
    fs::remove_dir_all(path).unwrap();
    Directory::open_with(path, config).unwrap();
    let mut writer = bus.writer();
    write(&mut writer, 2);

    assert!(matches!(orphan.close(), Err(Error::Moved { .. })));
    writer.close().unwrap();
    assert_eq!(drain(&mut bus.reader()), 1..3);
    assert!(bus.ring_files().is_empty());
}
