//! Configuration: layers of dotted keys, each of which remembers where it was set.

mod file;
mod rows;
mod settings;

use std::collections::BTreeMap;
use std::path::Path;

use hames_kernel::nearest;
use hames_protocol::ModelProfile;
use hames_protocol::methods::Setup;
pub use rows::Row;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
pub use settings::Settings;

const VARIABLES: &[(&str, &str)] = &[("HAMES_MODEL", "model"), ("HAMES_BASE_URL", "base_url")];

#[derive(Clone, Debug)]
struct Entry {
    value: Value,
    /// Such as `config.toml:3` or `--max-steps`.
    origin: String,
}

/// Keys and their values. A later layer's key takes the place of an earlier one's.
#[derive(Clone, Debug, Default)]
pub struct Table(BTreeMap<String, Entry>);

impl Table {
    /// Applies the layers in order. `logged` ranks above the user's defaults and below what this run names.
    pub fn load(user_file: &Path, logged: Option<&ModelProfile>, setup: &Setup) -> Result<Self, String> {
        let (mut table, mut run) = (Self::default(), Self::default());
        if user_file.exists() {
            file::apply(user_file, &mut table)?;
        }
        setup.config_files.iter().try_for_each(|path| file::apply(path, &mut run))?;
        for (name, key) in VARIABLES {
            let value = setup.env.get(*name).filter(|value| !value.is_empty());
            value.into_iter().for_each(|value| run.set(key, value.as_str().into(), name));
        }
        for setting in &setup.settings {
            // As in TOML, quotes keep the dots of a name.
            let pieces = setting.key.split('"').enumerate();
            let key = pieces.fold(
                String::new(),
                |key, (at, piece)| if at % 2 == 1 { joined(&key, piece) } else { key + piece },
            );
            run.set(&key, setting.value.clone(), &setting.source);
        }
        logged.into_iter().for_each(|logged| table.resume(logged, &run));
        table.0.extend(run.0);
        Ok(table)
    }

    /// Puts a session's model in place of the user's default one, unless `run` moves it to a provider.
    fn resume(&mut self, logged: &ModelProfile, run: &Self) {
        let (name, wanted) = (logged.name(), run.0.get("model").and_then(|entry| entry.value.as_str()));
        let is_same = wanted.is_none_or(|wanted| wanted == name);
        if !is_same && (!logged.provider.is_empty() || wanted.is_some_and(|wanted| wanted.contains('/'))) {
            return;
        }
        let by_address = logged.provider.is_empty();
        let kept = [
            ("model", json!(if run.0.contains_key("base_url") { &logged.model } else { &name })),
            ("api", json!(serde_json::from_value::<hames_models::Api>(json!(logged.api)).ok())),
            ("base_url", json!(by_address.then_some(&logged.base_url))),
            // A window belongs to its model.
            ("context_window", json!(logged.context_window.filter(|_| is_same))),
        ];
        kept.into_iter().for_each(|(key, value)| self.set(key, value, "the session's log"));
    }

    fn set(&mut self, key: &str, value: Value, origin: &str) {
        match value {
            Value::Object(fields) if !fields.is_empty() => fields
                .into_iter()
                .for_each(|(name, value)| self.set(&joined(&format!("{key}."), &name), value, origin)),
            value => drop(self.0.insert(key.into(), Entry { value, origin: origin.into() })),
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
                return format!("{origin}: `{prefix}{key}`: {problem}");
            };
            let names: Vec<_> = names.split('`').skip(1).step_by(2).collect();
            let hint = names.split_first().map(|(wrong, known)| suggestion(wrong, known)).unwrap_or_default();
            format!("{origin}: unknown key `{prefix}{key}`; {hint}")
        })
    }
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
