//! A tool's TypeScript declaration, from its JSON Schema.

use hames_protocol::ToolSpec;
use serde_json::Value;

const MAX_DEPTH: usize = 8;

pub fn declare(ToolSpec { name, description, parameters, .. }: &ToolSpec) -> String {
    format!(
        "{}{}(args: {}): Promise<string>;",
        comment(description),
        key(name),
        type_of(parameters, parameters, 0)
    )
}

fn comment(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("/** {} */ ", text.replace("*/", "* /")) }
}

fn key(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain { name.into() } else { Value::from(name).to_string() }
}

fn type_of(schema: &Value, root: &Value, depth: usize) -> String {
    let inner = |schema: &Value| type_of(schema, root, depth + 1);
    let list = |name: &str| schema[name].as_array().filter(|list| !list.is_empty());
    let joined = |all: Vec<String>, sign: &str| format!("({})", all.join(sign));
    let named = |kind: &Value| match (kind.as_str(), schema["properties"].as_object()) {
        (Some("integer" | "number"), _) => "number".into(),
        (Some(plain @ ("string" | "boolean" | "null")), _) => plain.into(),
        (Some("array"), _) => format!("{}[]", inner(&schema["items"])),
        (Some("object") | None, Some(fields)) => {
            let field = |(name, field): (&String, &Value)| {
                let mark =
                    if list("required").is_some_and(|required| required.iter().any(|other| other == name)) {
                        ""
                    } else {
                        "?"
                    };
                format!(
                    "{}{}{mark}: {}; ",
                    comment(field["description"].as_str().unwrap_or_default()),
                    key(name),
                    inner(field)
                )
            };
            format!("{{ {}}}", fields.iter().map(field).collect::<String>())
        }
        (Some("object"), None) => "Record<string, unknown>".into(),
        _ => "unknown".into(),
    };
    if depth > MAX_DEPTH {
        "unknown".into()
    } else if let Some(target) = schema["$ref"].as_str() {
        // Less deep, as a schema that refers to itself would multiply at each level.
        type_of(
            target.strip_prefix('#').and_then(|path| root.pointer(path)).unwrap_or_default(),
            root,
            depth + 3,
        )
    } else if let Some(value) = schema.get("const") {
        value.to_string()
    } else if let Some(values) = list("enum") {
        joined(values.iter().map(Value::to_string).collect(), " | ")
    } else if let Some(all) = list("anyOf").or(list("oneOf")).filter(|_| schema.get("properties").is_none()) {
        joined(all.iter().map(inner).collect(), " | ")
    } else if let Some(all) = list("allOf") {
        joined(all.iter().map(inner).collect(), " & ")
    } else {
        list("type")
            .map_or_else(|| named(&schema["type"]), |kinds| joined(kinds.iter().map(named).collect(), " | "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_reads_as_a_type_even_if_it_refers_to_itself() {
        let fields = json!({"by": {"enum": ["air", 1], "description": "a */ b"}, "x-y": {"type": ["integer", "null"]}, "ids": {"type": "array", "items": {"type": "string"}}});
        let spec = |parameters| ToolSpec::new("ship".into(), "Ships.".into(), parameters);
        assert_eq!(
            declare(&spec(json!({"type": "object", "properties": fields, "required": ["by"]}))),
            r#"/** Ships. */ ship(args: { /** a * / b */ by: ("air" | 1); "x-y"?: (number | null); ids?: string[]; }): Promise<string>;"#
        );
        assert!(
            declare(&spec(json!({"properties": {"next": {"$ref": "#"}}})))
                .contains("{ next?: { next?: unknown; }; }")
        );
    }
}
