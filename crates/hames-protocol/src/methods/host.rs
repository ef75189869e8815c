//! What the server asks of its clients.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Approval, InputContent};
use crate::{CallId, RpcError, SessionId, builder};

/// A request from the server to a client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "method", content = "params")]
#[non_exhaustive]
pub enum Ask {
    /// Run a host tool. The result is a [`ToolResult`]; an error's message goes to the model.
    #[serde(rename = "tool/call")]
    Tool(ToolCall),
    /// Ask a person. The result is a [`Verdict`](super::Verdict); after an error, the call goes on waiting.
    #[serde(rename = "approval/request")]
    Approval(Approval),
    /// The result is the editor's text of a file, or null to use what is on disk.
    #[serde(rename = "file/read")]
    ReadFile(FileText),
    /// A file tool has saved this text, which the editor should now show. The result is null.
    #[serde(rename = "file/write")]
    WriteFile(FileText),
}

/// A call of a host tool. It is logged as started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolCall {
    /// The session.
    pub session: SessionId,
    /// Its number there.
    pub call: CallId,
    /// Names this call among all others, also after a restart: an idempotency key for what the tool does.
    pub key: String,
    /// Counts the session's writers. Once you have seen a higher one for this session, refuse the call: its sender was replaced.
    #[serde(default)]
    pub epoch: u64,
    /// The tool.
    pub tool: String,
    /// Its arguments, which fit its schema.
    pub arguments: Value,
    /// The session's labels.
    pub labels: BTreeMap<String, String>,
}

builder! {
    ToolCall::new(session: SessionId, call: CallId, tool: String, arguments: Value)
        .key(String).epoch(u64).labels(BTreeMap<String, String>)
}

/// What a host tool returned.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolResult {
    /// Text and pictures.
    pub content: Vec<InputContent>,
}

/// A file, in a session that was opened with `buffers`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FileText {
    /// The session.
    pub session: SessionId,
    /// The file.
    pub path: PathBuf,
    /// What it holds on disk.
    pub text: String,
}

builder! { FileText::new(session: SessionId, path: PathBuf, text: String) }

/// Offers this connection for calls of these host tools, beside those that it offered before.
/// Of several connections, one that is subscribed to the session is preferred.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RegisterParams {
    /// As in the sessions' setup.
    #[serde(default)]
    pub host: String,
    /// The tools.
    pub names: Vec<String>,
}

builder! { RegisterParams::new(names: Vec<String>).host(String) }

/// Answers a request that this connection was sent. A JSON-RPC response to it means the same.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ReplyParams {
    /// The request's id.
    pub id: u64,
    /// Its result.
    #[serde(default)]
    pub result: Value,
    /// Or its failure.
    pub error: Option<RpcError>,
}

builder! { ReplyParams::new(id: u64).result(Value).error(Option<RpcError>) }
