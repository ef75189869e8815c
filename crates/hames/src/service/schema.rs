//! The JSON Schema of a configuration file, for editors.

use hames_protocol::RpcError;
use hames_protocol::methods::Setup;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::compose::plugged;
use crate::config::{DEFAULTS, Settings};
use crate::factories::{checkpoints, environment, routing, telemetry};
use crate::runtime::invalid;
use crate::{Row, Runtime, Wiring, factories};

fn properties<T: JsonSchema>(generator: &mut SchemaGenerator) -> Map<String, Value> {
    T::json_schema(generator).get("properties").and_then(Value::as_object).cloned().unwrap_or_default()
}

fn of_built_in(implementation: &str, generator: &mut SchemaGenerator) -> Map<String, Value> {
    let of = match implementation {
        environment::LOCAL => properties::<environment::Local>,
        "postgres" => properties::<factories::postgres::Settings>,
        "remote" => properties::<environment::Remote>,
        routing::HTTP => properties::<hames_models::Settings>,
        "default" => properties::<hames_agent::DefaultDriver>,
        "shadow" => properties::<checkpoints::Settings>,
        "otel" => properties::<telemetry::Settings>,
        "prompt" => properties::<hames_agent::SystemPrompt>,
        "skills" => properties::<factories::skills::Settings>,
        "markdown-memory" => properties::<factories::memory::Settings>,
        "lsp" => properties::<factories::lsp::Settings>,
        "hooks" => properties::<factories::hooks::Settings>,
        "reviewer" => properties::<hames_policy::Reviewer>,
        "shell" => properties::<hames_tools::Shell>,
        "script" => properties::<hames_tools::ScriptSettings>,
        "agents" => properties::<factories::agents::Settings>,
        "acp" => properties::<factories::workers::Settings>,
        "web" => properties::<factories::web::Settings>,
        "mcp" => properties::<factories::mcp::Settings>,
        _ => return Map::new(),
    };
    of(generator)
}

/// A row that is off is not built, so nothing else would notice a key such as `enable`.
pub fn check_keys(row: &Row) -> Result<(), String> {
    if row.origin != DEFAULTS || row.values().as_object().is_none_or(Map::is_empty) {
        return Ok(());
    }
    let own = of_built_in(&row.implementation, &mut SchemaSettings::draft07().into_generator());
    row.over(&own.into_iter().map(|(key, _)| (key, Value::Null)).collect(), &["enabled"]).map(drop)
}

fn of_row(row: &Row, wiring: &Wiring, generator: &mut SchemaGenerator) -> Result<Value, String> {
    let mut keys = Map::new();
    keys.insert("use".into(), json!({"type": "string", "default": row.implementation}));
    keys.insert("enabled".into(), json!({"type": "boolean"}));
    keys.extend(
        (row.kind() == "tool")
            .then(|| ("exposure".into(), json!({"enum": ["direct", "deferred", "code-only"]}))),
    );
    for link in wiring.chain(row)?.iter().rev() {
        keys.extend(of_built_in(&link.implementation, generator));
        if let Some((_, part)) = wiring.plugged(link)? {
            keys.extend(
                properties::<plugged::Own>(generator)
                    .into_iter()
                    .filter(|(key, _)| key != "models" || row.id == "model"),
            );
            keys.extend(
                part.settings.iter().map(|(key, default)| (key.clone(), json!({"default": default}))),
            );
        }
    }
    // Another `use` brings other keys.
    let names = json!({"propertyNames": {"enum": Vec::from_iter(keys.keys())}});
    Ok(json!({"type": "object", "properties": keys, "anyOf": [{"required": ["use"]}, names]}))
}

impl Runtime {
    /// It knows the rows and settings of the plugins that `setup` has.
    #[doc(hidden)]
    pub fn schema(&self, setup: &Setup) -> Result<Value, RpcError> {
        let (rows, wiring) = Wiring::resolve(self, setup, None).map_err(invalid)?;
        let mut generator = SchemaSettings::draft07().into_generator();
        let (mut keys, mut parts, mut definitions) =
            (properties::<Settings>(&mut generator), json!({}), Map::new());
        let added =
            json!({"anyOf": [{"required": ["use"]}, {"propertyNames": {"enum": ["enabled", "exposure"]}}]});
        for row in &rows {
            let name = format!("parts.{}", row.id);
            parts[&row.id] = json!({"$ref": format!("#/definitions/{name}")});
            // An id may be written whole, or as nested tables.
            if let Some((kind, rest)) = row.id.split_once('.') {
                parts[kind]["additionalProperties"] = added.clone();
                parts[kind]["properties"][rest] = parts[&row.id].clone();
            }
            definitions.insert(name, of_row(row, &wiring, &mut generator).map_err(invalid)?);
        }
        let rules = json!({"type": ["array", "string"], "items": {"type": "string"}});
        let lists = json!({"allow": rules, "ask": rules, "deny": rules});
        keys.insert(
            "permissions".into(),
            json!({"type": "object", "properties": lists, "additionalProperties": false}),
        );
        keys.insert("hooks".into(), json!({"type": "object", "description": "Hooks, by event."}));
        keys.insert(
            "extends".into(),
            json!({"type": "string", "description": "In a profile: the one below it."}),
        );
        keys.insert("parts".into(), json!({"type": "object", "properties": parts}));
        definitions.extend(generator.take_definitions(true));
        Ok(json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "hames configuration",
            "type": "object",
            "properties": keys,
            "additionalProperties": false,
            "definitions": definitions,
        }))
    }
}
