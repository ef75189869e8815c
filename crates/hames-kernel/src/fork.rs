//! Copies a session into one that stands alone.

use std::collections::BTreeSet;

use hames_protocol::{Actor, Event, FORMAT, Head, Kind, Parent, Payload, SessionCreated, SessionId};

use crate::journal::{Loaded, failed, load, now_ms};
use crate::parts::Store;
use crate::{Cause, SessionError, new_session_id, repair};

/// Forks `parent` after event `at`, or after its last. The parent may be open elsewhere.
pub async fn fork(store: &dyn Store, parent: &SessionId, at: Option<u64>) -> Result<SessionId, SessionError> {
    let mut inherited = Vec::new();
    let Loaded { state, head, .. } =
        load(store, parent, at.unwrap_or(u64::MAX), |event| inherited.push(event)).await?;
    if head.seq == 0 || at.is_some_and(|at| at != head.seq) {
        let at = at.unwrap_or(1);
        return Err(SessionError::Invalid(format!(
            "session {parent} has no event {at}; `hames sessions show --json {parent}` numbers its events"
        )));
    }
    let id = new_session_id();
    inherited.retain(|event| event.kind != SessionCreated::KIND);
    let Some(Ok(Some(Payload::SessionCreated(mut header)))) =
        store.read(parent, 0).await?.first().map(Event::payload)
    else {
        return Err(
            failed(format!("session {parent} has lost its first event, so it cannot be forked")).into()
        );
    };
    let (copied, cache_key) = (inherited.len() as u64, state.cache_key.clone());
    let parent = Parent { id: parent.clone(), seq: head.seq, hash: head.hash, copied, cache_key };
    (header.format, header.id) = (FORMAT, id.clone());
    (header.folder, header.parent) = (state.folder.clone(), Some(parent.clone()));
    let mut events =
        vec![Event::after(Head::default(), now_ms(), Actor::User, &header.into()).map_err(failed)?];
    let last = |events: &[Event]| events.last().map(Event::head).unwrap_or_default();
    for event in inherited {
        events.push(event.moved_after(last(&events)));
    }
    for payload in repair(&state, Cause::Fork) {
        events.push(Event::after(last(&events), now_ms(), Actor::Kernel, &payload).map_err(failed)?);
    }

    let epoch = store.create(&id).await?;
    let copied = async {
        for blob in events.iter().flat_map(Event::blobs).collect::<BTreeSet<_>>() {
            // A blob that the parent has lost is sent as a note, in the fork as in the parent.
            if let Ok(bytes) = store.blob(&parent.id, blob).await {
                store.put_blob(&id, &bytes).await?;
            }
        }
        store.append(&id, epoch, &events, true).await
    }
    .await;
    store.release(&id, epoch).await;
    if copied.is_err() {
        store.delete(&id).await?;
    }
    copied?;
    Ok(id)
}
