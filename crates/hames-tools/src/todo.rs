use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{ToolError, TypedTool};
use hames_protocol::Effects;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Output, said};

/// Keeps the model's checklist in the log, under the key `todos`.
pub struct Todo;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    #[serde(alias = "todos")]
    items: Vec<Item>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Item {
    #[serde(alias = "content")]
    text: String,
    status: Status,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Pending,
    InProgress,
    #[serde(alias = "completed")]
    Done,
}

#[async_trait]
impl TypedTool for Todo {
    type Args = Args;
    const NAME: &'static str = "todo";
    const DESCRIPTION: &'static str = include_str!("descriptions/todo.md");

    async fn effects(&self, _: &Args, _: &CallContext) -> Result<Effects, ToolError> {
        Ok(Effects { exclusive: true, replayable: true, ..Effects::default() })
    }

    async fn run(&self, Args { items }: Args, call: &CallContext) -> Output {
        call.set_value("todos", json!(items));
        let done = items.iter().filter(|item| item.status == Status::Done).count();
        let next = [Status::InProgress, Status::Pending]
            .into_iter()
            .find_map(|status| items.iter().find(|item| item.status == status));
        said(format!(
            "{done} of {} done.{}",
            items.len(),
            next.map(|item| format!(" Now do: {}", item.text)).unwrap_or_default()
        ))
    }
}
