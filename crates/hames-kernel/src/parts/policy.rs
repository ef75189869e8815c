use async_trait::async_trait;
use hames_protocol::{Actor, CallId, Effects, Fragment, Rule};
use serde_json::Value;

use crate::Turn;

/// Allows, asks about or denies a call. Of several policies, the strictest answer wins.
#[async_trait]
pub trait Policy: Send + Sync {
    /// Judges one call. An error denies it.
    async fn check(&self, call: &PolicyRequest<'_>) -> Result<Decision, String>;

    /// Looks into a call once, before any check. This is the place for what is slow or has effects of its own.
    async fn screen(&self, _call: &PolicyRequest<'_>, _turn: &Turn) -> Screening {
        Screening::default()
    }

    /// Likewise, for a call that is about to wait for approval. Only a denial or an approval counts.
    async fn screen_question(&self, _call: &PolicyRequest<'_>, _turn: &Turn) -> Screening {
        Screening::default()
    }

    /// For the log, of a call that it allows: the rules or the mode by which it does.
    fn basis(&self, _call: &PolicyRequest<'_>) -> Option<String> {
        None
    }

    /// May approve in a person's place. Asked only when no policy denies and none needs a person.
    async fn review(&self, _call: &PolicyRequest<'_>, _question: &Question, _turn: &Turn) -> bool {
        false
    }

    /// Keeps rules that a person has allowed for the whole project.
    fn remember(&self, _rules: &[Rule]) -> Result<(), String> {
        Ok(())
    }
}

/// A valid call that has not run yet, or a further grant that a running one needs.
#[non_exhaustive]
pub struct PolicyRequest<'a> {
    /// Its number in the session.
    pub id: CallId,
    /// The tool that would run.
    pub tool: &'a str,
    /// Its arguments.
    pub arguments: &'a Value,
    /// What it would do.
    pub effects: &'a Effects,
    /// On whose word it is made.
    pub caller: Actor,
    /// What a person has allowed for this session.
    pub granted: &'a [Rule],
}

impl<'a> PolicyRequest<'a> {
    /// A call of the model's, in a session with no grants.
    pub fn new(tool: &'a str, arguments: &'a Value, effects: &'a Effects) -> Self {
        Self { id: 0, tool, arguments, effects, caller: Actor::Model, granted: &[] }
    }
}

/// What a policy has found when it looked into a call.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Screening {
    /// Why it must not run.
    pub denial: Option<String>,
    /// Why a person must approve it.
    pub question: Option<String>,
    /// It need not be confirmed. This settles no question that needs a person, and widens no sandbox.
    pub approves: bool,
    /// Arguments to run it with instead. They pass the whole gate, and are not changed again.
    pub arguments: Option<Value>,
    /// For the model, with the call's result.
    pub notes: Vec<Fragment>,
}

/// A policy's answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// No objection.
    Allow,
    /// It needs approval.
    Ask(Question),
    /// It must not run, for this reason.
    Deny(String),
}

/// Why a call needs approval.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Question {
    /// For the person.
    pub reason: String,
    /// The narrowest rules that would allow it from now on; none if no rule can.
    pub rules: Vec<Rule>,
    /// Neither a reviewer nor a saved rule can stand in for the person.
    pub needs_person: bool,
}

impl Question {
    /// One that allowing `rules` would settle.
    pub fn new(reason: impl Into<String>, rules: Vec<Rule>) -> Self {
        Self { reason: reason.into(), rules, needs_person: false }
    }

    /// One that a person must answer each time.
    pub fn for_a_person(reason: impl Into<String>) -> Self {
        Self { needs_person: true, ..Self::new(reason, Vec::new()) }
    }

    /// Both at once.
    pub fn and(self, other: Self) -> Self {
        let settled = !self.rules.is_empty() && !other.rules.is_empty();
        Self {
            reason: format!("{} {}", self.reason, other.reason),
            rules: if settled { [self.rules, other.rules].concat() } else { Vec::new() },
            needs_person: self.needs_person || other.needs_person,
        }
    }
}
