//! A consumer of a volume's stream loses and repeats nothing, whatever dies while files change.

use std::collections::BTreeMap;
use std::fs;

use deltabus_servers::S3;

use super::{FILES, OFTEN};
use crate::fixture::Desk;

const CONSUME: &str =
    "INSERT INTO seen SELECT __commit_version, __change_type, relative_path, size FROM s";

enum Step<'a> {
    Write(&'a str, usize),
    Delete(&'a str),
    /// The store may fail, and come back.
    Upset,
}

/// No name or size is used twice, so a repeat or a false deletion cannot pass for a real change.
fn churn(desk: &Desk, mut take: impl FnMut(Step)) {
    desk.sql("CREATE TABLE seen (version BIGINT, change STRING, path STRING, size BIGINT)");
    let mut random = fastrand::Rng::with_seed(7);
    let mut files = BTreeMap::<String, usize>::new();
    let lines = |files: &BTreeMap<String, usize>| -> Vec<_> {
        files.iter().map(|(path, size)| format!("{path}|{size}")).collect()
    };
    let mut run = desk.run_volume();
    for size in 1..=240 {
        match (random.choice(files.keys()).cloned(), random.u8(..4)) {
            (Some(path), 0) => {
                take(Step::Delete(&path));
                files.remove(&path);
            }
            (old, choice) => {
                let path = old.filter(|_| choice == 1).unwrap_or(format!("d{}/f{size}", size % 5));
                take(Step::Write(&path, size));
                files.insert(path, size);
            }
        }
        match size % 40 {
            3 | 13 | 33 => _ = desk.sql(CONSUME),
            7 | 27 => {
                drop(run);
                run = desk.run_volume();
            }
            20 => desk.wait_for(FILES, &lines(&files)),
            22 if size % 80 == 22 => take(Step::Upset),
            _ => {}
        }
    }
    drop(run);
    desk.catch_up();
    desk.sql(CONSUME);

    let mut copy = BTreeMap::new();
    let mut inserted = Vec::new();
    for row in desk.sql("SELECT * FROM seen ORDER BY version, change DESC") {
        let path = row["path"].as_str().unwrap().to_owned();
        let size = row["size"].as_u64().unwrap() as usize;
        match row["change"].as_str().unwrap() {
            "DELETE" | "UPDATE_BEFORE" => assert_eq!(copy.remove(&path), Some(size), "{row}"),
            _ => {
                assert!(copy.insert(path, size).is_none() && !inserted.contains(&size), "{row}");
                inserted.push(size);
            }
        }
    }
    assert_eq!(copy, files);
    for delta in desk.json("tail bus v").iter().filter(|delta| delta["operation"] == "delete") {
        assert!(!files.contains_key(delta["old"]["relative_path"].as_str().unwrap()), "{delta}");
    }
}

#[test]
fn on_a_folder() {
    let desk = Desk::new();
    let root = desk.path("files");
    let draft = desk.path("draft");
    (0..5).for_each(|number| fs::create_dir_all(root.join(format!("d{number}"))).unwrap());
    desk.create_volume(&desk.folder_url(), OFTEN);
    churn(&desk, |step| match step {
        Step::Write(path, size) => {
            fs::write(&draft, vec![0; size]).unwrap();
            fs::rename(&draft, root.join(path)).unwrap();
        }
        Step::Delete(path) => fs::remove_file(root.join(path)).unwrap(),
        Step::Upset => {
            fs::rename(&root, &draft).unwrap();
            desk.wait_for_trouble("No such file");
            fs::rename(&draft, &root).unwrap();
        }
    });
}

#[test]
fn on_a_bucket() {
    let desk = Desk::new();
    let mut server = S3::start();
    server.put("data", b"");
    desk.create_volume("s3://data", &format!("{} {OFTEN}", desk.s3_options(&server)));
    churn(&desk, |step| match step {
        Step::Write(path, size) => server.put(&format!("data/{path}"), &vec![0; size]),
        Step::Delete(path) => server.delete(&format!("data/{path}")),
        Step::Upset => {
            server.crash();
            server.resume();
        }
    });
}
