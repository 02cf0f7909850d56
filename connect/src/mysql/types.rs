//! MySQL's types as the bus's, and the values that queries give.

use std::net::Ipv6Addr;

use deltabus::{Type, Value};
use encoding_rs::Encoding;
use mysql::Value as Raw;

use super::json;
use super::renames::id_of;
use crate::capture::{Column, parse_value};

/// How the log has a column's text. A query has it in UTF-8.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Charset {
    Utf32,
    Other(&'static Encoding),
}

impl Charset {
    /// Finds a character set, unless the server and the Encoding Standard read it differently.
    fn named(name: &str) -> Option<Self> {
        Some(Self::Other(match name {
            "utf32" => return Some(Self::Utf32),
            "ascii" | "utf8" | "utf8mb3" | "utf8mb4" => encoding_rs::UTF_8,
            "ucs2" | "utf16" => encoding_rs::UTF_16BE,
            "utf16le" => encoding_rs::UTF_16LE,
            "latin1" => encoding_rs::WINDOWS_1252,
            "latin2" => encoding_rs::ISO_8859_2,
            "cp1250" => encoding_rs::WINDOWS_1250,
            "cp1251" => encoding_rs::WINDOWS_1251,
            "koi8r" => encoding_rs::KOI8_R,
            "gbk" => encoding_rs::GBK,
            "cp932" => encoding_rs::SHIFT_JIS,
            "euckr" => encoding_rs::EUC_KR,
            _ => return None,
        }))
    }

    pub(super) fn decode(self, bytes: &[u8]) -> Option<String> {
        match self {
            Self::Utf32 => bytes
                .chunks(4)
                .map(|unit| char::from_u32(u32::from_be_bytes(unit.try_into().ok()?)))
                .collect(),
            Self::Other(encoding) => encoding
                .decode_without_bom_handling_and_without_replacement(bytes)
                .map(String::from),
        }
    }
}

/// How a column's values are to be read, beyond their type.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Representation {
    #[default]
    Plain,
    Unsigned,
    Year,
    Bits,
    Json,
    Text(Charset),
    /// The log has these as bytes, less any trailing zeros.
    Padded(usize),
    Uuid,
    Inet4,
    Inet6,
    /// The log has a number, or bits, for these labels.
    Enum(Vec<String>, Charset),
    Set(Vec<String>, Charset),
}

impl Representation {
    /// `information_schema` shows a character of four bytes as a question mark.
    pub(super) fn may_have_lost_labels(&self) -> bool {
        matches!(self, Self::Enum(labels, _) | Self::Set(labels, _) if labels.iter().any(|label| label.contains('?')))
    }
}

/// A column, and how to read it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Described {
    pub(super) column: Column,
    pub(super) representation: Representation,
    /// The name of the column's type, such as `int`.
    pub(super) kind: String,
}

/// A column's type, as `information_schema.columns` has it.
pub(super) struct Declared<'a> {
    /// The bare type, such as `int`, where `full` has `int(10) unsigned`.
    pub(super) kind: &'a str,
    pub(super) full: &'a str,
    pub(super) charset: &'a str,
}

pub(super) const GEOMETRIES: &str = "geometry point linestring polygon multipoint multilinestring multipolygon geometrycollection geomcollection";

impl Declared<'_> {
    pub(super) fn describe(&self, name: &str, is_key: bool) -> Described {
        let (kind, representation) = self.reading().unzip();
        let kind = kind.ok_or_else(|| format!("{} {}", self.full, self.charset).trim().to_owned());
        Described {
            column: Column { name: name.into(), kind, is_key, id: Some(id_of(name)) },
            representation: representation.unwrap_or_default(),
            kind: self.kind.into(),
        }
    }

    /// The numbers in brackets.
    fn sizes(&self) -> Vec<usize> {
        self.full.split(['(', ',', ')']).filter_map(|part| part.parse().ok()).collect()
    }

    /// The labels in `enum('a','b''c')`.
    fn labels(&self) -> Vec<String> {
        let mut chars = self.full.chars().peekable();
        let mut labels = Vec::new();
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

    /// The bus's type for the column and how to read its values, or `None` if the bus lacks the type.
    fn reading(&self) -> Option<(Type, Representation)> {
        let integer = |bytes| {
            if self.full.contains("unsigned") {
                (Type::UInt(bytes), Representation::Unsigned)
            } else {
                (Type::Int(bytes), Representation::Plain)
            }
        };
        let plain = |kind| (kind, Representation::Plain);
        let charset = Charset::named(self.charset);
        Some(match (self.kind, &self.sizes()[..]) {
            ("tinyint", _) => integer(1),
            ("smallint", _) => integer(2),
            ("mediumint" | "int", _) => integer(4),
            ("bigint", _) => integer(8),
            ("float", _) => plain(Type::Float(4)),
            ("double", _) => plain(Type::Float(8)),
            ("decimal", &[precision @ ..=38, scale]) => {
                plain(Type::WideDecimal { precision: precision as u8, scale: scale as u8 })
            }
            ("decimal", _) => plain(Type::Numeric),
            ("date", _) => plain(Type::Date),
            ("datetime" | "timestamp", _) => plain(Type::Timestamp),
            ("time", _) => plain(Type::Text),
            ("varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector", _) => {
                plain(Type::Binary)
            }
            (kind, _) if GEOMETRIES.split(' ').any(|geometry| geometry == kind) => {
                plain(Type::Binary)
            }
            ("binary", &[bytes]) => (Type::Binary, Representation::Padded(bytes)),
            ("year", _) => (Type::Int(2), Representation::Year),
            ("bit", _) => (Type::UInt(8), Representation::Bits),
            ("json", _) => (Type::Text, Representation::Json),
            ("uuid", _) => (Type::Text, Representation::Uuid),
            ("inet4", _) => (Type::Text, Representation::Inet4),
            ("inet6", _) => (Type::Text, Representation::Inet6),
            ("enum", _) => (Type::Text, Representation::Enum(self.labels(), charset?)),
            ("set", _) => (Type::Text, Representation::Set(self.labels(), charset?)),
            ("char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext", _) => {
                (Type::Text, Representation::Text(charset?))
            }
            _ => return None,
        })
    }
}

/// A value from a query's row. None if `kind` cannot hold it.
pub(super) fn value_of(raw: &Raw, kind: &Type, representation: &Representation) -> Option<Value> {
    Some(match (raw, kind) {
        // The zero date stands for none. One that is only partly zero says something, and does not fit.
        (Raw::NULL | Raw::Date(0, 0, 0, 0, 0, 0, 0), _) => Value::Null,
        (&Raw::Int(whole), Type::Int(_) | Type::UInt(_)) => whole.into(),
        (&Raw::UInt(whole), Type::Int(_) | Type::UInt(_)) => whole.into(),
        (&Raw::Float(x), Type::Float(_)) => f64::from(x).into(),
        (&Raw::Double(x), Type::Float(8)) => x.into(),
        (Raw::Date(year, month, day, ..), Type::Date) => {
            parse_value(&format!("{year:04}-{month:02}-{day:02}"), kind)?
        }
        (Raw::Date(year, month, day, hour, minute, second, micros), Type::Timestamp) => {
            let date = format!("{year:04}-{month:02}-{day:02}");
            parse_value(&format!("{date} {hour:02}:{minute:02}:{second:02}.{micros:06}"), kind)?
        }
        (&Raw::Time(is_negative, days, hours, minutes, seconds, micros), Type::Text) => {
            let sign = if is_negative { "-" } else { "" };
            let hours = days * 24 + u32::from(hours);
            let fraction = if micros > 0 { format!(".{micros:06}") } else { String::new() };
            format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}").into()
        }
        (Raw::Bytes(bytes), Type::Int(_) | Type::UInt(_))
            if *representation == Representation::Bits =>
        {
            big_endian(bytes).into()
        }
        (Raw::Bytes(bytes), Type::Text) if *representation == Representation::Json => {
            json::of_text(str::from_utf8(bytes).ok()?)?.into()
        }
        // The server shortens an address in a way of its own.
        (Raw::Bytes(bytes), Type::Text) if *representation == Representation::Inet6 => {
            str::from_utf8(bytes).ok()?.parse::<Ipv6Addr>().ok()?.to_string().into()
        }
        (Raw::Bytes(bytes), Type::Binary) => Value::Binary(bytes.clone()),
        (Raw::Bytes(bytes), _) => parse_value(str::from_utf8(bytes).ok()?, kind)?,
        _ => return None,
    })
}

pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_may_have_quotes_and_commas() {
        let declared =
            Declared { kind: "enum", full: r"enum('a','b''c,d','','e\\f')", charset: "utf8mb4" };
        assert_eq!(declared.labels(), ["a", "b'c,d", "", r"e\f"]);
    }
}
