//! The tool `agent`, which hands a task to a worker.

use std::sync::Arc;

use async_trait::async_trait;
use hames_kernel::parts::{Task, Tool, ToolError, Worker};
use hames_kernel::{CallContext, arguments};
use hames_protocol::{Effects, ToolSpec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{Output, said};

const NAME: &str = "agent";

/// Hands a task to one of these workers, each with its name.
pub struct Delegate(pub Vec<(String, Arc<dyn Worker>)>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    prompt: String,
    /// By default, the first
    worker: Option<String>,
}

impl Delegate {
    fn read(&self, arguments: &Value) -> Result<(&dyn Worker, Task), ToolError> {
        let Args { prompt, worker } = arguments::parse(NAME, arguments)?;
        let found = self.0.iter().find(|(name, _)| worker.as_ref().is_none_or(|wanted| wanted == name));
        let names = || Vec::from_iter(self.0.iter().map(|(name, _)| name.as_str())).join(", ");
        Ok((
            &*found.ok_or_else(|| format!("There is no such worker. Name one of these: {}.", names()))?.1,
            Task::new(prompt),
        ))
    }
}

#[async_trait]
impl Tool for Delegate {
    fn spec(&self) -> ToolSpec {
        let workers: String =
            self.0.iter().map(|(name, worker)| format!("\n- {name}: {}", worker.description())).collect();
        let description = format!("{}{workers}", include_str!("descriptions/agent.md").trim_end());
        ToolSpec { name: NAME.into(), description, parameters: arguments::schema::<Args>() }
    }

    async fn effects(&self, arguments: &Value, _: &CallContext) -> Result<Effects, ToolError> {
        Ok(self.read(arguments)?.0.effects())
    }

    async fn run(&self, arguments: &Value, call: &CallContext) -> Output {
        let (worker, task) = self.read(arguments)?;
        said(worker.work(&task, call).await?)
    }
}
