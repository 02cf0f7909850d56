//! MySQL's JSON as text. The log has it as a tree, so both that and a query's text are written out one way:
//! without spaces, with members in order, and with every digit of a decimal.

use std::collections::BTreeMap;

use mysql::binlog::jsonb::{JsonContainer, JsonDom, JsonNumber, JsonScalar};
use serde_json::Value as Json;
use serde_json::value::RawValue;

fn array(elements: impl Iterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(elements).join(","))
}

fn object(members: impl Iterator<Item = (String, String)>) -> String {
    let members = members.map(|(name, value)| format!("{}:{value}", Json::from(name)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

/// A query's text does not tell a decimal from a float, so one is written as a float only if that is exact.
fn number(text: &str) -> String {
    let digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    let float = text.parse::<f64>().ok().filter(|_| text.contains(['.', 'e', 'E']));
    let float = float.map(|float| Json::from(float).to_string());
    float
        .filter(|float| text.contains(['e', 'E']) || digits(float) == digits(text))
        .unwrap_or_else(|| text.into())
}

pub(super) fn of_tree(tree: JsonDom) -> String {
    match tree {
        JsonDom::Container(JsonContainer::Array(elements)) => {
            array(elements.into_iter().map(of_tree))
        }
        JsonDom::Container(JsonContainer::Object(members)) => {
            object(members.into_iter().map(|(name, member)| (name, of_tree(member))))
        }
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(decimal))) => {
            number(&decimal.to_string())
        }
        JsonDom::Scalar(scalar) => Json::from(scalar).to_string(),
    }
}

pub(super) fn of_text(text: &str) -> Option<String> {
    Some(match text.as_bytes().first()? {
        b'[' => {
            let elements: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            let elements: Option<Vec<_>> = elements.iter().map(|raw| of_text(raw.get())).collect();
            array(elements?.into_iter())
        }
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let members = members.into_iter().map(|(name, raw)| Some((name, of_text(raw.get())?)));
            object(members.collect::<Option<Vec<_>>>()?.into_iter())
        }
        b'-' | b'0'..=b'9' => number(text),
        _ => serde_json::from_str::<Json>(text).ok()?.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_keeps_every_digit() {
        let text = r#"{"bb": [12345678901234567.891, 1.50, 1e300], "c": 100000000000000000000001, "a": "\u00e9"}"#;
        let expected =
            r#"{"a":"é","bb":[12345678901234567.891,1.5,FLOAT],"c":100000000000000000000001}"#;
        assert_eq!(
            of_text(text).unwrap(),
            expected.replace("FLOAT", &Json::from(1e300).to_string())
        );
    }
}
