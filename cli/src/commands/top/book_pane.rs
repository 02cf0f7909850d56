//! The depth ladder: asks above the spread and bids below, each with a bar for its size.

use deltabus::{Level, WideDecimal};
use deltabus_format::format_time;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::depth::{Depth, Picture};
use super::table::{Column, Table};
use super::text::{BAD, DOUBTFUL, FAINT, GOOD, PLAIN, STRONG, rule, span, wrap};

const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub(super) fn lines(depth: &Depth, area: Rect) -> Vec<Line<'static>> {
    let (message, style) = match depth {
        Depth::Book(picture) => return ladder(picture, area),
        Depth::Absent => return Vec::new(),
        Depth::Loading => ("loading the books".into(), FAINT),
        Depth::Awaited(symbol) => {
            (format!("the bus has no instrument {symbol}; waiting for it"), DOUBTFUL)
        }
        Depth::Failed(cause) => (cause.clone(), BAD),
    };
    [vec![rule(vec![span("Book", STRONG)], "", area.width)], wrap(&message, style, area.width)]
        .concat()
}

fn ladder(picture: &Picture, Rect { width, height, .. }: Rect) -> Vec<Line<'static>> {
    let Picture { symbol, rank: (rank, symbols), venues, time, ladder } = picture;
    let venue =
        if let [only] = &venues[..] { only.clone() } else { format!("{} venues", venues.len()) };
    let title = vec![span(symbol, STRONG), span(format!(" {venue}"), PLAIN)];
    let mut lines = vec![rule(title, &format!("{rank} of {symbols}"), width)];
    lines.extend(ladder.warnings().map(|warning| span(warning, DOUBTFUL).into()));

    // The header, the spread and the time take a line each.
    let each_side = (usize::from(height).saturating_sub(lines.len() + 3) / 2).max(1);
    let [mut bids, mut asks] = ladder.levels();
    bids.truncate(each_side);
    asks.truncate(each_side);
    let levels = || {
        let asks = asks.iter().rev().map(|level| ("ask", BAD, level));
        asks.chain(bids.iter().map(|level| ("bid", GOOD, level)))
    };
    let mut table = Table::new(&[
        Column::word("side").optional(1),
        Column::number("price"),
        Column::number("size"),
        Column::number("orders").optional(2),
    ]);
    let price = ladder.price_format();
    for (side, style, level) in levels() {
        // A feed of levels does not say how many orders there are.
        let orders = if level.orders() == 0 { String::new() } else { level.orders().to_string() };
        let size = level.size().to_string();
        table.push(
            [span(side, style), span(price(level), style), span(size, PLAIN), span(orders, FAINT)],
            None,
        );
    }
    let mut rows = table.lines(width);
    if rows.is_empty() {
        lines.extend(wrap("no orders", FAINT, width));
    } else {
        let largest = levels().map(|(_, _, level)| level.size().to_f64()).fold(0.0, f64::max);
        let space = usize::from(width).saturating_sub(rows[0].width() + 1);
        for (row, (_, style, level)) in rows[1..].iter_mut().zip(levels()).filter(|_| space > 0) {
            row.push_span(span(format!(" {}", bar(level.size().to_f64() / largest, space)), style));
        }
        rows.insert(1 + asks.len(), spread(bids.first(), asks.first()));
        // The spread stays in the middle when there are fewer asks than bids.
        rows.splice(
            1..1,
            vec![Line::default(); each_side.min(bids.len().max(asks.len())) - asks.len()],
        );
        lines.extend(rows);
    }
    lines.push(span(format_time(*time), FAINT).into());
    lines
}

fn spread(bid: Option<&Level>, ask: Option<&Level>) -> Line<'static> {
    let Some((bid, ask)) = bid.zip(ask).map(|(bid, ask)| (bid.price(), ask.price())) else {
        return span(if bid.is_none() { "no bids" } else { "no asks" }, FAINT).into();
    };
    let (words, style, high, low) =
        if ask < bid { ("crossed by", DOUBTFUL, bid, ask) } else { ("spread", FAINT, ask, bid) };
    let gap = WideDecimal::from(high).checked_sub(low.into());
    gap.map(|gap| span(format!("{words} {gap}"), style).into()).unwrap_or_default()
}

/// Any size shows, however small its share.
fn bar(share: f64, cells: usize) -> String {
    let eighths = ((share * (cells * 8) as f64) as usize).clamp(1, cells * 8);
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}
