//! The `*** Begin Patch` format that Codex's models are trained on.

use super::document::Splice;
use super::matching::{Lines, numbers};

#[derive(Debug, PartialEq)]
pub struct FilePatch<'a> {
    pub path: &'a str,
    pub action: Action<'a>,
}

#[derive(Debug, PartialEq)]
pub enum Action<'a> {
    Add(String),
    Delete,
    Update { move_to: Option<&'a str>, hunks: Vec<Hunk<'a>> },
}

#[derive(Debug, Default, PartialEq)]
pub struct Hunk<'a> {
    /// Lines that stand somewhere above the change, outermost first.
    anchors: Vec<&'a str>,
    old: Vec<&'a str>,
    new: Vec<&'a str>,
    at_end: bool,
}

impl Hunk<'_> {
    fn is_empty(&self) -> bool {
        self.old.is_empty() && self.new.is_empty()
    }
}

pub fn parse(patch: &str) -> Result<Vec<FilePatch<'_>>, String> {
    // Models often wrap the patch in a here-document or a code fence.
    let mut lines = patch
        .lines()
        .zip(1..)
        .skip_while(|(line, _)| line.trim_start_matches('\u{feff}').trim() != "*** Begin Patch");
    lines.next().ok_or(
        "The patch must start with the line `*** Begin Patch`. tool_search for apply_patch shows the format.",
    )?;
    let mut files: Vec<FilePatch> = Vec::new();
    // A blank line is a blank line of the file, unless it only sets off the next marker.
    let mut blanks = 0;
    for (line, number) in lines {
        let header = |marker: &str| line.strip_prefix(marker).map(str::trim).filter(|path| !path.is_empty());
        let starts = [
            ("*** Add File:", Action::Add(String::new())),
            ("*** Delete File:", Action::Delete),
            ("*** Update File:", Action::Update { move_to: None, hunks: Vec::new() }),
        ];
        if line.is_empty() {
            blanks += 1;
            continue;
        }
        let blanks = std::mem::take(&mut blanks);
        if line.trim_end() == "*** End Patch" {
            return if files.is_empty() { Err("The patch names no file.".into()) } else { Ok(files) };
        }
        if let Some(file) =
            starts.into_iter().find_map(|(marker, action)| Some(FilePatch { path: header(marker)?, action }))
        {
            files.push(file);
            continue;
        }
        let wrong =
            |expected: &str| format!("Line {number} of the patch must start with {expected}, but is: {line}");
        match files.last_mut().map(|file| &mut file.action) {
            Some(Action::Add(content)) => content.extend([
                &"\n".repeat(blanks),
                line.strip_prefix('+').ok_or_else(|| wrong("`+`"))?,
                "\n",
            ]),
            Some(Action::Update { move_to, .. }) if line.starts_with("*** Move to:") => {
                *move_to = header("*** Move to:")
            }
            Some(Action::Update { hunks, .. }) => {
                add_line(hunks, line, blanks).ok_or_else(|| wrong("a space, `-`, `+` or `@@`"))?
            }
            _ => return Err(wrong("`*** Add File:`, `*** Update File:` or `*** Delete File:`")),
        }
    }
    Err("The patch must end with the line `*** End Patch`. If it was cut off, send it in smaller pieces."
        .into())
}

fn add_line<'a>(hunks: &mut Vec<Hunk<'a>>, line: &'a str, blanks: usize) -> Option<()> {
    if hunks.last().is_none_or(|hunk| line.starts_with("@@") && !hunk.is_empty()) {
        hunks.push(Hunk::default());
    }
    let hunk = hunks.last_mut()?;
    if let Some(anchor) = line.strip_prefix("@@") {
        // A unified diff's line numbers are no anchor, but the text after them is.
        let numbered = anchor
            .split_once("@@")
            .filter(|(numbers, _)| numbers.chars().all(|c| "0123456789+-, ".contains(c)));
        hunk.anchors.extend(
            Some(numbered.map_or(anchor, |(_, rest)| rest).trim()).filter(|anchor| !anchor.is_empty()),
        );
    } else if line.trim_end() == "*** End of File" {
        hunk.at_end = true;
    } else if !line.starts_with("\\ No newline") {
        let (sign, text) = line.split_at_checked(1).filter(|(sign, _)| " -+".contains(sign))?;
        let blanks = std::iter::repeat_n("", if hunk.is_empty() { 0 } else { blanks });
        hunk.old.extend(blanks.clone().chain((sign != "+").then_some(text)));
        hunk.new.extend(blanks.chain((sign != "-").then_some(text)));
    }
    Some(())
}

/// The splices that apply `hunks` to `text`, and whether any match was loose.
pub fn splices(text: &str, hunks: &[Hunk]) -> Result<(Vec<Splice>, bool), String> {
    let lines = Lines::new(text);
    let (mut splices, mut from, mut any_loose) = (Vec::new(), 0, false);
    for (hunk, number) in hunks.iter().zip(1..).filter(|(hunk, _)| !hunk.is_empty()) {
        // Where the search begins, and where a change without old lines goes.
        let (mut start, mut anchored) = (from, None);
        for anchor in &hunk.anchors {
            let whole = lines.find(&[anchor], start).0.first().copied();
            let at = whole.or_else(|| {
                (start..lines.lines.len()).find(|at| lines.lines[*at].trim_start().starts_with(anchor))
            });
            // An anchor above an earlier change still names the right region, but no longer a place.
            match at {
                Some(at) => (start, anchored) = (at, Some(at + 1)),
                None if lines.lines[..start].iter().any(|line| line.trim_start().starts_with(anchor))
                    && !hunk.old.is_empty() => {}
                None => {
                    return Err(format!(
                        "the line after `@@` in change {number} is not in the file. {}",
                        lines.nearest(&[anchor])
                    ));
                }
            }
        }
        let at = if hunk.old.is_empty() {
            anchored.filter(|_| !hunk.at_end).unwrap_or(lines.lines.len())
        } else {
            let (places, loose) = lines.find(&hunk.old, start);
            any_loose |= loose;
            match places[..] {
                [] => {
                    return Err(format!(
                        "change {number} does not match the file. Changes go in the file's order. {}",
                        lines.nearest(&hunk.old)
                    ));
                }
                [only] => only,
                [.., last] if hunk.at_end => last,
                [first, ..] if anchored.is_some() => first,
                _ => {
                    return Err(format!(
                        "change {number} matches at lines {}. Add unchanged lines around it, or a line from above it after `@@`.",
                        numbers(&places)
                    ));
                }
            }
        };
        splices.push(lines.replace(at, &hunk.old, &hunk.new));
        from = at + hunk.old.len();
    }
    Ok((splices, any_loose))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::document::Document;
    use super::*;

    fn patched(text: &str, body: &str) -> Result<String, String> {
        let patch = format!("*** Begin Patch\n*** Update File: f\n{body}\n*** End Patch");
        let Action::Update { hunks, .. } = parse(&patch)?.remove(0).action else { panic!("not an update") };
        let document = Document::decode(text.as_bytes()).unwrap();
        Ok(String::from_utf8(document.splice(&splices(&document.text, &hunks)?.0)?).unwrap())
    }

    #[test]
    fn anchors_and_the_end_marker_pick_among_equal_lines() {
        let text = "def a():\n  x\ndef b():\n  x\n";
        assert_eq!(patched(text, "@@ def b():\n-  x\n+  y").unwrap(), "def a():\n  x\ndef b():\n  y\n");
        assert_eq!(
            patched(text, "@@ -1,2 +1,2 @@ def a\n-  x\n+  y").unwrap(),
            "def a():\n  y\ndef b():\n  x\n"
        );
        assert_eq!(
            patched(text, "@@\n-  x\n+  y\n*** End of File").unwrap(),
            "def a():\n  x\ndef b():\n  y\n"
        );
        assert_eq!(patched(text, "@@ def a():\n+  w").unwrap(), "def a():\n  w\n  x\ndef b():\n  x\n");
        assert!(patched(text, "@@\n-  x\n+  y").unwrap_err().contains("lines 2, 4"));
    }

    #[test]
    fn a_patch_without_its_end_is_refused() {
        assert!(parse("*** Begin Patch\n*** Add File: f\n+half").unwrap_err().contains("End Patch"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Default::default() })]

        #[test]
        fn a_diff_turns_its_old_text_into_its_new(signs in vec("[ +-]", 1..15), crlf: bool, last_newline: bool) {
            let signs = [&[" ".to_owned()], &signs[..]].concat();
            let text = |without: &str| {
                let ending = if crlf { "\r\n" } else { "\n" };
                let lines = signs.iter().enumerate().filter(|(_, sign)| *sign != without).map(|(at, _)| format!("line {at}"));
                ["top".into()].into_iter().chain(lines).collect::<Vec<_>>().join(ending) + if last_newline { ending } else { "" }
            };
            let body: Vec<_> = signs.iter().enumerate().map(|(at, sign)| format!("{sign}line {at}")).collect();
            prop_assert_eq!(patched(&text("+"), &body.join("\n")), Ok(text("-")));
        }

        #[test]
        fn no_patch_panics(lines in vec("@@|@@ a|@@ é|[ +-]?[aé ]{0,2}|\\*\\*\\* End of File", 0..10), text in "[aé \n]{0,12}") {
            let _ = patched(&text, &lines.join("\n"));
        }
    }
}
