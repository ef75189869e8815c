//! A session that this process writes: what a person can do with it, and closing it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hames_protocol::*;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio_util::sync::CancellationToken;

use crate::approval::seal;
use crate::delegation::Above;
use crate::drive::ended;
use crate::inbox::input;
use crate::journal::{Journal, entries};
use crate::parts::{Model, Models, Parts, StoreError};
use crate::tree::Tree;
use crate::{Cause, Halt, Lineup, State, Submission, Subscription, Turn, compaction, picture, repair};

/// Beyond these, a part that tells of everything would only fill the log.
const MAX_NOTICES: usize = 1_000;

/// A random id.
pub fn new_session_id() -> SessionId {
    SessionId::try_from(uuid::Uuid::new_v4().to_string()).expect("a UUID has only hex digits and '-'")
}

/// A request that a session cannot carry out.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SessionError {
    /// A turn is running.
    #[error("a turn is running; wait for it, interrupt it, or add to it with `if_busy`")]
    Busy,
    /// The request makes no sense, for the reason given.
    #[error("{0}")]
    Invalid(String),
    /// The log failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(crate) struct Running {
    pub number: u64,
    pub turn: Turn,
    pub end: watch::Receiver<Option<TurnEnded>>,
}

impl Running {
    pub fn is_at_work(&self) -> bool {
        self.end.borrow().is_none()
    }
}

/// An open session.
pub struct Session {
    pub(crate) journal: Arc<Journal>,
    pub(crate) parts: Parts,
    pub(crate) lineup: RwLock<Arc<Lineup>>,
    /// The lineup that takes over at the next step.
    pub(crate) staged: Mutex<Option<Arc<Lineup>>>,
    pub(crate) changing: tokio::sync::Mutex<()>,
    /// The turn started last. Locked while one starts, so that two never run at once.
    pub(crate) current: tokio::sync::Mutex<Option<Running>>,
    /// The pictures of the last request, which the next will carry again.
    pub(crate) images: Mutex<HashMap<Hash, Arc<[u8]>>>,
    pub(crate) models: RwLock<Models>,
    /// The endpoints that have answered since it was opened.
    pub(crate) reached: Mutex<HashSet<String>>,
    notified: Mutex<HashSet<String>>,
    /// Counts the background work that a turn waits for.
    pub(crate) awaited: watch::Sender<usize>,
    pub(crate) closing: CancellationToken,
    /// Set in an agent that works for another.
    pub(crate) above: Option<Above>,
    /// Used only in a root.
    pub(crate) tree: Tree,
    pub(crate) seat: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Session {
    pub(crate) fn new(
        journal: Arc<Journal>,
        parts: Parts,
        lineup: Lineup,
        above: Option<Above>,
    ) -> Arc<Self> {
        Arc::new(Self {
            journal,
            models: RwLock::new(parts.models.clone()),
            parts,
            lineup: Arc::new(lineup).into(),
            staged: Default::default(),
            changing: Default::default(),
            current: Default::default(),
            images: Default::default(),
            reached: Default::default(),
            notified: Default::default(),
            awaited: Default::default(),
            closing: Default::default(),
            tree: Default::default(),
            seat: Default::default(),
            above,
        })
    }

    /// Its id.
    pub fn id(&self) -> &SessionId {
        &self.journal.id
    }

    /// Looks at its state.
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.journal.state.borrow())
    }

    /// Its events after number `after`, and the deltas from now on.
    pub fn subscribe(&self, after: u64) -> Subscription {
        self.journal.subscribe(after)
    }

    /// What it runs on.
    pub fn parts(&self) -> &Parts {
        &self.parts
    }

    /// The model that does the work.
    pub fn model(&self) -> Arc<dyn Model> {
        self.models.read().main.clone()
    }

    /// Sends requests to other models, from the next one on.
    pub fn set_models(&self, models: Models) {
        *self.models.write() = models;
    }

    /// Records a person's verdict on a turn, by default the last task.
    pub async fn judge(&self, turn: Option<u64>, accepted: bool) -> Result<(), SessionError> {
        judge(&self.journal, turn, accepted).await
    }

    /// Gives the conversation's fragment called `name`, such as a summary, another text.
    pub async fn rewrite_fragment(&self, name: &str, text: &str) -> Result<(), SessionError> {
        let _idle = self.hold_idle().await?;
        let (history, fragments) = self.read(|state| (state.history.clone(), state.fragments.clone()));
        let mut items: Vec<Item> = history.iter().map(|item| (**item).clone()).collect();
        let pieces = items
            .iter_mut()
            .filter_map(|item| if let Item::User { content } = item { Some(content) } else { None });
        let piece = pieces
            .flatten()
            .find(|piece| matches!(piece, Content::Fragment(fragment) if fragment.name == name));
        let piece = piece.ok_or_else(|| SessionError::Invalid(format!("the conversation has no {name}")))?;
        *piece = self.admit(vec![Content::Fragment(Fragment::new(name, text))])?.remove(0);
        Ok(compaction::replace(self, &format!("the user edited the {name}"), &history, fragments, items)
            .await?)
    }

    /// Keeps any turn from starting.
    pub(crate) async fn hold_idle(&self) -> Result<impl Drop, SessionError> {
        let current = self.current.lock().await;
        if current.as_ref().is_some_and(Running::is_at_work) { Err(SessionError::Busy) } else { Ok(current) }
    }

    /// Logs values that the session is to keep, such as a setting.
    pub async fn keep(&self, values: Values) -> Result<(), SessionError> {
        Ok(self.journal.log(Actor::User, StateSet::new(values)).await?)
    }

    pub(crate) async fn has_jobs(&self) -> bool {
        self.parts.env.jobs().await.is_ok_and(|jobs| !jobs.is_empty())
    }

    pub(crate) async fn tell_failure<T: Default>(&self, result: Result<T, String>) -> T {
        if let Err(failure) = &result {
            self.notify(failure.clone()).await;
        }
        result.unwrap_or_default()
    }

    /// Tells the person something, once.
    pub(crate) async fn notify(&self, text: String) {
        let text = self.parts.secrets.mask(text);
        let is_new = {
            let mut notified = self.notified.lock();
            notified.len() < MAX_NOTICES && notified.insert(text.clone())
        };
        if is_new {
            // If the log fails, so does the next append, which reports it.
            let _ = self.journal.log(Actor::Kernel, NoticeRaised::new(text)).await;
        }
    }

    /// Stores a picture in a form that models accept.
    pub async fn image(&self, name: &str, bytes: Vec<u8>) -> Result<Content, SessionError> {
        let invalid = |error: &dyn std::fmt::Display| {
            SessionError::Invalid(format!("{name} cannot be read as a PNG, JPEG, GIF or WebP image: {error}"))
        };
        let prepared =
            tokio::task::spawn_blocking(|| picture::prepare(bytes)).await.map_err(|error| invalid(&error))?;
        let (bytes, media_type) = prepared.map_err(|error| invalid(&error))?;
        let blob = self.journal.store.put_blob(self.id(), &bytes).await?;
        Ok(Content::Image(Image::new(blob, media_type.into(), name.into())))
    }

    /// Waits for the end of the turn that was started last.
    pub(crate) async fn wait(&self) -> Option<TurnEnded> {
        let mut end = self.current.lock().await.as_ref()?.end.clone();
        end.wait_for(Option::is_some).await.ok()?.clone()
    }

    /// Stops the running turn, or ends the one that a restart left open.
    pub async fn interrupt(&self) -> Result<(), SessionError> {
        let current = self.current.lock().await;
        if let Some(running) = current.as_ref().filter(|running| running.is_at_work()) {
            running.turn.halt(Halt::Interrupted);
            return Ok(());
        }
        let ending = |state: &State| {
            let end = state.turn.as_ref().map(|turn| ended(turn, Err(Halt::Interrupted)).into());
            entries(Actor::Kernel, repair(state, Cause::Abandoned).into_iter().chain(end))
        };
        Ok(self.journal.log_with(ending).await?)
    }

    /// Records a person's answer to a parked call, and continues the turn if a restart left it open.
    pub async fn answer(self: &Arc<Self>, answer: ApprovalAnswered) -> Result<(), SessionError> {
        let call = answer.call;
        self.record_answer(answer).await?;
        if self.read(|state| state.calls.get(&call).is_none_or(|open| open.is_relayed)) {
            return Ok(());
        }
        match self.submit(Submission::default()).await {
            // Either way, a running turn has taken the answer.
            Err(SessionError::Busy | SessionError::Invalid(_)) => Ok(()),
            other => other.map(drop),
        }
    }

    pub(crate) async fn record_answer(&self, mut answer: ApprovalAnswered) -> Result<(), SessionError> {
        let (call, parts) = (answer.call, &self.parts);
        let parked = |state: &State| {
            state.calls.get(&call).filter(|open| open.is_parked()).and_then(|open| open.asked.clone())
        };
        let answered = || {
            SessionError::Invalid(format!(
                "call {call} is not waiting for approval; it may have been answered already"
            ))
        };
        let asked = self.read(parked).ok_or_else(answered)?;
        if !answer.allow || asked.rules.is_empty() {
            answer.lasting = Lasting::Once;
        }
        if answer.lasting == Lasting::Project {
            self.lineup()
                .policies
                .iter()
                .try_for_each(|(_, policy)| policy.remember(&asked.rules))
                .map_err(SessionError::Invalid)?;
        }
        answer.reason = parts.secrets.mask(answer.reason);
        let mut is_current = false;
        let sealed = |state: &State| {
            is_current = parked(state).as_ref() == Some(&asked);
            answer.seal = state.calls.get(&call).map(|open| seal(parts, &(&asked.effects, &open.call)));
            answer.rules_seal =
                (answer.lasting != Lasting::Once).then(|| seal(parts, &(&asked.rules, &state.cache_key)));
            entries(Actor::User, is_current.then(|| answer.into()))
        };
        self.journal.log_with(sealed).await?;
        if is_current { Ok(()) } else { Err(answered()) }
    }

    /// Stops the turn and the jobs, and releases the log. Returns the jobs that were running.
    pub async fn close(&self) -> Vec<Job> {
        self.closing.cancel();
        self.current.lock().await.iter().for_each(|running| running.turn.halt(Halt::Closed));
        self.wait().await;
        self.current.lock().await.take();
        let jobs = if self.parts.borrows_env { Vec::new() } else { self.parts.env.close().await };
        if !jobs.is_empty() {
            let lines: Vec<_> = jobs.iter().map(|job| format!("job {}: {}", job.id, job.command)).collect();
            let note = Fragment::new(
                "jobs",
                format!("These jobs were stopped when hames exited:\n{}", lines.join("\n")),
            );
            // If this cannot be logged, the model learns the same from its first use of a job.
            let _ = self
                .journal
                .log_with(|state| {
                    vec![(
                        Actor::Kernel,
                        input(state, InputKind::Inject, vec![Content::Fragment(note)], None),
                    )]
                })
                .await;
        }
        self.journal.close().await;
        self.root().tree.members.lock().remove(self.id());
        for observer in &self.lineup().observers {
            observer.flush().await;
        }
        jobs
    }
}

pub(crate) async fn judge(
    journal: &Arc<Journal>,
    turn: Option<u64>,
    accepted: bool,
) -> Result<(), SessionError> {
    let last = journal.state.borrow().last.task;
    let turn = Some(turn.unwrap_or(last)).filter(|turn| (1..=last).contains(turn));
    let turn = turn.ok_or_else(|| {
        SessionError::Invalid(format!(
            "the session's turns are numbered from 1, and its last task is turn {last}"
        ))
    })?;
    Ok(journal.log(Actor::User, TurnJudged::new(turn, accepted)).await?)
}
