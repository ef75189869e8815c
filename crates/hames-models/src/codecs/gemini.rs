//! Google's Gemini API.

use hames_kernel::parts::{ModelError, ModelErrorKind, Request};
use hames_protocol::{CallStatus, Delta, Item, ModelProfile, Reply, Stop, ToolSpec, Usage};
use serde_json::{Value, json};

use super::blocks::{self, Block, Draft, Gathered, Kind, count, list, string};
use super::dialect::{Dialect, thinking_budget};
use super::history::{self, CallIds, FILLER, Piece, is_identifier};
use super::{Decoder, Encoded};

/// What Google says to send for a call that Gemini did not make.
pub const STAND_IN: &str = "skip_thought_signature_validator";
/// The models that take a budget and cannot stop thinking take no less.
const LEAST_THINKING: u64 = 128;

pub fn encode(profile: &ModelProfile, request: &Request, tools: &[ToolSpec]) -> serde_json::Result<Encoded> {
    let (settings, mut body, mut config) = (&request.settings, json!({}), json!({}));
    if !request.prompt.system.trim().is_empty() {
        body["systemInstruction"] = json!({"parts": [{"text": request.prompt.system}]});
    }
    if !tools.is_empty() {
        let tool = |tool: &ToolSpec| json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters});
        body["tools"] = json!([{"functionDeclarations": tools.iter().map(tool).collect::<Value>()}]);
    }
    body["contents"] = contents(profile, request).into();
    if let Some(limit) = settings.max_output {
        config["maxOutputTokens"] = limit.into();
    }
    match (profile.choice("thinking"), settings.effort) {
        ("off", _) | ("", None) => {}
        (_, None) => config["thinkingConfig"] = json!({"includeThoughts": true}),
        ("budget", Some(effort)) => {
            config["thinkingConfig"] = json!({"includeThoughts": true, "thinkingBudget": thinking_budget(effort).max(LEAST_THINKING)});
        }
        (_, Some(effort)) => {
            config["thinkingConfig"] =
                json!({"includeThoughts": true, "thinkingLevel": profile.level(effort).to_uppercase()});
        }
    }
    if let Some(schema) = &settings.output_schema {
        (config["responseMimeType"], config["responseJsonSchema"]) =
            ("application/json".into(), schema.clone());
        if !tools.is_empty() {
            body["toolConfig"] = json!({"functionCallingConfig": {"mode": "NONE"}});
        }
    }
    body["generationConfig"] = config;
    profile.add_body(&mut body);
    let path =
        format!("models/{}:streamGenerateContent?alt=sse", profile.model.trim_start_matches("models/"));
    Ok(Encoded { path, body: serde_json::to_vec(&body)?, ..Encoded::default() })
}

fn part(piece: Piece) -> Value {
    match piece {
        Piece::Text(text) => json!({"text": text}),
        Piece::Image { media_type, base64 } => {
            json!({"inlineData": {"mimeType": media_type, "data": base64}})
        }
    }
}

fn contents(profile: &ModelProfile, request: &Request) -> Vec<Value> {
    let (origin, mut ids) = (profile.origin(), CallIds::new(profile, |id| is_identifier(id, 64)));
    let mut contents: Vec<Value> = Vec::new();
    let mut push = |role: &str, parts: Vec<Value>| {
        if parts.is_empty() {
            return;
        }
        if role == "model" && contents.last().is_none_or(|last| last["role"] == "model") {
            contents.push(json!({"role": "user", "parts": [{"text": FILLER}]}));
        }
        contents.push(history::object([("role", role.into()), ("parts", parts.into())]));
    };
    for item in &request.items {
        let (reply, results) = match &**item {
            Item::Step { reply, results } => (reply, results),
            Item::User { content } => {
                push("user", history::pieces(profile, request, content).into_iter().map(part).collect());
                continue;
            }
        };
        let ((blocks, own), mut results) = (blocks::replay(profile, &origin, reply), results.iter());
        let (mut said, mut answers, mut pictures) = (Vec::new(), Vec::new(), Vec::new());
        for block in blocks {
            let (mut part, signature) = match block {
                Block::Text(words, Value::Null) if words.trim().is_empty() => continue,
                // An unsigned thought is only a summary, for people.
                Block::Thought(_, Value::Null) => continue,
                Block::Text(words, signature) => (json!({"text": words}), signature),
                Block::Thought(words, signature) => (json!({"text": words, "thought": true}), signature),
                Block::Opaque(part) => (part, Value::Null),
                Block::Call(call, signature) => {
                    let (name, args) = history::parsed_invocation(call);
                    let result = results.next().and_then(Option::as_ref);
                    let (words, images) = history::result(profile, request, result);
                    let key = if result.is_some_and(|result| result.status == CallStatus::Ok) {
                        "output"
                    } else {
                        "error"
                    };
                    let (mut asked, mut answer) = (
                        json!({"name": name, "args": args}),
                        json!({"name": name, "response": {key: words}}),
                    );
                    // Some versions of the API refuse ids, and those give none.
                    if own && !call.provider_id.is_empty() {
                        asked["id"] = ids.next(call, own).into();
                        answer["id"] = asked["id"].clone();
                    }
                    let signature = if !own && answers.is_empty() { STAND_IN.into() } else { signature };
                    answers.push(history::object([("functionResponse", answer)]));
                    pictures.extend(images);
                    (history::object([("functionCall", asked)]), signature)
                }
            };
            if !signature.is_null() {
                part["thoughtSignature"] = signature;
            }
            said.push(part);
        }
        push("model", said);
        push("user", answers);
        push("user", pictures.into_iter().map(part).collect());
    }
    contents
}

pub struct Gatherer(pub Gathered);

impl Gatherer {
    fn take(&mut self, part: &Value) -> Option<Delta> {
        let (signature, call) = (part["thoughtSignature"].clone(), &part["functionCall"]);
        if call.is_object() {
            let arguments = call.get("args").map(Value::to_string).unwrap_or_default();
            self.0.drafts.push(Draft::call(&call["id"], &call["name"], &arguments, signature));
            return Some(Delta::Arguments(arguments));
        }
        let Some(words) = part["text"].as_str() else {
            self.0.drafts.push(Draft::new(Kind::Opaque, "", part.clone()));
            return None;
        };
        let kind = if part["thought"] == true { Kind::Thought } else { Kind::Text };
        // A signed part is never joined to another.
        Some(if signature.is_null() {
            self.0.write(kind, words)
        } else {
            self.0.drafts.push(Draft::new(kind, words, signature));
            kind.delta(words)
        })
    }
}

impl Decoder for Gatherer {
    fn feed(&mut self, data: &str, deltas: &mut Vec<Delta>) -> Result<bool, ModelError> {
        let event = self.0.event(data)?;
        let (candidate, report) = (&event["candidates"][0], &event["usageMetadata"]);
        deltas.extend(list(&candidate["content"]["parts"]).iter().filter_map(|part| self.take(part)));
        if report["promptTokenCount"].is_u64() {
            let (cache_read, reasoning) =
                (count(&report["cachedContentTokenCount"]), count(&report["thoughtsTokenCount"]));
            let input = blocks::uncached(count(&report["promptTokenCount"]), cache_read);
            self.0.usage = Some(Usage {
                input: input.saturating_add(count(&report["toolUsePromptTokenCount"])),
                cache_read,
                output: count(&report["candidatesTokenCount"]).saturating_add(reasoning),
                reasoning,
                ..Usage::default()
            });
        }
        self.0.stop = match string(&candidate["finishReason"]) {
            "" if event["promptFeedback"]["blockReason"].is_string() => Some(Stop::Refusal),
            "" | "FINISH_REASON_UNSPECIFIED" => self.0.stop,
            "STOP" => Some(Stop::End),
            "MAX_TOKENS" | "CONTINUATION" => Some(Stop::Length),
            "MISSING_THOUGHT_SIGNATURE" => {
                return Err(ModelError::new(
                    ModelErrorKind::Signature,
                    "the provider misses a thought signature",
                ));
            }
            reason if reason == "OTHER" || reason.contains("MALFORMED") || reason.contains("TOOL_CALL") => {
                return Err(blocks::broken(format!("the provider ended its reply early ({reason})")));
            }
            _ => Some(Stop::Refusal),
        };
        // No event says that it is the last, and usage may follow the finish reason.
        Ok(false)
    }

    fn finish(self: Box<Self>) -> Result<(Reply, Option<Usage>), ModelError> {
        self.0.finish()
    }
}
