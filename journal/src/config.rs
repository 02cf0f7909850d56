use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::codec::{Decoder, Encoder};
use crate::error::{Error, Result};
use crate::ring::file as ring_file;

const RING_BYTES: std::ops::RangeInclusive<u64> = 1 << 10..=1 << 40;

/// What a bus stores about itself. A writer reads it when it opens its partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub(crate) ring_bytes: u64,
    pub(crate) ring_directory: PathBuf,
    pub(crate) archive: bool,
    pub(crate) segment_bytes: u64,
    pub(crate) sync_interval: Duration,
    pub(crate) group: Option<u32>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            ring_bytes: 8 << 20,
            ring_directory: "/dev/shm".into(),
            archive: true,
            segment_bytes: 64 << 20,
            sync_interval: Duration::from_millis(10),
            group: None,
        }
    }
}

impl Config {
    /// The size of each partition's ring: a power of two from 1 KiB. The default is 8 MiB.
    pub fn ring_bytes(self, ring_bytes: u64) -> Self {
        Self { ring_bytes, ..self }
    }

    /// The absolute path of a tmpfs directory for the rings. The default is `/dev/shm`.
    pub fn ring_directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { ring_directory: directory.into(), ..self }
    }

    /// Keeps no archive: a partition's tables last as long as its writer, and a lapped reader gets
    /// an error. This is fixed when the bus is created.
    pub fn memory_only(self) -> Self {
        Self { archive: false, ..self }
    }

    /// The size past which the archiver starts a new segment. The default is 64 MiB.
    pub fn segment_bytes(self, segment_bytes: u64) -> Self {
        Self { segment_bytes, ..self }
    }

    /// The time between the archiver's group syncs. The default is 10 ms.
    pub fn sync_interval(self, sync_interval: Duration) -> Self {
        Self { sync_interval, ..self }
    }

    /// Lets a Unix group read and write the bus, which is otherwise private to its owner. This is
    /// fixed when the bus is created.
    pub fn group(self, id: u32) -> Self {
        Self { group: Some(id), ..self }
    }

    /// Whether the bus keeps no archive.
    pub fn is_memory_only(&self) -> bool {
        !self.archive
    }

    /// Checks the settings, and that shared memory has room for `rings` more rings now.
    pub fn check_room(&self, rings: usize) -> Result<()> {
        self.check()?;
        ring_file::check_room(&self.ring_directory, self.ring_bytes, rings)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !self.ring_bytes.is_power_of_two() || !RING_BYTES.contains(&self.ring_bytes) {
            return Err(Error::Invalid(format!(
                "a ring cannot have {} bytes; choose a power of two from 1 KiB to 1 TiB",
                self.ring_bytes
            )));
        }
        if !self.ring_directory.is_absolute() {
            return Err(Error::Invalid(format!(
                "the ring directory {} is relative, so other processes would not find it; give \
                 an absolute path",
                self.ring_directory.display()
            )));
        }
        Ok(())
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Encoder::default();
        out.number(self.ring_bytes)
            .bytes(self.ring_directory.as_os_str().as_bytes())
            .number(self.archive.into())
            .number(self.segment_bytes)
            .number(self.sync_interval.as_nanos().try_into().unwrap_or(u64::MAX))
            .number(self.group.is_some().into())
            .number(self.group.unwrap_or(0).into());
        out.finish()
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let config = Self {
            ring_bytes: input.number()?,
            ring_directory: Path::new(OsStr::from_bytes(input.bytes()?)).into(),
            archive: input.flag()?,
            segment_bytes: input.number()?,
            sync_interval: Duration::from_nanos(input.number()?),
            group: input.flag()?.then_some(input.number()?),
        };
        config.check().ok().map(|()| config)
    }
}
