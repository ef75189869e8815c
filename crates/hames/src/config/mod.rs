//! Configuration: layers of dotted keys, each of which remembers where it was set.

mod delegated;
mod file;
mod foreign;
mod layers;
mod managed;
mod permissions;
pub mod profile;
mod project;
mod rows;
pub mod saved;
mod settings;

use std::collections::BTreeMap;

pub use delegated::{Author, Patch};
pub use file::read as read_text;
pub use foreign::Foreign;
use hames_kernel::nearest;
use hames_kernel::rules::wildcard;
use hames_protocol::methods::Setting;
pub use managed::Managed;
pub use permissions::{Effect, Written, absolute};
pub use profile::Profile;
pub use project::Project;
pub use rows::{DEFAULTS, Row};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
pub use settings::{Settings, Time};

#[derive(Clone, Debug)]
struct Entry {
    value: Value,
    /// Such as `config.toml:3` or `--max-steps`.
    origin: String,
    /// Who set it, unless that was the user or a managed policy.
    by: Option<Author>,
    /// What it has replaced, the latest first. Kept for a `use`, which may wrap that, and for `plugins`, which add up.
    under: Vec<Entry>,
}

impl Entry {
    fn new(value: Value, origin: &str) -> Self {
        Self { value, origin: origin.into(), by: None, under: Vec::new() }
    }

    fn history(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.under)
    }
}

/// On whose word something is there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    User,
    Project,
    /// It was named for this run.
    Run,
}

/// Keys and their values. A later layer's key takes the place of an earlier one's, but rules and hooks add up.
#[derive(Clone, Debug, Default)]
pub struct Table(BTreeMap<String, Entry>, Vec<(Effect, Entry)>, Vec<(String, Entry, Level)>);

impl Table {
    pub fn extend(&mut self, later: Self) {
        for pattern in later.0.keys().filter(|key| key.starts_with("parts.") && key.contains('*')) {
            self.0.retain(|key, _| !wildcard(pattern, key));
        }
        later.0.into_iter().for_each(|(key, entry)| self.insert(key, entry));
        self.1.extend(later.1);
        self.2.extend(later.2);
    }

    fn insert(&mut self, key: String, mut entry: Entry) {
        if let Some(mut earlier) = self.0.remove(&key).filter(|_| key.ends_with(".use") || key == "plugins") {
            let older = std::mem::take(&mut earlier.under);
            entry.under.extend([earlier].into_iter().chain(older));
        }
        self.0.insert(key, entry);
    }

    pub fn only(mut self, prefix: &str) -> Self {
        self.0.retain(|key, _| key.starts_with(prefix));
        self
    }

    /// Takes out the keys below `parts`.
    fn take_rows(&mut self) -> Self {
        self.0.retain(|key, entry| key != "parts" || !entry.value.is_object());
        Self(self.0.extract_if(.., |key, _| key.starts_with("parts.")).collect(), Vec::new(), Vec::new())
    }

    /// The folders that `plugins` names in any layer, the lowest first, each with its origin.
    pub fn plugins(&self) -> Vec<(&str, &str)> {
        let layers = Vec::from_iter(self.0.get("plugins").into_iter().flat_map(Entry::history));
        let folders = layers.into_iter().rev().flat_map(|entry| {
            entry
                .value
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|folder| Some((folder.as_str()?, &*entry.origin)))
        });
        folders.collect()
    }

    /// Each event, what is listed under it, and its file.
    pub fn hooks(&self) -> impl Iterator<Item = (&str, &Value, &str, Level)> {
        self.2.iter().map(|(event, Entry { value, origin, .. }, level)| {
            let file = origin.rsplit_once(':').filter(|(_, line)| line.parse::<u64>().is_ok());
            (event.as_str(), value, file.map_or(origin.as_str(), |(file, _)| file), *level)
        })
    }

    fn assign_hooks(&mut self, level: Level) {
        self.2.iter_mut().for_each(|hook| hook.2 = level);
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.value.as_str()
    }

    /// Each key with its value and origin. What may hold a credential is left out.
    pub fn shown(&self) -> Vec<Setting> {
        let shown = |(key, Entry { value, origin, .. }): (&String, &Entry)| Setting {
            value: if ["headers", "key_command", "tool.mcp.servers."].iter().any(|part| key.contains(part))
                || crate::compose::credentials::is_credential(key)
            {
                Value::Null
            } else {
                value.clone()
            },
            key: key.replace(DOT, "."),
            source: origin.clone(),
        };
        self.0.iter().map(shown).collect()
    }

    /// Each key with its value, credentials too.
    pub fn whole(&self) -> impl Iterator<Item = (String, &Value)> {
        self.0.iter().map(|(key, entry)| (key.replace(DOT, "."), &entry.value))
    }

    /// The texts of the keys that end so.
    pub fn texts_of(&self, ending: &str) -> Vec<String> {
        self.0
            .keys()
            .filter(|key| key.ends_with(ending))
            .filter_map(|key| self.text(key).map(String::from))
            .collect()
    }

    fn set(&mut self, key: &str, value: Value, origin: &str) {
        if let Some(effect) = Effect::of_key(key) {
            return self.1.push((effect, Entry::new(value, origin)));
        }
        if let Some(event) = key.strip_prefix("hooks.") {
            return self.2.push((event.into(), Entry::new(value, origin), Level::Run));
        }
        match value {
            Value::Object(fields) if (!fields.is_empty() && !is_whole(key)) || key == "hooks" => fields
                .into_iter()
                .for_each(|(name, value)| self.set(&joined(&format!("{key}."), &name), value, origin)),
            value => self.insert(key.into(), Entry::new(value, origin)),
        }
    }

    /// Fits the keys to `T`, all of whose fields have defaults. `prefix` completes a key in an error.
    fn parse<T: DeserializeOwned>(&self, prefix: &str) -> Result<T, String> {
        serde_json::from_value(nested(&self.0)).map_err(|error| {
            // The key at fault is the one that fails by itself.
            let alone = |entry| {
                serde_json::from_value::<T>(nested([entry])).err().map(|error| (entry, error.to_string()))
            };
            let Some(((key, Entry { origin, .. }), problem)) = self.0.iter().find_map(alone) else {
                return format!("{prefix}: {error}");
            };
            let key = key.replace(DOT, ".");
            let Some(names) = problem.strip_prefix("unknown field ") else {
                // Its text could be a key.
                let is_secret = key.contains("header") || key.contains("key_");
                let problem = problem
                    .rsplit_once(", expected ")
                    .filter(|_| is_secret)
                    .map_or(problem.clone(), |(_, wanted)| format!("expected {wanted}"));
                return format!("{origin}: `{prefix}{key}`: {problem}");
            };
            let names: Vec<_> = names.split('`').skip(1).step_by(2).collect();
            let hint = names.split_first().map(|(wrong, known)| suggestion(wrong, known)).unwrap_or_default();
            format!("{origin}: unknown key `{prefix}{key}`; {hint}")
        })
    }
}

/// A tool's JSON Schema is one value: its keys are not configuration, and a later one is not merged into it.
fn is_whole(key: &str) -> bool {
    key.starts_with("parts.tool.") && key.ends_with(".parameters") && key.matches('.').count() == 3
}

/// Whether `T` has no field of this name.
fn is_unknown<T: DeserializeOwned>(name: &str) -> bool {
    serde_json::from_value::<T>(serde_json::json!({name: null}))
        .is_err_and(|error| error.to_string().starts_with("unknown field"))
}

/// Stands for a dot within a name, such as a model's.
const DOT: &str = "\u{2024}";

/// The key of `name` in the table `prefix`. A part's id may be written whole or as nested tables.
fn joined(prefix: &str, name: &str) -> String {
    let is_id = prefix.is_empty() || prefix == "parts.";
    format!("{prefix}{}", if is_id { name.into() } else { name.replace('.', DOT) })
}

/// Points to the likely name, or else to all of them.
pub fn suggestion(wrong: &str, known: &[&str]) -> String {
    match nearest(wrong, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "this part has no settings".into(),
        None => format!("there are {}", known.join(", ")),
    }
}

fn nested<'a>(entries: impl IntoIterator<Item = (&'a String, &'a Entry)>) -> Value {
    let mut root = Value::Object(Map::new());
    for (key, entry) in entries {
        let slot = key.split('.').fold(&mut root, |table, name| {
            if !table.is_object() {
                *table = Map::new().into();
            }
            &mut table[name.replace(DOT, ".")]
        });
        *slot = entry.value.clone();
    }
    root
}
