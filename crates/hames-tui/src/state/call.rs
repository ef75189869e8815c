//! A call as a person reads it, and the change that it makes to files.

use std::time::Duration;

use hames_protocol::{Call, CallStatus, Content, ToolFinished};
use serde_json::Value;
use similar::TextDiff;

/// A built-in tool, its main argument, and what it does while it runs and once it has.
const VERBS: &[(&str, &str, &str, &str)] = &[
    ("shell", "command", "Running", "Ran"),
    ("read", "path", "Reading", "Read"),
    ("write", "path", "Writing", "Wrote"),
    ("edit", "path", "Editing", "Edited"),
    ("apply_patch", "", "Patching", "Patched"),
    ("grep", "pattern", "Searching for", "Searched for"),
    ("glob", "pattern", "Listing", "Listed"),
    ("todo", "", "Planning", "Planned"),
    ("ask_user", "question", "Asking", "Asked"),
    ("exit_plan", "", "Proposing a plan", "Plan approved"),
    ("tool_search", "query", "Looking for a tool", "Looked for a tool"),
    ("history", "query", "Recalling", "Recalled"),
    ("memory", "query", "Reading notes on", "Read notes on"),
    ("skill", "name", "Loading the skill", "Loaded the skill"),
    ("web_fetch", "url", "Fetching", "Fetched"),
    ("web_search", "query", "Searching the web for", "Searched the web for"),
    ("agent", "prompt", "Delegating", "Delegated"),
    ("tasks", "", "Running tasks", "Ran tasks"),
    ("code", "source", "Running a script", "Ran a script"),
    ("lsp", "symbol", "Looking up", "Looked up"),
];

#[derive(Clone, Default)]
pub struct ShownCall {
    pub tool: String,
    arguments: Value,
    /// The person's own command.
    pub is_own: bool,
    pub started: Option<u64>,
    pub seconds: u64,
    pub status: Option<CallStatus>,
    /// What it has printed, and then what it returned.
    pub output: String,
    pub diff: String,
    /// The question for its approval has shown the change.
    pub was_shown: bool,
}

impl ShownCall {
    pub fn new(call: &Call, is_own: bool) -> Self {
        let arguments =
            serde_json::from_str(&call.arguments).unwrap_or_else(|_| call.arguments.as_str().into());
        Self { is_own, ..Self::of(&call.name, arguments) }
    }

    pub fn of(tool: &str, mut arguments: Value) -> Self {
        match arguments["name"].as_str().filter(|_| tool == "tool_call").map(String::from) {
            Some(tool) => Self { tool, arguments: arguments["arguments"].take(), ..Self::default() },
            _ => Self { tool: tool.into(), arguments, ..Self::default() },
        }
    }

    fn argument(&self, name: &str) -> &str {
        let alias = match name {
            "path" => "file_path",
            "command" => "cmd",
            _ => name,
        };
        self.arguments[name].as_str().or(self.arguments[alias].as_str()).unwrap_or_default()
    }

    pub fn is_built_in(&self) -> bool {
        VERBS.iter().any(|(tool, ..)| *tool == self.tool)
    }

    /// The tool's name, or for an MCP server's `server: tool`.
    pub fn name(&self) -> String {
        self.tool.strip_prefix("mcp__").map_or(self.tool.clone(), |rest| rest.replacen("__", ": ", 1))
    }

    /// What it does, and to what.
    pub fn title(&self) -> (String, String) {
        let Some((_, main, doing, done)) = VERBS.iter().find(|(tool, ..)| *tool == self.tool) else {
            let pairs = |all: &serde_json::Map<String, Value>| {
                all.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
            };
            return (
                self.name(),
                self.arguments.as_object().map_or_else(|| self.arguments.to_string(), pairs),
            );
        };
        let verb = match self.status {
            None => *doing,
            Some(_) if self.is_own => "You ran",
            Some(CallStatus::Ok) => done,
            Some(CallStatus::Error) if self.tool == "shell" => done,
            Some(_) => &self.tool,
        };
        let subject = match (&*self.tool, self.argument("path")) {
            ("grep" | "glob", path) if !path.is_empty() => format!("{} in {path}", self.argument(main)),
            ("apply_patch", _) => {
                let files = self
                    .argument("input")
                    .lines()
                    .filter_map(|line| line.strip_prefix("*** ")?.split_once(" File: "));
                files.map(|(_, path)| path).collect::<Vec<_>>().join(", ")
            }
            _ => self.argument(main).trim().into(),
        };
        (verb.into(), subject)
    }

    pub fn finished(mut self, finished: ToolFinished, now: u64) -> Self {
        self.seconds = self.started.map_or(0, |started| now.saturating_sub(started) / 1_000);
        (self.status, self.output) = (Some(finished.result.status), Content::join(&finished.result.content));
        self.diff = finished.diff;
        // How to reach a job is news for the model. The person has a command for that.
        if let Some((said, how)) = self.output.rsplit_once(". For more, use tool_call with name \"job\"")
            && !how.contains('\n')
        {
            self.output = format!("{said}; /jobs stops it]");
        }
        self
    }

    /// The change that it would make, as a unified diff. It has line numbers if the file's text is known.
    pub fn change(&self, before: Option<&str>) -> String {
        let (path, old, new) =
            (self.argument("path"), self.argument("old_string"), self.argument("new_string"));
        match (&*self.tool, before) {
            ("write", _) => unified(path, before.unwrap_or_default(), self.argument("content"), true),
            ("edit", Some(before)) if !old.is_empty() && before.contains(old) => {
                unified(path, before, &before.replace(old, new), true)
            }
            ("edit", _) => unified(path, old, new, false),
            ("apply_patch", _) => self.argument("input").lines().map(patch_line).collect(),
            _ => String::new(),
        }
    }
}

fn unified(path: &str, old: &str, new: &str, numbered: bool) -> String {
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let diff = TextDiff::configure().timeout(Duration::from_millis(100)).diff_slices(&old, &new);
    let path = path.replace('\n', "⏎");
    let mut text = format!("--- a/{path}\n+++ b/{path}\n");
    for group in diff.grouped_ops(2) {
        let (Some(first), Some(last)) = (group.first(), group.last()) else { continue };
        let (old, new) =
            (first.old_range().start..last.old_range().end, first.new_range().start..last.new_range().end);
        text += &match numbered {
            true => format!("@@ -{},{} +{},{} @@\n", old.start + 1, old.len(), new.start + 1, new.len()),
            false => "@@\n".into(),
        };
        for change in group.iter().flat_map(|op| diff.iter_changes(op)) {
            text += &format!("{}{}\n", change.tag(), change.value());
        }
    }
    text
}

/// A line of the `*** Begin Patch` format, as lines of a unified diff without numbers.
fn patch_line(line: &str) -> String {
    let Some(mark) = line.strip_prefix("*** ") else {
        return if line.starts_with("@@") { "@@\n".into() } else { format!("{line:1}\n") };
    };
    match mark.split_once(": ") {
        Some(("Add File", path)) => format!("diff \n--- /dev/null\n+++ b/{path}\n@@\n"),
        Some(("Delete File", path)) => format!("diff \n--- a/{path}\n+++ /dev/null\n"),
        Some(("Update File", path)) => format!("diff \n--- a/{path}\n+++ b/{path}\n@@\n"),
        Some(_) => format!("{mark}\n"),
        None => String::new(),
    }
}
