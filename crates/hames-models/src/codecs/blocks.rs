//! Replies that are a sequence of blocks, whose order and signatures must survive.
//!
//! The raw form keeps each block's kind, its length and the provider's own fields. The words are
//! stored once, in the reply, and cut up again when it is replayed.

use hames_kernel::parts::{ModelError, ModelErrorKind};
use hames_protocol::{Call, Delta, ModelProfile, Raw, Reply, Stop, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::dialect::Dialect;
use crate::failure;

const MAX_BLOCKS: usize = 4_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Text,
    Thought,
    Call,
    /// Means something to its provider alone.
    Opaque,
}

impl Kind {
    pub fn delta(self, words: &str) -> Delta {
        if self == Self::Thought { Delta::Reasoning(words.into()) } else { Delta::Text(words.into()) }
    }
}

/// A block as it arrives.
pub struct Draft {
    pub kind: Kind,
    /// Its words, or a call's arguments.
    pub text: String,
    pub call: Call,
    /// What the provider needs back with it.
    pub kept: Value,
}

impl Draft {
    pub fn new(kind: Kind, text: &str, kept: Value) -> Self {
        Self { kind, text: text.into(), call: Call::default(), kept }
    }

    pub fn call(id: &Value, name: &Value, arguments: &str, kept: Value) -> Self {
        let call = Call { provider_id: string(id).into(), name: string(name).into(), ..Call::default() };
        Self { call, ..Self::new(Kind::Call, arguments, kept) }
    }
}

/// A reply as it arrives.
pub struct Gathered {
    origin: String,
    pub drafts: Vec<Draft>,
    /// Set once the provider has said why it ended.
    pub stop: Option<Stop>,
    pub usage: Option<Usage>,
}

impl Gathered {
    pub fn new(profile: &ModelProfile) -> Self {
        Self { origin: profile.origin(), drafts: Vec::new(), stop: None, usage: None }
    }

    /// Parses an event, unless it is empty. One that reports an error is that error.
    pub fn event(&self, data: &str) -> Result<Value, ModelError> {
        if self.drafts.len() > MAX_BLOCKS {
            return Err(ModelError::new(
                ModelErrorKind::Fatal,
                format!("the reply ran past {MAX_BLOCKS} blocks"),
            ));
        }
        if matches!(data.trim(), "" | "[DONE]") {
            return Ok(Value::Null);
        }
        let event: Value = serde_json::from_str(data)
            .map_err(|error| broken(format!("the reply held an event that is not JSON ({error})")))?;
        let bare = Some(&event).filter(|event| event["type"] == "error");
        let error = [&event["error"], &event["response"]["error"]]
            .into_iter()
            .chain(bare)
            .find(|error| !error.is_null());
        let error = error.map(failure::from_stream);
        error.map_or(Ok(event), Err)
    }

    /// Adds words to the last block if it is an unsigned one of this kind, and otherwise begins one.
    pub fn write(&mut self, kind: Kind, words: &str) -> Delta {
        match self.drafts.last_mut().filter(|last| last.kind == kind && last.kept.is_null()) {
            Some(last) => last.text.push_str(words),
            None if words.is_empty() => {}
            None => self.drafts.push(Draft::new(kind, words, Value::Null)),
        }
        kind.delta(words)
    }

    pub fn finish(mut self) -> Result<(Reply, Option<Usage>), ModelError> {
        let stop = self.stop.ok_or_else(|| broken("the reply ended before it was complete"))?;
        if let (Stop::Length | Stop::Refusal, Some(last)) = (stop, self.drafts.last_mut()) {
            // Even if its arguments parse: some servers close the JSON of a call that they cut.
            last.call.cut = true;
        }
        let mut reply = Reply { stop, ..Reply::default() };
        let mut layout = Vec::new();
        for Draft { kind, text, call, kept } in self.drafts {
            layout.push((kind, text.len(), kept));
            match kind {
                Kind::Text => reply.text.push_str(&text),
                Kind::Thought => reply.reasoning.push_str(&text),
                Kind::Call if text.is_empty() && !call.cut => {
                    reply.calls.push(Call { arguments: "{}".into(), ..call })
                }
                Kind::Call => reply.calls.push(Call { arguments: text, ..call }),
                Kind::Opaque => {}
            }
        }
        if layout.iter().any(|(kind, _, kept)| *kind != Kind::Text || !kept.is_null()) {
            reply.raw = Some(Raw { origin: self.origin, value: json!(layout) });
        }
        Ok((reply, self.usage))
    }
}

/// A block of a past reply, with what its provider needs back; null for any other provider.
pub enum Block<'a> {
    Text(&'a str, Value),
    Thought(&'a str, Value),
    Call(&'a Call, Value),
    Opaque(Value),
}

/// A past reply's blocks, and whether they are this provider's own.
pub fn replay<'a>(profile: &ModelProfile, origin: &str, reply: &'a Reply) -> (Vec<Block<'a>>, bool) {
    if let Some(mut blocks) = own_blocks(origin, reply) {
        if !profile.flag("replay_reasoning", true) {
            blocks.retain(|block| !matches!(block, Block::Thought(..)));
        }
        return (blocks, true);
    }
    let calls = reply.calls.iter().map(|call| Block::Call(call, Value::Null));
    ([Block::Text(&reply.text, Value::Null)].into_iter().chain(calls).collect(), false)
}

/// None also if the reply was edited after it arrived, as its signatures would no longer hold.
fn own_blocks<'a>(origin: &str, reply: &'a Reply) -> Option<Vec<Block<'a>>> {
    let raw = reply.raw.as_ref().filter(|raw| raw.origin == origin)?;
    let (mut text, mut reasoning, mut calls) = (&*reply.text, &*reply.reasoning, reply.calls.iter());
    let take = |rest: &mut &'a str, length| {
        let (taken, after) = rest.split_at_checked(length)?;
        *rest = after;
        Some(taken)
    };
    let mut blocks = Vec::new();
    for (kind, length, kept) in Vec::<(Kind, usize, Value)>::deserialize(&raw.value).ok()? {
        blocks.push(match kind {
            Kind::Text => Block::Text(take(&mut text, length)?, kept),
            Kind::Thought => Block::Thought(take(&mut reasoning, length)?, kept),
            Kind::Call => Block::Call(calls.next()?, kept),
            Kind::Opaque => Block::Opaque(kept),
        });
    }
    (text.is_empty() && reasoning.is_empty() && calls.next().is_none()).then_some(blocks)
}

pub fn broken(message: impl Into<String>) -> ModelError {
    ModelError::new(ModelErrorKind::Passing, message)
}

pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Cached tokens are normally part of the prompt's count. If there are more of them, they cannot be.
pub fn uncached(prompt: u64, cached: u64) -> u64 {
    prompt.checked_sub(cached).unwrap_or(prompt)
}

/// What a gateway's usage report says that it charged. With the user's own key upstream, that is billed apart.
pub fn billed_nanos(report: &Value) -> u64 {
    let upstream =
        report["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| report["is_byok"] == true);
    ((report["cost"].as_f64().unwrap_or(0.0) + upstream.unwrap_or(0.0)) * 1e9).round() as u64
}
