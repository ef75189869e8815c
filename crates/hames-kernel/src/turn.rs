//! The handle that a driver works with, and the frame that the kernel puts around every driver.
//!
//! Requests and calls run in tasks that the kernel tracks. A driver that drops a future, hangs or
//! panics therefore cannot leave an effect unlogged, and cannot outlast a cap.

use std::sync::{Arc, OnceLock};

use hames_protocol::*;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::journal::{entries, failed};
use crate::parts::{ModelError, StoreError};
use crate::{Cause, Session, State, TurnState, context, gate, repair, sample};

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
    tasks: TaskTracker,
    /// Held by whatever reads the conversation in order to extend it.
    floor: Arc<Mutex<()>>,
}

impl Turn {
    pub(crate) fn new(session: Arc<Session>) -> Self {
        Self {
            session,
            cancel: Default::default(),
            reason: Default::default(),
            tasks: Default::default(),
            floor: Default::default(),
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

    /// Tells the model something, and asks for its reply.
    pub async fn add_note(&self, name: &str, text: &str) -> Result<(), Halt> {
        let fragment = Fragment::new(name, self.session.parts.secrets.mask(text));
        self.log(Actor::Driver, ContextAdded { fragment, wakes: true }).await
    }

    /// A value kept in the log.
    pub fn value(&self, key: &str) -> Option<Value> {
        self.session.read(|state| state.values.get(key).cloned())
    }

    /// Keeps a value in the log.
    pub async fn set_value(&self, key: &str, value: Value) -> Result<(), Halt> {
        self.log(Actor::Driver, StateSet { values: [(key.into(), value)].into() }).await
    }

    /// Sends the conversation to the model. Calls that the driver has not run are closed first.
    pub async fn sample(&self, settings: RequestSettings) -> Result<Reply, Halt> {
        self.tracked(|turn| async move {
            let _floor = turn.floor.lock().await;
            turn.close_open_calls().await?;
            sample::run(&turn, settings, None).await
        })
        .await
    }

    /// Sends `items` in place of the conversation. It is logged and counted, but leaves no trace there.
    pub async fn aside(&self, role: &str, items: Vec<Item>) -> Result<Reply, Halt> {
        let aside = Aside { role: role.into(), items };
        self.tracked(|turn| async move { sample::run(&turn, RequestSettings::default(), Some(aside)).await })
            .await
    }

    /// Runs the model's open calls, overlapping those whose effects are disjoint.
    pub async fn run_calls(&self) -> Result<(), Halt> {
        self.tracked(|turn| async move {
            let _floor = turn.floor.lock().await;
            let open = turn.session.read(|state| state.calls.keys().copied().collect());
            gate::run(&turn, open).await.map(drop)
        })
        .await
    }

    /// Makes a call of the driver's own. It passes the gate, and stays out of the conversation.
    pub async fn call(&self, tool: &str, arguments: Value) -> Result<CallResult, Halt> {
        self.call_as(Actor::Driver, tool, arguments).await
    }

    /// Runs the command that the person gave as this turn's check, if they gave one.
    pub async fn verify(&self) -> Result<Option<CallResult>, Halt> {
        let Some(command) = self.state().options.verify else { return Ok(None) };
        let parts = &self.session.parts;
        let arguments = json!({"command": command, "workdir": parts.folder, "timeout": parts.limits.time.as_secs().max(1)});
        self.call_as(Actor::User, "shell", arguments).await.map(Some)
    }

    /// Has the compactor shorten the conversation, and renders the fragments afresh.
    pub async fn compact(&self, cause: &str) -> Result<(), Halt> {
        let parts = &self.session.parts;
        let compactor =
            parts.compactor.as_ref().ok_or_else(|| Halt::Failed("no compactor is configured".into()))?;
        let _floor = self.floor.lock().await;
        self.close_open_calls().await?;
        let (dialogue, prompt, before) =
            self.session.read(|state| (dialogue(state), state.prompt.clone(), state.history.clone()));
        let items = compactor.compact(self, dialogue).await?;
        let fragments = context::render(parts, &prompt.unwrap_or_default()).await?;
        let mut outcome = Ok(());
        let compacted = |state: &State| {
            let mut next = State { history: Vec::new(), fragments: Vec::new(), ..state.clone() };
            fragments
                .into_iter()
                .for_each(|fragment| next.add_context(ContextAdded { fragment, wakes: false }));
            for item in items {
                match item {
                    Item::User { content } => next.say(content),
                    step @ Item::Step { .. } => next.history.push(step.into()),
                }
            }
            let folded = if state.history == before {
                serde_json::to_value(next).map_err(failed)
            } else {
                Err(failed("the conversation grew while it was being compacted"))
            };
            let payload = folded.map(|state| HistoryCompacted { cause: cause.into(), state }.into());
            entries(Actor::Driver, payload.map_err(|error| outcome = Err(error)).ok())
        };
        self.session.journal.log_with(compacted).await?;
        Ok(outcome?)
    }

    async fn call_as(&self, caller: Actor, tool: &str, arguments: Value) -> Result<CallResult, Halt> {
        let call = Call {
            name: tool.into(),
            arguments: self.session.parts.secrets.mask(arguments.to_string()),
            ..Call::default()
        };
        self.tracked(move |turn| async move {
            let _floor = turn.floor.lock().await;
            let id = turn.session.read(|state| state.last.call + 1);
            turn.log(Actor::Driver, CallMade { call: Call { id, ..call }, caller }).await?;
            gate::run(&turn, vec![id]).await?.pop().ok_or(Halt::Interrupted)
        })
        .await
    }

    async fn take(&self, most: usize, wanted: impl Fn(InputKind) -> bool) -> Result<bool, Halt> {
        // Taken during a request, an input would stand before a reply that never saw it.
        let _floor = self.floor.lock().await;
        self.check()?;
        let mut any = false;
        let taken = |state: &State| {
            let inputs: Vec<_> = state
                .inbox
                .iter()
                .filter(|input| wanted(input.kind))
                .take(most)
                .map(|input| input.id)
                .collect();
            any = !inputs.is_empty();
            entries(Actor::Driver, any.then(|| InputTaken { inputs }.into()))
        };
        self.session.journal.log_with(taken).await?;
        Ok(any)
    }

    async fn close_open_calls(&self) -> Result<(), Halt> {
        let closing = |state: &State| {
            let calls = repair(state, Cause::Abandoned)
                .into_iter()
                .filter(|payload| matches!(payload, Payload::ToolFinished(_)));
            entries(Actor::Kernel, calls)
        };
        Ok(self.session.journal.log_with(closing).await?)
    }

    pub(crate) async fn log(&self, actor: Actor, payload: impl Into<Payload>) -> Result<(), Halt> {
        self.check()?;
        Ok(self.session.journal.log(actor, payload).await?)
    }

    async fn tracked<T: Send + 'static, F>(&self, work: impl FnOnce(Self) -> F) -> Result<T, Halt>
    where
        F: Future<Output = Result<T, Halt>> + Send + 'static,
    {
        // A driver that ignores errors must still give way to the task that ends it.
        tokio::task::coop::consume_budget().await;
        self.check()?;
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

/// The conversation without its standing fragments.
fn dialogue(state: &State) -> Vec<Item> {
    let standing = |piece: &Content| matches!(piece, Content::Fragment(said) if state.fragments.iter().any(|fragment| fragment.name == said.name));
    let items = state.history.iter().filter_map(|item| match &**item {
        Item::User { content } => {
            let content: Vec<_> = content.iter().filter(|piece| !standing(piece)).cloned().collect();
            (!content.is_empty()).then_some(Item::User { content })
        }
        step @ Item::Step { .. } => Some(step.clone()),
    });
    items.collect()
}

/// Runs the driver to the turn's end, and logs that end.
pub(crate) async fn drive(turn: Turn) -> TurnEnded {
    let session = &turn.session;
    let driver = AbortOnDropHandle::new(tokio::spawn(run_driver(turn.clone())));
    let result = tokio::select! {
        result = turn.unless_halted(driver) => match result {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => Err(Halt::Failed(format!("the driver failed: {panic}"))),
            Err(reason) => Err(reason),
        },
        reason = time_cap(session) => Err(reason),
    };
    turn.halt(result.clone().err().unwrap_or(Halt::Interrupted));
    turn.tasks.close();
    turn.tasks.wait().await;

    let stays_open = result == Err(Halt::Closed) && session.read(State::is_parked);
    let mut end =
        TurnEnded { changed: session.parts.env.changed_files().await, ..ended(&turn.state(), result) };
    end.error = end.error.map(|error| session.parts.secrets.mask(error));
    if !stays_open {
        let last = |state: &State| {
            entries(Actor::Kernel, repair(state, Cause::Abandoned).into_iter().chain([end.clone().into()]))
        };
        if let Err(error) = session.journal.log_with(last).await {
            (end.outcome, end.error) = (Outcome::Failed, Some(error.to_string()));
        }
    }
    end
}

async fn run_driver(turn: Turn) -> Result<String, Halt> {
    let session = &turn.session;
    context::refresh(session).await?;
    loop {
        let waiting = |state: &State| {
            state.inbox.iter().filter(|input| input.kind != InputKind::Inject).map(|input| input.id).min()
        };
        let before = session.read(waiting);
        let answer = session.parts.driver.run(&turn).await?;
        // Input that arrived as the driver returned is still owed, unless the driver is leaving input alone.
        if session.read(waiting).is_none_or(|oldest| Some(oldest) == before) {
            return Ok(answer);
        }
    }
}

/// Resolves when the turn has worked for as long as it may. The clock stops while a call is parked.
async fn time_cap(session: &Session) -> Halt {
    let cap = session.parts.limits.time;
    let (mut left, mut state) = (cap, session.journal.state.subscribe());
    loop {
        let since = Instant::now();
        tokio::select! {
            () = sleep(left) => {
                return Halt::Limit(format!("stopped at the time cap of {cap:?}; raise --max-time, or go on with --continue"));
            }
            _ = state.wait_for(State::is_parked) => left = left.saturating_sub(since.elapsed()),
        }
        let _ = state.wait_for(|state| !state.is_parked()).await;
    }
}

pub(crate) fn ended(turn: &TurnState, result: Result<String, Halt>) -> TurnEnded {
    let outcome = match &result {
        Ok(_) => Outcome::Done,
        Err(Halt::Interrupted | Halt::Closed) => Outcome::Interrupted,
        Err(Halt::Limit(_)) => Outcome::Limit,
        Err(Halt::Model(_)) => Outcome::Provider,
        Err(Halt::Store(_) | Halt::Failed(_)) => Outcome::Failed,
    };
    let error = result.as_ref().err().map(Halt::to_string);
    TurnEnded {
        turn: turn.number,
        outcome,
        answer: result.unwrap_or_default(),
        error,
        steps: turn.steps,
        usage: turn.usage,
        changed: Default::default(),
    }
}
