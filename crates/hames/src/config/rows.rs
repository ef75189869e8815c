//! The `[parts.<id>]` rows: which implementation each part has, and its settings.

use hames_kernel::Exposure;
use hames_kernel::rules::wildcard;
use hames_protocol::methods::Setting;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use serde_json::{Map, Value};

use super::{Author, Entry, Table, delegated, nested, suggestion};

/// The origin of a `use` that no layer has set.
pub const DEFAULTS: &str = "the built-in defaults";

/// The kinds of which a session may have several rows.
const KINDS: [&str; 6] = ["tool", "context", "command", "worker", "policy", "observer"];

/// One part's configuration.
#[derive(Clone, Debug)]
pub struct Row {
    pub(crate) id: String,
    /// The row's `use`.
    pub(crate) implementation: String,
    /// Where `use` was set.
    pub(crate) origin: String,
    /// Each `use` that it has replaced, with its origin, the latest first.
    pub(crate) beneath: Vec<(String, String)>,
    pub(crate) enabled: Option<bool>,
    pub(crate) exposure: Option<Exposure>,
    pub(super) settings: Table,
    /// Its keys as `hames parts` shows them.
    pub(crate) shown: Vec<Setting>,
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

    /// What its id begins with, such as `tool`.
    pub(crate) fn kind(&self) -> &str {
        self.id.split('.').next().unwrap_or_default()
    }

    /// Those of its settings that fit `T`.
    pub(crate) fn known<T: DeserializeOwned + Default>(&self) -> T {
        let fitting =
            self.settings.0.iter().filter(|entry| serde_json::from_value::<T>(nested([*entry])).is_ok());
        serde_json::from_value(nested(fitting)).unwrap_or_default()
    }

    /// All of its settings.
    pub(crate) fn values(&self) -> Value {
        nested(&self.settings.0)
    }

    /// Splits off the settings with these names, as far as they are meant for its implementation.
    pub(crate) fn take(&mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let is_meant = |entry: &Entry| {
            entry.by.as_ref().is_none_or(|by| *by == Author::Patch || by.owns(&self.implementation))
        };
        let taken =
            self.settings.0.extract_if(.., |key, entry| is_wanted(first_name(key)) && is_meant(entry));
        Self { settings: Table(taken.collect(), Vec::new(), Vec::new()), ..self.clone() }
    }

    /// A plugin's settings over its `defaults`, whose types they must have.
    pub(crate) fn over(
        &self,
        defaults: &Map<String, Value>,
        others: &[&str],
    ) -> Result<Map<String, Value>, String> {
        let (values, mut all) = (self.values(), defaults.clone());
        for (key, Entry { origin, .. }) in &self.settings.0 {
            let (id, name) = (&self.id, first_name(key));
            let Some(default) = defaults.get(name) else {
                let known = Vec::from_iter(defaults.keys().map(String::as_str).chain(others.iter().copied()));
                return Err(format!(
                    "{origin}: unknown key `parts.{id}.{name}` for {}; {}",
                    self.implementation,
                    suggestion(name, &known)
                ));
            };
            if !default.is_null() && std::mem::discriminant(default) != std::mem::discriminant(&values[name])
            {
                return Err(format!(
                    "{origin}: `parts.{id}.{name}` must be of the same type as its default, {default}"
                ));
            }
            all.insert(name.into(), values[name].clone());
        }
        Ok(all)
    }

    /// The row as it was before its `use` was set, with the settings that are left.
    pub(crate) fn inner(&self) -> Option<Self> {
        let ((implementation, origin), beneath) = self.beneath.split_first()?;
        Some(Self {
            implementation: implementation.clone(),
            origin: origin.clone(),
            beneath: beneath.into(),
            ..self.clone()
        })
    }

    /// The default rows as `table` changes them, then the rows that it adds.
    pub(crate) fn all(table: &Table, defaults: &[(&str, &str)]) -> Result<Vec<Self>, String> {
        let row = |id: &str, implementation: &str| Self {
            id: id.into(),
            implementation: implementation.into(),
            origin: DEFAULTS.into(),
            beneath: Vec::new(),
            shown: Vec::new(),
            enabled: None,
            exposure: None,
            settings: Table::default(),
        };
        let mut rows: Vec<_> = defaults.iter().map(|(id, implementation)| row(id, implementation)).collect();
        let all = table.0.iter().filter_map(|(key, entry)| Some((key.strip_prefix("parts.")?, entry)));
        let (mut patterns, plain): (Vec<_>, Vec<_>) =
            all.partition(|(key, _)| key.split('.').take(2).any(|name| name.contains('*')));
        let keys = || plain.iter().copied();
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
        for (at, row) in rows.iter_mut().enumerate() {
            row.restrict(at < defaults.len())?;
        }
        patterns.sort_by_key(|(key, _)| std::cmp::Reverse(key.len()));
        for (key, entry) in patterns {
            delegated::refuse_wildcard(key, entry)?;
            let Some((ids, name @ ("enabled" | "exposure"))) = key.rsplit_once('.') else {
                return Err(format!(
                    "{}: `parts.{key}`: an id with `*` takes only `enabled` and `exposure`",
                    entry.origin
                ));
            };
            if !KINDS.iter().any(|kind| ids.strip_prefix(kind).is_some_and(|rest| rest.starts_with('.'))) {
                return Err(format!(
                    "{}: `parts.{key}`: `*` may follow only one of {}",
                    entry.origin,
                    KINDS.join(", ")
                ));
            }
            // A row that was added for this very session is meant to be used.
            let is_standing = |(at, row): &(usize, &mut Self)| {
                *at < defaults.len()
                    || matches!(
                        row.settings.0.get("use").and_then(|entry| entry.by.as_ref()),
                        Some(Author::Bundle { is_installed: true, .. })
                    )
            };
            for (_, row) in
                rows.iter_mut().enumerate().filter(is_standing).filter(|(_, row)| wildcard(ids, &row.id))
            {
                row.settings.0.entry(name.into()).or_insert_with(|| entry.clone());
            }
        }
        for row in &mut rows {
            let common: Common = row.settings()?;
            let chosen = row.settings.0.remove("use").filter(|_| common.r#use.is_some());
            let named = chosen
                .iter()
                .flat_map(Entry::history)
                .filter_map(|entry| Some((entry.value.as_str()?, &*entry.origin)));
            let mut uses: Vec<(String, String)> = Vec::new();
            for (used, origin) in
                named.chain(Some((&*row.implementation, DEFAULTS)).filter(|(used, _)| !used.is_empty()))
            {
                if uses.iter().all(|(other, _)| other != used) {
                    uses.push((used.into(), origin.into()));
                }
            }
            if !uses.is_empty() {
                ((row.implementation, row.origin), row.beneath) = (uses.remove(0), uses);
            }
            let prefix = format!("parts.{}.", row.id);
            let whole = row.settings.0.iter().map(|(key, entry)| (format!("{prefix}{key}"), entry.clone()));
            row.shown = Table(whole.collect(), Vec::new(), Vec::new()).shown();
            row.shown.iter_mut().for_each(|setting| drop(setting.key.drain(..prefix.len())));
            (row.enabled, row.exposure) = (common.enabled, common.exposure);
            row.settings.0.retain(|key, _| {
                !(matches!(key.as_str(), "use" | "enabled")
                    || (key == "exposure" && row.id.starts_with("tool.")))
            });
        }
        Ok(rows)
    }
}

impl Table {
    /// Lays a managed policy's rows over all others. A part that it chooses is in use, and as a guard has only its settings.
    pub fn pin(&mut self, pins: &Self) {
        for (key, Entry { origin, .. }) in &pins.0 {
            let Some(row) = key.strip_suffix("use").filter(|row| row.ends_with('.')) else { continue };
            if ["parts.policy.", "parts.observer."].iter().any(|kind| row.starts_with(kind)) {
                self.0.retain(|key, _| !key.starts_with(row));
            }
            self.set(&format!("{row}enabled"), true.into(), origin);
        }
        self.extend(pins.clone());
    }
}

fn first_name(key: &str) -> &str {
    key.split('.').next().unwrap_or_default()
}

/// What follows `id` in `key`, if the key is that row's.
fn within<'a>(key: &'a str, id: &str) -> Option<&'a str> {
    let rest = key.strip_prefix(id)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}
