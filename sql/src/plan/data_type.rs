//! The types that SQL can name.

use deltabus::{Field, Type};
use deltabus_format::interval_type;
use sqlparser::ast::{
    ArrayElemTypeDef, BinaryLength, CharacterLength, DataType, ExactNumberInfo, Ident, StructField,
};

use super::{Planner, Read};
use crate::error::fail;
use crate::relation::{Relation, refit};
use crate::syntax::plain_name;
use crate::value::types::{check_size, nullable};
use crate::{Error, Result};

impl Planner<'_> {
    /// A field of this type, which may be null.
    pub(crate) fn field(&mut self, name: &str, data_type: &DataType) -> Result<Field> {
        use DataType as T;
        let kind = match data_type {
            T::Bool | T::Boolean => Type::Bool,
            T::TinyInt(None) => Type::Int(1),
            T::SmallInt(None) | T::Int2(None) => Type::Int(2),
            T::Int(None) | T::Integer(None) | T::Int4(None) | T::Int32 => Type::Int(4),
            T::BigInt(None) | T::Int8(None) | T::Int64 => Type::Int(8),
            T::TinyIntUnsigned(None) => Type::UInt(1),
            T::SmallIntUnsigned(None) => Type::UInt(2),
            T::IntUnsigned(None) | T::IntegerUnsigned(None) => Type::UInt(4),
            T::BigIntUnsigned(None) => Type::UInt(8),
            T::Real | T::Float4 | T::Float32 => Type::Float(4),
            T::Float(ExactNumberInfo::None)
            | T::Double(ExactNumberInfo::None)
            | T::DoublePrecision
            | T::Float8
            | T::Float64 => Type::Float(8),
            T::Decimal(digits) | T::Numeric(digits) | T::Dec(digits) => decimal(*digits)?,
            T::Interval { fields: None, precision: None } => interval_type(),
            T::Date => Type::Date,
            T::Timestamp(None | Some(..=9), _) | T::Datetime(None) => Type::Timestamp,
            T::Text | T::Varchar(None | Some(CharacterLength::Max)) | T::CharacterVarying(None) => {
                Type::Text
            }
            T::String(length) => return limited(name, Type::Text, *length),
            T::Varchar(Some(length))
            | T::CharacterVarying(Some(length))
            | T::Char(Some(length))
            | T::Character(Some(length))
                if let CharacterLength::IntegerLength { length, unit: None } = length =>
            {
                return limited(name, Type::Text, Some(*length));
            }
            T::Bytea | T::Blob(None) | T::Varbinary(None) => Type::Binary,
            T::Binary(length) | T::Bytes(length) => return limited(name, Type::Binary, *length),
            T::Varbinary(Some(BinaryLength::IntegerLength { length })) => {
                return limited(name, Type::Binary, Some(*length));
            }
            T::Array(
                ArrayElemTypeDef::AngleBracket(element)
                | ArrayElemTypeDef::SquareBracket(element, None),
            ) => Type::Array(self.nested_field("", element)?.into()),
            T::Struct(members, _) if !members.is_empty() => Type::Struct(
                members.iter().map(|member| self.member(member)).collect::<Result<_>>()?,
            ),
            T::Custom(type_name, modifiers) if modifiers.is_empty() => {
                Type::Struct(self.named_type(plain_name(type_name)?)?)
            }
            other => return Err(Error::unsupported(format!("the type {other}"))),
        };
        check_size(&kind).map(|()| nullable(name, kind))
    }

    #[recursive::recursive]
    fn nested_field(&mut self, name: &str, data_type: &DataType) -> Result<Field> {
        self.field(name, data_type)
    }

    fn member(&mut self, member: &StructField) -> Result<Field> {
        match member {
            StructField { field_name: Some(name), field_type, options: None } => {
                self.nested_field(&name.value, field_type)
            }
            _ => fail!("write each member of a struct as a name and a type, not as {member}"),
        }
    }

    fn named_type(&mut self, name: &Ident) -> Result<Vec<Field>> {
        let relation = self.get(name, true)?;
        let members = relation
            .fields
            .iter()
            .map(|field| refit(field, field.name(), field.is_nullable()))
            .collect();
        self.note_type(relation).map(|()| members)
    }

    pub(crate) fn note_type(&mut self, relation: Relation) -> Result<()> {
        self.note_read(Read { relation, is_virtual: false, is_delta: false })
    }
}

fn decimal(digits: ExactNumberInfo) -> Result<Type> {
    let (precision, scale) = match digits {
        ExactNumberInfo::None => return Ok(Type::Numeric),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    if !(1..=38).contains(&precision) || !(0..=precision as i64).contains(&scale) {
        fail!(
            "DECIMAL{digits} is not a type: it has 1 to 38 digits, and no more after the point than in all"
        );
    }
    Ok(Type::WideDecimal { precision: precision as u8, scale: scale as u8 })
}

fn limited(name: &str, kind: Type, length: Option<u64>) -> Result<Field> {
    match length.map(u32::try_from) {
        None => Ok(nullable(name, kind)),
        Some(Ok(length @ 1..)) => Ok(nullable(name, kind).limited_to(length)),
        Some(_) => fail!("a length must be from 1 to {}", u32::MAX),
    }
}
