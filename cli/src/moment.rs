//! Points in a bus's history, as people name them.

use deltabus::{Bus, Position, Start, Timestamp};
use deltabus_format::parse_time;

use crate::failure::{Failure, Result};
use crate::output;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Moment {
    Time(Timestamp),
    Position(Position),
}

impl Moment {
    pub(crate) fn parse(text: &str) -> deltabus::Result<Self> {
        // A time without a zone also has two colons, and deserves the error about times.
        let starts_with_date = text.len() > 10
            && text.as_bytes()[..4].iter().all(u8::is_ascii_digit)
            && text.as_bytes()[4] == b'-';
        match (text.parse(), parse_time(text)) {
            (_, Ok(time)) => Ok(Self::Time(time)),
            (_, Err(error)) if starts_with_date => Err(error),
            (Ok(position), _) => Ok(Self::Position(position)),
            _ => Err(deltabus::Error::InvalidText {
                text: text.into(),
                cause: "is neither a time nor a position; write RFC 3339, YYYY-MM-DD HH:MM:SS[.fff] Zone, or PARTITION:EPOCH:BLOCK".into(),
            }),
        }
    }
}

pub(crate) fn parse_start(text: &str) -> deltabus::Result<Start> {
    Ok(match text {
        "start" => Start::Beginning,
        "now" => Start::Now,
        _ => match Moment::parse(text)? {
            Moment::Position(position) => Start::At(position),
            Moment::Time(time) => Start::Time(time),
        },
    })
}

/// Fails unless the position is in one of the `partitions` of `what`.
pub(crate) fn check_partition(position: &Position, partitions: &[String], what: &str) -> Result {
    let partition = position.partition();
    if partitions.iter().any(|name| name == partition) {
        return Ok(());
    }
    Err(Failure::Message(format!("{what} has no partition {partition}; check the position")))
}

/// The start of what a partition still has, with a warning if that is not its first block.
pub(crate) fn oldest(bus: &Bus, partition: &str) -> deltabus::Result<Start> {
    if let Some((1, last)) = bus.status(partition)?.gaps.first() {
        output::warn(format!("blocks 1 to {last} of {partition} are no longer kept"));
    }
    Ok(Start::Oldest)
}
