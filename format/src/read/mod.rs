//! JSON into values of declared types.

// Each module may use only those above it.
mod token;
mod object;
mod reading;
mod bytes;
mod decimal;
mod temporal;
mod value;

pub use self::object::Object;
pub use self::reading::{BinaryMode, DecimalMode, Dialect, Reading, Spelling, TimeUnit};
