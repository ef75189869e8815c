//! A row of styled text, and how it wraps.
//!
//! Text enters a row only through [`Row::and`], which makes control characters visible. So nothing that
//! a model, a tool or a file says can command the terminal.

use std::borrow::Cow;
use std::ops::Range;

use ratatui_core::style::{Color, Style};
use ratatui_core::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = PLAIN.bold();
pub const DIM: Style = PLAIN.dim();
pub const ACCENT: Style = PLAIN.fg(Color::Magenta);
pub const GOOD: Style = PLAIN.fg(Color::Green);
pub const BAD: Style = PLAIN.fg(Color::Red);
pub const WARN: Style = PLAIN.fg(Color::Yellow);
/// A row is not broken inside text of this style, so that a command can be copied.
pub const CODE: Style = PLAIN.fg(Color::Cyan);

/// Within a tinted row, a deeper tint.
pub const DEEPER: Style = PLAIN.bg(Color::Reset);

/// A row's background.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tint {
    Own,
    Added,
    Removed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Wrap {
    /// By the terminal, so that a copy has no added breaks.
    #[default]
    Soft,
    Words,
    Letters,
    /// Not at all: the end is cut off.
    Clip,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    line: Line<'static>,
    wrap: Wrap,
    /// What each further row begins with.
    hang: String,
    pub tint: Option<Tint>,
}

/// Text with no control characters, and none that reorder it.
pub fn clean(text: &str) -> Cow<'_, str> {
    let is_unsafe = |letter: char| {
        letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut shown = String::new();
    for letter in text.chars() {
        match letter {
            '\t' => shown += "    ",
            '\n' => shown.push('⏎'),
            '\0'..' ' => shown.extend(char::from_u32(0x2400 + u32::from(letter))),
            _ if is_unsafe(letter) => shown.extend(letter.escape_unicode()),
            _ => shown.push(letter),
        }
    }
    shown.into()
}

/// The columns that text takes in a row.
pub fn width(text: &str) -> usize {
    if text.bytes().all(|byte| (b' '..0x7f).contains(&byte)) {
        return text.len();
    }
    clean(text).graphemes(true).map(UnicodeWidthStr::width).sum()
}

/// Text with spaces after it, up to `columns`.
pub fn pad(text: &str, columns: usize) -> String {
    format!("{text}{}", " ".repeat(columns.saturating_sub(width(text))))
}

pub fn row(text: &str, style: Style) -> Row {
    Row::default().and(text, style)
}

struct Cell<'a> {
    text: &'a str,
    style: Style,
    width: usize,
}

impl Row {
    pub fn and(mut self, text: &str, style: Style) -> Self {
        self.push(text, style);
        self
    }

    pub fn push(&mut self, text: &str, style: Style) {
        match self.line.spans.last_mut() {
            _ if text.is_empty() => {}
            Some(last) if last.style == style => last.content.to_mut().push_str(&clean(text)),
            _ => self.line.spans.push(Span::styled(clean(text).into_owned(), style)),
        }
    }

    pub fn join(mut self, other: &Self) -> Self {
        other.spans().iter().for_each(|span| self.push(&span.content, span.style));
        self
    }

    /// With `style` laid over these bytes of its text.
    pub fn marked(&self, ranges: &[Range<usize>], style: Style) -> Self {
        let letters =
            self.spans().iter().flat_map(|span| span.content.chars().map(|letter| (letter, span.style)));
        let (mut marked, mut at) = (Self { line: Line::default(), ..self.clone() }, 0);
        for (letter, own) in letters {
            let is_inside = ranges.iter().any(|range| range.contains(&at));
            marked.push(letter.encode_utf8(&mut [0; 4]), if is_inside { own.patch(style) } else { own });
            at += letter.len_utf8();
        }
        marked
    }

    pub fn wrapped(self, wrap: Wrap, hang: &str) -> Self {
        Self { wrap, hang: hang.into(), ..self }
    }

    pub fn words(self, hang: &str) -> Self {
        self.wrapped(Wrap::Words, hang)
    }

    pub fn clipped(self) -> Self {
        self.wrapped(Wrap::Clip, "")
    }

    pub fn tinted(self, tint: Option<Tint>) -> Self {
        Self { tint, ..self }
    }

    pub fn spans(&self) -> &[Span<'static>] {
        &self.line.spans
    }

    pub fn text(&self) -> String {
        self.spans().iter().map(|span| &*span.content).collect()
    }

    pub fn width(&self) -> usize {
        self.spans().iter().map(|span| width(&span.content)).sum()
    }

    /// As much as fits in `columns`.
    pub fn start(&self, columns: usize) -> Self {
        let (mut start, mut used) = (Self::default().tinted(self.tint), 0);
        for cell in self.cells() {
            used += cell.width;
            if used > columns {
                break;
            }
            start.push(cell.text, cell.style);
        }
        start
    }

    /// The rows to print. What should not be broken stays too long, for the terminal to wrap.
    pub fn printed(self, columns: usize) -> Vec<Self> {
        if self.wrap == Wrap::Soft { vec![self] } else { self.split(columns, false) }
    }

    /// Rows of which none is wider than `columns`.
    pub fn fitted(self, columns: usize) -> Vec<Self> {
        self.split(columns, true)
    }

    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.spans().iter().flat_map(|span| {
            span.content.graphemes(true).map(|text| Cell { text, style: span.style, width: text.width() })
        })
    }

    fn split(self, columns: usize, must_fit: bool) -> Vec<Self> {
        if self.width() <= columns {
            return vec![self];
        }
        if self.wrap == Wrap::Clip {
            return vec![self.start(columns.saturating_sub(1)).and("…", DIM)];
        }
        let hang = if width(&self.hang) * 2 < columns { &self.hang[..] } else { "" };
        let (cells, by_words): (Vec<_>, _) = (self.cells().collect(), self.wrap == Wrap::Words);
        let may_break = |at: &usize| {
            let (before, after) = (&cells[at - 1], &cells[*at]);
            let is_gap = before.text == " " || after.text == " " || before.width > 1 || after.width > 1;
            is_gap
                && (before.style, after.style) != (CODE, CODE)
                && !"，。、！？；：）」".contains(after.text)
        };
        let (mut rows, mut start) = (Vec::new(), 0);
        while start < cells.len() {
            let mut next = row(if start > 0 { hang } else { "" }, DIM).tinted(self.tint);
            let mut used = next.width();
            let fitting = cells[start..].iter().take_while(|cell| {
                used += cell.width;
                used <= columns
            });
            let mut end = start + fitting.count().max(1);
            if by_words && end < cells.len() {
                // The first row's own margin is no place for a break.
                let earliest = if start > 0 { start } else { hang.chars().count() } + 1;
                let later =
                    || if must_fit { end } else { (end..cells.len()).find(may_break).unwrap_or(cells.len()) };
                end = (earliest..=end).rev().find(may_break).unwrap_or_else(later);
            }
            let is_blank = |cell: &&Cell| by_words && cell.text == " ";
            let blanks = cells[start..end].iter().rev().take_while(is_blank).count();
            cells[start..end - blanks].iter().for_each(|cell| next.push(cell.text, cell.style));
            rows.push(next);
            start = end + cells[end..].iter().take_while(is_blank).count();
        }
        rows
    }
}

/// `1.2k` for 1,234.
pub fn count(number: u64) -> String {
    let (scaled, unit) = match number {
        0..1_000 => return number.to_string(),
        1_000..999_500 => (number as f64 / 1e3, "k"),
        _ => (number as f64 / 1e6, "M"),
    };
    format!("{scaled:.*}{unit}", usize::from(scaled < 10.0)).replace(".0", "")
}

pub fn duration(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3_600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h {:02}m", seconds / 3_600, seconds / 60 % 60),
    }
}

/// `1 job`, `2 jobs`.
pub fn several(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn money(dollars: f64) -> String {
    format!("${dollars:.*}", if dollars > 0.0 && dollars < 0.01 { 4 } else { 2 })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_command_in_prose_is_never_broken() {
        let prose = row("Now run ", PLAIN).and("cargo test -p long", CODE).and(" and look.", PLAIN).words("");
        let texts: Vec<_> = prose.printed(12).iter().map(Row::text).collect();
        assert_eq!(texts, ["Now run", "cargo test -p long", "and look."]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn fitted_rows_fit_lose_nothing_and_hold_no_control(
            text in "([a-z]{1,12}| |中|한|👩‍👩‍👧|e\u{301}|\x1b\\[2J|\t|\r|\u{9b}|\u{202e}){0,40}",
            wrap in proptest::sample::select(&[Wrap::Soft, Wrap::Words, Wrap::Letters]),
            columns in 2..30_usize,
        ) {
            let rows = row(&text, PLAIN).wrapped(wrap, "  ").fitted(columns);
            prop_assert!(rows.iter().all(|row| row.width() <= columns));
            let shown: String = rows.iter().map(Row::text).collect();
            prop_assert!(!shown.contains(char::is_control));
            prop_assert_eq!(shown.replace(' ', ""), clean(&text).replace(' ', ""));
        }
    }
}
