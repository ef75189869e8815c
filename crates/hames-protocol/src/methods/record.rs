//! What a stored session's log shows besides its events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Setup;
use crate::{CallStatus, Effects, Hash, SessionId, builder};

/// Reads a picture of any session, open or not, as base64.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct BlobParams {
    /// The session.
    pub session: SessionId,
    /// As an event names it.
    pub blob: Hash,
}

builder! { BlobParams::new(session: SessionId, blob: Hash) }

/// Gives the body of one of a session's requests, byte for byte.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RequestParams {
    /// The session.
    pub session: SessionId,
    /// Its number, as `request.started` has it.
    pub request: u64,
}

builder! { RequestParams::new(session: SessionId, request: u64) }

/// Checks a session's chain and signatures against this installation's keys, and lists what it did.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditParams {
    /// The session.
    pub session: SessionId,
    /// The configuration to go by.
    #[serde(default)]
    pub setup: Setup,
}

/// What an audit found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditReport {
    /// How far the log can be relied on.
    pub integrity: Integrity,
    /// That in words, with the events that it is about.
    pub finding: String,
    /// Each call that started or was denied, up to the first fault.
    pub calls: Vec<AuditedCall>,
}

/// How far a log can be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Integrity {
    /// Its chain, certificates and signatures hold.
    Verified,
    /// They hold, but its last events are not signed, as while a turn runs.
    Unsigned,
    /// An event was changed, dropped or moved, or its signer is unknown here.
    Broken,
}

/// A call that started or was denied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditedCall {
    /// The event that started or denied it.
    pub seq: u64,
    /// That event's time, in milliseconds since the Unix epoch.
    pub time: u64,
    /// The id of its agent's key, which is also the subject of that agent's tokens.
    pub agent: String,
    /// The tool.
    pub tool: String,
    /// The mode, rule or person that allowed it, or `nobody`.
    pub allowed_by: String,
    /// How it ended, if it has.
    pub status: Option<CallStatus>,
    /// What it was allowed to do.
    pub effects: Effects,
    /// The hosts that it reached through the sandbox's proxy.
    pub network: Vec<String>,
}
