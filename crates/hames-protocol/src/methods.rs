//! The method table: each method's parameters and response.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ledger::{CostParams, CostReport};
use crate::{ApprovalAnswered, Call, Event, InputKind, Job, Method, SessionId, TurnEnded, TurnOptions};

macro_rules! methods {
    ($($name:literal: $params:ty => $response:ty,)*) => {$(
        impl Method for $params {
            const NAME: &'static str = $name;
            type Response = $response;
        }
    )*};
}

methods! {
    "session/create": CreateParams => OpenResponse,
    "session/resume": ResumeParams => OpenResponse,
    "session/subscribe": SubscribeParams => (),
    "session/close": CloseParams => CloseResponse,
    "session/find": FindParams => SessionId,
    "session/list": ListParams => Vec<SessionSummary>,
    "session/search": SearchParams => Vec<SearchHit>,
    "session/events": EventsParams => Vec<Event>,
    "session/fork": ForkParams => SessionId,
    "session/delete": DeleteParams => (),
    "session/models": ModelsParams => (),
    "session/rewrite": RewriteParams => (),
    "session/forward": ForwardParams => u16,
    "turn/start": StartParams => (),
    "turn/input": InputParams => (),
    "turn/wait": WaitParams => TurnEnded,
    "turn/interrupt": InterruptParams => (),
    "turn/judge": JudgeParams => (),
    "cost/report": CostParams => CostReport,
    "approval/answer": AnswerParams => (),
}

/// What a client brings to a session. It stays in memory, as it holds keys.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setup {
    /// The folder to work in.
    pub folder: PathBuf,
    /// The client's environment variables. Commands get these, less provider keys.
    pub env: BTreeMap<String, String>,
    /// Configuration files, applied in order after the user's own.
    pub config_files: Vec<PathBuf>,
    /// Settings, applied last.
    pub settings: Vec<Setting>,
    /// Further policy files, each a ceiling like the system's.
    pub policy_files: Vec<PathBuf>,
    /// Apply all of the project's configuration, whether or not the user has trusted it.
    pub trust_project: bool,
    /// Load no configuration, rules or instructions from the user's home or the project.
    pub bare: bool,
    /// Nobody is there to approve, so a call that needs approval is denied.
    pub headless: bool,
    /// The way in, such as `exec`, by which costs can be grouped.
    pub entry: String,
    /// The client's own names for a new session, by which costs can be grouped.
    pub labels: BTreeMap<String, String>,
}

/// One configuration key, set by the client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    /// Such as `parts.tool.shell.timeout`.
    pub key: String,
    /// Its value.
    pub value: Value,
    /// Where the person set it, for error messages.
    pub source: String,
}

/// Starts a session.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreateParams {
    /// The client's folder, configuration and environment.
    pub setup: Setup,
}

/// Becomes a stored session's writer, and closes the calls that a crash left open.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResumeParams {
    /// The session.
    pub session: SessionId,
    /// The client's folder, configuration and environment.
    pub setup: Setup,
    /// Work in the client's folder even if the session's own still exists.
    #[serde(default)]
    pub relocate: bool,
}

/// An open session.
#[derive(Debug, Serialize, Deserialize)]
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
}

/// Sends an open session's events to this client: first the logged ones, then new ones.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SubscribeParams {
    /// The session.
    pub session: SessionId,
    /// The last event that the client already has.
    #[serde(default)]
    pub after: u64,
}

/// Stops a session's work and jobs, and releases its log. A parked call stays parked.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CloseParams {
    /// The session.
    pub session: SessionId,
}

/// What closing stopped.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CloseResponse {
    /// The jobs that were still running.
    pub stopped_jobs: Vec<Job>,
}

/// Finds one session.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindParams {
    /// The one whose id starts with this.
    Id(String),
    /// The one that last worked in this folder.
    Latest(PathBuf),
}

/// Lists sessions, the most recently used first.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListParams {
    /// Only those that work in or below this folder.
    pub folder: Option<PathBuf>,
    /// At most this many.
    pub limit: u32,
}

/// A session at a glance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

/// Finds events that hold every word of a query, the best first.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SearchParams {
    /// Plain words.
    pub query: String,
    /// At most this many.
    pub limit: u32,
}

/// An event that matched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SearchHit {
    /// Its session.
    pub session: SessionId,
    /// Its number.
    pub seq: u64,
    /// The text around the match.
    pub excerpt: String,
}

/// Reads a page of any session's log, open or not. An empty page is the end.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EventsParams {
    /// The session.
    pub session: SessionId,
    /// The last event that the client already has.
    #[serde(default)]
    pub after: u64,
}

/// Copies a session into a new one.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForkParams {
    /// The session.
    pub session: SessionId,
    /// The last event to keep; by default, all.
    pub at: Option<u64>,
}

/// Deletes a session that nobody has open.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeleteParams {
    /// The session.
    pub session: SessionId,
}

/// Changes an open session's models and effort, from its next request on, even within a turn.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelsParams {
    /// The session.
    pub session: SessionId,
    /// The configuration to take them from.
    pub setup: Setup,
}

/// Lets this machine reach a server in an open session's sandbox, and returns the port to use.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForwardParams {
    /// The session.
    pub session: SessionId,
    /// The server's port in the sandbox.
    pub port: u16,
}

/// Gives a fragment of an open, idle session's conversation another text.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RewriteParams {
    /// The session.
    pub session: SessionId,
    /// The fragment, such as `summary`.
    pub name: String,
    /// Its new text.
    pub text: String,
}

/// Records a person's verdict on a turn of a session, open or not.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JudgeParams {
    /// The session.
    pub session: SessionId,
    /// The turn; by default, the last that worked on an input.
    pub turn: Option<u64>,
    /// Whether the work is good.
    pub accepted: bool,
}

/// One piece of a client's input.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum InputContent {
    /// Plain text.
    Text {
        /// The text.
        text: String,
    },
    /// A PNG, JPEG, GIF or WebP file.
    Image {
        /// What to call it.
        name: String,
        /// Its bytes.
        base64: String,
    },
}

/// Starts a turn and returns at once. Without content, it continues the turn that was left open.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StartParams {
    /// The session.
    pub session: SessionId,
    /// The input.
    #[serde(default)]
    pub content: Vec<InputContent>,
    /// What the turn must deliver.
    #[serde(default)]
    pub options: TurnOptions,
}

/// Adds to the inbox. It starts no turn: with none running, the input waits for the next.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputParams {
    /// The session.
    pub session: SessionId,
    /// When it reaches the model.
    pub kind: InputKind,
    /// The input.
    pub content: Vec<InputContent>,
}

/// Waits for the end of the turn that was started last.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WaitParams {
    /// The session.
    pub session: SessionId,
}

/// Stops the running turn. The inbox keeps what it holds.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InterruptParams {
    /// The session.
    pub session: SessionId,
}

/// Answers an `approval.requested` event. If the turn was left open by a restart, it continues.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AnswerParams {
    /// The session.
    pub session: SessionId,
    /// The call and the answer.
    pub answer: ApprovalAnswered,
}
