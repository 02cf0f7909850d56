//! Dates and times as spreadsheets write them.

use jiff::civil::{Date, Time};

use super::DateOrder;

/// With a month's name, or with the year first.
const CLEAR_FORMS: [&str; 12] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d.%m.%Y",
];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// A date or a time as SQL reads it, if `text` is one in this order. `zone` is for a time that names none.
pub(super) fn plain_time(text: &str, order: DateOrder, zone: Option<&str>) -> Option<String> {
    let (day, rest) = match text.find(':') {
        Some(colon) => text.split_at(text[..colon].rfind([' ', 'T'])?),
        None => (text, ""),
    };
    let day = date(day.trim_end_matches([' ', ',']), order)?;
    let rest = rest.get(1..).unwrap_or_default().replace(',', ".");
    let (time, named) = if rest.is_empty() { (Time::MIN, "") } else { clock(&rest)? };
    Some(match Some(named).filter(|named| !named.is_empty()).or(zone) {
        None if rest.is_empty() => day.to_string(),
        zone => format!("{day} {time} {}", zone.unwrap_or("UTC")),
    })
}

fn date(text: &str, order: DateOrder) -> Option<Date> {
    let ordered = match order {
        DateOrder::DayFirst => ["%d/%m/%Y", "%d-%m-%Y"],
        DateOrder::MonthFirst => ["%m/%d/%Y", "%m-%d-%Y"],
    };
    // A year of two digits could be of any century, or be the day.
    let has_year = |date: &Date| text.contains(&format!("{:04}", date.year()));
    let forms = CLEAR_FORMS.into_iter().chain(ordered);
    let mut forms = forms.filter(|&form| form != "%Y%m%d" || text.len() == 8);
    forms.find_map(|form| Date::strptime(form, text).ok().filter(has_year))
}

/// The time of day that `text` starts with, and what follows it.
fn clock(text: &str) -> Option<(Time, &str)> {
    CLOCKS.into_iter().find_map(|form| {
        let (parts, taken) = jiff::fmt::strtime::BrokenDownTime::parse_prefix(form, text).ok()?;
        Some((parts.to_time().ok()?, text[taken..].trim()))
    })
}
