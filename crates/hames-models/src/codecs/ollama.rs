//! Ollama's own chat API, the only one of its APIs through which a client can set the window.

use hames_kernel::parts::{ModelError, Request};
use hames_protocol::{Delta, Effort, Item, ModelProfile, Reply, Stop, ToolSpec, Usage};
use serde_json::{Value, json};

use super::blocks::{self, Block, Draft, Gathered, Kind, count, list, string};
use super::dialect::Dialect;
use super::history::{self, CallIds, Piece, is_identifier};
use super::{Decoder, Encoded, Framing};

pub fn encode(profile: &ModelProfile, request: &Request, tools: &[ToolSpec]) -> serde_json::Result<Encoded> {
    let settings = &request.settings;
    // Otherwise it drops the start of a long conversation, and says nothing. Old versions do so anyway.
    let mut body =
        json!({"model": profile.model, "stream": true, "truncate": false, "shift": false, "options": {}});
    for (key, value) in [("num_ctx", profile.context_window), ("num_predict", settings.max_output)] {
        value.into_iter().for_each(|value| body["options"][key] = value.into());
    }
    if let Some(effort) = settings.effort.filter(|_| profile.choice("thinking") != "off") {
        body["think"] = if effort == Effort::None { false.into() } else { profile.level(effort).into() };
    }
    if let Some(schema) = &settings.output_schema {
        body["format"] = schema.clone();
    }
    if !tools.is_empty() {
        body["tools"] = tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
    }
    body["messages"] = messages(profile, request).into();
    profile.add_body(&mut body);
    Ok(Encoded {
        path: "../api/chat".into(),
        body: serde_json::to_vec(&body)?,
        framing: Framing::Lines,
        ..Encoded::default()
    })
}

fn message(role: &str, pieces: impl IntoIterator<Item = Piece>) -> Value {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    pieces.into_iter().for_each(|piece| match piece {
        Piece::Text(text) => texts.push(text),
        Piece::Image { base64, .. } => images.push(base64),
    });
    let mut message = json!({"role": role, "content": texts.join("\n\n")});
    if !images.is_empty() {
        message["images"] = images.into();
    }
    message
}

fn messages(profile: &ModelProfile, request: &Request) -> Vec<Value> {
    let (origin, mut ids) = (profile.origin(), CallIds::new(profile, |id| is_identifier(id, 64)));
    let system = Some(&request.prompt.system).filter(|system| !system.trim().is_empty());
    let mut messages = Vec::from_iter(system.map(|system| json!({"role": "system", "content": system})));
    for item in &request.items {
        match &**item {
            Item::User { content } => {
                let pieces = history::pieces(profile, request, content);
                messages.extend((!pieces.is_empty()).then(|| message("user", pieces)));
            }
            Item::Step { reply, .. } if reply.is_blank() => {}
            Item::Step { reply, results } => {
                let (blocks, own) = blocks::replay(profile, &origin, reply);
                let mut said = json!({"role": "assistant", "content": reply.text});
                if blocks.iter().any(|block| matches!(block, Block::Thought(..))) {
                    said["thinking"] = reply.reasoning.as_str().into();
                }
                let (mut calls, mut answers) = (Vec::new(), Vec::new());
                for (call, result) in reply.calls.iter().zip(results) {
                    let (id, (name, arguments)) = (ids.next(call, own), history::parsed_invocation(call));
                    let (words, images) = history::result(profile, request, result.as_ref());
                    let mut answer = message("tool", [Piece::Text(words)].into_iter().chain(images));
                    (answer["tool_name"], answer["tool_call_id"]) = (name.into(), id.as_str().into());
                    calls.push(json!({"id": id, "function": {"name": name, "arguments": arguments}}));
                    answers.push(answer);
                }
                if !calls.is_empty() {
                    said["tool_calls"] = calls.into();
                }
                messages.push(said);
                messages.append(&mut answers);
            }
        }
    }
    messages
}

pub struct Gatherer(pub Gathered);

impl Decoder for Gatherer {
    fn feed(&mut self, data: &str, deltas: &mut Vec<Delta>) -> Result<bool, ModelError> {
        let event = self.0.event(data)?;
        for (key, kind) in [("thinking", Kind::Thought), ("content", Kind::Text)] {
            let words = string(&event["message"][key]);
            deltas.extend((!words.is_empty()).then(|| self.0.write(kind, words)));
        }
        for call in list(&event["message"]["tool_calls"]) {
            let function = &call["function"];
            let arguments = Some(&function["arguments"])
                .filter(|given| !given.is_null())
                .map(Value::to_string)
                .unwrap_or_default();
            self.0.drafts.push(Draft::call(&call["id"], &function["name"], &arguments, Value::Null));
            deltas.push(Delta::Arguments(arguments));
        }
        if event["done"] == true {
            self.0.stop = Some(if event["done_reason"] == "length" { Stop::Length } else { Stop::End });
            self.0.usage = Some(Usage {
                input: count(&event["prompt_eval_count"]),
                output: count(&event["eval_count"]),
                ..Usage::default()
            });
        }
        Ok(self.0.stop.is_some())
    }

    fn finish(self: Box<Self>) -> Result<(Reply, Option<Usage>), ModelError> {
        self.0.finish()
    }
}
