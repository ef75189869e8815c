//! A session's files and jobs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Setup;
use crate::{SessionId, builder};

/// The agent's changes to files, as a unified diff.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DiffParams {
    /// The session.
    pub session: SessionId,
    /// Only this turn; by default, all that are not undone.
    pub turn: Option<u64>,
    /// Used if the session is not open.
    #[serde(default)]
    pub setup: Setup,
}

builder! { DiffParams::new(session: SessionId).turn(Option<u64>).setup(Setup) }

/// Takes back changes of the agent's, or puts them back. No turn may be running.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RestoreParams {
    /// The session.
    pub session: SessionId,
    /// What to do.
    pub way: Way,
    /// Leave alone the changes that may be the user's.
    #[serde(default)]
    pub keep_doubtful: bool,
    /// In an undo or a rewind, put files back even over later changes, and remove what may be an only copy. A redo brings both back.
    #[serde(default)]
    pub force: bool,
    /// Only say what would happen.
    #[serde(default)]
    pub preview: bool,
    /// Used if the session is not open.
    #[serde(default)]
    pub setup: Setup,
}

builder! {
    RestoreParams::new(session: SessionId, way: Way)
        .keep_doubtful(bool).force(bool).preview(bool).setup(Setup)
}

/// What to restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Way {
    /// The files, to before the last turn that changed any.
    Undo,
    /// The files, to before the last undo.
    Redo,
    /// To before a turn.
    Rewind {
        /// The first turn to take back.
        turn: u64,
        /// Whether to restore the files.
        files: bool,
        /// Whether to forget the conversation from there on.
        conversation: bool,
    },
}

/// What restoring did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Restoration {
    /// The turns whose files it is about.
    pub turns: Vec<u64>,
    /// The session's last turn.
    #[serde(default)]
    pub last_turn: u64,
    /// Such as `restore a.txt` or `remove b.txt`.
    pub steps: Vec<String>,
    /// Paths that were changed again since, and cannot be merged. They stay as they are.
    pub conflicts: Vec<String>,
    /// What cannot be restored, each with the reason.
    pub gaps: Vec<String>,
    /// Paths among the steps that the user may have changed, and not the agent.
    pub doubtful: Vec<String>,
    /// What no checkpoint covers, changed or not.
    pub uncovered: Vec<String>,
    /// The steps that failed, each with the reason.
    pub failed: Vec<String>,
}

/// Finds files below an open session's folder by a fuzzy match, the best first. Paths are relative to that folder.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FileSearchParams {
    /// The session.
    pub session: SessionId,
    /// Some letters of the path, in order.
    pub query: String,
    /// At most this many; by default, 100.
    pub limit: Option<u32>,
}

builder! { FileSearchParams::new(session: SessionId, query: String).limit(Option<u32>) }

/// Ends a background job.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StopJobParams {
    /// The session.
    pub session: SessionId,
    /// The job's number.
    pub job: u32,
}

builder! { StopJobParams::new(session: SessionId, job: u32) }

/// Lets the server's machine reach a server in an open session's sandbox, and returns the port to use.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ForwardParams {
    /// The session.
    pub session: SessionId,
    /// The server's port in the sandbox.
    pub port: u16,
}

builder! { ForwardParams::new(session: SessionId, port: u16) }
