//! The tool `parts`, with which the agent looks at its composition and patches it.

use async_trait::async_trait;
use hames_kernel::parts::{ToolError, TypedTool};
use hames_kernel::{CallContext, change_parts, next_rows, preview_parts};
use hames_protocol::Effects;
use hames_protocol::methods::{PartRow, PartsChange};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Output, said};

/// Lists and patches the session's own rows.
pub struct OwnParts;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    WriteTool,
    Patch,
    Rollback,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    action: Action,
    /// write_tool: its name
    name: Option<String>,
    /// write_tool: what it does
    description: Option<String>,
    /// write_tool: the JSON Schema of its arguments
    parameters: Option<Map<String, Value>>,
    /// write_tool: such as wc -l "$path"
    command: Option<String>,
    /// patch: keys by row id
    rows: Option<Map<String, Value>>,
}

impl Args {
    fn change(&self, call: &CallContext) -> Result<Option<PartsChange>, ToolError> {
        Ok(Some(match self.action {
            Action::List => return Ok(None),
            Action::Rollback => PartsChange::Rollback,
            Action::Patch => {
                PartsChange::Patch(self.rows.clone().ok_or(ToolError::new("`patch` needs `rows`."))?)
            }
            Action::WriteTool => {
                let (Some(name), Some(description), Some(command)) =
                    (&self.name, &self.description, &self.command)
                else {
                    return Err(ToolError::new("`write_tool` needs `name`, `description` and `command`."));
                };
                let id = format!("tool.{name}");
                if next_rows(call).iter().any(|row| row.id == id && row.implementation != "script") {
                    return Err(format!("There is a tool {name} already. Choose another name.").into());
                }
                let parameters = self.parameters.clone().unwrap_or_default();
                let row = json!({"use": "script", "description": description, "parameters": parameters, "command": command});
                PartsChange::Patch(Map::from_iter([(id, row)]))
            }
        }))
    }
}

fn line(row: &PartRow) -> String {
    let settings = row.settings.iter().filter(|setting| setting.key != "enabled");
    let settings: String = settings.map(|setting| format!(", {}", setting.line())).collect();
    format!("{}: {}{settings}\n", row.id, row.uses())
}

#[async_trait]
impl TypedTool for OwnParts {
    type Args = Args;
    const NAME: &'static str = "parts";
    const DESCRIPTION: &'static str = include_str!("descriptions/parts.md");

    /// A change is tried first, so that nobody is asked about one that cannot be made.
    async fn effects(&self, args: &Args, call: &CallContext) -> Result<Effects, ToolError> {
        let Some(change) = args.change(call)? else {
            return Ok(Effects { replayable: true, ..Effects::default() });
        };
        let lines = preview_parts(call, change).await?;
        if lines.is_empty() && !matches!(args.action, Action::Rollback) {
            return Err(ToolError::new(
                "That changes nothing: the rows are so already, or a managed policy has set them.",
            ));
        }
        let confirm = Some(format!("the agent wants to change its own parts: {}.", lines.join("; ")));
        Ok(Effects { confirm, exclusive: true, ..Effects::default() })
    }

    async fn run(&self, args: Args, call: &CallContext) -> Output {
        match args.change(call)? {
            Some(change) => {
                said(format!("From your next step: {}.", change_parts(call, change).await?.join("; ")))
            }
            None => said(next_rows(call).iter().map(line).collect::<String>()),
        }
    }
}
