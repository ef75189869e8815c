//! Writes to the terminal. Text from models and tools is shown there, and never obeyed.

use std::io::{self, ErrorKind, IsTerminal, Write};

use serde::Serialize;

use crate::cli::Failure;

/// `text` with its control characters made visible, except newlines and tabs.
pub fn inert(text: &str) -> String {
    let shown = |c: char| match c {
        '\n' | '\t' => c,
        '\0'..='\x1f' => char::from_u32(0x2400 + c as u32).unwrap_or('?'),
        // The others can reorder a line, so that it reads as a different command.
        '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        _ => c,
    };
    text.replace("\r\n", "\n").chars().map(shown).collect()
}

/// A line on stderr. If nobody reads that any more, the work still goes on.
pub fn progress(line: &str) {
    let _ = io::stderr().write_all((inert(line) + "\n").as_bytes());
}

/// A line on stdout: made inert for a terminal, and exact for a program.
pub fn print(line: &str) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    let line = if out.is_terminal() { inert(line) } else { line.into() };
    match out.write_all((line + "\n").as_bytes()).and_then(|()| out.flush()) {
        // As after `| head`: the reader has what it wanted.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

/// One line of JSON, without the characters that some readers take for line breaks.
pub fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    let line = serde_json::to_string(value).map_err(Failure::failed)?;
    print(&line.replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029").replace('\u{85}', "\\u0085"))
}

/// Rows under their headings, in columns that start at the left.
pub fn print_table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<(), Failure> {
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}  ")).collect::<String>()
    };
    rows.iter().try_for_each(|row| print(line(row).trim_end()))
}
