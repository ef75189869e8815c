//! The traits that parts implement, and the set of parts that one session runs on.

mod context;
mod env;
mod model;
mod policy;
mod store;
mod tool;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use context::*;
pub use env::*;
use hames_protocol::methods::{Restoration, RestoreParams};
use hames_protocol::{
    AgentCertified, Budget, Effects, Effort, Event, Hash, Head, Item, LogSigned, Nanos, SessionId,
};
pub use model::*;
pub use policy::*;
pub use store::*;
pub use tool::*;

use crate::{CallContext, Halt, Secrets, Turn};

/// Decides what happens next in a turn.
///
/// A driver may be entered from the top at any step, after a crash or a parked approval, so it
/// keeps what it must remember with [`Turn::set_value`].
#[async_trait]
pub trait Driver: Send + Sync {
    /// Works until nothing is owed, and returns the answer.
    async fn run(&self, turn: &Turn) -> Result<String, Halt>;
}

/// Carries out a task that the model delegates with the tool `agent`.
#[async_trait]
pub trait Worker: Send + Sync {
    /// What it is good for, in a sentence for the model.
    fn description(&self) -> String;

    /// What a task may do.
    fn effects(&self) -> Effects {
        Effects { external: true, ..Effects::default() }
    }

    /// Returns its report. When [`CallContext::cancelled`] resolves, it stops its work and returns.
    async fn work(&self, task: &Task, call: &CallContext) -> Result<String, ToolError>;
}

/// What a [`Worker`] is asked to do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Task {
    /// All that it is told.
    pub prompt: String,
}

impl Task {
    /// A task that says `prompt`.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into() }
    }
}

/// The person's editor, which may hold text that is not saved.
#[async_trait]
pub trait Editor: Send + Sync {
    /// Its text of a file that holds `saved`, if it has one.
    async fn text(&self, session: &SessionId, path: &Path, saved: &str) -> Option<String>;

    /// A tool has saved `text`.
    async fn show(&self, session: &SessionId, path: &Path, text: &str);
}

/// Replaces the conversation with a shorter one.
#[async_trait]
pub trait Compactor: Send + Sync {
    /// Returns what takes the place of the history. The kernel renders standing fragments afresh.
    async fn compact(&self, turn: &Turn, request: &CompactRequest<'_>) -> Result<Vec<Item>, Halt>;
}

/// What a [`Compactor`] may go by.
#[derive(Clone)]
#[non_exhaustive]
pub struct CompactRequest<'a> {
    /// The conversation. Every call in it has its result.
    pub history: &'a [Arc<Item>],
    /// What the person wants kept, if they said.
    pub focus: &'a str,
    /// With this many tokens of dialogue, the window would be full again.
    pub room: u64,
}

/// Watches events. It is called as they are logged, so it must hand slow work to a task of its own.
#[async_trait]
pub trait Observer: Send + Sync {
    /// `event` is now in the log.
    fn observe(&self, session: &SessionId, event: &Event);

    /// The session is closing, and the process may end: this is the time to finish that work.
    async fn flush(&self) {}
}

/// Keeps what the agent changes, so that it can be taken back. An error is told to the person, and the work goes on.
#[async_trait]
pub trait Checkpoints: Send + Sync {
    /// A turn begins. What takes time must go on in the background.
    async fn begin(&self, session: &SessionId, turn: u64, has_jobs: bool);

    /// A call that may write is about to run.
    async fn before(&self, effects: &Effects) -> Result<(), String>;

    /// It has run. With `has_jobs`, processes of the agent's are still at work.
    async fn after(&self, effects: &Effects, has_jobs: bool) -> Result<(), String>;

    /// The turn ends. Returns the lines that the agent added and removed.
    async fn end(&self) -> Result<(u64, u64), String>;

    /// The agent's changes in one turn, or in all that are not undone, as a unified diff.
    async fn diff(&self, session: &SessionId, turn: Option<u64>, is_running: bool) -> Result<String, String>;

    /// Restores files, or says what that would do. `None` if there is nothing to restore.
    /// By the log, the turns in `worked` changed files, so one of them without a checkpoint is a gap.
    async fn restore(&self, params: &RestoreParams, worked: &[u64]) -> Result<Option<Restoration>, String>;
}

/// The gap for a turn that changed files and has no checkpoint.
pub fn no_checkpoint(turn: u64) -> String {
    format!("the files of turn {turn}: it has no checkpoint")
}

/// An agent's key.
pub trait Signer: Send + Sync {
    /// Who vouches for it in this session, and for which grant.
    fn certificate(&self, session: &SessionId) -> AgentCertified;

    /// Signs the chain that ends at `head`.
    fn sign(&self, session: &SessionId, head: Head) -> LogSigned;
}

/// The caps on a session's work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Model requests in one turn, not counting retries.
    pub steps: u64,
    /// Working time in one turn, not counting waits for a person.
    pub time: Duration,
    /// Money and tokens over the session's life.
    pub budget: Budget,
    /// What no budget may exceed, not even one that the session had before.
    pub ceiling: Budget,
    /// How tokens count against that.
    pub weights: Weights,
    /// Money in one day, over all sessions of the store.
    pub daily: Option<Nanos>,
    /// Seconds by which that day begins before UTC's.
    pub utc_offset: i32,
}

/// What one token of each kind counts for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weights {
    /// Input that was not read from a cache.
    pub uncached_input: f64,
    /// Input that was.
    pub cached_input: f64,
    /// Output.
    pub output: f64,
}

/// The models that a session's requests go to.
#[derive(Clone)]
pub struct Models {
    /// The one that does the work.
    pub main: Arc<dyn Model>,
    /// Those that take over in turn when one is down or out of quota.
    pub fallbacks: Vec<Arc<dyn Model>>,
    /// Those for side requests, by role. The others stand behind each.
    pub roles: BTreeMap<String, Arc<dyn Model>>,
    /// How hard the model should think about the work.
    pub effort: Option<Effort>,
}

/// What a session keeps for as long as it is open. The rest is its [`Lineup`](crate::Lineup).
pub struct Parts {
    /// Where it works.
    pub folder: PathBuf,
    /// The enclosing git root, else the folder.
    pub project: PathBuf,
    /// The models that it starts with.
    pub models: Models,
    /// Files and processes.
    pub env: Arc<dyn Env>,
    /// That environment is another session's, which closes it.
    pub borrows_env: bool,
    /// Keeps what the agent changes.
    pub checkpoints: Option<Arc<dyn Checkpoints>>,
    /// The person's editor.
    pub editor: Option<Arc<dyn Editor>>,
    /// Signs the log.
    pub signer: Option<Arc<dyn Signer>>,
    /// What must not reach the log or the model.
    pub secrets: Secrets,
    /// This installation's secret, with which a person's approvals are sealed.
    pub secret_seal: Hash,
    /// Commands that must succeed before any task counts as done.
    pub checks: Vec<String>,
    /// The caps.
    pub limits: Limits,
    /// Nobody is there to approve.
    pub headless: bool,
    /// For a new session: the way in that starts it.
    pub entry: String,
    /// For a new session: the host's own names for it.
    pub labels: BTreeMap<String, String>,
}
