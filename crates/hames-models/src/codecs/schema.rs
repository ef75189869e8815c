//! Adapts tools' schemas to what providers take. The kernel still checks arguments against the original.

use hames_kernel::parts::Request;
use hames_protocol::ToolSpec;
use serde_json::{Map, Value, json};

use super::blocks::list;
use super::history::is_identifier;

/// References can make a small schema expand without practical bound.
const MAX_NODES: usize = 10_000;
const MAX_DEPTH: usize = 64;
const GEMINI_KEYWORDS: &[&str] = &[
    "type",
    "title",
    "description",
    "enum",
    "items",
    "minItems",
    "maxItems",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "pattern",
    "anyOf",
    "properties",
    "required",
    "default",
];

/// The tools that can be offered, and a notice for each that cannot.
pub fn adapt_all(request: &Request, gemini: bool) -> (Vec<ToolSpec>, Vec<String>) {
    let (mut tools, mut notices) = (Vec::new(), Vec::new());
    for tool in &request.prompt.tools {
        match adapt(tool, gemini) {
            Ok(tool) => tools.push(tool),
            Err(why) => notices.push(format!("the tool {} is left out: {why}", tool.name)),
        }
    }
    (tools, notices)
}

fn adapt(tool: &ToolSpec, gemini: bool) -> Result<ToolSpec, String> {
    if !is_identifier(&tool.name, 64) {
        return Err("a name has at most 64 letters, digits, '_' and '-'".into());
    }
    let mut walk = Walk { gemini, root: &tool.parameters, open: vec!["#"], nodes: 0 };
    let parameters = as_object(walk.schema(&tool.parameters, 0)?)?;
    Ok(ToolSpec::new(tool.name.clone(), tool.description.clone(), parameters))
}

struct Walk<'a> {
    gemini: bool,
    root: &'a Value,
    /// The references being expanded.
    open: Vec<&'a str>,
    nodes: usize,
}

impl<'a> Walk<'a> {
    fn schema(&mut self, schema: &'a Value, depth: usize) -> Result<Value, String> {
        self.nodes += 1;
        if self.nodes > MAX_NODES || depth > MAX_DEPTH {
            return Err("its schema is too large".into());
        }
        let gemini = self.gemini;
        let fields = match schema {
            Value::Object(fields) => fields,
            Value::Bool(_) if !gemini && depth > 0 => return Ok(schema.clone()),
            _ => return Ok(json!({})),
        };
        let mut adapted = match schema["$ref"].as_str() {
            Some(reference) => self.expand(reference, depth)?,
            None => Map::new(),
        };
        for (key, value) in fields {
            let key = if gemini && key == "oneOf" { "anyOf" } else { key };
            let value = match (key, value) {
                ("$schema" | "$id" | "$ref" | "$defs" | "definitions", _) => continue,
                ("const", _) if gemini => {
                    adapted.insert("enum".into(), json!([value]));
                    continue;
                }
                _ if gemini && key != "allOf" && !GEMINI_KEYWORDS.contains(&key) => continue,
                ("properties" | "patternProperties" | "dependentSchemas", Value::Object(named)) => {
                    let each =
                        named.iter().map(|(name, inner)| Ok((name.clone(), self.schema(inner, depth + 1)?)));
                    Value::Object(each.collect::<Result<_, String>>()?)
                }
                ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(all)) => {
                    all.iter().map(|inner| self.schema(inner, depth + 1)).collect::<Result<_, _>>()?
                }
                (
                    "items"
                    | "additionalProperties"
                    | "not"
                    | "if"
                    | "then"
                    | "else"
                    | "contains"
                    | "propertyNames",
                    _,
                ) => self.schema(value, depth + 1)?,
                _ => value.clone(),
            };
            adapted.insert(key.into(), value);
        }
        if adapted.get("type").is_some_and(|kind| kind == "array") {
            adapted.entry("items").or_insert_with(|| json!({}));
        }
        Ok(adapted.into())
    }

    /// A reference to a schema that is already being expanded keeps only that schema's type.
    fn expand(&mut self, reference: &'a str, depth: usize) -> Result<Map<String, Value>, String> {
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        let target =
            target.ok_or_else(|| format!("its schema refers to {reference}, which it does not hold"))?;
        if self.open.contains(&reference) {
            return Ok(target.get("type").map(|kind| ("type".into(), kind.clone())).into_iter().collect());
        }
        self.open.push(reference);
        let expanded = self.schema(target, depth + 1)?;
        self.open.pop();
        Ok(if let Value::Object(fields) = expanded { fields } else { Map::new() })
    }
}

/// Providers want one plain object at the top, so alternatives there become the union of their properties.
fn as_object(schema: Value) -> Result<Value, String> {
    let allows_object = schema["type"].is_null()
        || schema["type"] == "object"
        || list(&schema["type"]).contains(&json!("object"));
    let (true, Value::Object(mut top)) = (allows_object, schema) else {
        return Err("its arguments are not an object".into());
    };
    let mut properties = top.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut required = top.get("required").map(list).unwrap_or_default().to_vec();
    for key in ["allOf", "anyOf", "oneOf"] {
        let Some(Value::Array(branches)) = top.shift_remove(key) else { continue };
        let branches: Vec<_> = branches.into_iter().filter_map(|branch| as_object(branch).ok()).collect();
        if branches.is_empty() {
            return Err("its arguments are not an object".into());
        }
        for (name, schema) in branches.iter().filter_map(|branch| branch["properties"].as_object()).flatten()
        {
            let known = properties.entry(name).or_insert_with(|| schema.clone());
            if known != schema {
                *known = json!({"anyOf": [known.take(), schema]});
            }
        }
        for name in branches.iter().flat_map(|branch| list(&branch["required"])) {
            let always =
                key == "allOf" || branches.iter().all(|branch| list(&branch["required"]).contains(name));
            if always && !required.contains(name) {
                required.push(name.clone());
            }
        }
    }
    top.insert("type".into(), "object".into());
    top.insert("properties".into(), properties.into());
    top.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
    Ok(top.into())
}
