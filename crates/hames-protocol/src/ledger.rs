//! The cost report: what `cost/report` is asked, and what it answers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Prices, SessionId};

/// Adds up what stored sessions have used.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CostParams {
    /// What each row stands for.
    pub by: Grouping,
    /// Only this session.
    pub session: Option<SessionId>,
    /// Only sessions that have all of these labels.
    pub labels: BTreeMap<String, String>,
    /// Only what happened from this time on, in milliseconds since the Unix epoch.
    pub since: u64,
    /// Seconds by which the client's day begins before UTC's.
    pub utc_offset: i32,
    /// Prices every token at these, in place of what it cost.
    pub reprice: Option<Prices>,
}

/// What the rows of a cost report stand for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    /// A session.
    #[default]
    Session,
    /// A calendar day.
    Day,
    /// A project.
    Project,
    /// A model.
    Model,
    /// The main agent, or a side request's role.
    Agent,
    /// A way in, such as `exec`.
    Entry,
    /// A value of the label with this name.
    Label(String),
}

/// A cost report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CostReport {
    /// One for each group, by name.
    pub rows: Vec<CostRow>,
    /// All of them together.
    pub total: CostRow,
    /// Each time that input which had been sent before was not served from a cache.
    pub cache_breaks: Vec<CacheBreak>,
    /// Why any session is counted only in part.
    pub problems: Vec<String>,
}

/// What one group used. A sum of money is `None` if any part of it has no price.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CostRow {
    /// The group.
    pub name: String,
    /// Input tokens that no cache was used for.
    pub input: u64,
    /// Input tokens written to a cache.
    pub cache_write: u64,
    /// Input tokens read from a cache.
    pub cache_read: u64,
    /// Output tokens.
    pub output: u64,
    /// Some tokens were not reported, but estimated.
    pub estimated: bool,
    /// Replies received.
    pub requests: u64,
    /// Attempts that failed and were made again.
    pub retries: u64,
    /// Tool calls.
    pub calls: u64,
    /// The most turns that ran at one time.
    pub peak_agents: u64,
    /// The turns' time, added up.
    pub seconds: f64,
    /// Files changed, added up over turns.
    pub files_changed: u64,
    /// Lines added, likewise.
    pub lines_added: u64,
    /// Lines removed, likewise.
    pub lines_removed: u64,
    /// Times that a person stepped in: interrupts, denials and undos.
    pub takeovers: u64,
    /// Turns that worked on an input.
    pub tasks: u64,
    /// Those whose check passed or that a person accepted.
    pub accepted: u64,
    /// `accepted` over `tasks`.
    pub success_rate: Option<f64>,
    /// What tools charged, and gateways beyond the tokens' price. It is part of `cost_usd`.
    pub fees_usd: f64,
    /// All that it cost.
    pub cost_usd: Option<f64>,
    /// `cost_usd` over `accepted`, so failed tasks are paid for by those that succeed.
    pub cost_per_accepted_usd: Option<f64>,
}

/// A request whose prefix was not served from the cache.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CacheBreak {
    /// Its session.
    pub session: SessionId,
    /// The event that holds its reply.
    pub seq: u64,
    /// Why.
    pub cause: String,
    /// The tokens that the cache would otherwise have served.
    pub tokens: u64,
    /// What they cost beyond the cached price.
    pub cost_usd: Option<f64>,
}
