//! One step's request: derived from the log, timed, and retried in this one place.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use hames_protocol::*;
use tokio::time::{sleep, timeout};

use crate::journal::entries;
use crate::parts::{ModelError, ModelErrorKind, ModelEvent, Request};
use crate::state::images;
use crate::{Halt, Session, State, Turn};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A provider that asks for a longer wait than this has a spent quota, not a rate limit.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);

pub(crate) async fn run(turn: &Turn, settings: RequestSettings, aside: Option<Aside>) -> Result<Reply, Halt> {
    let session = &*turn.session;
    let cap = session.parts.limits.steps;
    if session.read(|state| state.turn.as_ref().map_or(0, |turn| turn.steps) + state.requests.len() as u64)
        >= cap
    {
        return Err(Halt::Limit(format!(
            "stopped at the cap of {cap} steps; raise --max-steps, or go on with --continue"
        )));
    }
    let mut retries = 0;
    loop {
        turn.check()?;
        let (number, request) = begin(session, &settings, &aside).await?;
        let mut error = match turn.unless_halted(attempt(session, &request)).await {
            Ok(Ok((reply, usage))) => return finish(session, number, reply, usage, aside.is_some()).await,
            Ok(Err(error)) => error,
            Err(halt) => {
                session
                    .journal
                    .log(
                        Actor::Kernel,
                        RequestFailed { request: number, error: halt.to_string(), retry_in_ms: None },
                    )
                    .await?;
                return Err(halt);
            }
        };
        error.message = session.parts.secrets.mask(error.message);
        let refused = if aside.is_none() { refused_images(&request, error.kind) } else { Vec::new() };
        let wait =
            if refused.is_empty() { next_wait(session, &error, retries) } else { Some(Duration::ZERO) };
        let failure = RequestFailed {
            request: number,
            error: error.message.clone(),
            retry_in_ms: wait.map(|wait| wait.as_millis() as u64),
        };
        let repair = (!refused.is_empty())
            .then(|| HistoryRepaired { cause: error.message.clone(), images: refused }.into());
        session
            .journal
            .log_with(|_| entries(Actor::Kernel, [failure.into()].into_iter().chain(repair)))
            .await?;
        let Some(wait) = wait else {
            if retries > 0 {
                error.message +=
                    &format!(" (gave up after {} attempts; --continue tries again)", retries + 1);
            }
            return Err(error.into());
        };
        turn.unless_halted(sleep(wait)).await?;
        retries += 1;
    }
}

/// Logs the request's start, and builds it from the state at that very event.
async fn begin(
    session: &Session,
    settings: &RequestSettings,
    aside: &Option<Aside>,
) -> Result<(u64, Request), Halt> {
    let (mut number, mut request) = (0, Request { settings: settings.clone(), ..Request::default() });
    let started = |state: &State| {
        number = state.last.request + 1;
        request.prompt = state.prompt.clone().unwrap_or_default();
        request.items = aside.as_ref().map_or_else(
            || state.history.clone(),
            |aside| aside.items.iter().cloned().map(Arc::new).collect(),
        );
        vec![(
            Actor::Kernel,
            RequestStarted { request: number, settings: settings.clone(), aside: aside.clone() }.into(),
        )]
    };
    session.journal.log_with(started).await?;

    let mut loaded = HashMap::new();
    for blob in
        request.items.iter().flat_map(|item| images(item)).map(|image| image.blob).collect::<BTreeSet<_>>()
    {
        let cached = session.images.lock().get(&blob).cloned();
        let bytes = match cached {
            Some(bytes) => Some(bytes),
            None => session.journal.store.blob(session.id(), blob).await.ok().map(Arc::from),
        };
        loaded.extend(bytes.map(|bytes| (blob, bytes)));
    }
    session.images.lock().clone_from(&loaded);
    request.images = loaded;
    Ok((number, request))
}

async fn attempt(session: &Session, request: &Request) -> Result<(Reply, Usage), ModelError> {
    let model = &session.parts.model;
    let patience = model.patience();
    let (mut stream, mut limit) = (model.stream(request), (patience.first_token, "first_token_timeout"));
    loop {
        let passing = |message| ModelError::new(ModelErrorKind::Passing, message);
        let silent = |_| {
            passing(format!(
                "the model sent nothing for {:?}; if it is only slow, raise parts.model.{}",
                limit.0, limit.1
            ))
        };
        let event = timeout(limit.0, stream.next()).await.map_err(silent)?;
        match event.ok_or_else(|| passing("the reply ended before it was complete".into()))?? {
            ModelEvent::Delta(delta) => session.journal.delta(delta),
            ModelEvent::Notice(_) => continue,
            ModelEvent::Done(reply, usage) => return Ok((reply, usage)),
        }
        limit = (patience.idle, "idle_timeout");
    }
}

async fn finish(
    session: &Session,
    request: u64,
    mut reply: Reply,
    usage: Usage,
    aside: bool,
) -> Result<Reply, Halt> {
    session.reached_model.store(true, Ordering::Relaxed);
    let finished = |state: &State| {
        if !aside {
            reply.calls.iter_mut().zip(state.last.call + 1..).for_each(|(call, id)| call.id = id);
        }
        vec![(Actor::Model, RequestFinished { request, reply: reply.clone(), usage }.into())]
    };
    session.journal.log_with(finished).await?;
    Ok(reply)
}

/// How long to wait before another attempt, if one may help.
fn next_wait(session: &Session, error: &ModelError, retries: u32) -> Option<Duration> {
    let patience = session.parts.model.patience();
    let may_pass = match error.kind {
        ModelErrorKind::Passing => true,
        ModelErrorKind::Unreachable => session.reached_model.load(Ordering::Relaxed),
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

/// The pictures to leave out after a refusal: those that no accepted request has carried, and
/// failing that, if the provider blames pictures, all of them.
fn refused_images(request: &Request, kind: ModelErrorKind) -> Vec<Hash> {
    let blobs = |items: &[Arc<Item>]| -> Vec<Hash> {
        items.iter().flat_map(|item| images(item)).map(|image| image.blob).collect()
    };
    let last_reply = request.items.iter().rposition(|item| matches!(**item, Item::Step { .. })).unwrap_or(0);
    let fresh = blobs(&request.items[last_reply..]);
    match kind {
        ModelErrorKind::Image if fresh.is_empty() => blobs(&request.items),
        ModelErrorKind::Image => fresh,
        ModelErrorKind::Rejected if request.settings == RequestSettings::default() => fresh,
        _ => Vec::new(),
    }
}
