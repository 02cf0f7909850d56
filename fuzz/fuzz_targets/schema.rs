//! Rows of any schema: they come back from the journal as they went in, also after the table has
//! gained fields. Then the same blocks are damaged.
#![no_main]

use arbitrary::{Result, Unstructured};
use deltabus::{Config, Decimal, Field, Schema, TableOptions, Timestamp, Type, Value, WideDecimal};
use deltabus_fuzz::{Change, Expect, Origin, PARTITION, Scratch, Usage};

/// With three members to a struct, the declarations and rows then always fit the ring.
const MAX_DEPTH: usize = 3;
const MAX_BLOB_BYTES: u32 = 40;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = run(&mut Unstructured::new(bytes));
});

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let mut fields = members(input, 0)?;
    let first = input.int_in_range(1..=fields.len())?;
    for field in &mut fields[..first] {
        // Most types can be keys, and `Schema::new` knows which.
        if input.ratio(1, 3)? && Schema::new([field.clone().key()]).is_ok() {
            *field = field.clone().key();
        }
    }

    let scratch = Scratch::new(Config::default().memory_only().ring_bytes(128 << 10));
    let bus = scratch.bus();
    let mut writer = bus.writer(PARTITION).unwrap();
    // The key of each row, and the values that it was last given.
    let mut model: Vec<(Vec<Value>, Vec<Value>)> = Vec::new();
    for known in [&fields[..first], &fields] {
        let schema = Schema::new(known.to_vec());
        let options = TableOptions::default().capacity(1);
        let table = writer.dynamic_table("t", &schema.unwrap(), &options).unwrap();
        for (_, row) in &mut model {
            row.extend(known[row.len()..].iter().map(zero));
        }
        for _ in 0..input.int_in_range(0..=3)? {
            let row = values(input, known)?;
            writer.upsert(table, &row).unwrap();
            let keys = known.iter().zip(&row).filter(|(field, _)| field.is_key());
            let mut key: Vec<_> = keys.map(|(_, value)| value.clone()).collect();
            if key.is_empty() {
                let newest = writer.rows(table).iter().filter_map(|row| row.id()).max();
                key = writer.rows(table).iter().find(|row| row.id() == newest).unwrap().key();
            }
            model.retain(|(other, _)| *other != key);
            model.push((key, row));
        }
    }

    let mut replica = bus.replica(PARTITION).unwrap();
    replica.catch_up().unwrap();
    assert_eq!(replica.tables()[0].schema().fields(), fields);
    let table = replica.dynamic_table("t").unwrap();
    for rows in [writer.rows(table), replica.rows(table)] {
        assert_eq!(rows.len(), model.len());
        for (key, row) in &model {
            assert_eq!(rows.get(key).map(|found| found.values()).as_ref(), Some(row));
        }
    }

    let changes: Vec<Change> = input.arbitrary()?;
    if !changes.is_empty() {
        let forged = Scratch::forged(&Change::apply_all(&changes, &scratch.payloads()));
        let from = Origin::Beginning;
        Usage::Read(from).run(&forged, Expect::Forged);
        Usage::Replicate { from, viewed: false, selective: false }.run(&forged, Expect::Forged);
    }
    Ok(())
}

fn members(input: &mut Unstructured<'_>, depth: usize) -> Result<Vec<Field>> {
    let count = input.int_in_range(1..=if depth == 0 { 6 } else { 3 })?;
    (0..count).map(|index| field(input, &format!("f{index}"), depth)).collect()
}

fn field(input: &mut Unstructured<'_>, name: &str, depth: usize) -> Result<Field> {
    let kind = match input.int_in_range(0..=if depth < MAX_DEPTH { 15 } else { 12 })? {
        0 => Type::Bool,
        1 => Type::Int(1 << input.int_in_range(0..=3)?),
        2 => Type::UInt(1 << input.int_in_range(0..=3)?),
        3 => Type::Float(4 << input.int_in_range(0..=1)?),
        4 => Type::Decimal,
        5 => {
            let precision = input.int_in_range(1..=38)?;
            Type::WideDecimal { precision, scale: input.int_in_range(0..=precision)? }
        }
        6 => Type::Timestamp,
        7 => Type::Date,
        8 => Type::Enum((0..input.int_in_range(1..=4)?).map(|label| label.to_string()).collect()),
        9 => Type::FixedText(input.int_in_range(1..=12)?),
        10 => Type::Text,
        11 => Type::Binary,
        12 => Type::Numeric,
        13 => Type::FixedArray(field(input, "", depth + 1)?.into(), input.int_in_range(1..=3)?),
        14 => Type::Array(field(input, "", depth + 1)?.into()),
        _ => Type::Struct(members(input, depth + 1)?),
    };
    let can_be_limited = matches!(kind, Type::Text | Type::Binary);
    let mut field = Field::new(name, kind);
    if can_be_limited && input.arbitrary()? {
        field = field.limited_to(input.int_in_range(0..=MAX_BLOB_BYTES)?);
    }
    if input.arbitrary()? {
        field = field.padding();
    }
    Ok(if input.arbitrary()? { field.nullable() } else { field })
}

fn values<'a>(
    input: &mut Unstructured<'_>,
    fields: impl IntoIterator<Item = &'a Field>,
) -> Result<Vec<Value>> {
    fields.into_iter().map(|field| value(input, field)).collect()
}

/// What a row from before the field reads as. Input that has run out gives zeros too.
fn zero(field: &Field) -> Value {
    value(&mut Unstructured::new(&[]), field).unwrap()
}

fn value(input: &mut Unstructured<'_>, field: &Field) -> Result<Value> {
    if field.is_nullable() && !input.arbitrary()? {
        return Ok(Value::Null);
    }
    let max_bytes = field.max_length().unwrap_or(MAX_BLOB_BYTES) as usize;
    Ok(match field.kind() {
        Type::Bool => Value::Bool(input.arbitrary()?),
        Type::Int(bytes) => (input.arbitrary::<i64>()? >> (64 - 8 * bytes)).into(),
        Type::UInt(bytes) => (input.arbitrary::<u64>()? >> (64 - 8 * bytes)).into(),
        Type::Float(bytes) => {
            let float = if *bytes == 4 {
                input.arbitrary::<f32>()?.into()
            } else {
                input.arbitrary::<f64>()?
            };
            // The model compares values, and the table bits. Those differ for NaN and for -0.
            Value::Float(if float.is_nan() || float == 0.0 { 0.0 } else { float })
        }
        Type::Decimal => Decimal::new(input.arbitrary::<i64>()? >> 4, input.int_in_range(0..=15)?)
            .unwrap()
            .into(),
        &Type::WideDecimal { precision, scale } => {
            let units = input.arbitrary::<i128>()? % 10i128.pow(precision.into());
            WideDecimal::new(units, scale.into()).unwrap().into()
        }
        Type::Numeric => {
            let units = input.arbitrary::<i128>()? % 10i128.pow(38);
            WideDecimal::new(units, input.int_in_range(0..=WideDecimal::MAX_SCALE)?).unwrap().into()
        }
        Type::Timestamp => Timestamp::from_nanos(input.arbitrary()?).into(),
        Type::Date => Value::Date(input.arbitrary()?),
        Type::Enum(labels) => input.choose(labels)?.as_str().into(),
        Type::FixedText(bytes) => text(input, *bytes as usize)?.replace('\0', "").into(),
        Type::Text => text(input, max_bytes)?.into(),
        Type::Binary => Value::Binary(blob(input, max_bytes)?.into()),
        Type::FixedArray(element, len) => {
            Value::Array(values(input, (0..*len).map(|_| &**element))?)
        }
        Type::Array(element) => {
            let len = input.int_in_range(0..=3)?;
            Value::Array(values(input, (0..len).map(|_| &**element))?)
        }
        Type::Struct(members) => Value::Struct(values(input, members)?),
        other => unreachable!("`field` never makes {other}"),
    })
}

fn blob<'a>(input: &mut Unstructured<'a>, max_bytes: usize) -> Result<&'a [u8]> {
    let len = input.int_in_range(0..=max_bytes)?;
    input.bytes(len.min(input.len()))
}

fn text(input: &mut Unstructured<'_>, max_bytes: usize) -> Result<String> {
    Ok(blob(input, max_bytes)?.utf8_chunks().map(|chunk| chunk.valid()).collect())
}
