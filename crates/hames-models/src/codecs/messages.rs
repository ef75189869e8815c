//! Anthropic's Messages API.

use hames_kernel::parts::{ModelError, Request};
use hames_protocol::{CallStatus, Delta, Effort, Item, ModelProfile, Reply, Stop, ToolSpec, Usage};
use serde_json::{Map, Value, json};

use super::blocks::{self, Block, Draft, Gathered, Kind, count, list, string};
use super::dialect::{Dialect, thinking_budget};
use super::history::{self, CallIds, FILLER, Piece, is_identifier};
use super::{Decoder, Encoded};

/// The API demands a limit. Every model behind it takes this one.
const DEFAULT_OUTPUT: u64 = 8_192;
const LEAST_THINKING: u64 = 1_024;

pub fn encode(profile: &ModelProfile, request: &Request, tools: &[ToolSpec]) -> serde_json::Result<Encoded> {
    let limit = request.settings.max_output.or(profile.max_output).unwrap_or(DEFAULT_OUTPUT);
    let on_vertex = profile.choice("host") == "vertex";
    let mut body = match on_vertex {
        true => json!({"anthropic_version": "vertex-2023-10-16", "stream": true, "max_tokens": limit}),
        false => json!({"model": profile.model, "stream": true, "max_tokens": limit}),
    };
    think(profile, request.settings.effort, limit, &mut body);
    if !tools.is_empty() {
        let tool = |tool: &ToolSpec| json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters});
        body["tools"] = tools.iter().map(tool).collect();
    }
    if let Some(schema) = &request.settings.output_schema {
        body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
        if !tools.is_empty() {
            body["tool_choice"] = json!({"type": "none"});
        }
    }
    if !request.prompt.system.trim().is_empty() {
        body["system"] = json!([text(&request.prompt.system)]);
    }
    body["messages"] = messages(profile, request).into();
    if profile.flag("cache", true) {
        mark_cache(profile, &mut body);
    }
    profile.add_body(&mut body);
    let path =
        if on_vertex { format!("models/{}:streamRawPredict", profile.model) } else { "messages".into() };
    Ok(Encoded { path, body: serde_json::to_vec(&body)?, ..Encoded::default() })
}

fn think(profile: &ModelProfile, effort: Option<Effort>, limit: u64, body: &mut Value) {
    match (profile.choice("thinking"), effort) {
        ("off", _) | ("" | "budget", None) => {}
        ("budget", Some(effort)) => {
            let budget = thinking_budget(effort).min(limit - limit / 4);
            if budget >= LEAST_THINKING {
                body["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
            }
        }
        (_, effort) => {
            // Some models refuse to have thinking disabled, so none is asked for by saying nothing.
            if effort != Some(Effort::None) {
                body["thinking"] = json!({"type": "adaptive", "display": "summarized"});
            }
            if let Some(effort) = effort {
                body["output_config"]["effort"] = profile.level(effort.max(Effort::Low)).into();
            }
        }
    }
}

/// Marks the system prompt, which other sessions share, the end, and where the last request ended:
/// the provider looks back only 20 blocks from a marker, and one step can add more.
fn mark_cache(profile: &ModelProfile, body: &mut Value) {
    let mut marker = json!({"type": "ephemeral"});
    if profile.choice("cache_ttl") == "1h" {
        marker["ttl"] = "1h".into();
    }
    let messages = list(&body["messages"]);
    let last_reply = messages.iter().rposition(|message| message["role"] == "assistant");
    let ends = [last_reply.unwrap_or(0), messages.len()].into_iter().filter_map(|end| end.checked_sub(1));
    let places: Vec<_> = ends
        .filter(|&at| messages[at]["role"] == "user")
        .map(|at| format!("/messages/{at}/content/{}", list(&messages[at]["content"]).len() - 1))
        .chain(["/system/0".into()])
        .collect();
    for place in places {
        body.pointer_mut(&place).into_iter().for_each(|block| block["cache_control"] = marker.clone());
    }
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn block(piece: Piece) -> Value {
    match piece {
        Piece::Text(words) => text(&words),
        Piece::Image { media_type, base64 } => {
            json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": base64}})
        }
    }
}

fn messages(profile: &ModelProfile, request: &Request) -> Vec<Value> {
    let (origin, mut ids) = (profile.origin(), CallIds::new(profile, |id| is_identifier(id, 64)));
    let mut messages = Vec::new();
    let mut push = |role: &str, content: Vec<Value>| {
        if messages.is_empty() && role == "assistant" {
            messages.push(json!({"role": "user", "content": [text(FILLER)]}));
        }
        if !content.is_empty() {
            messages.push(history::object([("role", role.into()), ("content", content.into())]));
        }
    };
    for item in &request.items {
        let (reply, results) = match &**item {
            Item::Step { reply, results } => (reply, results),
            Item::User { content } => {
                push("user", history::pieces(profile, request, content).into_iter().map(block).collect());
                continue;
            }
        };
        let ((blocks, own), mut results) = (blocks::replay(profile, &origin, reply), results.iter());
        let (mut said, mut answers) = (Vec::new(), Vec::new());
        for part in blocks {
            match part {
                Block::Text(words, _) => said.extend((!words.trim().is_empty()).then(|| text(words))),
                // Servers other than Anthropic's sign nothing, and still want their reasoning back.
                Block::Thought(words, signature) if signature != "" || reply.stop != Stop::Length => {
                    said.push(json!({"type": "thinking", "thinking": words, "signature": signature}));
                }
                Block::Thought(..) => {}
                Block::Opaque(block) => said.push(block),
                Block::Call(call, _) => {
                    let (id, (name, input)) = (ids.next(call, own), history::parsed_invocation(call));
                    let result = results.next().and_then(Option::as_ref);
                    let (words, images) = history::result(profile, request, result);
                    let mut answer = json!({"type": "tool_result", "tool_use_id": id});
                    answer["content"] = match images.is_empty() {
                        true => words.into(),
                        false => [text(&words)].into_iter().chain(images.into_iter().map(block)).collect(),
                    };
                    if result.is_none_or(|result| result.status != CallStatus::Ok) {
                        answer["is_error"] = true.into();
                    }
                    said.push(json!({"type": "tool_use", "id": id, "name": name, "input": input}));
                    answers.push(answer);
                }
            }
        }
        push("assistant", said);
        push("user", answers);
    }
    messages
}

pub struct Gatherer {
    gathered: Gathered,
    /// The `index` that each block came with.
    indexes: Vec<u64>,
    /// A later report gives only the counts that changed.
    report: Map<String, Value>,
}

impl Gatherer {
    pub fn new(gathered: Gathered) -> Self {
        Self { gathered, indexes: Vec::new(), report: Map::new() }
    }

    fn start(&mut self, index: u64, block: &Value) {
        self.indexes.push(index);
        self.gathered.drafts.push(match string(&block["type"]) {
            "text" => Draft::new(Kind::Text, string(&block["text"]), Value::Null),
            "thinking" => {
                Draft::new(Kind::Thought, string(&block["thinking"]), string(&block["signature"]).into())
            }
            "tool_use" => {
                // Gateways that do not stream a call put all of it here.
                let whole = Some(&block["input"])
                    .filter(|input| input.as_object().is_some_and(|input| !input.is_empty()));
                Draft::call(
                    &block["id"],
                    &block["name"],
                    &whole.map(Value::to_string).unwrap_or_default(),
                    whole.is_some().into(),
                )
            }
            _ => Draft::new(Kind::Opaque, "", block.clone()),
        });
    }

    fn add(&mut self, index: u64, delta: &Value) -> Option<Delta> {
        let draft = &mut self.gathered.drafts[self.indexes.iter().rposition(|own| *own == index)?];
        let (piece, wrap): (_, fn(String) -> Delta) = match (string(&delta["type"]), draft.kind) {
            ("text_delta", Kind::Text) => (string(&delta["text"]), Delta::Text),
            ("thinking_delta", Kind::Thought) => (string(&delta["thinking"]), Delta::Reasoning),
            ("signature_delta", Kind::Thought) => {
                draft.kept = format!("{}{}", string(&draft.kept), string(&delta["signature"])).into();
                ("", Delta::Reasoning)
            }
            ("input_json_delta", Kind::Call) => {
                let piece = string(&delta["partial_json"]);
                if !piece.is_empty() && draft.kept.take() == true {
                    draft.text.clear();
                }
                (piece, Delta::Arguments)
            }
            _ => return None,
        };
        draft.text.push_str(piece);
        Some(wrap(piece.into()))
    }

    fn take_usage(&mut self, report: &Value) {
        let fields =
            report.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null() && **value != 0);
        self.report.extend(fields.map(|(key, value)| (key.clone(), value.clone())));
    }
}

impl Decoder for Gatherer {
    fn feed(&mut self, data: &str, deltas: &mut Vec<Delta>) -> Result<bool, ModelError> {
        let event = self.gathered.event(data)?;
        match string(&event["type"]) {
            "message_start" => self.take_usage(&event["message"]["usage"]),
            "content_block_start" => self.start(count(&event["index"]), &event["content_block"]),
            "content_block_delta" => deltas.extend(self.add(count(&event["index"]), &event["delta"])),
            "message_delta" => {
                self.take_usage(&event["usage"]);
                let stop = event["delta"]["stop_reason"].as_str().map(|reason| match reason {
                    "max_tokens" | "model_context_window_exceeded" => Stop::Length,
                    "refusal" => Stop::Refusal,
                    "pause_turn" => Stop::Pause,
                    _ => Stop::End,
                });
                self.gathered.stop = stop.or(self.gathered.stop);
            }
            "message_stop" => return Ok(true),
            _ => {}
        }
        Ok(false)
    }

    fn finish(mut self: Box<Self>) -> Result<(Reply, Option<Usage>), ModelError> {
        let report = Value::Object(self.report);
        let mut total = usage(&report);
        // The top-level counts leave out a compaction that the provider made on the way.
        list(&report["iterations"])
            .iter()
            .filter(|part| part["type"] == "compaction")
            .for_each(|part| total += usage(part));
        self.gathered.usage = Some(total);
        self.gathered.finish()
    }
}

fn usage(report: &Value) -> Usage {
    Usage {
        input: count(&report["input_tokens"]),
        cache_read: count(&report["cache_read_input_tokens"]),
        cache_write: count(&report["cache_creation_input_tokens"]),
        cache_write_long: count(&report["cache_creation"]["ephemeral_1h_input_tokens"]),
        output: count(&report["output_tokens"]),
        reasoning: count(&report["output_tokens_details"]["thinking_tokens"]),
        billed_nanos: blocks::billed_nanos(report),
        estimated: false,
    }
}
