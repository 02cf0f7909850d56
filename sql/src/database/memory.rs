//! How much memory a session's queries may take.

use std::fs::read_to_string;
use std::path::Path;
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

use crate::operator::Budget;

/// A quarter of what the process may have. That leaves room for the tables that a query reads, for the error
/// of the estimate, and for the host's other programs.
static DEFAULT_LIMIT: LazyLock<usize> = LazyLock::new(|| {
    const IF_UNKNOWN: u64 = 4 << 30;
    let own = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    let limits = own.into_iter().flatten().chain(group_limits());
    (limits.fold(host_bytes().unwrap_or(IF_UNKNOWN), u64::min) / 4) as usize
});

fn host_bytes() -> Option<u64> {
    let text = read_to_string("/proc/meminfo").ok()?;
    let kibibytes = text.strip_prefix("MemTotal:")?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

/// The limits of the process's control group and of those above it, in either version of the hierarchy.
fn group_limits() -> Vec<u64> {
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let paths = groups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    let files = paths.flat_map(|path| Path::new(path).ancestors()).flat_map(|group| {
        let group = group.display();
        [
            format!("/sys/fs/cgroup{group}/memory.max"),
            format!("/sys/fs/cgroup/memory{group}/memory.limit_in_bytes"),
        ]
    });
    files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).collect()
}

#[derive(Default)]
pub(crate) struct Memory {
    /// In bytes, if the session has set one.
    pub(crate) limit: Option<usize>,
    /// What the results of the statement's earlier queries take.
    pub(crate) kept: usize,
}

impl Memory {
    pub(super) fn budget(&self) -> Budget {
        Budget::new(self.limit.unwrap_or_else(|| *DEFAULT_LIMIT), self.kept)
    }
}
