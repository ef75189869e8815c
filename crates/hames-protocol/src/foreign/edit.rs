//! A call's changes to files: those that it asks for, and those that it made.

use std::path::PathBuf;

use super::CallView;

/// A change to one file.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    /// The file.
    pub path: PathBuf,
    /// What becomes of it.
    pub kind: EditKind,
    /// The parts that change.
    pub passages: Vec<Passage>,
}

/// What becomes of a file.
#[derive(Clone, Debug, PartialEq)]
pub enum EditKind {
    /// It is created.
    Add,
    /// It is removed.
    Delete,
    /// It is changed, and perhaps moved to this path.
    Update(Option<PathBuf>),
}

/// A part of a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Passage {
    /// Its first line before and after, known once the change is made.
    pub lines: Option<(u32, u32)>,
    /// Its text before.
    pub old: String,
    /// Its text after.
    pub new: String,
}

impl Edit {
    /// Takes a line of a hunk. Patches and unified diffs write them alike.
    fn add(&mut self, line: &str) {
        if line.starts_with("@@") || self.passages.is_empty() {
            self.passages.pop_if(|last| last.old.is_empty() && last.new.is_empty());
            let start = |sign| line.split_once(sign)?.1.split([',', ' ']).next()?.parse().ok();
            self.passages.push(Passage { lines: start("@@ -").zip(start(" +")), ..Passage::default() });
        }
        if let (Some(last), Some((sign, text))) = (self.passages.last_mut(), line.split_at_checked(1)) {
            last.old.extend([text, "\n"].into_iter().filter(|_| " -".contains(sign)));
            last.new.extend([text, "\n"].into_iter().filter(|_| " +".contains(sign)));
        }
    }
}

impl CallView {
    /// The changes that it made, if its diff shows all of them, or else those that its arguments ask for.
    pub fn edits(&self) -> Vec<Edit> {
        let made = self.made();
        let is_whole =
            made.len() == self.effects.writes.len() && !self.diff.ends_with("\n\\ The rest is left out\n");
        if is_whole && !made.is_empty() {
            return made;
        }
        let text = |name| self.text(&[name]).unwrap_or_default().to_owned();
        let is_new = made.first().map_or(self.before.is_none(), |made| made.kind == EditKind::Add);
        let (kind, old, new) = match &*self.tool {
            "apply_patch" => return self.patch(&(text("input") + &text("patch"))),
            "edit" => (EditKind::Update(None), text("old_string"), text("new_string")),
            "write" if is_new => (EditKind::Add, String::new(), text("content")),
            "write" => (EditKind::Update(None), self.before.clone().unwrap_or_default(), text("content")),
            _ => return Vec::new(),
        };
        Vec::from_iter(self.path().map(|path| Edit {
            path,
            kind,
            passages: vec![Passage { lines: None, old, new }],
        }))
    }

    fn made(&self) -> Vec<Edit> {
        let (mut edits, lines) = (Vec::<Edit>::new(), Vec::from_iter(self.diff.lines()));
        let mut rest = &lines[..];
        while let [line, after @ ..] = rest {
            rest = after;
            // A changed line may look like a header, but within a file, context comes before the next hunk.
            if let (Some(old), [new, hunk, ..]) = (line.strip_prefix("--- "), after)
                && let (Some(new), true) = (new.strip_prefix("+++ "), hunk.starts_with("@@"))
            {
                let (name, kind) = match (old.strip_prefix("a/"), new.strip_prefix("b/")) {
                    (Some(old), None) => (old, EditKind::Delete),
                    (Some(_), new) => (new.unwrap_or_default(), EditKind::Update(None)),
                    (None, new) => (new.unwrap_or_default(), EditKind::Add),
                };
                edits.push(Edit { path: self.locate(name), kind, passages: Vec::new() });
                rest = &after[1..];
            } else if let Some(edit) = edits.last_mut() {
                edit.add(line);
            }
        }
        edits
    }

    /// Reads a patch only to show it; whether it is well-formed is for the tool to say.
    fn patch(&self, patch: &str) -> Vec<Edit> {
        let mut edits: Vec<Edit> = Vec::new();
        for line in patch.lines().take_while(|line| line.trim_end() != "*** End Patch") {
            let named = |marker: &str| line.strip_prefix(marker).map(|path| self.locate(path.trim()));
            let starts = [
                ("*** Add File:", EditKind::Add),
                ("*** Delete File:", EditKind::Delete),
                ("*** Update File:", EditKind::Update(None)),
            ];
            let start = starts.into_iter().find_map(|(marker, kind)| Some((named(marker)?, kind)));
            match (start, named("*** Move to:"), edits.last_mut()) {
                (Some((path, kind)), ..) => edits.push(Edit { path, kind, passages: Vec::new() }),
                (_, Some(target), Some(edit)) => edit.kind = EditKind::Update(Some(target)),
                (.., edit) => edit.into_iter().for_each(|edit| edit.add(line)),
            }
        }
        edits
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_patch_and_a_diff_show_each_hunk_before_and_after(
            hunks in prop::collection::vec(prop::collection::vec("[ +-](-- a/x|\\+\\+ b/x|@@|[aé* ]{0,3})", 1..5), 1..4),
        ) {
            let body: String = hunks.iter().map(|lines| format!("@@ -3,2 +4 @@\n{}\n end\n", lines.join("\n"))).collect();
            let side = |lines: &[String], other| {
                lines.iter().filter(|line| !line.starts_with(other)).map(|line| format!("{}\n", &line[1..])).collect::<String>() + "end\n"
            };
            let passage = |lines: &Vec<String>| Passage { lines: Some((3, 4)), old: side(lines, '+'), new: side(lines, '-') };
            let edit = |kind| Edit { path: "/p/sub/a".into(), kind, passages: hunks.iter().map(passage).collect() };

            let input = format!("*** Begin Patch\n*** Update File: sub/a\n*** Move to: b\n{body}*** End Patch\n+x");
            let mut call = CallView { tool: "apply_patch".into(), arguments: json!({"input": input}), folder: "/p".into(), ..Default::default() };
            prop_assert_eq!(call.edits(), [edit(EditKind::Update(Some("/p/b".into())))]);
            (call.diff, call.effects.writes) = (format!("--- a/../a\n+++ b/../a\n{body}"), vec!["/p/sub/a".into()]);
            prop_assert_eq!(call.edits(), [edit(EditKind::Update(None))]);
        }
    }
}
