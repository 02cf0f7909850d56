//! What Debezium writes for a value that the database's log leaves out as unchanged.
//!
//! It has a form for each type. They are recognised in the JSON, since most would not fit their column, or
//! would pass for a value.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use deltabus::{Field, Type, Value};
use deltabus_format::{Object, Reading};
use deltabus_sql::Result;
use md5::{Digest, Md5};
use serde_json::value::RawValue;

use crate::error::error;

/// The points that stand for a geometry and a geography, as well-known binary.
const POINTS: [&str; 2] = [
    "0101000020E6100000000000FC83D797C1000000FC83D797C1",
    "0101000020E61000000C21E7FDFF7F66401842CEFBFF7F5640",
];

pub(super) struct Placeholder {
    bytes: Vec<u8>,
    /// The JSON of each form that is always the same.
    forms: Vec<String>,
}

/// The UUID that Java makes from a name.
fn uuid_of(name: &[u8]) -> String {
    let mut bytes = Md5::digest(name);
    bytes[6] = bytes[6] & 0x0f | 0x30;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let hex = hex::encode(bytes);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

impl Placeholder {
    /// `option` is text, or `hex:` and bytes, as the connector's own option is.
    pub(super) fn new(option: &str) -> Result<Self> {
        let bytes = option.strip_prefix("hex:").map_or_else(|| Ok(option.into()), hex::decode);
        let bytes: Vec<u8> = bytes.ok().filter(|bytes| !bytes.is_empty()).ok_or_else(|| {
            error!("'unavailable.value.placeholder' is text, or hex: and bytes, and not '{option}'")
        })?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let hstore = serde_json::json!({ &text: text }).to_string();
        let strings = [
            hstore.clone(),
            STANDARD.encode(&bytes),
            URL_SAFE.encode(&bytes),
            hex::encode(&bytes),
            uuid_of(&bytes),
            text,
        ];
        let forms = strings.map(|form| serde_json::Value::from(form).to_string());
        Ok(Self { bytes, forms: forms.into_iter().chain([hstore]).collect() })
    }

    pub(super) fn is(&self, raw: &RawValue, reading: Reading<'_>) -> bool {
        let json = raw.get();
        let is_form = |json: &str| self.forms.iter().any(|form| form == json);
        match json.as_bytes()[0] {
            b'[' => match &serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default()[..] {
                [only] if is_form(only.get()) => true,
                all => all.len() == self.bytes.len() && self.is_byte_by_byte(raw, all, reading),
            },
            b'{' => is_form(json) || is_point(json),
            _ => is_form(json),
        }
    }

    /// An array of numbers, dates or times has an element for each byte.
    fn is_byte_by_byte(
        &self,
        raw: &RawValue,
        elements: &[&RawValue],
        reading: Reading<'_>,
    ) -> bool {
        let bytes = || self.bytes.iter().map(|byte| byte.cast_signed());
        let is_plain = |(element, byte): (&&RawValue, i8)| {
            element.get().trim_matches('"').parse() == Ok(f64::from(byte))
        };
        // Decimals may be packed, with any scale.
        let is_packed = |scale| {
            let element = Field::new("", Type::WideDecimal { precision: 38, scale });
            let Ok(Value::Array(values)) =
                reading.value(&Field::new("", Type::Array(element.into())), raw)
            else {
                return false;
            };
            values.iter().zip(bytes()).all(|(value, byte)| {
                matches!(value, Value::Decimal(number) if number.to_units(0) == Some(byte.into()))
            })
        };
        elements.iter().zip(bytes()).all(is_plain)
            || elements[0].get().starts_with(['"', '{']) && (0..=35).any(is_packed)
    }
}

fn is_point(json: &str) -> bool {
    let wkb = || {
        let object = Object::parse(json.as_bytes()).ok()?;
        STANDARD.decode(object.get("wkb")?.get().trim_matches('"')).ok()
    };
    json.contains("\"wkb\"") && wkb().is_some_and(|wkb| POINTS.contains(&&*hex::encode_upper(wkb)))
}
