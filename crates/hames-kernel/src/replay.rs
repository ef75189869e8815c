//! What a session was at an earlier event.

use std::sync::Arc;

use hames_protocol::{Event, Kind, ModelProfile, Payload, RequestStarted, SessionId, TurnEnded};

use crate::journal::{failed, load};
use crate::parts::{Request, Store, StoreError};
use crate::request::derive;
use crate::state::images;
use crate::{SessionError, State};

/// The first event of this kind that `is_it` picks.
pub(crate) async fn find(
    store: &dyn Store,
    id: &SessionId,
    kind: &str,
    is_it: impl Fn(&Payload) -> bool,
) -> Result<Option<(u64, Payload)>, StoreError> {
    let mut after = 0;
    loop {
        let page = store.read(id, after).await?;
        let Some(last) = page.iter().map(|event| event.seq).max() else { return Ok(None) };
        let wanted =
            |event: &Event| Some((event.seq, event.payload().ok()??)).filter(|(_, payload)| is_it(payload));
        if let Some(found) = page.iter().filter(|event| event.kind == kind).find_map(wanted) {
            return Ok(Some(found));
        }
        after = last;
    }
}

/// A session's state, and the number of the last event in it. Another process may be writing it.
pub async fn glance(store: &dyn Store, id: &SessionId) -> Result<(u64, State), StoreError> {
    load(store, id, u64::MAX, drop).await.map(|loaded| (loaded.head.seq, loaded.state))
}

/// How a turn ended, from the log alone.
pub async fn end_of(store: &dyn Store, id: &SessionId, turn: u64) -> Result<TurnEnded, SessionError> {
    let is_it = |payload: &Payload| matches!(payload, Payload::TurnEnded(ended) if ended.turn == turn);
    match find(store, id, TurnEnded::KIND, is_it).await? {
        Some((_, Payload::TurnEnded(ended))) => Ok(ended),
        _ => Err(SessionError::Invalid(format!("the log of session {id} has no end of turn {turn}"))),
    }
}

/// The request with this number, and the model that it went to, from the log alone.
pub async fn replay(
    store: &dyn Store,
    id: &SessionId,
    number: u64,
) -> Result<(ModelProfile, Request), StoreError> {
    let is_it =
        |payload: &Payload| matches!(payload, Payload::RequestStarted(started) if started.request == number);
    let Some((seq, Payload::RequestStarted(started))) = find(store, id, RequestStarted::KIND, is_it).await?
    else {
        return Err(failed(format!(
            "session {id} has no request {number}; they count from 1, and `hames sessions show --json` numbers them"
        )));
    };
    let state = load(store, id, seq, drop).await?.state;
    let (mut request, _) = derive(&state, &started.settings, started.aside.as_ref());
    for blob in request.items.iter().flat_map(|item| images(item)).map(|image| image.blob).collect::<Vec<_>>()
    {
        request.images.extend(store.blob(id, blob).await.ok().map(|bytes| (blob, Arc::from(bytes))));
    }
    Ok((started.model.or(state.model).unwrap_or_default(), request))
}
