use std::fmt;

use deltabus::JournalError;
use sqlparser::tokenizer::Location;

/// The result of running SQL.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A location in a script. Both numbers count from 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScriptLocation {
    /// The line in the script.
    pub line: u64,
    /// The column in the line.
    pub column: u64,
}

/// Why a statement, an application, a source or a sink failed.
// One pointer, so that evaluating an expression returns in registers.
#[derive(Clone, Debug)]
pub struct Error(Box<Cause>);

#[derive(Clone, Debug)]
struct Cause {
    message: String,
    location: Option<ScriptLocation>,
    bus: Option<deltabus::Error>,
    is_transient: bool,
}

/// An [`Error`] with a formatted message, after `at LOCATION,` if it has a location.
macro_rules! error {
    (at $location:expr, $($message:tt)*) => { $crate::Error::new(format!($($message)*)).at($location) };
    ($($message:tt)*) => { $crate::Error::new(format!($($message)*)) };
}

/// Returns such an error.
macro_rules! fail {
    ($($error:tt)*) => { return Err($crate::error::error!($($error)*)) };
}
pub(crate) use {error, fail};

impl Error {
    /// An error with this message, as an operator of your own would give.
    #[cold]
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Cause {
            message: message.into(),
            location: None,
            bus: None,
            is_transient: false,
        }))
    }

    /// An error after which the same may work later, as when a server cannot be reached.
    #[cold]
    pub fn transient(message: impl fmt::Display) -> Self {
        let mut error = Self::new(message.to_string());
        error.0.is_transient = true;
        error
    }

    /// Where in the script it is.
    pub fn location(&self) -> Option<ScriptLocation> {
        self.0.location
    }

    /// The bus's own error, if it is one.
    pub fn bus_error(&self) -> Option<&deltabus::Error> {
        self.0.bus.as_ref()
    }

    /// Whether another writer has the partition that was asked for.
    pub(crate) fn is_partition_taken(&self) -> bool {
        matches!(
            self.bus_error(),
            Some(deltabus::Error::Journal(JournalError::WriterExists { .. }))
        )
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn unsupported(what: impl fmt::Display) -> Self {
        const MAX_CHARS: usize = 80;
        // Not every part of a syntax tree looks at the stack as it prints, and some take 4 KiB a level.
        const STACK_BYTES: usize = 16 << 20;
        let mut what = stacker::grow(STACK_BYTES, || what.to_string()).trim().to_owned();
        if let Some((end, _)) = what.char_indices().nth(MAX_CHARS) {
            what.replace_range(end.., "...");
        }
        error!("{what} is not supported")
    }

    /// Gives it a location, unless it has a more exact one.
    pub(crate) fn at(mut self, Location { line, column }: Location) -> Self {
        self.0.location = self.0.location.or((line > 0).then_some(ScriptLocation { line, column }));
        self
    }

    /// Puts `context` before the message.
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Whether the host is at fault and not the data, so that the same may work later.
    pub fn is_transient(&self) -> bool {
        use JournalError::{BlockTooLarge, Gone, UnknownPosition};
        match self.bus_error() {
            Some(deltabus::Error::Journal(error)) => {
                !error.is_bad_request()
                    && !matches!(error, BlockTooLarge { .. } | Gone { .. } | UnknownPosition { .. })
            }
            other => self.0.is_transient || matches!(other, Some(deltabus::Error::Interrupted)),
        }
    }
}

/// Fails with the name of the first of `clauses` that is present.
pub(crate) fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    let present = clauses.iter().find(|(is_present, _)| *is_present);
    present.map_or(Ok(()), |(_, name)| Err(Error::unsupported(name)))
}

impl From<deltabus::Error> for Error {
    #[cold]
    fn from(error: deltabus::Error) -> Self {
        Self(Box::new(Cause {
            message: error.to_string(),
            location: None,
            bus: Some(error),
            is_transient: false,
        }))
    }
}

impl From<JournalError> for Error {
    fn from(error: JournalError) -> Self {
        deltabus::Error::from(error).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(ScriptLocation { line, column }) = self.0.location {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
