//! Tells a file's format from its first bytes, and starts its parser.

use super::content::Bytes;
use super::databento::{binary, csv};
use super::itch::mold::Mold;
use super::itch::{self, Itch, capture};
use super::lobster::{self, Lobster};
use super::parser::{Fault, Parser};
use super::tardis::{self, Tardis};
use super::text::{ByTime, TextLayout, TextTable};
use super::{Date, Day, FileOptions, Format};

pub(super) enum Encoding {
    Itch,
    Capture,
    Dbn,
    Text(Format, TextLayout),
}

/// A parser at the start of its file.
pub(super) struct Opened {
    pub(super) parser: Box<dyn Parser>,
    pub(super) format: Format,
    pub(super) is_text: bool,
    pub(super) day: Day,
    /// What had to be assumed, each to follow the file's name.
    pub(super) assumptions: Vec<String>,
}

/// The encoding of the format that is `wanted`, or of any.
pub(super) fn detect(head: &[u8], wanted: Option<Format>) -> Option<Result<Encoding, Fault>> {
    let may_be = |format| wanted.is_none_or(|wanted| wanted == format);
    if may_be(Format::Dbn) && binary::recognises(head) {
        return Some(Ok(Encoding::Dbn));
    } else if may_be(Format::Itch) && capture::recognises(head) {
        return Some(Ok(Encoding::Capture));
    } else if wanted == Some(Format::Itch) || wanted.is_none() && itch::recognises(head) {
        return Some(Ok(Encoding::Itch));
    }
    let layout = |format| match format {
        Format::Dbn => TextLayout::under_header(head, csv::COLUMNS),
        Format::L2 => TextLayout::under_header(head, tardis::COLUMNS),
        _ => lobster::layout(head, wanted.is_some()),
    };
    let formats =
        [Format::Dbn, Format::L2, Format::Lobster].into_iter().filter(|&format| may_be(format));
    let found = formats
        .filter_map(|format| Some(layout(format)?.map(|found| Encoding::Text(format, found))));
    found.min_by_key(Result::is_err)
}

impl Encoding {
    /// `name` is the file's, without its folder.
    pub(super) fn open(
        self,
        bytes: Bytes,
        head: &[u8],
        name: &str,
        options: &FileOptions,
    ) -> Result<Opened, Fault> {
        let mut date = options.date.or_else(|| Date::in_name(name));
        let mut assumptions = Vec::new();
        let midnight_ns = date.unwrap_or(Date::UNKNOWN).midnight_ns();
        let is_text = matches!(self, Self::Text(..));
        let (format, parser): (_, Box<dyn Parser>) = match self {
            Self::Itch => (Format::Itch, Box::new(Itch::new(bytes, midnight_ns))),
            Self::Capture => {
                let mold = Mold::new(bytes, options.date, date)?;
                date = mold.date();
                (Format::Itch, Box::new(mold))
            }
            Self::Dbn => (Format::Dbn, Box::new(binary::Dbn::new(bytes, head)?)),
            Self::Text(format, layout) => {
                if let titles @ 1.. = layout.titles {
                    assumptions.push(format!(
                        "starts with {titles} line(s) of other text, taken for a title"
                    ));
                }
                let table = TextTable::new(bytes, head, layout);
                let parser: Box<dyn Parser> = match format {
                    Format::Dbn => Box::new(csv::Csv::new(table)),
                    Format::L2 => Box::new(ByTime::new(table, Tardis::default())),
                    _ => {
                        let symbol = options.symbol.as_deref().or(lobster::symbol_in_name(name));
                        assumptions.extend(
                            symbol
                                .is_none()
                                .then(|| "has no symbol, so it is called UNKNOWN".into()),
                        );
                        let symbol = symbol.unwrap_or("UNKNOWN").into();
                        Box::new(ByTime::new(table, Lobster { symbol, midnight_ns }))
                    }
                };
                (format, parser)
            }
        };
        let day = match (format, date) {
            (Format::Dbn | Format::L2, _) => Day::Continuous,
            (_, Some(date)) => Day::Known(date),
            (_, None) => {
                assumptions.push(format!("has no date, so it is taken for {}", Date::UNKNOWN));
                Day::Unknown
            }
        };
        Ok(Opened { parser, format, is_text, day, assumptions })
    }
}
