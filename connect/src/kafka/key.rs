//! Which columns the key of a record has, and in what form.

use deltabus::{Field, Type, Value};
use deltabus_sql::Result;

use crate::error::{error, fail};
use crate::options::Options;

/// Members of a key that are no columns: the row's id in a table without a key, and a shard's partition.
pub(super) const ROW_ID: &str = "__row_id";
pub(super) const SHARD: &str = "__shard";
/// The member that makes a key a truncate's. It lists the members that the rows' keys have.
pub(super) const TRUNCATE: &str = "__truncate";
/// The header that says whose a tombstone is, and so how its key is spelled.
pub(super) const CONNECTOR_HEADER: &str = "__connector";

pub(super) struct Key {
    /// In the table's order, unless an option has given another.
    pub(super) columns: Vec<String>,
    /// Whether it is one value as Kafka's own serializers write it, and not JSON.
    pub(super) is_primitive: bool,
}

/// The names in `STRUCT<name TYPE, ...>`, if it is that.
fn members_of(kind: &str) -> Option<Vec<String>> {
    let (word, rest) = kind.trim().split_once('<')?;
    let members = rest.strip_suffix('>').filter(|_| word.trim().eq_ignore_ascii_case("struct"))?;
    let mut depth = 0;
    let members = members.split(|c| {
        depth += i32::from("<(".contains(c)) - i32::from(">)".contains(c));
        c == ',' && depth == 0
    });
    let name = |member: &str| match member.trim().strip_prefix(['"', '`']) {
        Some(quoted) => quoted.split(['"', '`']).next().map(String::from),
        None => member.trim().split([' ', ':']).next().map(String::from),
    };
    members.map(name).collect()
}

impl Key {
    pub(super) fn take(options: &mut Options, fields: &[Field], is_stream: bool) -> Result<Self> {
        let is_format = |name: &String| ["json", "primitive"].contains(&name.as_str());
        let format = options.parsed("key.format", "'json' or 'primitive'", is_format)?;
        let is_primitive = format.is_some_and(|name| name == "primitive");
        let members = options.take("key.type").and_then(|kind| members_of(&kind));
        let listed = options.take("key.columns");
        let listed = listed.map(|list| list.split(',').map(|name| name.trim().into()).collect());

        let column = |name: &String| {
            let exact = fields.iter().find(|field| field.name() == name);
            exact
                .or_else(|| fields.iter().find(|field| field.name().eq_ignore_ascii_case(name)))
                .ok_or_else(|| error!("the key has {name}, and there is no such column"))
        };
        let own: Vec<_> = fields.iter().filter(|field| field.is_key()).collect();
        let mut columns = (!is_stream).then_some(own);
        for (option, names) in [("key.columns", listed), ("key.type", members)] {
            let Some(names) = names else { continue };
            let named = names.iter().map(column).collect::<Result<Vec<_>>>()?;
            // Records with another key than their rows' would be compacted wrongly.
            let differs = |known: &Vec<&Field>| {
                known.len() != named.len() || known.iter().any(|field| !named.contains(field))
            };
            if columns.as_ref().is_some_and(differs) {
                let known = if is_stream { "'key.columns'" } else { "the PRIMARY KEY" };
                fail!("'{option}' must name the same columns as {known}");
            }
            columns = Some(named);
        }

        let columns = columns.unwrap_or_default();
        let is_plain =
            |kind: &Type| matches!(kind, Type::Text | Type::Binary | Type::Int(2 | 4 | 8));
        if is_primitive && !matches!(columns[..], [only] if is_plain(only.kind())) {
            fail!("a primitive key is one column: text, binary, SMALLINT, INTEGER or BIGINT");
        }
        Ok(Self {
            columns: columns.iter().map(|field| field.name().into()).collect(),
            is_primitive,
        })
    }

    /// Where its columns are among `fields`.
    pub(super) fn indexes(&self, fields: &[Field]) -> Vec<usize> {
        let index = |name: &String| fields.iter().position(|field| field.name() == name);
        self.columns.iter().filter_map(index).collect()
    }
}

/// Null appends nothing.
pub(super) fn write_primitive(out: &mut Vec<u8>, kind: &Type, value: &Value) {
    match (kind, value) {
        (&Type::Int(bytes), Value::Int(whole)) => {
            out.extend_from_slice(&whole.to_be_bytes()[size_of::<i128>() - usize::from(bytes)..]);
        }
        (_, Value::Text(text)) => out.extend_from_slice(text.as_bytes()),
        (_, Value::Binary(bytes)) => out.extend_from_slice(bytes),
        _ => {}
    }
}

pub(super) fn read_primitive(field: &Field, bytes: &[u8]) -> Result<Value, String> {
    let (value, length) = match (field.kind(), bytes) {
        (&Type::Int(size), [first, rest @ ..]) if bytes.len() == usize::from(size) => {
            let extend = |whole: i128, &byte: &u8| whole << 8 | i128::from(byte);
            (Value::Int(rest.iter().fold(first.cast_signed().into(), extend)), 0)
        }
        (Type::Int(size), _) => return Err(format!("it has {} bytes, not {size}", bytes.len())),
        (Type::Text, _) => {
            let text =
                str::from_utf8(bytes).map_err(|cause| format!("it is not UTF-8: {cause}"))?;
            (text.into(), field.max_length().map_or(0, |_| text.chars().count()))
        }
        _ => (Value::Binary(bytes.into()), bytes.len()),
    };
    match field.max_length() {
        Some(limit) if length > limit as usize => {
            Err(format!("a length of {length} is over its limit of {limit}"))
        }
        _ => Ok(value),
    }
}
