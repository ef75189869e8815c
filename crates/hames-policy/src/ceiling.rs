//! The part of a managed policy that judges calls.

use async_trait::async_trait;
use hames_kernel::parts::{Decision, Policy, PolicyRequest};
use hames_kernel::rules::allows;
use hames_protocol::{Rule, RuleKind};

use crate::permissions::{needs, restriction};

/// What no rule, grant or answer below it can widen.
#[derive(Clone, Debug, Default)]
pub struct Ceiling {
    /// Its file.
    pub origin: String,
    /// What a person must approve each time.
    pub ask: Vec<Rule>,
    /// What never happens.
    pub deny: Vec<Rule>,
    /// For each of these kinds, nothing but what `only` names can be had.
    pub closed: Vec<RuleKind>,
    /// See `closed`.
    pub only: Vec<Rule>,
}

impl Ceiling {
    /// Whether `need` can be granted at all.
    pub fn admits(&self, need: &Rule) -> bool {
        !self.closed.contains(&need.kind) || self.only.iter().any(|rule| rule == need || allows(rule, need))
    }
}

#[async_trait]
impl Policy for Ceiling {
    async fn check(&self, call: &PolicyRequest<'_>) -> Result<Decision, String> {
        let author = format!("the policy {}", self.origin);
        Ok(match needs(call).into_iter().find(|need| !self.admits(need)) {
            Some(need) => Decision::Deny(format!(
                "{author} does not admit {need}. Do not look for another way to do this."
            )),
            None => restriction(call, &self.deny, &self.ask, &author),
        })
    }
}
