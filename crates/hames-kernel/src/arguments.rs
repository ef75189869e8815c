//! From a call's text to typed arguments, with errors that a weak model can act on.

use hames_protocol::Call;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::parts::ToolError;

/// Reads a call's arguments. Broken JSON is never patched up: half a file must not be written.
pub(crate) fn json(call: &Call) -> Result<Value, ToolError> {
    let cut = || {
        ToolError::new(
            "This call was cut off before its arguments ended, so it did not run and nothing was changed. \
             Make a shorter call. Write a long file in smaller pieces: a first part, then the rest with edit.",
        )
    };
    if call.cut {
        return Err(cut());
    }
    if call.arguments.trim().is_empty() {
        return Ok(Map::new().into());
    }
    match serde_json::from_str(&call.arguments) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => {
            Err(ToolError::new("The arguments must be one JSON object. The call did not run; send it again."))
        }
        Err(error) if error.is_eof() => Err(cut()),
        Err(error) => Err(ToolError::new(format!(
            "The arguments are not valid JSON ({error}). The call did not run; send it again."
        ))),
    }
}

/// The schema of `T`, in the small dialect that every provider accepts.
pub fn schema<T: JsonSchema>() -> Value {
    let plain = RecursiveTransform(|schema: &mut Schema| {
        for noise in ["title", "format", "minimum", "default", "additionalProperties"] {
            schema.remove(noise);
        }
        // `required` already says that a field is optional.
        if let Some(first) = schema.get("type").and_then(|types| types.get(0)).cloned() {
            schema.insert("type".into(), first);
        }
    });
    let mut settings = SchemaSettings::draft07().with_transform(plain);
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("description");
    schema.to_value()
}

/// Fits `arguments` to `T`, forgiving slips whose meaning is plain.
pub fn parse<T: DeserializeOwned + JsonSchema>(tool: &str, arguments: &Value) -> Result<T, ToolError> {
    T::deserialize(arguments).or_else(|_| {
        let schema = schema::<T>();
        serde_path_to_error::deserialize(unquoted(arguments, &schema)).map_err(|error| {
            let place =
                error.path().iter().next().map(|_| format!(" in `{}`", error.path())).unwrap_or_default();
            ToolError::new(format!(
                "Wrong arguments{place}: {}. Call {tool} again with {}.",
                error.inner(),
                usage(&schema)
            ))
        })
    })
}

/// Drops nulls, and unwraps a number, flag or list that was sent as a string.
fn unquoted(arguments: &Value, schema: &Value) -> Value {
    let fields = arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let fitted = fields.map(|(name, value)| {
        let wanted = schema["properties"][name]["type"].as_str();
        let inner = value.as_str().filter(|_| wanted.is_some_and(|kind| kind != "string"));
        (
            name.clone(),
            inner.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone()),
        )
    });
    Value::Object(fitted.collect())
}

fn usage(schema: &Value) -> String {
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let fields: Vec<_> = required
        .map(|name| {
            format!("\"{name}\": <{}>", schema["properties"][name]["type"].as_str().unwrap_or("value"))
        })
        .collect();
    format!("{{{}}}", fields.join(", "))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    struct Args {
        /// A file
        title: String,
        limit: Option<u32>,
        #[serde(default)]
        all: bool,
    }

    #[test]
    fn schema_is_plain_and_keeps_fields_named_like_keywords() {
        let properties = json!({"title": {"type": "string", "description": "A file"}, "limit": {"type": "integer"}, "all": {"type": "boolean"}});
        assert_eq!(
            schema::<Args>(),
            json!({"type": "object", "properties": properties, "required": ["title"]})
        );
    }

    #[test]
    fn quoted_numbers_and_nulls_are_forgiven() {
        let args = parse::<Args>("t", &json!({"title": "7", "limit": "7", "all": null}));
        assert_eq!(args, Ok(Args { title: "7".into(), limit: Some(7), all: false }));
    }

    #[test]
    fn wrong_arguments_show_the_right_call() {
        let error = parse::<Args>("t", &json!({"limit": 1})).unwrap_err();
        assert_eq!(
            error.message,
            r#"Wrong arguments: missing field `title`. Call t again with {"title": <string>}."#
        );
    }
}
