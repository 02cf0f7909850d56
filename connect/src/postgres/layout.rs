//! Which of a table's columns the log's rows have.
//!
//! The log gives each column's name of the time, and not its number, which alone survives a rename. So the
//! columns at the source's position are stored with it, and those that the log names next lie between these
//! and what the catalog has now.

use super::catalog::Attribute;

/// Each table's note with the columns at the source's position.
pub(super) const LAYOUT: &str = "layout";

pub(super) fn to_note(attributes: &[Attribute]) -> String {
    let text = |Attribute { number, name, declared, base, is_generated, .. }: &Attribute| {
        let name = hex::encode(name);
        format!(
            "{number} {name} {} {} {} {} {is_generated}",
            declared.0, declared.1, base.0, base.1
        )
    };
    let kept = attributes.iter().filter(|attribute| !attribute.is_dropped);
    kept.map(text).collect::<Vec<_>>().join(",")
}

pub(super) fn from_note(note: &str) -> Vec<Attribute> {
    let attribute = |text: &str| {
        let mut words = text.split(' ');
        Some(Attribute {
            number: words.next()?.parse().ok()?,
            name: String::from_utf8(hex::decode(words.next()?).ok()?).ok()?,
            declared: (words.next()?.parse().ok()?, words.next()?.parse().ok()?),
            base: (words.next()?.parse().ok()?, words.next()?.parse().ok()?),
            is_generated: words.next()?.parse().ok()?,
            ..Attribute::default()
        })
    };
    note.split(',').filter_map(attribute).collect()
}

/// Whether the two have the same captured columns.
pub(super) fn is_same(one: &[Attribute], other: &[Attribute]) -> bool {
    let captured = |attributes: &[Attribute]| {
        to_note(&Vec::from_iter(attributes.iter().filter(|one| !one.is_generated).cloned()))
    };
    captured(one) == captured(other)
}

/// A column that the log's rows may have.
struct Candidate<'a> {
    earlier: Option<&'a Attribute>,
    present: &'a Attribute,
    /// It was there before, and still is.
    is_certain: bool,
    /// It can be absent although later columns are there.
    may_leave_gap: bool,
}

impl Candidate<'_> {
    fn versions(&self) -> impl Iterator<Item = &Attribute> {
        Some(self.present).filter(|present| !present.is_dropped).into_iter().chain(self.earlier)
    }

    /// A name that it is known to have had counts most. A strange name is rather a new column's than an old one's.
    fn likeness(&self, logged: &Attribute) -> u32 {
        if self.versions().any(|version| version.name == logged.name) {
            3
        } else {
            u32::from(self.earlier.is_none() && !self.present.is_generated)
        }
    }

    fn complete(&self, logged: &mut Attribute) {
        let typed = self.versions().find(|version| version.declared == logged.declared);
        logged.number = self.present.number;
        logged.base = typed.map_or(logged.declared, |version| version.base);
        logged.is_generated = self.versions().next().is_some_and(|version| version.is_generated);
    }
}

/// Gives the `logged` columns their numbers and base types, by the likeliest pairing that keeps their order.
/// It gives false if there is none.
pub(super) fn identify(
    logged: &mut [Attribute],
    earlier: &[Attribute],
    present: &[Attribute],
) -> bool {
    let last = earlier.last().map_or(0, |attribute| attribute.number);
    let mut candidates = Vec::new();
    for present in present {
        let earlier = earlier.iter().find(|earlier| earlier.number == present.number);
        let is_plain = !present.is_dropped && !present.is_generated;
        let is_certain = is_plain && earlier.is_some_and(|earlier| !earlier.is_generated);
        let may_leave_gap = !is_certain && (!is_plain || present.number <= last);
        if earlier.is_some() || !present.is_dropped || present.number > last {
            candidates.push(Candidate { earlier, present, is_certain, may_leave_gap });
        }
    }
    // The best likeness of the candidates from one index on, and the logged columns from another.
    let mut best = vec![vec![None; logged.len() + 1]; candidates.len() + 1];
    best[candidates.len()][logged.len()] = Some(0);
    for (index, candidate) in candidates.iter().enumerate().rev() {
        best[index][logged.len()] = best[index + 1][logged.len()].filter(|_| !candidate.is_certain);
        for (place, column) in logged.iter().enumerate() {
            let paired = best[index + 1][place + 1].map(|rest| rest + candidate.likeness(column));
            best[index][place] =
                paired.max(best[index + 1][place].filter(|_| candidate.may_leave_gap));
        }
    }
    let mut place = 0;
    for (index, candidate) in candidates.iter().enumerate() {
        let Some(column) = logged.get_mut(place) else { break };
        let paired = best[index + 1][place + 1].map(|rest| rest + candidate.likeness(column));
        if paired == best[index][place] {
            candidate.complete(column);
            place += 1;
        }
    }
    best[0][0].is_some()
}
