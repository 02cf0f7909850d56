//! The events that an operator would want to know of.

/// Emits a `tracing` event with the given fields, and with the node's name if it was given one.
macro_rules! log {
    ($options:expr, $level:ident, $message:literal $(, $field:ident = $value:expr)* $(,)?) => {
        tracing::$level!(node = $options.name.as_deref(), $($field = %$value,)* $message)
    };
}
pub(crate) use log;
