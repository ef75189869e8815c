//! A rollout: the items that the model was sent, in order, with compactions and rollbacks between them.

use serde_json::{Value, json};

use super::{Entry, ForeignCall, Transcript, string, text_of, time};
use crate::import::{items, texts};

/// How Codex's own context begins, in the versions that do not say of what kind a piece is.
const CONTEXT: [&str; 6] = [
    "# AGENTS.md instructions",
    "<environment_context>",
    "<user_instructions>",
    "<turn_aborted>",
    "<skill>",
    "<subagent_notification>",
];

#[derive(Default)]
pub struct Reader {
    pub transcript: Transcript,
    /// No result has come since the last piece of a reply.
    is_replying: bool,
}

impl Reader {
    pub fn take(&mut self, record: &Value) {
        let (payload, time, read) = (&record["payload"], time(record), &mut self.transcript);
        match record["type"].as_str().unwrap_or_default() {
            // A fork repeats its parent's header after its own.
            "session_meta" if read.id.is_empty() => {
                (read.agent, read.id, read.folder) =
                    ("Codex", string(&payload["id"]), string(&payload["cwd"]).into());
            }
            "response_item" => self.item(payload, time, ""),
            "compacted" => {
                let (summary, kept) = (string(&payload["message"]), items(&payload["replacement_history"]));
                // What the provider compacted is encrypted, so then the whole conversation stays.
                if summary.is_empty() {
                    return;
                }
                read.entries.retain(|(_, entry)| kept.is_empty() && matches!(entry, Entry::Said(_)));
                kept.iter().for_each(|item| self.item(item, time, &summary));
                self.transcript.entries.push((time, Entry::Note("summary", summary)));
            }
            "event_msg" if payload["type"] == "thread_rolled_back" => {
                let turns = read
                    .entries
                    .iter()
                    .enumerate()
                    .rev()
                    .filter(|(_, (_, entry))| matches!(entry, Entry::Said(_)));
                if let Some((first, _)) =
                    turns.take(payload["num_turns"].as_u64().unwrap_or(0) as usize).last()
                {
                    read.entries.truncate(first);
                }
            }
            _ => {}
        }
    }

    fn item(&mut self, item: &Value, time: u64, summary: &str) {
        let (read, id) = (&mut self.transcript, string(&item["call_id"]));
        let (text, call) = match (item["type"].as_str().unwrap_or_default(), item["role"].as_str()) {
            ("message", Some("user")) => {
                let kinds = &item["internal_chat_message_metadata_passthrough"]["content_item_kinds"];
                let is_persons = |(at, block): &(usize, &Value)| {
                    let text = block["text"].as_str().unwrap_or("image");
                    text != summary
                        && kinds[at]
                            .as_str()
                            .is_none_or(|kind| kind.starts_with("user.") || kind == "unknown")
                        && !CONTEXT.iter().any(|start| text.trim_start().starts_with(start))
                };
                let blocks = items(&item["content"]).iter().enumerate().filter(is_persons);
                let text = text_of(&blocks.map(|(_, block)| block.clone()).collect());
                return read.entries.extend((!text.trim().is_empty()).then_some((time, Entry::Said(text))));
            }
            ("message", Some("assistant")) => (text_of(&item["content"]), None),
            ("function_call", _) => {
                let arguments = serde_json::from_str(&string(&item["arguments"])).unwrap_or_default();
                (String::new(), Some(translated(id, &string(&item["name"]), arguments)))
            }
            ("local_shell_call", _) => (String::new(), Some(translated(id, "shell", item["action"].clone()))),
            ("custom_tool_call", _) => {
                (String::new(), Some(translated(id, &string(&item["name"]), json!({"input": item["input"]}))))
            }
            ("function_call_output" | "custom_tool_call_output", _) => {
                self.is_replying = false;
                read.results.insert(id, (text_of(&item["output"]), false));
                return;
            }
            _ => return,
        };
        read.reply(time, self.is_replying, &text, call);
        self.is_replying |= !text.trim().is_empty() || item["type"] != "message";
    }
}

/// A model repeats the calls that it sees, so those for which hames has a tool take its form.
fn translated(id: String, tool: &str, arguments: Value) -> ForeignCall {
    if !["exec_command", "shell_command", "shell"].contains(&tool) {
        return ForeignCall { id, tool: tool.into(), arguments };
    }
    let given = arguments.get("cmd").unwrap_or(&arguments["command"]);
    let command = match &texts(given).collect::<Vec<_>>()[..] {
        [] => string(given),
        [_, "-c" | "-lc", script] => script.to_string(),
        words => shlex::try_join(words.iter().copied()).unwrap_or_default(),
    };
    let mut ours = json!({"command": command});
    if let Some(folder) = arguments["workdir"].as_str() {
        ours["workdir"] = folder.into();
    }
    ForeignCall { id, tool: "shell".into(), arguments: ours }
}
