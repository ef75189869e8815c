use std::path::Path;

use futures_util::future::join_all;
use hames_protocol::methods::ListParams;
use hames_protocol::*;
use serde_json::value::RawValue;

use super::{Checked, Report, outcome, same};
use crate::new_session_id;
use crate::parts::{Claim, Epoch, Grant, Store, StoreError};

/// Runs the suite. Each check has a session of its own, which it deletes.
pub async fn check_store(store: &dyn Store) -> Report {
    let mut report = Report::new();
    macro_rules! run {
        ($($check:ident),*) => {$(
            let id = new_session_id();
            let check = async { $check(store, &id, store.create(&id).await?).await };
            report.push((stringify!($check), outcome(check).await));
            for epoch in 0..4 {
                store.release(&id, epoch).await;
            }
            let _it_may_be_gone = store.delete(&id).await;
        )*};
    }
    run!(
        events_come_back_verbatim_and_in_order,
        a_session_has_one_writer,
        a_stale_writer_is_refused,
        a_missing_session_is_not_found,
        the_last_compaction_is_one_up_to_the_given_event,
        blobs_come_back_by_their_hash,
        claims_never_exceed_the_cap,
        what_the_log_says_is_spent_counts,
        sessions_are_found_listed_and_searched
    );
    report
}

fn chain(payloads: impl IntoIterator<Item = Payload>) -> Checked<Vec<Event>> {
    let mut events: Vec<Event> = Vec::new();
    for payload in payloads {
        events.push(Event::after(
            events.last().map(Event::head).unwrap_or_default(),
            1,
            Actor::Kernel,
            &payload,
        )?);
    }
    Ok(events)
}

fn notices(count: usize) -> impl Iterator<Item = Payload> {
    (0..count).map(|number| NoticeRaised::new(format!("{number} é \u{2028} \0 \"😀\"")).into())
}

async fn read_all(store: &dyn Store, id: &SessionId, mut after: u64) -> Checked<Vec<Event>> {
    let mut all = Vec::new();
    loop {
        let page = store.read(id, after).await?;
        let Some(last) = page.last() else { return Ok(all) };
        same("the first event of a page", page[0].seq, after + 1)?;
        after = last.seq;
        all.extend(page);
    }
}

/// Tries to become the writer, and lets go again.
async fn is_free(store: &dyn Store, id: &SessionId) -> Result<(), StoreError> {
    store.release(id, store.acquire(id).await?.epoch).await;
    Ok(())
}

async fn events_come_back_verbatim_and_in_order(store: &dyn Store, id: &SessionId, epoch: Epoch) -> Checked {
    let mut events = chain(notices(2_500))?;
    // A store that parses a payload and writes it anew would change these bytes, and so the hash.
    let data =
        Some(RawValue::from_string(r#"{"z": 1.50,"a":"\u00e9", "n":12345678901234567890123}"#.into())?);
    let last = events[events.len() - 1].clone();
    events.push(Event { kind: "unknown.type".into(), data, ..last.clone() }.moved_after(last.head()));
    for (number, batch) in events.chunks(600).enumerate() {
        store.append(id, epoch, batch, number % 2 == 0).await?;
    }
    let (found, mut head) = (read_all(store, id, 0).await?, Head::default());
    same("the number of events", found.len(), events.len())?;
    for event in found {
        event.verify(head)?;
        head = event.head();
    }
    same("the events after 2,499", read_all(store, id, 2_499).await?.len(), 2)?;
    store.release(id, epoch).await;
    Ok(())
}

async fn a_session_has_one_writer(store: &dyn Store, id: &SessionId, epoch: Epoch) -> Checked {
    store.append(id, epoch, &chain(notices(1))?, true).await?;
    same("creating it again", store.create(id).await, Err(StoreError::Exists(id.clone())))?;
    same("a second writer", is_free(store, id).await, Err(StoreError::Locked(id.clone())))?;
    same("deleting it while it is written", store.delete(id).await, Err(StoreError::Locked(id.clone())))?;
    store.release(id, epoch).await;
    let leases = join_all((0..8).map(|_| store.acquire(id))).await;
    let won = Vec::from_iter(leases.into_iter().flatten());
    join_all(won.iter().map(|lease| store.release(id, lease.epoch))).await;
    same("the winners among eight writers at once", won.len(), 1)
}

async fn a_stale_writer_is_refused(store: &dyn Store, id: &SessionId, old: Epoch) -> Checked {
    let events = chain(notices(2))?;
    store.append(id, old, &events[..1], true).await?;
    store.release(id, old).await;
    let new = store.acquire(id).await?.epoch;
    let stale = store.append(id, old, &events[1..], true).await;
    store.release(id, old).await;
    let current = store.append(id, new, &events[1..], true).await;
    store.release(id, new).await;
    same("whether the new epoch is higher", new > old, true)?;
    same("an append with the old epoch", stale, Err(StoreError::Stale(id.clone())))?;
    same("an append after a release with the old epoch", current, Ok(()))?;
    same("the number of events", read_all(store, id, 0).await?.len(), 2)
}

async fn a_missing_session_is_not_found(store: &dyn Store, id: &SessionId, epoch: Epoch) -> Checked {
    store.append(id, epoch, &chain(notices(1))?, true).await?;
    store.release(id, epoch).await;
    store.delete(id).await?;
    let missing = Err(StoreError::NotFound(id.to_string()));
    same("reading it", store.read(id, 0).await.map(drop), missing.clone())?;
    same("acquiring it", is_free(store, id).await, missing)?;
    same("finding it", store.find(id.as_str()).await?, Vec::new())
}

/// A store may always answer that there is none, which only makes a resume slower.
async fn the_last_compaction_is_one_up_to_the_given_event(
    store: &dyn Store,
    id: &SessionId,
    epoch: Epoch,
) -> Checked {
    let compaction = || Payload::from(HistoryCompacted::new("test".into(), serde_json::json!({})));
    let payloads = notices(1).chain([compaction()]).chain(notices(1)).chain([compaction()]);
    store.append(id, epoch, &chain(payloads)?, true).await?;
    store.release(id, epoch).await;
    for (at, last) in [(1, None), (3, Some(2)), (u64::MAX, Some(4))] {
        same("the last compaction", store.last_compaction(id, at).await?.or(last), last)?;
    }
    Ok(())
}

async fn blobs_come_back_by_their_hash(store: &dyn Store, id: &SessionId, epoch: Epoch) -> Checked {
    let bytes =
        Vec::from_iter((0..300_000_u32).map(|number| (number % 251) as u8).chain(id.as_str().bytes()));
    for _ in 0..2 {
        same("a blob's hash", store.put_blob(id, &bytes).await?, Hash::of(&bytes))?;
    }
    store.release(id, epoch).await;
    same("the hash of what came back", Hash::of(store.blob(id, Hash::of(&bytes)).await?), Hash::of(&bytes))?;
    same("whether a blob that was never put is an error", store.blob(id, Hash::of("")).await.is_err(), true)
}

async fn claims_never_exceed_the_cap(store: &dyn Store, id: &SessionId, epoch: Epoch) -> Checked {
    store.release(id, epoch).await;
    let (account, names) = (&format!("{id}.tokens"), ["a", "b", "c", "d", "e", "f"]);
    let claim = |id| store.reserve(Claim { account, id, cap: 100, spent: Some(0), least: 10, most: 40 });
    let grants = join_all(names.map(claim)).await.into_iter().collect::<Result<Vec<_>, _>>()?;
    let count = |wanted| grants.iter().filter(|grant| **grant == wanted).count();
    same(
        "those that got 40 of 100, and those that wait",
        (count(Grant::Reserved(40)), count(Grant::Wait)),
        (2, 4),
    )?;
    for (name, grant) in names.into_iter().zip(grants) {
        store.settle(account, name, if grant == Grant::Wait { 0 } else { 35 }).await?;
    }
    same("a claim on what is left", claim("g").await?, Grant::Reserved(30))?;
    store.settle(account, "g", 25).await?;
    same("a claim on too little", claim("h").await?, Grant::Spent(95))
}

async fn what_the_log_says_is_spent_counts(store: &dyn Store, id: &SessionId, epoch: Epoch) -> Checked {
    store.release(id, epoch).await;
    let account = &format!("{id}.money");
    let claim = |spent| store.reserve(Claim { account, id: "a", cap: 100, spent, least: 10, most: 40 });
    store.settle(account, "", 60).await?;
    same("a claim after the log has 92", claim(Some(92)).await?, Grant::Spent(92))?;
    same("a claim that knows of less", claim(Some(5)).await?, Grant::Spent(92))
}

async fn sessions_are_found_listed_and_searched(store: &dyn Store, id: &SessionId, epoch: Epoch) -> Checked {
    let (folder, word) = (Path::new("/conformance").join(id.as_str()), id.as_str().replace('-', "x"));
    let (project, entry, labels, parent) = Default::default();
    let created = SessionCreated::new(FORMAT, id.clone(), folder.clone())
        .project(project)
        .entry(entry)
        .labels(labels)
        .parent(parent);
    let input = Input::new(1, InputKind::Steer, vec![Content::text(&word)]);
    store.append(id, epoch, &chain([created.into(), input.into()])?, true).await?;
    store.release(id, epoch).await;
    store.mark_latest(&folder, id).await?;
    same("the folder's latest", store.latest(&folder).await?.as_ref(), Some(id))?;
    same("another folder's latest", store.latest(&folder.join("other")).await?, None)?;
    same("those found by the start of the id", store.find(&id.as_str()[..20]).await?, vec![id.clone()])?;
    let listed = store.list(ListParams { folder: Some(folder), ..ListParams::default() }).await?;
    same("the titles listed", Vec::from_iter(listed.into_iter().map(|one| one.title)), vec![word.clone()])?;
    same("the events found", Vec::from_iter(store.search(&word, 5).await?.iter().map(|hit| hit.seq)), vec![2])
}
