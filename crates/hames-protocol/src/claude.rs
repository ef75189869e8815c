//! Claude Code's names for tools and their arguments, in which hooks, rules and skills are written.

use serde_json::{Map, Value};

/// A tool of ours, its name there, and the arguments that are named otherwise there: ours, then theirs.
type Row = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const PATH: &[(&str, &str)] = &[("path", "file_path")];

/// A tool's first row gives its usual name.
const TOOLS: &[Row] = &[
    ("shell", "Bash", &[("background", "run_in_background")]),
    ("read", "Read", PATH),
    ("write", "Write", PATH),
    ("edit", "Edit", PATH),
    ("edit", "MultiEdit", PATH),
    ("apply_patch", "Edit", &[]),
    ("apply_patch", "Write", &[]),
    ("apply_patch", "MultiEdit", &[]),
    ("grep", "Grep", &[]),
    ("glob", "Glob", &[]),
    ("glob", "LS", &[]),
    ("todo", "TodoWrite", &[("items", "todos")]),
    ("job", "TaskOutput", &[]),
    ("job", "TaskStop", &[]),
    ("job", "BashOutput", &[]),
    ("job", "KillShell", &[]),
    ("web_fetch", "WebFetch", &[]),
    ("web_search", "WebSearch", &[]),
    ("ask_user", "AskUserQuestion", &[]),
    ("exit_plan", "ExitPlanMode", &[]),
    ("tool_search", "ToolSearch", &[]),
    ("skill", "Skill", &[("name", "skill")]),
    ("lsp", "LSP", &[]),
    ("agent", "Agent", &[]),
    ("agent", "Task", &[]),
];

/// The variables that hold the project's folder, for what was written for any of these agents.
pub const PROJECT_VARIABLES: [&str; 3] = ["HAMES_PROJECT_DIR", "CLAUDE_PROJECT_DIR", "CURSOR_PROJECT_DIR"];

/// Our tools that do the work of theirs, the closest first. None for a name that needs no translation or has none.
pub fn our_tools(theirs: &str) -> impl Iterator<Item = &'static str> {
    TOOLS.iter().filter(move |row| row.1 == theirs).map(|row| row.0)
}

/// Their names for a tool of ours, the usual one first.
pub fn their_tools(ours: &str) -> impl Iterator<Item = &'static str> {
    TOOLS.iter().filter(move |row| row.0 == ours).map(|row| row.1)
}

/// Every name of theirs that has a translation. Some come more than once.
pub fn known_tools() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().map(|row| row.1)
}

/// The arguments of our `tool`, by their names and in their units.
pub fn their_arguments(tool: &str, ours: &Value) -> Value {
    translated(tool, ours, |names| *names, |seconds| seconds.saturating_mul(1_000))
}

/// The reverse of [`their_arguments`].
pub fn our_arguments(tool: &str, theirs: &Value) -> Value {
    translated(tool, theirs, |(ours, theirs)| (theirs, ours), |milliseconds| milliseconds.div_ceil(1_000))
}

fn translated(
    tool: &str,
    arguments: &Value,
    direction: impl Fn(&(&'static str, &'static str)) -> (&'static str, &'static str),
    timeout: impl Fn(u64) -> u64,
) -> Value {
    let (Some(fields), Some((_, _, names))) = (arguments.as_object(), TOOLS.iter().find(|row| row.0 == tool))
    else {
        return arguments.clone();
    };
    let field = |(key, value): (&String, &Value)| {
        let renamed = names.iter().map(&direction).find(|(from, _)| from == key).map(|(_, to)| to);
        let time = value.as_u64().filter(|_| tool == "shell" && key == "timeout").map(&timeout);
        (renamed.unwrap_or(key).to_owned(), time.map_or_else(|| value.clone(), Value::from))
    };
    fields.iter().map(field).collect::<Map<_, _>>().into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn arguments_come_back_as_they_were() {
        for (tool, ours, theirs) in [
            (
                "shell",
                json!({"timeout": 2, "background": true}),
                json!({"timeout": 2000, "run_in_background": true}),
            ),
            ("write", json!({"path": "a", "content": "path"}), json!({"file_path": "a", "content": "path"})),
            ("mcp__a__b", json!({"path": "a", "timeout": 2}), json!({"path": "a", "timeout": 2})),
        ] {
            assert_eq!((their_arguments(tool, &ours), our_arguments(tool, &theirs)), (theirs, ours));
        }
    }
}
