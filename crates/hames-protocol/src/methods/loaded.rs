//! What a session has taken from the user's and the project's files, and what waits for their trust.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Setup;
use crate::{Hash, SessionId, builder};

/// Lists an open session's instructions, skills, hooks, servers and the like.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LoadedParams {
    /// The session.
    pub session: SessionId,
}

builder! { LoadedParams::new(session: SessionId) }

/// One thing that was loaded or skipped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loaded {
    /// Such as `instructions`, `skill`, `hook` or `mcp`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Where it is from.
    pub origin: String,
    /// How it stands, such as `12 tools` or `when src/** is touched`. If it is skipped: why, and what to do.
    pub note: String,
    /// It is not in use.
    pub skipped: bool,
}

/// Lists what the project asks for and is not trusted with.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UntrustedParams {
    /// The configuration to go by.
    pub setup: Setup,
}

/// Something of a project's that takes effect only once a person has read and trusted it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Untrusted {
    /// Of its content, so a change needs trust again.
    pub hash: Hash,
    /// Where it is from.
    pub origin: String,
    /// What trusting it allows, such as running outside the sandbox.
    pub allows: String,
    /// Its content.
    pub text: String,
    /// The project does not ask for it, so an interface need not ask by itself.
    pub optional: bool,
}

/// Trusts some of `trust/list`, for sessions that are opened from now on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TrustParams {
    /// What the person has read.
    pub hashes: Vec<Hash>,
    /// Names the project.
    #[serde(default)]
    pub setup: Setup,
}
