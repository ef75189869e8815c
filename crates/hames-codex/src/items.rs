//! Calls and messages as Codex's thread items.

use hames_protocol::foreign::{CallView, Edit, EditKind, Passage};
use hames_protocol::{CallId, CallResult, CallStatus, Content, Input, Usage};
use serde_json::{Value, json};
use similar::TextDiff;

pub fn id(call: CallId) -> String {
    format!("call-{call}")
}

pub fn user_message(input: &Input) -> Value {
    let content =
        Vec::from_iter(input.content.iter().map(|piece| json!({"type": "text", "text": piece.to_text()})));
    json!({"type": "userMessage", "id": format!("input-{}", input.id), "clientId": input.key, "content": content})
}

/// A call, with its result and the time of that once it has one. The checklist is not an item.
pub fn call(call: &CallView, end: Option<(&CallResult, u64)>) -> Option<Value> {
    let (text, outcome) = end.map(|(result, _)| (Content::join(&result.content), result.status)).unzip();
    let status = match outcome {
        None => "inProgress",
        Some(CallStatus::Ok) => "completed",
        Some(CallStatus::Denied) => "declined",
        Some(_) => "failed",
    };
    let (id, edits) = (id(call.id), call.edits());
    let served = call.tool.strip_prefix("mcp__").and_then(|name| name.split_once("__"));
    let (server, tool) = served.unwrap_or(("hames", &call.tool));
    let duration = end.zip(call.started).map(|((_, end), start)| end.saturating_sub(start));
    Some(match (&*call.tool, call.command()) {
        ("todo", _) => return None,
        ("shell", Some(command)) => json!({
            "type": "commandExecution", "id": id, "status": status, "command": command, "cwd": call.folder.to_string_lossy(),
            "commandActions": [{"type": "unknown", "command": command}], "durationMs": duration,
            "exitCode": text.as_deref().zip(outcome).and_then(exit_code), "aggregatedOutput": text,
        }),
        _ if !edits.is_empty() => {
            json!({"type": "fileChange", "id": id, "status": status, "changes": Vec::from_iter(edits.iter().map(change))})
        }
        // Of Codex's items, only this one fits any tool and exists in both interfaces.
        _ => json!({
            "type": "mcpToolCall", "id": id, "status": status.replace("declined", "failed"), "server": server,
            "tool": tool, "arguments": call.arguments, "durationMs": duration,
            "result": text.as_ref().filter(|_| status == "completed").map(|text| json!({"content": [{"type": "text", "text": text}]})),
            "error": text.as_ref().filter(|_| status != "completed").map(|text| json!({"message": text})),
        }),
    })
}

/// The shell tool ends its result with notes in brackets.
fn exit_code((text, status): (&str, CallStatus)) -> Option<i32> {
    let mut notes = text.lines().rev().take_while(|line| line.starts_with('['));
    match status {
        CallStatus::Ok => (!notes.any(|note| note.starts_with("[Running as background job"))).then_some(0),
        CallStatus::Error => {
            notes.find_map(|note| note.strip_prefix("[Exit code ")?.split([',', ']']).next()?.parse().ok())
        }
        _ => None,
    }
}

fn hunk(Passage { lines, old, new }: &Passage) -> String {
    let diff = TextDiff::configure().timeout(std::time::Duration::from_millis(100)).diff_lines(old, new);
    let (from, to) = lines.unwrap_or((1, 1));
    let header = format!("@@ -{from},{} +{to},{} @@\n", old.lines().count(), new.lines().count());
    diff.iter_all_changes().fold(header, |hunk, line| hunk + &format!("{}{line}", line.tag()))
}

/// As in Codex, the `diff` of a file that comes or goes is its text.
fn change(Edit { path, kind, passages }: &Edit) -> Value {
    let (kind, diff): (_, String) = match kind {
        EditKind::Add => (json!({"type": "add"}), passages.iter().map(|passage| &*passage.new).collect()),
        EditKind::Delete => {
            (json!({"type": "delete"}), passages.iter().map(|passage| &*passage.old).collect())
        }
        EditKind::Update(target) => {
            let target = target.as_ref().map(|path| path.to_string_lossy());
            (json!({"type": "update", "move_path": target}), passages.iter().map(hunk).collect())
        }
    };
    json!({"path": path.to_string_lossy(), "kind": kind, "diff": diff})
}

pub fn tokens(usage: &Usage) -> Value {
    json!({
        "totalTokens": usage.all_input().saturating_add(usage.output), "inputTokens": usage.all_input(),
        "cachedInputTokens": usage.cache_read, "cacheWriteInputTokens": usage.cache_write,
        "outputTokens": usage.output, "reasoningOutputTokens": usage.reasoning,
    })
}
