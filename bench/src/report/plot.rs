//! Latency against percentile as SVG, both on logarithmic scales.

use crate::method::Latencies;

const WIDTH: f64 = 900.0;
const PANEL_HEIGHT: f64 = 320.0;
const LEFT: f64 = 70.0;
const RIGHT: f64 = 590.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 280.0;
const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 99.99];
const POINTS: u32 = 80;
/// The first is for deltabus, which every group lists first.
const COLOURS: [&str; 10] = [
    "#d62728", "#1f77b4", "#2ca02c", "#9467bd", "#ff7f0e", "#17becf", "#8c564b", "#e377c2",
    "#7f7f7f", "#bcbd22",
];

/// One chart.
pub(super) struct Panel {
    pub(super) title: String,
    pub(super) curves: Vec<(&'static str, Latencies)>,
}

pub(super) fn draw(panels: &[Panel]) -> String {
    let height = PANEL_HEIGHT * panels.len() as f64;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n"
    );
    for (index, panel) in panels.iter().enumerate() {
        let top = PANEL_HEIGHT * index as f64;
        svg += &format!("<g transform='translate(0 {top})'>\n{}</g>\n", panel.draw());
    }
    svg + "</svg>\n"
}

impl Panel {
    fn draw(&self) -> String {
        let decade = |latencies: &Latencies, at| latencies.percentile_ns(at).max(1.0).log10();
        let decades = |at| self.curves.iter().map(move |(_, latencies)| decade(latencies, at));
        let (first, last) = (PERCENTILES[0], PERCENTILES[PERCENTILES.len() - 1]);
        let low = decades(first).fold(f64::MAX, f64::min).floor();
        let high = decades(last).fold(low + 1.0, f64::max).ceil();
        let y = |decade: f64| BOTTOM - (BOTTOM - TOP) * (decade - low) / (high - low);
        let from = nines(first);
        let span = nines(last) - nines(first);
        let x = |percentile| LEFT + (RIGHT - LEFT) * (nines(percentile) - from) / span;

        let mut svg = text(LEFT, TOP - 14.0, "font-weight='bold'", &self.title);
        for percentile in PERCENTILES {
            let x = x(percentile);
            svg += &format!("<path d='M{x:.1} {TOP}V{BOTTOM}' stroke='#ddd'/>\n");
            svg += &text(x, BOTTOM + 18.0, "text-anchor='middle'", &format!("p{percentile}"));
        }
        for decade in low as u32..=high as u32 {
            let y = y(decade.into());
            let unit = ["ns", "µs", "ms", "s"][decade as usize / 3];
            let label = format!("{} {unit}", 10_u32.pow(decade % 3));
            svg += &format!("<path d='M{LEFT} {y:.1}H{RIGHT}' stroke='#ddd'/>\n");
            svg += &text(LEFT - 8.0, y + 4.0, "text-anchor='end'", &label);
        }
        for (index, (name, latencies)) in self.curves.iter().enumerate() {
            let point = |step| {
                let nines = from + span * f64::from(step) / f64::from(POINTS);
                let percentile = 100.0 * (1.0 - 0.1_f64.powf(nines));
                format!("{:.1},{:.1} ", x(percentile), y(decade(latencies, percentile)))
            };
            let points: String = (0..=POINTS).map(point).collect();
            let colour = COLOURS[index % COLOURS.len()];
            let width = if index == 0 { 3.0 } else { 1.5 };
            svg += &format!(
                "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='{width}'/>\n"
            );
            let baseline = TOP + 10.0 + 18.0 * index as f64;
            svg += &text(RIGHT + 24.0, baseline, &format!("fill='{colour}'"), name);
        }
        svg
    }
}

/// 1 for p90, 2 for p99, and so on.
fn nines(percentile: f64) -> f64 {
    -(1.0 - percentile / 100.0).log10()
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x:.1}' y='{y:.1}' {attributes}>{content}</text>\n")
}
