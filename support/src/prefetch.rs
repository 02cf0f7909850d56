//! Asks for cache lines ahead of their use. A hint never faults, and changes no value.
#![allow(unsafe_code, reason = "stable Rust has no portable prefetch")]

macro_rules! hint {
    ($address:expr, x86_64: $x86:literal, aarch64: $arm:literal) => {{
        let _address: *const u8 = $address.cast();
        // SAFETY: a prefetch accesses no memory as far as the program can tell, whatever its address.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!($x86, in(reg) _address, options(nostack, preserves_flags, readonly));
        }
        // SAFETY: as above.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!($arm, in(reg) _address, options(nostack, preserves_flags, readonly));
        }
    }};
}

/// Fetches the line at `address`, to be read.
#[inline(always)]
pub fn read<T>(address: *const T) {
    hint!(address, x86_64: "prefetcht0 [{}]", aarch64: "prfm pldl1keep, [{}]");
}

/// Fetches the line at `address` and takes it from other cores, to be written. The x86-64 processors
/// that lack this instruction skip it.
#[inline(always)]
pub fn write<T>(address: *const T) {
    hint!(address, x86_64: "prefetchw [{}]", aarch64: "prfm pstl1keep, [{}]");
}

/// Fetches the line at `address`, to be read once. It then displaces less from the caches.
#[inline(always)]
pub fn read_once<T>(address: *const T) {
    hint!(address, x86_64: "prefetchnta [{}]", aarch64: "prfm pldl1strm, [{}]");
}
