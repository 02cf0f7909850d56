//! The values that a row's fields hold, beyond Rust's own numbers.

mod decimal;
mod flag;
mod nullable;
mod operators;
pub(crate) mod text;
mod wide_decimal;

pub use decimal::Decimal;
pub use flag::Flag;
pub use nullable::Nullable;
pub use text::Text;
pub use wide_decimal::WideDecimal;
