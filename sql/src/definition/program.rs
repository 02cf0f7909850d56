//! An application, as its statement has defined it.

use serde::{Deserialize, Serialize};

// The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) text: String,
    pub(crate) closures: Vec<String>,
    pub(crate) edition: Edition,
    /// The clock's time when it was created, unless that was in the first edition.
    pub(crate) created_ns: Option<i64>,
    /// How often it has been altered.
    pub(crate) revision: u64,
    /// The last request to skip.
    pub(crate) skip: Option<Skip>,
}

/// Which rules plan an application. A job plans it again, and gives a checkpoint's states to the operators in
/// order. So it keeps its edition, and a change to what the planner makes of a query needs a new one.
// The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Edition {
    /// That of 0.1.0. Events have no commit columns, joins run in the written order, a stream's join to a table
    /// never follows the table, and no operator waits for a watermark.
    First,
    Second,
}

/// A request to go on past a failure.
// The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Skip {
    /// The definition's count of restarts with the request. It is met once.
    pub(crate) number: u64,
    /// Whether all the block's new rows are left out, and not only those that fail.
    pub(crate) is_of_block: bool,
    /// The input block that it failed in, unless the rows had waited, and the failure's message.
    pub(crate) position: Option<String>,
    pub(crate) cause: String,
}

impl Program {
    pub(super) fn of_first_edition(text: String, closures: Vec<String>) -> Self {
        Self { text, closures, edition: Edition::First, created_ns: None, revision: 0, skip: None }
    }
}
