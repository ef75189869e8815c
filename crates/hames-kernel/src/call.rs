//! One admitted call: what its tool may use, and how its output reaches the log.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hames_protocol::*;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use crate::gate::{Plan, guarded};
use crate::parts::{Env, Finished, Tool, ToolError, Traffic};
use crate::repair::outcome_unknown;
use crate::{Halt, Lineup, Secrets, Toolbox, Turn, approval, budget, shorten, wake};

/// The most bytes of one result that reach the model.
const MAX_OUTPUT: usize = 30_000;
/// Room for the notes that a tool adds to output which it has already capped.
const SLACK: usize = 2_000;
/// How long a cancelled tool has to stop its work.
const GRACE: Duration = Duration::from_secs(5);

const MAX_TARGETS: usize = 500;
const MAX_DIFF: usize = 16_000;

/// Quick calls log only their result.
const FIRST_PROGRESS: Duration = Duration::from_millis(100);
const PROGRESS_EVERY: Duration = Duration::from_millis(250);
const MAX_PROGRESS: usize = 2_000;
/// Once a call has logged this much progress, it is logged seldom.
const CHATTY: (usize, Duration) = (256_000, Duration::from_secs(5));

/// What a tool may use during one call.
pub struct CallContext {
    pub(crate) turn: Turn,
    id: CallId,
    env: Arc<dyn Env>,
    lineup: Arc<Lineup>,
    /// Takes the place of whichever tool the call names.
    pub(crate) stand_in: Option<Arc<dyn Tool>>,
    values: Mutex<Values>,
    progress: Mutex<String>,
    diff: Mutex<String>,
    fee: AtomicU64,
}

pub(crate) fn granting(turn: &Turn, once: &[Rule]) -> Arc<dyn Env> {
    let parts = &turn.session.parts;
    let lasting = approval::granted(&turn.session);
    parts.env.granting(&lasting, once).unwrap_or_else(|| parts.env.clone())
}

impl CallContext {
    pub(crate) fn new(turn: &Turn, id: CallId) -> Self {
        Self {
            turn: turn.clone(),
            id,
            env: granting(turn, &[]),
            lineup: turn.session.lineup(),
            stand_in: None,
            values: Mutex::default(),
            progress: Mutex::default(),
            diff: Mutex::default(),
            fee: AtomicU64::default(),
        }
    }

    /// The session, and the call's number in it. Together they name the call for ever, as an idempotency key must.
    pub fn id(&self) -> (&SessionId, CallId) {
        (self.turn.session.id(), self.id)
    }

    /// Whether a person has been asked about the call and has not allowed it, so that it cannot run yet.
    pub fn is_waiting(&self) -> bool {
        let waits = |open: &crate::state::OpenCall| {
            open.asked.is_some() && !open.answer.as_ref().is_some_and(|answer| answer.allow)
        };
        self.turn.session.read(|state| state.calls.get(&self.id).is_some_and(waits))
    }

    /// What the gate has allowed the call to do, once it runs.
    pub fn effects(&self) -> Effects {
        self.turn.session.read(|state| state.calls.get(&self.id)?.started.clone()).unwrap_or_default()
    }

    /// The root of its session's tree, which is the session that a client knows.
    #[doc(hidden)]
    pub fn root_id(&self) -> &SessionId {
        self.turn.session.root().id()
    }

    /// Its turn. Sampling or calling through that would wait for this very call.
    #[doc(hidden)]
    pub fn turn(&self) -> &Turn {
        &self.turn
    }

    /// The session's labels.
    pub fn labels(&self) -> std::collections::BTreeMap<String, String> {
        self.turn.session.read(|state| state.labels.clone())
    }

    /// Files and processes.
    pub fn env(&self) -> &Arc<dyn Env> {
        &self.env
    }

    /// The folder that the session started in.
    pub fn folder(&self) -> &Path {
        self.env.folder().unwrap_or(&self.turn.session.parts.folder)
    }

    /// The project around that folder.
    pub fn project(&self) -> &Path {
        self.env.folder().unwrap_or(&self.turn.session.parts.project)
    }

    /// The session's tools.
    #[doc(hidden)]
    pub fn tools(&self) -> &Toolbox {
        &self.lineup.tools
    }

    /// The kernel masks every result, but a tool that cuts text must mask it first.
    pub fn secrets(&self) -> &Secrets {
        &self.turn.session.parts.secrets
    }

    /// How many bytes of result fit: at most about a quarter of the model's window.
    pub fn output_limit(&self) -> usize {
        let window = self.turn.window(None);
        window.map_or(MAX_OUTPUT, |tokens| tokens.clamp(1_000, MAX_OUTPUT as u64) as usize)
    }

    /// A value kept in the log.
    pub fn value(&self, key: &str) -> Option<Value> {
        let own = self.values.lock().get(key).cloned();
        own.or_else(|| self.turn.value(key)).filter(|value| !value.is_null())
    }

    /// The kept values whose keys start with `prefix`, by the rest of their keys.
    pub fn values_under(&self, prefix: &str) -> Values {
        self.turn.values_under(prefix)
    }

    /// What the person answered to [`Effects::question`].
    pub fn answer(&self) -> Option<String> {
        self.turn.session.read(|state| Some(state.calls.get(&self.id)?.answer.as_ref()?.reason.clone()))
    }

    /// Asks a person while the call runs, and returns their words. `None` if they decline, or nobody is there.
    pub async fn ask(&self, tool: &str, question: &str) -> Option<String> {
        let (session, reason) = (&self.turn.session, self.secrets().mask(question));
        let effects = Effects { question: Some(reason.clone()), ..Effects::default() };
        let asked = ApprovalRequested::new(self.id, tool.into(), effects, reason);
        self.turn.log(Actor::Tool, Some(asked).filter(|_| !session.parts.headless)?).await.ok()?;
        self.turn.await_answer(self.id).await.ok()?;
        session
            .read(|state| state.calls.get(&self.id)?.answer.clone())
            .filter(|answer| answer.allow)
            .map(|answer| answer.reason)
    }

    /// Makes a side request, as [`Turn::aside`] does.
    pub async fn aside(&self, aside: Aside, settings: RequestSettings) -> Result<Reply, Halt> {
        self.turn.aside(aside, settings).await
    }

    /// Tells the person something, once. The model is not told.
    pub async fn notify(&self, text: &str) {
        self.turn.notify(text).await;
    }

    /// Keeps a value, which is logged together with the result.
    pub fn set_value(&self, key: &str, value: Value) {
        self.values.lock().insert(key.into(), value);
    }

    /// Reports output so far: for whoever watches, and for the model should the call never finish.
    pub fn progress(&self, text: &str) {
        let mut pending = self.progress.lock();
        pending.push_str(text);
        if pending.len() > 4 * MAX_PROGRESS {
            *pending = shorten(&self.secrets().mask(std::mem::take(&mut *pending)), MAX_PROGRESS);
        }
    }

    /// Shows people what the call changed, as a unified diff.
    pub fn show_diff(&self, diff: String) {
        let mut diff = self.secrets().mask(diff);
        if diff.len() > MAX_DIFF {
            diff.truncate(diff[..diff.floor_char_boundary(MAX_DIFF)].rfind('\n').map_or(0, |end| end + 1));
            diff.push_str("\\ The rest is left out\n");
        }
        *self.diff.lock() = diff;
    }

    /// Books a fee for this call, which counts against the budget.
    pub fn charge(&self, fee: Nanos) {
        self.fee.fetch_add(fee, Relaxed);
    }

    /// Goes on waiting for `news` after this call has returned, and wakes the agent with it once.
    /// The turn does not end before then, unless `awaited` has passed.
    pub fn wake_with(
        &self,
        awaited: Option<Duration>,
        news: impl Future<Output = Option<Fragment>> + Send + 'static,
    ) {
        wake::watch(self.turn.session.clone(), awaited, news);
    }

    /// Some of the log's events that follow `after`: none only at its end.
    pub async fn events(&self, after: u64) -> Result<Vec<Event>, ToolError> {
        let session = &self.turn.session;
        session
            .journal
            .store
            .read(session.id(), after)
            .await
            .map_err(|error| ToolError::new(error.to_string()))
    }

    /// Resolves when the call should stop.
    pub async fn cancelled(&self) {
        self.turn.cancel.cancelled().await;
    }

    /// Whether the call should stop.
    pub fn is_cancelled(&self) -> bool {
        self.turn.cancel.is_cancelled()
    }

    /// Makes a picture ready to be returned.
    pub async fn image(&self, name: &str, bytes: Vec<u8>) -> Result<Content, ToolError> {
        self.turn.session.image(name, bytes).await.map_err(|error| ToolError::new(error.to_string()))
    }

    /// Runs the tool, logging its progress and then its result.
    pub(crate) async fn execute(mut self, plan: Plan) -> Result<CallResult, Halt> {
        if !plan.effects.grants.is_empty() {
            self.env = granting(&self.turn, &plan.effects.grants);
        }
        let lost = |why: &str| Err(ToolError { status: CallStatus::OutcomeUnknown, message: why.into() });
        let outcome = {
            let mut work = pin!(guarded(plan.tool.run(&plan.arguments, &self)));
            let mut overdue = pin!(async {
                self.cancelled().await;
                sleep(GRACE).await;
            });
            let mut traffic = pin!(self.watch_traffic(&plan));
            let (mut due, mut logged) = (Instant::now() + FIRST_PROGRESS, 0);
            loop {
                tokio::select! {
                    biased;
                    () = &mut traffic => {}
                    outcome = &mut work => break outcome.unwrap_or_else(|| lost("The tool crashed.")),
                    () = &mut overdue => break lost("The call was cancelled, but its tool did not stop."),
                    () = sleep_until(due) => {
                        logged += self.log_progress().await;
                        due = Instant::now() + if logged < CHATTY.0 { PROGRESS_EVERY } else { CHATTY.1 };
                    }
                }
            }
        };
        self.finish(Actor::Tool, Some(&plan), outcome).await
    }

    /// Logs each target that commands try, and has each grant that they wait for judged. It never ends.
    async fn watch_traffic(&self, plan: &Plan) {
        let (mut refused, mut logged) = (Vec::new(), Vec::new());
        loop {
            match self.env.traffic().await {
                Traffic::Wants(grant) => {
                    let allowed = !refused.contains(&grant)
                        && approval::widen(&self.turn, self.id, plan, grant.clone()).await;
                    refused.extend((!allowed).then_some(grant));
                    self.env.settle(allowed);
                }
                Traffic::Tried(target, allowed) => {
                    let event = NetworkAccessed::new(self.id, self.secrets().mask(target), allowed);
                    if !logged.contains(&event) && logged.len() < MAX_TARGETS {
                        logged.push(event.clone());
                        // If the log fails, so does the append of the result, which reports it.
                        let _ = self.turn.session.journal.log(Actor::Kernel, event).await;
                    }
                }
            }
        }
    }

    /// Returns how many bytes it logged.
    async fn log_progress(&self) -> usize {
        let text = {
            let mut pending = self.progress.lock();
            let mut text = self.secrets().mask(std::mem::take(&mut *pending));
            // What may be the start of a secret waits for the rest.
            *pending =
                text.split_off(text.len() - self.secrets().unfinished(&text).map_or(0, |(length, _)| length));
            shorten(&text, MAX_PROGRESS)
        };
        let length = text.len();
        if length > 0
            && let Err(error) =
                self.turn.session.journal.log(Actor::Tool, ToolOutput::new(self.id, text)).await
        {
            self.turn.halt(error.into());
        }
        length
    }

    /// Adds what the policies and the contexts have to say of a call that has run.
    async fn with_notes(&self, plan: &Plan, status: CallStatus, mut text: String) -> String {
        let (Plan { name: tool, arguments, effects, caller, screenings, .. }, turn) = (plan, &self.turn);
        for note in screenings.iter().flat_map(|(_, screening)| &screening.notes) {
            text = format!("{text}\n\n{}", turn.masked(note.clone()).to_text());
        }
        for context in &self.lineup.contexts {
            let finished = Finished { turn, caller: *caller, tool, arguments, effects, status, text: &text };
            let more = turn.unless_halted(guarded(context.with_result(&finished, self))).await;
            for fragment in more.into_iter().flatten().flatten() {
                text = format!("{text}\n\n{}", turn.masked(fragment).to_text());
            }
        }
        text
    }

    /// Masks and caps the outcome, and logs it as the call's result.
    pub(crate) async fn finish(
        &self,
        actor: Actor,
        ran: Option<&Plan>,
        outcome: Result<Vec<Content>, ToolError>,
    ) -> Result<CallResult, Halt> {
        let (status, pieces) = match outcome {
            Ok(content) => (CallStatus::Ok, content),
            Err(ToolError { status: status @ CallStatus::OutcomeUnknown, message }) => {
                let logged =
                    self.turn.session.read(|state| state.calls.get(&self.id).map(|open| open.output.clone()));
                let output = logged.unwrap_or_default() + &self.progress.lock();
                (status, vec![Content::text(outcome_unknown(&message, &output))])
            }
            Err(ToolError { status, message }) => (status, vec![Content::text(message)]),
        };
        let (images, texts): (Vec<_>, Vec<_>) =
            pieces.into_iter().partition(|piece| matches!(piece, Content::Image(_)));
        let mut text = self.secrets().mask(Content::join(&texts));
        if text.len() > self.output_limit() + SLACK {
            let ends = shorten(&text, self.output_limit());
            text = match self.turn.unless_halted(self.env().spill(text.into_bytes())).await {
                Ok(Ok(path)) => format!("{ends}\n[The full result is in {}]", path.display()),
                _ => ends,
            };
        } else if text.trim().is_empty() {
            // Providers refuse a blank result.
            text = "(no output)".into();
        }
        if let Some(plan) = ran {
            text = self.with_notes(plan, status, text).await;
            // Only now, so that what a hook has made of a file, as a formatter does, belongs to the call.
            if plan.may_write() {
                self.turn.after_change(&plan.effects).await;
            }
            if status == CallStatus::Ok {
                let _stopped = self.turn.unless_halted(self.show_buffers(&plan.effects)).await;
            }
        }
        let result =
            CallResult { status, content: [Content::text(text)].into_iter().chain(images).collect() };
        let (values, fee) = (std::mem::take(&mut *self.values.lock()), self.fee.load(Relaxed));
        let (diff, session) = (std::mem::take(&mut *self.diff.lock()), &self.turn.session);
        if let Some(open) =
            session.above.as_ref().and_then(|_| session.read(|state| state.calls.get(&self.id).cloned()))
        {
            session.tell_root(&open, status).await;
        }
        if let Err(error) = self
            .turn
            .session
            .journal
            .log(actor, ToolFinished::new(self.id, result.clone()).fee(fee).diff(diff).values(values))
            .await
        {
            self.turn.halt(error.clone().into());
            return Err(error.into());
        }
        if fee > 0 {
            budget::book(&self.turn.session, fee).await?;
            self.turn.session.report().await?;
        }
        Ok(result)
    }
}
