//! The memory of this process, by the kernel's count of its private pages.

use std::fs;

use anyhow::{Context, Result};

/// Exact, and slow: it walks the page tables.
pub fn private_bytes() -> Result<f64> {
    release_free_memory();
    read_kib("/proc/self/smaps_rollup", "Anonymous:")
}

/// From the kernel's counters, so that it disturbs no other thread.
pub fn private_bytes_roughly() -> Result<f64> {
    read_kib("/proc/self/status", "RssAnon:")
}

fn read_kib(path: &str, label: &str) -> Result<f64> {
    let totals = fs::read_to_string(path)?;
    let kib = totals.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
    Ok(kib.context("the kernel reports no anonymous memory")?.trim().parse::<f64>()? * 1024.0)
}

/// Otherwise a book could reuse pages that were freed before it, and seem to take none.
#[allow(unsafe_code, reason = "the allocator has no safe way to ask this")]
fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
