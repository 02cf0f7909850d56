//! A short history with every kind of table and delta, and the files that it leaves.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use deltabus::{
    Config, Decimal, Field, Order, ReaderOptions, Result, Row, Schema, Side, Start, TableOptions,
    Timestamp, Type, Value, Writer,
};

use crate::scratch::{PARTITION, Scratch, list};
use crate::tables::{self, Contents};

const ORIGIN: std::ops::Range<usize> = 37_120..40 << 10;

#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Holding {
    #[row(key)]
    pub account: u64,
    pub quantity: i64,
}

/// What a sample's bus holds when it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remains {
    /// The writer has closed the partition.
    Closed,
    /// The writer has died, and its ring is there.
    Killed,
}

/// It is written once. Copying its files is much faster than running a writer and its threads.
pub struct Sample {
    root: PathBuf,
    /// Folders have no bytes, and come before what is in them.
    files: Vec<(PathBuf, Option<Vec<u8>>)>,
    pub payloads: Vec<Vec<u64>>,
    /// The tables after each block, from block 0.
    pub(crate) contents: Vec<Contents>,
}

impl Sample {
    /// The block of the snapshot, if there is an archive. Every table has rows by then.
    pub const SNAPSHOT_BLOCK: u64 = 12;

    pub fn write(config: Config, remains: Remains) -> Self {
        let scratch = Scratch::new(config);
        let bus = scratch.bus();
        let mut writer = bus.writer(PARTITION).unwrap();
        write_history(&mut writer, |writer| {
            assert_eq!(writer.position().block(), Self::SNAPSHOT_BLOCK);
            if bus.config().archive {
                bus.snapshot(PARTITION).unwrap();
            }
        })
        .unwrap();
        if bus.config().archive {
            writer.wait_durable(writer.position()).unwrap();
        }

        let options = ReaderOptions::default().start(Start::Beginning);
        let mut replica = bus.replica_with(PARTITION, &options).unwrap();
        let mut contents = vec![Contents::new()];
        while replica.poll_up_to(1, |_| {}).unwrap() > 0 {
            contents.push(tables::check(&mut replica));
        }
        let payloads = scratch.payloads();
        let mut files = Vec::new();
        if remains == Remains::Closed {
            writer.close().unwrap();
        }
        read_files(&scratch.root, &mut files);
        // The ring's origin names a folder that is about to be deleted, so writers would reclaim its copies as orphans.
        let ring = scratch.ring();
        if let Some((_, Some(bytes))) = files.iter_mut().find(|file| Some(&file.0) == ring.as_ref())
        {
            bytes[ORIGIN].fill(0);
        }
        Self { root: scratch.root.clone(), files, payloads, contents }
    }

    /// The bus again, at the same path, because its configuration names the folder of its rings.
    pub fn restore(&self) -> Scratch {
        fs::create_dir(&self.root).unwrap();
        let scratch = Scratch { root: self.root.clone() };
        for (path, bytes) in &self.files {
            bytes.as_ref().map_or_else(|| fs::create_dir(path), |b| fs::write(path, b)).unwrap();
        }
        // A ring is named after the inode of its partition's folder, and that is a new one.
        if let Some(ring) = scratch.ring() {
            let (_, epoch_id) = ring.to_str().unwrap().rsplit_once('-').unwrap();
            let folder = scratch.path("").metadata().unwrap();
            let name = format!("deltabus-{:x}-{:x}-{epoch_id}", folder.dev(), folder.ino());
            fs::rename(&ring, self.root.join(name)).unwrap();
        }
        scratch
    }
}

fn read_files(folder: &Path, files: &mut Vec<(PathBuf, Option<Vec<u8>>)>) {
    for path in list(folder) {
        files.push((path.clone(), path.is_file().then(|| fs::read(&path).unwrap())));
        if path.is_dir() {
            read_files(&path, files);
        }
    }
}

fn write_history(writer: &mut Writer, halfway: impl FnOnce(&Writer)) -> Result<()> {
    let small = TableOptions::default().capacity(4);
    let order = |id: u64, side, tenths, size: i32| {
        Order::new(1 + id as u32 / 8, id, side, Decimal::new(tenths, 1).unwrap(), size.into())
    };
    let name = |key: &str, tags: usize| {
        vec![
            key.into(),
            Value::Array(vec!["tag".into(); tags]),
            Value::from((tags > 1).then_some(7)),
        ]
    };
    let names = Schema::new([
        Field::new("name", Type::Text).key(),
        Field::new("tags", Type::Array(Field::new("", Type::Text).into())),
        Field::new("limit", Type::WideDecimal { precision: 20, scale: 2 }).nullable(),
    ])?;
    // It has no key, and ends inside a word, where a later field will begin.
    let note = [Field::new("level", Type::UInt(2)), Field::new("text", Type::Text)];

    writer.set_time(Timestamp::from_nanos(10));
    let orders = writer.table_with::<Order>("orders", &small)?;
    let holdings = writer.table_with::<Holding>("holdings", &small)?;
    let fills = writer.event_stream::<Holding>("fills")?;
    let names = writer.dynamic_table("names", &names, &small.clone().property("k", "v"))?;
    let notes = writer.dynamic_table("notes", &Schema::new(note[..1].to_vec())?, &small)?;
    writer.insert(orders, order(1, Side::BID, 100, 5))?;
    writer.insert(orders, order(2, Side::BID, 100, 6))?;
    writer.block(|block| {
        block.insert(orders, order(3, Side::BID, 95, 7))?;
        block.insert(orders, order(4, Side::ASK, 105, 8))?;
        block.insert(orders, order(9, Side::ASK, -5, 9))
    })?;
    writer.set_time(Timestamp::from_nanos(20));
    writer.insert(holdings, Holding { account: 1, quantity: 5 })?;
    writer.insert(names, &name("first", 1))?;
    writer.insert(names, &name("second", 3))?;
    writer.insert(notes, &[3.into()])?;
    halfway(writer);

    writer.set_time(Timestamp::from_nanos(30));
    let notes = writer.dynamic_table("notes", &Schema::new(note)?, &small)?;
    writer.insert(notes, &[4.into(), "wider".into()])?;
    writer.block(|block| {
        block.reduce(orders, &(1, 1), 2.into())?;
        block.update(holdings, Holding { account: 1, quantity: 7 })?;
        block.emit(fills, Holding { account: 1, quantity: 2 })
    })?;
    writer.update(names, &name("first", 2))?;
    writer.set_time(Timestamp::from_nanos(40));
    writer.update(orders, order(3, Side::BID, 100, 7))?;
    writer.delete(orders, &(1, 2))?;
    writer.delete(names, &["second".into()])?;
    writer.truncate(holdings)?;
    writer.drop_table("notes")?;
    Ok(())
}
