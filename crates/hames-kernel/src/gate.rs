//! The one pipeline that every call passes:
//! arguments → effects → policies → approval → durable `tool.started` → run → mask and cap → result.
//!
//! Calls are admitted in order. One whose effects collide with a running call's waits, and is then
//! judged afresh, since the earlier call may have changed what its paths mean.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use hames_protocol::*;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::approval::{Verdict, judge};
use crate::parts::{Checkpoints, Tool, ToolError};
use crate::{CallContext, Halt, Turn, arguments};

const MAX_PARALLEL: usize = 16;

/// A valid call and what it would do.
pub(crate) struct Plan {
    pub name: String,
    pub tool: Arc<dyn Tool>,
    pub arguments: Value,
    pub effects: Effects,
}

impl Plan {
    /// The session's checkpoints, if the call may write.
    pub fn checkpoints<'a>(&self, turn: &'a Turn) -> Option<&'a dyn Checkpoints> {
        turn.checkpoints().filter(|_| !self.effects.writes.is_empty() || !self.effects.runs.is_empty())
    }
}

/// Runs these open calls, and returns their results in the order in which they finished.
pub(crate) async fn run(turn: &Turn, calls: Vec<CallId>) -> Result<Vec<CallResult>, Halt> {
    let mut batch = Batch { turn, tasks: JoinSet::new(), running: BTreeMap::new(), results: Vec::new() };
    let mut outcome = Ok(());
    for id in calls {
        outcome = batch.admit(id).await;
        if outcome.is_err() {
            break;
        }
    }
    // Whatever went wrong, calls that have started are seen to their end.
    while !batch.tasks.is_empty() {
        outcome = outcome.and(batch.wait_for_one().await);
    }
    outcome.and(turn.check()).map(|()| batch.results)
}

struct Batch<'a> {
    turn: &'a Turn,
    tasks: JoinSet<(CallId, Result<CallResult, Halt>)>,
    running: BTreeMap<CallId, Effects>,
    results: Vec<CallResult>,
}

impl Batch<'_> {
    async fn admit(&mut self, id: CallId) -> Result<(), Halt> {
        let turn = self.turn;
        loop {
            let Some(open) = turn.session.read(|state| state.calls.get(&id).cloned()) else { return Ok(()) };
            let context = CallContext::new(turn, id);
            let planned = turn.unless_halted(guarded(plan(turn, &open.call, &context))).await?;
            let planned = planned.unwrap_or_else(|| {
                Err(ToolError::new("The tool failed while it checked this call, which did not run."))
            });
            let must_wait = match &planned {
                Ok(plan) => {
                    self.running.len() >= MAX_PARALLEL
                        || self.running.values().any(|other| collide(&plan.effects, other))
                }
                // It may be valid once the earlier calls are done.
                Err(_) => !self.running.is_empty(),
            };
            if must_wait {
                self.wait_for_one().await?;
                continue;
            }
            let refusal = match planned {
                Err(error) if error.status == CallStatus::NotStarted => error,
                Err(error) => ToolError::new(error.message),
                Ok(plan) => match judge(turn, &open, &plan, &plan.effects).await? {
                    Verdict::JudgeAgain => continue,
                    Verdict::Refuse(message) => ToolError { status: CallStatus::Denied, message },
                    Verdict::Run { allowed_by } => {
                        turn.unless_halted(context.save_buffers(&plan.effects)).await?;
                        if let Some(checkpoints) = plan.checkpoints(turn) {
                            turn.session
                                .tell_failure(turn.unless_halted(checkpoints.before(&plan.effects)).await?)
                                .await;
                        }
                        turn.log(
                            Actor::Kernel,
                            ToolStarted {
                                call: id,
                                tool: plan.name.clone(),
                                effects: plan.effects.clone(),
                                allowed_by,
                            },
                        )
                        .await?;
                        self.running.insert(id, plan.effects.clone());
                        self.tasks.spawn(async move { (id, context.execute(plan).await) });
                        return Ok(());
                    }
                },
            };
            self.results.push(context.finish(Actor::Kernel, None, Err(refusal)).await?);
            return Ok(());
        }
    }

    async fn wait_for_one(&mut self) -> Result<(), Halt> {
        if let Some(joined) = self.tasks.join_next().await {
            let (id, result) = joined.map_err(|panic| Halt::Failed(panic.to_string()))?;
            self.running.remove(&id);
            self.results.push(result?);
        }
        Ok(())
    }
}

/// Awaits a part's work; `None` if it panics.
pub(crate) async fn guarded<T>(work: impl Future<Output = T>) -> Option<T> {
    AssertUnwindSafe(work).catch_unwind().await.ok()
}

async fn plan(turn: &Turn, call: &Call, context: &CallContext) -> Result<Plan, ToolError> {
    let parts = &turn.session.parts;
    let (name, tool, arguments) = parts.tools.resolve(&call.name, arguments::json(call)?)?;
    let mut effects = tool.effects(&arguments, context).await?;
    effects.grants.extend(context.env().needs(&effects));
    let changes_things = effects.external || !effects.writes.is_empty() || !effects.runs.is_empty();
    if changes_things && let Some(mask) = parts.secrets.mask_in(&arguments.to_string()) {
        return Err(ToolError::new(format!(
            "This call contains {mask}, which only stands in for a secret, so it did not run: the real value would be lost. \
             Use edit on text that leaves out the secret."
        )));
    }
    Ok(Plan { name, tool, arguments, effects })
}

/// Whether the order of two calls could matter.
fn collide(a: &Effects, b: &Effects) -> bool {
    let unbounded = |effects: &Effects| effects.exclusive || effects.external || !effects.runs.is_empty();
    let disturbs = |writer: &Effects, other: &Effects| {
        let mut touched = other.reads.iter().chain(&other.writes);
        touched.any(|path| {
            writer.writes.iter().any(|written| written.starts_with(path) || path.starts_with(written))
        })
    };
    unbounded(a) || unbounded(b) || disturbs(a, b) || disturbs(b, a)
}
