//! What each type of event says. docs/log-format.md lists them for readers of the log.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::item::*;
use crate::{Actor, AgentUpdated, Budget, Hash, Nanos, Rule, Spend, WorkerReported, builder, is_default};

/// An event type and its payload.
pub trait Kind {
    /// The event's `type`.
    const KIND: &'static str;
}

macro_rules! payloads {
    ($($kind:literal => $name:ident,)*) => {
        /// The payload of any event that this version knows.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Payload {
            $(#[doc = concat!("`", $kind, "`")] $name($name),)*
        }

        $(
            impl Kind for $name {
                const KIND: &'static str = $kind;
            }

            impl From<$name> for Payload {
                fn from(payload: $name) -> Self {
                    Self::$name(payload)
                }
            }
        )*

        impl Payload {
            /// Every event type that this version writes.
            pub const KINDS: &[&str] = &[$($kind),*];

            /// The event's `type`.
            pub fn kind(&self) -> &'static str {
                match self { $(Self::$name(_) => $kind,)* }
            }

            pub(crate) fn schemas(generator: &mut schemars::SchemaGenerator) -> serde_json::Map<String, Value> {
                [$(($kind.into(), generator.subschema_for::<$name>().into())),*].into_iter().collect()
            }

            pub(crate) fn to_raw(&self) -> serde_json::Result<Box<RawValue>> {
                match self { $(Self::$name(payload) => to_raw_value(payload),)* }
            }

            pub(crate) fn from_raw(kind: &str, data: &RawValue) -> serde_json::Result<Option<Self>> {
                Ok(match kind {
                    $($kind => Some(Self::$name(serde_json::from_str(data.get())?)),)*
                    _ => None,
                })
            }
        }
    };
}

payloads! {
    "session.created" => SessionCreated,
    "session.moved" => SessionMoved,
    "model.set" => ModelProfile,
    "budget.set" => Budget,
    "parts.changed" => PartsChanged,
    "prompt.set" => Prompt,
    "context.added" => ContextAdded,
    "input.added" => Input,
    "input.taken" => InputTaken,
    "input.withdrawn" => InputWithdrawn,
    "turn.started" => TurnStarted,
    "turn.ended" => TurnEnded,
    "turn.judged" => TurnJudged,
    "notice.raised" => NoticeRaised,
    "request.started" => RequestStarted,
    "request.failed" => RequestFailed,
    "request.finished" => RequestFinished,
    "call.made" => CallMade,
    "approval.requested" => ApprovalRequested,
    "approval.answered" => ApprovalAnswered,
    "tool.started" => ToolStarted,
    "tool.output" => ToolOutput,
    "network.accessed" => NetworkAccessed,
    "tool.finished" => ToolFinished,
    "worker.reported" => WorkerReported,
    "agent.updated" => AgentUpdated,
    "state.set" => StateSet,
    "files.restored" => FilesRestored,
    "agent.certified" => AgentCertified,
    "log.signed" => LogSigned,
    "history.repaired" => HistoryRepaired,
    "history.compacted" => HistoryCompacted,
}

/// Values that parts keep in the log, by key. `null` removes a key.
pub type Values = BTreeMap<String, Value>;

/// The log's header, always its first event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SessionCreated {
    /// The log format.
    pub format: u32,
    /// The session.
    pub id: SessionId,
    /// Where it works.
    pub folder: PathBuf,
    /// The project around that folder.
    #[serde(default)]
    pub project: PathBuf,
    /// The way in that started it, such as `exec`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub entry: String,
    /// The host's own names for it, by which costs can be grouped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// What it was forked from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<Parent>,
}

builder! {
    SessionCreated::new(format: u32, id: SessionId, folder: PathBuf)
        .project(PathBuf).entry(String).labels(BTreeMap<String, String>).parent(Option<Parent>)
}

/// The event of another session at which a fork begins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Parent {
    /// The other session.
    pub id: SessionId,
    /// The last event that the fork inherits.
    pub seq: u64,
    /// That event's hash.
    pub hash: Hash,
    /// This many events after the header are copies, whose costs are the parent's.
    pub copied: u64,
    /// The parent's cache key, which the fork shares along with the prefix.
    pub cache_key: String,
}

/// The session works in another folder from now on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SessionMoved {
    /// The new folder.
    pub folder: PathBuf,
}

builder! { SessionMoved::new(folder: PathBuf) }

/// The session runs on other parts from now on. The first such event has them all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PartsChanged {
    /// The rows that are new or different, by id.
    #[serde(skip_serializing_if = "is_default")]
    pub rows: BTreeMap<String, PartRecord>,
    /// The ids of those that are no longer in use.
    #[serde(skip_serializing_if = "is_default")]
    pub removed: Vec<String>,
}

/// One part in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartRecord {
    /// Its implementation.
    #[serde(rename = "use")]
    pub implementation: String,
    /// The implementations that it wraps, the outermost first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wraps: Vec<String>,
    /// Covers the packages that it has something of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hash: Option<Hash>,
    /// The settings that a layer has set. What may hold a credential is null.
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: Values,
}

/// What every request of the session begins with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prompt {
    /// The system prompt.
    pub system: String,
    /// The listed tools.
    pub tools: Vec<ToolSpec>,
}

/// A fragment enters the conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ContextAdded {
    /// The fragment.
    pub fragment: Fragment,
    /// It asks the model for a reply. Otherwise it is standing context, sent again only when it changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wakes: bool,
}

builder! { ContextAdded::new(fragment: Fragment).wakes(bool) }

/// Something waits in the inbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Input {
    /// Its number in the session.
    pub id: u64,
    /// When it reaches the model.
    pub kind: InputKind,
    /// What it says.
    pub content: Vec<Content>,
    /// The client's idempotency key for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

builder! { Input::new(id: u64, kind: InputKind, content: Vec<Content>).key(Option<String>) }

/// Inputs move from the inbox into the conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InputTaken {
    /// Their numbers.
    pub inputs: Vec<u64>,
}

builder! { InputTaken::new(inputs: Vec<u64>) }

/// A person takes an input back before the model has seen it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InputWithdrawn {
    /// Its number.
    pub input: u64,
}

builder! { InputWithdrawn::new(input: u64) }

/// A turn begins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TurnStarted {
    /// Its number in the session.
    pub turn: u64,
    /// What it must deliver.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: TurnOptions,
}

builder! { TurnStarted::new(turn: u64).options(TurnOptions) }

/// A turn ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TurnEnded {
    /// Its number in the session.
    pub turn: u64,
    /// How it ended.
    pub outcome: Outcome,
    /// The final answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer: String,
    /// Why it is not done, and what to do about it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// The requests that it completed.
    pub steps: u64,
    /// The tokens that it used.
    pub usage: Usage,
    /// What it cost.
    #[serde(default)]
    pub spend: Spend,
    /// The files that changed while it ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed: ChangedFiles,
    /// The lines that the agent added and removed, as far as checkpoints cover them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lines: (u64, u64),
}

builder! {
    TurnEnded::new(turn: u64, outcome: Outcome)
        .answer(String).error(Option<String>).steps(u64).usage(Usage).spend(Spend).changed(ChangedFiles)
        .lines((u64, u64))
}

/// A person says whether a turn's work is good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TurnJudged {
    /// The turn.
    pub turn: u64,
    /// Whether they accept it.
    pub accepted: bool,
}

builder! { TurnJudged::new(turn: u64, accepted: bool) }

/// Something that the person should know. The model is not told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NoticeRaised {
    /// What it says.
    pub text: String,
}

builder! { NoticeRaised::new(text: String) }

/// A request is about to be sent. Its messages are the conversation up to this event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestStarted {
    /// Its number in the session. Every attempt has its own.
    pub request: u64,
    /// Its settings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: RequestSettings,
    /// Set for a side request, which stays out of the conversation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aside: Option<Aside>,
    /// The model that it goes to, if that is not the session's: a fallback, or a role's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<ModelProfile>,
    /// Its input tokens by hames's own count.
    #[serde(default)]
    pub counted: u64,
    /// Its input tokens, going by the provider's last count too. The budget reserves for these.
    #[serde(default)]
    pub estimate: u64,
}

/// A side request, such as for a summary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Aside {
    /// What it is for. A role may have a model of its own.
    pub role: String,
    /// What it is shown of the conversation. That is named, not copied, so the log stays small.
    pub scope: Scope,
    /// What is said after that.
    pub content: Vec<Content>,
}

builder! { Aside::new(role: String, scope: Scope, content: Vec<Content>) }

/// How much of the conversation a side request carries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// None of it.
    Nothing,
    /// All of it, with the prompt and the tools, so that the provider's cache serves it.
    Conversation,
    /// Some items as plain text, without prompt or tools.
    Transcript {
        /// The first item.
        from: usize,
        /// The item after the last.
        to: usize,
        /// Any text, arguments or result is shortened to this many bytes.
        longest: usize,
    },
}

/// An attempt failed. Nothing of it enters the conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestFailed {
    /// The request.
    pub request: u64,
    /// What went wrong.
    pub error: String,
    /// The wait before the next attempt, if there will be one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_in_ms: Option<u64>,
    /// An estimate of what it used, if the provider had begun on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    /// What that cost, if the model has a price.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost: Option<Nanos>,
}

builder! {
    RequestFailed::new(request: u64, error: String)
        .retry_in_ms(Option<u64>).usage(Option<Usage>).cost(Option<Nanos>)
}

/// The model replied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestFinished {
    /// The request.
    pub request: u64,
    /// What it said.
    pub reply: Reply,
    /// What that took.
    pub usage: Usage,
    /// What that cost, if the model has a price.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost: Option<Nanos>,
}

builder! { RequestFinished::new(request: u64, reply: Reply, usage: Usage).cost(Option<Nanos>) }

/// Someone other than the model makes a call. It stays out of the conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CallMade {
    /// The call.
    pub call: Call,
    /// On whose word it is made.
    pub caller: Actor,
    /// The running call that makes it, such as a script's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub within: Option<CallId>,
    /// It only stands for a call of this agent's, while a person is asked about that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: Option<SessionId>,
}

builder! { CallMade::new(call: Call, caller: Actor).within(Option<CallId>).agent(Option<SessionId>) }

/// A call is parked until a person answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ApprovalRequested {
    /// The call.
    pub call: CallId,
    /// The tool that would run.
    pub tool: String,
    /// What it would do. An answer covers these effects and no others.
    pub effects: Effects,
    /// Why it needs approval.
    pub reason: String,
    /// What an answer for the session or the project would allow. Without any, it holds only once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<Rule>,
}

builder! {
    ApprovalRequested::new(call: CallId, tool: String, effects: Effects, reason: String)
        .rules(Vec<Rule>)
}

/// How long an approval holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lasting {
    /// For this call.
    #[default]
    Once,
    /// For this session and its forks.
    Session,
    /// For every session of the project.
    Project,
}

/// A person answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalAnswered {
    /// The call.
    pub call: CallId,
    /// Whether it may run.
    pub allow: bool,
    /// The person's words, for the model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
    /// For how long.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lasting: Lasting,
    /// Set by the kernel: shows that the call was approved at this installation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seal: Option<Hash>,
    /// Set by the kernel: shows the same of the rules.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules_seal: Option<Hash>,
}

/// A command tried to reach a host through the sandbox's proxy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NetworkAccessed {
    /// The call that was running, or for a background job the next one.
    pub call: CallId,
    /// The host and port, or the service.
    pub target: String,
    /// Whether it was let through.
    pub allowed: bool,
}

builder! { NetworkAccessed::new(call: CallId, target: String, allowed: bool) }

/// A call is about to run. This event is durable before the call has any effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolStarted {
    /// The call.
    pub call: CallId,
    /// The tool that runs.
    pub tool: String,
    /// What it may do.
    pub effects: Effects,
    /// The policy or person that allowed it.
    pub allowed_by: String,
}

builder! { ToolStarted::new(call: CallId, tool: String, effects: Effects, allowed_by: String) }

/// A running call printed something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolOutput {
    /// The call.
    pub call: CallId,
    /// What it printed since the last such event, capped.
    pub text: String,
}

builder! { ToolOutput::new(call: CallId, text: String) }

/// A call is closed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolFinished {
    /// The call.
    pub call: CallId,
    /// Its result.
    #[serde(flatten)]
    pub result: CallResult,
    /// What the call itself cost, such as a search service's fee.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fee: Nanos,
    /// What it changed in files, as a unified diff of up to 16 KB, for people. The model is not sent it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub diff: String,
    /// Values that the tool keeps, such as the todo list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Values,
}

builder! { ToolFinished::new(call: CallId, result: CallResult).fee(Nanos).diff(String).values(Values) }

/// A part keeps values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StateSet {
    /// The values.
    pub values: Values,
}

builder! { StateSet::new(values: Values) }

/// A person had changes to files taken back, or put back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FilesRestored {
    /// The turns that made them.
    pub turns: Vec<u64>,
    /// They were put back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub redo: bool,
    /// Some files were in the way, so a second try may do more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
}

builder! { FilesRestored::new(turns: Vec<u64>).redo(bool).partial(bool) }

/// An agent begins to write the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AgentCertified {
    /// From the installation's key down to the agent's.
    pub chain: Vec<Certificate>,
}

builder! { AgentCertified::new(chain: Vec<Certificate>) }

/// One key's word for another, in one session. Keys and signatures are Ed25519, in URL-safe base64.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Certificate {
    /// The key that signs.
    pub issuer: String,
    /// The agent's key.
    pub agent: String,
    /// What the agent may do: its `mode`, `project`, and rules.
    pub grant: Value,
    /// Covers the session's id, `agent` and `grant`.
    pub signature: String,
}

/// An agent vouches for the chain up to the event before this one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LogSigned {
    /// Its key.
    pub agent: String,
    /// Covers the session's id, and that event's number and hash.
    pub signature: String,
}

builder! { LogSigned::new(agent: String, signature: String) }

/// What the provider refused is left out from now on. This breaks the prompt's prefix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HistoryRepaired {
    /// The provider's complaint.
    pub cause: String,
    /// The blobs of pictures, each of which is replaced by a note.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<Hash>,
    /// The reasoning of all replies so far is no longer replayed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reasoning: bool,
}

builder! { HistoryRepaired::new(cause: String).images(Vec<Hash>).reasoning(bool) }

/// The conversation is replaced by a shorter one. This breaks the prompt's prefix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HistoryCompacted {
    /// Why.
    pub cause: String,
    /// The whole state after the replacement, so that a reader can start at this event.
    pub state: Value,
}

builder! { HistoryCompacted::new(cause: String, state: Value) }
