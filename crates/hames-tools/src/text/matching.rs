//! Finds the text that an edit means, and fits the new text to the file's indentation.

use similar::DiffTag;

use super::document::{Splice, diff};

/// The search for a near miss looks no further than this into a file.
const MAX_LINES_COMPARED: usize = 20_000;
const MAX_LINES_SHOWN: usize = 30;

/// A text as lines, with the offset of each.
pub struct Lines<'a> {
    pub lines: Vec<&'a str>,
    /// One more than there are lines: the last is the text's length.
    pub offsets: Vec<usize>,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        let offsets = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { lines: text.split_terminator('\n').collect(), offsets }
    }

    /// Where `wanted` stands, from line `from` on: exactly, or failing that loosely, which the flag tells.
    pub fn find(&self, wanted: &[&str], from: usize) -> (Vec<usize>, bool) {
        fn places<T: PartialEq>(lines: &[T], wanted: &[T], from: usize) -> Vec<usize> {
            lines
                .windows(wanted.len().max(1))
                .zip(from..)
                .filter(|(window, _)| *window == wanted)
                .map(|(_, at)| at)
                .collect()
        }
        let rest = &self.lines[from..];
        let exact = places(rest, wanted, from);
        if !exact.is_empty() {
            return (exact, false);
        }
        let loosened = |lines: &[&str]| lines.iter().map(|line| loosen(line)).collect::<Vec<_>>();
        (places(&loosened(rest), &loosened(wanted), from), true)
    }

    /// Replaces the lines at `at`, which the model wrote as `old`. Lines that it keeps stay as the
    /// file has them, and others are indented as the file would.
    pub fn replace(&self, at: usize, old: &[&str], new: &[&str]) -> Splice {
        let real = &self.lines[at..at + old.len()];
        let indents: Vec<_> = old
            .iter()
            .zip(real)
            .filter(|(old, _)| !old.trim().is_empty())
            .map(|(old, real)| (indent(old), indent(real)))
            .collect();
        let mut text = String::new();
        for (tag, old_range, new_range) in diff(old, new).iter().map(|op| op.as_tag_tuple()) {
            match tag {
                DiffTag::Equal => text.extend(real[old_range].iter().flat_map(|line| [line, "\n"])),
                _ => text.extend(new[new_range].iter().map(|line| reindent(line, &indents) + "\n")),
            }
        }
        (self.offsets[at]..self.offsets[at + old.len()], text)
    }

    /// Shows the lines most like `wanted`, with whitespace made visible.
    pub fn nearest(&self, wanted: &[&str]) -> String {
        let sample: Vec<_> = wanted.iter().take(6).map(|line| clipped(line.trim())).collect();
        let score = |at: usize| -> f64 {
            let pairs = self.lines[at..].iter().zip(&sample);
            pairs
                .map(|(line, wanted)| {
                    strsim::sorensen_dice(clipped(line.trim()), wanted) * wanted.len() as f64
                })
                .sum()
        };
        let scored = (0..self.lines.len().min(MAX_LINES_COMPARED)).rev().map(|at| (score(at), at));
        let Some((_, best)) = scored.max_by(|a, b| a.0.total_cmp(&b.0)) else {
            return "The file is empty.".into();
        };
        let range =
            best.saturating_sub(2)..self.lines.len().min(best + wanted.len().min(MAX_LINES_SHOWN) + 2);
        let visible = |line: &&str| {
            let content = line.trim_end_matches(' ');
            content.replace('\t', "→") + &"·".repeat(line.len() - content.len())
        };
        let text = self.lines[range.clone()].iter().map(visible).collect::<Vec<_>>().join("\n");
        let legend = if text.contains(['→', '·']) { " (→ is a tab, · a trailing space)" } else { "" };
        format!("The nearest text is at lines {}-{}{legend}:\n{text}", range.start + 1, range.end)
    }
}

fn clipped(line: &str) -> &str {
    &line[..line.floor_char_boundary(200)]
}

/// A line without the differences that models get wrong: spacing, and typographic quotes and dashes.
fn loosen(line: &str) -> String {
    let plain = |c| match c {
        '‘' | '’' => '\'',
        '“' | '”' => '"',
        '‐'..='―' | '−' => '-',
        other => other,
    };
    line.split_whitespace().flat_map(|word| word.chars().map(plain).chain([' '])).collect()
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// `known` pairs an indentation as the model wrote it with what the file has there.
fn reindent(line: &str, known: &[(&str, &str)]) -> String {
    let own = indent(line);
    let content = &line[own.len()..];
    if content.is_empty() || known.iter().all(|(written, real)| written == real) {
        return line.into();
    }
    if let Some((_, real)) = known.iter().find(|(written, _)| *written == own) {
        return format!("{real}{content}");
    }
    // A new depth: as far from a known one as the model made it, in the file's units.
    let (written, real) = known
        .iter()
        .max_by_key(|(written, real)| (!real.is_empty(), !written.is_empty()))
        .copied()
        .unwrap_or_default();
    let unit = real.chars().chain(own.chars()).next().unwrap_or(' ');
    let length = |indent: &str| indent.len() as f64;
    let scale = match known.iter().find(|(other, _)| other.len() != written.len()) {
        Some((other, other_real)) => (length(real) - length(other_real)) / (length(written) - length(other)),
        None if own.starts_with(unit) || written.starts_with(unit) => 1.0,
        None if !written.is_empty() => length(real) / length(written),
        None if unit == '\t' => 0.25,
        None => 4.0,
    };
    let depth = (length(real) + (length(own) - length(written)) * scale).round().max(0.0);
    std::iter::repeat_n(unit, depth as usize).chain(content.chars()).collect()
}

/// Lists line numbers, given from 0, for the model.
pub fn numbers(lines: &[usize]) -> String {
    let shown: Vec<_> = lines.iter().take(20).map(|line| (line + 1).to_string()).collect();
    shown.join(", ") + if lines.len() > shown.len() { ", ..." } else { "" }
}

/// The splices that turn `old` into `new` in `text`, and whether the match was loose.
pub fn edit(text: &str, old: &str, new: &str, all: bool) -> Result<(Vec<Splice>, bool), String> {
    let lines = Lines::new(text);
    let ambiguous = |places: &[usize]| {
        format!(
            "old_string occurs {} times, at lines {}. Nothing was changed. Try again with \"replace_all\": true to change them all, \
             or with more of the surrounding text to pick one.",
            places.len(),
            numbers(places)
        )
    };
    let mut exact: Vec<_> = text.match_indices(old).map(|(at, _)| at).collect();
    if let ([only], false) = (&exact[..], all) {
        // Two matches that overlap are two as well.
        let next = text.ceil_char_boundary(only + 1);
        exact.extend(text[next..].find(old).map(|at| next + at));
    }
    if exact.len() > 1 && !all {
        return Err(ambiguous(
            &exact
                .iter()
                .map(|at| lines.offsets.partition_point(|offset| offset <= at) - 1)
                .collect::<Vec<_>>(),
        ));
    }
    if !exact.is_empty() {
        return Ok((exact.into_iter().map(|at| (at..at + old.len(), new.to_owned())).collect(), false));
    }
    let (old_text, new_text) = (old, new);
    let (mut old, mut new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    // Blank lines around the text say nothing about where it is.
    for _both_ends in 0..2 {
        while old.pop_if(|line| line.trim().is_empty()).is_some() {
            new.pop_if(|line| line.trim().is_empty());
        }
        old.reverse();
        new.reverse();
    }
    match &lines.find(&old, 0).0[..] {
        [] => by_words(text, old_text, new_text).map(|splice| (vec![splice], true)).ok_or_else(|| {
            format!("old_string is not in the file, so nothing was changed. {}\nCall edit again with old_string copied exactly from it.", lines.nearest(&old))
        }),
        [at] => Ok((vec![lines.replace(*at, &old, &new)], true)),
        several => Err(format!("old_string matches only if whitespace is ignored, and then at lines {}. Nothing was changed. Try again with text copied exactly from the file. {}", numbers(several), lines.nearest(&old))),
    }
}

/// For a model that misremembers line breaks or letter case: finds the one place with the words of
/// `old`, and changes only the words that `new` changes. Those must match exactly, on one line.
fn by_words(text: &str, old: &str, new: &str) -> Option<Splice> {
    let offset = |whole: &str, word: &str| word.as_ptr().addr() - whole.as_ptr().addr();
    let span = |whole: &str, words: &[&str]| {
        Some(offset(whole, words.first()?)..offset(whole, words.last()?) + words.last()?.len())
    };
    let [words, old_words, new_words] =
        [text, old, new].map(|text| text.split_whitespace().collect::<Vec<_>>());
    let mut places = words.windows(old_words.len().max(1)).filter(|window| {
        window.iter().map(|word| word.to_lowercase()).eq(old_words.iter().map(|word| word.to_lowercase()))
    });
    let found = places.next().filter(|_| places.next().is_none())?;
    // Each side keeps a word, so that a pure insertion or removal has a place.
    let spare = old_words.len().min(new_words.len()).checked_sub(1)?;
    let front = old_words.iter().zip(&new_words).take_while(|(a, b)| a == b).take(spare).count();
    let back = old_words
        .iter()
        .rev()
        .zip(new_words.iter().rev())
        .take_while(|(a, b)| a == b)
        .take(spare - front)
        .count();
    if found[front..found.len() - back] != old_words[front..old_words.len() - back] {
        return None;
    }
    let (from, to) = (
        span(text, &found[front..found.len() - back])?,
        span(new, &new_words[front..new_words.len() - back])?,
    );
    (!text[from.clone()].contains('\n') && !new[to.clone()].contains('\n')).then(|| (from, new[to].into()))
}

#[cfg(test)]
mod tests {
    use super::super::document::Document;
    use super::*;

    fn edited(text: &str, old: &str, new: &str) -> Result<String, String> {
        let document = Document::decode(text.as_bytes()).unwrap();
        let (splices, _) = edit(&document.text, old, new, false)?;
        Ok(String::from_utf8(document.splice(&splices)?).unwrap())
    }

    #[test]
    fn a_loose_match_takes_on_the_files_indentation() {
        let cases = [
            (
                "\tif a {\n\t\tb()\n\t}\n",
                "    if a {\n        b()",
                "    if a {\n        if c {\n            b()\n        }",
                "\tif a {\n\t\tif c {\n\t\t\tb()\n\t\t}\n\t}\n",
            ),
            (
                "all:\n\tcc a.c\n",
                "    cc a.c",
                "    cc a.c \\\n        b.c\nclean:",
                "all:\n\tcc a.c \\\n\t\tb.c\nclean:\n",
            ),
            (
                "    x = 1\n    y = 2\n",
                "x = 1\ny = 2",
                "if z:\n    x = 1\ny = 3",
                "    if z:\n        x = 1\n    y = 3\n",
            ),
            (
                "def f(a):\n    return a - 1\n",
                "def f(a): return a - 1",
                "def f(a): return a + 1",
                "def f(a):\n    return a + 1\n",
            ),
            ("LIMIT = 3\n", "limit = 3", "limit = 4", "LIMIT = 4\n"),
            ("    a\n", "\ta", "\tb\n\t\tc", "    b\n        c\n"),
            ("say(“hi”)  \nend", "\nsay(\"hi\")\nend\n\n", "\nsay(\"hi\")\nfin\n\n", "say(“hi”)  \nfin"),
        ];
        for (text, old, new, wanted) in cases {
            assert_eq!(edited(text, old, new).unwrap(), wanted);
        }
    }

    #[test]
    fn overlapping_and_loose_matches_must_be_unique_too() {
        assert!(edited("a\na\na\n", "a\na", "b").unwrap_err().contains("lines 1, 2"));
        assert!(edited("\ta b\n\t\ta b\n", "  a  b", "c").unwrap_err().contains("lines 1, 2"));
    }
}
