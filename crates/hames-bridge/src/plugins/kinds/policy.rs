use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::FutureExt;
use hames_kernel::Turn;
use hames_kernel::parts::{Decision, Policy, PolicyRequest, Question, Screening};
use hames_protocol::{Rule, SessionId};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use crate::plugins::Remote;
use crate::plugins::callbacks::Scope;
use crate::plugins::remote::{failed, wrapped};

/// A plugin's policy.
pub struct RemotePolicy {
    remote: Remote,
    inner: Option<Arc<dyn Policy>>,
    session: OnceLock<SessionId>,
}

impl RemotePolicy {
    /// Of the wrapped policy, all but its checks go on as before.
    pub fn new(remote: Remote, inner: Option<Arc<dyn Policy>>) -> Self {
        Self { remote, inner, session: OnceLock::new() }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Word {
    Allow,
    Ask,
    Deny,
}

#[derive(Deserialize)]
#[serde(expecting = "a decision: allow, ask or deny")]
struct Answer {
    decision: Word,
    reason: Option<String>,
}

#[async_trait]
impl Policy for RemotePolicy {
    async fn check(&self, call: &PolicyRequest<'_>) -> Result<Decision, String> {
        let (Self { remote, inner, session }, asked) = (self, &Mutex::new(None));
        let next = |_| {
            async move {
                Ok(match wrapped(inner)?.check(call).await.map_err(failed)? {
                    Decision::Allow => json!({"decision": "allow"}),
                    Decision::Deny(reason) => json!({"decision": "deny", "reason": reason}),
                    Decision::Ask(question) => {
                        json!({"decision": "ask", "reason": asked.lock().insert(question).reason})
                    }
                })
            }
            .boxed()
        };
        let params = json!({
            "session": session.get(), "call": call.id, "tool": call.tool,
            "arguments": call.arguments, "effects": call.effects, "caller": call.caller,
        });
        let Answer { decision, reason } = remote
            .ask("check", params, &Scope::default(), &next)
            .await
            .map_err(|fault| remote.explain(&fault))?;
        let reason = reason
            .filter(|reason| !reason.is_empty())
            .unwrap_or_else(|| format!("the policy {} says so.", remote.name()));
        Ok(match decision {
            Word::Allow => Decision::Allow,
            Word::Deny => Decision::Deny(reason),
            // The wrapped policy's own question keeps the rules that would settle it.
            Word::Ask => Decision::Ask(
                asked
                    .lock()
                    .take()
                    .filter(|own| own.reason == reason)
                    .unwrap_or(Question::for_a_person(reason)),
            ),
        })
    }

    async fn screen(&self, call: &PolicyRequest<'_>, turn: &Turn) -> Screening {
        self.session.get_or_init(|| turn.session_id().clone());
        let Some(inner) = &self.inner else { return Screening::default() };
        inner.screen(call, turn).await
    }

    async fn screen_question(&self, call: &PolicyRequest<'_>, turn: &Turn) -> Screening {
        let Some(inner) = &self.inner else { return Screening::default() };
        inner.screen_question(call, turn).await
    }

    async fn review(&self, call: &PolicyRequest<'_>, question: &Question, turn: &Turn) -> bool {
        let Some(inner) = &self.inner else { return false };
        inner.review(call, question, turn).await
    }

    fn remember(&self, rules: &[Rule]) -> Result<(), String> {
        self.inner.as_ref().map_or(Ok(()), |inner| inner.remember(rules))
    }
}
