use std::io;

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

/// Why a command ends early.
#[derive(Debug)]
pub(crate) enum Failure {
    /// Whoever read the output has had enough, which is no error.
    ClosedPipe,
    Message(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Message(format!("cannot write the output: {error}")),
        }
    }
}

impl From<deltabus::Error> for Failure {
    fn from(error: deltabus::Error) -> Self {
        Self::Message(error.to_string())
    }
}

impl From<deltabus::JournalError> for Failure {
    fn from(error: deltabus::JournalError) -> Self {
        Self::Message(error.to_string())
    }
}

impl From<deltabus_feeds::Error> for Failure {
    fn from(error: deltabus_feeds::Error) -> Self {
        Self::Message(error.to_string())
    }
}
