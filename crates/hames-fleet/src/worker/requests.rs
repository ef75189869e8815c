//! The worker's end of the mailbox. Each request is carried out at most once, in the order in which they came.

use hames_kernel::parts::Store;
use hames_protocol::methods::*;
use hames_protocol::*;
use serde_json::{Value, json};

use super::custody::Custody;
use crate::fleet::{Result, failed, query, store_error};
use crate::mailbox::{answer_topic, stops_work};

pub struct Request {
    id: i64,
    pub method: String,
    pub params: Value,
    /// The log's head when an earlier visit began with it.
    taken: Option<i64>,
}

impl Request {
    pub fn starts_work(&self) -> bool {
        [StartParams::NAME, AnswerParams::NAME].contains(&&*self.method)
    }

    pub fn stops_work(&self) -> bool {
        stops_work(&self.method)
    }
}

impl Custody {
    pub async fn requests(&self) -> Result<Vec<Request>> {
        let sql = "SELECT id, method, params, taken FROM fleet.requests WHERE session = $1 AND outcome IS NULL ORDER BY place";
        let (fleet, mut requests) = (&self.worker.fleet, Vec::new());
        for row in query!(fleet, sql, self.key)? {
            let params = fleet.vault.decrypt(&self.address.tenant, row.get(2)).map_err(failed)?;
            requests.push(Request { id: row.get(0), method: row.get(1), params, taken: row.get(3) });
        }
        Ok(requests)
    }

    pub async fn take(&self, request: &Request) -> Result {
        let sql = "UPDATE fleet.requests SET taken = head FROM hames.sessions WHERE key = $1 AND fleet.holds($1, $2)
            AND requests.id = $3 RETURNING key";
        query!(self.worker.fleet, sql, self.key, self.fence(), request.id)?
            .pop()
            .map(drop)
            .ok_or_else(|| self.lose())
    }

    pub async fn answer(&self, request: &Request, outcome: Result<Value>) -> Result {
        let sql = "UPDATE fleet.requests SET outcome = $4, params = '', made = now() WHERE fleet.holds($1, $2) AND id = $3 RETURNING id";
        let (fleet, outcome) = (&self.worker.fleet, json!(outcome).to_string());
        let answered = query!(fleet, sql, self.key, self.fence(), request.id, outcome)?.pop();
        fleet.database.publish(&answer_topic(request.id), "");
        answered.map(drop).ok_or_else(|| self.lose())
    }

    /// Answers, from the log, what an earlier visit has carried out and could no longer answer.
    pub async fn answer_what_was_done(&self, requests: &[Request]) -> Result {
        for (request, taken) in requests.iter().filter_map(|request| Some((request, request.taken?))) {
            let events = self.store.read(&self.address.session, taken as u64).await.map_err(store_error)?;
            let outcome = |event: &Event| match (&*request.method, event.payload().ok()??) {
                // One with a key is simply made again.
                (StartParams::NAME, Payload::TurnStarted(started)) if request.params["key"].is_null() => {
                    Some(json!({"turn": started.turn}))
                }
                (InputParams::NAME, Payload::Input(input)) if event.actor == Actor::User.as_str() => {
                    Some(json!(input.id))
                }
                (AnswerParams::NAME, Payload::ApprovalAnswered(_))
                | (WithdrawParams::NAME, Payload::InputWithdrawn(_)) => Some(Value::Null),
                _ => None,
            };
            if let Some(outcome) = events.iter().find_map(outcome) {
                self.answer(request, Ok(outcome)).await?;
            }
        }
        Ok(())
    }
}
