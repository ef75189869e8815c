//! The traits that parts implement, and the set of parts that one session runs on.

mod env;
mod model;
mod store;
mod tool;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use env::*;
use hames_protocol::{Actor, Effects, Event, Fragment, Item, SessionId};
pub use model::*;
use serde_json::Value;
pub use store::*;
pub use tool::*;

use crate::{Halt, Secrets, Toolbox, Turn};

/// Decides what happens next in a turn.
///
/// A driver may be entered from the top at any step, after a crash or a parked approval, so it
/// keeps what it must remember with [`Turn::set_value`].
#[async_trait]
pub trait Driver: Send + Sync {
    /// Works until nothing is owed, and returns the answer.
    async fn run(&self, turn: &Turn) -> Result<String, Halt>;
}

/// Supplies the system prompt and fragments.
#[async_trait]
pub trait Context: Send + Sync {
    /// Its share of the system prompt. Asked for once, before a session's first request.
    fn system(&self, _request: &ContextRequest<'_>) -> Option<String> {
        None
    }

    /// The fragments that hold now. Asked for at each turn; only changed ones are sent again.
    async fn fragments(&self, _request: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        Ok(Vec::new())
    }
}

/// What a [`Context`] may go by.
#[non_exhaustive]
pub struct ContextRequest<'a> {
    /// Where the session works.
    pub folder: &'a Path,
    /// The project around that folder.
    pub project: &'a Path,
    /// The session's system prompt; empty while that is being put together.
    pub system: &'a str,
}

/// Replaces the conversation with a shorter one.
#[async_trait]
pub trait Compactor: Send + Sync {
    /// Returns what takes the place of `dialogue`. The kernel renders the fragments afresh.
    async fn compact(&self, turn: &Turn, dialogue: Vec<Item>) -> Result<Vec<Item>, Halt>;
}

/// Allows, asks about or denies a call. Of several policies, the strictest answer wins.
#[async_trait]
pub trait Policy: Send + Sync {
    /// Judges one call. An error denies it.
    async fn check(&self, call: &PolicyRequest<'_>) -> Result<Decision, String>;
}

/// A valid call that has not run yet.
#[non_exhaustive]
pub struct PolicyRequest<'a> {
    /// The tool that would run.
    pub tool: &'a str,
    /// Its arguments.
    pub arguments: &'a Value,
    /// What it would do.
    pub effects: &'a Effects,
    /// On whose word it is made.
    pub caller: Actor,
}

/// A policy's answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// No objection.
    Allow,
    /// A person must approve, for this reason.
    Ask(String),
    /// It must not run, for this reason.
    Deny(String),
}

/// Watches events. It is called as they are logged, so it must hand slow work to a task of its own.
pub trait Observer: Send + Sync {
    /// `event` is now in the log.
    fn observe(&self, session: &SessionId, event: &Event);
}

/// The caps on one turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Model requests, not counting retries.
    pub steps: u64,
    /// Working time, not counting waits for a person.
    pub time: Duration,
}

/// Everything that one session runs on.
pub struct Parts {
    /// Where it works.
    pub folder: PathBuf,
    /// The enclosing git root, else the folder.
    pub project: PathBuf,
    /// The loop.
    pub driver: Arc<dyn Driver>,
    /// The model.
    pub model: Arc<dyn Model>,
    /// The tools.
    pub tools: Toolbox,
    /// The prompt and fragments, in order.
    pub contexts: Vec<Arc<dyn Context>>,
    /// Shortens the conversation when the driver asks.
    pub compactor: Option<Arc<dyn Compactor>>,
    /// The policies, each with its row's id.
    pub policies: Vec<(String, Arc<dyn Policy>)>,
    /// Files and processes.
    pub env: Arc<dyn Env>,
    /// The watchers.
    pub observers: Vec<Arc<dyn Observer>>,
    /// What must not reach the log or the model.
    pub secrets: Secrets,
    /// The caps on each turn.
    pub limits: Limits,
    /// Nobody is there to approve.
    pub headless: bool,
}
