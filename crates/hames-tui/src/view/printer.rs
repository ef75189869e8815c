//! Turns entries into rows that are printed once.
//!
//! Of a reply that is still arriving, each row is printed as soon as no later text can change it. Only the
//! rest, its tail, is drawn again.

use super::text::{DIM, Row, row};
use super::{Look, entries, markdown};
use crate::state::entry::Entry;

/// In a longer block of code, the lines that are printed are no longer parsed.
const LONG_CODE: usize = 200;

#[derive(Default)]
pub struct Printer {
    stream: Stream,
    /// The last entry took one row, and another such may follow it without a gap.
    was_brief: bool,
    /// Kept until the text or the width changes.
    tail: Option<(usize, Vec<Row>)>,
}

#[derive(Default)]
struct Stream {
    /// All that has come.
    text: String,
    /// Its end, from the block that is not yet wholly printed.
    open: String,
    /// How many rows of `open` are printed.
    printed: usize,
    /// How much of `text` had come when a row was last printed.
    relied_on: usize,
}

impl Printer {
    /// Rows that are not yet wrapped.
    pub fn print(&mut self, entries: &[Entry], look: Look) -> Vec<Row> {
        let (mut rows, mut has_new_line) = (Vec::new(), false);
        for entry in entries {
            self.tail = None;
            match entry {
                Entry::Piece(piece) => {
                    self.stream.text += piece;
                    self.stream.open += piece;
                    has_new_line |= piece.contains('\n');
                }
                Entry::Reply(text) => self.finish(text, look, &mut rows),
                Entry::BrokenOff => self.finish(&self.stream.text.clone(), look, &mut rows),
                other => {
                    let new = entries::rows(other, look);
                    let is_brief = new.len() == 1 && matches!(other, Entry::Call(_) | Entry::Thought { .. });
                    let was_brief = std::mem::replace(&mut self.was_brief, is_brief);
                    rows.extend((!(is_brief && was_brief)).then(Row::default));
                    rows.extend(new);
                }
            }
        }
        if has_new_line {
            self.print_settled(look, &mut rows);
        }
        rows
    }

    fn add(&mut self, new: impl Iterator<Item = Row>, rows: &mut Vec<Row>) {
        let mut new = new.peekable();
        if new.peek().is_some() {
            rows.extend((self.stream.relied_on == 0).then(Row::default));
            rows.extend(new);
            self.was_brief = false;
            self.stream.relied_on = self.stream.text.rfind('\n').map_or(0, |at| at + 1);
        }
    }

    fn print_settled(&mut self, look: Look, rows: &mut Vec<Row>) {
        let lines = &self.stream.open[..self.stream.open.rfind('\n').map_or(0, |at| at + 1)];
        let rendered = markdown::render(lines, look.columns, look.plain);
        // The last row may yet prove to be a heading, or the head of a table.
        let settled =
            rendered.open_table.unwrap_or(rendered.rows.len().saturating_sub(1)).max(self.stream.printed);
        self.add(rendered.rows.into_iter().take(settled).skip(self.stream.printed), rows);
        let Stream { open, printed, .. } = &mut self.stream;
        let (start, before) =
            Some(rendered.last_block).filter(|(_, before)| *before <= settled).unwrap_or_default();
        open.drain(..start);
        *printed = settled - before;
        if *printed > LONG_CODE && open.starts_with("```") {
            let end_of = |line: usize| open.match_indices('\n').nth(line).map_or(0, |(at, _)| at + 1);
            open.drain(end_of(0)..end_of(*printed - 1).max(end_of(0)));
            *printed = 1;
        }
    }

    fn finish(&mut self, text: &str, look: Look, rows: &mut Vec<Row>) {
        let Stream { text: streamed, open, printed, relied_on } = &self.stream;
        // Pieces may have been missed, and then what was printed is not the reply.
        let (source, printed) = match text.strip_prefix(&streamed[..*relied_on]) {
            Some(rest) if *relied_on > 0 => {
                (open[..open.len().saturating_sub(streamed.len() - relied_on)].to_owned() + rest, *printed)
            }
            Some(_) => (text.into(), 0),
            None => {
                rows.extend([Row::default(), row("Part of that was missed. In full:", DIM), Row::default()]);
                (text.into(), 0)
            }
        };
        self.add(markdown::render(&source, look.columns, look.plain).rows.into_iter().skip(printed), rows);
        self.stream = Stream::default();
    }

    pub fn tail(&mut self, look: Look) -> &[Row] {
        let Stream { open, printed, relied_on, .. } = &self.stream;
        self.tail.take_if(|(columns, _)| *columns != look.columns);
        let (_, rows) = self.tail.get_or_insert_with(|| {
            let mut rows = markdown::render(open, look.columns, look.plain).rows;
            rows.drain(..rows.len().min(*printed));
            if *relied_on == 0 && !rows.is_empty() {
                rows.insert(0, Row::default());
            }
            (look.columns, rows)
        });
        rows
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LOOK: Look = Look { columns: 40, plain: false, whole: false, unfold: None };

    fn printed(pieces: impl IntoIterator<Item = String>, reply: &str) -> Vec<Row> {
        let mut printer = Printer::default();
        let entries = pieces.into_iter().map(Entry::Piece).chain([Entry::Reply(reply.into())]);
        entries.flat_map(|entry| printer.print(&[entry], LOOK)).collect()
    }

    #[test]
    fn a_reply_is_printed_again_only_if_what_was_printed_of_it_is_wrong() {
        let texts = |pieces: &[&str]| {
            let rows = printed(pieces.iter().map(|piece| piece.to_string()), "a\nb\nc\nd e");
            rows.iter().map(Row::text).collect::<Vec<_>>().join("|")
        };
        assert_eq!(texts(&["a\nb\n", " e"]), "|a|b|c|d e");
        assert_eq!(texts(&["a\nc\n", "d e"]), "|a||Part of that was missed. In full:||a|b|c|d e");
    }

    #[test]
    fn a_long_block_of_code_streams_whole() {
        let reply = format!(
            "```rust\n{}```\nDone.",
            (0..700).map(|line| format!("let a = {line};\n")).collect::<String>()
        );
        assert_eq!(printed(reply.split_inclusive(' ').map(String::from), &reply), printed([], &reply));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_streamed_reply_reads_as_the_whole_one_does(
            blocks in proptest::collection::vec(proptest::sample::select(&[
                "One **bold** line\nand `more` 中文\n", "# Title\n", "Title\n---\n", "- a\n  - b\n\n- c\n", "1. x\n2. y\n",
                "```py\nif x:\n\n    pass # no\n```\n", "| a | b |\n|---|--:|\n| 1 | long cell |\n| wider one | 2 |\n",
                "> quoted\n>\n> twice\n", "***\n", "- item\n  ```sh\n  ls\n  ```\n", "    indented\n", "<div>\nx\n</div>\n",
            ]), 1..7),
            size in 1..20_usize,
        ) {
            let reply = blocks.join("\n");
            let letters: Vec<char> = reply.chars().collect();
            prop_assert_eq!(printed(letters.chunks(size).map(String::from_iter), &reply), printed([], &reply));
        }

        #[test]
        fn any_text_streams_without_a_panic(reply in "(\n|\n\n|- |1\\. |> |```|\\||-|\\*|#|  |\t|\\[|\\]|:|a|中|\r){0,60}") {
            printed(reply.chars().map(String::from), &reply);
        }
    }
}
