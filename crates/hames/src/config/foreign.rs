//! Claude Code's settings and Cursor's hooks, read where they are.

use std::path::{Path, PathBuf};

use hames_bridge::import::{unread, user_folders};
use hames_policy::claude::{Anchors, translate};
use hames_protocol::methods::Loaded;
use hames_protocol::{Rule, RuleKind};
use serde_json::Value;

use super::{Effect, Level, Written, absolute, file};
use crate::Wiring;

const OF_PROJECT: [&str; 3] = [".claude/settings.json", ".claude/settings.local.json", ".cursor/hooks.json"];
const ALLOWS: &str = "these calls without asking, and the hosts and paths that they name to every command";
/// Folders that people close to save tokens, and that their commands need.
const OF_TOOLS: [&str; 8] = [".git", "node_modules", ".venv", "venv", "vendor", "target", "build", "dist"];

/// Another agent's file.
pub struct Foreign {
    pub path: PathBuf,
    pub level: Level,
    /// The folder that it belongs to: a project, or the agent's own.
    pub base: PathBuf,
    /// Its content, or why that cannot be used.
    pub json: Result<Value, String>,
    /// What is there of a file that is not JSON.
    pub text: String,
}

impl Foreign {
    fn read(path: PathBuf, level: Level, base: PathBuf) -> Self {
        let read = file::read(&path);
        let json = read.clone().and_then(|text| match serde_json::from_str(&text) {
            Ok(object @ Value::Object(_)) if object["hooks"].is_object() || object["hooks"].is_null() => {
                Ok(object)
            }
            Ok(_) => Err(format!("{}: this must be an object, and so must its `hooks`", path.display())),
            Err(_) if text.trim().is_empty() => Ok(Value::Null),
            Err(error) => Err(format!("{}: this is not valid JSON: {error}", path.display())),
        });
        let lossy = || Some(String::from_utf8_lossy(&file::bytes(&path).ok()?).into_owned());
        let text = if json.is_ok() { None } else { read.ok().or_else(lossy) };
        Self { path, level, base, json, text: text.unwrap_or_default() }
    }

    pub fn is_cursors(&self) -> bool {
        self.path.ends_with("hooks.json")
    }
}

impl Wiring<'_> {
    /// Reads the files, and adds their permission rules. `root` is the project as calls name it.
    pub(crate) fn read_foreign(&mut self, root: &Path) {
        let own = |name: &str| self.home().map(|home| home.join(name));
        let claude =
            self.setup.env.get("CLAUDE_CONFIG_DIR").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let users = [(claude.or_else(|| own(".claude")), "settings.json"), (own(".cursor"), "hooks.json")];
        let users = users.into_iter().filter_map(|(base, name)| Some((base.as_ref()?.join(name), base?)));
        let projects =
            [&self.project, &self.folder].map(|base| OF_PROJECT.map(|name| (base.join(name), base.clone())));
        let mut all: Vec<Foreign> = Vec::new();
        for (path, base) in users.chain(projects.into_iter().flatten()) {
            if path.is_file() && all.iter().all(|other| other.path != path) {
                // What the agent can write is not the user's word, even in their home.
                let level = if path.starts_with(&self.project) { Level::Project } else { Level::User };
                all.push(Foreign::read(path, level, base));
            }
        }
        all.iter().filter(|foreign| !foreign.is_cursors()).for_each(|foreign| self.add_rules(foreign, root));
        self.foreign = all;
        let rows =
            unread(&self.project, &user_folders(&self.setup.env)).into_iter().map(|(_, path, why)| Loaded {
                kind: "other".into(),
                name: path.file_name().unwrap_or_default().display().to_string(),
                origin: path.display().to_string(),
                note: why.into(),
                skipped: true,
            });
        self.foreign_rules.extend(rows);
    }

    /// One of Claude's rules, from the file of the folder `base`.
    pub(crate) fn claudes_rule(
        &self,
        text: &str,
        allows: bool,
        base: &Path,
        root: &Path,
    ) -> Result<Vec<Rule>, String> {
        let there =
            |path: &Path| path.strip_prefix(&self.project).map_or(path.into(), |inner| root.join(inner));
        let folder = if base == self.folder { base } else { &self.project };
        let rules = translate(text, allows, &Anchors { source: &there(base), folder: &there(folder) })?;
        rules.iter().map(|rule| absolute(rule, root, self.home().as_deref())).collect()
    }

    fn add_rules(&mut self, Foreign { path, level, base, json, .. }: &Foreign, root: &Path) {
        let Ok(json) = json else { return };
        let (origin, lists) = (path.display().to_string(), &json["permissions"]);
        let row = |name: String, note: String, skipped| Loaded {
            kind: "permission".into(),
            name,
            origin: origin.clone(),
            note,
            skipped,
        };
        let (mut lost, mut needed) = (Vec::new(), Vec::new());
        for effect in [Effect::Deny, Effect::Ask, Effect::Allow] {
            let (list, mut rules) = (&lists[effect.name()], Vec::new());
            for item in list
                .as_array()
                .map_or(std::slice::from_ref(list), Vec::as_slice)
                .iter()
                .filter(|item| !item.is_null())
            {
                let text = item.as_str().map_or_else(|| item.to_string(), String::from);
                match self.claudes_rule(&text, effect == Effect::Allow, base, root) {
                    Ok(more) => {
                        let hides = |rule: &Rule| {
                            let is_needed =
                                OF_TOOLS.iter().any(|name| Path::new(&rule.pattern).ends_with(name));
                            effect != Effect::Allow && rule.kind == RuleKind::Read && is_needed
                        };
                        needed.extend(more.iter().any(hides).then(|| text.escape_debug().to_string()));
                        rules.extend(more);
                    }
                    Err(why) => {
                        let name = format!("{} {}", effect.name(), text.escape_debug());
                        lost.extend((effect != Effect::Allow).then(|| name.clone()));
                        self.foreign_rules.push(row(name, why, true));
                    }
                }
            }
            if rules.is_empty() {
                continue;
            }
            let is_usable = effect != Effect::Allow || *level == Level::User || {
                // Commands in the sandbox are asked about only in ask mode, so most people need not be troubled.
                let optional = rules.iter().all(|rule| rule.kind == RuleKind::Command);
                self.trusts(&origin, ALLOWS, &format!("{list:#}"), optional)
            };
            let count = format!("{} in all; `hames policy list` shows them", rules.len());
            let note =
                if is_usable { count } else { "they are not trusted; read them with `hames trust`".into() };
            self.foreign_rules.push(row(effect.name().into(), note, !is_usable));
            let written = |rule| Written { effect, rule, origin: origin.clone(), is_foreign: true };
            self.rules.extend(rules.into_iter().filter(|_| is_usable).map(written));
        }
        if !lost.is_empty() {
            let notice = format!(
                "{origin}: these rules do not hold here: {}; `hames loaded` says why",
                lost.join(", ")
            );
            self.notices.borrow_mut().push(notice);
        }
        if !needed.is_empty() {
            let notice = format!(
                "{origin}: these rules hold for commands too, so remove them if git, builds or tests fail: {}",
                needed.join(", ")
            );
            self.notices.borrow_mut().push(notice);
        }
        for (key, why) in [
            ("env", "set these before you start hames"),
            ("enabledPlugins", "install each with `hames plugin add`"),
        ] {
            let other = |_| Loaded { kind: "other".into(), ..row(key.into(), why.into(), true) };
            self.foreign_rules.extend(json.get(key).map(other));
        }
        for (key, ours) in [("defaultMode", "--mode"), ("additionalDirectories", "--add-dir")] {
            self.foreign_rules.extend(lists.get(key).map(|_| row(key.into(), format!("use {ours}"), true)));
        }
    }
}
