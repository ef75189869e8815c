//! A tool that is a shell command. It stands for a call of `shell`, so it has that tool's sandbox and rules, and no more.

use async_trait::async_trait;
use hames_kernel::parts::{Tool, ToolError};
use hames_kernel::{CallContext, Declared};
use hames_protocol::{Effects, ToolSpec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::Output;

/// The settings of a row that uses `script`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScriptSettings {
    /// What it does and when to use it.
    description: String,
    /// The JSON Schema of its arguments.
    parameters: Option<Map<String, Value>>,
    /// For bash. Each argument with a name in lower case is a variable, and `ARGUMENTS` has them all as JSON.
    command: String,
    /// Seconds.
    timeout: Option<u64>,
}

/// A tool that is a shell command.
pub struct Script {
    declared: Declared,
    command: String,
    timeout: Option<u64>,
}

impl Script {
    /// The tool called `name`.
    pub fn new(
        name: &str,
        ScriptSettings { description, parameters, command, timeout }: ScriptSettings,
    ) -> Result<Self, String> {
        if command.trim().is_empty() {
            return Err(format!("the tool {name} needs a `command`"));
        }
        let mut parameters = parameters.unwrap_or_default();
        parameters.entry("type").or_insert("object".into());
        let declared = Declared::new(ToolSpec::new(name.into(), description, parameters.into()))?;
        declared.compile().map(|_| Self { declared, command, timeout })
    }
}

#[async_trait]
impl Tool for Script {
    fn spec(&self) -> ToolSpec {
        self.declared.spec.clone()
    }

    fn forward(&self, arguments: &Value) -> Result<Option<(String, Value)>, ToolError> {
        self.declared.check(arguments)?;
        // Only those that it declares, and never such as PATH or LD_PRELOAD.
        let is_variable = |name: &str| {
            self.declared.spec.parameters["properties"].get(name).is_some()
                && name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_')
        };
        let named = arguments.as_object().into_iter().flatten().filter(|(name, _)| is_variable(name));
        let named = named.map(|(name, value)| {
            (name.as_str(), value.as_str().map_or_else(|| value.to_string(), String::from))
        });
        let mut variables = String::new();
        for (name, text) in named.chain([("ARGUMENTS", arguments.to_string())]) {
            let quoted = shlex::try_quote(&text)
                .map_err(|_| format!("`{name}` holds a NUL, which no command can take."))?;
            variables += &format!(" {name}={quoted}");
        }
        let command = format!("(export{variables}\n{}\n)", self.command.trim_end());
        Ok(Some(("shell".into(), json!({"command": command, "timeout": self.timeout}))))
    }

    async fn effects(&self, _: &Value, _: &CallContext) -> Result<Effects, ToolError> {
        Err(only_forwards())
    }

    async fn run(&self, _: &Value, _: &CallContext) -> Output {
        Err(only_forwards())
    }
}

fn only_forwards() -> ToolError {
    ToolError::new("A script runs only as a call of shell.")
}
