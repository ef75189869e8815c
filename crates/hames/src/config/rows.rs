//! The `[parts.<id>]` rows: which implementation each part has, and its settings.

use hames_kernel::Exposure;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Table, suggestion};

/// The origin of a `use` that no layer has set.
pub const DEFAULTS: &str = "the built-in defaults";

/// One part's configuration.
#[derive(Clone, Debug)]
pub struct Row {
    pub(crate) id: String,
    /// The row's `use`.
    pub(crate) implementation: String,
    /// Where `use` was set.
    pub(crate) origin: String,
    pub(crate) enabled: Option<bool>,
    pub(crate) exposure: Option<Exposure>,
    settings: Table,
}

/// The keys that a row has whatever it uses.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Common {
    r#use: Option<String>,
    enabled: Option<bool>,
    exposure: Option<Exposure>,
}

impl Row {
    /// Its id, such as `tool.shell`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its settings. Give `T` `#[serde(default, deny_unknown_fields)]`, and an error names the key, file and line.
    pub fn settings<T: DeserializeOwned>(&self) -> Result<T, String> {
        self.settings.parse(&format!("parts.{}.", self.id))
    }

    /// Fails if it has any setting.
    pub fn no_settings(&self) -> Result<(), String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Nothing {}
        self.settings::<Nothing>().map(drop)
    }

    /// The default rows as `table` changes them, then the rows that it adds.
    pub(crate) fn all(table: &Table, defaults: &[(&str, &str)]) -> Result<Vec<Self>, String> {
        let row = |id: &str, implementation: &str| Self {
            id: id.into(),
            implementation: implementation.into(),
            origin: DEFAULTS.into(),
            enabled: None,
            exposure: None,
            settings: Table::default(),
        };
        let mut rows: Vec<_> = defaults.iter().map(|(id, implementation)| row(id, implementation)).collect();
        let keys = || table.0.iter().filter_map(|(key, entry)| Some((key.strip_prefix("parts.")?, entry)));
        for id in keys().filter_map(|(key, _)| key.strip_suffix(".use")) {
            if !rows.iter().any(|row| within(id, &row.id).is_some()) {
                rows.push(row(id, ""));
            }
        }
        for (key, entry) in keys() {
            let Some((row, rest)) =
                rows.iter_mut().find_map(|row| within(key, &row.id).map(|rest| (row, rest)))
            else {
                let id = if entry.value.is_object() {
                    key
                } else {
                    key.rsplit_once('.').map_or(key, |(id, _)| id)
                };
                let ids: Vec<_> = rows.iter().map(|row| row.id.as_str()).collect();
                return Err(format!(
                    "{}: there is no part `{id}`, and no `use` that adds it; {}",
                    entry.origin,
                    suggestion(id, &ids)
                ));
            };
            match rest {
                "" if entry.value.is_object() => {}
                "" => {
                    return Err(format!(
                        "{}: `parts.{key}` is a table; set one of its keys, such as `parts.{key}.enabled`",
                        entry.origin
                    ));
                }
                _ => drop(row.settings.0.insert(rest.into(), entry.clone())),
            }
        }
        for row in &mut rows {
            let common: Common = row.settings()?;
            if let Some((implementation, entry)) = common.r#use.zip(row.settings.0.get("use").cloned()) {
                (row.implementation, row.origin) = (implementation, entry.origin);
            }
            (row.enabled, row.exposure) = (common.enabled, common.exposure);
            row.settings.0.retain(|key, _| {
                !(matches!(key.as_str(), "use" | "enabled")
                    || (key == "exposure" && row.id.starts_with("tool.")))
            });
        }
        Ok(rows)
    }
}

/// What follows `id` in `key`, if the key is that row's.
fn within<'a>(key: &'a str, id: &str) -> Option<&'a str> {
    let rest = key.strip_prefix(id)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}
