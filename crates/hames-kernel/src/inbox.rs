//! How a client's input becomes a turn, or joins the one that runs.

use std::sync::Arc;

use hames_protocol::*;

use crate::drive::{drive, ended};
use crate::journal::{Entries, entries};
use crate::session::Running;
use crate::{Cause, Halt, Session, SessionError, State, Turn, repair, replay};

/// The most text that one input may hold.
const MAX_INPUT_BYTES: usize = 4 << 20;
/// Text is seldom denser than this, so more than this per token of the window cannot fit.
const MAX_BYTES_PER_TOKEN: u64 = 5;
const MAX_KEY_BYTES: usize = 200;
const MAX_WAITING: usize = 1_000;

/// What a turn is started with.
#[derive(Default)]
pub struct Submission {
    /// The input. With none, the turn that was left open goes on, or one starts on the inbox.
    pub content: Vec<Content>,
    /// What the turn must deliver.
    pub options: TurnOptions,
    /// What the input becomes if a turn is running.
    pub if_busy: Option<InputKind>,
    /// With a key that was seen before, nothing is added.
    pub key: Option<String>,
}

fn invalid<T>(message: impl Into<String>) -> Result<T, SessionError> {
    Err(SessionError::Invalid(message.into()))
}

pub(crate) fn input(state: &State, kind: InputKind, content: Vec<Content>, key: Option<String>) -> Payload {
    Input::new(state.last.input + 1, kind, content).key(key).into()
}

impl Session {
    /// Adds to the inbox, and returns the input's number.
    pub async fn add_input(&self, kind: InputKind, content: Vec<Content>) -> Result<u64, SessionError> {
        self.enqueue(kind, content, None).await.map(|(id, _)| id)
    }

    /// Returns the input's number, and that of the turn which will take it.
    async fn enqueue(
        &self,
        kind: InputKind,
        content: Vec<Content>,
        key: Option<String>,
    ) -> Result<(u64, u64), SessionError> {
        if self.read(|state| state.inbox.len()) >= MAX_WAITING {
            return invalid(format!(
                "{MAX_WAITING} inputs are waiting already; let the agent take them first"
            ));
        }
        let (content, mut numbers) = (self.admit(content)?, (0, 0));
        let added = |state: &State| {
            numbers = (state.last.input + 1, state.taking_turn());
            vec![(Actor::User, input(state, kind, content, key))]
        };
        self.journal.log_with(added).await?;
        Ok(numbers)
    }

    /// Takes an input out of the inbox.
    pub async fn withdraw(&self, input: u64) -> Result<(), SessionError> {
        let mut waits = false;
        let withdrawn = |state: &State| {
            waits = state.inbox.iter().any(|waiting| waiting.id == input);
            entries(Actor::User, waits.then(|| InputWithdrawn::new(input).into()))
        };
        self.journal.log_with(withdrawn).await?;
        if waits {
            Ok(())
        } else {
            invalid(format!("input {input} is not in the inbox; the model may have seen it already"))
        }
    }

    /// Starts a turn, or adds to the running one, and returns its number.
    pub async fn submit(self: &Arc<Self>, submission: Submission) -> Result<u64, SessionError> {
        let Submission { content, options, if_busy, key } = submission;
        if key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES || content.is_empty()) {
            return invalid(format!(
                "an idempotency key goes with an input, and has at most {MAX_KEY_BYTES} bytes"
            ));
        }
        if options.verify.as_ref().is_some_and(|command| self.parts.secrets.mask(command) != *command) {
            return invalid(
                "the check holds a secret's value, which would be logged; have it read that from a variable or a file",
            );
        }
        let mut current = self.current.lock().await;
        // A turn that is over but for its last event takes no more input.
        if let Some(ending) = current.as_mut().filter(|running| running.turn.check().is_err()) {
            let _ = ending.end.wait_for(Option::is_some).await;
        }
        if self.closing.is_cancelled() {
            return invalid("the session is being closed; open it again with session/resume");
        }
        let is_running = current.as_ref().is_some_and(Running::is_at_work);
        let (open, is_parked, earlier) = self.read(|state| {
            let earlier = state.keys.iter().find(|(earlier, _)| Some(earlier) == key.as_ref());
            (state.turn.as_ref().map(|turn| turn.number), state.is_parked(), earlier.map(|(_, turn)| *turn))
        });
        let is_left_over = |input: &Input| input.key == key && input.kind != InputKind::Inject;
        let number = match (earlier, if_busy) {
            // A torn write may have kept the input, and lost the start of its turn.
            (Some(turn), _)
                if open.is_none()
                    && self.read(|state| turn > state.last.turn && state.inbox.iter().any(is_left_over)) =>
            {
                self.begin(Vec::new(), options, None).await?
            }
            (Some(turn), _) if is_running || open != Some(turn) => return Ok(turn),
            (Some(_), _) => self.begin(Vec::new(), TurnOptions::default(), None).await?,
            (None, Some(kind)) if is_running || is_parked => {
                if options != TurnOptions::default() {
                    return Err(SessionError::Busy);
                }
                let (id, turn) = self.enqueue(kind, content, key).await?;
                if is_running {
                    tokio::spawn(self.clone().see_to(id, kind));
                    return Ok(turn);
                }
                self.begin(Vec::new(), options, None).await?
            }
            (None, None) if is_running => return Err(SessionError::Busy),
            (None, _) => self.begin(content, options, key).await?,
        };
        let turn = Turn::new(self.clone());
        let (report, end) = tokio::sync::watch::channel(None);
        *current = Some(Running { number, turn: turn.clone(), end });
        tokio::spawn(async move { report.send(Some(drive(turn).await)) });
        Ok(number)
    }

    /// Whether the turn that took the input with this key is over.
    pub fn has_ended(&self, key: &str) -> bool {
        self.read(|state| {
            state.keys.iter().any(|(earlier, turn)| {
                let is_open = state.turn.as_ref().is_some_and(|open| open.number == *turn);
                earlier == key && *turn <= state.last.turn && !is_open
            })
        })
    }

    /// Starts a turn for an input that came just too late for the running one.
    fn see_to(self: Arc<Self>, id: u64, kind: InputKind) -> futures_util::future::BoxFuture<'static, ()> {
        Box::pin(async move {
            let is_done = self.wait().await.is_some_and(|ended| ended.outcome == Outcome::Done);
            if is_done
                && kind != InputKind::Inject
                && self.read(|state| state.inbox.iter().any(|input| input.id == id))
            {
                let _busy_if_another_started_one = self.submit(Submission::default()).await;
            }
        })
    }

    async fn begin(
        &self,
        content: Vec<Content>,
        mut options: TurnOptions,
        key: Option<String>,
    ) -> Result<u64, SessionError> {
        options.run = options.run.map(|command| self.parts.secrets.mask(command));
        let (is_open, has_input) = self.read(|state| {
            (state.turn.is_some(), state.inbox.iter().any(|input| input.kind != InputKind::Inject))
        });
        let continues = content.is_empty() && is_open && options.is_task();
        let needs_none = content.is_empty() && (is_open || has_input || !options.is_task());
        let content = if needs_none { None } else { Some(self.admit(content)?) };
        let beginning = |state: &State| {
            // A result that could not be logged has left its call open, as a crash would.
            let mut all: Entries = entries(Actor::Kernel, repair(state, Cause::Crash));
            if !continues {
                let crashed = || Err(Halt::Failed("hames stopped during this turn".into()));
                all.extend(state.turn.as_ref().map(|turn| (Actor::Kernel, ended(turn, crashed()).into())));
                all.extend(
                    content.map(|content| (Actor::User, input(state, InputKind::Steer, content, key))),
                );
                all.push((Actor::Kernel, TurnStarted::new(state.last.turn + 1).options(options).into()));
            }
            all
        };
        self.journal.log_with(beginning).await?;
        Ok(self.read(|state| state.last.turn))
    }

    /// Waits for the end of a turn, by default the last. One that a restart left open ends only once somebody goes on with it.
    pub async fn wait_for(&self, turn: Option<u64>) -> Result<TurnEnded, SessionError> {
        let (mut state, last) = (self.journal.state.subscribe(), self.read(|state| state.last.turn));
        let number = turn.unwrap_or(last);
        let is_promised =
            number == last + 1 && self.read(|state| state.turn.is_some() && !state.inbox.is_empty());
        if number == 0 || (number > last && !is_promised) {
            return invalid(format!("there is no turn {number}; the session has started {last}"));
        }
        loop {
            let is_over = {
                let state = state.borrow_and_update();
                state.last.turn >= number && state.turn.as_ref().is_none_or(|open| open.number != number)
            };
            let end = self
                .current
                .lock()
                .await
                .as_ref()
                .filter(|running| running.number == number)
                .map(|running| running.end.clone());
            if let Some(mut end) = end
                && let Some(ended) = end.wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone())
            {
                return Ok(ended);
            }
            if is_over {
                return replay::end_of(&*self.journal.store, self.id(), number).await;
            }
            if self.closing.run_until_cancelled(state.changed()).await.is_none() {
                return invalid(format!(
                    "the session was closed with turn {number} still open; session/resume opens it"
                ));
            }
        }
    }

    /// Masks an input, and refuses one that would fail this request and every later one.
    pub(crate) fn admit(&self, mut content: Vec<Content>) -> Result<Vec<Content>, SessionError> {
        content.retain(|piece| !matches!(piece, Content::Text { text } if text.trim().is_empty()));
        let mut bytes = 0;
        for piece in &mut content {
            if let Content::Text { text } | Content::Fragment(Fragment { text, .. }) = piece {
                *text = self.parts.secrets.mask(std::mem::take(text));
                bytes += text.len();
            }
        }
        let window =
            self.model().profile().context_window.map(|tokens| tokens.saturating_mul(MAX_BYTES_PER_TOKEN));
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
