use std::io::Write;
use std::path::{self, PathBuf};

use clap::ValueEnum;
use deltabus::{Bus, Config, Error, JournalError, WhenDiskFails};
use deltabus_format::{Align, Grid, escape};

use crate::failure::{Failure, Result};
use crate::output::{self, Format};
use crate::units::{format_bytes, format_duration, parse_bytes, parse_duration};

/// Show or set what a bus stores about itself
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Writers follow snapshot-size and retention within seconds, and the rest when they next open.\n\n\
    Example: deltabus config desk retention-age 7d"
)]
pub(crate) struct Args {
    /// The bus's directory, which is created if a value is set and it is missing
    bus: PathBuf,
    /// The setting [default: all]
    #[arg(value_enum)]
    key: Option<Key>,
    /// The setting's new value; `none` turns a limit off
    value: Option<String>,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Key {
    /// The size of each partition's ring, a power of two
    RingSize,
    /// The tmpfs directory of the rings
    RingDirectory,
    /// true, or false for a memory-only bus; fixed once the bus exists
    Archive,
    /// The size past which a new segment starts
    SegmentSize,
    /// The time between group syncs
    SyncInterval,
    /// The most that the archive grows by between two snapshots
    SnapshotSize,
    /// A partition's oldest segments go when its files take more than this
    RetentionSize,
    /// A segment goes this long after it was closed
    RetentionAge,
    /// refuse changes, or publish them and leave a gap in the archive
    WhenDiskFails,
    /// The disk counts as stalled after this long
    StallTimeout,
    /// A gating reader that has stalled for this long is evicted
    EvictAfter,
    /// The id of a Unix group that may use the bus; fixed once the bus exists
    Group,
}

pub(crate) fn run(args: &Args) -> Result {
    if let Some((key, value)) = args.key.zip(args.value.as_deref()) {
        let mut config = stored(&args.bus)?.unwrap_or_default();
        key.set(&mut config, value).map_err(Failure::Usage)?;
        return Ok(Bus::open_with(&args.bus, &config).map(drop)?);
    }
    let bus = Bus::open_existing(&args.bus)?;
    let mut out = output::results();
    let keys = args.key.as_ref().map_or(Key::value_variants(), std::slice::from_ref);
    let settings = keys.iter().map(|key| (key.name(), key.get(bus.config())));
    match (args.format, args.key) {
        (Format::Json, _) => writeln!(out, "{}", settings.collect::<serde_json::Value>())?,
        (Format::Table, Some(key)) => writeln!(out, "{}", escape(&key.get(bus.config())))?,
        (Format::Table, None) => {
            let mut grid = Grid::new(&[("key", Align::Left), ("value", Align::Left)]);
            settings.for_each(|(key, value)| grid.push([key, value]));
            write!(out, "{grid}")?;
        }
    }
    Ok(out.flush()?)
}

/// The configuration of the bus at `path`, if there is one.
pub(super) fn stored(path: &path::Path) -> Result<Option<Config>> {
    match Bus::open_existing(path) {
        Err(Error::Journal(JournalError::NoBus { .. })) => Ok(None),
        opened => Ok(Some(opened?.config().clone())),
    }
}

impl Key {
    fn name(self) -> String {
        self.to_possible_value().expect("no key is hidden").get_name().into()
    }

    fn get(self, config: &Config) -> String {
        let or_none = |value: Option<String>| value.unwrap_or("none".into());
        match self {
            Self::RingSize => format_bytes(config.ring_bytes),
            Self::RingDirectory => config.ring_directory.display().to_string(),
            Self::Archive => config.archive.to_string(),
            Self::SegmentSize => format_bytes(config.segment_bytes),
            Self::SyncInterval => format_duration(config.sync_interval),
            Self::SnapshotSize => or_none(config.snapshot_bytes.map(format_bytes)),
            Self::RetentionSize => or_none(config.retention_bytes.map(format_bytes)),
            Self::RetentionAge => or_none(config.retention_age.map(format_duration)),
            Self::WhenDiskFails if config.when_disk_fails == WhenDiskFails::Refuse => {
                "refuse".into()
            }
            Self::WhenDiskFails => "publish".into(),
            Self::StallTimeout => format_duration(config.stall_timeout),
            Self::EvictAfter => or_none(config.evict_after.map(format_duration)),
            Self::Group => or_none(config.group.map(|group| group.to_string())),
        }
    }

    fn set(self, config: &mut Config, text: &str) -> std::result::Result<(), String> {
        let limit = Some(text).filter(|&text| text != "none");
        let not = |what| format!("{text:?} is not {what}");
        match self {
            Self::RingSize => config.ring_bytes = parse_bytes(text)?,
            Self::RingDirectory => {
                config.ring_directory = path::absolute(text).map_err(|_| not("a path"))?;
            }
            Self::Archive => config.archive = text.parse().map_err(|_| not("true or false"))?,
            Self::SegmentSize => config.segment_bytes = parse_bytes(text)?,
            Self::SyncInterval => config.sync_interval = parse_duration(text)?,
            Self::SnapshotSize => config.snapshot_bytes = limit.map(parse_bytes).transpose()?,
            Self::RetentionSize => config.retention_bytes = limit.map(parse_bytes).transpose()?,
            Self::RetentionAge => config.retention_age = limit.map(parse_duration).transpose()?,
            Self::WhenDiskFails => {
                config.when_disk_fails = match text {
                    "refuse" => WhenDiskFails::Refuse,
                    "publish" => WhenDiskFails::Publish,
                    _ => return Err(not("refuse or publish")),
                };
            }
            Self::StallTimeout => config.stall_timeout = parse_duration(text)?,
            Self::EvictAfter => config.evict_after = limit.map(parse_duration).transpose()?,
            Self::Group => {
                config.group =
                    limit.map(str::parse).transpose().map_err(|_| not("a group's id"))?;
            }
        }
        Ok(())
    }
}
