use std::path::Path;

use async_trait::async_trait;
use hames_protocol::methods::{CommandListing, Loaded};
use hames_protocol::{Actor, CallStatus, Content, Effects, Fragment, Values};
use serde_json::Value;

use crate::{CallContext, Turn};

/// Supplies the system prompt and fragments: standing ones, and those that an input or a call brings about.
#[async_trait]
pub trait Context: Send + Sync {
    /// Its share of the system prompt. Asked for once, before a session's first request.
    async fn system(&self, _request: &ContextRequest<'_>) -> Option<String> {
        None
    }

    /// The fragments that hold now. Asked for at each turn and compaction; only changed ones are sent again.
    async fn fragments(&self, _request: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        Ok(Vec::new())
    }

    /// Work that is due at `moment`. The fragments are asked for afterwards.
    async fn at(&self, _moment: Moment, _turn: &Turn) {}

    /// Fragments to go with a person's input, which is about to reach the model. An error keeps the input from it.
    async fn with_input(&self, _input: &[Content], _turn: &Turn) -> Result<Vec<Fragment>, String> {
        Ok(Vec::new())
    }

    /// Fragments to add to the result of a call that has run.
    async fn with_result(&self, _result: &Finished<'_>, _call: &CallContext) -> Vec<Fragment> {
        Vec::new()
    }

    /// Why the agent must go on, although it would end its turn with `answer`.
    async fn objection(&self, _answer: &str, _turn: &Turn) -> Option<String> {
        None
    }

    /// Prompts that a person can send by name.
    fn commands(&self) -> Vec<CommandListing> {
        Vec::new()
    }

    /// The text of one of those, with what the person added. `None` if it has none of that name.
    async fn expand(&self, _name: &str, _arguments: &str) -> Option<Result<String, String>> {
        None
    }

    /// What it has loaded or skipped, and from where.
    async fn loaded(&self) -> Vec<Loaded> {
        Vec::new()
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
    /// What parts keep in the log.
    pub values: &'a Values,
}

/// A point in a turn.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Moment {
    /// It begins, or goes on after a restart.
    Start,
    /// The conversation is about to be summarised.
    Compacting,
    /// The summary is ready, and about to take its place.
    Compacted,
}

/// A call that has run.
#[non_exhaustive]
pub struct Finished<'a> {
    /// Its turn.
    pub turn: &'a Turn,
    /// On whose word it was made.
    pub caller: Actor,
    /// Its tool.
    pub tool: &'a str,
    /// Its arguments.
    pub arguments: &'a Value,
    /// What it declared.
    pub effects: &'a Effects,
    /// How it ended.
    pub status: CallStatus,
    /// Its result, masked.
    pub text: &'a str,
}
