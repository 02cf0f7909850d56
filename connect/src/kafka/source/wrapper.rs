//! Kafka Connect's wrapper: `{"schema": ..., "payload": ...}`.

use deltabus_format::Object;
use serde_json::Value as Json;
use serde_json::value::RawValue;

pub(super) enum Payload<'a> {
    Null,
    Object(Object<'a>),
    Other(&'a RawValue),
}

impl<'a> Payload<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        Object::parse(bytes).map(Self::Object).or_else(|cause| {
            match serde_json::from_slice::<&RawValue>(bytes) {
                Ok(raw) if raw.get() == "null" => Ok(Self::Null),
                Ok(raw) if !raw.get().starts_with('{') => Ok(Self::Other(raw)),
                _ => Err(cause),
            }
        })
    }

    /// The object, or none for null.
    pub(super) fn object(self) -> Result<Option<Object<'a>>, String> {
        match self {
            Self::Null => Ok(None),
            Self::Object(object) => Ok(Some(object)),
            Self::Other(raw) => Object::parse(raw.get().as_bytes()).map(Some),
        }
    }
}

/// Takes off the wrapper where there is one.
#[derive(Default)]
pub(super) struct Unwrapper {
    /// Whether `payload` is a column, so that what looks like a wrapper is a row.
    keeps_wrapper: bool,
    /// The last schema, and its text. It comes with every record, and seldom changes.
    schema: Json,
    text: String,
}

impl Unwrapper {
    pub(super) fn for_columns<'a>(mut names: impl Iterator<Item = &'a str>) -> Self {
        let keeps_wrapper = names.any(|name| name.eq_ignore_ascii_case("payload"));
        Self { keeps_wrapper, ..Self::default() }
    }

    /// The payload, and its schema or null.
    pub(super) fn open<'a>(
        &mut self,
        bytes: Option<&'a [u8]>,
    ) -> Result<(Payload<'a>, &Json), String> {
        let is_wrapper = |object: &Object<'_>| {
            let has = |wanted| object.names().any(|name| name == wanted);
            !self.keeps_wrapper && object.names().count() == 2 && has("schema") && has("payload")
        };
        let parse = |bytes: Option<&'a [u8]>| bytes.map_or(Ok(Payload::Null), Payload::parse);
        let wrapper = match parse(bytes)? {
            Payload::Object(object) if is_wrapper(&object) => object,
            bare => return Ok((bare, &Json::Null)),
        };
        let text = wrapper.get("schema").map_or("null", RawValue::get);
        if text != self.text {
            self.schema = serde_json::from_str(text).map_err(|cause| format!("schema: {cause}"))?;
            text.clone_into(&mut self.text);
        }
        Ok((parse(wrapper.get("payload").map(|raw| raw.get().as_bytes()))?, &self.schema))
    }
}
