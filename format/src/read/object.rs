//! A JSON object, and the members that stand for fields.

use std::borrow::Cow;
use std::fmt;

use deltabus::Field;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::token::{Result, Token, excerpt, parse};

/// A JSON object whose members are still text.
#[derive(Debug)]
pub struct Object<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

/// A map would keep only one of two members of the same name.
struct Members<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(input: D) -> std::result::Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> std::result::Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

fn is_same_in_any_case(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        a.eq_ignore_ascii_case(b)
    } else {
        a.to_lowercase() == b.to_lowercase()
    }
}

impl<'a> Object<'a> {
    /// Reads UTF-8, after a byte order mark if there is one.
    ///
    /// # Errors
    /// A message, if the bytes are not UTF-8 or not a JSON object.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let text = str::from_utf8(bytes).map_err(|cause| format!("it is not UTF-8: {cause}"))?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        if !text.trim_start().starts_with('{') {
            return Err(format!("{} is not a JSON object", excerpt(parse(text)?)));
        }
        let member = |(name, value): (&'a RawValue, _)| match Token::of(name)? {
            Token::Text(name) => Ok((name, value)),
            _ => Err(format!("{name} is not a name")),
        };
        parse::<Members<'_>>(text)?.0.into_iter().map(member).collect::<Result<_>>().map(Self)
    }

    /// The names of the object's members.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }

    /// The member of exactly this name, unless it is null.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        let member = self.0.iter().find(|(own, _)| own == name);
        member.map(|&(_, raw)| raw).filter(|raw| raw.get() != "null")
    }

    /// The name and the value of the member for `field`. An exact name is preferred to one in another letter
    /// case, and the exact name of another of `fields` never counts.
    ///
    /// # Errors
    /// A message, if two members match equally well.
    pub fn find(&self, field: &Field, fields: &[Field]) -> Result<Option<(&str, &'a RawValue)>> {
        let only = |is_wanted: &dyn Fn(&str) -> bool| {
            let mut found = self.0.iter().filter(|(name, _)| is_wanted(name));
            match (found.next(), found.next()) {
                (Some((a, _)), Some((b, _))) => {
                    Err(format!("both {a:?} and {b:?} stand for {}", field.name()))
                }
                (member, _) => Ok(member.map(|(name, raw)| (&**name, *raw))),
            }
        };
        match only(&|name| name == field.name())? {
            None => only(&|name| {
                is_same_in_any_case(name, field.name())
                    && fields.iter().all(|other| other.name() != name)
            }),
            exact => Ok(exact),
        }
    }
}
