//! Opening, finding and keeping sessions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Approval, Mode, Setup};
use crate::{Budget, Call, Effort, Fragment, Input, Job, SessionId, Spend, TurnOptions, Usage, builder};

/// Starts a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CreateParams {
    /// The client's folder, configuration and environment.
    pub setup: Setup,
}

builder! { CreateParams::new(setup: Setup) }

/// Opens a stored session, and closes the calls that a crash left open. One that the server has open stays as it is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ResumeParams {
    /// The session.
    pub session: SessionId,
    /// The client's folder, configuration and environment.
    #[serde(default)]
    pub setup: Setup,
    /// Work in the client's folder even if the session's own still exists.
    #[serde(default)]
    pub relocate: bool,
}

builder! { ResumeParams::new(session: SessionId, setup: Setup).relocate(bool) }

/// An open session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OpenResponse {
    /// Its id.
    pub session: SessionId,
    /// Subscribe after this event to get all that was logged since it was opened.
    pub seq: u64,
    /// Where it works.
    pub folder: PathBuf,
    /// The model that it uses.
    pub model: String,
    /// The calls that had no result when it was opened.
    pub open_calls: Vec<Call>,
    /// What its last task had to deliver, unless that was done.
    pub unfinished: Option<TurnOptions>,
    /// What the person should know before work starts.
    pub notices: Vec<String>,
    /// It ends with another connection, so this one only takes part.
    #[serde(default)]
    pub shared: bool,
}

builder! {
    OpenResponse::new(session: SessionId, seq: u64, folder: PathBuf, model: String)
        .open_calls(Vec<Call>).unfinished(Option<TurnOptions>).notices(Vec<String>).shared(bool)
}

/// Sends a session's events to this connection: the logged ones, then new ones until it is closed.
/// It takes the place of the connection's earlier subscription to that session.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SubscribeParams {
    /// The session.
    pub session: SessionId,
    /// The last event that the client already has.
    #[serde(default)]
    pub after: u64,
    /// Also send `approval/request` for each call that waits, now or later.
    #[serde(default)]
    pub approvals: bool,
}

builder! { SubscribeParams::new(session: SessionId).after(u64).approvals(bool) }

/// Ends a subscription. The session goes on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UnsubscribeParams {
    /// The session.
    pub session: SessionId,
}

builder! { UnsubscribeParams::new(session: SessionId) }

/// Says how an open session stands.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StatusParams {
    /// The session.
    pub session: SessionId,
}

builder! { StatusParams::new(session: SessionId) }

/// How an open session stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// Its last event. All else here is as of that event.
    pub seq: u64,
    /// What it is doing.
    pub activity: Activity,
    /// The turn that has not ended. If the session is idle, a crash left it open, and `turn/start` without content goes on with it.
    pub turn: Option<u64>,
    /// Where it works.
    pub folder: PathBuf,
    /// The git branch there.
    pub branch: Option<String>,
    /// Its model.
    pub model: String,
    /// How hard that thinks.
    pub effort: Option<Effort>,
    /// Its mode.
    pub mode: Mode,
    /// The modes that it can change to.
    pub modes: Vec<Mode>,
    /// What commands run in now: `sandbox`, `remote` or `none`.
    pub isolation: String,
    /// The calls that wait for a person.
    pub approvals: Vec<Approval>,
    /// The inputs that the model has not seen yet.
    pub inbox: Vec<Input>,
    /// Its background jobs.
    pub jobs: Vec<Job>,
    /// The agents that work or have worked for it, at any depth, the oldest first.
    #[serde(default)]
    pub agents: Vec<crate::AgentUpdated>,
    /// The model's window in tokens, if known.
    pub window: Option<u64>,
    /// What fills it, in tokens: the system prompt, the tools, each fragment, and last the conversation.
    pub context: Vec<Share>,
    /// The tokens that it has used.
    pub usage: Usage,
    /// What they cost.
    pub spend: Spend,
    /// Its caps.
    pub budget: Budget,
}

/// One share of the window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Share {
    /// What it is.
    pub name: String,
    /// An estimate of its size.
    pub tokens: u64,
}

/// What a session is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activity {
    /// This server does not have it open.
    #[default]
    Closed,
    /// No turn runs.
    Idle,
    /// A turn runs.
    Working,
    /// A call waits for a person.
    Waiting,
}

/// Changes an open session, even within a turn. What is left out stays as it is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ConfigureParams {
    /// The session.
    pub session: SessionId,
    /// The model for its next request.
    pub model: Option<String>,
    /// How hard that should think.
    pub effort: Option<Effort>,
    /// The mode for its next call.
    pub mode: Option<Mode>,
}

builder! {
    ConfigureParams::new(session: SessionId)
        .model(Option<String>).effort(Option<Effort>).mode(Option<Mode>)
}

/// Replaces the host's standing context. At the next turn, the model is sent what changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ContextParams {
    /// The session.
    pub session: SessionId,
    /// All the fragments that hold from now on.
    pub fragments: Vec<Fragment>,
}

builder! { ContextParams::new(session: SessionId, fragments: Vec<Fragment>) }

/// Lets a session that was opened as `bound` go on when its connection ends.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DetachParams {
    /// The session.
    pub session: SessionId,
}

builder! { DetachParams::new(session: SessionId) }

/// Stops a session's work and jobs, and releases its log. A parked call stays parked.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CloseParams {
    /// The session.
    pub session: SessionId,
}

builder! { CloseParams::new(session: SessionId) }

/// What closing stopped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloseResponse {
    /// The jobs that were still running.
    pub stopped_jobs: Vec<Job>,
}

/// Finds one session.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindParams {
    /// The one whose id starts with this.
    Id(String),
    /// The one that last worked in this folder.
    Latest(PathBuf),
}

/// Lists sessions, the most recently used first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListParams {
    /// Only those that work in or below this folder.
    pub folder: Option<PathBuf>,
    /// Only those that have all of these labels.
    pub labels: BTreeMap<String, String>,
    /// Also those of agents that have worked for another session.
    pub agents: bool,
    /// Skip this many.
    pub offset: u32,
    /// At most this many; by default, 100.
    pub limit: Option<u32>,
}

/// A session at a glance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SessionSummary {
    /// Its id.
    pub session: SessionId,
    /// Where it works.
    pub folder: PathBuf,
    /// The start of its first input.
    pub title: String,
    /// When its last event was logged, in milliseconds since the Unix epoch.
    pub updated: u64,
    /// How many events it has.
    pub events: u64,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// What it is doing.
    pub activity: Activity,
}

builder! {
    SessionSummary::new(session: SessionId, folder: PathBuf)
        .title(String).updated(u64).events(u64).labels(BTreeMap<String, String>).activity(Activity)
}

/// Finds events that hold every word of a query, the best first.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SearchParams {
    /// Plain words.
    pub query: String,
    /// At most this many; by default, 100.
    pub limit: Option<u32>,
}

builder! { SearchParams::new(query: String).limit(Option<u32>) }

/// An event that matched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SearchHit {
    /// Its session.
    pub session: SessionId,
    /// Its number.
    pub seq: u64,
    /// The text around the match.
    pub excerpt: String,
}

builder! { SearchHit::new(session: SessionId, seq: u64, excerpt: String) }

/// Reads a page of any session's log, open or not. An empty page is the end.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct EventsParams {
    /// The session.
    pub session: SessionId,
    /// The last event that the client already has.
    #[serde(default)]
    pub after: u64,
}

builder! { EventsParams::new(session: SessionId).after(u64) }

/// Copies a session into a new one, which `session/resume` opens.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ForkParams {
    /// The session.
    pub session: SessionId,
    /// The last event to keep; by default, all.
    pub at: Option<u64>,
}

builder! { ForkParams::new(session: SessionId).at(Option<u64>) }

/// Deletes one session, or all that have some labels, and returns their ids. Those that the server has open are closed first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeleteParams {
    /// The session.
    pub session: Option<SessionId>,
    /// Or those that have all of these labels.
    pub labels: BTreeMap<String, String>,
}

/// Gives a fragment of an open, idle session's conversation another text.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RewriteParams {
    /// The session.
    pub session: SessionId,
    /// The fragment, such as `summary`.
    pub name: String,
    /// Its new text.
    pub text: String,
}

builder! { RewriteParams::new(session: SessionId, name: String, text: String) }
