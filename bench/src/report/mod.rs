//! Prints every contender's figures as they come, and the targets at the end.

mod plot;
mod target;

use anyhow::{Result, ensure};

use crate::method::{Latencies, Standing};
use plot::Panel;
pub use target::{Bound, Target};

/// Where a group puts what it finds.
pub struct Report {
    json: bool,
    group: &'static str,
    targets: Vec<Target>,
    panels: Vec<Panel>,
}

impl Report {
    pub fn new(json: bool) -> Self {
        Self { json, group: "", targets: Vec::new(), panels: Vec::new() }
    }

    pub fn begin(&mut self, group: &'static str) {
        self.group = group;
        self.note(&format!("\n== {group} =="));
    }

    /// A line for people, which stays out of the JSON.
    pub fn note(&self, text: &str) {
        if self.json { eprintln!("{text}") } else { println!("{text}") }
    }

    /// A table with a row of figures for each contender.
    pub fn figures<'a>(
        &self,
        title: &str,
        columns: &[&str],
        rows: impl IntoIterator<Item = (&'a str, Vec<f64>)>,
    ) {
        let heads: String = columns.iter().map(|column| format!("{column:>12}")).collect();
        self.note(&format!("\n{title}\n  {:44}{heads}", ""));
        for (name, figures) in rows {
            let cells: String = figures.iter().map(|&f| format!("{:>12}", number(f))).collect();
            self.note(&format!("  {name:44}{cells}"));
        }
    }

    /// A connector's pace and its peer's, in thousands a second, for each size of batch. It must reach 70% of the peer's.
    pub fn connector(
        &mut self,
        title: &str,
        measure: &str,
        peer: &'static str,
        paces: &[(String, [f64; 2])],
    ) {
        let sizes: Vec<_> = paces.iter().map(|(size, _)| size.as_str()).collect();
        let of = |contender: usize| paces.iter().map(|(_, pace)| pace[contender]).collect();
        self.figures(title, &sizes, [("deltabus", of(0)), (peer, of(1))]);
        for &(ref size, [ours, theirs]) in paces {
            self.target(Target {
                measure: format!("{measure} of {size}"),
                placement: None,
                unit: "thousand/s",
                ours,
                reference: (peer, theirs),
                bound: Bound::AtLeast(0.7),
            });
        }
    }

    /// The speed of contenders whose outcome is nanoseconds for each message.
    pub fn speeds(&self, title: &str, standing: &Standing<f64>) {
        let rows = standing.outcomes.iter().map(|(name, trials)| {
            let ns = standing.median(name, |&ns| ns);
            (*name, vec![ns, 1e3 / ns, trials.len() as f64])
        });
        self.figures(&placed(title, standing), &["ns each", "million/s", "rounds"], rows);
    }

    /// The percentiles of contenders, which also go into the plot. The far tail is that of all
    /// rounds together, since one round has too few samples for it.
    pub fn latencies(&mut self, title: &str, standing: &Standing<Latencies>) {
        let mut rows = Vec::new();
        let mut curves = Vec::new();
        for (name, trials) in &standing.outcomes {
            let all = Latencies::merged(trials);
            let figures = vec![
                standing.median(name, Latencies::median_ns),
                standing.median(name, |trial| trial.percentile_ns(99.0)),
                all.percentile_ns(99.9),
                all.percentile_ns(99.99),
                trials.len() as f64,
            ];
            rows.push((*name, figures));
            curves.push((*name, all));
        }
        let title = placed(title, standing);
        self.figures(&title, &["p50 ns", "p99 ns", "p99.9 ns", "p99.99 ns", "rounds"], rows);
        self.panels.push(Panel { title, curves });
    }

    pub fn target(&mut self, target: Target) {
        if self.json {
            println!("{}", target.to_json(self.group));
        }
        self.targets.push(target);
    }

    pub fn finish(&self) {
        self.note(&format!("\n== targets ==\n\n{}", target::table(&self.targets)));
    }

    /// An SVG of all latencies so far.
    pub fn plot(&self) -> Result<String> {
        ensure!(!self.panels.is_empty(), "nothing to plot: no group that ran measures latency");
        Ok(plot::draw(&self.panels))
    }
}

fn placed<T>(title: &str, standing: &Standing<T>) -> String {
    format!("{title}; cores {} (floor {:.0} ns)", standing.placement, standing.floor_ns)
}

/// Three significant figures or more.
fn number(value: f64) -> String {
    let decimals = match value {
        _ if value >= 100.0 || value.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}
