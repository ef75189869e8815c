//! A session that this process writes: opening it, its inbox, its turns, and closing it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use hames_protocol::*;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::journal::{Entries, Journal, Loaded, entries, load};
use crate::parts::{Epoch, Parts, Store, StoreError};
use crate::turn::{drive, ended};
use crate::{Cause, Halt, State, Subscription, Turn, picture, repair};

/// The most text that one input may hold.
const MAX_INPUT_BYTES: usize = 4 << 20;
/// Text is seldom denser than this, so more than this per token of the window cannot fit.
const MAX_BYTES_PER_TOKEN: u64 = 5;

/// A random id.
pub fn new_session_id() -> SessionId {
    SessionId::try_from(uuid::Uuid::new_v4().to_string()).expect("a UUID has only hex digits and '-'")
}

/// A request that a session cannot carry out.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SessionError {
    /// A turn is running.
    #[error("a turn is already running; add to it with turn/input, or wait for it")]
    Busy,
    /// The request makes no sense, for the reason given.
    #[error("{0}")]
    Invalid(String),
    /// The log failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A stored session, locked and read. Its state decides which parts it is then opened with.
pub struct Opening {
    store: Arc<dyn Store>,
    id: SessionId,
    epoch: Epoch,
    loaded: Loaded,
    /// What was found wrong with the log, for the person.
    pub notices: Vec<String>,
}

impl Opening {
    /// Begins a new session.
    pub async fn create(store: Arc<dyn Store>) -> Result<Self, StoreError> {
        let id = new_session_id();
        let epoch = store.create(&id).await?;
        Ok(Self { store, id, epoch, loaded: Loaded::default(), notices: Vec::new() })
    }

    /// Becomes the writer of a stored session.
    pub async fn resume(store: Arc<dyn Store>, id: SessionId) -> Result<Self, StoreError> {
        let lease = store.acquire(&id).await?;
        match load(&*store, &id, u64::MAX, drop).await {
            Ok(mut loaded) => {
                let notices = lease.notice.into_iter().chain(loaded.broken.take()).collect();
                Ok(Self { store, id, epoch: lease.epoch, loaded, notices })
            }
            Err(error) => {
                store.release(&id, lease.epoch).await;
                Err(error)
            }
        }
    }

    /// The state as the log left it.
    pub fn state(&self) -> &State {
        &self.loaded.state
    }

    /// The number of the log's last event.
    pub fn seq(&self) -> u64 {
        self.loaded.head.seq
    }

    /// Lets go of the session unchanged.
    pub async fn abandon(self) {
        self.store.release(&self.id, self.epoch).await;
    }

    /// Closes what a crash left open, and makes the session ready for turns.
    pub async fn open(self, parts: Parts) -> Result<Arc<Session>, StoreError> {
        let Self { store, id, epoch, loaded, .. } = self;
        let folder = parts.folder.clone();
        let mut opening = entries(Actor::Kernel, repair(&loaded.state, Cause::Crash));
        if loaded.head.seq == 0 {
            opening.push((
                Actor::User,
                SessionCreated { format: FORMAT, id: id.clone(), folder, parent: None }.into(),
            ));
        } else if loaded.state.folder != folder {
            opening.push((Actor::User, SessionMoved { folder }.into()));
        }
        let journal = Journal::new(id, store, epoch, loaded, parts.observers.clone());
        if let Err(error) = journal.log_with(|_| opening).await {
            journal.close().await;
            return Err(error);
        }
        Ok(Arc::new(Session {
            journal,
            parts,
            current: Default::default(),
            images: Default::default(),
            reached_model: Default::default(),
        }))
    }
}

struct Running {
    turn: Turn,
    end: watch::Receiver<Option<TurnEnded>>,
}

/// An open session.
pub struct Session {
    pub(crate) journal: Arc<Journal>,
    pub(crate) parts: Parts,
    /// The turn started last. Locked while one starts, so that two never run at once.
    current: tokio::sync::Mutex<Option<Running>>,
    /// The pictures of the last request, which the next will carry again.
    pub(crate) images: Mutex<HashMap<Hash, Arc<[u8]>>>,
    pub(crate) reached_model: AtomicBool,
}

impl Session {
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

    /// Stores a picture in a form that models accept.
    pub async fn image(&self, name: &str, bytes: Vec<u8>) -> Result<Content, SessionError> {
        let invalid = |error: &dyn std::fmt::Display| {
            SessionError::Invalid(format!("{name} cannot be read as a PNG, JPEG, GIF or WebP image: {error}"))
        };
        let prepared =
            tokio::task::spawn_blocking(|| picture::prepare(bytes)).await.map_err(|error| invalid(&error))?;
        let (bytes, media_type) = prepared.map_err(|error| invalid(&error))?;
        let blob = self.journal.store.put_blob(self.id(), &bytes).await?;
        Ok(Content::Image(Image { blob, media_type: media_type.into(), name: name.into() }))
    }

    /// Adds to the inbox.
    pub async fn add_input(&self, kind: InputKind, content: Vec<Content>) -> Result<(), SessionError> {
        let content = self.admit(content)?;
        Ok(self.journal.log_with(|state| vec![input(state, kind, content)]).await?)
    }

    /// Starts a turn on `content`. With none, continues the turn that was left open.
    pub async fn start_turn(
        self: &Arc<Self>,
        content: Vec<Content>,
        options: TurnOptions,
    ) -> Result<(), SessionError> {
        let mut current = self.current.lock().await;
        if current.as_ref().is_some_and(|running| running.end.borrow().is_none()) {
            return Err(SessionError::Busy);
        }
        let continues = content.is_empty() && self.read(|state| state.turn.is_some());
        let content = if continues { None } else { Some(self.admit(content)?) };
        self.journal
            .log_with(|state| {
                // A result that could not be logged has left its call open, as a crash would.
                let mut all: Entries = entries(Actor::Kernel, repair(state, Cause::Crash));
                if let Some(content) = content {
                    all.extend(
                        state
                            .turn
                            .as_ref()
                            .map(|turn| (Actor::Kernel, ended(turn, Err(Halt::Interrupted)).into())),
                    );
                    all.push(input(state, InputKind::Steer, content));
                    all.push((Actor::Kernel, TurnStarted { turn: state.last.turn + 1, options }.into()));
                }
                all
            })
            .await?;
        let turn = Turn::new(self.clone());
        let (report, end) = watch::channel(None);
        *current = Some(Running { turn: turn.clone(), end });
        tokio::spawn(async move { report.send(Some(drive(turn).await)) });
        Ok(())
    }

    /// Waits for the end of the turn that was started last.
    pub async fn wait(&self) -> Option<TurnEnded> {
        let mut end = self.current.lock().await.as_ref()?.end.clone();
        end.wait_for(Option::is_some).await.ok()?.clone()
    }

    /// Stops the running turn.
    pub async fn interrupt(&self) {
        self.halt(Halt::Interrupted).await;
    }

    /// Records a person's answer to a parked call, and continues the turn if a restart left it open.
    pub async fn answer(self: &Arc<Self>, mut answer: ApprovalAnswered) -> Result<(), SessionError> {
        let (call, mut parked) = (answer.call, false);
        answer.reason = self.parts.secrets.mask(answer.reason);
        self.journal
            .log_with(|state| {
                parked = state.calls.get(&call).is_some_and(|open| open.is_parked());
                entries(Actor::User, parked.then(|| answer.into()))
            })
            .await?;
        if !parked {
            return Err(SessionError::Invalid(format!(
                "call {call} is not waiting for approval; it may have been answered already"
            )));
        }
        match self.start_turn(Vec::new(), TurnOptions::default()).await {
            // Either way, a running turn has taken the answer.
            Err(SessionError::Busy | SessionError::Invalid(_)) => Ok(()),
            other => other,
        }
    }

    /// Stops the turn and the jobs, and releases the log. Returns the jobs that were running.
    pub async fn close(&self) -> Vec<Job> {
        self.halt(Halt::Closed).await;
        self.wait().await;
        self.current.lock().await.take();
        let jobs = self.parts.env.close().await;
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
                    vec![(Actor::Kernel, input(state, InputKind::Inject, vec![Content::Fragment(note)]).1)]
                })
                .await;
        }
        self.journal.close().await;
        jobs
    }

    async fn halt(&self, reason: Halt) {
        if let Some(running) = &*self.current.lock().await {
            running.turn.halt(reason);
        }
    }

    /// Masks an input, and refuses one that would fail this request and every later one.
    fn admit(&self, mut content: Vec<Content>) -> Result<Vec<Content>, SessionError> {
        content.retain(|piece| !matches!(piece, Content::Text { text } if text.trim().is_empty()));
        let mut bytes = 0;
        for piece in &mut content {
            if let Content::Text { text } | Content::Fragment(Fragment { text, .. }) = piece {
                *text = self.parts.secrets.mask(std::mem::take(text));
                bytes += text.len();
            }
        }
        let window = self
            .parts
            .model
            .profile()
            .context_window
            .map(|tokens| tokens.saturating_mul(MAX_BYTES_PER_TOKEN));
        let limit = window.map_or(MAX_INPUT_BYTES, |window| window.min(MAX_INPUT_BYTES as u64) as usize);
        if bytes > limit {
            return Err(SessionError::Invalid(format!(
                "the input has {bytes} bytes, and at most {limit} fit the model's window; save it to a file and name that file in the prompt"
            )));
        }
        if content.is_empty() {
            return Err(SessionError::Invalid("the input is empty; say what the agent should do".into()));
        }
        Ok(content)
    }
}

fn input(state: &State, kind: InputKind, content: Vec<Content>) -> (Actor, Payload) {
    (Actor::User, Input { id: state.last.input + 1, kind, content }.into())
}
