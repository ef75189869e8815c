//! Gathers a reply from its chunks.

use hames_kernel::parts::{ModelError, ModelErrorKind};
use hames_protocol::{Call, Delta, Raw, Reply, Stop, Usage};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Extras;
use crate::codecs::Decoder;
use crate::codecs::blocks::{billed_nanos, broken, uncached};
use crate::failure;

const MAX_CALLS: usize = 1_000;

#[derive(Default)]
pub struct Gatherer {
    origin: String,
    reply: Reply,
    /// The `index` that each call came with.
    indexes: Vec<Option<u64>>,
    /// The name of a finished call, if the last piece only said it again.
    repeated_name: String,
    extras: Extras,
    usage: Option<Usage>,
    finished: bool,
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn is_whole(arguments: &str) -> bool {
    arguments.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(arguments).is_ok()
}

impl Gatherer {
    pub fn new(origin: String) -> Self {
        Self { origin, ..Self::default() }
    }

    fn take_delta(&mut self, delta: &Value, deltas: &mut Vec<Delta>) {
        // Some servers send the same reasoning under both names.
        if let Some((field, piece)) = ["reasoning_content", "reasoning"]
            .into_iter()
            .find_map(|field| Some((field, text(&delta[field])?)))
        {
            self.extras.reasoning_field.get_or_insert_with(|| field.into());
            self.reply.reasoning.push_str(piece);
            deltas.push(Delta::Reasoning(piece.into()));
        }
        for detail in delta["reasoning_details"].as_array().into_iter().flatten() {
            self.take_detail(detail);
            deltas.push(Delta::Reasoning(String::new()));
        }
        // Mistral's reasoning models send a list of parts.
        for part in delta["content"]
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(|part| part["thinking"].as_array())
            .flatten()
        {
            self.reply.reasoning.extend(text(&part["text"]));
            deltas.extend(text(&part["text"]).map(|piece| Delta::Reasoning(piece.into())));
        }
        let parts = delta["content"].as_array().into_iter().flatten().map(|part| &part["text"]);
        for piece in [&delta["content"], &delta["refusal"]].into_iter().chain(parts).filter_map(text) {
            self.reply.text.push_str(piece);
            deltas.push(Delta::Text(piece.into()));
        }
        if text(&delta["refusal"]).is_some() {
            self.reply.stop = Stop::Refusal;
        }
        for piece in delta["tool_calls"].as_array().into_iter().flatten() {
            deltas.extend(self.take_call(piece).map(Delta::Arguments));
        }
    }

    /// Joins the pieces of one reasoning block, whose signature covers its whole text.
    fn take_detail(&mut self, detail: &Value) {
        let continued = self.extras.reasoning_details.last_mut().filter(|last| {
            last["type"] == detail["type"]
                && last["index"] == detail["index"]
                && detail["type"] != "reasoning.encrypted"
        });
        let (Some(Value::Object(block)), Some(fields)) = (continued, detail.as_object()) else {
            return self.extras.reasoning_details.push(detail.clone());
        };
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null() && *value != "") {
            match (block.get_mut(key), value) {
                (Some(Value::String(so_far)), Value::String(more)) if key == "text" || key == "summary" => {
                    so_far.push_str(more)
                }
                _ => drop(block.insert(key.clone(), value.clone())),
            }
        }
    }

    /// Adds a piece to the call that it belongs to, and returns its share of the arguments.
    fn take_call(&mut self, piece: &Value) -> Option<String> {
        let (index, id, name) =
            (piece["index"].as_u64(), text(&piece["id"]), text(&piece["function"]["name"]));
        let arguments = match &piece["function"]["arguments"] {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            object => object.to_string(),
        };
        let extra = Some(&piece["extra_content"]).filter(|extra| !extra.is_null());
        if id.is_none() && name.is_none() && arguments.is_empty() && extra.is_none() {
            return None;
        }
        let at = self.owner(index, id, name, &arguments).unwrap_or_else(|| {
            self.indexes.push(index);
            // Its name may have looked like a repetition of the last call's.
            let name = if name.is_none() { std::mem::take(&mut self.repeated_name) } else { String::new() };
            self.reply.calls.push(Call { name, ..Call::default() });
            self.indexes.len() - 1
        });
        let call = &mut self.reply.calls[at];
        self.repeated_name =
            name.filter(|name| *name == call.name && is_whole(&call.arguments)).unwrap_or_default().into();
        if call.provider_id.is_empty() {
            call.provider_id = id.unwrap_or_default().into();
        }
        if let Some(name) = name.filter(|name| *name != call.name) {
            call.name.push_str(name);
        }
        call.arguments.push_str(&arguments);
        self.extras.call_extras.extend(extra.map(|extra| (at.to_string(), extra.clone())));
        Some(arguments)
    }

    /// The call that a piece continues. Servers leave out or reuse both `index` and `id`, so
    /// neither is trusted alone.
    fn owner(
        &self,
        index: Option<u64>,
        id: Option<&str>,
        name: Option<&str>,
        arguments: &str,
    ) -> Option<usize> {
        let calls = &self.reply.calls;
        let candidates = || {
            (0..calls.len())
                .rev()
                .filter(|&at| index.is_none() || self.indexes[at].is_none_or(|own| Some(own) == index))
        };
        let same_id = candidates().find(|&at| id == Some(&calls[at].provider_id));
        let at = same_id.or_else(|| candidates().next())?;
        let call = &calls[at];
        let other_id = id.is_some() && same_id.is_none() && !call.provider_id.is_empty();
        let opens_arguments = arguments.trim_start().starts_with('{');
        let begins_another = match name.filter(|_| !call.name.is_empty()) {
            Some(_) if other_id => true,
            // Some servers repeat the name with every piece, the last included.
            Some(name) => (name != call.name || opens_arguments) && is_whole(&call.arguments),
            None => opens_arguments && is_whole(&call.arguments),
        };
        (!begins_another).then_some(at)
    }
}

impl Decoder for Gatherer {
    fn feed(&mut self, data: &str, deltas: &mut Vec<Delta>) -> Result<bool, ModelError> {
        match data.trim() {
            "" => return Ok(false),
            "[DONE]" => return Ok(true),
            _ => {}
        }
        let chunk: Value = serde_json::from_str(data)
            .map_err(|error| broken(format!("the reply held an event that is not JSON ({error})")))?;
        let choice = &chunk["choices"][0];
        if let Some(error) = [&chunk["error"], &choice["error"]].into_iter().find(|error| !error.is_null()) {
            return Err(failure::from_stream(error));
        }
        // Where usage comes more than once it is cumulative, so the last report is the whole.
        self.usage = [&chunk["usage"], &choice["usage"], &chunk["x_groq"]["usage"]]
            .into_iter()
            .find_map(usage)
            .or(self.usage);
        self.take_delta(&choice["delta"], deltas);
        if self.reply.calls.len() > MAX_CALLS {
            return Err(ModelError::new(
                ModelErrorKind::Fatal,
                format!("the reply ran past {MAX_CALLS} calls"),
            ));
        }
        match text(&choice["finish_reason"]) {
            None => return Ok(false),
            Some("length" | "max_tokens" | "model_length") => self.reply.stop = Stop::Length,
            Some("content_filter") => self.reply.stop = Stop::Refusal,
            Some(reason @ ("error" | "abort" | "insufficient_system_resource" | "network_error")) => {
                return Err(broken(format!("the provider ended its reply early ({reason})")));
            }
            Some(_) => {}
        }
        self.finished = true;
        Ok(false)
    }

    fn finish(self: Box<Self>) -> Result<(Reply, Option<Usage>), ModelError> {
        let Self { origin, mut reply, extras, usage, finished, .. } = *self;
        if !finished {
            return Err(broken("the reply ended before it was complete"));
        }
        if reply.stop != Stop::End {
            // Even if its arguments parse: some servers close the JSON of a call that they cut.
            reply.calls.last_mut().into_iter().for_each(|call| call.cut = true);
        }
        if !reply.calls.is_empty() || extras != Extras::default() {
            reply.raw = Some(Raw { origin, value: serde_json::to_value(extras).unwrap_or_default() });
        }
        Ok((reply, usage))
    }
}

fn usage(report: &Value) -> Option<Usage> {
    let count = |pointer: &str| report.pointer(pointer).and_then(Value::as_u64);
    let (prompt, output) =
        (count("/prompt_tokens").filter(|tokens| *tokens > 0)?, count("/completion_tokens").unwrap_or(0));
    let cache_read = ["/prompt_tokens_details/cached_tokens", "/prompt_cache_hit_tokens", "/cached_tokens"]
        .into_iter()
        .find_map(count)
        .unwrap_or(0);
    let cache_write = count("/prompt_tokens_details/cache_write_tokens").unwrap_or(0);
    let reasoning = count("/completion_tokens_details/reasoning_tokens").unwrap_or(0);
    let input = uncached(prompt, cache_read.saturating_add(cache_write));
    // Some providers count reasoning apart from the completion, which shows in their total.
    let apart = reasoning > 0
        && count("/total_tokens") == prompt.checked_add(output).and_then(|sum| sum.checked_add(reasoning));
    Some(Usage {
        input,
        cache_read,
        cache_write,
        output: if apart { output + reasoning } else { output },
        reasoning,
        billed_nanos: billed_nanos(report),
        ..Usage::default()
    })
}
