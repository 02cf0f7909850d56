//! A schema as the journal carries it.

use deltabus_support::codec::{Decoder, Encoder};

use super::{Field, MAX_DEPTH, Schema, Type};

impl Schema {
    /// The schema as the journal stores it, for a program that must store one elsewhere.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Encoder::default();
        self.encode(&mut out);
        out.finish()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave, or gives `None` if the bytes are damaged.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Self::decode(&mut Decoder::new(bytes))
    }

    pub(crate) fn encode(&self, out: &mut Encoder) {
        encode_fields(self.fields(), out);
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        Self::new(input.list(|input| decode_field(input, 0))?).ok()
    }
}

fn encode_fields(fields: &[Field], out: &mut Encoder) {
    out.number(fields.len() as u64);
    fields.iter().for_each(|field| encode_field(field, out));
}

fn encode_field(field: &Field, out: &mut Encoder) {
    out.bytes(field.name.as_bytes()).number(field.nullable.into()).number(field.key.into());
    out.number(field.padding.into()).optional(field.max_length.map(u64::from));
    match &field.kind {
        Type::Bool => _ = out.number(1),
        Type::Int(bytes) => _ = out.number(2).number((*bytes).into()),
        Type::UInt(bytes) => _ = out.number(3).number((*bytes).into()),
        Type::Float(bytes) => _ = out.number(4).number((*bytes).into()),
        Type::Decimal => _ = out.number(5),
        Type::WideDecimal { precision, scale } => {
            out.number(6).number((*precision).into()).number((*scale).into());
        }
        Type::Timestamp => _ = out.number(7),
        Type::Date => _ = out.number(8),
        Type::Enum(labels) => {
            out.number(9).number(labels.len() as u64);
            labels.iter().for_each(|label| _ = out.bytes(label.as_bytes()));
        }
        Type::FixedText(bytes) => _ = out.number(10).number((*bytes).into()),
        Type::Text => _ = out.number(11),
        Type::Binary => _ = out.number(12),
        Type::FixedArray(element, len) => {
            encode_field(element, out.number(13).number((*len).into()));
        }
        Type::Array(element) => encode_field(element, out.number(14)),
        Type::Struct(members) => encode_fields(members, out.number(15)),
        Type::Numeric => _ = out.number(16),
    }
}

fn decode_field(input: &mut Decoder<'_>, depth: usize) -> Option<Field> {
    if depth > MAX_DEPTH {
        return None;
    }
    let name = input.text()?.to_owned();
    let nullable = input.flag()?;
    let key = input.flag()?;
    let padding = input.flag()?;
    let max_length = input.optional()?;
    let kind = match input.number::<u8>()? {
        1 => Type::Bool,
        2 => Type::Int(input.number()?),
        3 => Type::UInt(input.number()?),
        4 => Type::Float(input.number()?),
        5 => Type::Decimal,
        6 => Type::WideDecimal { precision: input.number()?, scale: input.number()? },
        7 => Type::Timestamp,
        8 => Type::Date,
        9 => Type::Enum(input.list(|input| input.text().map(String::from))?),
        10 => Type::FixedText(input.number()?),
        11 => Type::Text,
        12 => Type::Binary,
        13 => {
            let len = input.number()?;
            Type::FixedArray(decode_field(input, depth + 1)?.into(), len)
        }
        14 => Type::Array(decode_field(input, depth + 1)?.into()),
        15 => Type::Struct(input.list(|input| decode_field(input, depth + 1))?),
        16 => Type::Numeric,
        _ => return None,
    };
    Some(Field { name, kind, nullable, key, padding, max_length })
}
