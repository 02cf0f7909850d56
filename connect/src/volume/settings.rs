//! A volume's options.

use std::path::PathBuf;
use std::time::Duration;

use deltabus_sql::{ConnectorConfig, ConnectorKind, Result};

use super::location::Location;
use super::s3::{Bucket, Server};
use crate::error::{error, fail};
use crate::options::Options;

const DEFAULT_INTERVAL_S: f64 = 60.0;

#[derive(Clone, Debug)]
pub(super) enum Store {
    Folder(PathBuf),
    Bucket(Box<Bucket>),
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    /// The `LOCATION`, as it was written.
    pub(super) location: String,
    pub(super) store: Store,
    pub(super) has_directory: bool,
    pub(super) is_recursive: bool,
    /// The pause after a refresh. With none, there is one refresh each time that the volume is started.
    pub(super) interval: Option<Duration>,
}

impl Settings {
    pub(super) fn of(config: &ConnectorConfig) -> Result<Self> {
        if config.kind() != ConnectorKind::Volume {
            fail!("a folder or a bucket is declared with CREATE EXTERNAL VOLUME");
        }
        let mut options = Options(config.options());
        let location =
            options.take("location").ok_or_else(|| error!("a volume needs a LOCATION"))?;
        let has_directory = options.flag("directory.enable")?.unwrap_or(false);
        let is_recursive = options.flag("recursive")?.unwrap_or(false);
        let interval = interval(&mut options)?;
        let store = match Location::parse(&location)? {
            Location::Folder(root) => {
                options.finish("a volume on a folder")?;
                Store::Folder(root)
            }
            Location::Bucket { name, prefix } => {
                // A misspelled option says more than the lack of the one that was meant.
                let server = Server::take(&mut options);
                options.finish("a volume on S3")?;
                Store::Bucket(Bucket::new(server?, name, prefix)?.into())
            }
        };
        Ok(Self { location, store, has_directory, is_recursive, interval })
    }
}

fn interval(options: &mut Options) -> Result<Option<Duration>> {
    let is_automatic = options.flag("directory.auto.refresh")?.unwrap_or(true);
    let seconds =
        options.parsed("refresh.interval", "a number of seconds above 0", |&seconds| {
            Duration::try_from_secs_f64(seconds).is_ok_and(|interval| !interval.is_zero())
        })?;
    if !is_automatic && seconds.is_some() {
        fail!("a volume with AUTO_REFRESH = FALSE has no REFRESH_INTERVAL");
    }
    Ok(is_automatic.then(|| Duration::from_secs_f64(seconds.unwrap_or(DEFAULT_INTERVAL_S))))
}
