//! The handle that a driver works with.
//!
//! Requests and calls run in tasks that the kernel tracks. A driver that drops a future, hangs or
//! panics therefore cannot leave an effect unlogged, and cannot outlast a cap.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hames_protocol::*;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::inbox::input;
use crate::journal::entries;
use crate::parts::{Checkpoints, Model, ModelError, StoreError};
use crate::{Cause, Fill, Session, State, TurnState, compaction, gate, repair, sample};

/// The cap on steps never stops a driver that makes no request.
const MAX_ACTS: u64 = 10_000;

/// Why a turn cannot go on.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Halt {
    /// Someone interrupted it.
    #[error("the turn was interrupted")]
    Interrupted,
    /// The session is being closed.
    #[error("the session was closed")]
    Closed,
    /// A cap was reached.
    #[error("{0}")]
    Limit(String),
    /// The provider failed, beyond what retries could mend.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// The log failed, so nothing more may run.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The work failed.
    #[error("{0}")]
    Failed(String),
}

/// All that a driver can do.
#[derive(Clone)]
pub struct Turn {
    pub(crate) session: Arc<Session>,
    pub(crate) cancel: CancellationToken,
    reason: Arc<OnceLock<Halt>>,
    pub(crate) tasks: TaskTracker,
    /// Held by whatever reads the conversation in order to extend it.
    pub(crate) floor: Arc<Mutex<()>>,
    /// Told when another driver takes over.
    pub(crate) new_driver: Arc<Notify>,
    /// How often the handle was used since the last request.
    pub(crate) acts: Arc<AtomicU64>,
    given_up: Arc<parking_lot::Mutex<Vec<Arc<dyn Model>>>>,
    /// In a root: the agents that its tree has started or taken up since the turn was entered.
    pub(crate) enlisted: Arc<parking_lot::Mutex<HashSet<SessionId>>>,
    /// The last call at the time when the checks last passed.
    verified: Arc<parking_lot::Mutex<Option<CallId>>>,
    /// When the turn would have started, had it never waited for a person.
    pub(crate) clock: Arc<parking_lot::Mutex<Instant>>,
}

impl Turn {
    pub(crate) fn new(session: Arc<Session>) -> Self {
        Self {
            session,
            cancel: Default::default(),
            reason: Default::default(),
            tasks: Default::default(),
            floor: Default::default(),
            new_driver: Default::default(),
            acts: Default::default(),
            given_up: Default::default(),
            enlisted: Default::default(),
            verified: Default::default(),
            clock: Arc::new(Instant::now().into()),
        }
    }

    /// The turn so far.
    pub fn state(&self) -> TurnState {
        self.session.read(|state| state.turn.clone().unwrap_or_default())
    }

    /// Whether the model has yet to reply to an input, a result or a note.
    pub fn reply_owed(&self) -> bool {
        self.session.read(|state| state.reply_owed)
    }

    /// Moves all steers and injected context from the inbox into the conversation.
    pub async fn take_steers(&self) -> Result<(), Halt> {
        self.take(usize::MAX, |kind| kind != InputKind::FollowUp).await.map(drop)
    }

    /// Moves the oldest follow-up into the conversation, and says whether there was one.
    pub async fn take_follow_up(&self) -> Result<bool, Halt> {
        self.take(1, |kind| kind == InputKind::FollowUp).await
    }

    /// Whether the conversation can be compacted.
    pub fn can_compact(&self) -> bool {
        self.session.lineup().compactor.is_some()
    }

    /// Whether the model that does the work takes requests with [`RequestSettings::compact`].
    pub fn can_compact_natively(&self) -> bool {
        self.route(None).0.can_compact()
    }

    /// Tells the model something, and asks for its reply.
    pub async fn add_note(&self, name: &str, text: &str) -> Result<(), Halt> {
        self.act().await?;
        let fragment = Fragment::new(name, self.session.parts.secrets.mask(text));
        self.log(Actor::Driver, ContextAdded::new(fragment).wakes(true)).await
    }

    /// Leaves a fragment for the next request, which it never causes. It works after the turn's end too.
    pub async fn inject(&self, fragment: Fragment) -> Result<(), Halt> {
        let added = |state: &State| {
            vec![(Actor::Driver, input(state, InputKind::Inject, vec![self.masked(fragment)], None))]
        };
        Ok(self.session.journal.log_with(added).await?)
    }

    /// Tells the person something, once. The model is not told.
    pub async fn notify(&self, text: &str) {
        self.session.notify(text.into()).await;
    }

    /// The session.
    pub fn session_id(&self) -> &SessionId {
        self.session.id()
    }

    /// A value kept in the log.
    pub fn value(&self, key: &str) -> Option<Value> {
        self.session.read(|state| state.values.get(key).cloned())
    }

    /// The kept values whose keys start with `prefix`, by the rest of their keys.
    pub fn values_under(&self, prefix: &str) -> Values {
        self.session.read(|state| {
            let from = state.values.range(prefix.to_owned()..);
            from.map_while(|(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value.clone())))
                .collect()
        })
    }

    /// Keeps a value in the log.
    pub async fn set_value(&self, key: &str, value: Value) -> Result<(), Halt> {
        self.act().await?;
        self.log(Actor::Driver, StateSet::new([(key.into(), value)].into())).await
    }

    /// Sends the conversation to the model. Calls that the driver has not run are closed first.
    pub async fn sample(&self, settings: RequestSettings) -> Result<Reply, Halt> {
        self.refit().await?;
        // A driver that forgets its input would otherwise have the model answer nothing, and call that done.
        if self.state().steps == 0 && !self.reply_owed() {
            self.take_steers().await?;
        }
        self.tracked(|turn| async move {
            let _floor = turn.floor.lock().await;
            turn.close_open_calls().await?;
            sample::run(&turn, settings, None).await
        })
        .await
    }

    /// Makes a side request. It is logged and budgeted, but leaves no trace in the conversation,
    /// and calls in its reply never run.
    pub async fn aside(&self, aside: Aside, settings: RequestSettings) -> Result<Reply, Halt> {
        self.tracked(|turn| async move { sample::run(&turn, settings, Some(aside)).await }).await
    }

    /// What fills the window of the model that does the work.
    pub fn fill(&self) -> Fill {
        let window = self.window(None);
        self.session.read(|state| Fill::of(state, window))
    }

    /// The window of the model for `role`, or for the work: as configured, or smaller if an overflow has shown that.
    pub fn window(&self, role: Option<&str>) -> Option<u64> {
        let model = self.route(role).0;
        let learned = self.value(&window_key(model.profile())).and_then(|tokens| tokens.as_u64());
        model.profile().context_window.into_iter().chain(learned).min()
    }

    /// Whether requests for `role` go to the model that does the work, and so share its cache.
    pub fn shares_model(&self, role: &str) -> bool {
        self.route(Some(role)).0.profile().origin() == self.route(None).0.profile().origin()
    }

    /// Waits, at no cost, for background work that the turn should see the end of. Says whether it brought input.
    pub async fn await_background(&self) -> Result<bool, Halt> {
        self.act().await?;
        let (mut state, mut awaited) =
            (self.session.journal.state.subscribe(), self.session.awaited.subscribe());
        if *awaited.borrow() > 0 {
            self.leave_seat();
        }
        let has_input = |state: &State| state.inbox.iter().any(|input| input.kind != InputKind::Inject);
        let either = async {
            tokio::select! {
                _ = state.wait_for(has_input) => {}
                _ = awaited.wait_for(|count| *count == 0) => {}
            }
        };
        self.unless_halted(either).await?;
        Ok(self.session.read(has_input))
    }

    /// Runs the model's open calls, overlapping those whose effects are disjoint.
    pub async fn run_calls(&self) -> Result<(), Halt> {
        self.tracked(|turn| async move {
            let _floor = turn.floor.lock().await;
            let open = turn.session.read(|state| {
                state.calls.values().filter(|open| !open.is_relayed).map(|open| open.call.id).collect()
            });
            gate::run(&turn, open, None).await.map(drop)
        })
        .await
    }

    /// Makes a call of the driver's own. It passes the gate, and stays out of the conversation.
    pub async fn call(&self, tool: &str, arguments: Value) -> Result<CallResult, Halt> {
        self.call_as(Actor::Driver, tool, arguments).await
    }

    /// Runs the command that the person gave as this turn's check, and those that policy requires.
    /// Returns the first that fails, with its result.
    pub async fn verify(&self) -> Result<Option<(String, CallResult)>, Halt> {
        // An agent's check comes from a model, and so is judged like any command.
        let (parts, caller) =
            (&self.session.parts, if self.session.above.is_some() { Actor::Driver } else { Actor::User });
        for command in self.state().options.verify.iter().chain(&parts.checks) {
            let (folder, timeout) =
                (parts.env.folder().unwrap_or(&parts.folder), parts.limits.time.as_secs().max(1));
            let result = self
                .call_as(caller, "shell", json!({"command": command, "workdir": folder, "timeout": timeout}))
                .await?;
            if result.status != CallStatus::Ok {
                return Ok(Some((command.clone(), result)));
            }
        }
        *self.verified.lock() = Some(self.session.read(|state| state.last.call));
        Ok(None)
    }

    /// Runs the person's own command, and leaves its output for the model's next request.
    pub(crate) async fn run_for_the_person(&self, command: &str) -> Result<String, Halt> {
        // A turn that a crash left open is entered again, and the command may have run by then.
        if self.session.read(|state| state.turn.as_ref().is_some_and(|turn| turn.has_called)) {
            return Err(Halt::Failed("hames stopped during this command, so it is not run again".into()));
        }
        let output =
            Content::join(&self.call_as(Actor::User, "shell", json!({"command": command})).await?.content);
        let note =
            vec![Content::Fragment(Fragment::new("command", format!("The user ran: {command}\n{output}")))];
        let added = |state: &State| vec![(Actor::User, input(state, InputKind::Inject, note, None))];
        self.session.journal.log_with(added).await?;
        Ok(output)
    }

    /// The session's checkpoints, unless what this turn changes is the person's own doing.
    pub(crate) fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        let is_agents = |state: &State| state.turn.as_ref().is_none_or(|turn| turn.options.run.is_none());
        self.session.parts.checkpoints.as_deref().filter(|_| self.session.read(is_agents))
    }

    /// Fails unless the checks pass, whether or not the driver has run them since its last call.
    pub(crate) async fn require_checks(&self) -> Result<(), Halt> {
        if *self.verified.lock() == Some(self.session.read(|state| state.last.call)) {
            return Ok(());
        }
        self.verify()
            .await?
            .map_or(Ok(()), |(command, _)| Err(Halt::Failed(format!("the check `{command}` does not pass"))))
    }

    /// The project that the session works in.
    pub fn project(&self) -> &std::path::Path {
        &self.session.parts.project
    }

    /// The conversation so far.
    pub fn history(&self) -> Vec<Arc<Item>> {
        self.session.read(|state| state.history.clone())
    }

    /// Has the compactor shorten the conversation, and renders the fragments afresh.
    pub async fn compact(&self, cause: &str, focus: &str) -> Result<(), Halt> {
        self.act().await?;
        let _floor = self.floor.lock().await;
        self.close_open_calls().await?;
        compaction::compact(self, cause, focus).await
    }

    /// The model for `role`, and the one that would take over from it.
    pub(crate) fn route(&self, role: Option<&str>) -> (Arc<dyn Model>, Option<Arc<dyn Model>>) {
        let (models, given_up) = (self.session.models.read(), self.given_up.lock());
        let chain = role
            .and_then(|role| models.roles.get(role))
            .into_iter()
            .chain([&models.main])
            .chain(&models.fallbacks);
        let mut usable = chain.filter(|model| !given_up.iter().any(|down| Arc::ptr_eq(down, model))).cloned();
        (usable.next().unwrap_or_else(|| models.main.clone()), usable.next())
    }

    /// For the rest of this turn. The next tries it again.
    pub(crate) fn give_up_on(&self, model: &Arc<dyn Model>) {
        self.given_up.lock().push(model.clone());
    }

    pub(crate) async fn learn_window(&self, model: &ModelProfile, tokens: u64) -> Result<(), Halt> {
        self.log(Actor::Kernel, StateSet::new([(window_key(model), tokens.into())].into())).await
    }

    /// How long the turn has worked, not counting waits for a person.
    pub(crate) fn worked(&self) -> Duration {
        self.clock.lock().elapsed()
    }

    async fn call_as(&self, caller: Actor, tool: &str, arguments: Value) -> Result<CallResult, Halt> {
        let call = Call {
            name: tool.into(),
            arguments: self.session.parts.secrets.mask(arguments.to_string()),
            ..Call::default()
        };
        self.tracked(move |turn| async move {
            let _floor = turn.floor.lock().await;
            turn.check()?;
            let mut id = 0;
            let made = |state: &State| {
                id = state.last.call + 1;
                entries(Actor::Driver, [CallMade::new(Call { id, ..call }, caller).into()])
            };
            turn.session.journal.log_with(made).await?;
            gate::run(&turn, vec![id], None).await?.remove(&id).ok_or(Halt::Interrupted)
        })
        .await
    }

    async fn take(&self, most: usize, wanted: impl Fn(InputKind) -> bool) -> Result<bool, Halt> {
        // Taken during a request, an input would stand before a reply that never saw it.
        let _floor = self.floor.lock().await;
        self.act().await?;
        let wanted = |state: &State| {
            state.inbox.iter().filter(|input| wanted(input.kind)).take(most).cloned().collect::<Vec<_>>()
        };
        let (mut inputs, mut fragments, mut refusal) = (Vec::new(), Vec::new(), None);
        for waiting in self.session.read(wanted) {
            match self.unless_halted(self.fragments_for(&waiting)).await? {
                Ok(more) => {
                    inputs.push(waiting.id);
                    fragments.extend(more);
                }
                Err(reason) => {
                    self.log(Actor::Kernel, InputWithdrawn::new(waiting.id)).await?;
                    self.notify(refusal.insert(format!("the input was kept from the model: {reason}"))).await;
                }
            }
        }
        let any = !inputs.is_empty();
        let taken = |state: &State| {
            let brought = (!fragments.is_empty()).then(|| input(state, InputKind::Inject, fragments, None));
            inputs.extend(brought.as_ref().map(|_| state.last.input + 1));
            entries(Actor::Driver, brought.into_iter().chain(any.then(|| InputTaken::new(inputs).into())))
        };
        self.session.journal.log_with(taken).await?;
        refusal
            .filter(|_| self.state().steps == 0 && !self.reply_owed())
            .map_or(Ok(any), |refusal| Err(Halt::Failed(refusal)))
    }

    async fn fragments_for(&self, input: &Input) -> Result<Vec<Content>, String> {
        let is_persons = input.kind != InputKind::Inject
            && input.content.iter().any(|piece| !matches!(piece, Content::Fragment(_)));
        let mut all = Vec::new();
        for context in self.session.lineup().contexts.iter().filter(|_| is_persons) {
            all.extend(
                context
                    .with_input(&input.content, self)
                    .await?
                    .into_iter()
                    .map(|fragment| self.masked(fragment)),
            );
        }
        Ok(all)
    }

    pub(crate) fn masked(&self, Fragment { name, text }: Fragment) -> Content {
        Content::Fragment(Fragment { name, text: self.session.parts.secrets.mask(text) })
    }

    pub(crate) async fn close_open_calls(&self) -> Result<(), Halt> {
        let closing = |state: &State| {
            let calls = repair(state, Cause::Abandoned)
                .into_iter()
                .filter(|payload| matches!(payload, Payload::ToolFinished(closed) if !state.calls[&closed.call].is_relayed));
            entries(Actor::Kernel, calls)
        };
        Ok(self.session.journal.log_with(closing).await?)
    }

    pub(crate) async fn log(&self, actor: Actor, payload: impl Into<Payload>) -> Result<(), Halt> {
        self.check()?;
        Ok(self.session.journal.log(actor, payload).await?)
    }

    async fn act(&self) -> Result<(), Halt> {
        // A driver that ignores errors must still give way to the task that ends it.
        tokio::task::coop::consume_budget().await;
        if self.acts.fetch_add(1, Relaxed) >= MAX_ACTS {
            self.halt(Halt::Limit(format!(
                "stopped, as the driver acted {MAX_ACTS} times without one request to the model; mend its loop, or use another driver"
            )));
        }
        self.check()
    }

    pub(crate) async fn tracked<T: Send + 'static, F>(&self, work: impl FnOnce(Self) -> F) -> Result<T, Halt>
    where
        F: Future<Output = Result<T, Halt>> + Send + 'static,
    {
        self.act().await?;
        let result = self
            .tasks
            .spawn(work(self.clone()))
            .await
            .unwrap_or_else(|panic| Err(Halt::Failed(panic.to_string())));
        // These two are final, whatever the driver makes of them.
        if let Err(reason @ (Halt::Limit(_) | Halt::Store(_))) = &result {
            self.halt(reason.clone());
        }
        result
    }

    /// Stops the turn. The first reason given is the one reported.
    pub(crate) fn halt(&self, reason: Halt) {
        let _ = self.reason.set(reason);
        self.cancel.cancel();
    }

    pub(crate) fn check(&self) -> Result<(), Halt> {
        self.reason.get().cloned().map_or(Ok(()), Err)
    }

    /// Awaits `work`, unless the turn is stopped first.
    pub(crate) async fn unless_halted<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        let output = self.cancel.run_until_cancelled(work).await;
        self.check()?;
        output.ok_or(Halt::Interrupted)
    }
}

/// Setting the window anew, as after a server's restart with a larger one, starts afresh.
fn window_key(model: &ModelProfile) -> String {
    format!("window:{}:{}", model.origin(), model.context_window.unwrap_or(0))
}
