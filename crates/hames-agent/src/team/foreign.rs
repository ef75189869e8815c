//! Lets a worker, such as another vendor's agent, do the work of a session. That is one call, so it passes the gate,
//! is logged before it begins, and is not repeated after a crash.

use std::sync::Arc;

use async_trait::async_trait;
use hames_kernel::parts::{Driver, Task, Tool, ToolError, Worker};
use hames_kernel::{CallContext, Halt, Turn, nested};
use hames_protocol::{CallStatus, Content, Effects, Item, ToolSpec};
use serde_json::{Value, json};

/// How many of the session's messages the worker has been given.
const GIVEN: &str = "worker:given";
/// Its answer to those, once it has one.
const ANSWER: &str = "worker:answer";

/// A worker with its name, as both the loop and the tool of a session.
pub struct Foreign(pub String, pub Arc<dyn Worker>);

fn messages(turn: &Turn) -> Vec<String> {
    let said =
        |item: &Arc<Item>| if let Item::User { content } = &**item { content.clone() } else { Vec::new() };
    turn.history()
        .iter()
        .flat_map(said)
        .filter_map(|piece| if let Content::Text { text } = piece { Some(text) } else { None })
        .collect()
}

#[async_trait]
impl Driver for Foreign {
    async fn run(&self, turn: &Turn) -> Result<String, Halt> {
        loop {
            turn.take_steers().await?;
            while turn.take_follow_up().await? {}
            let (all, name) = (messages(turn), &self.0);
            if turn.value(GIVEN) == Some(json!(all.len())) {
                let answer = turn.value(ANSWER).and_then(|answer| answer.as_str().map(String::from));
                return answer.ok_or_else(|| Halt::Failed(format!("hames stopped while {name} was at work, so its outcome is unknown. What it had changed is kept")));
            }
            turn.set_value(ANSWER, Value::Null).await?;
            turn.set_value(GIVEN, json!(all.len())).await?;
            // Each time it starts afresh, so it gets all that was said.
            let result = turn.call(name, json!({"prompt": all.join("\n\n")})).await?;
            match (result.status, Content::join(&result.content)) {
                (CallStatus::Ok, answer) => turn.set_value(ANSWER, answer.into()).await?,
                (_, why) => return Err(Halt::Failed(why)),
            }
        }
    }
}

#[async_trait]
impl Tool for Foreign {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(self.0.clone(), self.1.description(), json!({"type": "object"}))
    }

    async fn effects(&self, _: &Value, _: &CallContext) -> Result<Effects, ToolError> {
        Ok(self.1.effects())
    }

    async fn run(&self, arguments: &Value, call: &CallContext) -> Result<Vec<Content>, ToolError> {
        nested::require_budget(call).await.map_err(|halt| ToolError::new(halt.to_string()))?;
        let task = Task::new(arguments["prompt"].as_str().unwrap_or_default());
        Ok(vec![Content::text(self.1.work(&task, call).await?)])
    }
}
