//! Reads the set-up and the sessions of Claude Code, Codex, Cursor and OpenCode. It writes nothing.

mod claude;
mod codex;
mod cursor;
mod opencode;
pub mod sessions;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hames_protocol::{Rule, RuleKind};
use serde_json::{Map, Value};

const MAX_BYTES: u64 = 4 << 20;

/// Each agent: its folder in a project, its name, and what in its folders is read in place.
const AGENTS: [(&str, &str, &[&str]); 4] = [
    (
        ".claude",
        "Claude Code",
        &["CLAUDE.md", "rules", "skills", "commands", "agents", "settings.json", "settings.local.json"],
    ),
    (".codex", "Codex", &["AGENTS.md", "AGENTS.override.md", "skills", "prompts"]),
    (".cursor", "Cursor", &["rules", "skills", "commands", "hooks.json", "mcp.json"]),
    (".opencode", "OpenCode", &["AGENTS.md", "skills", "commands", "command"]),
];
const IN_PLACE: [&str; 6] =
    ["AGENTS.md", "CLAUDE.md", "CLAUDE.local.md", ".cursorrules", ".mcp.json", ".agents/skills"];
const NO_ROLES: &str = "only the roles in .claude/agents and .hames/agents are read";
const NO_PLUGINS: &str = "install plugins with `hames plugin add`";
/// What has no effect here: the agent's folder that holds it, its name, and why.
const UNREAD: [(&str, &str, &str); 9] = [
    (".claude", "plugins", NO_PLUGINS),
    (".codex", "agents", NO_ROLES),
    (".codex", "plugins", NO_PLUGINS),
    (".codex", "hooks.json", "Codex's hooks do not run; write them in hames's config.toml"),
    (".cursor", "agents", NO_ROLES),
    (".cursor", "plugins", NO_PLUGINS),
    (".opencode", "agents", NO_ROLES),
    (".opencode", "agent", NO_ROLES),
    (".opencode", "plugins", NO_PLUGINS),
];

/// Where the user keeps each agent's files, by the name of that agent's folder in a project.
pub fn user_folders(variables: &BTreeMap<String, String>) -> Vec<(&'static str, PathBuf)> {
    let set = |name: &str| variables.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = set("HOME").and_then(|home| home.canonicalize().ok());
    let at_home = |name: &str| Some(home.as_ref()?.join(name));
    let folders = [
        (".agents", at_home(".agents")),
        (".claude", set("CLAUDE_CONFIG_DIR").or_else(|| at_home(".claude"))),
        (".codex", set("CODEX_HOME").or_else(|| at_home(".codex"))),
        (".cursor", at_home(".cursor")),
        (
            ".opencode",
            set("XDG_CONFIG_HOME").or_else(|| at_home(".config")).map(|base| base.join("opencode")),
        ),
    ];
    folders.into_iter().filter_map(|(agent, folder)| Some((agent, folder?))).collect()
}

/// What the user's agents have for `project` that is neither read nor converted: that agent's name, the path, and why.
pub fn unread(
    project: &Path,
    user: &[(&'static str, PathBuf)],
) -> Vec<(&'static str, PathBuf, &'static str)> {
    let mut all =
        vec![("Cursor", project.join(".cursorignore"), "it hides nothing; deny read(PATH) for a secret")];
    for (folder, agent, _) in AGENTS {
        let own = user.iter().filter(|(other, _)| *other == folder).map(|(_, own)| own.clone());
        let projects = project.join(folder);
        for base in own.filter(|own| *own != projects).chain([projects.clone()]).filter(|base| base.is_dir())
        {
            let its = UNREAD.iter().filter(|(other, ..)| *other == folder);
            all.extend(its.map(|(_, name, why)| (agent, base.join(name), *why)));
        }
    }
    all.retain(|(_, path, _)| path.exists());
    all
}

/// Something of another agent's.
pub struct Found {
    /// That agent's name; empty if several share it.
    pub agent: &'static str,
    /// The file or folder.
    pub origin: PathBuf,
    /// It holds for this project alone. Unless it is a memory, it may then come from anyone.
    pub is_projects: bool,
    /// What it comes to.
    pub thing: Thing,
}

/// What hames makes of it.
#[derive(Debug, PartialEq)]
pub enum Thing {
    /// It needs no conversion.
    InPlace,
    /// An MCP server's name, and its entry for `mcpServers`.
    Server(String, Value),
    /// `allow`, `ask` or `deny`, and the rule.
    Rule(&'static str, Rule),
    /// A path in hames's own folder, and the text for it.
    File(String, String),
    /// A note's name and text.
    Memory(String, String),
    /// What is not converted, and why.
    Left(String, String),
}

/// All that the user's agents have for `project`, from the `user_folders`.
pub fn survey(project: &Path, user: &[(&'static str, PathBuf)]) -> Vec<Found> {
    let mut reader = Reader { project, agent: "", is_projects: true, found: Vec::new() };
    reader.in_place(project, &IN_PLACE);
    for (name, agent, in_place) in AGENTS {
        let own = user.iter().find(|(other, _)| *other == name).map(|(_, folder)| folder.clone());
        let projects = Some(project.join(name)).filter(|folder| Some(folder) != own.as_ref());
        for (is_projects, folder) in [(false, own), (true, projects)] {
            let Some(folder) = folder else { continue };
            (reader.agent, reader.is_projects) = (agent, is_projects);
            reader.in_place(&folder, in_place);
            match name {
                ".claude" => claude::survey(&mut reader, &folder),
                ".codex" => codex::survey(&mut reader, &folder),
                ".cursor" => cursor::survey(&mut reader, &folder),
                _ => opencode::survey(&mut reader, &folder),
            }
        }
    }
    for (agent, path, why) in unread(project, user) {
        reader.agent = agent;
        reader.add(&path, [left("", why)]);
    }
    reader.found
}

struct Reader<'a> {
    project: &'a Path,
    agent: &'static str,
    is_projects: bool,
    found: Vec<Found>,
}

impl Reader<'_> {
    fn add(&mut self, origin: &Path, things: impl IntoIterator<Item = Thing>) {
        let Self { agent, is_projects, .. } = *self;
        self.found.extend(things.into_iter().map(|thing| Found {
            agent,
            origin: origin.into(),
            is_projects,
            thing,
        }));
    }

    fn in_place(&mut self, folder: &Path, names: &[&str]) {
        for path in names.iter().map(|name| folder.join(name)).filter(|path| path.exists()) {
            self.add(&path, [Thing::InPlace]);
        }
    }

    /// Adds what `convert` makes of a file's text, if there is such a file. A broken one is named.
    fn convert(&mut self, path: &Path, convert: impl FnOnce(&str) -> Result<Vec<Thing>, String>) {
        let Ok(real) = path.canonicalize() else { return };
        let text = if self.is_projects && !real.starts_with(self.project) {
            Err("it leads out of the project".into())
        } else if !real.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_BYTES) {
            Err(format!("it is not a file of at most {} MB", MAX_BYTES >> 20))
        } else {
            let bytes = fs::read(real).map_err(|error| format!("it cannot be read: {error}"));
            bytes.map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
        };
        self.add(
            path,
            text.and_then(|text| convert(&text)).unwrap_or_else(|why| vec![left("the file", &why)]),
        );
    }
}

fn left(what: impl ToString, why: &str) -> Thing {
    Thing::Left(what.to_string(), why.into())
}

/// A row for the settings of `config` that are not among the `known`.
fn other_settings(config: &Value, known: &[&str]) -> Option<Thing> {
    let keys: Vec<_> =
        fields(config).map(|(key, _)| key.as_str()).filter(|key| !known.contains(key)).collect();
    (!keys.is_empty()).then(|| left(keys.join(", "), "hames has settings of its own"))
}

fn rule(effect: &'static str, kind: RuleKind, pattern: &str) -> Thing {
    let written = Rule::new(kind, pattern).to_string();
    written.parse().map_or_else(|why: String| left(&written, &why), |rule| Thing::Rule(effect, rule))
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).iter().filter_map(Value::as_str)
}

/// A server, without the fields that are empty.
fn server(name: &str, entry: Value) -> Thing {
    let is_set = |value: &Value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty);
    let entry: Value =
        fields(&entry).filter(|(_, value)| is_set(value)).map(|(key, value)| (key, value.clone())).collect();
    if entry["command"].is_string() || entry["url"].is_string() {
        Thing::Server(name.into(), entry)
    } else {
        left(format!("the server {name}"), "it has neither a command nor an address")
    }
}

/// The files in `folder` that end in this way, in order.
fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = all.filter(|path| path.extension().is_some_and(|own| own == ending)).collect();
    paths.sort();
    paths
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// JSON that may have comments and trailing commas.
pub fn json(text: &str) -> Result<Value, String> {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some(c) = rest.chars().next() {
        let length = if rest.starts_with("//") {
            rest.find('\n').unwrap_or(rest.len())
        } else if let Some(comment) = rest.strip_prefix("/*") {
            let length = comment.find("*/").map_or(rest.len(), |end| end + 4);
            plain.extend(rest[..length].matches('\n'));
            length
        } else {
            let before = if matches!(c, '}' | ']') { plain.trim_end() } else { "" };
            if before.ends_with(',') {
                plain.remove(before.len() - 1);
            }
            let length = if c == '"' { quoted_length(rest) } else { c.len_utf8() };
            plain.push_str(&rest[..length]);
            length
        };
        rest = &rest[length..];
    }
    serde_json::from_str(&plain).map_err(|error| format!("it is not JSON: {error}"))
}

/// The length of the string that `text` starts with, quotes included.
fn quoted_length(text: &str) -> usize {
    let mut is_escaped = false;
    let end = text.char_indices().skip(1).find(|(_, c)| {
        let is_end = !is_escaped && text.starts_with(*c);
        is_escaped = !is_escaped && *c == '\\';
        is_end
    });
    end.map_or(text.len(), |(at, _)| at + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn comments_and_trailing_commas_go_and_strings_stay(text in "[/*,\\]}\"\\\\é \n]*") {
            let string = serde_json::json!(text);
            let read = super::json(&format!("// \"\n{{\"a\": [{string}, /* ] */ ], }} //"));
            prop_assert_eq!(read, Ok(serde_json::json!({"a": [text]})));
            prop_assert_eq!(super::json(&format!("?{text}")).ok(), None);
        }
    }
}
