//! The wire formats. A codec is two pure halves: a request becomes bytes, and events become a reply.
//!
//! Each item is encoded from itself and those before it alone, so a longer conversation always
//! begins with a shorter one, but for the cache markers.

mod blocks;
mod chat;
#[cfg(test)]
mod conformance;
mod dialect;
mod gemini;
mod history;
mod messages;
mod ollama;
mod responses;
mod schema;
mod search;
mod text_calls;

pub use dialect::Dialect;
use hames_kernel::parts::{ModelError, Request};
use hames_protocol::{Delta, ModelProfile, Reply, Usage};
pub use search::Searching;
use serde::{Deserialize, Serialize};
pub use text_calls::parse as parse_text_calls;

/// A model API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// Chat Completions.
    #[default]
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
    /// Google's Gemini.
    Gemini,
    /// Ollama's own.
    Ollama,
}

/// How a response's body is cut into events.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Framing {
    #[default]
    ServerSent,
    Lines,
    Whole,
}

/// A request, ready to be sent.
#[derive(Default)]
pub struct Encoded {
    /// Below the base URL. It may end in a query.
    pub path: String,
    pub body: Vec<u8>,
    pub framing: Framing,
    /// What the person should know of how it was encoded.
    pub notices: Vec<String>,
}

/// Gathers one reply.
pub trait Decoder: Send {
    /// Takes one event's data, adds its pieces to `deltas`, and says whether it was the last.
    fn feed(&mut self, data: &str, deltas: &mut Vec<Delta>) -> Result<bool, ModelError>;

    /// The reply if it arrived whole, and its usage if that was reported.
    fn finish(self: Box<Self>) -> Result<(Reply, Option<Usage>), ModelError>;
}

impl Api {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Messages => "messages",
            Self::Gemini => "gemini",
            Self::Ollama => "ollama",
        }
    }

    pub(crate) fn encode(self, profile: &ModelProfile, request: &Request) -> serde_json::Result<Encoded> {
        let (tools, mut notices) = schema::adapt_all(request, self == Self::Gemini);
        let mut encoded = match self {
            Self::Chat => chat::encode(profile, request, &tools),
            Self::Responses => responses::encode(profile, request, &tools),
            Self::Messages => messages::encode(profile, request, &tools),
            Self::Gemini => gemini::encode(profile, request, &tools),
            Self::Ollama => ollama::encode(profile, request, &tools),
        }?;
        if request.settings.search {
            // A fallback without search would answer from memory.
            let offered = search::offer(self, &encoded.body)?.filter(|_| profile.flag("web_search", false));
            let none = || {
                <serde_json::Error as serde::ser::Error>::custom(format!(
                    "{} has no web search",
                    profile.name()
                ))
            };
            encoded.body = offered.ok_or_else(none)?;
        }
        notices.extend(history::unreadable_compaction(profile, request));
        Ok(Encoded { notices, ..encoded })
    }

    pub(crate) fn decoder(self, profile: &ModelProfile) -> Box<dyn Decoder> {
        let gathered = || blocks::Gathered::new(profile);
        match self {
            Self::Chat => Box::new(chat::Gatherer::new(profile.origin())),
            Self::Responses => Box::new(responses::Gatherer::new(gathered())),
            Self::Messages => Box::new(messages::Gatherer::new(gathered())),
            Self::Gemini => Box::new(gemini::Gatherer(gathered())),
            Self::Ollama => Box::new(ollama::Gatherer(gathered())),
        }
    }
}
