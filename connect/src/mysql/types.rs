//! MySQL's types and values as the bus's.
//!
//! A value is read by what `information_schema` says of its column. The log's own marks of signedness are
//! not used: servers and clients disagree on which columns have one, so they slip after a `YEAR`.

use deltabus::{Timestamp, Type, Value};
use mysql::Value as Raw;
use mysql::binlog::value::BinlogValue;
use mysql::consts::ColumnType;

use crate::capture::parse_value;

/// How a column's values are to be read, beyond their type.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Form {
    #[default]
    Plain,
    Year,
    Bits,
    Json,
    /// The log has its text in Windows-1252.
    Latin1,
    /// The log leaves out its trailing zeros.
    Padded(usize),
    /// The log has a number, or bits, for these labels.
    Enum(Vec<String>),
    Set(Vec<String>),
}

/// A row of `information_schema.columns`.
pub(super) struct Described<'a> {
    /// Such as `int`, and `int(10) unsigned`.
    pub(super) kind: &'a str,
    pub(super) full: &'a str,
    pub(super) charset: &'a str,
}

impl Described<'_> {
    /// The numbers in brackets.
    fn sizes(&self) -> Vec<usize> {
        self.full.split(['(', ',', ')']).filter_map(|part| part.parse().ok()).collect()
    }

    /// The labels in `enum('a','b''c')`.
    fn labels(&self) -> Vec<String> {
        let (mut chars, mut labels) = (self.full.chars().peekable(), Vec::new());
        while chars.any(|c| c == '\'') {
            let mut label = String::new();
            while let Some(c) =
                chars.next().filter(|&c| c != '\'' || chars.next_if_eq(&'\'').is_some())
            {
                label.extend(if c == '\\' {
                    chars.next().map(|c| {
                        [('n', '\n'), ('r', '\r'), ('0', '\0')]
                            .iter()
                            .find(|pair| pair.0 == c)
                            .map_or(c, |pair| pair.1)
                    })
                } else {
                    Some(c)
                });
            }
            labels.push(label);
        }
        labels
    }

    /// None if the bus lacks the type.
    pub(super) fn reading(&self) -> Option<(Type, Form)> {
        let integer = |bytes| {
            if self.full.contains("unsigned") { Type::UInt(bytes) } else { Type::Int(bytes) }
        };
        let plain = match (self.kind, &self.sizes()[..]) {
            ("tinyint", _) => integer(1),
            ("smallint", _) => integer(2),
            ("mediumint" | "int", _) => integer(4),
            ("bigint", _) => integer(8),
            ("float", _) => Type::Float(4),
            ("double", _) => Type::Float(8),
            ("decimal", &[precision @ ..=38, scale]) => {
                Type::WideDecimal { precision: precision as u8, scale: scale as u8 }
            }
            ("decimal", _) => Type::Numeric,
            ("date", _) => Type::Date,
            ("datetime" | "timestamp", _) => Type::Timestamp,
            ("time", _) => Type::Text,
            ("varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob", _) => Type::Binary,
            ("binary", &[bytes]) => return Some((Type::Binary, Form::Padded(bytes))),
            ("year", _) => return Some((Type::Int(2), Form::Year)),
            ("bit", _) => return Some((Type::UInt(8), Form::Bits)),
            ("json", _) => return Some((Type::Text, Form::Json)),
            ("enum", _) => return Some((Type::Text, Form::Enum(self.labels()))),
            ("set", _) => return Some((Type::Text, Form::Set(self.labels()))),
            ("char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext", _) => {
                match self.charset {
                    "latin1" => return Some((Type::Text, Form::Latin1)),
                    "ascii" | "utf8" | "utf8mb3" | "utf8mb4" => Type::Text,
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some((plain, Form::Plain))
    }
}

/// A value from a query's row. None if `kind` cannot hold it.
pub(super) fn value_of(raw: Raw, kind: &Type, form: &Form) -> Option<Value> {
    Some(match (raw, kind) {
        // The zero date stands for none.
        (Raw::NULL | Raw::Date(0, 0, 0, ..), _) => Value::Null,
        (Raw::Int(whole), Type::Int(_) | Type::UInt(_)) => whole.into(),
        (Raw::UInt(whole), Type::Int(_) | Type::UInt(_)) => whole.into(),
        (Raw::Float(x), Type::Float(_)) => f64::from(x).into(),
        (Raw::Double(x), Type::Float(8)) => x.into(),
        (Raw::Date(year, month, day, ..), Type::Date) => {
            parse_value(&format!("{year:04}-{month:02}-{day:02}"), kind)?
        }
        (Raw::Date(year, month, day, hour, minute, second, micros), Type::Timestamp) => {
            parse_value(
                &format!(
                    "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{micros:06}"
                ),
                kind,
            )?
        }
        (Raw::Time(is_negative, days, hours, minutes, seconds, micros), Type::Text) => {
            let (sign, fraction) = (
                if is_negative { "-" } else { "" },
                if micros > 0 { format!(".{micros:06}") } else { String::new() },
            );
            format!("{sign}{:02}:{minutes:02}:{seconds:02}{fraction}", days * 24 + u32::from(hours))
                .into()
        }
        (Raw::Bytes(bytes), _) if *form == Form::Bits => {
            bytes.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)).into()
        }
        (Raw::Bytes(bytes), _) if *form == Form::Json => {
            canonical(serde_json::from_slice(&bytes).ok()?)
        }
        (Raw::Bytes(bytes), Type::Binary) => Value::Binary(bytes),
        (Raw::Bytes(bytes), _) => parse_value(str::from_utf8(&bytes).ok()?, kind)?,
        _ => return None,
    })
}

/// The log has JSON as a tree, so both it and a query's text are written out one way.
fn canonical(mut json: serde_json::Value) -> Value {
    json.sort_all_objects();
    json.to_string().into()
}

/// A value from the log, whose column has the type `logged` there.
pub(super) fn logged_value(
    value: BinlogValue<'_>,
    logged: ColumnType,
    kind: &Type,
    form: &Form,
) -> Option<Value> {
    use ColumnType::{MYSQL_TYPE_INT24, MYSQL_TYPE_LONG, MYSQL_TYPE_SHORT, MYSQL_TYPE_TINY};
    let raw = match value {
        BinlogValue::Value(raw) => raw,
        BinlogValue::Jsonb(json) => return Some(canonical(json.try_into().ok()?)),
        BinlogValue::JsonDiff(_) => return None,
    };
    let integer = |bits: u64| {
        let width = [
            (MYSQL_TYPE_TINY, 8),
            (MYSQL_TYPE_SHORT, 16),
            (MYSQL_TYPE_INT24, 24),
            (MYSQL_TYPE_LONG, 32),
        ]
        .iter()
        .find(|(of, _)| *of == logged)
        .map_or(64, |pair| pair.1);
        let high = bits << (64 - width);
        if matches!(kind, Type::UInt(_)) {
            Value::from(high >> (64 - width))
        } else {
            Value::from(high as i64 >> (64 - width))
        }
    };
    Some(match (raw, kind, form) {
        (Raw::Int(0), _, Form::Enum(_)) => "".into(),
        (Raw::Int(number), _, Form::Enum(labels)) => {
            labels.get(usize::try_from(number - 1).ok()?)?.as_str().into()
        }
        (Raw::Int(bits), Type::Int(_) | Type::UInt(_), _) => integer(bits as u64),
        (Raw::UInt(bits), Type::Int(_) | Type::UInt(_), _) => integer(bits),
        (Raw::Bytes(bits), _, Form::Set(labels)) => {
            let is_set =
                |index: usize| bits.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1);
            labels
                .iter()
                .enumerate()
                .filter(|(index, _)| is_set(*index))
                .map(|(_, label)| label.as_str())
                .collect::<Vec<_>>()
                .join(",")
                .into()
        }
        // The year 0000 is stored as zero years after 1900, which is itself no YEAR.
        (Raw::Bytes(year), _, Form::Year) if year == b"1900" => 0.into(),
        (Raw::Bytes(text), _, Form::Latin1) => {
            encoding_rs::WINDOWS_1252.decode_without_bom_handling(&text).0.into_owned().into()
        }
        (Raw::Bytes(mut bytes), _, Form::Padded(length)) => {
            bytes.resize(bytes.len().max(*length), 0);
            Value::Binary(bytes)
        }
        // A TIMESTAMP is in seconds since 1970, of which the first stands for none.
        (Raw::Bytes(seconds), Type::Timestamp, _) => {
            let nanos = str::from_utf8(&seconds)
                .ok()?
                .parse::<deltabus::WideDecimal>()
                .ok()?
                .to_units(9)?;
            Some(Timestamp::from_nanos(nanos.try_into().ok()?)).filter(|_| nanos != 0).into()
        }
        (raw, ..) => return value_of(raw, kind, form),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_may_have_quotes_and_commas() {
        let described =
            Described { kind: "enum", full: r"enum('a','b''c,d','','e\\f')", charset: "utf8mb4" };
        assert_eq!(described.labels(), ["a", "b'c,d", "", r"e\f"]);
    }
}
