//! Builds a request's bytes. Each item is encoded from itself and those before it alone, so a
//! longer conversation always begins with the bytes of a shorter one.

use std::borrow::Cow;
use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_kernel::parts::Request;
use hames_protocol::{Call, CallResult, Content, Item, ModelProfile, Reply, ToolSpec};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Extras;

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
    settings: Map<String, Value>,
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
        tool_call_id: Cow<'a, str>,
        content: String,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolCall<'a> {
    id: Cow<'a, str>,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Value>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: Cow<'a, str>,
    arguments: &'a str,
}

struct Encoder<'a> {
    request: &'a Request,
    origin: String,
    vision: bool,
    replay_reasoning: bool,
    used_ids: HashSet<Cow<'a, str>>,
    messages: Vec<Message<'a>>,
}

pub fn encode(profile: &ModelProfile, request: &Request) -> serde_json::Result<Vec<u8>> {
    let on = |key: &str| profile.settings.get(key).and_then(Value::as_bool).unwrap_or(true);
    let (vision, replay_reasoning) = (on("vision"), on("replay_reasoning"));
    let mut encoder = Encoder {
        request,
        origin: profile.origin(),
        vision,
        replay_reasoning,
        used_ids: HashSet::new(),
        messages: Vec::new(),
    };
    if !request.prompt.system.trim().is_empty() {
        encoder.messages.push(Message::System { content: &request.prompt.system });
    }
    for item in &request.items {
        match &**item {
            Item::User { content } => encoder.user(content.iter()),
            Item::Step { reply, results } => encoder.step(reply, results),
        }
    }

    let tools: Vec<_> = request.prompt.tools.iter().map(|function| Function { function }).collect();
    let mut settings = Map::from_iter([("stream_options".into(), json!({"include_usage": true}))]);
    settings.extend(profile.settings.get("body").and_then(Value::as_object).cloned().unwrap_or_default());
    // `false` removes a field that hames would send, for servers that refuse it.
    settings.retain(|key, value| {
        !matches!(key.as_str(), "model" | "stream" | "tools" | "messages")
            && (key != "stream_options" || value != false)
    });
    if let Some(schema) = &request.settings.output_schema {
        settings.insert(
            "response_format".into(),
            json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}),
        );
        settings.extend((!tools.is_empty()).then(|| ("tool_choice".into(), "none".into())));
    }
    serde_json::to_vec(&Body {
        model: &profile.model,
        stream: true,
        tools,
        messages: encoder.messages,
        settings,
    })
}

impl<'a> Encoder<'a> {
    fn user<'c>(&mut self, pieces: impl Iterator<Item = &'c Content>) {
        let parts: Vec<_> = pieces.map(|piece| self.part(piece)).collect();
        // Not every server takes a list of parts, so one is sent only for pictures.
        let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
        let content = texts.map(|texts| texts.join("\n\n")).map_or_else(|| parts.into(), Value::from);
        self.messages.push(Message::User { content });
    }

    fn part(&self, piece: &Content) -> Value {
        let Content::Image(image) = piece else { return json!({"type": "text", "text": piece.to_text()}) };
        match self.request.images.get(&image.blob).filter(|_| self.vision) {
            Some(bytes) => {
                json!({"type": "image_url", "image_url": {"url": format!("data:{};base64,{}", image.media_type, BASE64_STANDARD.encode(bytes))}})
            }
            None => {
                let why = if self.vision { "its file is lost" } else { "this model cannot see images" };
                json!({"type": "text", "text": format!("[image {} left out: {why}]", image.name)})
            }
        }
    }

    fn step(&mut self, reply: &'a Reply, results: &'a [Option<CallResult>]) {
        let own = reply.raw.as_ref().filter(|raw| raw.origin == self.origin);
        let mut extras = own.and_then(|raw| Extras::deserialize(&raw.value).ok()).unwrap_or_default();
        let mut reasoning = Map::new();
        if self.replay_reasoning {
            reasoning.extend(extras.reasoning_field.map(|field| (field, reply.reasoning.as_str().into())));
            reasoning.extend(
                (!extras.reasoning_details.is_empty())
                    .then(|| ("reasoning_details".into(), extras.reasoning_details.into())),
            );
        }
        let ids: Vec<_> = reply.calls.iter().map(|call| self.wire_id(call, own.is_some())).collect();
        let calls = reply.calls.iter().zip(&ids).enumerate().map(|(at, (call, id))| ToolCall {
            id: id.clone(),
            function: invocation(call),
            extra_content: extras.call_extras.remove(&at.to_string()),
        });
        let content = Some(reply.text.as_str()).filter(|text| !text.trim().is_empty());
        self.messages.push(Message::Assistant { content, tool_calls: calls.collect(), reasoning });

        let is_image = |piece: &&Content| matches!(piece, Content::Image(_));
        for (tool_call_id, result) in ids.into_iter().zip(results) {
            let content = Content::join(
                result.iter().flat_map(|result| &result.content).filter(|piece| !is_image(piece)),
            );
            self.messages.push(Message::Tool {
                tool_call_id,
                content: if content.is_empty() { "(no output)".into() } else { content },
            });
        }
        // A tool message cannot hold a picture.
        let mut images =
            results.iter().flatten().flat_map(|result| &result.content).filter(is_image).peekable();
        if images.peek().is_some() {
            self.user([&Content::text("The images from those results:")].into_iter().chain(images));
        }
    }

    /// A provider gets its own id back. Any other, or a repeated one, is replaced by nine
    /// alphanumerics, which suits the strictest of them.
    fn wire_id(&mut self, call: &'a Call, own: bool) -> Cow<'a, str> {
        let given = Some(Cow::from(&call.provider_id)).filter(|id| own && (1..=MAX_ID).contains(&id.len()));
        let made = (0..).map(|round: u64| Cow::from(format!("h{:08}", call.id + round * 10_000_000)));
        given.into_iter().chain(made).find(|id| self.used_ids.insert(id.clone())).unwrap_or_default()
    }
}

/// Servers parse past calls and check their names, so one malformed call would fail every later request.
fn invocation(call: &Call) -> Invocation<'_> {
    let is_object = call.arguments.trim_start().starts_with('{')
        && serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
    let legal = (1..=64).contains(&call.name.len())
        && call.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    Invocation {
        name: if legal { Cow::from(&call.name) } else { "invalid_name".into() },
        arguments: if is_object { &call.arguments } else { "{}" },
    }
}
