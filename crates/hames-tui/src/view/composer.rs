//! The draft, wrapped, with the terminal's own cursor at its caret, which is where an input method draws.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use super::text::{ACCENT, DIM, PLAIN, Row, WARN, row, width};
use super::{Frame, Look};
use crate::state::App;
use crate::state::editor::Editor;

/// The margin, and a column for the caret at the end of a full row.
const RESERVED: usize = 3;

/// One line as rows, broken after a space where there is one.
fn wrap(text: &str, line: Range<usize>, columns: usize) -> Vec<Range<usize>> {
    let (mut rows, mut start, mut used, mut gap) = (Vec::new(), line.start, 0, None);
    for (offset, grapheme) in text[line.clone()].grapheme_indices(true) {
        let (at, size) = (line.start + offset, width(grapheme));
        while used + size > columns.saturating_sub(RESERVED) && at > start {
            let end = gap.take().unwrap_or(at);
            rows.push(start..end);
            (start, used) = (end, width(&text[end..at]));
        }
        used += size;
        gap = if grapheme == " " || size > 1 { Some(at + grapheme.len()) } else { gap };
    }
    rows.push(start..line.end);
    rows
}

/// The rows of the caret's line and of up to `around` lines on each side, and which of them is the caret's.
fn lay_out(editor: &Editor, columns: usize, around: usize) -> (Vec<Range<usize>>, usize) {
    let (text, own) = (editor.text(), editor.line(editor.caret()));
    let before = std::iter::successors(Some(own), |line| Some(editor.line(line.start.checked_sub(1)?)));
    let (above, first) = before.take(around + 1).enumerate().last().unwrap_or_default();
    let lines =
        std::iter::successors(Some(first), |line| (line.end < text.len()).then(|| editor.line(line.end + 1)));
    let rows: Vec<_> = lines.take(above + 1 + around).flat_map(|line| wrap(text, line, columns)).collect();
    let at = rows.iter().rposition(|row| row.start <= editor.caret()).unwrap_or(0);
    (rows, at)
}

/// The place above or below the caret, if there is a row.
pub fn beside(editor: &Editor, columns: usize, up: bool) -> Option<usize> {
    let (text, (rows, at)) = (editor.text(), lay_out(editor, columns, 1));
    let index = if up { at.checked_sub(1)? } else { at + 1 };
    let (target, column) = (rows.get(index)?, width(&text[rows[at].start..editor.caret()]));
    let starts = text[target.clone()].grapheme_indices(true).map(|(offset, _)| target.start + offset);
    // The end of a wrapped row is the start of the next.
    let end = rows.get(index + 1).is_none_or(|next| next.start > target.end).then_some(target.end);
    starts.chain(end).take_while(|place| width(&text[target.start..*place]) <= column).last()
}

/// At most `most` rows of an editor, around its caret.
pub fn field(editor: &Editor, mark: Row, hint: &str, columns: usize, most: usize) -> Frame {
    let (text, (rows, at)) = (editor.text(), lay_out(editor, columns, most));
    let first = at.saturating_sub(most / 2).min(rows.len().saturating_sub(most));
    let shown = rows.iter().skip(first).take(most).map(|range| match range.start {
        0 if text.is_empty() => mark.clone().and(hint, DIM).clipped().fitted(columns).swap_remove(0),
        0 => mark.clone().and(&text[range.clone()], PLAIN).start(columns),
        _ => row("  ", PLAIN).and(&text[range.clone()], PLAIN).start(columns),
    });
    let caret = Some((at - first, 2 + width(&text[rows[at].start..editor.caret()])));
    Frame { rows: shown.collect(), caret, page: false }
}

pub fn frame(app: &App) -> Frame {
    let (look, most) = (Look::of(app), (app.size.1 / 2).clamp(1, 16));
    let mark =
        row(look.mark("› ", "> "), if app.draft.text().starts_with('!') { WARN } else { ACCENT }.bold());
    let hint = match app.is_working() {
        _ if app.plain => "",
        true => "Steer the agent, or queue a message",
        false => "Describe a task",
    };
    let mut frame = Frame { rows: vec![Row::default()], ..Frame::default() };
    frame.rows.extend(look.rule());
    frame.append(field(&app.draft, mark, hint, look.columns, most));
    let lines = app.draft.text().matches('\n').count() + 1;
    if lines > most {
        let line = app.draft.text()[..app.draft.caret()].matches('\n').count() + 1;
        frame.add([row(&format!("  line {line} of {lines}"), DIM).clipped()], look.columns);
    }
    frame.rows.extend(look.rule());
    frame.caret = frame.caret.filter(|_| !app.is_prompting());
    frame
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::keys::Action;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_cursor_stands_just_after_the_text_before_the_caret(
            text in "([a-z]{1,9}| |\n|中|한|👩‍👩‍👧|\t){0,30}", back in 0..30_usize, columns in 8..24_usize,
        ) {
            let mut editor = Editor::default();
            editor.insert(&text);
            (0..back).for_each(|_| editor.act(Action::Left));
            let Frame { rows, caret, .. } = field(&editor, row("  ", PLAIN), "", columns, 500);
            let (at, column) = caret.unwrap();
            prop_assert!(column < columns && rows.iter().all(|row| row.width() < columns));
            let before = rows[..at].iter().map(Row::text).collect::<String>() + &rows[at].start(column).text();
            prop_assert_eq!(before.replace(' ', ""), text[..editor.caret()].replace([' ', '\n', '\t'], ""));
        }
    }
}
