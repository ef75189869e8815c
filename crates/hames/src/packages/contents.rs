//! What a package has besides parts. It is laid out as Claude Code's plugins are.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hames_tools::Launch;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::read_text;

const MANIFEST: &str = ".claude-plugin/plugin.json";

#[derive(Default)]
pub struct Contents {
    /// Folders, or single files.
    pub skills: Vec<PathBuf>,
    pub commands: Vec<PathBuf>,
    pub agents: Vec<PathBuf>,
    /// Each event with what is listed under it.
    pub hooks: Vec<(String, Value)>,
    pub servers: Map<String, Value>,
    pub languages: Vec<(String, Launch)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LanguageServer {
    command: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    extension_to_language: Map<String, Value>,
}

pub fn variables(root: &Path, data: &Path) -> Vec<(String, String)> {
    let each = |owner| {
        [("ROOT", root), ("DATA", data)]
            .map(|(name, path)| (format!("{owner}_PLUGIN_{name}"), path.display().to_string()))
    };
    ["HAMES", "CLAUDE"].map(each).concat()
}

fn json(root: &Path, shown: &Path, file: &Path) -> Result<Value, String> {
    let text = read_text(&root.join(file))?;
    let wrong = |why: String| format!("{}: {why}", shown.join(file).display());
    let value = if text.trim().is_empty() {
        Map::new().into()
    } else {
        hames_bridge::import::json(&text).map_err(wrong)?
    };
    if value.is_object() { Ok(value) } else { Err(wrong("it must hold a JSON object".into())) }
}

/// Null if there is none.
pub fn claudes_manifest(root: &Path, shown: &Path) -> Result<Value, String> {
    if root.join(MANIFEST).exists() { json(root, shown, MANIFEST.as_ref()) } else { Ok(Value::Null) }
}

/// Whether the folder has anything of a plugin.
pub fn check_layout(root: &Path, shown: &Path) -> Result<(), String> {
    let signs = [
        super::MANIFEST,
        MANIFEST,
        "skills",
        "SKILL.md",
        "commands",
        "agents",
        "hooks/hooks.json",
        ".mcp.json",
        ".lsp.json",
    ];
    let market = ".claude-plugin/marketplace.json";
    if root.join(market).exists() && !signs[..2].iter().any(|sign| root.join(sign).exists()) {
        let listed = json(root, shown, market.as_ref())?;
        let folders = Vec::from_iter(
            listed["plugins"].as_array().into_iter().flatten().filter_map(|plugin| plugin["source"].as_str()),
        );
        if folders.iter().any(|folder| !matches!(*folder, "." | "./")) || folders.is_empty() {
            return Err(format!(
                "{} is a marketplace; name one of its plugins, as FOLDER/PATH or URL#:PATH. Its paths are: {}",
                shown.display(),
                folders.join(", ")
            ));
        }
    }
    if signs.iter().any(|sign| root.join(sign).exists()) {
        return Ok(());
    }
    Err(format!(
        "{} is not a plugin: it has neither {} nor {MANIFEST}; `hames plugin new` makes one",
        shown.display(),
        super::MANIFEST
    ))
}

fn filled(value: Value, variables: &[(String, String)]) -> Value {
    match value {
        Value::String(text) => variables
            .iter()
            .fold(text, |text, (name, value)| text.replace(&format!("${{{name}}}"), value))
            .into(),
        Value::Array(items) => items.into_iter().map(|item| filled(item, variables)).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, field)| (key, filled(field, variables))).collect()
        }
        other => other,
    }
}

struct Reader<'a> {
    root: &'a Path,
    shown: &'a Path,
    manifest: Value,
}

impl Reader<'_> {
    fn wrong(&self, key: &str, why: impl std::fmt::Display) -> String {
        format!("{}: `{key}`: {why}", self.shown.join(MANIFEST).display())
    }

    fn listed(&self, key: &str) -> &[Value] {
        match &self.manifest[key] {
            Value::Null => &[],
            Value::Array(all) => all,
            one => std::slice::from_ref(one),
        }
    }

    /// Relative to the root.
    fn path(&self, key: &str, named: &Value) -> Result<PathBuf, String> {
        let real = named.as_str().and_then(|path| fs::canonicalize(self.root.join(path)).ok());
        let inside = real.as_deref().and_then(|real| real.strip_prefix(self.root).ok());
        inside
            .map(PathBuf::from)
            .ok_or_else(|| self.wrong(key, format!("{named} is not the path of something in the plugin")))
    }

    /// Those that the manifest names, with the usual one if that `stays` or none is named.
    fn paths(&self, key: &str, stays: bool) -> Result<Vec<PathBuf>, String> {
        let mut all: Vec<_> = self
            .listed(key)
            .iter()
            .map(|named| Ok(self.root.join(self.path(key, named)?)))
            .collect::<Result<_, String>>()?;
        let usual = self.root.join(key);
        if (stays || all.is_empty()) && usual.is_dir() && !all.contains(&usual) {
            all.insert(0, usual);
        }
        Ok(all)
    }

    /// The entries of the usual file, of the files that the manifest names, and of the manifest itself.
    fn entries(&self, key: &str, usual: &str) -> Result<Vec<(String, Value)>, String> {
        let (mut files, mut objects) =
            (Vec::from_iter(self.root.join(usual).exists().then(|| PathBuf::from(usual))), Vec::new());
        for named in self.listed(key) {
            match named {
                Value::Object(_) => objects.push(named.clone()),
                _ => files.extend(Some(self.path(key, named)?).filter(|file| file != Path::new(usual))),
            }
        }
        let read: Vec<_> =
            files.iter().map(|file| json(self.root, self.shown, file)).collect::<Result<_, _>>()?;
        let fields =
            |object: &Value| object.get(key).unwrap_or(object).as_object().cloned().unwrap_or_default();
        // Such as `description` and `$schema`, in a file without the wrapper.
        Ok(read.iter().chain(&objects).flat_map(fields).filter(|(_, entry)| !entry.is_string()).collect())
    }
}

impl Contents {
    /// `root` is a real path.
    pub fn read(root: &Path, shown: &Path, data: &Path) -> Result<Self, String> {
        let (reader, variables) =
            (Reader { root, shown, manifest: claudes_manifest(root, shown)? }, variables(root, data));
        let mut contents = Self {
            skills: reader.paths("skills", true)?,
            commands: reader.paths("commands", false)?,
            agents: reader.paths("agents", false)?,
            hooks: reader.entries("hooks", "hooks/hooks.json")?,
            ..Self::default()
        };
        if contents.skills.is_empty() && root.join("SKILL.md").is_file() {
            contents.skills.push(root.into());
        }
        for (name, entry) in reader.entries("mcpServers", ".mcp.json")? {
            let mut entry = filled(entry, &variables);
            let own = entry.as_object_mut().filter(|entry| entry.contains_key("command"));
            if let Some(Value::Object(env)) = own.map(|entry| entry.entry("env").or_insert(Map::new().into()))
            {
                env.extend(variables.iter().map(|(name, value)| (name.clone(), value.as_str().into())));
            }
            contents.servers.insert(name, entry);
        }
        for (name, entry) in reader.entries("lspServers", ".lsp.json")? {
            let LanguageServer { command, args, env, extension_to_language } =
                serde_json::from_value(filled(entry, &variables))
                    .map_err(|error| format!("{}: the language server `{name}`: {error}", shown.display()))?;
            let setting = (!env.is_empty())
                .then(|| "env".into())
                .into_iter()
                .chain(env.iter().map(|(name, value)| format!("{name}={value}")));
            let command = setting.chain([command]).chain(args).collect();
            contents.languages.push((
                name,
                Launch { command, extensions: extension_to_language.keys().cloned().collect() },
            ));
        }
        Ok(contents)
    }

    /// Whether the built-in `implementation` takes anything from it.
    pub fn feeds(&self, implementation: &str) -> bool {
        match implementation {
            "skills" => !(self.skills.is_empty() && self.commands.is_empty()),
            // A hook may call a server's tool.
            "hooks" => !(self.hooks.is_empty() && self.servers.is_empty()),
            "agents" => !self.agents.is_empty(),
            "mcp" => !self.servers.is_empty(),
            "lsp" => !self.languages.is_empty(),
            _ => false,
        }
    }

    pub fn summary(&self, root: &Path) -> Vec<String> {
        let outside = "runs OUTSIDE THE SANDBOX";
        let texts = [("skills", &self.skills), ("commands", &self.commands), ("agents", &self.agents)];
        let texts = texts.into_iter().flat_map(|(kind, paths)| {
            paths.iter().map(move |path| format!("{kind} in {:?}", path.strip_prefix(root).unwrap_or(path)))
        });
        let hooks = self.hooks.iter().map(|(event, listed)| format!("{outside} at {event:?}: {listed}"));
        let servers =
            self.servers.iter().map(|(name, entry)| format!("{outside} the MCP server {name:?}: {entry}"));
        let languages = self.languages.iter().map(|(name, launch)| {
            format!("runs, with the rights of a command, the language server {name:?}: {:?}", launch.command)
        });
        texts.chain(hooks).chain(servers).chain(languages).collect()
    }
}
