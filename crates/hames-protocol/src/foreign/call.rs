//! A call as an interface shows it, worked out from its arguments and effects.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{ApprovalRequested, Call, CallId, Effects};

const TITLE_CHARS: usize = 200;

/// Reads a file for the person's eyes: `None` if there is none, and nothing if it cannot be shown.
pub type Peek = fn(&Path) -> Option<String>;

/// What is known of a call so far.
#[derive(Clone, Debug, Default)]
pub struct CallView {
    /// Its number.
    pub id: CallId,
    /// The tool that it really means, past `tool_call`.
    pub tool: String,
    /// That tool's arguments; a string if they are not JSON.
    pub arguments: Value,
    /// The session's folder.
    pub folder: PathBuf,
    /// What it may do, once it has been judged.
    pub effects: Effects,
    /// The approval that it waits for.
    pub asked: Option<ApprovalRequested>,
    /// When it started, in milliseconds since the Unix epoch.
    pub started: Option<u64>,
    /// For `write`: what the file held, if that was seen.
    pub before: Option<String>,
}

/// A change to one file.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    /// The file.
    pub path: PathBuf,
    /// What becomes of it.
    pub kind: EditKind,
    /// Each passage, before and after.
    pub passages: Vec<(String, String)>,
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

impl CallView {
    pub(super) fn new(call: &Call, folder: &Path) -> Self {
        let parsed = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
        let (mut tool, mut arguments) = (call.name.clone(), parsed(&call.arguments));
        while let ("tool_call", Some(name)) = (&*tool, arguments["name"].as_str()) {
            let inner = &arguments["arguments"];
            (tool, arguments) = (name.into(), inner.as_str().map_or_else(|| inner.clone(), parsed));
        }
        Self { id: call.id, tool, arguments, folder: folder.into(), ..Self::default() }
    }

    /// The first of these arguments that is text.
    pub fn text(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.arguments[name].as_str())
    }

    /// The command that it runs. What was judged counts for more than what was written.
    pub fn command(&self) -> Option<&str> {
        let written = self.text(&["command", "cmd"]).filter(|_| self.tool == "shell");
        self.effects.runs.first().map(String::as_str).or(written)
    }

    /// One line that says what it does.
    pub fn title(&self) -> String {
        let main = self.text(&["question", "pattern", "path", "file_path", "query", "url"]);
        let title = match (self.command(), main) {
            (Some(command), _) if self.tool == "shell" => command.into(),
            (Some(main), _) | (_, Some(main)) => format!("{} {main}", self.tool),
            _ => self.edits().iter().fold(self.tool.clone(), |title, Edit { path, .. }| {
                format!("{title} {}", path.strip_prefix(&self.folder).unwrap_or(path).display())
            }),
        };
        let title = title.trim().replace('\n', " ⏎ ");
        title.char_indices().nth(TITLE_CHARS).map_or(title.clone(), |(at, _)| format!("{}…", &title[..at]))
    }

    /// The file or folder in its `path` argument.
    pub fn path(&self) -> Option<PathBuf> {
        self.text(&["path", "file_path"]).map(|path| self.locate(path))
    }

    /// A `cd` lasts, so only the effects know for certain where a relative path leads.
    fn locate(&self, written: &str) -> PathBuf {
        let known: Vec<_> = self.effects.writes.iter().chain(&self.effects.reads).collect();
        let guess: PathBuf = self.folder.join(written).components().collect();
        let found = (known.iter().find(|path| ***path == guess))
            .or_else(|| known.iter().find(|path| path.ends_with(written.trim_start_matches("./"))))
            .or(known.first().filter(|_| known.len() == 1));
        found.map_or(guess, |path| path.to_path_buf())
    }

    /// Lets a `write` that waits for approval show what it would replace.
    pub fn look_before(&mut self, peek: Peek) {
        self.before = self.path().filter(|_| self.tool == "write").and_then(|path| peek(&path));
    }

    /// The changes that its arguments ask for.
    pub fn edits(&self) -> Vec<Edit> {
        let text = |name| self.text(&[name]).unwrap_or_default().to_owned();
        let (kind, passage) = match (&*self.tool, &self.before) {
            ("apply_patch", _) => return self.patch(self.text(&["input", "patch"]).unwrap_or_default()),
            ("edit", _) => (EditKind::Update(None), (text("old_string"), text("new_string"))),
            ("write", Some(before)) => (EditKind::Update(None), (before.clone(), text("content"))),
            ("write", None) => (EditKind::Add, (String::new(), text("content"))),
            _ => return Vec::new(),
        };
        Vec::from_iter(self.path().map(|path| Edit { path, kind, passages: vec![passage] }))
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
            if let Some((path, kind)) =
                starts.into_iter().find_map(|(marker, kind)| Some((named(marker)?, kind)))
            {
                edits.push(Edit { path, kind, passages: vec![Default::default()] });
            } else if let Some(Edit { kind, passages, .. }) = edits.last_mut() {
                if let Some(target) = named("*** Move to:") {
                    *kind = EditKind::Update(Some(target));
                } else if line.starts_with("@@") && passages.last() != Some(&Default::default()) {
                    passages.push(Default::default());
                } else if let (Some((old, new)), Some((sign, text))) =
                    (passages.last_mut(), line.split_at_checked(1))
                {
                    old.extend([text, "\n"].into_iter().filter(|_| " -".contains(sign)));
                    new.extend([text, "\n"].into_iter().filter(|_| " +".contains(sign)));
                }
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

    fn view(name: &str, arguments: Value) -> CallView {
        CallView::new(
            &Call { name: name.into(), arguments: arguments.to_string(), ..Call::default() },
            Path::new("/p"),
        )
    }

    #[test]
    fn a_relative_path_leads_where_the_effects_say() {
        let mut call = view("write", json!({"path": "./a", "content": ""}));
        assert_eq!(call.path(), Some("/p/a".into()));
        call.effects.writes.push("/p/sub/a".into());
        assert_eq!(call.path(), Some("/p/sub/a".into()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_patch_shows_each_hunk_before_and_after(hunks in prop::collection::vec(prop::collection::vec("[ +-][aé@*+ ]{0,5}", 1..5), 1..4)) {
            let body: String = hunks.iter().map(|lines| format!("@@ fn\n{}\n", lines.join("\n"))).collect();
            let input = format!("*** Begin Patch\n*** Update File: a\n*** Move to: b\n{body}*** End Patch\n+x");
            let side = |lines: &[String], other| lines.iter().filter(|line| !line.starts_with(other)).map(|line| format!("{}\n", &line[1..])).collect();
            let passages = hunks.iter().map(|lines| (side(lines, '+'), side(lines, '-'))).collect();
            let call = view("tool_call", json!({"name": "apply_patch", "arguments": {"input": input}}));
            prop_assert_eq!(call.edits(), [Edit { path: "/p/a".into(), kind: EditKind::Update(Some("/p/b".into())), passages }]);
        }
    }
}
