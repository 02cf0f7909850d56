//! The form of all that SQL stores as bytes: a format version, and then a value in `postcard`'s format.
//!
//! That format has no names. So the order of a stored type's fields and variants is a part of it, and a
//! change to either needs a new version, and code that still reads the old one.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::error::{error, fail};

/// `what` is what a message calls the value.
pub(crate) fn encode(value: &impl Serialize, version: u32, what: &str) -> Result<Vec<u8>> {
    postcard::to_stdvec(&(version, value)).map_err(|cause| error!("cannot write {what}: {cause}"))
}

/// Fails unless `bytes` are of the `supported` version.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], supported: u32, what: &str) -> Result<T> {
    let damaged = |cause: postcard::Error| error!("{what} is damaged: {cause}");
    let (version, rest) = postcard::take_from_bytes::<u32>(bytes).map_err(damaged)?;
    if version != supported {
        fail!(
            "{what} has format version {version} and this build reads {supported}; upgrade deltabus"
        );
    }
    postcard::from_bytes(rest).map_err(damaged)
}
