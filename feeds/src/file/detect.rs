//! Tells a file's format from its first bytes, and starts its parser.

use super::content::Bytes;
use super::databento::{binary, csv};
use super::itch::mold::Mold;
use super::itch::{self, Itch, capture};
use super::lobster::{self, Lobster};
use super::parser::{Fault, Parser};
use super::tardis::{self, Tardis};
use super::text::{ByTime, Outline, Sheet};
use super::{Date, Day, FileOptions, Format};

pub(super) enum Encoding {
    Itch,
    Capture,
    Dbn,
    Text(Format, Outline),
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
    let outline = |format| match format {
        Format::Dbn => Outline::under_header(head, csv::COLUMNS),
        Format::L2 => Outline::under_header(head, tardis::COLUMNS),
        _ => lobster::outline(head, wanted.is_some()),
    };
    let formats =
        [Format::Dbn, Format::L2, Format::Lobster].into_iter().filter(|&format| may_be(format));
    let found = formats
        .filter_map(|format| Some(outline(format)?.map(|found| Encoding::Text(format, found))));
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
        let (mut date, mut assumptions) =
            (options.date.or_else(|| Date::in_name(name)), Vec::new());
        let (midnight_ns, is_text) =
            (date.unwrap_or(Date::UNKNOWN).midnight_ns(), matches!(self, Self::Text(..)));
        let (format, parser): (_, Box<dyn Parser>) = match self {
            Self::Itch => (Format::Itch, Box::new(Itch::new(bytes, midnight_ns))),
            Self::Capture => {
                let mold = Mold::new(bytes, options.date, date)?;
                date = mold.date();
                (Format::Itch, Box::new(mold))
            }
            Self::Dbn => (Format::Dbn, Box::new(binary::Dbn::new(bytes, head)?)),
            Self::Text(format, outline) => {
                if let titles @ 1.. = outline.titles {
                    assumptions.push(format!(
                        "starts with {titles} line(s) of other text, taken for a title"
                    ));
                }
                let sheet = Sheet::new(bytes, head, outline);
                let parser: Box<dyn Parser> = match format {
                    Format::Dbn => Box::new(csv::Csv::new(sheet)),
                    Format::L2 => Box::new(ByTime::new(sheet, Tardis::default())),
                    _ => {
                        let symbol = options.symbol.as_deref().or(lobster::symbol_in_name(name));
                        assumptions.extend(
                            symbol
                                .is_none()
                                .then(|| "has no symbol, so it is called UNKNOWN".into()),
                        );
                        let symbol = symbol.unwrap_or("UNKNOWN").into();
                        Box::new(ByTime::new(sheet, Lobster { symbol, midnight_ns }))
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
