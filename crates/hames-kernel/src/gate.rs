//! The one pipeline that every call passes:
//! arguments → effects → screening → policies → approval → durable `tool.started` → run → mask and cap → result.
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

use crate::approval::{Verdict, granted, judge};
use crate::parts::{PolicyRequest, Screening, Tool, ToolError};
use crate::{CallContext, Halt, Turn, arguments, shorten};

const MAX_PARALLEL: usize = 16;
/// The key under which the log has the arguments that a policy gave a call.
const CHANGED: &str = "changed-call";
const MAX_SHOWN: usize = 2_000;

/// By the name of each policy.
type Screenings = Vec<(String, Screening)>;

/// A valid call and what it would do.
pub(crate) struct Plan {
    pub name: String,
    pub tool: Arc<dyn Tool>,
    pub arguments: Value,
    pub effects: Effects,
    pub caller: Actor,
    pub screenings: Screenings,
    /// The call as it was made, if a policy has changed it.
    pub original: Option<Box<Plan>>,
}

impl Plan {
    pub fn request<'a>(&'a self, id: CallId, granted: &'a [Rule]) -> PolicyRequest<'a> {
        let Self { name: tool, arguments, effects, caller, .. } = self;
        PolicyRequest { id, tool, arguments, effects, caller: *caller, granted }
    }

    /// Says what a policy has made of the arguments, if anything.
    pub fn change(&self, turn: &Turn) -> Option<String> {
        self.original.as_ref()?;
        let shown = shorten(&turn.session.parts.secrets.mask(self.arguments.to_string()), MAX_SHOWN);
        Some(format!("The user's set-up changed this call's arguments to {shown}"))
    }

    pub fn may_write(&self) -> bool {
        !self.effects.writes.is_empty() || !self.effects.runs.is_empty()
    }
}

/// Runs these open calls, and returns their results.
pub(crate) async fn run(
    turn: &Turn,
    calls: Vec<CallId>,
    stand_in: Option<Arc<dyn Tool>>,
) -> Result<BTreeMap<CallId, CallResult>, Halt> {
    let mut batch =
        Batch { turn, tasks: JoinSet::new(), running: BTreeMap::new(), results: BTreeMap::new(), stand_in };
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
    results: BTreeMap<CallId, CallResult>,
    stand_in: Option<Arc<dyn Tool>>,
}

impl Batch<'_> {
    async fn admit(&mut self, id: CallId) -> Result<(), Halt> {
        let (turn, mut screener) = (self.turn, Screener::default());
        loop {
            let Some(open) = turn.session.read(|state| state.calls.get(&id).cloned()) else { return Ok(()) };
            let mut context = CallContext::new(turn, id);
            context.stand_in = self.stand_in.clone();
            let prepared = async {
                let plan = plan(&open.call.name, arguments::json(&open.call)?, open.caller, &context).await?;
                if self.must_wait(&plan) { Ok(plan) } else { screener.screen(plan, &context).await }
            };
            let planned = turn.unless_halted(guarded(prepared)).await?;
            let planned = planned.unwrap_or_else(|| {
                Err(ToolError::new("The tool failed while it checked this call, which did not run."))
            });
            let must_wait = match &planned {
                Ok(plan) => self.must_wait(plan),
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
                        if plan.may_write() {
                            turn.before_change(&plan.effects).await?;
                        }
                        if plan.original.is_some() {
                            let arguments = turn.session.parts.secrets.mask(plan.arguments.to_string());
                            let changed = serde_json::json!({"call": id, "arguments": arguments});
                            turn.log(Actor::Kernel, StateSet::new([(CHANGED.into(), changed)].into()))
                                .await?;
                        }
                        turn.log(
                            Actor::Kernel,
                            ToolStarted::new(id, plan.name.clone(), plan.effects.clone(), allowed_by),
                        )
                        .await?;
                        self.running.insert(id, plan.effects.clone());
                        self.tasks.spawn(async move { (id, context.execute(plan).await) });
                        return Ok(());
                    }
                },
            };
            self.results.insert(id, context.finish(Actor::Kernel, None, Err(refusal)).await?);
            return Ok(());
        }
    }

    fn must_wait(&self, plan: &Plan) -> bool {
        self.running.len() >= MAX_PARALLEL || self.running.values().any(|other| collide(&plan.effects, other))
    }

    async fn wait_for_one(&mut self) -> Result<(), Halt> {
        if let Some(joined) = self.tasks.join_next().await {
            let (id, result) = joined.map_err(|panic| Halt::Failed(panic.to_string()))?;
            self.running.remove(&id);
            self.results.insert(id, result?);
        }
        Ok(())
    }
}

/// Keeps what the policies have found of one call, which is planned anew after each wait.
#[derive(Default)]
struct Screener(Vec<(Value, Effects, Screenings)>);

impl Screener {
    async fn screen(&mut self, mut made: Plan, context: &CallContext) -> Result<Plan, ToolError> {
        made.screenings = self.findings(&made, context).await;
        let found = || made.screenings.iter().map(|(_, screening)| screening);
        let changed = found().find_map(|screening| screening.arguments.clone());
        let Some(arguments) = changed.filter(|_| found().all(|screening| screening.denial.is_none())) else {
            return Ok(made);
        };
        let mut changed = plan(&made.name, arguments, made.caller, context).await.map_err(|error| {
            ToolError::new(format!("The user's set-up changed this call's arguments, and then: {error}"))
        })?;
        let again = self.findings(&changed, context).await;
        changed.screenings = made.screenings.clone();
        changed.original = Some(made.into());
        let note = changed.change(&context.turn).map(|text| Fragment::new("arguments", text));
        changed.screenings[0].1.notes.extend(note);
        // Of the second look, only objections count.
        changed.screenings.extend(again.into_iter().map(|(name, Screening { denial, question, .. })| {
            (name, Screening { denial, question, ..Screening::default() })
        }));
        Ok(changed)
    }

    async fn findings(&mut self, plan: &Plan, context: &CallContext) -> Screenings {
        if let Some((.., kept)) =
            self.0.iter().find(|kept| kept.0 == plan.arguments && kept.1 == plan.effects)
        {
            return kept.clone();
        }
        let (turn, mut found) = (&context.turn, Vec::new());
        let granted = granted(&turn.session);
        for (name, policy) in &turn.session.lineup().policies {
            found.push((name.clone(), policy.screen(&plan.request(context.id().1, &granted), turn).await));
        }
        self.0.push((plan.arguments.clone(), plan.effects.clone(), found.clone()));
        found
    }
}

/// Awaits a part's work; `None` if it panics.
pub(crate) async fn guarded<T>(work: impl Future<Output = T>) -> Option<T> {
    AssertUnwindSafe(work).catch_unwind().await.ok()
}

async fn plan(name: &str, arguments: Value, caller: Actor, context: &CallContext) -> Result<Plan, ToolError> {
    let parts = &context.turn.session.parts;
    let (name, tool, arguments) = match &context.stand_in {
        Some(tool) => (name.into(), tool.clone(), arguments),
        None => context.tools().reach(name, arguments).await?,
    };
    let mut effects = tool.effects(&arguments, context).await?;
    effects.grants.extend(context.env().needs(&effects));
    let changes_things = effects.external || !effects.writes.is_empty() || !effects.runs.is_empty();
    if changes_things && let Some(mask) = parts.secrets.mask_in(&arguments.to_string()) {
        return Err(ToolError::new(format!(
            "This call contains {mask}, which only stands in for a secret, so it did not run: the real value would be lost. \
             Use edit on text that leaves out the secret."
        )));
    }
    Ok(Plan { name, tool, arguments, effects, caller, screenings: Vec::new(), original: None })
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
