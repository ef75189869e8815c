//! The store as one visit sees it.
//!
//! The visit holds the session's lease from before its workspace is made until after it has closed. To let go of a
//! session in the middle of a turn, it refuses all appends: the log then stays as a crash would leave it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use hames_kernel::parts::{Claim, Epoch, Grant, Lease, Store, StoreError};
use hames_kernel::rules::wildcard;
use hames_protocol::methods::{ListParams, SearchHit, SessionSummary};
use hames_protocol::*;
use hames_store::postgres::PostgresStore;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::Worker;
use crate::fleet::{Address, query};
use crate::registry::Record;

pub struct Custody {
    pub worker: Arc<Worker>,
    pub address: Address,
    pub key: i64,
    pub epoch: Epoch,
    pub store: PostgresStore,
    /// Whose budget it spends, if not its own.
    pub root: Option<SessionId>,
    /// No more is appended.
    pub ended: CancellationToken,
    /// Why, unless the worker is only stopping.
    pub fault: Mutex<Option<StoreError>>,
    /// A turn or an approval has begun or ended.
    pub changed: Notify,
    /// Earlier visits have failed, and this one has not got anywhere yet.
    pub is_on_trial: AtomicBool,
    /// The calls that run, in the whole tree, and whether each could simply run again.
    running: Mutex<HashMap<(SessionId, CallId), bool>>,
    /// Those of them that wait for an agent on another worker.
    pub awaited: AtomicUsize,
    /// Requests to a model that are in flight.
    requests: AtomicUsize,
    appended: Mutex<Instant>,
    /// The limit that the last request came under.
    rate: Mutex<Option<String>>,
}

impl Custody {
    pub fn new(worker: Arc<Worker>, address: Address, record: Record, epoch: Epoch) -> Arc<Self> {
        let (store, ended) = (worker.fleet.store(&address.tenant), worker.drained.child_token());
        let (fault, changed, is_on_trial, running, awaited, requests, rate) = Default::default();
        Arc::new(Self {
            worker,
            address,
            key: record.key,
            root: record.terms.root,
            epoch,
            store,
            ended,
            fault,
            changed,
            is_on_trial,
            running,
            awaited,
            requests,
            appended: Instant::now().into(),
            rate,
        })
    }

    /// The second argument of `fleet.holds`.
    pub fn fence(&self) -> i64 {
        self.epoch as i64
    }

    pub fn has_calls(&self) -> bool {
        !self.running.lock().is_empty()
    }

    /// Whether, for `time`, it has done nothing but wait for other workers. Leaving then loses nothing.
    pub fn only_waits(&self, time: Duration) -> bool {
        self.awaited.load(Relaxed) > 0
            && self.requests.load(Relaxed) == 0
            && self.appended.lock().elapsed() >= time
            && self.running.lock().values().all(|replayable| *replayable)
    }

    /// An agent's accounts are its root's.
    fn account(&self, own: &str) -> String {
        let kind = own.strip_prefix(self.address.session.as_str());
        self.root.as_ref().zip(kind).map_or(own.into(), |(root, kind)| format!("{root}{kind}"))
    }

    pub fn end(&self, fault: StoreError) {
        if !self.ended.is_cancelled() {
            *self.fault.lock() = Some(fault);
            self.ended.cancel();
        }
    }

    pub fn lose(&self) -> RpcError {
        let stale = StoreError::Stale(self.address.session.clone());
        self.end(stale.clone());
        crate::fleet::failed(stale)
    }

    fn check(&self) -> Result<(), StoreError> {
        let moves = || StoreError::Failed("the session is moving to another worker".into());
        if self.ended.is_cancelled() { Err(moves()) } else { Ok(()) }
    }

    async fn note(&self, session: &SessionId, event: &Event) -> Result<(), RpcError> {
        let (fleet, tenant) = (&self.worker.fleet, &self.address.tenant);
        let payload = || event.payload().ok().flatten();
        *self.appended.lock() = Instant::now();
        let _ = self.requests.fetch_update(Relaxed, Relaxed, |count| match &*event.kind {
            RequestStarted::KIND => Some(count + 1),
            RequestFinished::KIND | RequestFailed::KIND => count.checked_sub(1),
            _ => None,
        });
        match &*event.kind {
            RequestFinished::KIND => fleet.metrics.count("steps", tenant),
            TurnStarted::KIND | TurnEnded::KIND | ApprovalRequested::KIND | ApprovalAnswered::KIND => {
                self.changed.notify_one()
            }
            ToolStarted::KIND | ToolFinished::KIND | RequestFailed::KIND => match payload() {
                Some(Payload::ToolStarted(ToolStarted { call, effects, .. })) => {
                    self.running.lock().insert((session.clone(), call), effects.replayable);
                }
                Some(Payload::ToolFinished(ToolFinished { call, .. })) => {
                    let ran_here = self.running.lock().remove(&(session.clone(), call)).is_some();
                    if ran_here && self.is_on_trial.swap(false, Relaxed) {
                        query!(fleet, "UPDATE fleet.sessions SET attempts = 1 WHERE key = $1", self.key)?;
                    }
                }
                // What the provider tells one session holds for all.
                Some(Payload::RequestFailed(RequestFailed { error, retry_in_ms: Some(wait), .. }))
                    if error.contains("answered 429") =>
                {
                    let sql = "UPDATE fleet.rates SET next = greatest(next, now() + make_interval(secs => $2)) WHERE pattern = $1";
                    let pattern = self.rate.lock().clone();
                    query!(fleet, sql, pattern, wait as f64 / 1e3)?;
                }
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }
}

#[async_trait]
impl Store for Custody {
    async fn acquire(&self, session: &SessionId) -> Result<Lease, StoreError> {
        self.check()?;
        if *session == self.address.session {
            return Ok(Lease::new(self.epoch));
        }
        // An agent's last worker may be alive, and not know yet that it has lost the root.
        loop {
            match self.store.acquire(session).await {
                Err(StoreError::Locked(_)) => self.check()?,
                other => return other,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn release(&self, session: &SessionId, epoch: Epoch) {
        if *session != self.address.session {
            self.store.release(session, epoch).await;
        }
    }

    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        events: &[Event],
        durable: bool,
    ) -> Result<(), StoreError> {
        self.check()?;
        // An agent's log has an epoch of its own, which the root's next writer raises only when it gets to that agent.
        if *session != self.address.session && durable {
            self.store
                .append(&self.address.session, self.epoch, &[], true)
                .await
                .inspect_err(|error| self.end(error.clone()))?;
        }
        // Before the end is logged, so that a crash leaves no agent without its root's turn.
        if *session == self.address.session && events.iter().any(|event| event.kind == TurnEnded::KIND) {
            self.stop_agents(None).await.map_err(|error| StoreError::Failed(error.message))?;
        }
        self.store
            .append(session, epoch, events, durable)
            .await
            .inspect_err(|error| self.end(error.clone()))?;
        for event in events {
            let _the_next_append_meets_the_same = self.note(session, event).await;
        }
        Ok(())
    }

    /// Between two steps, which is also where a session leaves a worker that is stopping.
    async fn pace(&self, model: &ModelProfile) -> Result<(), StoreError> {
        if self.worker.draining.is_cancelled() && self.running.lock().values().all(|replayable| *replayable) {
            self.ended.cancel();
        }
        self.check()?;
        let (fleet, name) = (&self.worker.fleet, model.name());
        let limit = fleet
            .config
            .rates
            .iter()
            .filter(|(pattern, _)| wildcard(pattern, &name))
            .max_by_key(|(pattern, _)| pattern.len());
        *self.rate.lock() = limit.map(|(pattern, _)| pattern.clone());
        let Some((pattern, per_minute)) = limit else { return Ok(()) };
        // Each request books the next free moment, so they start in the order in which they came.
        let sql = "INSERT INTO fleet.rates AS old VALUES ($1, now() + make_interval(secs => $2))
            ON CONFLICT (pattern) DO UPDATE SET next = greatest(old.next, now()) + make_interval(secs => $2)
            RETURNING extract(epoch FROM next - now())::float8 - $2";
        for row in fleet.database.query(sql, &[pattern, &(60.0 / f64::from(per_minute.get()))]).await? {
            tokio::time::sleep(Duration::try_from_secs_f64(row.get(0)).unwrap_or_default()).await;
        }
        Ok(())
    }

    async fn reserve(&self, claim: Claim<'_>) -> Result<Grant, StoreError> {
        self.check()?;
        // Its own log knows only a part of what the tree has spent.
        let spent = claim.spent.filter(|_| self.root.is_none());
        self.store.reserve(Claim { account: &self.account(claim.account), spent, ..claim }).await
    }

    async fn settle(&self, account: &str, id: &str, used: u64) -> Result<(), StoreError> {
        self.store.settle(&self.account(account), id, used).await
    }

    /// A workspace has only the one session.
    async fn mark_latest(&self, _: &Path, _: &SessionId) -> Result<(), StoreError> {
        Ok(())
    }

    fn share(&self, session: &SessionId, delta: &Delta) {
        if !self.ended.is_cancelled() {
            self.store.share(session, delta);
        }
    }

    async fn create(&self, session: &SessionId) -> Result<Epoch, StoreError> {
        self.check()?;
        self.store.create(session).await
    }

    async fn read(&self, session: &SessionId, after: u64) -> Result<Vec<Event>, StoreError> {
        self.store.read(session, after).await
    }

    async fn last_compaction(&self, session: &SessionId, at: u64) -> Result<Option<u64>, StoreError> {
        self.store.last_compaction(session, at).await
    }

    async fn put_blob(&self, session: &SessionId, bytes: &[u8]) -> Result<Hash, StoreError> {
        self.store.put_blob(session, bytes).await
    }

    async fn blob(&self, session: &SessionId, blob: Hash) -> Result<Vec<u8>, StoreError> {
        self.store.blob(session, blob).await
    }

    async fn delete(&self, session: &SessionId) -> Result<(), StoreError> {
        self.store.delete(session).await
    }

    async fn latest(&self, folder: &Path) -> Result<Option<SessionId>, StoreError> {
        self.store.latest(folder).await
    }

    async fn find(&self, prefix: &str) -> Result<Vec<SessionId>, StoreError> {
        self.store.find(prefix).await
    }

    async fn list(&self, filter: ListParams) -> Result<Vec<SessionSummary>, StoreError> {
        self.store.list(filter).await
    }

    async fn search(&self, query: &str, limit: u32) -> Result<Vec<SearchHit>, StoreError> {
        self.store.search(query, limit).await
    }
}
