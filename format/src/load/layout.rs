//! Finds a file's separator and its header, and which field each of its columns fills.

use deltabus::{Field, Type};

use super::CsvOptions;
use super::records::{Record, Records};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many rows decide.
const FIRST_ROWS: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    /// It fills the field of this index.
    Fills(usize),
    Ignored,
    /// It has no name, and so must have no values.
    Empty,
}

pub(super) struct Layout<'a> {
    /// The rows after the header.
    pub(super) rows: Records<'a>,
    pub(super) header: Option<Record>,
    pub(super) columns: Vec<Use>,
    pub(super) warnings: Vec<String>,
}

/// The field that a header's cell names: exactly, or else apart from case, spaces and signs between words.
fn field_named(fields: &[Field], name: &str) -> Option<usize> {
    let folded = |name: &str| name.to_lowercase().replace([' ', '\u{a0}', '_', '-'], "");
    let exact = fields.iter().position(|field| field.name() == name);
    let name = folded(name.trim_matches(['\'', '#']));
    let alike = || fields.iter().position(|field| folded(field.name()) == name);
    exact.or_else(|| alike().filter(|_| !name.is_empty()))
}

fn first_rows<'a>(records: &Records<'a>) -> impl Iterator<Item = Record> + use<'a> {
    let records = records.clone().map_while(Result::ok);
    records.filter(|record| record.filled() > 0).take(FIRST_ROWS)
}

/// The line of the row that names the most fields, and how many. A row of data may have one name by chance.
fn header_in(records: &Records<'_>, fields: &[Field]) -> Option<(u64, usize)> {
    let mut widest_above = 0;
    let mut best = None;
    for record in first_rows(records) {
        let names = record.cells.iter().filter_map(|cell| field_named(fields, &cell.text));
        let names = names.collect::<std::collections::HashSet<_>>().len();
        let is_header = 2 * names >= record.filled().min(fields.len())
            && (widest_above < record.filled() || names > 1);
        if is_header && names > best.map_or(0, |(_, most)| most) {
            best = Some((record.line, names));
        }
        widest_above = widest_above.max(record.filled());
    }
    best
}

impl<'a> Layout<'a> {
    pub(super) fn of(
        text: &'a str,
        fields: &[Field],
        options: &CsvOptions,
    ) -> Result<Self, String> {
        let delimiters = options.delimiter.map_or(DELIMITERS.into(), |delimiter| vec![delimiter]);
        let mut splits: Vec<_> = delimiters.iter().map(|&each| Records::new(text, each)).collect();
        let headers = splits.iter().filter_map(|rows| Some((rows, header_in(rows, fields)?)));
        let best = headers.rev().max_by_key(|(_, (_, names))| *names);
        if let Some((rows, (line, _))) = best.filter(|_| options.has_header != Some(false)) {
            return Self::by_name(rows.clone(), line, fields, options);
        }

        let first = splits[0].clone();
        let fitting = |rows: &Records<'_>| {
            first_rows(rows).take_while(|record| record.has_width(fields.len())).count()
        };
        let most = splits.iter().map(fitting).max().unwrap_or(0);
        splits.retain(|rows| fitting(rows) == most);
        let mut rows = match &splits[..] {
            [one, other, ..] if most > 0 && fields.len() > 1 => {
                let [one, other] = [one, other].map(|rows| char::from(rows.delimiter()));
                return Err(format!("{one:?} or {other:?} may separate its cells; give DELIMITER"));
            }
            [only] => only.clone(),
            _ => first,
        };
        let is_text = |field: &Field| *field.kind() == Type::Text;
        if options.has_header.is_none() && most > 0 && fields.iter().all(is_text) {
            return Err("no row names the table's columns, and the first may be a header all the same; give HEADER true or HEADER false".into());
        }
        let header = match options.has_header {
            Some(true) => rows.find(|row| !row.as_ref().is_ok_and(|row| row.filled() == 0)),
            _ => None,
        };
        let columns = (0..fields.len()).map(Use::Fills).collect();
        Ok(Self { header: header.transpose()?, rows, columns, warnings: Vec::new() })
    }

    fn by_name(
        mut rows: Records<'a>,
        line: u64,
        fields: &[Field],
        options: &CsvOptions,
    ) -> Result<Self, String> {
        let mut warnings = Vec::new();
        let header = loop {
            let record = rows.next().expect("the header was found among these")?;
            if record.line == line {
                break record;
            } else if record.filled() > 0 && warnings.is_empty() {
                warnings
                    .push(format!("what comes before the header, on line {line}, is passed over"));
            }
        };
        let mut columns = Vec::new();
        let mut unknown = Vec::new();
        for (index, cell) in header.cells.iter().enumerate() {
            let name = cell.text.trim();
            columns.push(match field_named(fields, name) {
                Some(field) if columns.contains(&Use::Fills(field)) => {
                    return Err(format!("line {line}: the header names {name} twice"));
                }
                Some(field) => Use::Fills(field),
                // pandas and R number their rows so.
                None if name.is_empty() && index == 0 => Use::Ignored,
                None if name.is_empty() => Use::Empty,
                None => {
                    unknown.push(name);
                    Use::Ignored
                }
            });
        }
        while columns.last() == Some(&Use::Empty) {
            columns.pop();
        }
        let missing = (0..fields.len()).find(|&field| !columns.contains(&Use::Fills(field)));
        let is_in_order = columns.len() == fields.len()
            && columns
                .iter()
                .enumerate()
                .all(|(at, &own)| [Use::Fills(at), Use::Ignored].contains(&own));
        match missing.map(|field| fields[field].name()) {
            Some(_) if options.has_header == Some(true) && is_in_order => {
                columns = (0..fields.len()).map(Use::Fills).collect();
            }
            Some(name) if !unknown.is_empty() => {
                return Err(format!(
                    "line {line}: the header has {}, and lacks {name}; rename a column, or list those to fill after the table's name",
                    unknown.join(", ")
                ));
            }
            Some(name) if options.has_listed_fields => {
                return Err(format!("line {line}: the header lacks {name}"));
            }
            Some(name) => warnings.push(format!("the header lacks {name}, which gets its default")),
            None if !unknown.is_empty() && !options.has_listed_fields => {
                warnings.push(format!(
                    "columns that the table lacks are passed over: {}",
                    unknown.join(", ")
                ));
            }
            _ => {}
        }
        Ok(Self { rows, header: Some(header), columns, warnings })
    }
}
