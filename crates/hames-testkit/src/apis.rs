//! The model APIs from the server's side, each as strict as its strictest provider.

use std::collections::{HashSet, VecDeque};

use serde_json::{Value, json};

use crate::Answer;

/// A model API. On all but Chat Completions, a scripted reply begins with reasoning, which is signed where that exists.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Wire {
    Chat,
    Responses,
    Messages,
    Gemini,
    Ollama,
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn conversation(body: &Value) -> &[Value] {
    ["messages", "input", "contents"].iter().find_map(|key| body.get(key)).map_or(&[], list)
}

impl Wire {
    /// The API that a request's target belongs to.
    pub fn of(target: &str) -> Self {
        let marks = [
            ("/responses", Self::Responses),
            ("/messages", Self::Messages),
            ("RawPredict", Self::Messages),
            ("GenerateContent", Self::Gemini),
            ("/api/", Self::Ollama),
        ];
        marks.into_iter().find(|(mark, _)| target.contains(mark)).map_or(Self::Chat, |(_, wire)| wire)
    }

    /// The events of the reply to request `number`. Without the last two, it is incomplete.
    pub fn events(self, number: usize, answer: &Answer) -> Vec<String> {
        let (text, calls, cut, (input, output)) = match answer {
            Answer::Reply { text, calls, cut_by_limit, tokens } => (text, calls, *cut_by_limit, *tokens),
            Answer::Raw(body) => return vec![body.clone()],
            _ => return Vec::new(),
        };
        let calls = calls
            .iter()
            .enumerate()
            .map(|(at, (name, arguments))| (at, format!("call_{number}_{at}"), name, arguments));
        let stop = |limit, called, ended| {
            if cut {
                limit
            } else if calls.len() > 0 {
                called
            } else {
                ended
            }
        };
        let parsed = |arguments: &str| serde_json::from_str::<Value>(arguments).unwrap_or_default();
        let (signature, mut events) = (format!("c2lnbmVk{number:04}"), Vec::new());
        match self {
            Self::Chat => {
                let chunk = |delta: Value| json!({"choices": [{"index": 0, "delta": delta}]});
                events.push(chunk(json!({"role": "assistant", "content": text})));
                for (index, id, name, arguments) in calls.clone() {
                    let [first, second] = halves(arguments);
                    events.push(chunk(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": first}}]})));
                    events.push(chunk(
                        json!({"tool_calls": [{"index": index, "function": {"arguments": second}}]}),
                    ));
                }
                let choice =
                    json!({"index": 0, "delta": {}, "finish_reason": stop("length", "tool_calls", "stop")});
                events.extend([json!({"choices": [choice], "usage": {"prompt_tokens": input, "completion_tokens": output}}), Value::Null]);
            }
            Self::Responses => {
                let summary = json!([{"type": "summary_text", "text": "hm"}]);
                let mut items = vec![
                    json!({"type": "reasoning", "id": format!("rs_{number}"), "summary": summary, "encrypted_content": signature}),
                ];
                if !text.is_empty() {
                    events.push(json!({"type": "response.output_text.delta", "delta": text}));
                    let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
                    items.push(json!({"type": "message", "id": format!("msg_{number}"), "role": "assistant", "status": "completed", "phase": "commentary", "content": content}));
                }
                for (_, id, name, arguments) in calls.clone() {
                    items.push(json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": arguments, "status": "completed"}));
                }
                events.extend(
                    items.iter().map(|item| json!({"type": "response.output_item.done", "item": item})),
                );
                let response =
                    json!({"output": items, "usage": {"input_tokens": input, "output_tokens": output}});
                events.extend([json!({"type": stop("response.incomplete", "response.completed", "response.completed"), "response": response}), Value::Null]);
            }
            Self::Messages => {
                let thought = [
                    json!({"type": "thinking_delta", "thinking": "hm"}),
                    json!({"type": "signature_delta", "signature": signature}),
                ];
                let words = halves(text).map(|text| json!({"type": "text_delta", "text": text}));
                let blocks = [
                    (json!({"type": "thinking", "thinking": ""}), thought),
                    (json!({"type": "text", "text": ""}), words),
                ];
                let uses = calls.clone().map(|(_, id, name, arguments)| {
                    let pieces = halves(arguments)
                        .map(|piece| json!({"type": "input_json_delta", "partial_json": piece}));
                    (json!({"type": "tool_use", "id": id, "name": name, "input": {}}), pieces)
                });
                events.push(json!({"type": "message_start", "message": {"usage": {"input_tokens": input, "output_tokens": 1}}}));
                for (index, (block, deltas)) in blocks.into_iter().chain(uses).enumerate() {
                    events
                        .push(json!({"type": "content_block_start", "index": index, "content_block": block}));
                    events.extend(
                        deltas.map(
                            |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
                        ),
                    );
                    events.push(json!({"type": "content_block_stop", "index": index}));
                }
                events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop("max_tokens", "tool_use", "end_turn")}, "usage": {"output_tokens": output}}));
                events.push(json!({"type": "message_stop"}));
            }
            Self::Gemini => {
                let mut parts = vec![json!({"text": "hm", "thought": true})];
                parts.extend(halves(text).map(|text| json!({"text": text})));
                parts.extend(calls.clone().map(|(_, _, name, arguments)| json!({"functionCall": {"name": name, "args": parsed(arguments)}})));
                // On the first call, or else on an empty text.
                parts.extend((calls.len() == 0).then(|| json!({"text": ""})));
                parts[3]["thoughtSignature"] = signature.into();
                events.extend(
                    parts
                        .iter()
                        .map(|part| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]})),
                );
                events.push(json!({"candidates": [{"finishReason": stop("MAX_TOKENS", "STOP", "STOP")}]}));
                events.push(
                    json!({"usageMetadata": {"promptTokenCount": input, "candidatesTokenCount": output}}),
                );
            }
            Self::Ollama => {
                let calls = calls.clone().map(|(_, id, name, arguments)| json!({"id": id, "function": {"name": name, "arguments": parsed(arguments)}}));
                let messages = [
                    json!({"thinking": "hm"}),
                    json!({"content": text}),
                    json!({"tool_calls": calls.collect::<Value>()}),
                ];
                events.extend(messages.map(|message| json!({"message": message, "done": false})));
                events.push(json!({"done": true, "done_reason": stop("length", "stop", "stop"), "prompt_eval_count": input, "eval_count": output}));
                return events.iter().map(|event| format!("{event}\n")).chain([String::new()]).collect();
            }
        }
        events
            .iter()
            .map(
                |event| {
                    if event.is_null() { "data: [DONE]\n\n".into() } else { format!("data: {event}\n\n") }
                },
            )
            .collect()
    }
}

/// A piece of a conversation, in whatever API.
enum Piece<'a> {
    Words(&'a Value),
    /// Its id or name, and its arguments.
    Call(&'a Value, Value),
    Result(&'a Value),
}

fn pieces(wire: Wire, message: &Value) -> Vec<Piece<'_>> {
    let object = |arguments: &Value| {
        arguments.as_str().map_or(arguments.clone(), |text| serde_json::from_str(text).unwrap_or_default())
    };
    let blocks = message.get("parts").or(message.get("content")).and_then(Value::as_array);
    let blocks = blocks.map_or(std::slice::from_ref(message), Vec::as_slice);
    let mut pieces = Vec::from_iter(blocks.is_empty().then_some(Piece::Words(&Value::Null)));
    for block in blocks {
        let calls = list(&block["tool_calls"]);
        pieces.extend(match block["type"].as_str().or(block["role"].as_str()).unwrap_or_default() {
            "tool_use" => Some(Piece::Call(&block["id"], block["input"].clone())),
            "function_call" => Some(Piece::Call(&block["call_id"], object(&block["arguments"]))),
            "tool_result" => Some(Piece::Result(&block["tool_use_id"])),
            "function_call_output" => Some(Piece::Result(&block["call_id"])),
            "tool" => Some(Piece::Result(&block["tool_call_id"])),
            "system" | "user" | "assistant" | "message" if calls.is_empty() => {
                Some(Piece::Words(&block["content"]))
            }
            _ if wire == Wire::Gemini && block["functionCall"].is_object() => {
                Some(Piece::Call(&block["functionCall"]["name"], block["functionCall"]["args"].clone()))
            }
            _ if wire == Wire::Gemini && block["functionResponse"].is_object() => {
                Some(Piece::Result(&block["functionResponse"]["name"]))
            }
            _ => block.get("text").filter(|_| block["thoughtSignature"].is_null()).map(Piece::Words),
        });
        pieces.extend(
            calls.iter().map(|call| Piece::Call(&call["id"], object(&call["function"]["arguments"]))),
        );
    }
    pieces
}

/// Why a provider would refuse this request's body.
pub fn validate(wire: Wire, body: &Value) -> Result<(), String> {
    let (mut open, mut used) = (VecDeque::new(), HashSet::new());
    for (at, message) in conversation(body).iter().enumerate() {
        let first_call = list(&message["parts"]).iter().find(|part| part["functionCall"].is_object());
        if first_call.is_some_and(|call| call["thoughtSignature"].is_null()) {
            return Err(format!("message {at} has a first call without a signature"));
        }
        for piece in pieces(wire, message) {
            let fault = match piece {
                Piece::Words(words) if words.as_str().is_none_or(|words| words.trim().is_empty()) => {
                    Some("is blank")
                }
                Piece::Words(_) => (!open.is_empty()).then_some("stands between a call and its result"),
                Piece::Result(id) => (open.pop_front() != Some(id)).then_some("is a result without its call"),
                Piece::Call(id, arguments) => {
                    open.push_back(id);
                    let is_new = wire == Wire::Gemini || used.insert(id.to_string());
                    let is_legal = id.as_str().is_some_and(|id| (1..=64).contains(&id.len()));
                    (!arguments.is_object() || !is_new || !is_legal)
                        .then_some("has a call with broken arguments or a bad id")
                }
            };
            if let Some(fault) = fault {
                return Err(format!("message {at} {fault}"));
            }
        }
    }
    if open.is_empty() && !conversation(body).is_empty() {
        Ok(())
    } else {
        Err("it is empty, or ends with an open call".into())
    }
}
