//! A table, narrowed to the terminal by wrapping its widest columns.

use pulldown_cmark::Alignment;

use super::text::{DIM, PLAIN, Row, row};

const GAP: &str = "   ";
const NARROWEST: usize = 8;

/// The first of `cells` is the heading.
pub fn table(cells: &[Vec<Row>], alignments: &[Alignment], columns: usize, plain: bool) -> Vec<Row> {
    let widest = |at| cells.iter().filter_map(|cells| cells.get(at)).map(Row::width).max().unwrap_or(0);
    let mut widths: Vec<usize> = (0..alignments.len()).map(widest).collect();
    let room = columns.saturating_sub(GAP.len() * widths.len().saturating_sub(1));
    let fits = |most: &usize| widths.iter().map(|width| width.min(most)).sum::<usize>() <= room;
    let Some(most) = (NARROWEST..=room).rev().find(fits).filter(|_| !plain) else { return records(cells) };
    widths.iter_mut().for_each(|width| *width = most.min(*width));

    let mut rows = Vec::new();
    for (number, cells) in cells.iter().enumerate() {
        let wrapped: Vec<_> =
            cells.iter().zip(&widths).map(|(cell, width)| cell.clone().words("").fitted(*width)).collect();
        for line in 0..wrapped.iter().map(Vec::len).max().unwrap_or(0) {
            let (mut joined, mut edge) = (Row::default(), 0);
            for ((cell, width), alignment) in wrapped.iter().zip(&widths).zip(alignments) {
                if let Some(piece) = cell.get(line) {
                    let spare = width.saturating_sub(piece.width());
                    let start = edge
                        + match alignment {
                            Alignment::Right => spare,
                            Alignment::Center => spare / 2,
                            _ => 0,
                        };
                    let spaces = " ".repeat(start.saturating_sub(joined.width()));
                    joined = joined.and(&spaces, PLAIN).join(piece);
                }
                edge += width + GAP.len();
            }
            rows.push(joined);
        }
        if number == 0 {
            rows.push(row(&widths.iter().map(|width| "─".repeat(*width)).collect::<Vec<_>>().join(GAP), DIM));
        }
    }
    rows
}

/// Each cell on a row of its own, after its heading.
fn records(cells: &[Vec<Row>]) -> Vec<Row> {
    let Some((headings, records)) = cells.split_first() else { return Vec::new() };
    let record = |cells: &Vec<Row>| {
        let field = |(heading, cell): (&Row, &Row)| heading.clone().and(": ", PLAIN).join(cell).words("  ");
        headings.iter().zip(cells).map(field).collect::<Vec<_>>()
    };
    if records.is_empty() {
        headings.clone()
    } else {
        records.iter().map(record).collect::<Vec<_>>().join(&Row::default())
    }
}
