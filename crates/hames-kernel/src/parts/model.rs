use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use hames_protocol::{Delta, Hash, Item, ModelProfile, Prompt, Reply, RequestSettings, Usage, builder};

use crate::Turn;

/// Turns one request into a stream of neutral events. It makes one attempt: the kernel retries.
pub trait Model: Send + Sync {
    /// What is logged about it.
    fn profile(&self) -> &ModelProfile;

    /// How long to wait for it, and how often to try.
    fn patience(&self) -> Patience;

    /// Whether it takes requests with [`RequestSettings::compact`].
    fn can_compact(&self) -> bool {
        false
    }

    /// Another model to take the next step. The request is then reserved and logged for that one.
    fn choose<'a>(&'a self, _turn: &'a Turn) -> BoxFuture<'a, Option<Arc<dyn Model>>> {
        Box::pin(async { None })
    }

    /// Sends the request. Only a stream that yields [`ModelEvent::Done`] has succeeded.
    fn stream<'a>(&'a self, request: &'a Request) -> BoxStream<'a, Result<ModelEvent, ModelError>>;
}

/// What is sent to a model, all of it derived from the log.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The system prompt and tools.
    pub prompt: Arc<Prompt>,
    /// The conversation. Every call in it has its result.
    pub items: Vec<Arc<Item>>,
    /// The same for all requests that share a prefix: a session's, and its forks'.
    pub cache_key: String,
    /// This request's settings.
    pub settings: RequestSettings,
    /// The bytes of the conversation's pictures. One that is missing here is sent as a note.
    pub images: HashMap<Hash, Arc<[u8]>>,
}

/// Progress of a reply. Keep-alive pings are not events.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "events are passed on at once, never stored")]
#[non_exhaustive]
pub enum ModelEvent {
    /// A piece of it.
    Delta(Delta),
    /// Something that the person should know, such as a tool that the provider cannot take. The
    /// kernel tells each distinct text once.
    Notice(String),
    /// A key that was just fetched. The kernel masks it from now on, and logs nothing of it.
    Secret(String),
    /// All of it. The kernel numbers its calls.
    Done(Reply, Usage),
}

/// Timeouts and retries.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Patience {
    /// The longest wait for a reply's first piece. Reading a long prompt can take a local model minutes.
    pub first_token: Duration,
    /// The longest wait between two pieces.
    pub idle: Duration,
    /// Further attempts after a passing failure.
    pub retries: u32,
    /// The wait before the first of them. It doubles each time.
    pub backoff: Duration,
}

builder! { Patience::new(first_token: Duration, idle: Duration).retries(u32).backoff(Duration) }

/// A failed attempt.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ModelError {
    /// What may help.
    pub kind: ModelErrorKind,
    /// What failed, why, and what to do.
    pub message: String,
    /// The wait that the provider asked for.
    pub retry_after: Option<Duration>,
    /// For an overflow: the window that is really served, in tokens, if the provider says.
    pub window: Option<u64>,
}

impl ModelError {
    /// An error with no requested wait.
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None, window: None }
    }

    /// Sets `retry_after`.
    #[must_use]
    pub fn retry_after(self, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..self }
    }

    /// Sets `window`.
    #[must_use]
    pub fn window(self, window: Option<u64>) -> Self {
        Self { window, ..self }
    }
}

/// Failures, by what may help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// Trying again: a rate limit, an overload, a broken stream.
    Passing,
    /// No connection was made. A wrong address, unless it worked earlier.
    Unreachable,
    /// A shorter conversation.
    Overflow,
    /// Leaving out pictures.
    Image,
    /// Leaving out the reasoning that was replayed, whose signature the provider refuses.
    Signature,
    /// A different request.
    Rejected,
    /// Only a person: a bad key, a spent quota, an unknown model.
    Fatal,
}
