//! The client's side of the method table, whatever carries it.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::methods::Ask;
use crate::{Event, SessionId};

/// The parameters of one method, which also name it and its response.
pub trait Method: Serialize + DeserializeOwned + Send {
    /// Such as `turn/start`.
    const NAME: &'static str;
    /// What it returns.
    type Response: Serialize + DeserializeOwned;
}

/// The JSON-RPC error codes that hames uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorCode {
    /// The message is not JSON, or is nested too deeply.
    Unreadable = -32700,
    /// It is not a JSON-RPC message, or is too large.
    Malformed = -32600,
    /// There is no such method.
    UnknownMethod = -32601,
    /// The parameters or the configuration are wrong.
    Invalid = -32602,
    /// Something failed that the caller did not cause.
    Failed = -32603,
    /// There is no such session or call.
    NotFound = -32001,
    /// Another writer has the session, or a turn is already running.
    Busy = -32002,
    /// The token does not allow this.
    Forbidden = -32003,
    /// The connection was lost, so whether the method was carried out is unknown.
    Lost = -32004,
}

/// A method's failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct RpcError {
    /// An [`ErrorCode`].
    pub code: i32,
    /// What failed, why, and what to do.
    pub message: String,
}

impl RpcError {
    /// An error with this code.
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { code: code as i32, message: message.to_string() }
    }

    /// Whether it has this code.
    pub fn is(&self, code: ErrorCode) -> bool {
        self.code == code as i32
    }
}

/// A piece of a reply that is still arriving. Deltas are never logged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", content = "text", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delta {
    /// More words.
    Text(String),
    /// More reasoning.
    Reasoning(String),
    /// More of a call's arguments.
    Arguments(String),
}

impl Delta {
    /// How many bytes it adds to the reply.
    pub fn size(&self) -> usize {
        let (Self::Text(text) | Self::Reasoning(text) | Self::Arguments(text)) = self;
        text.len()
    }
}

/// What a client is sent unasked.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "method", content = "params")]
#[non_exhaustive]
pub enum Notification {
    /// The log's next event. None is skipped or repeated.
    #[serde(rename = "session/event")]
    Event {
        /// Its session.
        session: SessionId,
        /// The event.
        event: Arc<Event>,
    },
    /// A piece of the reply. A slow subscriber may miss some.
    #[serde(rename = "session/delta")]
    Delta {
        /// Its session.
        session: SessionId,
        /// The piece.
        delta: Delta,
    },
    /// The session was closed, and nothing more follows.
    #[serde(rename = "session/closed")]
    Closed {
        /// The session.
        session: SessionId,
    },
    /// The server no longer needs the answer to a request, as when someone else gave it or the turn was interrupted.
    /// A host tool should stop and answer: without an answer within 5 s, its outcome is unknown.
    #[serde(rename = "request/cancelled")]
    Cancelled {
        /// The request.
        id: u64,
    },
    /// A request, which `request/answer` answers. On the wire it is a JSON-RPC request.
    #[serde(skip)]
    Request {
        /// Its id.
        id: u64,
        /// What is asked.
        ask: Box<Ask>,
    },
}

/// A connection to hames.
#[async_trait]
pub trait Client: Send + Sync {
    /// Calls a method by name. [`call`](#method.call) is the typed form.
    async fn request(&self, method: &str, params: &RawValue) -> Result<Box<RawValue>, RpcError>;

    /// The next notification; `None` once the connection has ended. Dropping the future loses none.
    async fn notification(&self) -> Option<Notification>;
}

impl dyn Client + '_ {
    /// Calls the method that `params` belong to.
    pub async fn call<M: Method>(&self, params: M) -> Result<M::Response, RpcError> {
        let params = to_raw_value(&params).map_err(|error| RpcError::new(ErrorCode::Invalid, error))?;
        let response = self.request(M::NAME, &params).await?;
        serde_json::from_str(response.get()).map_err(|error| RpcError::new(ErrorCode::Failed, error))
    }
}
