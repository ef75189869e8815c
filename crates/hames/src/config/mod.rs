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
use serde_json::{Map, Value};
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
        let mut table = Self::default();
        if user_file.exists() {
            file::apply(user_file, &mut table)?;
        }
        if let Some(ModelProfile { api, base_url, model, .. }) = logged {
            for (key, value) in [("api", api), ("base_url", base_url), ("model", model)] {
                table.set(key, value.as_str().into(), "the session's log");
            }
        }
        let defaults = table.0.get("context_window").map(|entry| entry.origin.clone());
        setup.config_files.iter().try_for_each(|path| file::apply(path, &mut table))?;
        for (name, key) in VARIABLES {
            setup
                .env
                .get(*name)
                .filter(|value| !value.is_empty())
                .into_iter()
                .for_each(|value| table.set(key, value.as_str().into(), name));
        }
        setup
            .settings
            .iter()
            .for_each(|setting| table.set(&setting.key, setting.value.clone(), &setting.source));
        // A window belongs to its model, so the logged one holds only while that model does.
        if let Some(window) = logged
            .filter(|logged| table.0["model"].value == *logged.model)
            .and_then(|logged| logged.context_window)
            && table.0.get("context_window").map(|entry| entry.origin.clone()) == defaults
        {
            table.set("context_window", window.into(), "the session's log");
        }
        Ok(table)
    }

    fn set(&mut self, key: &str, value: Value, origin: &str) {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                fields.into_iter().for_each(|(name, value)| self.set(&format!("{key}.{name}"), value, origin))
            }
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
            let Some(known) = problem.strip_prefix("unknown field ") else {
                return format!("{origin}: `{prefix}{key}`: {problem}");
            };
            let known: Vec<_> = known.split('`').skip(3).step_by(2).collect();
            format!("{origin}: unknown key `{prefix}{key}`; {}", suggestion(key, &known))
        })
    }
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
            &mut table[name]
        });
        *slot = entry.value.clone();
    }
    root
}
