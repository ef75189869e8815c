//! Builds a request's bytes.

use hames_kernel::parts::Request;
use hames_protocol::{CallResult, Item, ModelProfile, Reply, ToolSpec};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Extras;
use crate::codecs::gemini::STAND_IN;
use crate::codecs::history::{self, CallIds, Piece};
use crate::codecs::{Dialect, Encoded};

/// The longest call id that OpenAI accepts on this API.
const MAX_ID: usize = 40;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Function<&'a ToolSpec>>,
    messages: Vec<Message<'a>>,
    #[serde(flatten)]
    settings: Value,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Function<T> {
    function: T,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Message<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Value,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ToolCall<'a>>,
        #[serde(flatten)]
        reasoning: Map<String, Value>,
    },
    Tool {
        tool_call_id: String,
        content: String,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolCall<'a> {
    id: String,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Value>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

struct Encoder<'a> {
    profile: &'a ModelProfile,
    request: &'a Request,
    origin: String,
    ids: CallIds,
    messages: Vec<Message<'a>>,
}

pub fn encode(profile: &ModelProfile, request: &Request, tools: &[ToolSpec]) -> serde_json::Result<Encoded> {
    let ids = CallIds::new(profile, |id| (1..=MAX_ID).contains(&id.len()));
    let mut encoder = Encoder { profile, request, origin: profile.origin(), ids, messages: Vec::new() };
    if !request.prompt.system.trim().is_empty() {
        encoder.messages.push(Message::System { content: &request.prompt.system });
    }
    for item in &request.items {
        match &**item {
            Item::User { content } => encoder.user(history::pieces(profile, request, content)),
            Item::Step { reply, .. } if reply.is_blank() => {}
            Item::Step { reply, results } => encoder.step(reply, results),
        }
    }
    let body = Body {
        model: &profile.model,
        stream: true,
        settings: settings(profile, request, !tools.is_empty()),
        tools: tools.iter().map(|function| Function { function }).collect(),
        messages: encoder.messages,
    };
    Ok(Encoded { path: "chat/completions".into(), body: serde_json::to_vec(&body)?, ..Encoded::default() })
}

fn settings(profile: &ModelProfile, request: &Request, has_tools: bool) -> Value {
    let mut fields = json!({});
    if profile.flag("stream_options", true) {
        fields["stream_options"] = json!({"include_usage": true});
    }
    if let Some(limit) = request.settings.max_output {
        fields[Some(profile.choice("max_tokens_field"))
            .filter(|name| !name.is_empty())
            .unwrap_or("max_tokens")] = limit.into();
    }
    if let Some(effort) = request.settings.effort.filter(|_| profile.choice("thinking") != "off") {
        fields["reasoning_effort"] = profile.level(effort).into();
    }
    if profile.flag("cache", false) && !request.cache_key.is_empty() {
        fields["prompt_cache_key"] = request.cache_key.as_str().into();
    }
    if let Some(schema) = &request.settings.output_schema {
        fields["response_format"] =
            json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}});
        if has_tools {
            fields["tool_choice"] = "none".into();
        }
    }
    profile.add_body(&mut fields);
    let is_ours = |key: &str| matches!(key, "model" | "stream" | "tools" | "messages");
    fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, _| !is_ours(key)));
    fields
}

impl<'a> Encoder<'a> {
    fn user(&mut self, pieces: Vec<Piece>) {
        let part = |piece| match piece {
            Piece::Text(text) => json!({"type": "text", "text": text}),
            Piece::Image { media_type, base64 } => {
                json!({"type": "image_url", "image_url": {"url": format!("data:{media_type};base64,{base64}")}})
            }
        };
        // Not every server takes a list of parts, so one is sent only for pictures.
        let texts: Option<Vec<_>> = pieces
            .iter()
            .map(|piece| if let Piece::Text(text) = piece { Some(text.as_str()) } else { None })
            .collect();
        let content = match texts {
            Some(texts) if texts.is_empty() => return,
            Some(texts) => texts.join("\n\n").into(),
            None => pieces.into_iter().map(part).collect(),
        };
        self.messages.push(Message::User { content });
    }

    fn step(&mut self, reply: &'a Reply, results: &'a [Option<CallResult>]) {
        let own = reply.raw.as_ref().filter(|raw| raw.origin == self.origin);
        let mut extras = own.and_then(|raw| Extras::deserialize(&raw.value).ok()).unwrap_or_default();
        let mut reasoning = Map::new();
        if self.profile.flag("replay_reasoning", true) {
            reasoning.extend(extras.reasoning_field.map(|field| (field, reply.reasoning.as_str().into())));
            if !extras.reasoning_details.is_empty() {
                reasoning.insert("reasoning_details".into(), extras.reasoning_details.into());
            }
        }
        if !reply.calls.is_empty() && self.profile.flag("reasoning_required", false) {
            // Not empty, as some take that for missing.
            reasoning.entry("reasoning_content").or_insert(" ".into());
        }
        if own.is_none() && self.profile.flag("signature_stand_in", false) {
            extras.call_extras.insert("0".into(), json!({"google": {"thought_signature": STAND_IN}}));
        }
        let ids: Vec<_> = reply.calls.iter().map(|call| self.ids.next(call, own.is_some())).collect();
        let calls = reply.calls.iter().zip(&ids).enumerate().map(|(at, (call, id))| {
            let ((name, arguments), extra_content) =
                (history::invocation(call), extras.call_extras.remove(&at.to_string()));
            ToolCall { id: id.clone(), function: Invocation { name, arguments }, extra_content }
        });
        let content = Some(reply.text.as_str()).filter(|text| !text.trim().is_empty());
        self.messages.push(Message::Assistant { content, tool_calls: calls.collect(), reasoning });

        let mut pictures = Vec::new();
        for (tool_call_id, result) in ids.into_iter().zip(results) {
            let (content, images) = history::result(self.profile, self.request, result.as_ref());
            self.messages.push(Message::Tool { tool_call_id, content });
            pictures.extend(images);
        }
        // A tool message cannot hold a picture.
        if !pictures.is_empty() {
            pictures.insert(0, Piece::Text("The images from those results:".into()));
            self.user(pictures);
        }
    }
}
