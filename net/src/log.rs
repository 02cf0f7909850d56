//! The events that an operator would want to know of.

/// Emits a `tracing` event with the given fields, and with the node's name if it was given one.
macro_rules! log {
    ($options:expr, $level:ident, $message:literal $(, $field:ident = $value:expr)* $(,)?) => {{
        $(let $field = &$value;)*
        tracing::$level!(node = $options.name.as_deref(), $(%$field,)* $message);
        $options.log_line(stringify!($level), format!($message), &[$((stringify!($field), $field)),*]);
    }};
}
pub(crate) use log;
