//! Calls that a running call makes. Each passes the gate and is logged like any other.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use hames_protocol::*;
use serde_json::Value;

use crate::journal::entries;
use crate::parts::{Tool, ToolError};
use crate::repair::inner_calls;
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
        ToolSpec::new(String::new(), String::new(), Value::Null)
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

async fn nest(
    call: &CallContext,
    calls: Vec<(String, Value)>,
    stand_in: Option<Arc<dyn Tool>>,
) -> Result<Vec<CallResult>, Halt> {
    let (within, secrets) = (Some(call.id().1), call.secrets().clone());
    // Tracked, so that calls which have started are seen to their end, whatever becomes of this one.
    let work = |turn: crate::Turn| async move {
        let mut ids = Vec::new();
        let made = |state: &State| {
            let made = calls.into_iter().zip(state.last.call + 1..).map(|((name, arguments), id)| {
                ids.push(id);
                let call =
                    Call { id, name, arguments: secrets.mask(arguments.to_string()), ..Call::default() };
                CallMade::new(call, Actor::Tool).within(within).into()
            });
            entries(Actor::Tool, made)
        };
        turn.session.journal.log_with(made).await?;
        let mut results: BTreeMap<_, _> = gate::run(&turn, ids.clone(), stand_in).await?;
        ids.iter().map(|id| results.remove(id).ok_or(Halt::Interrupted)).collect()
    };
    call.turn.check()?;
    call.turn
        .tasks
        .spawn(work(call.turn.clone()))
        .await
        .unwrap_or_else(|panic| Err(Halt::Failed(panic.to_string())))
}

/// Makes these calls, overlapping those whose effects are disjoint. The tool that does so must be `exclusive`.
pub async fn call_all(call: &CallContext, calls: Vec<(String, Value)>) -> Result<Vec<CallResult>, Halt> {
    nest(call, calls, None).await
}

/// Has the gate judge what a worker wants to do, as if it were a call of `tool`. An error is the reason against it.
pub async fn permit(
    call: &CallContext,
    tool: &str,
    arguments: Value,
    effects: Effects,
) -> Result<(), String> {
    let arguments: Value =
        serde_json::from_str(&call.secrets().mask(arguments.to_string())).unwrap_or_default();
    let stand_in = Arc::new(StandIn { arguments: arguments.clone(), effects });
    match nest(call, vec![(tool.into(), arguments)], Some(stand_in))
        .await
        .map_err(|halt| halt.to_string())?
        .pop()
    {
        Some(CallResult { status: CallStatus::Ok, .. }) => Ok(()),
        refused => Err(refused.map(|result| Content::join(&result.content)).unwrap_or_default()),
    }
}

/// Logs what a worker has told, and books what it has used. Once a cap is passed, that stops the turn.
pub async fn relay(
    call: &CallContext,
    update: Value,
    usage: Option<Usage>,
    cost: Option<Nanos>,
) -> Result<(), Halt> {
    let (session, text) = (&call.turn.session, call.secrets().mask(update.to_string()));
    let whole =
        Some(&text).filter(|text| text.len() <= MAX_UPDATE).and_then(|text| serde_json::from_str(text).ok());
    let reported = WorkerReported {
        call: call.id().1,
        update: whole.unwrap_or_else(|| shorten(&text, MAX_UPDATE).into()),
        usage,
        cost,
    };
    session.journal.log(Actor::Tool, reported).await?;
    if usage.is_some() || cost.is_some() {
        budget::book(session, cost.unwrap_or(0)).await?;
        session.report().await?;
        require_budget(call).await?;
    }
    Ok(())
}

/// Stops the turn if nothing is left of a cap.
pub async fn require_budget(call: &CallContext) -> Result<(), Halt> {
    budget::require_some(&call.turn.session)
        .await
        .inspect_err(|halt| call.turn.halt(call.turn.stop_tree(halt.clone())))
}

/// What became of the calls that `call` has made, in a list for the model.
pub fn outcomes(call: &CallContext) -> String {
    let list = |state: &State| state.calls.get(&call.id().1).map(|open| inner_calls(state, open));
    call.turn.session.read(list).unwrap_or_default()
}
