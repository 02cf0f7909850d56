//! Rows and values as the log has them.
//!
//! The driver reads single values. Its rows are not used: it takes their signs from marks that the log may
//! lack, and it describes every column anew for each row.

use std::net::{Ipv4Addr, Ipv6Addr};

use deltabus::{Timestamp, Type, Value};
use deltabus_sql::Result;
use mysql::Value as Raw;
use mysql::binlog::events::RowsEventData;
use mysql::binlog::value::BinlogValue;
use mysql::consts::ColumnType;
use mysql_common::binlog::misc::time_from_packed;
use mysql_common::io::ParseBuf;

use super::connection::unreadable;
use super::json;
use super::layout::{Layout, TableMap};
use super::renames::identify;
use super::types::{Representation, big_endian, value_of};
use crate::capture::{Image, Table, parse_value};

/// Reads the rows that follow one map.
pub(super) struct Decoder {
    pub(super) map: TableMap,
    /// The ordinal and the representation of each column that is captured.
    ordinals: Vec<Option<(usize, Representation)>>,
}

fn take<'a>(bytes: &mut ParseBuf<'a>, count: usize) -> Result<&'a [u8]> {
    bytes.checked_eat(count).ok_or_else(|| unreadable("a row is cut short"))
}

fn has_bit(bits: &[u8], index: usize) -> bool {
    bits.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

/// Whether the rows have all their columns, and each in full.
pub(super) fn is_whole(rows: &RowsEventData<'_>, map: &TableMap) -> bool {
    let images = [rows.columns_before_image(), rows.columns_after_image()];
    !matches!(rows, RowsEventData::PartialUpdateRowsEvent(_))
        && images.iter().flatten().all(|columns| columns.count_ones() >= map.types.len())
}

/// Whether an update of whole rows changes any of these columns.
pub(super) fn changes_any<'a>(
    rows: &'a RowsEventData<'_>,
    map: &'a TableMap,
    columns: &[usize],
) -> Result<bool> {
    let cells = |bytes: &mut ParseBuf<'a>| -> Result<Vec<&'a [u8]>> {
        let nulls = take(bytes, map.types.len().div_ceil(8))?;
        let mut cells = Vec::new();
        for (index, (logged, sizes)) in map.types.iter().enumerate() {
            let rest = bytes.0;
            if !has_bit(nulls, index) {
                take_value(bytes, *logged, sizes, false)?;
            }
            cells.extend(columns.contains(&index).then(|| &rest[..rest.len() - bytes.len()]));
        }
        Ok(cells)
    };
    let mut bytes = ParseBuf(rows.rows_data());
    while !bytes.is_empty() {
        if cells(&mut bytes)? != cells(&mut bytes)? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Decoder {
    pub(super) fn new(map: TableMap, layout: &Layout, table: &mut Table<'_>) -> Result<Self> {
        let mut described = layout.described.clone();
        map.label(&mut described)?;
        let ordinals = table.adopt(&identify(layout.columns(), table))?.into_iter().zip(described);
        Ok(Self {
            map,
            ordinals: ordinals
                .map(|(ordinal, described)| Some((ordinal?, described.representation)))
                .collect(),
        })
    }

    /// Whether the row has a label that may be another in the database.
    pub(super) fn has_lost_label(&self, image: &Image) -> bool {
        let is_unsure = |(ordinal, representation): &(usize, Representation)| matches!(&image[*ordinal], Some(Value::Text(text)) if representation.may_have_lost_labels() && text.contains('?'));
        self.map.names.is_empty() && self.ordinals.iter().flatten().any(is_unsure)
    }

    /// Takes a row that has all its columns.
    pub(super) fn image<'a>(
        &'a self,
        bytes: &mut ParseBuf<'a>,
        table: &Table<'_>,
    ) -> Result<Image> {
        let nulls = take(bytes, self.map.types.len().div_ceil(8))?;
        let mut image = table.blank();
        for (index, (logged, sizes)) in self.map.types.iter().enumerate() {
            if has_bit(nulls, index) {
                continue;
            }
            let ordinal = self.ordinals.get(index).and_then(Option::as_ref);
            let is_unsigned = ordinal
                .is_some_and(|(_, representation)| *representation == Representation::Unsigned);
            let value = take_value(bytes, *logged, sizes, is_unsigned)?;
            let Some((ordinal, representation)) = ordinal else { continue };
            let kind = table.kind(*ordinal);
            image[*ordinal] = Some(match value {
                BinlogValue::Value(raw) => logged_value(&raw, *logged, kind, representation)
                    .ok_or_else(|| table.misfit(*ordinal, raw.as_sql(true)))?,
                BinlogValue::Jsonb(tree) if *kind == Type::Text => {
                    json::of_tree(tree.parse().map_err(unreadable)?).into()
                }
                _ => return Err(table.misfit(*ordinal, "of type JSON")),
            });
        }
        Ok(image)
    }
}

fn take_value<'a>(
    bytes: &mut ParseBuf<'a>,
    logged: ColumnType,
    sizes: &'a [u8],
    is_unsigned: bool,
) -> Result<BinlogValue<'a>> {
    let raw = match (logged, sizes) {
        // The driver loses the sign of this, overflows on a negative TIME(2), and ends TIMESTAMP in 2038.
        (ColumnType::MYSQL_TYPE_INT24, _) => {
            let high =
                take(bytes, 3)?.iter().fold(0, |bits, &byte| bits >> 8 | u32::from(byte) << 24);
            Raw::Int(if is_unsigned { (high >> 8).into() } else { (high as i32 >> 8).into() })
        }
        (ColumnType::MYSQL_TYPE_TIME2, &[digits @ ..=6]) => {
            let fraction_bits = 8 * u32::from(digits.div_ceil(2));
            let biased = big_endian(take(bytes, 3 + fraction_bits as usize / 8)?);
            let signed = biased as i64 - (1 << (23 + fraction_bits));
            let whole = signed.abs() >> fraction_bits;
            let fraction = signed.abs() % (1 << fraction_bits);
            time_from_packed(signed.signum() * ((whole << 24) + fraction * micros_per_unit(digits)))
        }
        (ColumnType::MYSQL_TYPE_TIMESTAMP2, &[digits @ ..=6]) => {
            let seconds = big_endian(take(bytes, 4)?) as i64;
            let fraction = big_endian(take(bytes, digits.div_ceil(2).into())?) as i64;
            Raw::Int(seconds * 1_000_000 + fraction * micros_per_unit(digits))
        }
        _ => return bytes.parse((logged, sizes, is_unsigned, false)).map_err(unreadable),
    };
    Ok(BinlogValue::Value(raw))
}

/// A fraction of a second has a byte for every two digits.
fn micros_per_unit(digits: u8) -> i64 {
    100_i64.pow(3 - u32::from(digits.div_ceil(2)))
}

fn padded<const BYTES: usize>(bytes: &[u8]) -> [u8; BYTES] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

/// Converts a value from the log, unless `kind` cannot hold it.
fn logged_value(
    raw: &Raw,
    logged: ColumnType,
    kind: &Type,
    representation: &Representation,
) -> Option<Value> {
    let text = match (raw, representation) {
        // The first moment of 1970 stands for none.
        (&Raw::Int(micros), _) if logged == ColumnType::MYSQL_TYPE_TIMESTAMP2 => {
            let time = (micros != 0).then(|| Timestamp::from_nanos(micros * 1_000));
            return (*kind == Type::Timestamp).then(|| time.into());
        }
        (Raw::Bytes(bytes), Representation::Padded(length)) => {
            let mut bytes = bytes.clone();
            bytes.resize(bytes.len().max(*length), 0);
            return value_of(&Raw::Bytes(bytes), kind, representation);
        }
        (Raw::Int(0), Representation::Enum(..)) => String::new(),
        (Raw::Int(number), Representation::Enum(labels, _)) => {
            labels.get(usize::try_from(number - 1).ok()?)?.clone()
        }
        (Raw::Bytes(bits), Representation::Set(labels, _)) => {
            let members = labels.iter().enumerate().filter(|(index, _)| has_bit(bits, *index));
            members.map(|(_, label)| label.as_str()).collect::<Vec<_>>().join(",")
        }
        // The year 0000 is stored as zero years after 1900, which is itself no YEAR.
        (Raw::Bytes(year), Representation::Year) if year == b"1900" => "0".into(),
        (Raw::Bytes(bytes), Representation::Text(charset)) => charset.decode(bytes)?,
        (Raw::Bytes(bytes), Representation::Uuid) => {
            let hex = format!("{:032x}", u128::from_be_bytes(padded(bytes)));
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }
        (Raw::Bytes(bytes), Representation::Inet4) => {
            Ipv4Addr::from(padded::<4>(bytes)).to_string()
        }
        (Raw::Bytes(bytes), Representation::Inet6) => {
            Ipv6Addr::from(padded::<16>(bytes)).to_string()
        }
        _ => return value_of(raw, kind, representation),
    };
    match kind {
        Type::Text => Some(text.into()),
        Type::Binary => Some(Value::Binary(text.into())),
        _ => parse_value(&text, kind),
    }
}
