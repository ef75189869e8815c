//! Lists and searches any store by reading all of its logs.

use std::cmp::Reverse;

use hames_kernel::parts::{Store, StoreError};
use hames_protocol::SessionId;
use hames_protocol::methods::{ListParams, SearchHit, SessionSummary};

use crate::summary;

/// Summarises every session, showing `visit` each searchable text.
async fn scan(
    store: &dyn Store,
    mut visit: impl FnMut(&SessionId, u64, String),
) -> Result<Vec<SessionSummary>, StoreError> {
    let mut all = Vec::new();
    for session in store.find("").await? {
        let (mut summary, mut parked) = (summary::empty(&session), summary::Parked::new());
        loop {
            let page = match store.read(&session, summary.events).await {
                Ok(page) if !page.is_empty() => page,
                Ok(_) | Err(StoreError::NotFound(_)) => break,
                Err(error) => return Err(error),
            };
            for event in page {
                summary::absorb(&mut summary, &mut parked, &event)
                    .into_iter()
                    .for_each(|text| visit(&session, event.seq, text));
            }
        }
        all.push(summary.activity(summary::activity(&parked)));
    }
    Ok(all)
}

/// As [`Store::list`].
pub async fn list(store: &dyn Store, filter: ListParams) -> Result<Vec<SessionSummary>, StoreError> {
    let mut summaries = scan(store, |_, _, _| {}).await?;
    summaries.sort_by_key(|summary| Reverse(summary.updated));
    Ok(summary::page(&filter, summaries.into_iter()))
}

/// As [`Store::search`], without ranking.
pub async fn search(store: &dyn Store, query: &str, limit: u32) -> Result<Vec<SearchHit>, StoreError> {
    let (words, mut hits) = (query.trim().to_lowercase(), Vec::new());
    let visit = |session: &SessionId, seq, text: String| {
        let lower = text.to_lowercase();
        if hits.len() < limit as usize
            && !words.is_empty()
            && words.split_whitespace().all(|word| lower.contains(word))
        {
            hits.push(SearchHit::new(session.clone(), seq, summary::excerpt(&text, query)));
        }
    };
    scan(store, visit).await.map(|_| hits)
}
