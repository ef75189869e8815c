//! Carries connections over byte streams, WebSocket and HTTP.

mod http;
mod lines;
mod relay;
mod remote;
mod service;

use std::pin::pin;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use hames_protocol::methods::ReplyParams;
use hames_protocol::wire::{self, Message};
use hames_protocol::{ErrorCode, RpcError};
pub use http::{Guard, HttpOptions, serve_http};
pub use lines::{serve_socket, serve_stream};
pub use relay::{Dial, Relay};
pub use remote::Remote;
use serde_json::Value;
use serde_json::value::RawValue;
use service::Line;
pub use service::{Access, Link, Service};
use tokio::sync::mpsc;

pub use crate::tokens::origin;

const MAX_CONNECTIONS: usize = 4_096;
/// Requests of one connection that have no response yet: with the server's token, and with a minted one.
const MAX_IN_FLIGHT: (usize, usize) = (10_000, 32);
/// For the last messages to reach a client.
const FAREWELL: Duration = Duration::from_secs(1);

fn reply_of(id: &Value, outcome: Result<Box<RawValue>, RpcError>) -> Option<ReplyParams> {
    let read = outcome.and_then(|result| {
        wire::check_depth(result.get())?;
        serde_json::from_str(result.get()).map_err(|error| RpcError::new(ErrorCode::Unreadable, error))
    });
    let (result, error) = read.map_or_else(|error| (Value::Null, Some(error)), |result| (result, None));
    Some(ReplyParams::new(id.as_u64()?).result(result).error(error))
}

/// Serves `line` over whole messages, until either side ends.
async fn carry<B: AsRef<[u8]>>(
    line: Line,
    incoming: impl Stream<Item = Result<B, RpcError>>,
    outgoing: impl Sink<String>,
) {
    let (line, link, (responses, mut ready)) = (&line, &*line.link, mpsc::channel::<String>(64));
    let most = if line.access.grant.is_some() { MAX_IN_FLIGHT.1 } else { MAX_IN_FLIGHT.0 };
    // Reading and writing go on side by side, so a client that does only one at a time cannot lock both up.
    let read = async move {
        let (mut incoming, mut in_flight) =
            (pin!(incoming.take_until(line.ended())), FuturesUnordered::new());
        let respond = |id: Option<Value>, outcome| {
            let (line, responses) = (id.map(|id| wire::response(&id, &outcome)), responses.clone());
            async move {
                if let Some(line) = line {
                    let _ = responses.send(line).await;
                }
            }
        };
        loop {
            let message = tokio::select! {
                Some(()) = in_flight.next() => continue,
                message = incoming.next() => message,
            };
            match message.map(|bytes| {
                bytes.map_err(|error| (Value::Null, error)).and_then(|bytes| wire::parse(bytes.as_ref()))
            }) {
                None => break,
                Some(Ok(Message::Response { id, outcome })) => {
                    if let Some(reply) = reply_of(&id, outcome) {
                        link.reply(reply).await;
                    }
                }
                Some(Ok(Message::Call { id, method, params })) if in_flight.len() < most => {
                    in_flight.push(async move { respond(id, link.request(&method, &params).await).await });
                }
                Some(Ok(Message::Call { id, .. })) => {
                    let refusal = format!("{most} requests of this connection are unanswered; wait for some");
                    respond(id, Err(RpcError::new(ErrorCode::Busy, refusal))).await;
                }
                Some(Err((id, error))) => respond(Some(id), Err(error)).await,
            }
        }
        link.hang_up();
        in_flight.count().await;
    };
    let write = async {
        let mut outgoing = pin!(outgoing);
        loop {
            let next = async {
                tokio::select! {
                    line = ready.recv() => line,
                    notification = link.notification() => notification.as_ref().map(wire::notification),
                }
            };
            let mut next = pin!(next);
            // What is ready together is written together.
            let line = match futures_util::FutureExt::now_or_never(&mut next) {
                Some(line) => line,
                None if outgoing.flush().await.is_ok() => next.await,
                None => return,
            };
            let Some(line) = line else { break };
            if outgoing.feed(line).await.is_err() {
                return;
            }
        }
        let _ = outgoing.close().await;
    };
    let overdue = async {
        line.ended().await;
        tokio::time::sleep(FAREWELL).await;
    };
    tokio::select! {
        () = write => {}
        () = async { read.await; tokio::time::sleep(FAREWELL).await } => {}
        () = overdue => {}
    }
}
