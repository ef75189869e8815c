//! Calls that a running call makes. Each passes the gate and is logged like any other.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use hames_protocol::*;
use serde_json::Value;

use crate::journal::entries;
use crate::parts::{Tool, ToolError};
use crate::{CallContext, Halt, State, budget, gate, shorten};

const MAX_UPDATE: usize = 16_000;

/// Stands for what another program is about to do, and so does nothing itself.
struct StandIn {
    arguments: Value,
    effects: Effects,
}

#[async_trait]
impl Tool for StandIn {
    fn spec(&self) -> ToolSpec {
        ToolSpec { name: String::new(), description: String::new(), parameters: Value::Null }
    }

    async fn effects(&self, arguments: &Value, _: &CallContext) -> Result<Effects, ToolError> {
        if *arguments == self.arguments {
            Ok(self.effects.clone())
        } else {
            Err(ToolError::new("a worker's call cannot be changed."))
        }
    }

    async fn run(&self, _: &Value, _: &CallContext) -> Result<Vec<Content>, ToolError> {
        Ok(vec![Content::text("Allowed. The worker carries it out itself.")])
    }
}

#[doc(hidden)]
impl CallContext {
    async fn nest(
        &self,
        calls: Vec<(String, Value)>,
        stand_in: Option<Arc<dyn Tool>>,
    ) -> Result<Vec<CallResult>, Halt> {
        let (within, secrets) = (Some(self.id().1), self.secrets().clone());
        // Tracked, so that calls which have started are seen to their end, whatever becomes of this one.
        let work = |turn: crate::Turn| async move {
            let mut ids = Vec::new();
            let made = |state: &State| {
                let made = calls.into_iter().zip(state.last.call + 1..).map(|((name, arguments), id)| {
                    ids.push(id);
                    let call =
                        Call { id, name, arguments: secrets.mask(arguments.to_string()), ..Call::default() };
                    CallMade { call, caller: Actor::Tool, within, agent: None }.into()
                });
                entries(Actor::Tool, made)
            };
            turn.session.journal.log_with(made).await?;
            let mut results: BTreeMap<_, _> = gate::run(&turn, ids.clone(), stand_in).await?;
            ids.iter().map(|id| results.remove(id).ok_or(Halt::Interrupted)).collect()
        };
        self.turn.check()?;
        self.turn
            .tasks
            .spawn(work(self.turn.clone()))
            .await
            .unwrap_or_else(|panic| Err(Halt::Failed(panic.to_string())))
    }

    /// Makes these calls, overlapping those whose effects are disjoint. The tool that does so must be `exclusive`.
    pub async fn call_all(&self, calls: Vec<(String, Value)>) -> Result<Vec<CallResult>, Halt> {
        self.nest(calls, None).await
    }

    /// Has the gate judge what a worker wants to do, as if it were a call of `tool`. An error is the reason against it.
    pub async fn permit(&self, tool: &str, arguments: Value, effects: Effects) -> Result<(), String> {
        let arguments: Value =
            serde_json::from_str(&self.secrets().mask(arguments.to_string())).unwrap_or_default();
        let stand_in = Arc::new(StandIn { arguments: arguments.clone(), effects });
        match self
            .nest(vec![(tool.into(), arguments)], Some(stand_in))
            .await
            .map_err(|halt| halt.to_string())?
            .pop()
        {
            Some(CallResult { status: CallStatus::Ok, .. }) => Ok(()),
            refused => Err(refused.map(|result| Content::join(&result.content)).unwrap_or_default()),
        }
    }

    /// Logs what a worker has told, and books what it has used. Once a cap is passed, that stops the turn.
    pub async fn relay(&self, update: Value, usage: Option<Usage>, cost: Option<Nanos>) -> Result<(), Halt> {
        let (session, text) = (&self.turn.session, self.secrets().mask(update.to_string()));
        let whole = Some(&text)
            .filter(|text| text.len() <= MAX_UPDATE)
            .and_then(|text| serde_json::from_str(text).ok());
        let reported = WorkerReported {
            call: self.id().1,
            update: whole.unwrap_or_else(|| shorten(&text, MAX_UPDATE).into()),
            usage,
            cost,
        };
        session.journal.log(Actor::Tool, reported).await?;
        if usage.is_some() || cost.is_some() {
            budget::book(session, cost.unwrap_or(0)).await?;
            session.report().await?;
            self.require_budget().await?;
        }
        Ok(())
    }

    /// Stops the turn if nothing is left of a cap.
    pub async fn require_budget(&self) -> Result<(), Halt> {
        budget::require_some(&self.turn.session)
            .await
            .inspect_err(|halt| self.turn.halt(self.turn.stop_tree(halt.clone())))
    }
}
