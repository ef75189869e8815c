//! Carries the calls of host tools to whichever gateway has a client that offers them.
//!
//! To the session's server this is an ordinary client. When the real one goes away during a call, so does this.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hames_protocol::methods::{Ask, RegisterParams, ReplyParams};
use hames_protocol::{Client, Notification};
use hames_server::{Connection, Server};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::custody::Custody;
use crate::fleet::{Result, failed, query};
use crate::gateway::{calls_topic, offers_topic};
use crate::mailbox::answer_topic;
use crate::terms::Terms;
use crate::vault::new_id;

const POLL: Duration = Duration::from_secs(2);

pub async fn run(custody: Arc<Custody>, server: Arc<Server>, terms: Terms) {
    while !terms.tools.is_empty() {
        let client: Box<dyn Client> = Box::new(Connection::new(server.clone()));
        let outcome = tokio::select! {
            Err(error) = offer(&custody, &*client, &terms) => Err(error),
            outcome = carry(&custody, &*client, &terms) => outcome,
        };
        drop(client);
        if outcome.is_err() {
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Offers each tool once a real client does, so that until then its calls wait unstarted.
async fn offer(custody: &Custody, client: &dyn Client, terms: &Terms) -> Result {
    let (fleet, tenant) = (&custody.worker.fleet, &custody.address.tenant);
    let mut news = fleet.database.listen(&offers_topic(tenant));
    let mut missing = Vec::from_iter(terms.tools.iter().map(|tool| tool.name.clone()));
    while !missing.is_empty() {
        let sql = "SELECT DISTINCT name FROM fleet.offers WHERE tenant = $1 AND host = $2 AND name = ANY ($3) AND hames.lives(process)";
        let names = Vec::<String>::from_iter(
            query!(fleet, sql, tenant, terms.host, missing)?.iter().map(|row| row.get(0)),
        );
        missing.retain(|name| !names.contains(name));
        client.call(RegisterParams::new(names).host(terms.host.clone())).await?;
        if !missing.is_empty() {
            news.next(POLL * 5).await;
        }
    }
    Ok(())
}

/// Returns when a client has gone away with a call.
async fn carry(custody: &Custody, client: &dyn Client, terms: &Terms) -> Result {
    let (mut calls, mut cancels) = (FuturesUnordered::new(), HashMap::<u64, CancellationToken>::new());
    loop {
        tokio::select! {
            notification = client.notification() => match notification {
                Some(Notification::Request { id, ask }) => {
                    let cancelled = cancels.entry(id).or_default().clone();
                    calls.push(async move { (id, call(custody, terms, *ask, cancelled).await) });
                }
                Some(Notification::Cancelled { id }) => cancels.get(&id).into_iter().for_each(CancellationToken::cancel),
                _ => {}
            },
            Some((id, answer)) = calls.next() => {
                let Some(answer) = answer? else { return Ok(()) };
                let (result, error) = answer.map_or_else(|error| (Value::Null, Some(error)), |result| (result, None));
                cancels.remove(&id);
                let _late_if_it_was_cancelled = client.call(ReplyParams::new(id).result(result).error(error)).await;
            }
        }
    }
}

/// `None` if the client went away with it.
async fn call(
    custody: &Custody,
    terms: &Terms,
    ask: Ask,
    cancelled: CancellationToken,
) -> Result<Option<Result<Value>>> {
    let (fleet, tenant, id) = (&custody.worker.fleet, &custody.address.tenant, new_id());
    let Ask::Tool(asked) = &ask else { return Ok(None) };
    let (mut offers, mut answers) =
        (fleet.database.listen(&offers_topic(tenant)), fleet.database.listen(&answer_topic(id)));
    // Behind the fence, so that a worker which wakes after it was replaced sends nothing.
    let sql = "WITH sent AS (
            INSERT INTO fleet.calls (id, session, connection, ask) SELECT $3, $1, connection, $4 FROM fleet.offers o
            WHERE tenant = $5 AND host = $6 AND name = $7 AND hames.lives(process) AND fleet.holds($1, $2)
            ORDER BY EXISTS (SELECT FROM fleet.watchers w WHERE w.connection = o.connection AND session = $8) DESC,
                (SELECT count(*) FROM fleet.calls c WHERE c.connection = o.connection)
            LIMIT 1 ON CONFLICT DO NOTHING RETURNING connection
        ) SELECT connection FROM sent UNION SELECT connection FROM fleet.calls WHERE id = $3";
    let (text, began) = (json!(ask).to_string(), tokio::time::Instant::now());
    let connection: i64 = loop {
        match query!(
            fleet,
            sql,
            custody.key,
            custody.fence(),
            id,
            text,
            tenant,
            terms.host,
            asked.tool,
            asked.session.as_str()
        )?
        .pop()
        {
            Some(row) => break row.get(0),
            None if cancelled.is_cancelled()
                || began.elapsed().as_secs_f64() > terms.tool_wait.unwrap_or(60.0) =>
            {
                let message = "TOOL_NOT_STARTED: The application that has this tool is not connected. The call never began and had no effect.";
                return Ok(Some(Err(failed(message))));
            }
            None => drop(offers.next(POLL).await),
        }
    };
    drop(offers);
    fleet.database.publish(&calls_topic(connection), "");
    let sql = "SELECT answer, EXISTS (SELECT FROM fleet.offers WHERE connection = $2 AND hames.lives(process)) FROM fleet.calls WHERE id = $1";
    let mut has_cancelled = false;
    let answer = loop {
        tokio::select! {
            _ = answers.next(POLL) => {}
            () = cancelled.cancelled(), if !has_cancelled => {
                has_cancelled = true;
                query!(fleet, "UPDATE fleet.calls SET cancelled = true WHERE id = $1", id)?;
                fleet.database.publish(&calls_topic(connection), "");
            }
        }
        match query!(fleet, sql, id, connection)?
            .pop()
            .map(|row| (row.get::<_, Option<String>>(0), row.get(1)))
        {
            Some((None, true)) => {}
            other => break other.and_then(|(answer, _)| serde_json::from_str(&answer?).ok()),
        }
    };
    query!(fleet, "DELETE FROM fleet.calls WHERE id = $1", id).map(|_| answer)
}
