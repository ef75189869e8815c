//! The gateway's end of host tools: it enters a client's offers in the database, and hands it the calls that workers leave there.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hames_protocol::SessionId;
use hames_protocol::methods::{Ask, OpenResponse, RegisterParams};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::Caller;
use crate::fleet::{Result, invalid, query};
use crate::mailbox::answer_topic;

const POLL: Duration = Duration::from_secs(5);
const MAX_TOOLS: i64 = 10_000;
const MAX_NAME: usize = 200;

pub fn offers_topic(tenant: &str) -> String {
    format!("offers:{tenant}")
}

pub fn calls_topic(connection: i64) -> String {
    format!("calls:{connection}")
}

impl Caller {
    pub async fn register(self: &Arc<Self>, RegisterParams { host, names, .. }: RegisterParams) -> Result {
        let (fleet, tenant) = (&self.desk.fleet, &self.desk.name);
        let offered = query!(fleet, "SELECT count(*) FROM fleet.offers WHERE connection = $1", self.id)?;
        let count = offered.iter().map(|row| row.get::<_, i64>(0)).sum::<i64>() + names.len() as i64;
        if count > MAX_TOOLS
            || names.iter().chain([&host]).any(|name| name.len() > MAX_NAME || name.contains('\0'))
        {
            return Err(invalid(format!(
                "a connection offers at most {MAX_TOOLS} tools, and a name has at most {MAX_NAME} bytes"
            )));
        }
        if !self.offers_tools.swap(true, SeqCst) {
            let news = fleet.database.listen(&calls_topic(self.id));
            tokio::spawn(self.clone().serve_calls(news));
            let mut watched = self.peer.opened.lock().clone();
            watched.extend(self.subscriptions.lock().keys().cloned());
            self.note_watching(&Vec::from_iter(watched.iter().map(SessionId::as_str))).await?;
        }
        let sql = "INSERT INTO fleet.offers SELECT $1, $2, $3, $4, unnest($5::text[]) ON CONFLICT DO NOTHING";
        query!(fleet, sql, self.id, fleet.database.process(), tenant, host, names)?;
        fleet.database.publish(&offers_topic(tenant), "");
        if self.peer.gone.is_cancelled() {
            self.withdraw().await;
        }
        Ok(())
    }

    /// A call goes to a connection that has opened its session or follows it, if there is one.
    pub async fn note_watching(&self, sessions: &[&str]) -> Result {
        let fleet = &self.desk.fleet;
        if self.offers_tools.load(SeqCst) {
            let sql = "INSERT INTO fleet.watchers SELECT $1, $2, unnest($3::text[]) ON CONFLICT DO NOTHING";
            query!(fleet, sql, self.id, fleet.database.process(), sessions)?;
        }
        Ok(())
    }

    pub async fn note_opened(&self, opened: OpenResponse) -> Result<OpenResponse> {
        self.peer.note_opened(&opened);
        self.note_watching(&[opened.session.as_str()]).await.map(|()| opened)
    }

    pub async fn note_left(&self, session: &SessionId) -> Result {
        if self.offers_tools.load(SeqCst) && !self.peer.attends(session) {
            let sql = "DELETE FROM fleet.watchers WHERE connection = $1 AND session = $2";
            query!(self.desk.fleet, sql, self.id, session.as_str())?;
        }
        Ok(())
    }

    async fn serve_calls(self: Arc<Self>, mut news: hames_store::postgres::Listener) {
        let (mut sent, tasks) = (HashMap::<i64, CancellationToken>::new(), TaskTracker::new());
        while self.peer.gone.run_until_cancelled(news.next(POLL)).await.is_some() {
            let sql = "SELECT id, cancelled, CASE WHEN id <> ALL ($2) THEN ask END FROM fleet.calls WHERE connection = $1 AND answer IS NULL";
            let Ok(rows) = query!(self.desk.fleet, sql, self.id, Vec::from_iter(sent.keys().copied())) else {
                continue;
            };
            // One that is gone has been answered, or its worker has been replaced.
            sent.extract_if(|id, _| !rows.iter().any(|row| row.get::<_, i64>(0) == *id))
                .for_each(|(_, cancelled)| cancelled.cancel());
            for row in rows {
                let cancelled = sent.entry(row.get(0)).or_default();
                if let Some(ask) =
                    row.get::<_, Option<&str>>(2).and_then(|ask| serde_json::from_str(ask).ok())
                {
                    tasks.spawn(self.clone().call(row.get(0), ask, cancelled.clone()));
                }
                if row.get(1) {
                    cancelled.cancel();
                }
            }
        }
        // Answers first, or a worker could take one that has come for lost.
        tasks.close();
        tasks.wait().await;
        self.withdraw().await;
    }

    async fn withdraw(&self) {
        let sql = "WITH offers AS (DELETE FROM fleet.offers WHERE connection = $1) DELETE FROM fleet.watchers WHERE connection = $1";
        while query!(self.desk.fleet, sql, self.id).is_err() {
            tokio::time::sleep(POLL).await;
        }
    }

    async fn call(self: Arc<Self>, id: i64, ask: Ask, cancelled: CancellationToken) {
        let Some(mut asked) = self.peer.ask(ask).await else { return };
        let answer = tokio::select! {
            biased;
            answer = asked.answer() => answer,
            () = cancelled.cancelled() => {
                asked.cancel();
                asked.answer().await
            }
        };
        let (fleet, Some(answer)) = (&self.desk.fleet, answer.map(|answer| json!(answer).to_string())) else {
            return;
        };
        while query!(fleet, "UPDATE fleet.calls SET answer = $2 WHERE id = $1", id, answer).is_err() {
            tokio::time::sleep(POLL).await;
        }
        fleet.database.publish(&answer_topic(id), "");
    }
}
