//! The values that events are made of, in a form that belongs to no provider.

use std::fmt;
use std::ops::AddAssign;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Hash, Rule, builder, is_default};

/// Names a session. Lower-case letters, digits and `-` only, so it is safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct SessionId(String);

impl SessionId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for SessionId {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if (1..=64).contains(&id.len()) && id.bytes().all(allowed) {
            Ok(Self(id))
        } else {
            Err(format!("{id:?} is not a session id: an id has lower-case letters, digits and '-'"))
        }
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Numbers a call within its session. Providers' own ids may be empty or repeat; this one never does.
pub type CallId = u64;

/// One piece of a message or a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Content {
    /// Plain text.
    Text {
        /// The text.
        text: String,
    },
    /// A picture, kept as a blob.
    Image(Image),
    /// Marked context that is not the user's own words.
    Fragment(Fragment),
}

impl Content {
    /// Plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    /// How the piece reads as text. A picture reads as its name.
    pub fn to_text(&self) -> String {
        match self {
            Self::Text { text } => text.clone(),
            Self::Image(image) => format!("[image {}]", image.name),
            Self::Fragment(Fragment { name, text }) => {
                // The text may come from a file or a tool, and must not close its own mark.
                let text = text.replace("</context>", "<\\/context>");
                format!("<context name={name:?}>\n{}\n</context>", text.trim_end())
            }
        }
    }

    /// Several pieces as one text.
    pub fn join<'a>(pieces: impl IntoIterator<Item = &'a Self>) -> String {
        pieces.into_iter().map(Self::to_text).collect::<Vec<_>>().join("\n\n")
    }
}

/// A picture in a format and size that models accept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Image {
    /// Its bytes.
    pub blob: Hash,
    /// Such as `image/png`.
    pub media_type: String,
    /// What to call it in messages.
    pub name: String,
}

builder! { Image::new(blob: Hash, media_type: String, name: String) }

/// Marked context, such as the project's instructions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fragment {
    /// What it is. A later fragment of the same name takes over from an earlier one.
    pub name: String,
    /// What it says.
    pub text: String,
}

impl Fragment {
    /// A fragment called `name`.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into() }
    }
}

/// When an input reaches the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputKind {
    /// At the next step.
    Steer,
    /// When the agent would otherwise stop.
    FollowUp,
    /// With the next request, which it never causes.
    Inject,
}

/// A request to run a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    /// The session's number for it.
    pub id: CallId,
    /// The provider's id for it, if any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider_id: String,
    /// The tool, as the caller named it.
    pub name: String,
    /// The arguments exactly as written, which need not be valid JSON.
    pub arguments: String,
    /// The output limit ended the reply inside this call, so it never runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut: bool,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// The model finished.
    #[default]
    End,
    /// The output limit cut it.
    Length,
    /// The provider refused or filtered it.
    Refusal,
    /// The provider paused a long reply, and goes on when asked again.
    Pause,
}

/// What the model said in one step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    /// Its words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub text: String,
    /// Its readable reasoning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reasoning: String,
    /// Its calls, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls: Vec<Call>,
    /// Why it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop: Stop,
    /// What its provider needs back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub raw: Option<Raw>,
}

impl Reply {
    /// Whether it has neither words nor calls.
    pub fn is_blank(&self) -> bool {
        self.calls.is_empty() && self.text.trim().is_empty()
    }
}

/// A reply's provider-specific form, such as signed reasoning. It is replayed to its origin only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Raw {
    /// The [`ModelProfile::origin`] that issued it.
    pub origin: String,
    /// Meaningful to that origin's codec.
    pub value: Value,
}

/// Tokens used. Each is counted in exactly one of `input`, `cache_read`, `cache_write` and `output`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Usage {
    /// Input that was neither read from nor written to a cache.
    pub input: u64,
    /// Input read from a cache.
    pub cache_read: u64,
    /// Input written to a cache.
    pub cache_write: u64,
    /// The part of `cache_write` that is kept for an hour, at a higher price.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_long: u64,
    /// Output, reasoning included.
    pub output: u64,
    /// The part of `output` that was reasoning.
    pub reasoning: u64,
    /// What a gateway says that it charged in all, in billionths of a dollar; 0 if it does not say.
    #[serde(skip_serializing_if = "is_default")]
    pub billed_nanos: u64,
    /// The provider did not report some of it, so hames counted.
    #[serde(skip_serializing_if = "is_default")]
    pub estimated: bool,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.cache_write_long = self.cache_write_long.saturating_add(other.cache_write_long);
        self.billed_nanos = self.billed_nanos.saturating_add(other.billed_nanos);
        self.output = self.output.saturating_add(other.output);
        self.reasoning = self.reasoning.saturating_add(other.reasoning);
        self.estimated = self.estimated || other.estimated;
    }
}

/// What a call may do. Parallelism, permissions and crash recovery are decided from this alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Effects {
    /// Resolved files and folders that it reads.
    #[serde(skip_serializing_if = "is_default")]
    pub reads: Vec<PathBuf>,
    /// Resolved files and folders that it changes.
    #[serde(skip_serializing_if = "is_default")]
    pub writes: Vec<PathBuf>,
    /// Commands that it runs, or input that it gives to one. These may touch any file.
    #[serde(skip_serializing_if = "is_default")]
    pub runs: Vec<String>,
    /// Hosts that it contacts.
    #[serde(skip_serializing_if = "is_default")]
    pub network: Vec<String>,
    /// What it needs of the sandbox beyond what every call has.
    #[serde(skip_serializing_if = "is_default")]
    pub grants: Vec<Rule>,
    /// It repeats a command that the sandbox stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub repeats: bool,
    /// What it asks a person. It runs once they have answered.
    #[serde(skip_serializing_if = "is_default")]
    pub question: Option<String>,
    /// Why a person must approve it, whatever the mode and the rules.
    #[serde(skip_serializing_if = "is_default")]
    pub confirm: Option<String>,
    /// It acts beyond the session's environment.
    #[serde(skip_serializing_if = "is_default")]
    pub external: bool,
    /// It touches something that paths do not name, so it overlaps no other call.
    #[serde(skip_serializing_if = "is_default")]
    pub exclusive: bool,
    /// Running it twice does no harm.
    #[serde(skip_serializing_if = "is_default")]
    pub replayable: bool,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    /// It ran and succeeded.
    Ok,
    /// It was invalid, or ran and failed.
    Error,
    /// A policy or a person refused it.
    Denied,
    /// It was stopped while it ran.
    Cancelled,
    /// It never began.
    NotStarted,
    /// It began, and nobody saw it end.
    OutcomeUnknown,
}

/// A call's result, as the model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallResult {
    /// How it ended.
    pub status: CallStatus,
    /// What it returned.
    pub content: Vec<Content>,
}

/// One entry of the conversation.
///
/// A reply holds its own results, so no log can yield a result without a call, two results for one
/// call, or a message between the two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Item {
    /// What was said to the model between two requests.
    User {
        /// The pieces, in order.
        content: Vec<Content>,
    },
    /// A reply and the results of its calls.
    Step {
        /// What the model said.
        reply: Reply,
        /// One slot for each of the reply's calls, empty while that call is open.
        results: Vec<Option<CallResult>>,
    },
}

/// A tool, as a model is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolSpec {
    /// What it is called by.
    pub name: String,
    /// What it does and when to use it.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
}

builder! { ToolSpec::new(name: String, description: String, parameters: Value) }

/// A model and how to talk to it. It never holds a key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelProfile {
    /// Its provider, such as `anthropic`; empty for an endpoint that was named by its address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: String,
    /// Tells accounts at one endpoint apart, without revealing anything of their keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub account: String,
    /// The codec, such as `chat`.
    pub api: String,
    /// Where it is served.
    pub base_url: String,
    /// Its name there.
    pub model: String,
    /// Its window in tokens, if known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub context_window: Option<u64>,
    /// The longest reply that it can give, in tokens, if known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_output: Option<u64>,
    /// What it costs, if known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prices: Option<Prices>,
    /// The codec's settings that shape a request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: Map<String, Value>,
}

impl ModelProfile {
    /// What the user calls it: `provider/model`, or without a provider `model`.
    pub fn name(&self) -> String {
        if self.provider.is_empty() {
            self.model.clone()
        } else {
            format!("{}/{}", self.provider, self.model)
        }
    }

    /// Identifies who issued a [`Raw`] form.
    pub fn origin(&self) -> String {
        let mut hash =
            Hash::of([&*self.api, &self.base_url, &self.model, &self.account].join("\n")).to_string();
        hash.truncate(12);
        hash
    }
}

/// Dollars for a million tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Prices {
    /// Uncached input.
    pub input: f64,
    /// Output.
    pub output: f64,
    /// Input read from a cache; by default, as `input`.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_read: Option<f64>,
    /// Input written to a cache; by default, as `input`.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write: Option<f64>,
    /// Input cached for an hour; by default, as `cache_write`.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_long: Option<f64>,
    /// For one of `tiers`: it prices the whole of any request with more input tokens than this.
    #[serde(skip_serializing_if = "is_default")]
    pub above: u64,
    /// The prices of long requests.
    #[serde(skip_serializing_if = "is_default")]
    pub tiers: Vec<Prices>,
}

/// The settings of one request, which may change without disturbing the prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RequestSettings {
    /// The longest reply allowed, in tokens. Without it, the model's own limit holds.
    #[serde(skip_serializing_if = "is_default")]
    pub max_output: Option<u64>,
    /// How hard the model should think. Without it, the provider decides.
    #[serde(skip_serializing_if = "is_default")]
    pub effort: Option<Effort>,
    /// Asks the provider to compact the conversation instead of replying. The reply's raw form
    /// then stands for all that was sent.
    #[serde(skip_serializing_if = "is_default")]
    pub compact: bool,
    /// Lets the provider search the web. The reply then ends with its sources, and has one call for each search made.
    #[serde(skip_serializing_if = "is_default")]
    pub search: bool,
    /// Asks the provider for a reply that matches this JSON Schema, and for no calls.
    #[serde(skip_serializing_if = "is_default")]
    pub output_schema: Option<Value>,
}

/// How hard a model should think. A codec sends the nearest level that the model has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effort {
    /// Not at all, where that is possible.
    None,
    /// A little.
    Low,
    /// Moderately.
    Medium,
    /// Hard.
    High,
    /// As hard as it can.
    Max,
}

/// What a turn must deliver besides an answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TurnOptions {
    /// The answer must be JSON that matches this JSON Schema.
    #[serde(skip_serializing_if = "is_default")]
    pub output_schema: Option<Value>,
    /// This command must succeed.
    #[serde(skip_serializing_if = "is_default")]
    pub verify: Option<String>,
    /// The turn only compacts the conversation, with this focus, which may be empty.
    #[serde(skip_serializing_if = "is_default")]
    pub compact: Option<String>,
    /// The turn only runs this command, as the person's own. Its output is the answer, and the model sees it with the next input.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<String>,
    /// The turn only makes this call, as a driver would, and its result is the answer.
    #[serde(skip_serializing_if = "is_default")]
    pub call: Option<OnlyCall>,
    /// From now on the session works until this command succeeds. An empty one ends that.
    #[serde(skip_serializing_if = "is_default")]
    pub goal: Option<String>,
}

/// All that a turn does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OnlyCall {
    /// The tool.
    pub tool: String,
    /// Its arguments.
    pub arguments: Value,
}

impl TurnOptions {
    /// Whether the turn works on an input.
    pub fn is_task(&self) -> bool {
        self.compact.is_none() && self.run.is_none() && self.call.is_none()
    }
}

/// How a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Nothing more is owed.
    Done,
    /// The work or its check failed.
    Failed,
    /// A cap stopped it.
    Limit,
    /// The provider could not be used.
    Provider,
    /// It was interrupted.
    Interrupted,
}

/// A process that outlives the call that started it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    /// Its number.
    pub id: u32,
    /// The command that started it.
    pub command: String,
}

/// The files that changed during a turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedFiles {
    /// Created, changed or removed; relative to the project where they lie inside it.
    pub paths: Vec<String>,
    /// There may be more: the project is too large to compare, or the environment was lost.
    pub partial: bool,
}
