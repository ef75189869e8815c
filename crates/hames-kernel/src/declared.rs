//! Tools whose schema is data: a host's, a plugin's or a script's.

use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_protocol::methods::{InputContent, ToolCall, ToolResult};
use hames_protocol::{CallStatus, Content, ToolSpec};
use jsonschema::Validator;
use serde_json::Value;

use crate::CallContext;
use crate::parts::ToolError;

/// A tool's description, which its calls are checked against.
pub struct Declared {
    /// What the model is told.
    pub spec: ToolSpec,
    /// Compiled at the first call, so that tools which are never called hold no memory.
    validator: OnceLock<Result<Validator, String>>,
}

impl Declared {
    /// Fails unless providers take such a name and such a schema.
    pub fn new(spec: ToolSpec) -> Result<Self, String> {
        let (name, is_plain) = (&spec.name, |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(format!(
                "{name:?} cannot name a tool: providers take up to 64 letters, digits, '_' and '-'"
            ));
        }
        if spec.parameters["type"] != "object" {
            return Err(format!(
                r#"the parameters of the tool {name} must be a JSON Schema with "type": "object""#
            ));
        }
        Ok(Self { spec, validator: OnceLock::new() })
    }

    /// Fails unless the schema is valid.
    pub fn compile(&self) -> Result<Validator, String> {
        jsonschema::validator_for(&self.spec.parameters).map_err(|error| {
            format!("the parameters of the tool {} are not a valid JSON Schema: {error}", self.spec.name)
        })
    }

    /// Fails unless `arguments` fit.
    pub fn check(&self, arguments: &Value) -> Result<(), ToolError> {
        let validator = self.validator.get_or_init(|| self.compile()).as_ref().map_err(ToolError::new)?;
        let problems = validator.iter_errors(arguments).take(5);
        let problems = Vec::from_iter(
            problems.map(|error| format!("at ${}, {}", error.instance_path(), error.masked())),
        );
        problems.is_empty().then_some(()).ok_or_else(|| {
            let (problems, name) = (problems.join("; "), &self.spec.name);
            ToolError::new(format!("Wrong arguments: {problems}. The call did not run; call {name} again."))
        })
    }
}

/// A call as another process is asked to carry it out.
pub fn describe_call(call: &CallContext, tool: &str, arguments: &Value) -> ToolCall {
    let (session, id) = call.id();
    ToolCall::new(call.root_id().clone(), id, tool.into(), arguments.clone())
        .key(format!("{session}:{id}"))
        .epoch(call.turn.session.root().journal.epoch)
        .labels(call.labels())
}

/// What that process has answered, with its pictures kept as blobs.
pub async fn read_result(call: &CallContext, result: Value) -> Result<Vec<Content>, ToolError> {
    let unreadable = |error: &dyn std::fmt::Display| ToolError {
        status: CallStatus::OutcomeUnknown,
        message: format!("The tool ran, but its result cannot be read: {error}."),
    };
    let result: Option<ToolResult> = serde_json::from_value(result).map_err(|error| unreadable(&error))?;
    let mut content = Vec::new();
    for piece in result.unwrap_or_default().content {
        content.push(match piece {
            InputContent::Text { text } => Content::Text { text },
            InputContent::Image { name, base64 } => {
                let bytes = BASE64_STANDARD.decode(base64).map_err(|error| unreadable(&error))?;
                call.image(&name, bytes).await.map_err(|error| unreadable(&error))?
            }
            _ => return Err(unreadable(&"a result holds text and images")),
        });
    }
    Ok(content)
}
