//! Quantities as people write them.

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
