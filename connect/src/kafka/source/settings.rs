//! A source's options.

use deltabus::Field;
use deltabus_format::Spelling;
use deltabus_sql::{ConnectorConfig, ConnectorKind, Result};

use super::Source;
use super::debezium::Debezium;
use super::decoder::Decoder;
use super::external::External;
use super::placeholder::Placeholder;
use super::repeats::Repeats;
use super::rows::Rows;
use crate::error::{error, fail};
use crate::kafka::access::ClientSettings;
use crate::kafka::format::Format;
use crate::kafka::key::Key;
use crate::kafka::topic::Topic;
use crate::options::Options;
use crate::options::UNAVAILABLE;

const TIME_UNIT: &str = "timestamp.unit";

/// Whether the option is the second of its two values. The first is the default.
fn is_second(options: &mut Options, key: &str, values: [&str; 2]) -> Result<bool> {
    let what = format!("'{}'", values.join("' or '"));
    let value = options.parsed(key, &what, |value: &String| values.contains(&value.as_str()))?;
    Ok(value.is_some_and(|value| value == values[1]))
}

fn topics(options: &mut Options) -> Result<Vec<Topic>> {
    let list = options.take("topics").ok_or_else(|| error!("an external table needs 'topics'"))?;
    let mut names: Vec<_> = list.split(',').map(str::trim).collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter().map(Topic::named).collect()
}

fn spelling(options: &mut Options) -> Result<Spelling> {
    let mut spelling = Spelling::default();
    spelling.decimals =
        options.parsed("decimal.handling.mode", "'precise', 'string' or 'double'", |_| true)?;
    let modes = "'bytes', 'base64', 'base64-url-safe' or 'hex'";
    spelling.binary = options.parsed("binary.handling.mode", modes, |_| true)?;
    let units = "'seconds', 'milliseconds', 'microseconds' or 'nanoseconds'";
    spelling.time_unit = options.parsed(TIME_UNIT, units, |_| true)?;
    let names = options.0.keys().filter_map(|key| key.strip_prefix(TIME_UNIT)?.strip_prefix('.'));
    for name in names.map(String::from).collect::<Vec<_>>() {
        let unit = options.parsed(&format!("{TIME_UNIT}.{name}"), units, |_| true)?;
        spelling.time_units.extend(unit.map(|unit| (name, unit)));
    }
    Ok(spelling)
}

/// Whether a column has this name, or a member of one at any depth.
fn has_name(fields: &[Field], name: &str) -> bool {
    use deltabus::Type::{Array, FixedArray, Struct};
    fields.iter().any(|field| match field.kind() {
        Struct(members) => has_name(members, name),
        Array(element) | FixedArray(element, _) if has_name(&[(**element).clone()], name) => true,
        _ => field.name().to_lowercase() == name,
    })
}

/// The decoder, and whether the relation is an event stream.
fn typed(config: &ConnectorConfig, options: &mut Options) -> Result<(Decoder, bool)> {
    let fields = config.fields();
    if fields.is_empty() {
        fail!("a Kafka source needs its columns, each with its type");
    }
    let format = Format::take(options)?.unwrap_or(Format::Json);
    // `CREATE SOURCE` does not say which it makes. Nothing could change or delete such rows.
    let is_stream = config.is_stream()
        || config.kind() == ConnectorKind::Source
            && format == Format::Json
            && !fields.iter().any(Field::is_key);
    let key = Key::take(options, fields, is_stream)?;
    let spelling = spelling(options)?;
    if let Some(name) = spelling.time_units.keys().find(|name| !has_name(fields, name)) {
        fail!("'{TIME_UNIT}.{name}' names no column");
    }
    let rows = Rows::new(fields, &key, spelling, is_stream);
    let decoder = match format {
        Format::Json => Decoder::json(rows),
        Format::Debezium => {
            let placeholder = options.take("unavailable.value.placeholder");
            Decoder::Debezium(Debezium::new(
                rows,
                Placeholder::new(placeholder.as_deref().unwrap_or(UNAVAILABLE))?,
            ))
        }
    };
    Ok((decoder, is_stream))
}

impl Source {
    pub(crate) fn of(config: &ConnectorConfig) -> Result<Self> {
        let mut options = Options(config.options());
        let access = ClientSettings::take(&mut options)?;
        let (topics, fields, (decoder, is_stream), what) = if config.kind()
            == ConnectorKind::ExternalTable
        {
            let external = External::of(config.fields())?;
            let fields = external.fields();
            let decoder = Decoder::External(external);
            (topics(&mut options)?, fields, (decoder, true), "an external table on Kafka")
        } else {
            let topic = Topic::take(&mut options, config.relation())?;
            (vec![topic], config.fields().into(), typed(config, &mut options)?, "this Kafka source")
        };
        let minds_repeats = matches!(decoder, Decoder::Debezium(_))
            && !is_second(&mut options, "repeated.events", ["bad", "take"])?
            && (is_stream || !fields.iter().any(Field::is_key));
        let source = Self {
            access,
            topics,
            group: options.take("group.id"),
            starts_at_end: is_second(&mut options, "starting.position", ["earliest", "latest"])?,
            sets_aside: is_second(&mut options, "bad.records", ["stop", "set_aside"])?,
            needs_ids: !is_second(&mut options, "topic.ids", ["required", "optional"])?,
            fields,
            is_stream,
            decoder,
            repeats: minds_repeats.then(Repeats::default),
        };
        options.finish(what).map(|()| source)
    }
}
