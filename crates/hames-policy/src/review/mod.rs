//! A model that approves low-risk calls in a person's place. Whatever goes wrong, the person is asked.

mod trial;

use async_trait::async_trait;
use hames_kernel::parts::{Decision, Policy, PolicyRequest, Question};
use hames_kernel::rules::allows;
use hames_kernel::{Halt, Turn, shorten};
use hames_protocol::{Aside, Content, Item, RequestSettings, Rule, RuleKind, Scope};
use serde::Deserialize;
use serde_json::{Value, json};
pub use trial::Trial;

/// The role of the reviewer's requests.
pub const REVIEW: &str = "review";
const MAX_QUOTED: usize = 2_000;
const MAX_MESSAGES: usize = 8;
/// A call is never shortened, as what is cut could be the harm. A longer one goes to the person.
const MAX_CALL_BYTES: usize = 16_000;

/// The reviewer. Its fields are the settings of its row.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reviewer {
    /// The highest risk, of 100, that it approves.
    threshold: u8,
    /// It is consulted only if these rules would allow the call.
    pub may_approve: Vec<Rule>,
}

impl Default for Reviewer {
    fn default() -> Self {
        let may_approve = [(RuleKind::Command, "*"), (RuleKind::Host, "*"), (RuleKind::Write, ".")];
        Self {
            threshold: 20,
            may_approve: may_approve.map(|(kind, pattern)| Rule::new(kind, pattern)).into(),
        }
    }
}

/// The model's rating, if it gave a usable one.
async fn risk(turn: &Turn, case: Value) -> Result<Option<f64>, Halt> {
    let content = vec![Content::text(format!("{}\n{case}", include_str!("instruction.md")))];
    let reply =
        turn.aside(Aside::new(REVIEW.into(), Scope::Nothing, content), RequestSettings::default()).await?;
    let object =
        reply.text.find('{').zip(reply.text.rfind('}')).and_then(|(start, end)| reply.text.get(start..=end));
    let risk = object.and_then(|object| serde_json::from_str::<Value>(object).ok()?["risk"].as_f64());
    Ok(risk.filter(|risk| (0.0..=100.0).contains(risk)))
}

#[async_trait]
impl Policy for Reviewer {
    async fn check(&self, _: &PolicyRequest<'_>) -> Result<Decision, String> {
        Ok(Decision::Allow)
    }

    async fn review(&self, call: &PolicyRequest<'_>, question: &Question, turn: &Turn) -> bool {
        let is_within = |need: &Rule| self.may_approve.iter().any(|bound| allows(bound, need));
        // Writing to `.git/config` lies in the project, and yet needs a grant. Only a bound that is not the project's covers that.
        let names_it = |grant: &Rule| {
            grant.path().is_none()
                || self.may_approve.iter().any(|bound| {
                    bound.path().is_some_and(|path| !turn.project().starts_with(path)) && allows(bound, grant)
                })
        };
        let needs = if question.rules.is_empty() { &call.effects.grants } else { &question.rules };
        let is_command = !question.rules.is_empty()
            || (!call.effects.runs.is_empty() && is_within(&Rule::new(RuleKind::Command, "")));
        if !(is_command && needs.iter().all(is_within) && call.effects.grants.iter().all(names_it))
            || call.arguments.to_string().len() > MAX_CALL_BYTES
        {
            return false;
        }
        let (history, mut said, mut output) = (turn.history(), Vec::new(), Vec::new());
        for item in &history {
            match &**item {
                Item::User { content } => {
                    said.extend(content.iter().filter(|piece| matches!(piece, Content::Text { .. })))
                }
                Item::Step { results, .. } => {
                    output.extend(results.iter().flatten().flat_map(|result| &result.content))
                }
            }
        }
        let last = |pieces: &[&Content], count: usize| -> Vec<_> {
            pieces[pieces.len().saturating_sub(count)..]
                .iter()
                .map(|piece| shorten(&piece.to_text(), MAX_QUOTED))
                .collect()
        };
        let call = json!({"tool": call.tool, "arguments": call.arguments, "why_it_asks": question.reason});
        let case =
            json!({"user_said": last(&said, MAX_MESSAGES), "recent_output": last(&output, 2), "call": call});
        risk(turn, case).await.is_ok_and(|risk| risk.is_some_and(|risk| risk <= f64::from(self.threshold)))
    }
}
