//! One tenant's sessions. Every statement names the tenant, so one store never sees another's.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use hames_kernel::parts::{Claim, Epoch, Grant, Lease, Store, StoreError};
use hames_protocol::methods::{Activity, ListParams, SearchHit, SessionSummary};
use hames_protocol::{Delta, Event, Hash, Notification, SessionId};
use parking_lot::Mutex;
use tokio_postgres::Row;

use super::Database;
use super::database::random;
use super::follow::{self, News};
use super::rows::{self, Batch, number};
use crate::summary;

/// Keeps sessions in PostgreSQL. Every append is committed before it returns.
#[derive(Clone)]
pub struct PostgresStore {
    pub(super) database: Arc<Database>,
    tenant: Arc<str>,
    /// The account and id of each claim that this process holds.
    claims: Arc<Mutex<HashSet<(String, String)>>>,
}

fn failed(error: impl ToString) -> StoreError {
    StoreError::Failed(error.to_string())
}

fn missing(session: &SessionId) -> StoreError {
    StoreError::NotFound(session.to_string())
}

fn session_of(row: &Row) -> Result<SessionId, StoreError> {
    SessionId::try_from(row.get::<_, String>("id")).map_err(failed)
}

fn count(row: &Row, column: &str) -> u64 {
    row.get::<_, i64>(column) as u64
}

fn folder_hash(folder: &Path) -> String {
    Hash::of(folder.as_os_str().as_encoded_bytes()).to_string()
}

/// Runs a statement whose first parameter is the tenant.
macro_rules! query {
    ($store:expr, $sql:expr $(, $value:expr)*) => {
        $store.database.query($sql, &[&&*$store.tenant $(, &$value)*]).await
    };
}

impl PostgresStore {
    /// The sessions of `tenant`.
    pub fn new(database: Arc<Database>, tenant: &str) -> Self {
        Self { database, tenant: tenant.into(), claims: Arc::default() }
    }

    pub(super) fn topic(&self, session: &SessionId) -> String {
        format!("log:{}:{session}", self.tenant)
    }

    fn publish(&self, session: &SessionId, news: impl FnOnce() -> Vec<News>) {
        let (bus, topic) = (&self.database.bus, self.topic(session));
        if bus.is_wanted(&topic) {
            news().iter().for_each(|news| bus.publish(&topic, &serde_json::json!(news).to_string()));
        }
    }

    /// The number of its last event, and whether it has a writer.
    pub(super) async fn standing(&self, session: &SessionId) -> Result<(u64, bool), StoreError> {
        let sql = "SELECT head, hames.lives(writer) FROM hames.sessions WHERE tenant = $1 AND id = $2";
        let row = query!(self, sql, session.as_str())?.pop().ok_or_else(|| missing(session))?;
        Ok((count(&row, "head"), row.get("lives")))
    }

    async fn try_release(&self, session: &SessionId, epoch: Epoch) -> bool {
        let sql = "UPDATE hames.sessions SET writer = NULL WHERE tenant = $1 AND id = $2 AND epoch = $3";
        let is_done = query!(self, sql, session.as_str(), number(epoch)).is_ok();
        self.publish(session, || vec![News::Released]);
        is_done
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn create(&self, session: &SessionId) -> Result<Epoch, StoreError> {
        let sql = "INSERT INTO hames.sessions AS old (tenant, id, writer, ticket) VALUES ($1, $2, $3, $4)
            ON CONFLICT (tenant, id) DO UPDATE SET ticket = $4 WHERE old.ticket = $4 RETURNING epoch";
        let row = query!(self, sql, session.as_str(), self.database.process(), random())?.pop();
        row.map(|row| count(&row, "epoch")).ok_or_else(|| StoreError::Exists(session.clone()))
    }

    async fn acquire(&self, session: &SessionId) -> Result<Lease, StoreError> {
        let sql = "UPDATE hames.sessions SET epoch = epoch + 1, writer = $3, ticket = $4
            WHERE tenant = $1 AND id = $2 AND (ticket = $4 OR NOT hames.lives(writer)) RETURNING epoch";
        match query!(self, sql, session.as_str(), self.database.process(), random())?.pop() {
            Some(row) => Ok(Lease::new(count(&row, "epoch"))),
            None => self.standing(session).await.and(Err(StoreError::Locked(session.clone()))),
        }
    }

    /// Always durable: were an acknowledged event lost in a crash of the database, its writer would live on without it.
    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        events: &[Event],
        _: bool,
    ) -> Result<(), StoreError> {
        let Batch {
            seqs,
            types,
            lines,
            words,
            updated,
            folder,
            title,
            labels,
            marks,
            is_agent,
            in_turn,
            unparked,
            parked,
        } = Batch::of(session, events).map_err(failed)?;
        let sql =
            "SELECT hames.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)";
        let (id, epoch) = (session.as_str(), number(epoch));
        let taken = query!(
            self, sql, id, epoch, seqs, types, lines, words, updated, folder, title, labels, marks, is_agent,
            in_turn, unparked, parked
        )?;
        if !taken.iter().any(|row| row.get(0)) {
            return Err(StoreError::Stale(session.clone()));
        }
        self.publish(session, || events.last().map(|event| News::Head(event.seq)).into_iter().collect());
        Ok(())
    }

    async fn release(&self, session: &SessionId, epoch: Epoch) {
        // Otherwise the session would stay locked for as long as this process lives.
        if self.database.is_down() || !self.try_release(session, epoch).await {
            let (store, session) = (self.clone(), session.clone());
            tokio::spawn(async move {
                while !store.try_release(&session, epoch).await {
                    tokio::time::sleep(store.database.options.lease).await;
                }
            });
        }
    }

    async fn read(&self, session: &SessionId, after: u64) -> Result<Vec<Event>, StoreError> {
        let sql = "SELECT line FROM hames.sessions LEFT JOIN LATERAL (
                SELECT seq, line, sum(octet_length(line)) OVER (ORDER BY seq) - octet_length(line) AS before
                FROM (SELECT seq, line FROM hames.events WHERE session = key AND seq > $3 ORDER BY seq LIMIT 1000) next
            ) page ON before < 4000000 WHERE tenant = $1 AND id = $2 ORDER BY seq";
        let rows = Some(query!(self, sql, session.as_str(), number(after))?).filter(|rows| !rows.is_empty());
        let damaged = |_| {
            failed(format!(
                "session {session} has a damaged event after number {after}; restore it from a backup"
            ))
        };
        let rows = rows.ok_or_else(|| missing(session))?;
        rows.iter()
            .filter_map(|row| row.get(0))
            .map(|line| serde_json::from_str(line).map_err(damaged))
            .collect()
    }

    async fn last_compaction(&self, session: &SessionId, at: u64) -> Result<Option<u64>, StoreError> {
        // Of a redacted one, only the envelope is left, which is short and names `data_hash`.
        let sql = r#"SELECT seq FROM hames.events JOIN hames.sessions ON session = key
            WHERE tenant = $1 AND id = $2 AND type = 'history.compacted' AND seq <= $3
            AND strpos(left(line, 300), '"data":') > 0 ORDER BY seq DESC LIMIT 1"#;
        Ok(query!(self, sql, session.as_str(), number(at))?.pop().map(|row| count(&row, "seq")))
    }

    async fn put_blob(&self, session: &SessionId, bytes: &[u8]) -> Result<Hash, StoreError> {
        let sql = "WITH log AS (SELECT key FROM hames.sessions WHERE tenant = $1 AND id = $2),
            kept AS (INSERT INTO hames.blobs SELECT $1, $3, $4 FROM log ON CONFLICT (tenant, hash) DO UPDATE SET hash = $3 RETURNING hash),
            used AS (INSERT INTO hames.blob_uses SELECT key, $1, hash FROM log, kept ON CONFLICT DO NOTHING)
            SELECT FROM log";
        let hash = Hash::of(bytes);
        query!(self, sql, session.as_str(), hash.to_string(), bytes)?
            .pop()
            .map(|_| hash)
            .ok_or_else(|| missing(session))
    }

    async fn blob(&self, session: &SessionId, blob: Hash) -> Result<Vec<u8>, StoreError> {
        let sql = "SELECT bytes FROM hames.blobs JOIN hames.blob_uses USING (tenant, hash)
            WHERE hash = $3 AND session = (SELECT key FROM hames.sessions WHERE tenant = $1 AND id = $2)";
        let row = query!(self, sql, session.as_str(), blob.to_string())?.pop();
        row.map(|row| row.get(0)).ok_or_else(|| failed(format!("session {session} has no blob {blob}")))
    }

    async fn delete(&self, session: &SessionId) -> Result<(), StoreError> {
        match query!(self, "SELECT hames.remove($1, $2)", session.as_str())?.pop().and_then(|row| row.get(0))
        {
            Some(true) => Ok(()),
            Some(false) => Err(StoreError::Locked(session.clone())),
            None => Err(missing(session)),
        }
    }

    async fn reserve(
        &self,
        Claim { account, id, cap, spent, least, most }: Claim<'_>,
    ) -> Result<Grant, StoreError> {
        let sql = "SELECT * FROM hames.reserve($1, $2, $3, $4, $5, $6, $7, $8)";
        let (cap, spent, least, most) = (number(cap), spent.map(number), number(least), number(most));
        let row = query!(self, sql, account, id, self.database.process(), cap, spent, least, most)?.pop();
        Ok(match row.map(|row| (row.get::<_, Option<i64>>(0), row.get::<_, Option<i64>>(1))) {
            Some((Some(granted), _)) => {
                self.claims.lock().insert((account.into(), id.into()));
                Grant::Reserved(granted as u64)
            }
            Some((_, Some(spent))) => Grant::Spent(spent as u64),
            _ => Grant::Wait,
        })
    }

    async fn settle(&self, account: &str, id: &str, used: u64) -> Result<(), StoreError> {
        const SQL: &str = "SELECT hames.settle($1, $2, $3, $4, $5)";
        let (store, claim, used) = (self.clone(), (account.to_owned(), id.to_owned()), number(used));
        let was_claimed = self.claims.lock().remove(&claim);
        let outcome = query!(self, SQL, account, id, used, was_claimed).map(drop);
        if outcome.is_err() && was_claimed {
            // Otherwise others would wait for the claim for as long as this process lives.
            tokio::spawn(async move {
                while query!(store, SQL, claim.0, claim.1, used, true).is_err() {
                    tokio::time::sleep(store.database.options.lease).await;
                }
            });
        }
        outcome
    }

    async fn mark_latest(&self, folder: &Path, session: &SessionId) -> Result<(), StoreError> {
        let sql =
            "INSERT INTO hames.latest SELECT $1, $2, key FROM hames.sessions WHERE tenant = $1 AND id = $3
            ON CONFLICT (tenant, folder_hash) DO UPDATE SET session = excluded.session";
        query!(self, sql, folder_hash(folder), session.as_str()).map(drop)
    }

    async fn latest(&self, folder: &Path) -> Result<Option<SessionId>, StoreError> {
        let marked = "SELECT id FROM hames.latest l JOIN hames.sessions ON session = key WHERE l.tenant = $1 AND folder_hash = $2";
        let any = "SELECT id FROM hames.sessions WHERE tenant = $1 AND folder = $2 AND NOT is_agent
            ORDER BY minute DESC, updated DESC LIMIT 1";
        let row = match query!(self, marked, folder_hash(folder))?.pop() {
            None => query!(self, any, rows::text(&folder.to_string_lossy()))?.pop(),
            marked => marked,
        };
        row.as_ref().map(session_of).transpose()
    }

    async fn find(&self, prefix: &str) -> Result<Vec<SessionId>, StoreError> {
        let sql =
            "SELECT id FROM hames.sessions WHERE tenant = $1 AND id >= $2 AND id < $2 || '~' ORDER BY id";
        query!(self, sql, rows::text(prefix))?.iter().map(session_of).collect()
    }

    async fn list(&self, filter: ListParams) -> Result<Vec<SessionSummary>, StoreError> {
        let sql = "SELECT id, folder, title, updated, head, labels, parked <> '{}' AS waits, in_turn AND hames.lives(writer) AS works
            FROM hames.sessions WHERE tenant = $1 AND ($2::text IS NULL OR starts_with(folder || '/', $2))
            AND ($3::text[] = '{}' OR marks @> $3) AND ($4 OR NOT is_agent) ORDER BY minute DESC, updated DESC, id OFFSET $5 LIMIT $6";
        let folder =
            filter.folder.map(|folder| rows::text(folder.to_string_lossy().trim_end_matches('/')) + "/");
        let (offset, limit) = (i64::from(filter.offset), filter.limit.map(i64::from));
        let summary = |row: &Row| {
            let activity = match (row.get("waits"), row.get("works")) {
                (true, _) => Activity::Waiting,
                (_, true) => Activity::Working,
                _ => Activity::Closed,
            };
            Ok(SessionSummary::new(session_of(row)?, row.get::<_, String>("folder").into())
                .title(row.get("title"))
                .updated(count(row, "updated"))
                .events(count(row, "head"))
                .labels(serde_json::from_str(row.get("labels")).map_err(failed)?)
                .activity(activity))
        };
        query!(self, sql, folder, rows::marks(&filter.labels), filter.agents, offset, limit)?
            .iter()
            .map(summary)
            .collect()
    }

    async fn search(&self, query: &str, limit: u32) -> Result<Vec<SearchHit>, StoreError> {
        let starts = Vec::from_iter(rows::words(query).iter().map(|word| format!("'{word}':*"))).join(" & ");
        let sql = "SELECT id, line FROM hames.events JOIN hames.sessions ON session = key
            WHERE tenant = $1 AND words @@ $2::text::tsquery ORDER BY updated DESC, seq DESC LIMIT $3";
        let hit = |row: &Row| {
            let (session, event): (_, Event) =
                (session_of(row)?, serde_json::from_str(row.get("line")).map_err(failed)?);
            let excerpt = summary::excerpt(&rows::searchable(&session, &event).unwrap_or_default(), query);
            Ok(SearchHit::new(session, event.seq, excerpt))
        };
        query!(self, sql, starts, i64::from(limit))?.iter().map(hit).collect()
    }

    fn follow(&self, session: &SessionId, after: u64) -> Option<BoxStream<'static, Notification>> {
        Some(follow::follow(self.clone(), session.clone(), after))
    }

    fn share(&self, session: &SessionId, delta: &Delta) {
        self.publish(session, || follow::pieces(delta).into_iter().map(News::Delta).collect());
    }
}
