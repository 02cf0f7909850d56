use deltabus::Position;

/// The result of an operation across hosts.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation across hosts failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents its fields")]
pub enum Error {
    /// The local bus failed.
    #[error(transparent)]
    Bus(#[from] deltabus::Error),
    /// An option does not suit the bus, or a file that it names cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// A connection could not be made, or broke. Trying again may work.
    #[error("{peer}: {cause}")]
    #[non_exhaustive]
    Network { peer: String, cause: String },
    /// One side will not work with the other. Trying again changes nothing.
    #[error("cannot work with {peer}: {cause}")]
    #[non_exhaustive]
    Refused { peer: String, cause: String },
    /// Nothing can become replicated until more nodes are in sync.
    #[error(
        "too few nodes are in sync to replicate: {available} of the {needed} needed; bring a follower back, or lower the minimum"
    )]
    #[non_exhaustive]
    TooFewInSync { available: usize, needed: usize },
    /// The bus is not served, or no longer in the same term.
    #[error("this node does not lead the bus, so it cannot tell what is replicated")]
    NotLeading,
    /// A failover has dropped the block, or it is of another bus.
    #[error("{position} is not in this leader's history, and will never be replicated")]
    #[non_exhaustive]
    Dropped { position: Position },
    /// The block may yet become replicated.
    #[error("{position} has not become replicated in time")]
    #[non_exhaustive]
    TimedOut { position: Position },
}

impl From<deltabus::JournalError> for Error {
    fn from(error: deltabus::JournalError) -> Self {
        Self::Bus(error.into())
    }
}
