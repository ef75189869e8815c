//! A store that lasts as long as its process.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use hames_kernel::parts::{Claim, Epoch, Grant, Lease, Store, StoreError};
use hames_protocol::methods::{ListParams, SearchHit, SessionSummary};
use hames_protocol::{Event, Hash, HistoryCompacted, Kind, SessionId};
use parking_lot::Mutex;

use crate::accounts::Account;
use crate::scan;

const PAGE_EVENTS: usize = 1_000;

#[derive(Default)]
struct Log {
    events: Vec<Event>,
    blobs: HashMap<Hash, Vec<u8>>,
    epoch: Epoch,
    locked: bool,
}

/// Keeps sessions in memory, and writes nothing to disk.
#[derive(Default)]
pub struct MemoryStore {
    logs: Mutex<BTreeMap<SessionId, Log>>,
    accounts: Mutex<HashMap<String, Account>>,
    latest: Mutex<HashMap<PathBuf, SessionId>>,
}

impl MemoryStore {
    fn with<T>(
        &self,
        session: &SessionId,
        work: impl FnOnce(&mut Log) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        work(self.logs.lock().get_mut(session).ok_or_else(|| StoreError::NotFound(session.to_string()))?)
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn create(&self, session: &SessionId) -> Result<Epoch, StoreError> {
        let mut logs = self.logs.lock();
        if logs.contains_key(session) {
            return Err(StoreError::Exists(session.clone()));
        }
        logs.insert(session.clone(), Log { epoch: 1, locked: true, ..Log::default() });
        Ok(1)
    }

    async fn acquire(&self, session: &SessionId) -> Result<Lease, StoreError> {
        self.with(session, |log| {
            if std::mem::replace(&mut log.locked, true) {
                return Err(StoreError::Locked(session.clone()));
            }
            log.epoch += 1;
            Ok(Lease::new(log.epoch))
        })
    }

    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        events: &[Event],
        _durable: bool,
    ) -> Result<(), StoreError> {
        self.with(session, |log| {
            if !log.locked || log.epoch != epoch {
                return Err(StoreError::Stale(session.clone()));
            }
            log.events.extend_from_slice(events);
            Ok(())
        })
    }

    async fn release(&self, session: &SessionId, epoch: Epoch) {
        if let Some(log) = self.logs.lock().get_mut(session) {
            log.locked &= log.epoch != epoch;
        }
    }

    async fn read(&self, session: &SessionId, after: u64) -> Result<Vec<Event>, StoreError> {
        self.with(session, |log| {
            let start = log.events.partition_point(|event| event.seq <= after);
            Ok(log.events[start..].iter().take(PAGE_EVENTS).cloned().collect())
        })
    }

    async fn last_compaction(&self, session: &SessionId, at: u64) -> Result<Option<u64>, StoreError> {
        let usable =
            |event: &&Event| event.kind == HistoryCompacted::KIND && event.data.is_some() && event.seq <= at;
        self.with(session, |log| Ok(log.events.iter().rfind(usable).map(|event| event.seq)))
    }

    async fn put_blob(&self, session: &SessionId, bytes: &[u8]) -> Result<Hash, StoreError> {
        let hash = Hash::of(bytes);
        self.with(session, |log| Ok(log.blobs.insert(hash, bytes.to_vec()))).map(|_| hash)
    }

    async fn blob(&self, session: &SessionId, blob: Hash) -> Result<Vec<u8>, StoreError> {
        self.with(session, |log| {
            log.blobs
                .get(&blob)
                .cloned()
                .ok_or_else(|| StoreError::Failed(format!("there is no blob {blob}")))
        })
    }

    async fn delete(&self, session: &SessionId) -> Result<(), StoreError> {
        self.acquire(session).await?;
        self.logs.lock().remove(session);
        self.latest.lock().retain(|_, latest| latest != session);
        Ok(())
    }

    async fn reserve(&self, claim: Claim<'_>) -> Result<Grant, StoreError> {
        Ok(self.accounts.lock().entry(claim.account.into()).or_default().reserve(claim, ""))
    }

    async fn settle(&self, account: &str, id: &str, used: u64) -> Result<(), StoreError> {
        self.accounts.lock().entry(account.into()).or_default().settle(id, used);
        Ok(())
    }

    async fn mark_latest(&self, folder: &Path, session: &SessionId) -> Result<(), StoreError> {
        self.latest.lock().insert(folder.into(), session.clone());
        Ok(())
    }

    async fn latest(&self, folder: &Path) -> Result<Option<SessionId>, StoreError> {
        Ok(self.latest.lock().get(folder).cloned())
    }

    async fn find(&self, prefix: &str) -> Result<Vec<SessionId>, StoreError> {
        Ok(self.logs.lock().keys().filter(|id| id.as_str().starts_with(prefix)).cloned().collect())
    }

    async fn list(&self, filter: ListParams) -> Result<Vec<SessionSummary>, StoreError> {
        scan::list(self, filter).await
    }

    async fn search(&self, query: &str, limit: u32) -> Result<Vec<SearchHit>, StoreError> {
        scan::search(self, query, limit).await
    }
}
