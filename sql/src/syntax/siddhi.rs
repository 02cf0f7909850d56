//! Siddhi's `@source(type = 'cdc', ...) define stream`, as a source and a stream that is made from it.

use sqlparser::ast::Ident;
use sqlparser::tokenizer::{Location, Token};

use super::parse::Grammar;
use super::tokens::parser_error;
use super::{Attribute, Command, CreateConnector, DefineStream, IfTaken, Kind, Origin, Property};
use crate::error::fail;
use crate::{Error, Result};

/// Each of Siddhi's types, and SQL's name for it.
const TYPES: [(&str, &str); 6] = [
    ("string", "STRING"),
    ("int", "INT"),
    ("long", "BIGINT"),
    ("float", "REAL"),
    ("double", "DOUBLE"),
    ("bool", "BOOLEAN"),
];

/// `@name(key = 'value', ..., @inner(...), ...)`. A value without a key has an empty one.
struct Annotation {
    name: String,
    at: Location,
    elements: Vec<Property>,
    inner: Vec<Annotation>,
}

impl Annotation {
    fn get(&self, key: &str) -> Option<&str> {
        self.elements.iter().find(|element| element.key == key).map(|element| &*element.value)
    }

    fn has(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|own| own.eq_ignore_ascii_case(value))
    }
}

impl Grammar {
    /// The statement, if it starts with an annotation.
    pub(super) fn siddhi(&mut self) -> Result<Option<Command>> {
        if !self.parser.consume_token(&Token::AtSign) {
            return Ok(None);
        }
        let source = self.annotation()?;
        if source.name != "source" || !source.has("type", "cdc") {
            let what = "an annotation other than @source(type = 'cdc', ...)";
            return Err(Error::unsupported(what).at(source.at));
        }
        self.expect("DEFINE STREAM")?;
        let name = self.name()?;
        self.expect_token(&Token::LParen)?;
        let declared = self.list(|grammar| {
            let name = grammar.parser.parse_identifier().map_err(parser_error)?;
            match TYPES.into_iter().find(|(own, _)| grammar.take(own)) {
                Some((_, sql_type)) => Ok((name, sql_type)),
                None => grammar.expected("string, int, long, float, double or bool"),
            }
        })?;
        self.expect_token(&Token::RParen)?;
        define(name, declared, &source).map(|define| Some(Command::DefineStream(define.into())))
    }

    /// What follows an `@`.
    fn annotation(&mut self) -> Result<Annotation> {
        let at = self.location();
        let name = self.atom()?.to_lowercase();
        let mut annotation = Annotation { name, at, elements: Vec::new(), inner: Vec::new() };
        if !self.parser.consume_token(&Token::LParen) {
            return Ok(annotation);
        }
        while !self.parser.consume_token(&Token::RParen) {
            if self.parser.consume_token(&Token::AtSign) {
                annotation.inner.push(self.annotation()?);
            } else if matches!(self.parser.peek_nth_token_ref(1).token, Token::Eq | Token::Period) {
                annotation.elements.push(self.property()?);
            } else {
                let at = self.location();
                annotation.elements.push(Property { key: String::new(), value: self.atom()?, at });
            }
            let _ = self.parser.consume_token(&Token::Comma);
        }
        Ok(annotation)
    }
}

/// The elements of `@attributes`, which may be in `@map` or beside it.
fn mapping(source: &Annotation) -> Result<Vec<&Property>> {
    let mut elements = Vec::new();
    let maps = source.inner.iter().filter(|inner| inner.name == "map");
    for inner in source.inner.iter().chain(maps.flat_map(|map| &map.inner)) {
        match inner.name.as_str() {
            "attributes" => elements.extend(&inner.elements),
            "map" if inner.has("type", "keyvalue") && inner.elements.len() == 1 => {}
            "map" => fail!(at inner.at, "a cdc source takes only @map(type = 'keyvalue')"),
            other => return Err(Error::unsupported(format!("@{other}")).at(inner.at)),
        }
    }
    Ok(elements)
}

/// The options of the source. Only the name of a password's variable is among them.
fn options(source: &Annotation) -> Result<Vec<Property>> {
    // The connector refuses these with its advice, which is of more use than that on a password.
    let is_out_of_reach = source.get("url").is_some_and(|url| {
        ["jdbc:oracle:", "jdbc:sqlserver:"]
            .iter()
            .any(|start| url.to_lowercase().starts_with(start))
    });
    let mut options = Vec::new();
    for option in &source.elements {
        let Property { key, value, at } = option;
        let variable = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        match (key.as_str(), variable) {
            ("", _) => fail!(at * at, "each option of @source is written key = 'value'"),
            ("password", Some(name)) => {
                options.push(Property { key: "password.env".into(), value: name.into(), at: *at });
            }
            ("password", None) if value.is_empty() || is_out_of_reach => {}
            ("password", None) => fail!(
                at * at,
                "'password' holds a literal password, which would be journaled; write '${{NAME}}', and set that variable in the environment"
            ),
            _ if value.contains("${") => {
                fail!(at * at, "only 'password' can come from the environment; write '{key}' out")
            }
            _ => options.push(option.clone()),
        }
    }
    Ok(options)
}

fn define(
    name: Ident,
    declared: Vec<(Ident, &'static str)>,
    source: &Annotation,
) -> Result<DefineStream> {
    let is_polling = source.has("mode", "polling");
    let mapping = mapping(source)?;
    let is_by_place = mapping.iter().any(|element| element.key.is_empty());
    if is_by_place
        && (mapping.len() != declared.len()
            || mapping.iter().any(|element| !element.key.is_empty()))
    {
        fail!(at mapping[0].at, "@attributes must name each attribute that it maps, or else list one key for each");
    }
    let is_for = |element: &Property, name: &Ident| element.key == name.value.to_lowercase();
    let is_stray = |element: &&&Property| {
        !is_by_place && !declared.iter().any(|(name, _)| is_for(element, name))
    };
    let strays = mapping.iter().filter(is_stray).map(|element| element.key.clone()).collect();

    // Only the columns that the stream has are captured. A poll needs its table's key too, and so takes all.
    let mut selection = Vec::<(String, String)>::new();
    let mut attributes = Vec::new();
    for (index, (name, sql_type)) in declared.into_iter().enumerate() {
        let element = if is_by_place {
            mapping.get(index)
        } else {
            mapping.iter().find(|element| is_for(element, &name))
        };
        let key = element.map_or(&name.value, |element| &element.value);
        let mut captured = |column: &str| {
            let known = selection.iter().position(|(own, _)| own.eq_ignore_ascii_case(column));
            let index = known.unwrap_or(selection.len());
            // The source has a column of its own by this name.
            let suffix = if column.eq_ignore_ascii_case("operation") { "_" } else { "" };
            selection.extend(known.is_none().then(|| (column.into(), format!("{column}{suffix}"))));
            selection[index].1.clone()
        };
        let origin = match (key.strip_prefix("trp:"), key.strip_prefix("before_")) {
            (Some("operation"), _) => Origin::Operation,
            (Some(_), _) => return Err(Error::unsupported(key).at(name.span.start)),
            _ if is_polling => Origin::Polled(key.clone()),
            (_, Some(column)) => Origin::Logged(format!("before_{}", captured(column))),
            _ => Origin::Logged(captured(key)),
        };
        attributes.push(Attribute { name, sql_type, origin });
    }

    let mut properties = options(source)?;
    let property = |key: &str, value| Property { key: key.into(), value, at: source.at };
    properties.push(property("comment", DefineStream::source_comment(&name.value)));
    properties.extend((!is_polling).then(|| property("event.stream", "true".into())));
    let source = CreateConnector {
        kind: Kind::Source,
        name: Ident { value: DefineStream::source_name(&name.value), ..name.clone() },
        if_taken: IfTaken::Fail,
        table: None,
        tables: Vec::new(),
        selection,
        columns: Vec::new(),
        constraints: Vec::new(),
        properties,
    };
    Ok(DefineStream { name, attributes, is_polling, strays, source })
}
