//! The server itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::SessionId;

/// The version of the protocol. Methods, fields and events are added without changing it.
pub const VERSION: u32 = 1;

/// Agrees on a version of the protocol. A client that leaves this out gets version 1.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InitializeParams {
    /// The versions that the client speaks.
    pub versions: Vec<u32>,
}

/// What the server speaks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InitializeResponse {
    /// The highest version that both speak.
    pub version: u32,
    /// The version of hames.
    pub hames: String,
    /// Its methods.
    pub methods: Vec<String>,
}

/// Makes a token for one session, to give to a browser. It cannot be withdrawn, so keep it short-lived.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MintParams {
    /// The session.
    pub session: SessionId,
    /// What it allows.
    pub actions: Vec<Action>,
    /// The origins of the pages that may use it, such as `https://app.example.com`.
    #[serde(default)]
    pub origins: Vec<String>,
    /// For how long: by default 15 minutes, and at most a day.
    pub seconds: Option<u32>,
}

/// What a token may allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Subscribe, read the log and the status, and wait for a turn.
    Watch,
    /// Answer approvals, for once or the session.
    Approve,
    /// Stop the turn.
    Interrupt,
}

/// A token for one session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    /// Used as the server's own is.
    pub token: String,
    /// When it ends, in milliseconds since the Unix epoch.
    pub expires: u64,
}

/// Says how the server stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerStatusParams {}

/// How the server stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerStatus {
    /// Its process.
    pub pid: u32,
    /// Tells builds of hames apart.
    pub build: String,
    /// Its connections, the asking one included.
    pub connections: u32,
    /// The sessions that it has open.
    pub sessions: Vec<SessionId>,
}

/// Has the server close its sessions and exit.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StopParams {
    /// Only if no other client is connected and no session is at work. Otherwise it fails as busy.
    pub if_idle: bool,
}
