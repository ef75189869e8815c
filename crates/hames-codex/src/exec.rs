//! `exec`: one turn. As in Codex, its events are a second form of app-server's notifications.

use hames_protocol::foreign::Beat;
use hames_protocol::methods::*;
use hames_protocol::{Client, Notification, RpcError, SessionId, TurnEnded, TurnOptions};
use serde_json::{Value, json};

use crate::Choices;
use crate::thread::Thread;

/// What `exec` is to do.
pub struct Task {
    /// The session to go on with.
    pub resume: Option<SessionId>,
    /// The prompt and its pictures.
    pub content: Vec<InputContent>,
    /// The JSON Schema of the answer.
    pub output_schema: Option<Value>,
}

/// A turn of `exec` that has started.
pub struct Exec {
    thread: Thread,
    turn: u64,
    /// The checklist, which is one item for the whole turn.
    todos: Option<Value>,
    notices: u64,
    /// The turn's end.
    pub ended: Option<TurnEnded>,
}

impl Exec {
    /// Also returns the first events. Nobody is asked anything, whatever the approval policy.
    pub async fn start(
        client: &dyn Client,
        setup: Setup,
        choices: Choices,
        task: Task,
    ) -> Result<(Self, Vec<Value>), RpcError> {
        let (setup, is_new) =
            (Setup { entry: "codex".into(), headless: true, ..setup }, task.resume.is_none());
        let (thread, _, notices) = Thread::open(client, &setup, choices, task.resume, false).await?;
        let (session, options) =
            (thread.session(), TurnOptions { output_schema: task.output_schema, ..Default::default() });
        let started =
            client.call(StartParams::new(session.clone(), "").content(task.content).options(options)).await;
        if started.is_err() && is_new {
            client.call(DeleteParams { session: Some(session.clone()), ..Default::default() }).await?;
        }
        let mut exec = Self { thread, turn: started?.turn, todos: None, notices: 0, ended: None };
        let first = json!({"type": "thread.started", "thread_id": session});
        let events =
            [first].into_iter().chain(notices.iter().map(|text| exec.notice(&json!(text)))).collect();
        Ok((exec, events))
    }

    /// Its session.
    pub fn session(&self) -> SessionId {
        self.thread.session()
    }

    /// The events that a notification comes to.
    pub fn follow(&mut self, notification: Notification) -> Vec<Value> {
        let mut events = Vec::new();
        for beat in self.thread.follow(notification) {
            let notes = self.thread.transcript.tell(&beat);
            // Before ours, a turn that a crash left open is ended.
            if self.thread.transcript.turn != self.turn {
                continue;
            }
            events.extend(notes.into_iter().filter_map(|(method, params)| self.event(method, &params)));
            if let Beat::Ended(ended) = beat {
                events.extend(self.todos.take().map(|item| json!({"type": "item.completed", "item": item})));
                events.push(last_event(&ended));
                self.ended = Some(ended);
            }
        }
        events
    }

    fn notice(&mut self, message: &Value) -> Value {
        self.notices += 1;
        json!({"type": "item.completed", "item": {"id": format!("notice-{}", self.notices), "type": "error", "message": message}})
    }

    fn event(&mut self, method: &str, params: &Value) -> Option<Value> {
        Some(match method {
            "turn/started" => json!({"type": "turn.started"}),
            "item/started" | "item/completed" => {
                json!({"type": method.replace('/', "."), "item": item(&params["item"])?})
            }
            "warning" => self.notice(&params["message"]),
            "error" => json!({"type": "error", "message": params["error"]["message"]}),
            "turn/plan/updated" => {
                let todo =
                    |step: &Value| json!({"text": step["step"], "completed": step["status"] == "completed"});
                let item = json!({"id": "todos", "type": "todo_list", "items": Vec::from_iter(params["plan"].as_array()?.iter().map(todo))});
                json!({"type": if self.todos.replace(item.clone()).is_some() { "item.updated" } else { "item.started" }, "item": item})
            }
            _ => return None,
        })
    }
}

fn last_event(TurnEnded { outcome, usage, error, .. }: &TurnEnded) -> Value {
    if *outcome != hames_protocol::Outcome::Done {
        return json!({"type": "turn.failed", "error": {"message": error.as_deref().unwrap_or("the turn was interrupted")}});
    }
    json!({"type": "turn.completed", "usage": {
        "input_tokens": usage.all_input(), "cached_input_tokens": usage.cache_read, "cache_write_input_tokens": usage.cache_write,
        "output_tokens": usage.output, "reasoning_output_tokens": usage.reasoning,
    }})
}

/// Messages come only whole, and so not before they have text.
fn item(item: &Value) -> Option<Value> {
    let text = |text: &Value| text.as_str().filter(|text| !text.is_empty()).map(String::from);
    let status =
        item["status"].as_str().unwrap_or_default().replace("inP", "in_p").replace("declined", "failed");
    let id = &item["id"];
    Some(match item["type"].as_str()? {
        "agentMessage" => json!({"id": id, "type": "agent_message", "text": text(&item["text"])?}),
        "reasoning" => json!({"id": id, "type": "reasoning", "text": text(&item["summary"][0])?}),
        "commandExecution" => json!({
            "id": id, "type": "command_execution", "command": item["command"], "status": status,
            "aggregated_output": text(&item["aggregatedOutput"]).unwrap_or_default(), "exit_code": item["exitCode"],
        }),
        "fileChange" => {
            let change = |change: &Value| json!({"path": change["path"], "kind": change["kind"]["type"]});
            let changes = Vec::from_iter(item["changes"].as_array()?.iter().map(change));
            Some(json!({"id": id, "type": "file_change", "changes": changes, "status": status}))
                .filter(|_| status != "in_progress")?
        }
        "mcpToolCall" => json!({
            "id": id, "type": "mcp_tool_call", "server": item["server"], "tool": item["tool"], "arguments": item["arguments"], "status": status,
            "result": item["result"].get("content").map(|content| json!({"content": content, "structured_content": null})), "error": item["error"],
        }),
        _ => return None,
    })
}
