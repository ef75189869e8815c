//! A call as hooks see it: as one or more of Claude Code's calls, each about at most one file.

use std::path::{Component, Path, PathBuf};

use hames_protocol::{Effects, claude};
use serde_json::{Value, json};

/// One of Claude's calls.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    /// The tool that really runs.
    pub tool: String,
    /// What a matcher may call it. Hooks are told the first.
    pub names: Vec<String>,
    pub input: Value,
    pub effects: Effects,
    /// It stands for the whole call, so a change to it can be translated back.
    pub is_whole: bool,
    /// Only hooks before the call see it: a file that will be gone, or another name of one.
    pub only_before: bool,
}

/// `path` from `folder`, without `.` and `..`. Links are not followed.
pub fn joined(folder: &Path, path: &str) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in folder.join(path).components() {
        match part {
            Component::ParentDir => drop(clean.pop()),
            part => clean.push(part),
        }
    }
    clean
}

/// `folder` is where the call's relative paths begin.
pub fn views(tool: &str, arguments: &Value, effects: &Effects, folder: &Path) -> Vec<View> {
    let named = |names: &[&str], input: Value, effects: Effects| View {
        tool: tool.into(),
        names: names.iter().chain([&tool]).map(|name| (*name).into()).collect(),
        input,
        effects,
        is_whole: false,
        only_before: false,
    };
    let names: Vec<_> = claude::their_tools(tool).collect();
    // Our tools overlook nulls, so one must not hide the argument that has another name for it.
    let mut arguments = arguments.clone();
    if let Some(fields) = arguments.as_object_mut().filter(|_| !names.is_empty()) {
        fields.retain(|_, value| !value.is_null());
    }
    let arguments = &arguments;
    let mut whole =
        View { is_whole: true, ..named(&names, claude::their_arguments(tool, arguments), effects.clone()) };
    let mut all = Vec::new();
    match (tool, whole.input.as_object_mut()) {
        ("shell", Some(input)) => {
            if let Some(command) = input.remove("cmd") {
                input.insert("command".into(), command);
            }
            return vec![whole];
        }
        ("todo", Some(input)) => {
            let items = input.get_mut("todos").and_then(Value::as_array_mut).into_iter().flatten();
            for item in items.filter_map(Value::as_object_mut) {
                if let Some(text) = item.remove("text") {
                    item.insert("content".into(), text);
                }
            }
            return vec![whole];
        }
        ("read" | "write" | "edit", Some(input)) => {
            let path = joined(folder, input.get("file_path").and_then(Value::as_str).unwrap_or_default());
            input.insert("file_path".into(), path.to_string_lossy().into());
            all.push(whole);
        }
        ("apply_patch", _) => {
            let patch = arguments["input"].as_str().or(arguments["patch"].as_str()).unwrap_or_default();
            for Section { path, old, new, kind } in sections(patch) {
                let path = joined(folder, path);
                let file_path = path.to_string_lossy();
                let edit = json!({"file_path": file_path, "old_string": old, "new_string": new});
                let (names, input): (&[&str], _) = match kind {
                    Kind::Add => (&["Write"], json!({"file_path": file_path, "content": new})),
                    Kind::Update => (&["Edit", "MultiEdit"], edit),
                    Kind::Gone | Kind::Moved => (&["Edit", "MultiEdit", "Write", "Delete"], edit),
                };
                let effects = Effects { writes: vec![path.clone()], ..Effects::default() };
                all.push(View { only_before: kind == Kind::Gone, ..named(names, input, effects) });
            }
        }
        _ => {
            // Such as input to a job, which must not get past a guard on commands.
            let typed = |text: &String| View {
                names: vec!["Bash".into()],
                only_before: true,
                ..named(&[], json!({"command": text}), effects.clone())
            };
            return [whole].into_iter().chain(effects.runs.iter().map(typed)).collect();
        }
    }
    // A link must hide neither its own name nor its target from a guard.
    for (at, real) in effects.reads.iter().chain(&effects.writes).enumerate() {
        let name = Value::from(real.to_string_lossy());
        if all.iter().all(|view| view.input["file_path"] != name) {
            let mut other = all.get(at).cloned().unwrap_or_else(|| named(&names, json!({}), effects.clone()));
            other.input["file_path"] = name;
            all.push(View { only_before: true, effects: effects.clone(), ..other });
        }
    }
    all
}

impl View {
    /// Our arguments, once a hook has answered with `updated` input. `None` if that changes nothing.
    pub fn changed(&self, updated: &Value) -> Result<Option<Value>, String> {
        let fields = updated.as_object().ok_or("its updated input is not an object")?;
        // A hook that knows only Claude's arguments must not drop ours.
        let is_translated = self.names.len() > 1 || !self.is_whole;
        let mut merged = self.input.as_object().filter(|_| is_translated).cloned().unwrap_or_default();
        merged.extend(fields.clone());
        match Value::from(merged) {
            same if same == self.input => Ok(None),
            other if self.is_whole => Ok(Some(claude::our_arguments(&self.tool, &other))),
            _ => Err(format!("it changed the input, which cannot be carried over to {}", self.tool)),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Add,
    Update,
    /// Deleted, or moved away.
    Gone,
    Moved,
}

struct Section<'a> {
    path: &'a str,
    kind: Kind,
    old: String,
    new: String,
}

/// The files of a patch that its tool has already found valid.
fn sections(patch: &str) -> Vec<Section<'_>> {
    const HEADERS: [(&str, Kind); 4] = [
        ("*** Add File:", Kind::Add),
        ("*** Update File:", Kind::Update),
        ("*** Delete File:", Kind::Gone),
        ("*** Move to:", Kind::Moved),
    ];
    let mut all: Vec<Section> = Vec::new();
    let lines =
        patch.lines().skip_while(|line| line.trim_start_matches('\u{feff}').trim() != "*** Begin Patch");
    for line in lines.take_while(|line| line.trim_end() != "*** End Patch") {
        let header =
            HEADERS.iter().find_map(|(marker, kind)| Some((line.strip_prefix(marker)?.trim(), *kind)));
        match (header, all.last_mut(), line.split_at_checked(1)) {
            (Some((path, kind)), last, _) => {
                last.filter(|_| kind == Kind::Moved).into_iter().for_each(|source| source.kind = Kind::Gone);
                all.push(Section { path, kind, old: String::new(), new: String::new() });
            }
            (None, Some(section), Some((sign @ (" " | "-" | "+"), text))) => {
                section.old.extend([text, "\n"].into_iter().filter(|_| sign != "+"));
                section.new.extend([text, "\n"].into_iter().filter(|_| sign != "-"));
            }
            _ => {}
        }
    }
    all
}
