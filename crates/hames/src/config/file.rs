//! Reads a TOML file into a table, keeping each key's line. hames never writes to these files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::Table;

const MAX_BYTES: u64 = 1 << 20;

pub fn apply(path: &Path, table: &mut Table) -> Result<(), String> {
    parse(path, &read(path)?, table)
}

pub fn bytes(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read the configuration {}: {error}", path.display()))? as u64
        > MAX_BYTES
    {
        return Err(format!("{} is larger than 1 MB, so it is hardly a configuration file", path.display()));
    }
    Ok(bytes)
}

pub fn read(path: &Path) -> Result<String, String> {
    let bytes = bytes(path)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count() + 1;
        return Err(format!("{}:{line}: this is not UTF-8; save the file as UTF-8", path.display()));
    }
    Ok(text.into_owned())
}

pub fn parse(path: &Path, text: &str, table: &mut Table) -> Result<(), String> {
    let lines: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let place = |offset: usize| {
        format!("{}:{}", path.display(), lines.partition_point(|newline| *newline < offset) + 1)
    };
    // The parser's own message would quote the line, which may hold a secret.
    let wrong = |error: toml::de::Error| {
        format!(
            "{}: this is not valid TOML: {}",
            place(error.span().map_or(0, |span| span.start)),
            error.message().trim_end()
        )
    };
    let mut tables = vec![(String::new(), DeTable::parse(text).map_err(wrong)?.into_inner())];
    while let Some((prefix, fields)) = tables.pop() {
        for (name, value) in fields {
            let key = super::joined(&prefix, name.get_ref());
            match value.get_ref() {
                DeValue::Table(inner)
                    if !inner.is_empty() && prefix != "hooks." && !super::is_whole(&key) =>
                {
                    tables.push((key + ".", inner.clone()))
                }
                _ => table.set(
                    &key,
                    Value::deserialize(value.into_deserializer()).map_err(wrong)?,
                    &place(name.span().start),
                ),
            }
        }
    }
    Ok(())
}
