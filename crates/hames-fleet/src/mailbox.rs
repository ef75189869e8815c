//! How a request reaches whichever worker has, or gets, its session.
//!
//! It is committed to the database first. The signal that follows carries only its id.

use std::time::Duration;

use hames_protocol::methods::{AnswerParams, CloseParams, InputParams, InterruptParams, StartParams};
use hames_protocol::{ErrorCode, Method, RpcError, SessionId};
use serde_json::Value;
use temporalio_client::WorkflowStartOptions;
use tokio_util::sync::CancellationToken;

use crate::fleet::{Address, Fleet, Result, failed, query, tell};
use crate::vault::new_id;
use crate::workflow::{Order, SessionWorkflow, priority};

/// Not of the protocol: it only has a worker open the session.
pub const OPEN: &str = "open";
const MAX_WAITING: i64 = 10_000;
const SIGNAL_TIME: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(2);

pub fn topic(key: i64) -> String {
    format!("requests:{key}")
}

pub fn answer_topic(id: i64) -> String {
    format!("answer:{id}")
}

impl Fleet {
    /// Posting an `id` again adds nothing, for as long as the first is there.
    pub async fn post(&self, tenant: &str, key: i64, id: i64, method: &str, params: &Value) -> Result {
        let sql = "INSERT INTO fleet.requests AS old (id, session, tenant, method, params) SELECT $1, $2, $3, $4, $5
            WHERE $6 OR (SELECT count(*) FROM fleet.requests WHERE tenant = $3 AND outcome IS NULL) < $7
            ON CONFLICT (id) DO UPDATE SET made = old.made RETURNING id";
        let (params, stops) = (self.vault.encrypt(tenant, params).map_err(failed)?, stops_work(method));
        if query!(self, sql, id, key, tenant, method, params, stops, MAX_WAITING)?.is_empty() {
            let message = format!(
                "{MAX_WAITING} requests of this tenant wait for a worker; send more once some are done"
            );
            return Err(RpcError::new(ErrorCode::Busy, message));
        }
        self.database.publish(&topic(key), "");
        Ok(())
    }

    /// Starts the session's workflow too, unless it runs.
    pub async fn signal(&self, address: &Address, method: &str, id: i64) -> Result<(), String> {
        let options = WorkflowStartOptions::new(&self.config.queue, address.to_string())
            .priority(priority(&address.tenant))
            .build();
        let order = Order { address: address.clone(), timeout: self.config.timeout().as_secs() };
        macro_rules! send {
            ($signal:ident) => {
                self.temporal
                    .signal_with_start_workflow(
                        SessionWorkflow::run,
                        order,
                        SessionWorkflow::$signal,
                        id,
                        options,
                    )
                    .await
                    .map(drop)
            };
        }
        let sent = async {
            match method {
                StartParams::NAME | InputParams::NAME => send!(input),
                AnswerParams::NAME => send!(approval),
                _ if stops_work(method) => send!(cancel),
                _ => send!(request),
            }
        };
        tokio::time::timeout(SIGNAL_TIME, sent)
            .await
            .map_err(|_| "it does not answer")?
            .map_err(|error| error.to_string())
    }

    /// Has a worker carry out a request. If its caller is `gone`, it is still carried out.
    pub async fn ask(
        &self,
        address: &Address,
        key: i64,
        method: &str,
        params: &Value,
        gone: &CancellationToken,
    ) -> Result<Value> {
        let id = new_id();
        let mut answers = self.database.listen(&answer_topic(id));
        self.post(&address.tenant, key, id, method, params).await?;
        let signalled = self.signal(address, method, id).await;
        let sql = "WITH marked AS (UPDATE fleet.requests SET signalled = true WHERE id = $1 AND $2 AND NOT signalled AND outcome IS NULL)
            SELECT outcome FROM fleet.requests WHERE id = $1";
        loop {
            match (
                query!(self, sql, id, signalled.is_ok())
                    .map(|mut rows| rows.pop().map(|row| row.get::<_, Option<String>>(0))),
                &signalled,
            ) {
                (Ok(Some(Some(outcome))), _) => {
                    let _or_the_sweep_does = query!(self, "DELETE FROM fleet.requests WHERE id = $1", id);
                    return serde_json::from_str(&outcome).map_err(failed)?;
                }
                (Ok(None), _) => {
                    return Err(RpcError::new(
                        ErrorCode::NotFound,
                        format!("session {} was deleted", address.session),
                    ));
                }
                (_, Err(why)) => {
                    return Err(failed(format!(
                        "work is paused, as Temporal cannot be reached ({why}); the request is kept, and is carried out once Temporal is back"
                    )));
                }
                _ if gone.is_cancelled() => {
                    return Err(RpcError::new(
                        ErrorCode::Lost,
                        "the connection ended before a worker answered",
                    ));
                }
                // It is committed, so a database that is down only delays it.
                (Ok(Some(None)) | Err(_), _) => drop(answers.next(POLL).await),
            }
        }
    }

    /// Signals the requests whose gateway could not, and clears away what nobody will come back for.
    pub async fn sweep(&self) -> Result {
        let sql = "SELECT r.id, method, s.tenant, s.id FROM fleet.requests r JOIN fleet.sessions s ON key = session
            WHERE NOT signalled AND outcome IS NULL AND made < now() - interval '5 seconds' ORDER BY place LIMIT 1000";
        for row in query!(self, sql)? {
            let address = Address {
                tenant: row.get(2),
                session: SessionId::try_from(row.get::<_, String>(3)).map_err(failed)?,
            };
            if let Err(why) = self.signal(&address, row.get(1), row.get(0)).await {
                tell(&format!("work is paused, as Temporal cannot be reached: {why}"));
                break;
            }
            query!(self, "UPDATE fleet.requests SET signalled = true WHERE id = $1", row.get::<_, i64>(0))?;
        }
        // A gateway that was only cut off for a while keeps its offers. A seat is left behind if a workflow is terminated.
        let sql = "WITH answers AS (DELETE FROM fleet.requests WHERE outcome IS NOT NULL AND made < now() - interval '1 hour'),
            offers AS (DELETE FROM fleet.offers WHERE process NOT IN (SELECT id FROM hames.processes)),
            watchers AS (DELETE FROM fleet.watchers WHERE process NOT IN (SELECT id FROM hames.processes))
            UPDATE fleet.sessions own SET seat = 0 FROM hames.sessions log
            WHERE seat > 0 AND log.key = own.key AND seated < now() - interval '10 minutes' AND NOT EXISTS (
                SELECT FROM hames.processes WHERE id = writer AND seen + lease > now() - interval '10 minutes')";
        query!(self, sql).map(drop)
    }
}

pub fn stops_work(method: &str) -> bool {
    [InterruptParams::NAME, CloseParams::NAME].contains(&method)
}
