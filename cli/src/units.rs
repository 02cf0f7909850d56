//! Quantities as people write them.

use std::time::Duration;

use deltabus::Latency;
use serde_json::{Value, json};

const SECOND: u64 = 1_000_000_000;
const TIME_UNITS: [(&str, u64); 7] = [
    ("d", 86_400 * SECOND),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

/// Reads a count of bytes, such as `4096`, `64KiB` or `2G`. Every unit is a power of 1,024.
pub(crate) fn parse_bytes(text: &str) -> Result<u64, String> {
    let (number, unit) = split(text);
    let shift = match unit.trim_end_matches('b').trim_end_matches('i') {
        "" => Some(0),
        "k" => Some(10),
        "m" => Some(20),
        "g" => Some(30),
        "t" => Some(40),
        _ => None,
    };
    let bytes = number.zip(shift).and_then(|(number, shift)| number.checked_mul(1 << shift));
    bytes.ok_or(format!("{text:?} is not a size; write one such as 4096, 64KiB or 2GiB"))
}

/// The shortest text that [`parse_bytes`] reads as exactly this.
pub(crate) fn format_bytes(bytes: u64) -> String {
    exactly(
        bytes.into(),
        &[("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("", 1)],
    )
}

/// Reads a length of time, such as `500us`, `10ms` or `7d`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = split(text);
    let nanos = TIME_UNITS.iter().find(|(name, _)| *name == unit).map(|&(_, nanos)| nanos);
    let nanos = number.zip(nanos).and_then(|(number, nanos)| number.checked_mul(nanos));
    nanos.map(Duration::from_nanos).ok_or(format!(
        "{text:?} is not a length of time; write one such as 500us, 10ms, 30s, 5m, 12h or 7d"
    ))
}

/// The shortest text that [`parse_duration`] reads as exactly this.
pub(crate) fn format_duration(duration: Duration) -> String {
    if duration.is_zero() { "0s".into() } else { exactly(duration.as_nanos(), &TIME_UNITS) }
}

/// A measured time, rounded for people.
pub(crate) fn format_latency(latency: Duration) -> String {
    match latency.as_nanos() as f64 {
        nanos @ ..1e3 => format!("{nanos} ns"),
        nanos @ ..1e6 => format!("{:.1} µs", nanos / 1e3),
        nanos @ ..1e9 => format!("{:.1} ms", nanos / 1e6),
        nanos => format!("{:.1} s", nanos / 1e9),
    }
}

/// The median, the 99th percentile and the maximum as three cells, which are empty if nothing was measured.
pub(crate) fn latency_cells(latency: Option<Latency>) -> [String; 3] {
    latency
        .map(|Latency { p50, p99, max, .. }| [p50, p99, max].map(format_latency))
        .unwrap_or_default()
}

pub(crate) fn latency_to_json(Latency { count, p50, p99, max, .. }: Latency) -> Value {
    let [p50, p99, max] = [p50, p99, max].map(|time| time.as_nanos() as u64);
    json!({"count": count, "p50Ns": p50, "p99Ns": p99, "maxNs": max})
}

fn exactly(amount: u128, units: &[(&str, u64)]) -> String {
    let divides = |(_, size): &&(&str, u64)| {
        amount >= u128::from(*size) && amount.is_multiple_of((*size).into())
    };
    units
        .iter()
        .find(divides)
        .map_or("0".into(), |(name, size)| format!("{}{name}", amount / u128::from(*size)))
}

pub(crate) fn parse_positive(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or("it must be a number above zero".into())
}

fn split(text: &str) -> (Option<u64>, String) {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    (digits.parse().ok(), unit.trim().to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_printed_reads_back_the_same() {
        for text in ["0", "1000", "64KiB", "1025MiB"] {
            assert_eq!(format_bytes(parse_bytes(text).unwrap()), text);
        }
        for text in ["0s", "7ns", "1500us", "90s", "5m", "7d"] {
            assert_eq!(format_duration(parse_duration(text).unwrap()), text);
        }
        assert!(["", "10", "1.5s", "999999999d"].iter().all(|text| parse_duration(text).is_err()));
    }

    #[test]
    fn sizes_are_read_with_any_unit() {
        assert_eq!(
            ["512", "64KiB", "8 MB", "2g"].map(|s| parse_bytes(s).unwrap()),
            [512, 1 << 16, 1 << 23, 1 << 31]
        );
        assert!(
            ["", "MiB", "1.5G", "-1", "99999999T", "4 pages"]
                .iter()
                .all(|s| parse_bytes(s).is_err())
        );
    }
}
