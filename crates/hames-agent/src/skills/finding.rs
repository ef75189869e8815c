//! Finds the skills and commands of one folder. Only their front matter is kept.

use std::path::{Path, PathBuf};

use super::UNCLOSED;
use crate::instructions::finding::is_on_request;
use crate::sources::touches::Gate;
use crate::sources::{Owner, Packaged, Places, Text, files, front_matter, spelled, walk};

const HEAD_BYTES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 1_024;
const AGENTS: [&str; 6] = [".hames", ".agents", ".claude", ".codex", ".cursor", ".opencode"];
/// A file's say-so grants nothing and starts nothing.
const WITHOUT_EFFECT: [&str; 5] = ["allowed-tools", "model", "context", "agent", "hooks"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Skill,
    /// Only a person sends it.
    Command,
    /// One of Cursor's that waits to be asked for.
    Rule,
}

pub struct Skill {
    pub kind: Kind,
    pub name: String,
    /// The name that its place gives it, which is what Claude Code's users type.
    pub alias: String,
    pub path: PathBuf,
    pub owner: Owner,
    pub head: Result<Head, String>,
}

pub struct Head {
    pub real: PathBuf,
    pub description: String,
    pub hint: String,
    pub gate: Option<Gate>,
    pub for_model: bool,
    pub for_person: bool,
    pub unused: Vec<&'static str>,
}

pub fn of_user(places: &Places) -> Vec<Skill> {
    let mut found = scan(places, Owner::User, &places.project, places.user_folders());
    found.extend(places.packages.iter().flat_map(|package| of_package(places, package)));
    found
}

/// Each is called `PLUGIN:NAME`, and just `NAME` as far as nothing else is.
fn of_package(places: &Places, package: &Packaged) -> Vec<Skill> {
    let in_folder = |folder: &Path| spelled(folder, "SKILL.md");
    let skills = package
        .skills
        .iter()
        .flat_map(|folder| in_folder(folder).map_or_else(|| walk(folder, in_folder), |own| vec![own]));
    let skills = skills.map(|path| {
        let folder = path.parent().filter(|folder| *folder != package.root).and_then(Path::file_name);
        (Kind::Skill, folder.map_or(package.name.clone(), |name| name.to_string_lossy().into()), path)
    });
    let commands = package.commands.iter().flat_map(|named| {
        let (folder, all) = if named.is_dir() {
            (&**named, files(named, &["md"]))
        } else {
            (named.parent().unwrap_or(named), vec![named.clone()])
        };
        all.into_iter().map(move |path| (Kind::Command, command_name(&path, folder), path))
    });
    let loaded = skills
        .chain(commands)
        .filter_map(|(kind, name, path)| load(places, kind, &name, &path, Owner::User, &places.project));
    loaded
        .map(|skill| Skill {
            name: typable(&format!("{}:{}", package.name, skill.name)),
            alias: skill.name,
            ..skill
        })
        .collect()
}

fn command_name(path: &Path, folder: &Path) -> String {
    path.strip_prefix(folder).unwrap_or(path).with_extension("").to_string_lossy().replace('/', ":")
}

pub fn of_project(places: &Places, folder: &Path) -> Vec<Skill> {
    let found = scan(places, Owner::Project, folder, AGENTS.map(|agent| (agent, folder.join(agent))).into());
    let is_dependency = !found.is_empty() && !places.folder.starts_with(folder) && places.is_ignored(folder);
    if is_dependency { Vec::new() } else { found }
}

fn scan(places: &Places, owner: Owner, root: &Path, mut folders: Vec<(&str, PathBuf)>) -> Vec<Skill> {
    folders.retain(|(_, folder)| !places.only_packages && folder.is_dir());
    let mut found = Vec::new();
    for (_, folder) in &folders {
        for path in walk(&folder.join("skills"), |folder| spelled(folder, "SKILL.md")) {
            let name = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
            found.extend(load(places, Kind::Skill, &name, &path, owner, root));
        }
    }
    for (agent, folder) in &folders {
        let kinds: &[_] = match *agent {
            ".codex" => &[("prompts", Kind::Command)],
            ".opencode" => &[("commands", Kind::Command), ("command", Kind::Command)],
            ".cursor" => &[("commands", Kind::Command), ("rules", Kind::Rule)],
            _ => &[("commands", Kind::Command)],
        };
        for (inner, kind) in kinds {
            let folder = folder.join(inner);
            for path in files(&folder, &[if *kind == Kind::Rule { "mdc" } else { "md" }]) {
                found.extend(load(places, *kind, &command_name(&path, &folder), &path, owner, root));
            }
        }
    }
    found
}

pub fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || "-_:.".contains(c)
}

/// What can be typed after `/` or `$`.
fn typable(name: &str) -> String {
    let words: Vec<_> = name.split(|c| !is_name_part(c)).filter(|word| !word.is_empty()).collect();
    let name = words.join("-").to_lowercase();
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].into()
}

fn load(places: &Places, kind: Kind, name: &str, path: &Path, owner: Owner, root: &Path) -> Option<Skill> {
    let alias = typable(name);
    let mut name = alias.clone();
    let head = places.read(path, owner, HEAD_BYTES).and_then(|Text { real, text, .. }| {
        let (head, body) = front_matter::split(&text).ok_or(UNCLOSED)?;
        if kind == Kind::Rule && !is_on_request(path, &head) {
            return Ok(None);
        }
        if let Some(given) =
            Some(typable(&head.text("name"))).filter(|given| kind == Kind::Skill && !given.is_empty())
        {
            name = given;
        }
        let mut description =
            format!("{} {}", head.text("description"), head.text("when_to_use")).trim().to_owned();
        let for_model = kind != Kind::Command
            && head.flag("disable-model-invocation") != Some(true)
            && !(kind == Kind::Rule && description.is_empty());
        if description.is_empty() {
            description = body.lines().next().unwrap_or_default().trim_start_matches('#').trim().into();
        }
        description.truncate(description.floor_char_boundary(MAX_DESCRIPTION_BYTES));
        if body.is_empty() || name.is_empty() {
            return Err("it needs a name, and some text below its front matter".into());
        }
        Ok(Some(Head {
            real,
            description,
            hint: head.text("argument-hint"),
            gate: Gate::of(&head, root)?,
            for_model,
            for_person: head.flag("user-invocable") != Some(false),
            unused: WITHOUT_EFFECT.into_iter().filter(|key| !head.text(key).is_empty()).collect(),
        }))
    });
    // A broken rule is reported with the instructions.
    let head = head.transpose().filter(|head| head.is_ok() || kind != Kind::Rule)?;
    Some(Skill { kind, name, alias, path: path.into(), owner, head })
}
