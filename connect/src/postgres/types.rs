//! PostgreSQL's types and values as the bus's.

use deltabus::{Field, Type, Value};

use crate::capture::parse_value;

/// The ids of a built-in type and of its arrays.
const ARRAYS: [(u32, u32); 15] = [
    (16, 1000),
    (17, 1001),
    (20, 1016),
    (21, 1005),
    (23, 1007),
    (25, 1009),
    (26, 1028),
    (700, 1021),
    (701, 1022),
    (1043, 1015),
    (1082, 1182),
    (1114, 1115),
    (1184, 1185),
    (1700, 1231),
    (2950, 2951),
];

/// Any type that the bus lacks is its text.
pub(super) fn kind_of(id: u32, modifier: i32) -> Type {
    match id {
        16 => Type::Bool,
        17 => Type::Binary,
        20 => Type::Int(8),
        21 => Type::Int(2),
        23 => Type::Int(4),
        26 => Type::UInt(4),
        700 => Type::Float(4),
        701 => Type::Float(8),
        1082 => Type::Date,
        1114 | 1184 => Type::Timestamp,
        1700 => match ((modifier - 4) >> 16, (modifier - 4) & 0xffff) {
            (precision @ 1..=38, scale) if scale <= precision => {
                Type::WideDecimal { precision: precision as u8, scale: scale as u8 }
            }
            (39.., _) => Type::Text,
            _ => Type::Numeric,
        },
        _ => match ARRAYS.iter().find(|(_, array)| *array == id) {
            Some(&(element, _)) => {
                Type::Array(Field::new("", kind_of(element, modifier)).nullable().into())
            }
            None => Type::Text,
        },
    }
}

/// Parses a value, unless `kind` cannot hold it.
pub(super) fn value_of(text: &str, kind: &Type) -> Option<Value> {
    match kind {
        Type::Binary => hex::decode(text.strip_prefix("\\x")?).ok().map(Value::Binary),
        Type::Array(element) => {
            let elements = elements(text)?
                .into_iter()
                .map(|text| text.map_or(Some(Value::Null), |text| value_of(&text, element.kind())));
            elements.collect::<Option<_>>().map(Value::Array)
        }
        _ => parse_value(text, kind),
    }
}

/// The elements of an array that has one dimension and starts at 1.
fn elements(text: &str) -> Option<Vec<Option<String>>> {
    let mut chars = text.strip_prefix('{')?.strip_suffix('}')?.chars().peekable();
    let mut all = Vec::new();
    while let Some(first) = chars.next() {
        let mut element = String::new();
        match first {
            '{' => return None,
            '"' => {
                while let c = chars.next()?
                    && c != '"'
                {
                    element.push(if c == '\\' { chars.next()? } else { c });
                }
            }
            _ => element.extend(
                [first].into_iter().chain(std::iter::from_fn(|| chars.next_if(|&c| c != ','))),
            ),
        }
        all.push((first == '"' || element != "NULL").then_some(element));
        chars.next();
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arrays_elements_may_be_quoted_or_null() {
        let expected = [Some("a"), None, Some("NULL"), Some(""), Some("b,\"}\\")]
            .map(|text| text.map(String::from));
        assert_eq!(elements(r#"{a,NULL,"NULL","","b,\"}\\"}"#).unwrap(), expected);
        assert_eq!(elements("{}").unwrap(), []);
        assert_eq!([elements("{{1},{2}}"), elements("[0:1]={1,2}")], [None, None]);
    }
}
