//! One step's request: reserved, logged, timed, and in this one place retried or handed to another model.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use hames_protocol::*;
use tokio::time::{sleep, timeout};

use crate::budget::{self, Reservation};
use crate::journal::entries;
use crate::parts::{Model, ModelError, ModelErrorKind, ModelEvent, Request};
use crate::state::images;
use crate::{Halt, Session, State, Turn, request};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A provider that asks for a longer wait than this has a spent quota, not a rate limit.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);

const SMALLEST_WINDOW: u64 = 4_000;

/// An attempt that is logged as started.
struct Attempt {
    number: u64,
    request: Request,
    /// The estimate of its input.
    input: u64,
    reservation: Reservation,
    /// The bytes of the reply so far; `None` while it is not known that the provider is working on it.
    streamed: Option<usize>,
    /// Clients get its deltas. Those of a request that runs beside another would mix with that one's.
    is_shown: bool,
}

pub(crate) async fn run(turn: &Turn, settings: RequestSettings, aside: Option<Aside>) -> Result<Reply, Halt> {
    // A side request may come while this agent waits for others, which need its seat.
    if aside.is_none() {
        turn.take_seat().await?;
    }
    let _step = turn.step()?;
    let reply = attempts(turn, settings, aside).await;
    turn.session.report().await?;
    reply
}

async fn attempts(turn: &Turn, mut settings: RequestSettings, aside: Option<Aside>) -> Result<Reply, Halt> {
    let session = &*turn.session;
    if aside.is_none() {
        settings.effort = settings.effort.or(session.models.read().effort);
        budget::remind(turn).await?;
    }
    let (role, mut retries) = (aside.as_ref().map(|aside| aside.role.as_str()), 0);
    let mut chosen = None;
    turn.acts.store(0, Relaxed);
    loop {
        turn.check()?;
        let (routed, successor) = turn.route(role);
        if role.is_none() && retries == 0 {
            chosen = turn.unless_halted(routed.choose(turn)).await?;
        }
        let model = chosen.clone().unwrap_or_else(|| routed.clone());
        turn.unless_halted(session.journal.store.pace(model.profile())).await??;
        let mut attempt = loop {
            if let Some(attempt) = begin(turn, &*model, &settings, &aside).await? {
                break attempt;
            }
        };
        let sent = turn.cancel.run_until_cancelled(attempt.send(session, &*model)).await;
        let mut error = match (sent, turn.check()) {
            // Also if the turn was stopped just then: it is paid for.
            (Some(Ok((reply, usage))), _) => {
                return attempt.finish(session, &*model, reply, usage, aside.is_some()).await;
            }
            (Some(Err(error)), Ok(())) => error,
            (_, stopped) => {
                let halt = stopped.err().unwrap_or(Halt::Interrupted);
                attempt.streamed.get_or_insert(0);
                attempt.fail(session, &*model, halt.to_string(), None, None).await?;
                return Err(halt);
            }
        };
        error.message = session.parts.secrets.mask(error.message);
        let repair = if aside.is_none() { repair_for(&attempt.request, &error) } else { None };
        let mut wait = if repair.is_some() {
            Some(Duration::ZERO)
        } else {
            next_wait(session, &*model, &error, retries)
        };
        retries += 1;
        let is_down = matches!(
            error.kind,
            ModelErrorKind::Passing | ModelErrorKind::Unreachable | ModelErrorKind::Fatal
        );
        if let Some(next) = successor.filter(|_| wait.is_none() && is_down && !settings.compact) {
            turn.give_up_on(&routed);
            error.message += &format!("; going on with {}", next.profile().model);
            (wait, retries) = (Some(Duration::ZERO), 0);
        }
        attempt.fail(session, &*model, error.message.clone(), wait, repair).await?;
        if error.kind == ModelErrorKind::Overflow {
            // Unless the provider names its window, that lies somewhere below this request. A tiny one proves nothing.
            let guess = Some(attempt.input - attempt.input / 10).filter(|guess| *guess >= SMALLEST_WINDOW);
            if let Some(window) = error.window.or(guess) {
                turn.learn_window(model.profile(), window).await?;
            }
        }
        let Some(wait) = wait else {
            if retries > 1 {
                error.message += &format!(" (gave up after {retries} attempts; --continue tries again)");
            }
            return Err(error.into());
        };
        turn.unless_halted(sleep(wait)).await?;
    }
}

/// Reserves, logs the request's start, and builds it from the state at that very event.
/// `None` if the history has meanwhile outgrown the reservation.
async fn begin(
    turn: &Turn,
    model: &dyn Model,
    settings: &RequestSettings,
    aside: &Option<Aside>,
) -> Result<Option<Attempt>, Halt> {
    let (session, profile) = (&*turn.session, model.profile());
    let continues = aside.as_ref().is_none_or(|aside| aside.scope == Scope::Conversation);
    let estimate = |state: &State, own| if continues { state.gauge.estimate(own) } else { own };
    let input = session.read(|state| estimate(state, request::derive(state, settings, aside.as_ref()).1));
    let reservation = budget::reserve(turn, profile, input, settings.max_output)
        .await
        .map_err(|halt| turn.stop_tree(halt))?;
    let settings = RequestSettings { max_output: reservation.max_output, ..settings.clone() };
    let mut attempt = Attempt {
        number: 0,
        request: Request::default(),
        input,
        reservation,
        streamed: None,
        is_shown: aside.as_ref().is_none_or(|aside| aside.role == "summary"),
    };
    let main = session.model();
    let started = |state: &State| {
        let (request, own) = request::derive(state, &settings, aside.as_ref());
        if estimate(state, own) > input {
            return Vec::new();
        }
        (attempt.number, attempt.request) = (state.last.request + 1, request);
        let switch = (state.model.as_ref() != Some(main.profile())).then(|| main.profile().clone().into());
        let other = (profile != main.profile()).then(|| profile.clone());
        let started = RequestStarted {
            request: attempt.number,
            settings,
            aside: aside.clone(),
            model: other,
            counted: own,
            estimate: input,
        };
        entries(Actor::Kernel, switch.into_iter().chain([started.into()]))
    };
    let logged = session.journal.log_with(started).await;
    if logged.is_err() || attempt.number == 0 {
        attempt.reservation.settle(session, &Usage::default(), Some(0)).await?;
        return Ok(logged.map(|()| None)?);
    }

    let mut loaded = HashMap::new();
    for blob in attempt
        .request
        .items
        .iter()
        .flat_map(|item| images(item))
        .map(|image| image.blob)
        .collect::<BTreeSet<_>>()
    {
        let cached = session.images.lock().get(&blob).cloned();
        let bytes = match cached {
            Some(bytes) => Some(bytes),
            None => session.journal.store.blob(session.id(), blob).await.ok().map(Arc::from),
        };
        loaded.extend(bytes.map(|bytes| (blob, bytes)));
    }
    session.images.lock().clone_from(&loaded);
    attempt.request.images = loaded;
    Ok(Some(attempt))
}

impl Attempt {
    async fn send(&mut self, session: &Session, model: &dyn Model) -> Result<(Reply, Usage), ModelError> {
        let patience = model.patience();
        let (mut stream, mut limit) =
            (model.stream(&self.request), (patience.first_token, "first_token_timeout"));
        let passing = |message| ModelError::new(ModelErrorKind::Passing, message);
        loop {
            let Ok(event) = timeout(limit.0, stream.next()).await else {
                self.streamed.get_or_insert(0);
                return Err(passing(format!(
                    "the model sent nothing for {:?}; if it is only slow, raise parts.model.{}",
                    limit.0, limit.1
                )));
            };
            match event.ok_or_else(|| passing("the reply ended before it was complete".into()))?? {
                ModelEvent::Delta(delta) => {
                    *self.streamed.get_or_insert(0) += delta.size();
                    if self.is_shown {
                        session.journal.delta(delta);
                    }
                    limit = (patience.idle, "idle_timeout");
                }
                ModelEvent::Notice(text) => session.notify(text).await,
                ModelEvent::Secret(key) => session.parts.secrets.learn("the model's key", &key),
                ModelEvent::Done(reply, usage) => return Ok((reply, usage)),
            }
        }
    }

    async fn finish(
        self,
        session: &Session,
        model: &dyn Model,
        mut reply: Reply,
        usage: Usage,
        aside: bool,
    ) -> Result<Reply, Halt> {
        session.reached.lock().insert(model.profile().base_url.clone());
        let cost = usage.cost(model.profile().prices.as_ref());
        let settled = self.reservation.settle(session, &usage, cost).await;
        let finished = |state: &State| {
            if !aside {
                reply.calls.iter_mut().zip(state.last.call + 1..).for_each(|(call, id)| call.id = id);
            }
            vec![(Actor::Model, RequestFinished::new(self.number, reply.clone(), usage).cost(cost).into())]
        };
        session.journal.log_with(finished).await?;
        settled.map(|()| reply)
    }

    /// A provider bills a reply that it had begun, and never says how much, so that is estimated.
    async fn fail(
        &self,
        session: &Session,
        model: &dyn Model,
        error: String,
        wait: Option<Duration>,
        repair: Option<HistoryRepaired>,
    ) -> Result<(), Halt> {
        let usage = self.streamed.map(|bytes| Usage {
            input: self.input,
            output: bytes.div_ceil(4) as u64,
            estimated: true,
            ..Usage::default()
        });
        let cost = usage.and_then(|usage| usage.cost(model.profile().prices.as_ref()));
        let settled = self.reservation.settle(session, &usage.unwrap_or_default(), cost).await;
        let failure = RequestFailed::new(self.number, error)
            .retry_in_ms(wait.map(|wait| wait.as_millis() as u64))
            .usage(usage)
            .cost(cost);
        let payloads = [failure.into()].into_iter().chain(repair.map(Payload::from));
        session.journal.log_with(|_| entries(Actor::Kernel, payloads)).await?;
        settled
    }
}

/// How long to wait before another attempt, if one may help.
fn next_wait(session: &Session, model: &dyn Model, error: &ModelError, retries: u32) -> Option<Duration> {
    let patience = model.patience();
    let may_pass = match error.kind {
        ModelErrorKind::Passing => true,
        ModelErrorKind::Unreachable => session.reached.lock().contains(&model.profile().base_url),
        _ => false,
    };
    // Jitter keeps many agents behind one rate limit from returning together.
    let backoff = patience
        .backoff
        .saturating_mul(2u32.saturating_pow(retries))
        .min(LONGEST_BACKOFF)
        .mul_f32(1.0 + fastrand::f32() / 4.0);
    let wait = error.retry_after.unwrap_or(backoff);
    (may_pass && retries < patience.retries && wait <= LONGEST_RETRY_AFTER).then_some(wait)
}

/// What to leave out after a refusal. Each repair removes its own cause, so none is made twice.
fn repair_for(request: &Request, error: &ModelError) -> Option<HistoryRepaired> {
    let blobs = |items: &[Arc<Item>]| -> Vec<Hash> {
        items.iter().flat_map(|item| images(item)).map(|image| image.blob).collect()
    };
    // Pictures that no accepted request has carried are the first suspects.
    let last_reply = request.items.iter().rposition(|item| matches!(**item, Item::Step { .. })).unwrap_or(0);
    let fresh = blobs(&request.items[last_reply..]);
    let images = match error.kind {
        ModelErrorKind::Image if fresh.is_empty() => blobs(&request.items),
        ModelErrorKind::Image => fresh,
        ModelErrorKind::Rejected if request.settings.output_schema.is_none() => fresh,
        _ => Vec::new(),
    };
    let replayed = |item: &Arc<Item>| matches!(&**item, Item::Step { reply, .. } if reply.raw.is_some());
    let reasoning = error.kind == ModelErrorKind::Signature && request.items.iter().any(replayed);
    (reasoning || !images.is_empty())
        .then(|| HistoryRepaired::new(error.message.clone()).images(images).reasoning(reasoning))
}
