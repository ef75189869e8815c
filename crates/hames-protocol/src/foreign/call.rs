//! A call as an interface shows it, worked out from its arguments and effects.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Edit;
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
    /// What it changed, once it has finished.
    pub diff: String,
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
    pub(super) fn locate(&self, written: &str) -> PathBuf {
        let known: Vec<_> = self.effects.writes.iter().chain(&self.effects.reads).collect();
        let guess: PathBuf = self.folder.join(written).components().collect();
        let found = (known.iter().find(|path| ***path == guess))
            .or_else(|| {
                known
                    .iter()
                    .find(|path| path.ends_with(written.trim_start_matches("../").trim_start_matches("./")))
            })
            .or(known.first().filter(|_| known.len() == 1));
        found.map_or(guess, |path| path.to_path_buf())
    }

    /// Lets a `write` that waits for approval show what it would replace.
    pub fn look_before(&mut self, peek: Peek) {
        self.before = self.path().filter(|_| self.tool == "write").and_then(|path| peek(&path));
    }
}
