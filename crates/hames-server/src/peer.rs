//! A client, as the server's sessions see it: something to tell and to ask.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hames_protocol::methods::{Ask, OpenResponse, ReplyParams};
use hames_protocol::{ErrorCode, Notification, RpcError, SessionId};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

/// When a client falls this far behind, its subscriptions wait and later catch up from the log.
const QUEUE: usize = 64;

#[doc(hidden)]
pub struct Peer {
    sender: mpsc::Sender<Notification>,
    asked: Mutex<HashMap<u64, oneshot::Sender<Result<Value, RpcError>>>>,
    last_id: AtomicU64,
    /// Each with what ends it.
    pub subscriptions: Mutex<HashMap<SessionId, CancellationToken>>,
    /// The sessions that it has created or resumed, and not closed.
    pub opened: Mutex<HashSet<SessionId>>,
    /// The host and name of each tool that it offers.
    pub tools: Mutex<HashSet<(String, String)>>,
    pub gone: CancellationToken,
}

/// A request that has been sent. Dropped unanswered, it is cancelled.
pub struct Asked<'a> {
    peer: &'a Peer,
    id: u64,
    answer: oneshot::Receiver<Result<Value, RpcError>>,
    is_sent: bool,
}

#[doc(hidden)]
impl Peer {
    pub fn new() -> (Self, mpsc::Receiver<Notification>) {
        let (sender, receiver) = mpsc::channel(QUEUE);
        let (asked, last_id, subscriptions, opened, tools, gone) = Default::default();
        (Self { sender, asked, last_id, subscriptions, opened, tools, gone }, receiver)
    }

    /// Says whether the client is still there.
    pub async fn tell(&self, notification: Notification) -> bool {
        self.gone.run_until_cancelled(self.sender.send(notification)).await.is_some_and(|sent| sent.is_ok())
    }

    /// `None` if the client left before the request could be sent.
    pub async fn ask(&self, ask: Ask) -> Option<Asked<'_>> {
        let (id, (sender, answer)) = (self.last_id.fetch_add(1, Relaxed) + 1, oneshot::channel());
        self.asked.lock().insert(id, sender);
        let mut asked = Asked { peer: self, id, answer, is_sent: false };
        asked.is_sent = self.tell(Notification::Request { id, ask: ask.into() }).await;
        asked.is_sent.then_some(asked)
    }

    pub fn reply(&self, ReplyParams { id, result, error, .. }: ReplyParams) -> Result<(), RpcError> {
        let waiting =
            self.asked.lock().remove(&id).and_then(|sender| sender.send(error.map_or(Ok(result), Err)).ok());
        let message =
            || format!("request {id} waits for no answer from this connection; it may have been cancelled");
        waiting.ok_or_else(|| RpcError::new(ErrorCode::NotFound, message()))
    }

    pub fn note_opened(&self, opened: &OpenResponse) {
        self.opened.lock().insert(opened.session.clone());
    }

    /// Whether it has opened the session or follows it. Another client may have a tool of the same name only for its own.
    pub fn attends(&self, session: &SessionId) -> bool {
        self.opened.lock().contains(session) || self.subscriptions.lock().contains_key(session)
    }

    /// How many requests it has yet to answer.
    pub fn load(&self) -> usize {
        self.asked.lock().len()
    }
}

impl Asked<'_> {
    /// `None` if the client left without an answer.
    pub async fn answer(&mut self) -> Option<Result<Value, RpcError>> {
        tokio::select! {
            biased;
            answer = &mut self.answer => answer.ok(),
            () = self.peer.gone.cancelled() => None,
        }
    }

    /// Asks the client to stop. Its answer is still taken.
    pub fn cancel(&mut self) {
        if std::mem::take(&mut self.is_sent)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (sender, id) = (self.peer.sender.clone(), self.id);
            runtime.spawn(async move { sender.send(Notification::Cancelled { id }).await });
        }
    }
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        if self.peer.asked.lock().remove(&self.id).is_some() {
            self.cancel();
        }
    }
}
