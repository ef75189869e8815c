//! OpenAI's Responses API, with nothing stored at the provider.

use hames_kernel::parts::{ModelError, Request};
use hames_protocol::{CallResult, Delta, Item, ModelProfile, Reply, Stop, ToolSpec, Usage};
use serde_json::{Value, json};

use super::blocks::{self, Block, Draft, Gathered, Kind, count, list, string};
use super::dialect::Dialect;
use super::history::{self, CallIds, Piece, is_identifier};
use super::{Decoder, Encoded, Framing};

pub fn encode(profile: &ModelProfile, request: &Request, tools: &[ToolSpec]) -> serde_json::Result<Encoded> {
    let settings = &request.settings;
    let mut body = json!({"model": profile.model});
    if !request.prompt.system.trim().is_empty() {
        body["instructions"] = request.prompt.system.as_str().into();
    }
    if !tools.is_empty() {
        // Left unsaid, `strict` would make every optional argument required.
        let tool = |tool: &ToolSpec| json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": false});
        body["tools"] = tools.iter().map(tool).collect();
    }
    if profile.flag("cache", true) && !request.cache_key.is_empty() {
        body["prompt_cache_key"] = request.cache_key.as_str().into();
    }
    body["input"] = input(profile, request).into();
    if settings.compact {
        let (path, body) = ("responses/compact".into(), serde_json::to_vec(&body)?);
        return Ok(Encoded { path, body, framing: Framing::Whole, ..Encoded::default() });
    }
    (body["stream"], body["store"]) = (true.into(), false.into());
    if profile.choice("thinking") != "off" {
        body["include"] = json!(["reasoning.encrypted_content"]);
        if let Some(effort) = settings.effort {
            body["reasoning"] = json!({"effort": profile.level(effort)});
        }
    }
    if let Some(limit) = settings.max_output {
        body["max_output_tokens"] = limit.into();
    }
    if let Some(schema) = &settings.output_schema {
        body["text"] =
            json!({"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": false}});
        if !tools.is_empty() {
            body["tool_choice"] = "none".into();
        }
    }
    profile.add_body(&mut body);
    Ok(Encoded { path: "responses".into(), body: serde_json::to_vec(&body)?, ..Encoded::default() })
}

fn part(piece: Piece) -> Value {
    match piece {
        Piece::Text(text) => json!({"type": "input_text", "text": text}),
        Piece::Image { media_type, base64 } => {
            json!({"type": "input_image", "detail": "auto", "image_url": format!("data:{media_type};base64,{base64}")})
        }
    }
}

fn input(profile: &ModelProfile, request: &Request) -> Vec<Value> {
    let (origin, mut ids) = (profile.origin(), CallIds::new(profile, |id| is_identifier(id, 64)));
    let mut items = Vec::new();
    for item in &request.items {
        match &**item {
            Item::User { content } => {
                let parts: Vec<_> =
                    history::pieces(profile, request, content).into_iter().map(part).collect();
                if !parts.is_empty() {
                    items.push(history::object([
                        ("type", "message".into()),
                        ("role", "user".into()),
                        ("content", parts.into()),
                    ]));
                }
            }
            Item::Step { reply, results } => {
                let (said, own) = blocks::replay(profile, &origin, reply);
                step(profile, request, (said, own), results, &mut ids, &mut items);
            }
        }
    }
    items
}

fn step(
    profile: &ModelProfile,
    request: &Request,
    (mut said, own): (Vec<Block>, bool),
    results: &[Option<CallResult>],
    ids: &mut CallIds,
    items: &mut Vec<Value>,
) {
    said.retain(|block| !matches!(block, Block::Text(words, _) if words.trim().is_empty()));
    // The provider refuses reasoning that nothing follows, and an item's id without the reasoning before it.
    while matches!(said.last(), Some(Block::Thought(..))) {
        said.pop();
    }
    let is_lost = |block: &Block| matches!(block, Block::Thought(_, item) if string(&item["encrypted_content"]).is_empty() && list(&item["content"]).is_empty());
    let whole = profile.flag("replay_reasoning", true) && !said.iter().any(is_lost);
    let (mut results, mut outputs) = (results.iter(), Vec::new());
    for block in said.into_iter().filter(|block| !is_lost(block)) {
        let (mut item, kept) = match block {
            Block::Thought(_, item) | Block::Opaque(item) => (item, Value::Null),
            Block::Text(words, kept) if whole && kept["id"].is_string() => {
                let content = json!([{"type": "output_text", "text": words, "annotations": []}]);
                (
                    json!({"type": "message", "role": "assistant", "status": "completed", "content": content}),
                    kept,
                )
            }
            Block::Text(words, kept) => {
                (json!({"type": "message", "role": "assistant", "content": words}), kept)
            }
            Block::Call(call, kept) => {
                let (id, (name, arguments)) = (ids.next(call, own), history::invocation(call));
                let (words, images) =
                    history::result(profile, request, results.next().and_then(Option::as_ref));
                let mut output = json!({"type": "function_call_output", "call_id": id});
                output["output"] = match images.is_empty() {
                    true => words.into(),
                    false => [Piece::Text(words)].into_iter().chain(images).map(part).collect(),
                };
                outputs.push(output);
                (json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}), kept)
            }
        };
        let keys = if whole && kept["id"].is_string() { &["id", "status", "phase"][..] } else { &["phase"] };
        keys.iter().filter(|key| !kept[key].is_null()).for_each(|key| item[key] = kept[key].clone());
        items.push(item);
    }
    items.append(&mut outputs);
}

/// Deltas are only shown. The reply is made of whole items, so that neither indexes nor ids matter.
pub struct Gatherer {
    gathered: Gathered,
    done: Vec<Value>,
}

impl Gatherer {
    pub fn new(gathered: Gathered) -> Self {
        Self { gathered, done: Vec::new() }
    }

    fn end(&mut self, response: &Value, mut stop: Stop) {
        let (mut items, listed) = (std::mem::take(&mut self.done), list(&response["output"]));
        // Azure may encrypt reasoning only in the closing list, and a cut item is only there.
        for item in
            items.iter_mut().filter(|item| item["type"] == "reasoning" && item["encrypted_content"].is_null())
        {
            if let Some(other) = listed.iter().find(|other| other["id"] == item["id"]) {
                *item = other.clone();
            }
        }
        items.extend_from_slice(listed.get(items.len()..).unwrap_or_default());
        for item in items {
            let texts = |key: &str| {
                list(&item[key]).iter().map(|part| string(part.get("refusal").unwrap_or(&part["text"])))
            };
            let kept = json!({"id": item["id"], "status": item["status"], "phase": item["phase"]});
            if list(&item["content"]).iter().any(|part| part["type"] == "refusal") {
                stop = Stop::Refusal;
            }
            self.gathered.drafts.push(match string(&item["type"]) {
                "message" => Draft::new(Kind::Text, &texts("content").collect::<String>(), kept),
                "function_call" => {
                    Draft::call(&item["call_id"], &item["name"], string(&item["arguments"]), kept)
                }
                "reasoning" => {
                    let words = texts("summary").chain(texts("content")).collect::<Vec<_>>().join("\n\n");
                    Draft::new(Kind::Thought, &words, without_nulls(item))
                }
                _ => Draft::new(Kind::Opaque, "", without_nulls(item)),
            });
        }
        let report = &response["usage"];
        let cached = |key: &str| count(&report["input_tokens_details"][key]);
        let (cache_read, cache_write) = (cached("cached_tokens"), cached("cache_write_tokens"));
        self.gathered.stop = Some(stop);
        self.gathered.usage = Some(Usage {
            input: blocks::uncached(count(&report["input_tokens"]), cache_read.saturating_add(cache_write)),
            cache_read,
            cache_write,
            cache_write_long: count(
                &report["input_tokens_details"]["cache_write_tokens_details"]["ttl_12h_tokens"],
            ),
            output: count(&report["output_tokens"]),
            reasoning: count(&report["output_tokens_details"]["reasoning_tokens"]),
            billed_nanos: blocks::billed_nanos(report),
            estimated: false,
        });
    }
}

fn without_nulls(mut item: Value) -> Value {
    item.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    item
}

impl Decoder for Gatherer {
    fn feed(&mut self, data: &str, deltas: &mut Vec<Delta>) -> Result<bool, ModelError> {
        let mut event = self.gathered.event(data)?;
        if event["object"] == "response.compaction" {
            // The rest repeats the user's messages, which the compactor keeps itself.
            let compactions = list(&event["output"]).iter().filter(|item| item["type"] == "compaction");
            event["output"] = compactions.map(|item| json!({"type": "compaction", "id": item["id"], "encrypted_content": item["encrypted_content"]})).collect();
            self.end(&event, Stop::End);
        }
        let (piece, response) = (string(&event["delta"]).to_owned(), &event["response"]);
        match string(&event["type"]).trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => deltas.push(Delta::Text(piece)),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => deltas.push(Delta::Reasoning(piece)),
            "function_call_arguments.delta" => deltas.push(Delta::Arguments(piece)),
            "output_item.done" => self.done.push(event["item"].clone()),
            "completed" | "incomplete" => {
                let stop = match string(&response["incomplete_details"]["reason"]) {
                    "content_filter" => Stop::Refusal,
                    "" if event["type"] == "response.completed" && response["status"] != "incomplete" => {
                        Stop::End
                    }
                    _ => Stop::Length,
                };
                self.end(response, stop);
            }
            "failed" => return Err(blocks::broken("the provider failed during its reply")),
            _ => {}
        }
        Ok(self.gathered.stop.is_some())
    }

    fn finish(self: Box<Self>) -> Result<(Reply, Option<Usage>), ModelError> {
        self.gathered.finish()
    }
}
