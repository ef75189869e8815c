//! The defaults that a person has chosen in an interface. They lie below their own file, which hames never writes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Settings, Table, file};

pub(super) const FILE: &str = "defaults.toml";
const KEYS: [&str; 6] = ["model", "base_url", "api", "context_window", "effort", "daily_budget_usd"];

fn path(data_folder: &Path) -> PathBuf {
    data_folder.join(FILE)
}

pub(super) fn load(data_folder: &Path) -> Result<Table, String> {
    let (path, mut table) = (path(data_folder), Table::default());
    if path.exists() { file::apply(&path, &mut table).map(|()| table) } else { Ok(table) }
}

pub fn change(data_folder: &Path, values: BTreeMap<String, Value>) -> Result<(), String> {
    let mut table = load(data_folder)?;
    for (key, value) in values {
        if !KEYS.contains(&&*key) {
            return Err(format!(
                "`{key}` belongs in your configuration file; only {} can be saved",
                KEYS.join(", ")
            ));
        }
        table.0.remove(&key);
        if !value.is_null() {
            table.set(&key, value, "config/save");
        }
    }
    Settings::from_table(&table)?;
    let text: String = table.0.iter().map(|(key, entry)| format!("{key} = {}\n", entry.value)).collect();
    let path = path(data_folder);
    file::parse(&path, &text, &mut Table::default())?;
    hames_models::replace_file(&path, text.as_bytes())
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}
