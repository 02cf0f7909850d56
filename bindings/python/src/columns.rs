//! The columns of a table, as Python spells them.

use deltabus::{Field, Type};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyMapping};

/// Deeper than any schema may be, so that a list which holds itself is an error.
const MAX_DEPTH: usize = 32;

/// Reads a mapping of names to types.
pub(crate) fn fields_of(columns: &Bound<'_, PyAny>, depth: usize) -> PyResult<Vec<Field>> {
    let field = |item: Bound<'_, PyAny>| {
        item.extract::<(String, Bound<'_, PyAny>)>()
            .and_then(|(name, kind)| field_of(&name, &kind, depth))
    };
    columns.cast::<PyMapping>()?.items()?.into_iter().map(field).collect()
}

/// A type is a name such as `int64`, with `?` after it if it may be null; a list of one type; or a mapping.
fn field_of(name: &str, kind: &Bound<'_, PyAny>, depth: usize) -> PyResult<Field> {
    let unknown = || {
        PyValueError::new_err(format!(
            "column {name}: {kind:?} is no type; write one such as 'int64', 'decimal', 'text?' or ['float64']"
        ))
    };
    if depth > MAX_DEPTH {
        return Err(PyValueError::new_err("the types nest too deep"));
    } else if let Ok(list) = kind.cast::<PyList>() {
        let element = list.get_item(0).ok().filter(|_| list.len() == 1).ok_or_else(unknown)?;
        return Ok(Field::new(name, Type::Array(field_of("", &element, depth + 1)?.into())));
    } else if kind.cast::<PyMapping>().is_ok() {
        return Ok(Field::new(name, Type::Struct(fields_of(kind, depth + 1)?)));
    }
    let text = kind.extract::<String>().map_err(|_| unknown())?.replace(' ', "");
    let field = Field::new(name, named(text.trim_end_matches('?')).ok_or_else(unknown)?);
    Ok(if text.ends_with('?') { field.nullable() } else { field })
}

fn named(text: &str) -> Option<Type> {
    let bytes = |bits: &str| {
        ["8", "16", "32", "64"].iter().position(|known| *known == bits).map(|power| 1 << power)
    };
    let argument = |name: &str| text.strip_prefix(name)?.strip_prefix('(')?.strip_suffix(')');
    Some(match text {
        "bool" => Type::Bool,
        "float32" => Type::Float(4),
        "float64" => Type::Float(8),
        "decimal" => Type::Decimal,
        "numeric" => Type::Numeric,
        "timestamp" => Type::Timestamp,
        "date" => Type::Date,
        "text" => Type::Text,
        "binary" => Type::Binary,
        _ if let Some(bits) = text.strip_prefix("int") => Type::Int(bytes(bits)?),
        _ if let Some(bits) = text.strip_prefix("uint") => Type::UInt(bytes(bits)?),
        _ if let Some(width) = argument("text") => Type::FixedText(width.parse().ok()?),
        _ => {
            let (precision, scale) = argument("decimal")?.split_once(',')?;
            Type::WideDecimal { precision: precision.parse().ok()?, scale: scale.parse().ok()? }
        }
    })
}
