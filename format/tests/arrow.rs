//! Records reach Arrow by a short cut, and must give what their values do.
#![cfg(feature = "arrow")]

use deltabus::{Bus, Decimal, Field, Schema, TableOptions, Timestamp, Type, Value};
use deltabus_format::RowBatcher;
use proptest::prelude::*;

fn kinds() -> Vec<Type> {
    let numbers = [1, 2, 4, 8].into_iter().flat_map(|bytes| [Type::Int(bytes), Type::UInt(bytes)]);
    let labels = Type::Enum(["bid", "offer"].map(String::from).into());
    let others = [Type::Bool, Type::Float(4), Type::Float(8), Type::Decimal, Type::Timestamp];
    numbers.chain(others).chain([Type::Date, labels, Type::Text, Type::Numeric]).collect()
}

fn value_of(field: &Field, seed: i64) -> Value {
    match field.kind() {
        _ if field.is_nullable() && seed % 3 == 0 => Value::Null,
        Type::Int(bytes) => (seed >> (64 - 8 * bytes)).into(),
        Type::UInt(bytes) => (seed as u64 >> (64 - 8 * bytes)).into(),
        Type::Bool => (seed < 0).into(),
        Type::Float(_) => f64::from(seed as f32).into(),
        Type::Decimal | Type::Numeric => Decimal::new(seed >> 8, seed as u32 % 16).into(),
        Type::Timestamp => Timestamp::from_nanos(seed).into(),
        Type::Date => Value::Date(seed as i32),
        _ => if seed < 0 { "bid" } else { "offer" }.into(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]

    #[test]
    fn records_give_the_batch_that_their_values_do(
        columns in prop::collection::vec((prop::sample::select(kinds()), any::<bool>()), 2..24),
        seeds in prop::collection::vec(any::<i64>(), 0..1_500),
    ) {
        let field = |(index, (kind, is_nullable)): (usize, (Type, bool))| {
            let field = Field::new(format!("c{index}"), kind);
            if is_nullable { field.nullable() } else { field }
        };
        let fields: Vec<_> = columns.into_iter().enumerate().map(field).collect();
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Bus::open(folder.path()).unwrap().writer("p").unwrap();
        // Now and then a record lacks the last field, as an older one does.
        let tables = [("whole", &fields[..]), ("short", &fields[..fields.len() - 1])].map(|(name, own)| {
            let schema = Schema::new(own.to_vec()).unwrap();
            (writer.dynamic_table(name, &schema, &TableOptions::default()).unwrap(), own)
        });
        let mut by_record = RowBatcher::new(&fields);
        let mut by_value = RowBatcher::new(&fields);
        for seed in seeds {
            let (table, own) = tables[usize::from(seed % 500 == 0)];
            let row: Vec<_> = own.iter().zip(0..).map(|(field, n)| value_of(field, seed.rotate_left(n))).collect();
            writer.truncate(table).unwrap();
            writer.insert(table, &row).unwrap();
            by_record.push(writer.rows(table).iter().next().unwrap()).unwrap();
            by_value.push_values(&row).unwrap();
            if seed % 700 == 1 {
                prop_assert_eq!(by_record.take().unwrap(), by_value.take().unwrap());
            }
        }
        prop_assert_eq!(by_record.take().unwrap(), by_value.take().unwrap());
    }
}
