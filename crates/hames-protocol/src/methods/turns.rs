//! Turns, their input and their approvals.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ApprovalRequested, CallId, InputKind, Lasting, SessionId, TurnEnded, TurnOptions, builder};

/// One piece of a client's input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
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
    /// One of `commands/list`, which the server turns into text.
    Command {
        /// Its name.
        name: String,
        /// What the person wrote after it.
        #[serde(default)]
        arguments: String,
    },
}

/// Starts a turn. Without input, it goes on with the turn that a crash left open, or starts one on the inbox.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StartParams {
    /// The session.
    pub session: SessionId,
    /// The input, if it is only text.
    #[serde(default)]
    pub text: String,
    /// The input, or more of it.
    #[serde(default)]
    pub content: Vec<InputContent>,
    /// What the turn must deliver.
    #[serde(default)]
    pub options: TurnOptions,
    /// If a turn is running, the input goes to its inbox as this kind. By default that is an error.
    pub if_busy: Option<InputKind>,
    /// Answer when the turn has ended, and not at once.
    #[serde(default)]
    pub wait: bool,
    /// An idempotency key of up to 200 bytes. Sent again, also after a restart, it adds nothing and names the same turn.
    pub key: Option<String>,
}

impl StartParams {
    /// A turn on `text`, with all else at its default.
    pub fn new(session: SessionId, text: impl Into<String>) -> Self {
        let (content, options, if_busy, wait, key) = Default::default();
        Self { session, text: text.into(), content, options, if_busy, wait, key }
    }

    /// Sets `content`.
    #[must_use]
    pub fn content(self, content: Vec<InputContent>) -> Self {
        Self { content, ..self }
    }

    /// Sets `options`.
    #[must_use]
    pub fn options(self, options: TurnOptions) -> Self {
        Self { options, ..self }
    }

    /// Sets `if_busy`.
    #[must_use]
    pub fn if_busy(self, if_busy: Option<InputKind>) -> Self {
        Self { if_busy, ..self }
    }

    /// Sets `wait`.
    #[must_use]
    pub fn wait(self, wait: bool) -> Self {
        Self { wait, ..self }
    }

    /// Sets `key`.
    #[must_use]
    pub fn key(self, key: Option<String>) -> Self {
        Self { key, ..self }
    }
}

/// A turn that has started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StartResponse {
    /// Its number in the session.
    pub turn: u64,
    /// Its end, if that was waited for.
    pub ended: Option<TurnEnded>,
}

builder! { StartResponse::new(turn: u64).ended(Option<TurnEnded>) }

/// Adds to the inbox, and returns the input's number. It starts no turn: with none running, the input waits for the next.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct InputParams {
    /// The session.
    pub session: SessionId,
    /// When it reaches the model.
    pub kind: InputKind,
    /// The input.
    pub content: Vec<InputContent>,
}

builder! { InputParams::new(session: SessionId, kind: InputKind, content: Vec<InputContent>) }

/// Takes an input out of the inbox. It fails if the model has seen it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WithdrawParams {
    /// The session.
    pub session: SessionId,
    /// The input's number.
    pub input: u64,
}

builder! { WithdrawParams::new(session: SessionId, input: u64) }

/// Waits for the end of a turn.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WaitParams {
    /// The session.
    pub session: SessionId,
    /// The turn; by default, the last.
    pub turn: Option<u64>,
}

builder! { WaitParams::new(session: SessionId).turn(Option<u64>) }

/// Stops the running turn, or the one that waits for an approval. The inbox keeps what it holds.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct InterruptParams {
    /// The session.
    pub session: SessionId,
}

builder! { InterruptParams::new(session: SessionId) }

/// Records a person's verdict on a turn of a session, open or not.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct JudgeParams {
    /// The session.
    pub session: SessionId,
    /// The turn; by default, the last that worked on an input.
    pub turn: Option<u64>,
    /// Whether the work is good.
    pub accepted: bool,
}

builder! { JudgeParams::new(session: SessionId, accepted: bool).turn(Option<u64>) }

/// A call that waits for a person. With `effects.question` it is a question, or from `exit_plan` a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Approval {
    /// The session.
    pub session: SessionId,
    /// What is asked.
    #[serde(flatten)]
    pub asked: ApprovalRequested,
    /// The call's arguments.
    pub arguments: Value,
}

builder! { Approval::new(session: SessionId, asked: ApprovalRequested, arguments: Value) }

/// A person's answer to an [`Approval`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    /// Whether the call may run. For a question, whether it is answered.
    pub allow: bool,
    /// The person's words for the model: their answer to a question, or why not.
    #[serde(default)]
    pub reason: String,
    /// For how long the approval's `rules` are allowed.
    #[serde(default)]
    pub lasting: Lasting,
}

/// Answers an approval, from any connection. If a restart left the turn open, it goes on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AnswerParams {
    /// The session.
    pub session: SessionId,
    /// The call.
    pub call: CallId,
    /// The answer.
    pub answer: Verdict,
}

builder! { AnswerParams::new(session: SessionId, call: CallId, answer: Verdict) }
