//! Values to JSON and back.

use deltabus::{Bus, Field, Schema, TableOptions, Timestamp, Type, Value, WideDecimal};
use deltabus_format::{Dialect, Object, Reading, RowWriter, Spelling, row_to_json, value_to_text};
use proptest::collection::vec;
use proptest::prelude::*;

fn decimals(digits: u32, scale: impl Strategy<Value = u32>) -> impl Strategy<Value = Value> {
    (any::<i128>(), 0..=digits, scale).prop_map(|(units, digits, scale)| {
        WideDecimal::new(units % 10i128.pow(digits), scale).unwrap().into()
    })
}

/// Every type, with any value of it.
fn columns() -> Vec<(Type, BoxedStrategy<Value>)> {
    let element = Box::new(Field::new("", Type::Numeric).nullable());
    let members = vec![Field::new("a", Type::Binary), Field::new("A", Type::Bool)];
    let bytes = || vec(any::<u8>(), 0..9).prop_map(Value::Binary);
    vec![
        (Type::Bool, any::<bool>().prop_map_into().boxed()),
        (Type::Int(1), any::<i8>().prop_map(|n| Value::Int(n.into())).boxed()),
        (Type::Int(8), any::<i64>().prop_map_into().boxed()),
        (Type::UInt(8), any::<u64>().prop_map_into().boxed()),
        (Type::Float(4), prop::num::f32::ANY.prop_map(|x| f64::from(x).into()).boxed()),
        (Type::Float(8), prop::num::f64::ANY.prop_map_into().boxed()),
        (Type::Decimal, decimals(9, 0..9u32).boxed()),
        (Type::WideDecimal { precision: 38, scale: 6 }, decimals(32, 0..=6u32).boxed()),
        (Type::Numeric, decimals(38, 0..=38u32).boxed()),
        (Type::Timestamp, any::<i64>().prop_map(|n| Timestamp::from_nanos(n).into()).boxed()),
        (
            Type::Date,
            prop_oneof![any::<i32>(), -5_000_000..5_000_000].prop_map(Value::Date).boxed(),
        ),
        (Type::Enum(vec!["bid".into(), "ask".into()]), Just("ask".into()).boxed()),
        (
            Type::FixedText(8),
            vec(prop::char::range('"', 'é'), 0..4)
                .prop_map(|text| String::from_iter(text).into())
                .boxed(),
        ),
        (
            Type::Text,
            vec(any::<char>(), 0..9).prop_map(|text| String::from_iter(text).into()).boxed(),
        ),
        (Type::Binary, bytes().boxed()),
        (
            Type::FixedArray(element.clone(), 2),
            vec(decimals(4, 0..4u32), 2).prop_map(Value::Array).boxed(),
        ),
        (Type::Array(element), vec(Just(Value::Null), 0..3).prop_map(Value::Array).boxed()),
        (Type::Struct(members), bytes().prop_map(|a| Value::Struct(vec![a, true.into()])).boxed()),
    ]
}

#[test]
fn any_row_is_written_alike_by_both_writers_and_reads_back_equal() {
    let mut fields = Vec::new();
    let mut values = Vec::new();
    for (index, (kind, value)) in columns().into_iter().enumerate() {
        fields.push(Field::new(format!("\"{index}"), kind).nullable());
        values.push(prop_oneof![1 => Just(Value::Null), 9 => value]);
    }
    let scratch = tempfile::tempdir().unwrap();
    let schema = Schema::new(fields.clone()).unwrap();
    let mut writer = Bus::open(scratch.path()).unwrap().writer("p").unwrap();
    let table = writer.dynamic_table("t", &schema, &TableOptions::default()).unwrap();
    let both = std::cell::RefCell::new((writer, RowWriter::new(&schema)));
    let config = ProptestConfig { cases: 2_000, failure_persistence: None, ..Default::default() };
    proptest!(config, |(row in values)| {
        let (writer, rows) = &mut *both.borrow_mut();
        let mut text = Vec::new();
        writer.truncate(table).unwrap();
        writer.insert(table, &row).unwrap();
        let record = writer.rows(table).iter().next().unwrap();
        rows.row(&mut text, record);
        prop_assert_eq!(str::from_utf8(&text).unwrap(), row_to_json(&fields, record.values()).to_string());
        let spelling = Spelling::default();
        let read = Object::parse(&text).unwrap().values(&fields, Reading::new(Dialect::Own, &spelling));
        // As text, since NaN is not equal to itself.
        prop_assert_eq!(format!("{:?}", read.unwrap()), format!("{:?}", record.values()));
    });
}

/// The value as text, or the error.
fn read(dialect: Dialect, spelling: &Spelling, kind: &Type, json: &str) -> String {
    let fields = [Field::new("x", kind.clone())];
    let text = format!(r#"{{"x": {json} }}"#);
    match Object::parse(text.as_bytes()).unwrap().values(&fields, Reading::new(dialect, spelling)) {
        Ok(mut values) => value_to_text(kind, values.remove(0)),
        Err(cause) => cause,
    }
}

/// An expected error is a part of its message, after `!`.
#[track_caller]
fn check(dialect: Dialect, spelling: &Spelling, cases: &[(Type, &str, &str)]) {
    for (kind, json, expected) in cases {
        let got = read(dialect, spelling, kind, json);
        match expected.strip_prefix('!') {
            Some(part) => assert!(got.starts_with("x: ") && got.contains(part), "{json}: {got}"),
            None => assert_eq!(got, *expected, "{json}"),
        }
    }
}

const MONEY: Type = Type::WideDecimal { precision: 6, scale: 2 };

#[test]
fn a_value_is_read_exactly_or_refused() {
    let cases = [
        (Type::Numeric, "0.12345678901234567890123456789", "0.12345678901234567890123456789"),
        (MONEY, "1.5e2", "150.00"),
        (MONEY, r#""1234""#, "1234.00"),
        (MONEY, "1.005", "!does not fit"),
        (MONEY, "10000", "!does not fit"),
        (MONEY, r#""1,5""#, "!does not fit"),
        (Type::Int(8), "9007199254740993", "9007199254740993"),
        (Type::Int(4), "2.0", "2"),
        (Type::Int(4), r#""7""#, "7"),
        (Type::Int(4), "2.5", "!does not fit"),
        (Type::Int(4), r#""""#, "!does not fit"),
        (Type::Int(4), "true", "!does not fit"),
        (Type::Int(4), "null", "!cannot be null"),
        (Type::UInt(1), "-1", "!does not fit"),
        (Type::Float(4), "1e39", "!does not fit"),
        (Type::Float(8), r#""-Infinity""#, "-inf"),
        (Type::Bool, "1", "true"),
        (Type::Bool, r#""FALSE""#, "false"),
        (Type::Bool, "2", "!does not fit"),
        (Type::Text, r#"{"a": 1.50}"#, r#"{"a": 1.50}"#),
        (Type::Text, r#""\ud83d""#, "!not JSON"),
        (Type::FixedText(2), r#""abc""#, "!does not fit"),
        (Type::Binary, r#""AP8=""#, "!'binary.handling.mode'"),
        (Type::Date, r#""2020-02-30""#, "!not a date"),
        (Type::Date, r#""01/02/2020""#, "!not a date"),
        (Type::Date, r#""20-01-02""#, "!not a date"),
        (Type::Date, "20200102", "!does not fit"),
        (Type::Date, r#""2020-01-02T00:00:00.000Z""#, "2020-01-02"),
        (Type::Date, r#""2020-01-02T00:00:00-05:00""#, "!not a date"),
        (Type::Timestamp, r#""2020-01-02 03:04:05""#, "2020-01-02T03:04:05.000000000Z"),
        (Type::Timestamp, "1577934245", "!unit of 1577934245 is not clear"),
        (Type::Array(Field::new("", Type::Bool).into()), "[true, 3]", "!element 2"),
    ];
    check(Dialect::Plain, &Spelling::default(), &cases);
}

#[test]
fn debezium_is_read_without_a_schema_where_that_is_clear() {
    let time = "2020-01-02T03:04:05.000000000Z";
    let cases = [
        (MONEY, r#""MDk=""#, "123.45"),
        (MONEY, r#""/w==""#, "-0.01"),
        (MONEY, r#""123.45""#, "123.45"),
        (MONEY, r#""1234""#, "!both a number and Base64"),
        (Type::Numeric, r#""MDk=""#, "!needs a scale"),
        (Type::Numeric, r#"{"scale": -2, "value": "AQ=="}"#, "100"),
        (Type::Numeric, r#"{"scale": 0, "value": "AQAAAAAAAAAAAAAAAAAAAAA="}"#, "!38 digits"),
        (Type::Float(8), r#"{"scale": 1, "value": "AQ=="}"#, "0.1"),
        (Type::Float(8), r#""Infinity""#, "inf"),
        (Type::UInt(8), r#""AP//////////""#, "18446744073709551615"),
        (Type::Binary, r#""AP8=""#, "00ff"),
        (Type::Date, "-1", "1969-12-31"),
        (Type::Date, "1577923200000", "2020-01-02"),
        (Type::Date, "1577934245000", "!does not fit"),
        (Type::Timestamp, "0", "1970-01-01T00:00:00.000000000Z"),
        (Type::Timestamp, "1577934245000", time),
        (Type::Timestamp, "1577934245000000", time),
        (Type::Timestamp, "1577934245000000000", time),
        // The last day of 9999 in milliseconds is also a day of 1978 in microseconds.
        (Type::Timestamp, "253402214400000", "!is not clear"),
    ];
    check(Dialect::Debezium, &Spelling::default(), &cases);
}

#[test]
fn a_spelling_decides_what_is_not_clear_and_never_changes_our_own() {
    let mut spelling = Spelling::default();
    spelling.decimals = "precise".parse().ok();
    spelling.binary = "base64".parse().ok();
    spelling.time_unit = "seconds".parse().ok();
    let cases = [
        (Type::Int(4), r#""1234""#, "-2658824"),
        (MONEY, r#""12.5""#, "!not a decimal in Base64"),
        (Type::Binary, r#""abcd""#, "69b71d"),
        (Type::Timestamp, "1.5", "1970-01-01T00:00:01.500000000Z"),
        (Type::Timestamp, "253402214400", "!not a time from 1678 to 2261"),
    ];
    check(Dialect::Debezium, &spelling, &cases);
    check(
        Dialect::Own,
        &spelling,
        &[(MONEY, r#""1234""#, "1234.00"), (Type::Binary, r#""abcd""#, "abcd")],
    );
}

#[test]
fn a_name_matches_in_any_case_unless_that_is_ambiguous() {
    let fields = ["größe", "a", "A"].map(|name| Field::new(name, Type::Int(4)).nullable());
    let spelling = Spelling::default();
    let read = |text: &str| {
        Object::parse(text.as_bytes())?.values(&fields, Reading::new(Dialect::Plain, &spelling))
    };
    assert_eq!(
        read("\u{feff}{\"GR\\u00d6ßE\":1,\"A\":2}\r\n"),
        Ok(vec![1.into(), Value::Null, 2.into()])
    );
    assert_eq!(read(r#"{"Größe":1,"größe":2}"#), Ok(vec![2.into(), Value::Null, Value::Null]));
    for twice in [r#"{"a":1,"a":2}"#, r#"{"Größe":1,"GRößE":2}"#] {
        assert!(read(twice).unwrap_err().starts_with("both"));
    }
    assert!(read(r#"{"a":1}{"a":2}"#).unwrap_err().contains("trailing characters"));
}
