use deltabus::{Bus, Config};
use tempfile::TempDir;

/// A bus in shared memory whose partition is `p`. Dropping it removes its files.
pub(crate) struct Fixture {
    pub(crate) bus: Bus,
    _scratch: TempDir,
}

impl Fixture {
    pub(crate) fn with(config: Config) -> Self {
        let scratch = TempDir::new_in("/dev/shm").unwrap();
        let config = config.with(|config| config.ring_directory = scratch.path().into());
        Self {
            bus: Bus::open_with(scratch.path().join("bus"), &config).unwrap(),
            _scratch: scratch,
        }
    }
}
