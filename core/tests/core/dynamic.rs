use std::collections::BTreeMap;

use deltabus::{Dynamic, Error, Field, Rows, Schema, TableOptions, Timestamp, Type, Value};

use crate::fixture::{Fixture, decimal};

fn wide(text: &str) -> Value {
    Value::Decimal(text.parse().unwrap())
}

#[test]
fn every_type_survives_the_journal_and_so_does_null() {
    let element = |kind| Box::new(Field::new("", kind).nullable());
    let members =
        vec![Field::new("tags", Type::Array(element(Type::Text))), Field::new("n", Type::Int(2))];
    let nested =
        Value::Struct(vec![Value::Array(vec!["é".into(), Value::Null, "".into()]), (-2).into()]);
    let cases = [
        (Type::Bool, true.into()),
        (Type::Int(1), (-128).into()),
        (Type::UInt(8), u64::MAX.into()),
        (Type::Float(4), 0.5.into()),
        (Type::Float(8), f64::MIN.into()),
        (Type::Decimal, decimal("-0.00000074573").into()),
        (
            Type::WideDecimal { precision: 38, scale: 10 },
            wide("9999999999999999999999999999.0000000001"),
        ),
        (Type::Timestamp, Timestamp::from_nanos(-1).into()),
        (Type::Date, Value::Date(-3)),
        (Type::Enum(vec!["a".into(), "b".into()]), "b".into()),
        (Type::FixedText(4), "abcd".into()),
        (Type::Text, "long ".repeat(100_000).into()),
        (Type::Binary, Value::Binary(vec![0, 255, 0])),
        (Type::FixedArray(element(Type::Text), 2), Value::Array(vec![Value::Null, "x".into()])),
        (
            Type::Array(element(Type::Struct(members))),
            Value::Array(vec![nested.clone(), Value::Null, nested]),
        ),
    ];
    let fields = cases
        .iter()
        .enumerate()
        .map(|(i, (kind, _))| Field::new(format!("f{i}"), kind.clone()).nullable());
    let schema = Schema::new(fields).unwrap();
    let rows = [cases.map(|(_, value)| value).to_vec(), vec![Value::Null; schema.fields().len()]];

    let bus = Fixture::new();
    let mut writer = bus.writer();
    let table = writer.dynamic_table("all", &schema, &TableOptions::default()).unwrap();
    let stream = writer.dynamic_event_stream("events", &schema, &TableOptions::default()).unwrap();
    rows.iter().for_each(|row| {
        _ = writer.block(|b| b.insert(table, row).and(b.emit(stream, row))).unwrap();
    });
    drop(writer);

    let mut replica = bus.bus.replica("p").unwrap();
    let mut events = Vec::new();
    replica.poll(|block| events.extend(block.events(stream).map(|event| event.values()))).unwrap();
    assert_eq!(events, rows);
    assert_eq!(replica.tables()[0].schema(), &schema);
    assert_eq!(replica.rows(table).iter().map(|row| row.values()).collect::<Vec<_>>(), rows);
    assert_eq!(replica.rows(table).get(&[2.into()]).unwrap().values(), rows[1]);
}

#[test]
fn a_value_that_does_not_fit_is_refused_by_field_and_never_rounded() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    for (i, (kind, value)) in [
        (Type::Int(1), 128.into()),
        (Type::UInt(4), (-1).into()),
        (Type::Float(4), 1e300.into()),
        (Type::Decimal, wide("0.0000000000000001")),
        (Type::WideDecimal { precision: 4, scale: 2 }, wide("1.005")),
        (Type::WideDecimal { precision: 4, scale: 2 }, 100.into()),
        (Type::FixedText(2), "abc".into()),
        (Type::Text, Value::Null),
        (Type::Text, 1.into()),
    ]
    .into_iter()
    .enumerate()
    {
        let schema = Schema::new([Field::new("amount", kind)]).unwrap();
        let table =
            writer.dynamic_table(&format!("t{i}"), &schema, &TableOptions::default()).unwrap();
        let error = writer.insert(table, &[value]).unwrap_err();
        assert!(error.to_string().starts_with("field `amount`: "), "{error}");
        assert!(matches!(writer.insert(table, &[]), Err(Error::Invalid(_))));
        assert!(writer.rows(table).is_empty());
    }
}

#[test]
fn a_schema_that_cannot_be_stored_is_refused() {
    let text = || Field::new("a", Type::Text);
    let deep = (0..20).fold(text(), |field, _| Field::new("a", Type::Array(field.into())));
    for fields in [
        vec![],
        vec![text(), text()],
        vec![Field::new("a", Type::Array(text().into())).key()],
        vec![Field::new("a", Type::Int(3))],
        vec![Field::new("a", Type::FixedArray(text().into(), u32::MAX))],
        vec![deep],
    ] {
        assert!(Schema::new(fields.clone()).is_err(), "{fields:?}");
    }
}

#[test]
fn rows_with_text_keys_agree_with_a_map_through_rollbacks_and_a_new_field() {
    let fields = [
        Field::new("body", Type::Text),
        Field::new("name", Type::Text).key(),
        Field::new("extra", Type::Text).nullable(),
    ];
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let mut declare = |count: usize| {
        writer.dynamic_table(
            "t",
            &Schema::new(fields[..count].to_vec()).unwrap(),
            &TableOptions::default(),
        )
    };
    let mut tables = vec![declare(2).unwrap()];
    let mut replica = bus.replica();
    let view = replica.view(tables[0]);
    let mut model = BTreeMap::<String, Vec<Value>>::new();
    let mut random = fastrand::Rng::with_seed(5);

    for round in 0..1_000 {
        if round == 500 {
            tables.push(
                writer
                    .dynamic_table(
                        "t",
                        &Schema::new(fields.clone()).unwrap(),
                        &TableOptions::default(),
                    )
                    .unwrap(),
            );
            model.values_mut().for_each(|row| row.push(Value::Null));
        }
        let mut next = model.clone();
        let undone = random.u8(..5) == 0;
        let outcome = writer.block(|block| {
            for _ in 0..random.u8(..6) {
                let name = "k".repeat(random.usize(..20));
                let version = random.usize(..tables.len());
                let mut row = [
                    "b".repeat(random.usize(..200)).into(),
                    name.as_str().into(),
                    round.to_string().into(),
                ];
                if random.u8(..3) == 0 {
                    assert_eq!(
                        block.delete(tables[version], &row[1..2])?.is_some(),
                        next.remove(&name).is_some()
                    );
                    continue;
                }
                block.upsert(tables[version], &row[..2 + version])?;
                if version == 0 {
                    row[2] =
                        next.get(&name).and_then(|old| old.get(2)).cloned().unwrap_or(Value::Null);
                }
                next.insert(name, row[..1 + tables.len()].to_vec());
            }
            if undone { Err(Error::Invalid("undone".into())) } else { Ok(()) }
        });
        if outcome.is_ok() {
            model = next;
        }
        assert_eq!(outcome.is_err(), undone);
        replica.catch_up().unwrap();
        let check = |rows: Rows<'_, Dynamic>| {
            assert_eq!(rows.len(), model.len());
            model.values().for_each(|row| assert_eq!(&rows.get(&row[1..2]).unwrap().values(), row));
        };
        [writer.rows(tables[0]), replica.rows(tables[0]), view.load().rows(tables[0])]
            .into_iter()
            .for_each(check);
    }
}
