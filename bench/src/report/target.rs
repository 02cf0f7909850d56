//! A figure of ours, what it is held against, and whether it passes.

use std::fmt;

use serde_json::{Value, json};

use super::number;
use crate::method::Placement;

/// What ours divided by the reference must be.
#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(ratio) => write!(f, "<= {ratio}"),
            Self::Below(ratio) => write!(f, "< {ratio}"),
            Self::AtLeast(ratio) => write!(f, ">= {ratio}"),
        }
    }
}

/// One row of the targets.
pub struct Target {
    pub measure: String,
    /// None if the figure does not depend on the distance between the cores.
    pub placement: Option<Placement>,
    pub unit: &'static str,
    pub ours: f64,
    /// What the reference is, and its figure.
    pub reference: (&'static str, f64),
    pub bound: Bound,
}

impl Target {
    /// None if the reference is zero.
    fn ratio(&self) -> Option<f64> {
        Some(self.ours / self.reference.1).filter(|ratio| ratio.is_finite())
    }

    pub fn holds(&self) -> bool {
        let reference = self.reference.1;
        match self.bound {
            Bound::AtMost(ratio) => self.ours <= ratio * reference,
            Bound::Below(ratio) => self.ours < ratio * reference,
            Bound::AtLeast(ratio) => self.ours >= ratio * reference,
        }
    }

    pub(super) fn to_json(&self, group: &str) -> Value {
        let round = |value: f64| (value * 1e3).round() / 1e3;
        json!({
            "measure": self.measure,
            "ours": round(self.ours),
            "reference": round(self.reference.1),
            "ratio": self.ratio().map(round),
            "holds": self.holds(),
            "target": self.bound.to_string(),
            "unit": self.unit,
            "peer": self.reference.0,
            "placement": self.placement.map(|placement| placement.to_string()),
            "group": group,
        })
    }

    fn cells(&self) -> [String; 8] {
        [
            self.measure.clone(),
            self.placement.map_or("any".into(), |placement| placement.to_string()),
            format!("{} {}", number(self.ours), self.unit),
            number(self.reference.1),
            self.reference.0.into(),
            self.ratio().map_or("-".into(), |ratio| format!("{ratio:.2}")),
            self.ratio().map_or("none".into(), |_| self.bound.to_string()),
            if self.holds() { "yes" } else { "NO" }.into(),
        ]
    }
}

/// An aligned table that is also Markdown.
pub(super) fn table(targets: &[Target]) -> String {
    let head = ["measure", "cores", "ours", "reference", "which is", "ratio", "target", "holds"];
    let mut rows = vec![head.map(String::from), head.map(|_| "---".into())];
    rows.extend(targets.iter().map(Target::cells));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &[String; 8]| {
        let cells = row.iter().enumerate().map(|(at, cell)| format!("| {cell:0$} ", width(at)));
        cells.collect::<String>() + "|"
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(ours: f64, reference: f64, bound: Bound) -> Target {
        let reference = ("peer", reference);
        Target { measure: "m".into(), placement: None, unit: "ns", ours, reference, bound }
    }

    #[test]
    fn a_tie_is_at_most_and_at_least_but_not_below() {
        assert!(target(5.0, 4.0, Bound::AtMost(1.25)).holds());
        assert!(target(5.0, 4.0, Bound::AtLeast(1.25)).holds());
        assert!(!target(4.0, 4.0, Bound::Below(1.0)).holds());
    }

    #[test]
    fn a_reference_of_zero_has_no_ratio_and_allows_nothing() {
        let none = target(0.0, 0.0, Bound::AtMost(1.0)).to_json("g");
        assert_eq!((&none["ratio"], &none["holds"]), (&Value::Null, &Value::Bool(true)));
        assert!(!target(1.0, 0.0, Bound::AtMost(1.0)).holds());
    }
}
