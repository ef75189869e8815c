//! What an import would add. Whatever is there already stays as it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hames::Host;
use hames_agent::memory::{Change, Library, slug};
use hames_bridge::import::{Found, Thing};
use hames_protocol::{Rule, RuleKind};
use serde_json::{Value, json};

const THERE: &str = "already there";
/// Marks a project's configuration as one that no person has written, so that a later import may add to it.
const HEADING: &str = "# Written by `hames import`.\n";

pub struct Plan {
    project: PathBuf,
    home: Option<PathBuf>,
    own: PathBuf,
    data: PathBuf,
    library: Library,
    /// Each file's whole new text.
    files: BTreeMap<PathBuf, String>,
    notes: Vec<Change>,
}

impl Plan {
    pub fn new(project: &Path, home: Option<PathBuf>, host: &Host, library: Library) -> Self {
        Self {
            project: project.into(),
            home,
            own: host.config_file.parent().unwrap_or(&host.data_folder).into(),
            data: host.data_folder.clone(),
            library,
            files: BTreeMap::new(),
            notes: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.notes.is_empty()
    }

    /// Plans what it can, and returns a row that says so.
    pub fn consider(&mut self, Found { origin, is_projects, thing, .. }: Found) -> [String; 3] {
        let place = |plan: &Self, projects: &str, users: PathBuf| {
            if is_projects { plan.inside_project(projects) } else { Ok(users) }
        };
        let (what, outcome) = match thing {
            Thing::InPlace => (String::new(), Ok("read in place".into())),
            Thing::Left(what, why) => (what, Err(why)),
            Thing::Server(name, entry) => {
                let path = place(self, ".mcp.json", self.own.join("mcp.json"));
                (format!("the server {name}"), path.and_then(|path| self.server(path, name, entry)))
            }
            Thing::Rule(effect, rule) => {
                let path = place(self, ".hames/config.toml", self.data.join("imported.toml"));
                (format!("{effect} {rule}"), path.and_then(|path| self.rule(path, effect, &rule)))
            }
            Thing::File(name, text) => {
                let path = place(self, &format!(".hames/{name}"), self.own.join(&name));
                let add = |path: PathBuf| match self.text(&path)? {
                    Some(_) => Ok(THERE.into()),
                    None => Ok(self.write(path, text)),
                };
                (name, path.and_then(add))
            }
            Thing::Memory(name, text) => {
                let id = format!("{}/{}", if is_projects { "project" } else { "user" }, slug(&name));
                (format!("the note {id}"), self.note(Change { id, text: Some(text) }))
            }
        };
        [self.shown(&origin), what, outcome.unwrap_or_else(|why| format!("left out: {why}"))]
    }

    pub async fn carry_out(self) -> Result<(), String> {
        for (path, text) in &self.files {
            hames_models::replace_file(path, text.as_bytes()).map_err(|error| {
                format!("cannot write {}: {error}; mend that, and import again", path.display())
            })?;
        }
        if self.notes.is_empty() {
            return Ok(());
        }
        self.library.commit(&self.notes, "Import other agents' notes", "hames import").await
    }

    /// A cloned repository's links must not choose where this writes.
    fn inside_project(&self, name: &str) -> Result<PathBuf, String> {
        let path = self.project.join(name);
        match path.ancestors().take_while(|part| *part != self.project).find(|part| part.is_symlink()) {
            Some(link) => Err(format!("{} is a link", self.shown(link))),
            None => Ok(path),
        }
    }

    fn shown(&self, path: &Path) -> String {
        let at_home =
            self.home.as_ref().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
        path.strip_prefix(&self.project).ok().or(at_home.as_deref()).unwrap_or(path).display().to_string()
    }

    /// A file's text as it would be so far.
    fn text(&self, path: &Path) -> Result<Option<String>, String> {
        if self.files.contains_key(path) || !path.exists() {
            return Ok(self.files.get(path).cloned());
        }
        let bytes =
            std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", self.shown(path)))?;
        Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into()))
    }

    fn write(&mut self, path: PathBuf, text: String) -> String {
        let outcome = format!("add to {}", self.shown(&path));
        self.files.insert(path, text);
        outcome
    }

    fn server(&mut self, path: PathBuf, name: String, entry: Value) -> Result<String, String> {
        let text = self.text(&path)?.filter(|text| !text.trim().is_empty());
        let mut file: Value = serde_json::from_str(text.as_deref().unwrap_or("{}")).unwrap_or_default();
        let servers = file.as_object_mut().map(|file| file.entry("mcpServers").or_insert(json!({})));
        let servers = servers
            .and_then(Value::as_object_mut)
            .ok_or_else(|| format!("{} is not JSON with an object `mcpServers`", self.shown(&path)))?;
        if servers.contains_key(&name) {
            return Ok(THERE.into());
        }
        servers.insert(name, entry);
        Ok(self.write(path, format!("{file:#}\n")))
    }

    fn rule(&mut self, path: PathBuf, effect: &str, rule: &Rule) -> Result<String, String> {
        // One that the configuration refuses would stop every later session.
        match rule.kind {
            RuleKind::Command | RuleKind::Unsandboxed => hames_policy::check_pattern(&rule.pattern)?,
            _ if rule.pattern.starts_with('$') => return Err("write its path without a variable".into()),
            _ => {}
        }
        let text = self.text(&path)?.unwrap_or(HEADING.into());
        let file: Value = toml::from_str(&text).unwrap_or_default();
        let lists =
            |file: &Value| serde_json::from_value(file.get("permissions").cloned().unwrap_or(json!({})));
        let mut lists: BTreeMap<String, Vec<String>> = lists(&file).unwrap_or_default();
        if lists.get(effect).is_some_and(|rules| rules.contains(&rule.to_string())) {
            return Ok(THERE.into());
        }
        if text.replace("\r\n", "\n") != rules_file(&lists) {
            return Err(format!("{} is yours; add it to `permissions.{effect}` there", self.shown(&path)));
        }
        lists.entry(effect.into()).or_default().push(rule.to_string());
        Ok(self.write(path, rules_file(&lists)))
    }

    fn note(&mut self, change: Change) -> Result<String, String> {
        if self.library.path(&change.id)?.exists() || self.notes.iter().any(|other| other.id == change.id) {
            return Ok(THERE.into());
        }
        change.check()?;
        self.notes.push(change);
        Ok("add to memory".into())
    }
}

fn rules_file(lists: &BTreeMap<String, Vec<String>>) -> String {
    let list =
        |(effect, rules): (&String, &Vec<String>)| format!("permissions.{effect} = {:#}\n", json!(rules));
    [HEADING.into()].into_iter().chain(lists.iter().map(list)).collect()
}
