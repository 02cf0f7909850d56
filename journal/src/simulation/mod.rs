//! A disk that loses power, fails and stalls, for tests.
//!
//! Real files are used throughout. Beside them a model follows every operation, and knows what of
//! each file and folder has been synced. A power cut makes a new tree from the model, in which any
//! unsynced write is whole, torn or missing, and any unsynced change of name has happened or not.

mod tests;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use fastrand::Rng;

use crate::disk::Operation;

static DISKS: Mutex<Vec<(PathBuf, Arc<Mutex<Model>>)>> = Mutex::new(Vec::new());

/// Decides whether an operation on a path fails. It may also block.
type Fault = Arc<dyn Fn(&Path, Operation<'_>) -> io::Result<()> + Send + Sync>;

#[derive(Clone, Debug)]
enum Change {
    Write(usize, Vec<u8>),
    Cut(usize),
    Link(OsString, u64),
    Unlink(OsString),
    /// The old name, the new one, and the file.
    Rename(OsString, OsString, u64),
}

/// A file's bytes or a folder's names, as they are on the platter, and the changes on their way.
#[derive(Clone, Debug, Default)]
struct Node {
    is_folder: bool,
    bytes: Vec<u8>,
    names: BTreeMap<OsString, u64>,
    pending: Vec<Change>,
}

impl Node {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Write(offset, bytes) => {
                self.bytes.resize(self.bytes.len().max(offset + bytes.len()), 0);
                self.bytes[offset..][..bytes.len()].copy_from_slice(&bytes);
            }
            Change::Cut(len) => self.bytes.resize(len, 0),
            Change::Link(name, inode) => _ = self.names.insert(name, inode),
            Change::Unlink(name) => _ = self.names.remove(&name),
            Change::Rename(old, new, inode) => {
                self.names.remove(&old);
                self.names.insert(new, inode);
            }
        }
    }

    fn lose_power(&mut self, random: &mut Rng) {
        for change in std::mem::take(&mut self.pending) {
            match (change, random.u8(..4)) {
                (_, 0) => {}
                (Change::Write(offset, mut bytes), 1) => {
                    let kept = random.usize(..=bytes.len());
                    match random.u8(..3) {
                        0 => bytes.truncate(kept),
                        1 => bytes[..kept].fill(0),
                        _ => bytes[kept..].fill_with(|| random.u8(..)),
                    }
                    self.apply(Change::Write(offset, bytes));
                }
                (change, _) => self.apply(change),
            }
        }
    }
}

#[derive(Default)]
struct Model {
    nodes: HashMap<u64, Node>,
    fault: Option<Fault>,
    /// The operations left before the power is cut, and the nodes at that moment.
    countdown: Option<usize>,
    at_cut: Option<HashMap<u64, Node>>,
}

fn inode(file: &File) -> u64 {
    file.metadata().expect("the file is open").ino()
}

fn place(path: &Path) -> (u64, OsString) {
    let folder = path.parent().and_then(|folder| folder.metadata().ok()).map_or(0, |m| m.ino());
    (folder, path.file_name().unwrap_or_default().to_owned())
}

impl Model {
    fn node(&mut self, inode: u64) -> &mut Node {
        self.nodes.entry(inode).or_default()
    }

    fn follow(&mut self, path: &Path, operation: Operation<'_>, failed: bool) {
        if self.countdown == Some(0) {
            self.at_cut = Some(self.nodes.clone());
        }
        self.countdown = self.countdown.and_then(|left| left.checked_sub(1));
        let (folder, name) = place(path);
        match operation {
            // As Linux does, a failed sync gives the pages up and does not report them again.
            Operation::Sync(file) if failed => {
                self.node(inode(file)).pending.retain(|c| !matches!(c, Change::Write(..)));
            }
            Operation::Create(file) => {
                *self.node(inode(file)) = Node { is_folder: path.is_dir(), ..Node::default() };
                self.node(folder).pending.push(Change::Link(name, inode(file)));
            }
            _ if failed => {}
            Operation::Write(file, offset, bytes) => {
                self.node(inode(file)).pending.push(Change::Write(offset as usize, bytes.to_vec()));
            }
            Operation::Cut(file, len) => {
                self.node(inode(file)).pending.push(Change::Cut(len as usize));
            }
            Operation::Sync(file) => {
                let node = self.node(inode(file));
                std::mem::take(&mut node.pending).into_iter().for_each(|change| node.apply(change));
            }
            Operation::Rename(to) => {
                let moved = path.metadata().map_or(0, |metadata| metadata.ino());
                self.node(folder).pending.push(Change::Rename(name, place(to).1, moved));
            }
            Operation::Remove => self.node(folder).pending.push(Change::Unlink(name)),
        }
    }

    /// Takes what is under `path` as synced.
    fn adopt(&mut self, path: &Path) -> u64 {
        let mut node = Node { is_folder: path.is_dir(), ..Node::default() };
        match fs::read_dir(path) {
            Ok(entries) => {
                node.names =
                    entries.flatten().map(|e| (e.file_name(), self.adopt(&e.path()))).collect();
            }
            Err(_) => node.bytes = fs::read(path).expect("it is a file"),
        }
        let inode = path.metadata().expect("it was just read").ino();
        self.nodes.insert(inode, node);
        inode
    }
}

pub(crate) fn announce(path: &Path, operation: Operation<'_>) -> io::Result<()> {
    let disk = DISKS.lock().unwrap().iter().find(|(root, _)| path.starts_with(root)).cloned();
    let Some((_, model)) = disk else { return Ok(()) };
    let fault = model.lock().unwrap().fault.clone();
    let outcome = fault.map_or(Ok(()), |fault| fault(path, operation));
    model.lock().unwrap().follow(path, operation, outcome.is_err());
    outcome
}

/// The disk under one folder.
struct Disk {
    root: PathBuf,
    root_inode: u64,
    model: Arc<Mutex<Model>>,
}

impl Disk {
    fn under(root: &Path) -> Self {
        let mut model = Model::default();
        let root_inode = model.adopt(root);
        let model = Arc::new(Mutex::new(model));
        DISKS.lock().unwrap().push((root.to_owned(), Arc::clone(&model)));
        Self { root: root.to_owned(), root_inode, model }
    }

    fn set_fault(
        &self,
        fault: impl Fn(&Path, Operation<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) {
        self.model.lock().unwrap().fault = Some(Arc::new(fault));
    }

    /// The program goes on past the cut, but nothing that it does then reaches the disk.
    fn cut_power_after(&self, operations: usize) {
        self.model.lock().unwrap().countdown = Some(operations);
    }

    fn has_power(&self) -> bool {
        self.model.lock().unwrap().at_cut.is_none()
    }

    /// Makes `path` what the disk holds after the cut, which is now if it has not come yet.
    fn reboot_into(&self, path: &Path, random: &mut Rng) {
        fn restore(nodes: &HashMap<u64, Node>, inode: u64, path: &Path, random: &mut Rng) {
            let mut node = nodes[&inode].clone();
            node.lose_power(random);
            if !node.is_folder {
                return fs::write(path, node.bytes).unwrap();
            }
            fs::create_dir(path).unwrap();
            node.names
                .iter()
                .for_each(|(name, &inode)| restore(nodes, inode, &path.join(name), random));
        }
        let model = self.model.lock().unwrap();
        restore(model.at_cut.as_ref().unwrap_or(&model.nodes), self.root_inode, path, random);
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        DISKS.lock().unwrap().retain(|(root, _)| *root != self.root);
    }
}
