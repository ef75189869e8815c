//! What happens in a session, as `session/update`s.

use std::collections::BTreeMap;

use hames_protocol::foreign::{Beat, CallView, Edit, EditKind, Passage, Todo, Voice};
use hames_protocol::methods::Status;
use hames_protocol::{CallId, CallResult, CallStatus, Content, Usage};
use serde_json::{Value, json};

/// Each update replaces a call's content, so only the end of a running command's output is sent.
const TAIL_BYTES: usize = 8 << 10;

/// Keeps what running calls have printed.
#[derive(Default)]
pub struct Screen(BTreeMap<CallId, String>);

impl Screen {
    pub fn show(&mut self, beat: &Beat) -> Vec<Value> {
        let tool = |update: &str, mut fields: Value, status: &str| {
            (fields["sessionUpdate"], fields["status"]) = (update.into(), status.into());
            fields
        };
        vec![match beat {
            Beat::Piece(request, Voice::Words, text) => {
                chunk("agent_message_chunk", Some(format!("reply-{request}")), text)
            }
            Beat::Piece(request, Voice::Thought, text) => {
                chunk("agent_thought_chunk", Some(format!("thought-{request}")), text)
            }
            // Chunks cannot be taken back, so the whole reply follows as a message of its own.
            Beat::Replied(finished, true) => chunk(
                "agent_message_chunk",
                Some(format!("whole-{}", finished.request)),
                &format!("\n\n{}", finished.reply.text),
            ),
            Beat::Called(call) => tool("tool_call", described(call), "pending"),
            Beat::Started(call) => tool(
                "tool_call_update",
                json!({"toolCallId": id(call.id), "locations": locations(call)}),
                "in_progress",
            ),
            Beat::Printed(output) => {
                let tail = self.0.entry(output.call).or_default();
                *tail += &output.text;
                tail.drain(..tail.ceil_char_boundary(tail.len().saturating_sub(TAIL_BYTES)));
                tool(
                    "tool_call_update",
                    json!({"toolCallId": id(output.call), "content": [verbatim(tail)]}),
                    "in_progress",
                )
            }
            Beat::Finished(call, result) => {
                self.0.remove(&call.id);
                let status = if result.status == CallStatus::Ok { "completed" } else { "failed" };
                tool("tool_call_update", finished(call, result), status)
            }
            Beat::Planned(todos) => {
                let entry = |Todo { text, status }: &Todo| json!({"content": text, "priority": "medium", "status": if status == "done" { "completed" } else { status }});
                json!({"sessionUpdate": "plan", "entries": Vec::from_iter(todos.iter().map(entry))})
            }
            _ => return Vec::new(),
        }]
    }

    /// The editor shows a live prompt by itself, but needs to be told of a past one.
    pub fn replay(&mut self, beat: &Beat) -> Vec<Value> {
        match beat {
            Beat::Said(input) => vec![chunk(
                "user_message_chunk",
                Some(format!("input-{}", input.id)),
                &Content::join(&input.content),
            )],
            Beat::Printed(_) | Beat::Started(_) => Vec::new(),
            _ => self.show(beat),
        }
    }
}

pub fn chunk(kind: &str, message: Option<String>, text: &str) -> Value {
    json!({"sessionUpdate": kind, "messageId": message, "content": {"type": "text", "text": text}})
}

pub fn usage(last: &Usage, status: &Status) -> Option<Value> {
    let cost = status.spend.dollars().map(|amount| json!({"amount": amount, "currency": "USD"}));
    Some(
        json!({"sessionUpdate": "usage_update", "used": last.all_input().saturating_add(last.output), "size": status.window?, "cost": cost}),
    )
}

pub fn id(call: CallId) -> String {
    format!("call-{call}")
}

pub fn markdown(text: &str) -> Value {
    json!({"type": "content", "content": {"type": "text", "text": text}})
}

/// Editors render text as Markdown, so it gets a fence that nothing in it can close.
pub fn verbatim(text: &str) -> Value {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    markdown(&format!("{fence}\n{}\n{fence}", text.trim_end_matches('\n')))
}

/// The fields of a call that has not run.
pub fn described(call: &CallView) -> Value {
    let kind = match &*call.tool {
        "read" => "read",
        "write" | "edit" | "apply_patch" => "edit",
        "grep" | "glob" | "history" | "lsp" | "tool_search" => "search",
        "shell" | "job" => "execute",
        "web_fetch" | "web_search" => "fetch",
        "todo" => "think",
        "exit_plan" => "switch_mode",
        _ => "other",
    };
    json!({
        "toolCallId": id(call.id), "title": call.title(), "name": call.tool, "kind": kind,
        "rawInput": call.arguments, "locations": locations(call), "content": proposal(call),
    })
}

fn finished(call: &CallView, result: &CallResult) -> Value {
    let text = Content::join(&result.content);
    let content = match proposal(call) {
        shown if result.status == CallStatus::Ok && !shown.is_empty() => shown,
        _ => vec![verbatim(&text)],
    };
    let raw = json!({"status": result.status, "output": text});
    json!({"toolCallId": id(call.id), "locations": locations(call), "content": content, "rawOutput": raw})
}

/// A call's diffs, or its plan.
fn proposal(call: &CallView) -> Vec<Value> {
    let mut shown = Vec::from_iter(call.text(&["plan"]).filter(|_| call.tool == "exit_plan").map(markdown));
    for Edit { path, kind, passages } in call.edits() {
        // ACP's diffs can say neither.
        match &kind {
            EditKind::Delete => shown.push(verbatim(&format!("Delete {}", path.display()))),
            EditKind::Update(Some(target)) => {
                shown.push(verbatim(&format!("Move {} to {}", path.display(), target.display())))
            }
            _ => {}
        }
        shown.extend(passages.into_iter().map(|Passage { old, new, .. }| {
            json!({"type": "diff", "path": path.to_string_lossy(), "oldText": (kind != EditKind::Add).then_some(old), "newText": new})
        }));
    }
    shown
}

fn locations(call: &CallView) -> Vec<Value> {
    let first_line = |edit: &Edit| Some(edit.passages.first()?.lines?.1);
    let mut places = Vec::from_iter(call.edits().iter().map(|edit| (edit.path.clone(), first_line(edit))));
    let offset = call.arguments["offset"].as_u64().and_then(|line| u32::try_from(line).ok());
    places.extend(call.path().filter(|_| places.is_empty()).map(|path| (path, offset)));
    places.iter().map(|(path, line)| json!({"path": path.to_string_lossy(), "line": line})).collect()
}
