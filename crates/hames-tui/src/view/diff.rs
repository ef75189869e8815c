//! A unified diff, with line numbers and colours.

use unicode_segmentation::UnicodeSegmentation;

use super::highlight::Highlighter;
use super::text::{BAD, BOLD, DEEPER, DIM, GOOD, PLAIN, Row, Tint, Wrap, row};

pub fn tint(line: &str) -> Option<Tint> {
    match line.as_bytes() {
        [b'+', ..] => Some(Tint::Added),
        [b'-', ..] => Some(Tint::Removed),
        _ => None,
    }
}

/// Where a hunk starts in the old and the new file, and how many lines of both it has.
fn hunk(line: &str) -> Option<([usize; 2], [usize; 2])> {
    let mut ranges = line.split(' ').skip(1).map(|range| {
        let (start, length) = range.get(1..)?.split_once(',').unwrap_or((&range[1..], "1"));
        start.parse().ok().zip(length.parse().ok())
    });
    let (old, new) = (ranges.next()??, ranges.next()??);
    Some(([old.0, new.0], [old.1, new.1]))
}

/// A hunk that begins with a bare `@@` has no numbers. With `named`, each file has a heading.
pub fn render(diff: &str, named: bool) -> Vec<Row> {
    let ends = diff.lines().filter(|line| line.starts_with("@@")).filter_map(hunk);
    let last =
        ends.map(|(start, length)| start[0].max(start[1]).saturating_add(length[0].max(length[1]))).max();
    let digits = last.map_or(0, |last| last.to_string().len());
    let hang = " ".repeat(digits + 5);
    let (mut rows, mut highlighter) = (Vec::new(), Highlighter::default());
    let (mut next, mut left, mut old_name, mut is_first) = (None::<[usize; 2]>, [0_usize; 2], "", true);
    let mut lines = diff.lines();
    while let Some(line) = lines.next() {
        // Within a hunk, `--- x` is a removed `-- x`.
        let is_inside = left != [0, 0];
        if line.starts_with("@@") {
            (next, left) =
                hunk(line).map_or((None, [usize::MAX; 2]), |(start, length)| (Some(start), length));
            rows.extend((!std::mem::take(&mut is_first)).then(|| row(&format!("  {:>digits$}", "⋮"), DIM)));
        } else if is_inside && line.starts_with([' ', '+', '-']) {
            let (sign, text) = line.split_at(1);
            let (side, style) = match sign {
                "-" => (0, BAD),
                "+" => (1, GOOD),
                _ => (1, DIM),
            };
            let number = next.map(|next| next[side].to_string()).unwrap_or_default();
            let margin = row(&format!("  {number:>digits$} "), DIM).and(sign, style).and(" ", style);
            // Colours on a removed line would read as if it were still there.
            let shown = if sign == "-" { margin.and(text, PLAIN) } else { highlighter.line(margin, text) };
            rows.push(shown.wrapped(Wrap::Letters, &hang).tinted(tint(line)));
            for side in (0..2).filter(|other| *other == side || sign == " ") {
                left[side] = left[side].saturating_sub(1);
                next.iter_mut().for_each(|next| next[side] = next[side].saturating_add(1));
            }
        } else if line.starts_with("diff ") {
            left = [0, 0];
            // An empty file, a binary one and a change of mode have no `+++` to name them.
            let mut own = lines.clone().take_while(|line| !line.starts_with("diff "));
            if named && !own.any(|line| line.starts_with("+++ ")) {
                let note = match lines.clone().next().and_then(|line| line.split(' ').next()) {
                    Some("new") => " (new)",
                    Some("deleted") => " (deleted)",
                    _ => "",
                };
                heading(&mut rows, line.rsplit(" b/").next().unwrap_or(line), note);
            }
        } else if let Some(name) = line.strip_prefix("--- ") {
            old_name = name.strip_prefix("a/").unwrap_or(name);
        } else if let Some(name) = line.strip_prefix("+++ ") {
            let new_name = name.strip_prefix("b/").unwrap_or(name);
            let (name, note) = match (old_name, new_name) {
                (name, "/dev/null") => (name, " (deleted)".into()),
                ("/dev/null", name) => (name, " (new)".into()),
                (old, new) => (new, if old == new { String::new() } else { format!(" (was {old})") }),
            };
            if named {
                heading(&mut rows, name, &note);
            }
            (highlighter, is_first) = (Highlighter::new(name.trim_end()), true);
        } else if !["\\ No newline", "index ", "new file", "deleted file"]
            .iter()
            .any(|start| line.starts_with(start))
        {
            rows.push(row("  ", DIM).and(line, DIM));
        }
    }
    mark_changed_words(&mut rows, hang.len());
    rows
}

fn heading(rows: &mut Vec<Row>, name: &str, note: &str) {
    rows.extend((!rows.is_empty()).then(Row::default));
    rows.push(row("  ", DIM).and(name.trim_end(), BOLD).and(note, DIM));
}

/// Where some lines are replaced by as many, shows what differs in each pair.
fn mark_changed_words(rows: &mut [Row], margin: usize) {
    let mut runs = rows.chunk_by_mut(|one, next| one.tint == next.tint).peekable();
    while let Some(old) = runs.next() {
        let replaces = |new: &&mut [Row]| {
            (old[0].tint, new[0].tint, old.len()) == (Some(Tint::Removed), Some(Tint::Added), new.len())
        };
        for (new, old) in runs.next_if(replaces).into_iter().flatten().zip(old) {
            let (before, after) = (old.text(), new.text());
            let [before, after] =
                [&before, &after].map(|text| text.get(margin..).unwrap_or_default().split_word_bounds());
            let shared = |pairs: &mut dyn Iterator<Item = (&str, &str)>| -> usize {
                pairs.take_while(|(old, new)| old == new).map(|(same, _)| same.len()).sum()
            };
            let (shortest, start) = (
                before.as_str().len().min(after.as_str().len()),
                shared(&mut before.clone().zip(after.clone())),
            );
            let end = shared(&mut before.rev().zip(after.rev())).min(shortest - start);
            if (start + end) * 3 > shortest {
                for row in [old, new] {
                    *row =
                        row.marked(std::slice::from_ref(&(margin + start..row.text().len() - end)), DEEPER);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_changed_words_of_a_similar_line_are_marked() {
        let rows = render(
            "@@ -1,3 +1,3 @@\n-say(中, Helo) now\n-one\n-a a\n+say(中, Hello) now\n+other\n+a a a\n",
            false,
        );
        let spans = rows.iter().flat_map(Row::spans).filter(|span| span.style.bg.is_some());
        assert_eq!(spans.map(|span| &*span.content).collect::<Vec<_>>(), ["Helo", "Hello", " a"]);
    }

    #[test]
    fn a_file_without_changed_lines_is_named() {
        let diff = "diff --git a/e b/e\nnew file mode 100644\ndiff --git a/x b/x\nold mode 100644\nnew mode 100755\n";
        let texts: Vec<_> = render(diff, true).iter().map(Row::text).collect();
        assert_eq!(texts, ["  e (new)", "", "  x", "  old mode 100644", "  new mode 100755"]);
    }

    #[test]
    fn lines_are_numbered_by_their_own_side_and_a_removed_comment_is_no_heading() {
        let diff = "--- a/x.sql\n+++ b/x.sql\n@@ -9,3 +9,2 @@\n a\n--- b\n-c\n+d\n--- a/y\n+++ /dev/null\n@@ -1 +0,0 @@\n-e\n";
        let texts: Vec<_> = render(diff, true).iter().map(Row::text).collect();
        let wanted =
            ["  x.sql", "   9   a", "  10 - -- b", "  11 - c", "  10 + d", "", "  y (deleted)", "   1 - e"];
        assert_eq!(texts, wanted);
    }
}
