//! The editor's MCP servers, as a setup takes them.

use hames_protocol::RpcError;
use hames_protocol::foreign::{field, invalid, optional};
use serde_json::{Map, Value, json};

pub fn read(params: &Value) -> Result<Map<String, Value>, RpcError> {
    let mut servers = Map::new();
    for server in optional::<Vec<Value>>(params, "mcpServers")?.unwrap_or_default() {
        let name: String = field(&server, "name")?;
        let faulty = |why: &str| invalid(format!("the MCP server {name:?} cannot be used: {why}"));
        let entry = entry(&server).map_err(|error| faulty(&error.message))?;
        if servers.insert(name.clone(), entry).is_some() {
            return Err(faulty("another has that name; rename one"));
        }
    }
    Ok(servers)
}

fn entry(server: &Value) -> Result<Value, RpcError> {
    match optional::<String>(server, "type")?.as_deref() {
        None | Some("stdio") => Ok(json!({
            "command": field::<String>(server, "command")?,
            "args": optional::<Vec<String>>(server, "args")?.unwrap_or_default(),
            "env": pairs(server, "env")?,
        })),
        Some(kind @ ("http" | "sse")) => Ok(
            json!({"type": kind, "url": field::<String>(server, "url")?, "headers": pairs(server, "headers")?}),
        ),
        Some(other) => Err(invalid(format!("hames has stdio, http and sse, but no transport {other:?}"))),
    }
}

fn pairs(server: &Value, name: &str) -> Result<Map<String, Value>, RpcError> {
    let pair = |pair: &Value| Ok((field(pair, "name")?, field::<String>(pair, "value")?.into()));
    optional::<Vec<Value>>(server, name)?.iter().flatten().map(pair).collect()
}
