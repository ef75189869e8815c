//! The JSON files that list servers.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

/// Claude Code keeps much else in its file.
const MAX_BYTES: u64 = 64 << 20;

/// What a file says of servers.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerFile {
    /// Each server's entry, by name.
    #[serde(alias = "servers")]
    pub mcp_servers: Option<Map<String, Value>>,
    /// In Claude Code's file: the same for single folders.
    pub projects: std::collections::BTreeMap<String, ServerFile>,
    /// The servers that are switched off in such a folder.
    pub disabled_mcp_servers: Vec<String>,
    /// Those of its `.mcp.json` that the user has refused.
    pub disabled_mcpjson_servers: Vec<String>,
}

impl ServerFile {
    /// Reads a file, which may have a BOM, comments and trailing commas.
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| format!("it cannot be read: {error}"))? as u64 > MAX_BYTES {
            return Err(format!("it is larger than {} MB", MAX_BYTES >> 20));
        }
        Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)
    }

    /// As [`read`](Self::read), from its text.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self { mcp_servers: Some(Map::new()), ..Self::default() });
        }
        serde_json::from_str(text).or_else(|_| {
            let misshapen = r#"it must be shaped like {"mcpServers": {"NAME": {"command": …}}}"#;
            serde_json::from_value(crate::import::json(text)?).map_err(|_| misshapen.into())
        })
    }
}
