//! The Chat Completions API from the server's side, as strict as the strictest provider.

use std::collections::{HashSet, VecDeque};

use serde_json::{Value, json};

use crate::Received;

/// A reply's events. The last two end it.
pub fn events(
    number: usize,
    text: &str,
    calls: &[(String, String)],
    cut_by_limit: bool,
    (input, output): (u64, u64),
) -> Vec<String> {
    let chunk = |delta: Value| json!({"choices": [{"index": 0, "delta": delta}]});
    let mut chunks = vec![chunk(json!({"role": "assistant", "content": text}))];
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let (first, second) = arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2));
        chunks.push(chunk(json!({"tool_calls": [{"index": index, "id": format!("call_{number}_{index}"), "function": {"name": name, "arguments": first}}]})));
        chunks.push(chunk(json!({"tool_calls": [{"index": index, "function": {"arguments": second}}]})));
    }
    let reason = if cut_by_limit {
        "length"
    } else if calls.is_empty() {
        "stop"
    } else {
        "tool_calls"
    };
    chunks.push(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": {"prompt_tokens": input, "completion_tokens": output}}));
    chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).chain(["data: [DONE]\n\n".into()]).collect()
}

/// Why a provider would refuse this request.
pub fn validate(request: &Received) -> Result<(), String> {
    let (mut open, mut used) = (VecDeque::new(), HashSet::new());
    for (at, message) in request.messages().iter().enumerate() {
        let calls = message["tool_calls"].as_array().map_or(&[][..], Vec::as_slice);
        if calls.is_empty()
            && message["content"]
                .as_str()
                .map_or(!message["content"].is_array(), |text| text.trim().is_empty())
        {
            return Err(format!("message {at} is blank"));
        }
        if message["role"] == "tool" {
            if open.pop_front() != Some(&message["tool_call_id"]) {
                return Err(format!("message {at} is a result without its call"));
            }
        } else if !open.is_empty() {
            return Err(format!("message {at} stands between a call and its result"));
        }
        for call in calls {
            let arguments = call["function"]["arguments"]
                .as_str()
                .and_then(|text| serde_json::from_str::<Value>(text).ok());
            if !arguments.is_some_and(|arguments| arguments.is_object())
                || !used.insert(call["id"].to_string())
            {
                return Err(format!("message {at} has a call with broken arguments or a used id"));
            }
            open.push_back(&call["id"]);
        }
    }
    if open.is_empty() && !request.messages().is_empty() {
        Ok(())
    } else {
        Err("it is empty, or ends with an open call".into())
    }
}
