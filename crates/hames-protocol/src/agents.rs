//! Agents that work for another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CallId, Nanos, SessionId, Spend, Usage, builder, is_default};

/// The label that names the root of an agent's tree.
pub const AGENT_OF: &str = "agent-of";
/// The label that names an agent's role.
pub const AGENT_ROLE: &str = "agent-role";

/// How an agent stands. The root's log has these for its whole tree, and each agent's own log has its work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AgentUpdated {
    /// Its session.
    pub session: SessionId,
    /// The session that it works for.
    pub parent: SessionId,
    /// What the model and people call it.
    pub name: String,
    /// Its role or worker.
    pub role: String,
    /// The start of its task.
    pub task: String,
    /// Its session's id follows from this and its parent's, so that starting it twice starts it once.
    pub key: String,
    /// It has a git worktree of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: bool,
    /// Its state.
    pub state: AgentState,
    /// What it is doing, or what became of its work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub detail: String,
    /// Once it is done: the key of the message that it has answered, and the turn that did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answered: Option<(String, u64)>,
    /// Its own requests so far.
    pub steps: u64,
    /// Its own tokens so far.
    pub usage: Usage,
    /// What it has cost so far, without the agents below it.
    pub spend: Spend,
}

builder! {
    AgentUpdated::new(session: SessionId, parent: SessionId, state: AgentState)
        .name(String).role(String).task(String).key(String).worktree(bool).detail(String)
        .answered(Option<(String, u64)>).steps(u64).usage(Usage).spend(Spend)
}

/// An agent's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AgentState {
    /// It is at work, or in line for that.
    Working,
    /// A call of its waits for a person.
    Waiting,
    /// It has reported, and its changes are merged.
    Done,
    /// It has reported, but its changes could not be merged.
    Conflict,
    /// It could not finish, or its check fails.
    Failed,
    /// It was stopped before its end.
    Stopped,
}

impl AgentState {
    /// Whether it has yet to end.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Working | Self::Waiting)
    }

    /// In lower case.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Another vendor's agent tells of its work during a call. hames cannot check any of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WorkerReported {
    /// The call.
    pub call: CallId,
    /// What it said or did, as its protocol has it.
    #[serde(skip_serializing_if = "is_default")]
    pub update: Value,
    /// Further tokens that it has used.
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    /// What it has cost since it last said.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<Nanos>,
}

impl Usage {
    /// What has been added since `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            input: self.input.saturating_sub(earlier.input),
            cache_read: self.cache_read.saturating_sub(earlier.cache_read),
            cache_write: self.cache_write.saturating_sub(earlier.cache_write),
            cache_write_long: self.cache_write_long.saturating_sub(earlier.cache_write_long),
            output: self.output.saturating_sub(earlier.output),
            reasoning: self.reasoning.saturating_sub(earlier.reasoning),
            billed_nanos: self.billed_nanos.saturating_sub(earlier.billed_nanos),
            estimated: self.estimated,
        }
    }
}
