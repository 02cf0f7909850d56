//! The database's columns, and which of the bus's each one feeds.

use deltabus::Type;

/// A column of the database's table.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// The bus's type for it, or the database's name of one that the bus lacks.
    pub(crate) kind: Result<Type, String>,
    pub(crate) is_key: bool,
    /// A number that it keeps when it is renamed, if the database has one.
    pub(crate) id: Option<u64>,
}

/// The column that `name` means: exactly, or else in any case.
pub(super) fn find(columns: &[Column], name: &str) -> Option<usize> {
    let exact = columns.iter().position(|column| column.name == name);
    exact.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
}

/// The ordinal that each column feeds, given each ordinal's name and the id of the column that it last had.
/// Names come first, so that a name which both sides have means the same on both.
pub(super) fn ordinals(
    columns: &[Column],
    names: &[String],
    ids: &[Option<u64>],
) -> Vec<Option<usize>> {
    let mut ordinals = vec![None; columns.len()];
    let mut left: Vec<_> = (0..names.len()).collect();
    let mut pair = |fits: &dyn Fn(&Column, usize) -> bool| {
        left.retain(|&ordinal| {
            let mut free = columns.iter().zip(&mut ordinals).filter(|(_, own)| own.is_none());
            free.find(|(column, _)| fits(column, ordinal))
                .map(|(_, own)| *own = Some(ordinal))
                .is_none()
        });
    };
    pair(&|column, ordinal| column.name == names[ordinal]);
    pair(&|column, ordinal| column.id.is_some() && ids.get(ordinal) == Some(&column.id));
    pair(&|column, ordinal| column.name.eq_ignore_ascii_case(&names[ordinal]));
    ordinals
}

/// Whether a field of the type `own` takes each value of a column exactly, or else refuses it.
pub(super) fn holds(own: &Type, column: &Type) -> bool {
    use Type::*;
    match (own, column) {
        (Array(own), Array(column)) => holds(own.kind(), column.kind()),
        (Text, column) => *column != Binary,
        (
            Int(_) | UInt(_) | Numeric | WideDecimal { .. },
            Int(_) | UInt(_) | Numeric | WideDecimal { .. },
        ) => true,
        _ => own == column,
    }
}
