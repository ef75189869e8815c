//! The state as rows: entries for the transcript, and the live rows below it.

pub mod agents;
pub mod composer;
mod dialog;
mod diff;
mod entries;
mod highlight;
pub mod markdown;
pub mod pager;
pub mod printer;
pub mod status;
mod table;
pub mod text;
mod working;

use printer::Printer;
use text::{DIM, Row, row};

use crate::keys::{Action, Key};
use crate::state::App;

/// What is drawn anew whenever it changes.
#[derive(Default)]
pub struct Frame {
    /// None is wider than the terminal, and together they are no higher.
    pub rows: Vec<Row>,
    /// The row and the column at which the person types.
    pub caret: Option<(usize, usize)>,
    /// It takes the whole screen.
    pub page: bool,
}

impl Frame {
    fn add(&mut self, rows: impl IntoIterator<Item = Row>, columns: usize) {
        self.rows.extend(rows.into_iter().flat_map(|row| row.fitted(columns)));
    }

    fn append(&mut self, other: Self) {
        self.caret = other.caret.map(|(row, column)| (self.rows.len() + row, column)).or(self.caret);
        self.rows.extend(other.rows);
    }
}

/// How entries are shown.
#[derive(Clone, Copy)]
pub struct Look {
    pub columns: usize,
    /// For a screen reader: words in place of marks.
    pub plain: bool,
    /// Nothing is folded.
    pub whole: bool,
    /// The key that shows what is folded.
    pub unfold: Option<Key>,
}

impl Look {
    pub fn of(app: &App) -> Self {
        Self {
            columns: app.size.0,
            plain: app.plain,
            whole: app.verbose,
            unfold: app.keymap.bound(Action::Transcript).next(),
        }
    }

    /// A line that sets apart the place where keys go.
    fn rule(self) -> Option<Row> {
        (!self.plain).then(|| row(&"─".repeat(self.columns - 1), DIM))
    }

    fn mark(self, mark: &'static str, words: &'static str) -> &'static str {
        if self.plain { words } else { mark }
    }
}

pub fn frame(app: &App, printer: &mut Printer) -> Frame {
    if let Some(pager) = &app.pager {
        return pager::frame(pager, app);
    }
    let (columns, height) = app.size;
    let mut bottom = Frame::default();
    if let Some(open) = &app.dialog {
        bottom.append(dialog::frame(open, app, true));
        if open.unasked_until.is_some() && !app.draft.is_empty() {
            bottom.append(composer::frame(app));
        }
    } else {
        bottom.add(working::rows(app), columns);
        if let Some(prompt) = &app.prompt {
            bottom.append(dialog::frame(&prompt.dialog, app, app.is_prompting()));
        }
        if app.prompt.is_none() || !app.draft.is_empty() {
            bottom.append(composer::frame(app));
        }
        bottom.add(status::rows(app), columns);
    }

    // What is still arriving gets the room that is left, and shows its end.
    let mut frame = Frame::default();
    if !app.plain {
        frame.add(printer.tail(Look::of(app)).iter().rev().take(height).rev().cloned(), columns);
        frame.add(working::calls(app), columns);
    }
    frame.append(bottom);
    let spare = frame.rows.len().saturating_sub(height);
    let cut = frame.caret.map_or(spare, |(row, _)| spare.min(row));
    frame.rows.drain(..cut);
    frame.rows.truncate(height);
    frame.caret = frame.caret.map(|(row, column)| (row - cut, column.min(columns - 1)));
    frame
}
