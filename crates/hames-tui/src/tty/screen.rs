//! Draws a few live rows below a transcript that belongs to the terminal.
//!
//! What is printed is never touched again, and the screen is never cleared. All movement is relative to
//! the cursor, so nothing waits for the terminal to say where that is. ratatui's own inline viewport
//! does both, and cannot change its height.

use std::cmp::Ordering;

use super::paint::Palette;
use crate::view::Frame;
use crate::view::text::Row;

/// From the first column but one: tmux takes an erasure from the top left for a clearing, and keeps a copy.
const ERASE_BELOW: &str = "\r\x1b[2K\x1b[C\x1b[J\r";
/// The second has the wheel send arrow keys.
const OPEN_PAGE: &str = "\x1b[?1049h\x1b[?1007h\x1b[H";
const CLOSE_PAGE: &str = "\x1b[?1007l\x1b[?1049l";

#[derive(Default)]
pub struct Screen {
    pub palette: Palette,
    /// The terminal wraps its lines anew when its width changes.
    pub reflows: bool,
    /// Each live row as painted, and its width.
    rows: Vec<(String, usize)>,
    /// The cursor's row among those, and its column.
    cursor: (usize, usize),
    shown: bool,
    size: (usize, usize),
    paging: bool,
}

impl Screen {
    pub fn new(palette: Palette, reflows: bool) -> Self {
        Self { palette, reflows, ..Self::default() }
    }

    /// What to write so that `printed` joins the transcript and `frame` stands below it.
    pub fn draw(&mut self, printed: &[Row], frame: &Frame, size: (usize, usize)) -> String {
        let mut out = String::new();
        if size != self.size || !printed.is_empty() || frame.page != self.paging {
            out += &self.erase(size.0);
            self.size = size;
            if frame.page {
                out += OPEN_PAGE;
                self.paging = true;
            }
        }
        for row in printed {
            out += &self.palette.paint(row, true);
            out += "\r\n";
        }
        for (at, row) in frame.rows.iter().enumerate() {
            let new = (self.palette.paint(row, frame.page), row.width());
            let old = self.rows.get(at);
            if old == Some(&new) {
                continue;
            }
            // A typed letter is only echoed, so that a screen reader does not repeat the line.
            match old.filter(|old| self.cursor == (at, old.1)).and_then(|old| new.0.strip_prefix(&old.0)) {
                Some(more) if !is_doubtful(&new.0) => out += more,
                _ => out += &format!("{}\r\x1b[2K{}", self.go_to(at), unwrapped(&new.0)),
            }
            self.cursor = (at, if is_doubtful(&new.0) { usize::MAX } else { new.1 });
            if at < self.rows.len() { self.rows[at] = new } else { self.rows.push(new) }
        }
        if self.rows.len() > frame.rows.len() {
            out += &(self.go_to(frame.rows.len()) + ERASE_BELOW);
            self.rows.truncate(frame.rows.len());
        }
        let (row, column) = frame.caret.unwrap_or_default();
        if self.cursor != (row, column) {
            out += &(self.go_to(row) + "\r");
            match frame.rows.get(row).filter(|_| is_doubtful(&self.rows[row].0)) {
                // Writing the row up to the caret puts the cursor where this terminal thinks that is.
                Some(text) => out += &unwrapped(&self.palette.paint(&text.start(column), false)),
                None if column > 0 => out += &format!("\x1b[{column}C"),
                None => {}
            }
            self.cursor = (row, column);
        }
        let was_shown = std::mem::replace(&mut self.shown, frame.caret.is_some());
        if !out.contains(['\x1b', '\r']) && was_shown == self.shown {
            return out;
        }
        // One synchronised update, with the cursor hidden while it moves.
        format!("\x1b[?2026h\x1b[?25l{out}{}\x1b[?2026l", if self.shown { "\x1b[?25h" } else { "" })
    }

    /// What to write to remove the live rows from a terminal that is now `width` wide.
    pub fn erase(&mut self, width: usize) -> String {
        let (rows, (row, column)) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.cursor));
        if std::mem::take(&mut self.paging) {
            return CLOSE_PAGE.to_owned() + ERASE_BELOW;
        }
        let mut above = row;
        if self.reflows && width < self.size.0 {
            let wraps = |length: usize| length.saturating_sub(1) / width;
            above += rows.iter().take(row).map(|(_, length)| wraps(*length)).sum::<usize>();
            above += rows.get(row).map_or(0, |(_, length)| wraps((column + 1).min(*length)));
        }
        if above > 0 { format!("\x1b[{above}A{ERASE_BELOW}") } else { ERASE_BELOW.into() }
    }

    fn go_to(&mut self, row: usize) -> String {
        let (from, _) = std::mem::replace(&mut self.cursor, (row, 0));
        match row.cmp(&from) {
            Ordering::Less => format!("\x1b[{}A", from - row),
            // A line feed scrolls at the bottom, where a cursor movement would stop.
            _ => "\n".repeat(row - from),
        }
    }
}

/// Whether terminals disagree on the width of this text, as they do for emoji.
fn is_doubtful(text: &str) -> bool {
    text.contains(|letter| matches!(letter, '\u{200d}' | '\u{fe0f}' | '\u{1f000}'..))
}

/// A row that wrapped would upset the count of rows.
fn unwrapped(text: &str) -> String {
    if is_doubtful(text) { format!("\x1b[?7l{text}\x1b[?7h") } else { text.into() }
}
