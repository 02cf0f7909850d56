//! How errors and panics become codes and messages.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use deltabus::raw::Origin;
use deltabus::{Error, JournalError};

use self::deltabus_status::*;

/// How a call ended. After anything but `DELTABUS_OK`, `deltabus_last_error` says why.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum deltabus_status {
    /// The call succeeded.
    DELTABUS_OK = 0,
    /// An argument is null, of the wrong size or of another handle, or a value is not acceptable.
    DELTABUS_INVALID = 1,
    /// The call is not allowed at this point, such as a commit with no open block, a poll from a callback,
    /// or a forked child's use of its parent's handle.
    DELTABUS_OUT_OF_TURN = 2,
    /// There is no such bus, table, index, symbol or position.
    DELTABUS_NOT_FOUND = 3,
    /// The struct's fields are not the table's.
    DELTABUS_WRONG_ROW_TYPE = 4,
    /// A row already has the key, or the values of a unique index.
    DELTABUS_DUPLICATE_KEY = 5,
    /// No row has the key.
    DELTABUS_MISSING_KEY = 6,
    /// A table, a block or shared memory is full, or no slot is free for a gating reader.
    DELTABUS_NO_ROOM = 7,
    /// A gating reader is a whole ring behind, and the writer does not wait. Try again.
    DELTABUS_RING_FULL = 8,
    /// Another writer has the partition or the table's name, or this node does not lead.
    DELTABUS_TAKEN = 9,
    /// The blocks that are needed next are gone, or their history has ended. Attach again.
    DELTABUS_MISSED_BLOCKS = 10,
    /// A file, a ring or a block is damaged.
    DELTABUS_DAMAGED = 11,
    /// The disk or the operating system failed.
    DELTABUS_IO = 12,
    /// A bug in deltabus. The writer, reader or books that the call was made on can only be closed.
    DELTABUS_PANIC = 13,
    /// Any other failure.
    DELTABUS_FAILED = 14,
    /// The time of a wait has passed.
    DELTABUS_TIMED_OUT = 15,
    /// A client has as many commands in flight as it may. Take their replies first.
    DELTABUS_INBOX_FULL = 16,
    /// The service does not take the client, as for its types or for its name.
    DELTABUS_REFUSED = 17,
    /// A failover has undone commands that were answered. Open the client again, and repeat them.
    DELTABUS_COMMANDS_LOST = 18,
}

/// A status, its message, and any error that they are of. They are boxed, so that a result fits in a register.
#[derive(Clone, Debug)]
pub(crate) struct Failure(Box<(deltabus_status, String, Option<Error>)>);

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

impl Failure {
    #[cold]
    pub(crate) fn new(status: deltabus_status, message: impl Into<String>) -> Self {
        Self(Box::new((status, message.into(), None)))
    }

    #[cold]
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(DELTABUS_INVALID, message)
    }

    #[cold]
    pub(crate) fn poisoned() -> Self {
        Self::new(DELTABUS_PANIC, "an earlier call on this handle panicked; close it")
    }

    #[cold]
    pub(crate) fn of_panic(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(DELTABUS_PANIC, format!("deltabus panicked: {text}"))
    }

    pub(crate) fn is_panic(&self) -> bool {
        self.0.0 == DELTABUS_PANIC
    }

    /// The failure as a service journals it, and tells its client.
    #[cold]
    pub(crate) fn into_error(self) -> Error {
        let (_, message, error) = *self.0;
        error.unwrap_or(Error::Invalid(message))
    }

    /// Makes this the thread's last error.
    #[cold]
    pub(crate) fn report(self) -> deltabus_status {
        let (status, message, _) = *self.0;
        let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
        // A destructor may call in after the thread's own storage has gone. It gets the code alone.
        _ = LAST_ERROR.try_with(|last| last.replace(message));
        status
    }
}

/// Fails in a forked child of the process that made a handle.
#[inline(always)]
pub(crate) fn check_own(origin: Origin) -> Result {
    if origin.is_inherited() { Err(JournalError::Inherited.into()) } else { Ok(()) }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        use JournalError as J;
        let status = match &error {
            Error::Invalid(_)
            | Error::InvalidSchema { .. }
            | Error::InvalidName { .. }
            | Error::InvalidValue { .. }
            | Error::InvalidText { .. }
            | Error::InvalidBookRow { .. }
            | Error::InvalidIndex { .. }
            | Error::NoInstrument { .. }
            | Error::TimeAhead { .. }
            | Error::WrongKind { .. }
            | Error::NotYetCreated { .. }
            | Error::TableDropped { .. }
            | Error::TableReplaced { .. }
            | Error::NoSuchPartition { .. }
            | Error::NoSuchShard { .. }
            | Error::MemoryOnly { .. }
            | Error::NotYetSafe { .. }
            | Error::CoreUnavailable { .. }
            | Error::PartitionChanged { .. } => DELTABUS_INVALID,
            Error::NoSuchTable { .. } | Error::NoSuchIndex { .. } => DELTABUS_NOT_FOUND,
            Error::WrongRowType { .. } => DELTABUS_WRONG_ROW_TYPE,
            Error::DuplicateKey { .. } | Error::UniqueViolation { .. } => DELTABUS_DUPLICATE_KEY,
            Error::MissingKey { .. } => DELTABUS_MISSING_KEY,
            Error::TableFull { .. } | Error::OutOfMemory { .. } => DELTABUS_NO_ROOM,
            Error::TableOwned { .. } => DELTABUS_TAKEN,
            Error::NotKept { .. } => DELTABUS_MISSED_BLOCKS,
            Error::DamagedBlock { .. } => DELTABUS_DAMAGED,
            Error::InboxFull { .. } => DELTABUS_INBOX_FULL,
            Error::NoReply { .. } => DELTABUS_TIMED_OUT,
            Error::Journal(error) => match error {
                J::NoService { .. } => DELTABUS_TIMED_OUT,
                J::ClientRefused { .. } => DELTABUS_REFUSED,
                J::CommandsLost { .. } => DELTABUS_COMMANDS_LOST,
                _ if error.is_bad_request() => DELTABUS_INVALID,
                J::NotEmpty { .. } => DELTABUS_INVALID,
                J::NoBus { .. } | J::UnknownPosition { .. } => DELTABUS_NOT_FOUND,
                J::SharedMemory { .. } | J::BlockTooLarge { .. } => DELTABUS_NO_ROOM,
                J::TooManyGatingReaders { .. } => DELTABUS_NO_ROOM,
                J::Inherited => DELTABUS_OUT_OF_TURN,
                J::RingFull { .. } => DELTABUS_RING_FULL,
                J::WriterExists { .. } | J::NotLeader { .. } => DELTABUS_TAKEN,
                J::Lapped { .. } | J::Gone { .. } => DELTABUS_MISSED_BLOCKS,
                J::HistoryEnded { .. } | J::Rewound { .. } => DELTABUS_MISSED_BLOCKS,
                J::Damaged { .. } => DELTABUS_DAMAGED,
                J::Io { .. } | J::DiskUnavailable { .. } | J::Thread { .. } => DELTABUS_IO,
                _ => DELTABUS_FAILED,
            },
            _ => DELTABUS_FAILED,
        };
        Self(Box::new((status, error.to_string(), Some(error))))
    }
}

impl From<JournalError> for Failure {
    fn from(error: JournalError) -> Self {
        Error::from(error).into()
    }
}

/// Turns a panic into a failure. After one, the caller must poison whatever `work` could change.
#[inline(always)]
pub(crate) fn catch(work: impl FnOnce() -> Result) -> Result {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Failure::of_panic(panic)))
}

/// The body of an exported function.
#[inline(always)]
pub(crate) fn guard(work: impl FnOnce() -> Result) -> deltabus_status {
    catch(work).map_or_else(Failure::report, |()| DELTABUS_OK)
}

/// The message of this thread's last failure, or "". It lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The body of an exported function that frees a handle, and has nothing to report.
pub(crate) fn free<T>(handle: T) {
    _ = guard(|| {
        drop(handle);
        Ok(())
    });
}
