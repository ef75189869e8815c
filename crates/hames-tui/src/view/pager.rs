//! The full-screen pager.

use super::printer::Printer;
use super::text::{DIM, PLAIN, Row, WARN, row, width};
use super::{Frame, Look};
use crate::state::entry::Entry;
use crate::state::{App, Pager};

/// The rows of one page.
pub fn height((_, rows): (usize, usize)) -> usize {
    rows.saturating_sub(1).max(1)
}

pub fn rows(entries: &[Entry], app: &App) -> Vec<Row> {
    more_rows(&mut Printer::default(), entries, app).skip(1).collect()
}

/// With the gap before the first entry.
pub fn more_rows(printer: &mut Printer, entries: &[Entry], app: &App) -> impl Iterator<Item = Row> {
    let look = Look { whole: true, ..Look::of(app) };
    let rows = entries.chunks(1).flat_map(move |entry| printer.print(entry, look));
    rows.flat_map(move |row| row.fitted(look.columns))
}

/// The row with each place that holds `query` in reverse.
fn marked(shown: &Row, query: &str) -> Row {
    let text = shown.text().to_ascii_lowercase();
    let found: Vec<_> = text.match_indices(query).map(|(at, _)| at..at + query.len()).collect();
    shown.marked(&found, PLAIN.reversed())
}

pub fn frame(pager: &Pager, app: &App) -> Frame {
    let (height, query) = (height(app.size), pager.query.text().to_ascii_lowercase());
    let shown = pager.rows.iter().skip(pager.top).take(height);
    let mut rows: Vec<_> =
        shown.map(|row| if query.is_empty() { row.clone() } else { marked(row, &query) }).collect();
    let is_missing =
        !query.is_empty() && !rows.iter().any(|row| row.text().to_ascii_lowercase().contains(&query));
    let percent = ((pager.top + rows.len()) * 100).checked_div(pager.rows.len()).unwrap_or(100);
    rows.resize(height, Row::default());
    let keys = match (query.is_empty(), is_missing) {
        (true, _) => " / searches · q closes",
        (_, true) => " no match here · n, N for the next · q closes",
        _ => " n, N for the next · q closes",
    };
    let place = if pager.is_partial { "(reading earlier parts)".into() } else { format!("{percent}%") };
    let waits = if app.prompt.is_some() { " The agent needs your answer ·" } else { "" };
    let last = match pager.is_searching {
        true => row("/", PLAIN).and(pager.query.text(), PLAIN),
        false => row(&format!(" {} {place} ", pager.title), PLAIN.reversed()).and(waits, WARN).and(keys, DIM),
    };
    rows.push(last.start(app.size.0 - 1));
    let column = 1 + width(&pager.query.text()[..pager.query.caret()]);
    Frame { rows, caret: pager.is_searching.then_some((height, column.min(app.size.0 - 1))), page: true }
}
