//! Checks what C passes, and turns it into references.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use crate::status::{Failure, Result};

#[cold]
pub(crate) fn null(name: &str) -> Failure {
    Failure::invalid(format!("`{name}` is null"))
}

#[inline(always)]
pub(crate) fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| null(name))
}

/// Gives a value to a caller who has asked for it.
#[inline(always)]
pub(crate) fn give<T: Copy>(out: Option<&mut T>, value: T) {
    out.into_iter().for_each(|out| *out = value);
}

/// Gives the caller a new handle, or null if making it fails.
pub(crate) fn create<T>(out: Option<&mut *mut T>, make: impl FnOnce() -> Result<T>) -> Result {
    let out = required(out, "out")?;
    *out = ptr::null_mut();
    *out = Box::into_raw(Box::new(make()?));
    Ok(())
}

/// `text` must be null, or end with a NUL and last for `'a`.
pub(crate) unsafe fn optional_c_string<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// `text` must be null, or end with a NUL and last for `'a`.
pub(crate) unsafe fn optional_text<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: the caller's promise.
    let text = unsafe { optional_c_string(text) }.map(CStr::to_str).transpose();
    text.map_err(|_| Failure::invalid(format!("`{name}` is not UTF-8")))
}

/// `text` must be null, which is an error, or end with a NUL and last for `'a`.
pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    required(unsafe { optional_text(text, name) }?, name)
}

#[inline]
fn check_array<T>(items: *const T, count: usize, name: &str) -> Result {
    if items.is_null() {
        return Err(null(name));
    } else if count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::invalid(format!("`{name}` cannot have {count} items")));
    }
    Ok(())
}

/// `items` must be null, or point to `count` items that last for `'a`.
#[inline]
pub(crate) unsafe fn array<'a, T>(items: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller's promise, and the check.
    check_array(items, count, name).map(|()| unsafe { slice::from_raw_parts(items, count) })
}

/// `out` must be null, or have space for `count` items that nothing else uses during `'a`.
#[inline]
pub(crate) unsafe fn out_slice<'a, T>(
    out: *mut T,
    count: usize,
) -> Result<&'a mut [MaybeUninit<T>]> {
    if count == 0 {
        return Ok(&mut []);
    }
    // SAFETY: the caller's promise, and the check.
    check_array(out, count, "out").map(|()| unsafe { slice::from_raw_parts_mut(out.cast(), count) })
}

/// Writes as many items as fit, and tells how many.
pub(crate) fn fill<T>(out: &mut [MaybeUninit<T>], items: impl Iterator<Item = T>) -> usize {
    out.iter_mut().zip(items).map(|(slot, item)| _ = slot.write(item)).count()
}
