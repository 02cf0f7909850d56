//! Errors with formatted messages.

/// Makes an error that a retry would not mend.
macro_rules! error {
    ($($message:tt)*) => { deltabus_sql::Error::new(format!($($message)*)) };
}

/// Makes an error that a retry may mend.
macro_rules! transient {
    ($($message:tt)*) => { deltabus_sql::Error::transient(format!($($message)*)) };
}

/// Returns an error that a retry would not mend.
macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::error::error!($($message)*)) };
}
pub(crate) use {error, fail, transient};
