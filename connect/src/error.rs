//! Errors with formatted messages, for faults that a retry would not mend.

/// Makes such an error.
macro_rules! error {
    ($($message:tt)*) => { deltabus_sql::Error::new(format!($($message)*)) };
}

/// Returns such an error.
macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::error::error!($($message)*)) };
}
pub(crate) use {error, fail};
