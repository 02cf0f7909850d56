//! A bus in shared memory that lasts for one execution.

use std::fs;
use std::path::{Path, PathBuf};

use deltabus::{Bus, Config};
use deltabus_journal::{Directory, Partition, ReaderOptions};

/// The one partition of a scratch bus.
pub const PARTITION: &str = "p";

/// A folder that holds a bus and its rings. Dropping it removes all of that.
pub struct Scratch {
    pub(crate) root: PathBuf,
}

impl Scratch {
    pub fn new(config: Config) -> Self {
        let folder = tempfile::Builder::new().prefix("deltabus-fuzz-").tempdir_in("/dev/shm");
        let scratch = Self { root: folder.unwrap().keep() };
        let config = config.with(|config| config.ring_directory.clone_from(&scratch.root));
        Bus::open_with(scratch.root.join("bus"), &config).unwrap();
        scratch
    }

    /// A memory-only bus whose writer has published `payloads`, whatever they hold, and died.
    pub fn forged(payloads: &[Vec<u64>]) -> Self {
        let lines: usize = payloads.iter().map(|payload| 1 + payload.len() / 7).sum();
        let ring_bytes = (64 * lines as u64).max(1 << 10).next_power_of_two();
        let scratch = Self::new(Config::default().memory_only().ring_bytes(ring_bytes));
        let claim = scratch.partition().claim().unwrap();
        let mut writer = claim.begin(&Default::default()).unwrap();
        (0..).zip(payloads).for_each(|(time_ns, payload)| writer.append(time_ns, payload).unwrap());
        let remains = [scratch.ring().unwrap(), scratch.path("manifest")];
        let remains = remains.map(|path| (fs::read(&path).unwrap(), path));
        drop(writer);
        remains.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        scratch
    }

    pub fn bus(&self) -> Bus {
        Bus::open_existing(self.root.join("bus")).unwrap()
    }

    pub fn partition(&self) -> Partition {
        Directory::open_existing(self.root.join("bus")).unwrap().partition(PARTITION).unwrap()
    }

    /// The payload of every block.
    pub fn payloads(&self) -> Vec<Vec<u64>> {
        let mut reader = self.partition().reader(&ReaderOptions::default()).unwrap();
        std::iter::from_fn(|| Some(reader.read().unwrap()?.payload.to_vec())).collect()
    }

    /// A file or a folder of the partition.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join("bus/partitions").join(PARTITION).join(name)
    }

    /// The ring's file, if there is one.
    pub fn ring(&self) -> Option<PathBuf> {
        list(&self.root).into_iter().find(|path| path.is_file())
    }

    /// What is in a folder of the partition, in order.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        list(&self.path(folder))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.root).unwrap();
    }
}

pub(crate) fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}
