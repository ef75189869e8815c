//! A client of a server in another process.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use futures_util::{SinkExt, StreamExt};
use hames_protocol::wire::{self, Message};
use hames_protocol::{Client, ErrorCode, Notification, RpcError};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::lines::{reader, writer};

type Outcome = Result<Box<RawValue>, RpcError>;
/// `None` once the connection has ended.
type Waiting = Mutex<Option<HashMap<u64, oneshot::Sender<Outcome>>>>;

/// A client over a byte stream.
pub struct Remote {
    lines: mpsc::UnboundedSender<String>,
    waiting: Arc<Waiting>,
    last_id: AtomicU64,
    /// Unbounded, or a caller who awaits a response before reading these would wait for ever.
    notifications: tokio::sync::Mutex<mpsc::UnboundedReceiver<Notification>>,
    _carrier: AbortOnDropHandle<()>,
}

impl Remote {
    /// Speaks to the server at the other end.
    pub fn new(
        input: impl AsyncRead + Unpin + Send + 'static,
        output: impl AsyncWrite + Send + 'static,
    ) -> Self {
        let ((lines, mut unsent), (told, notifications)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let waiting = Arc::new(Mutex::new(Some(HashMap::<u64, oneshot::Sender<Outcome>>::new())));
        let shared = waiting.clone();
        let carrier = tokio::spawn(async move {
            let (mut input, mut output) = (pin!(reader(input, usize::MAX / 2)), pin!(writer(output)));
            let write = async {
                while let Some(line) = unsent.recv().await
                    && output.send(line).await.is_ok()
                {}
            };
            let read = async {
                while let Some(Ok(line)) = input.next().await {
                    match wire::parse(&line) {
                        Ok(Message::Response { id, outcome }) => {
                            let caller = id.as_u64().and_then(|id| shared.lock().as_mut()?.remove(&id));
                            let _may_have_left = caller.map(|caller| caller.send(outcome));
                        }
                        Ok(Message::Call { id, method, params }) => {
                            let _ = wire::read_notification(id, &method, &params)
                                .map(|notification| told.send(notification));
                        }
                        Err(_) => {}
                    }
                }
            };
            tokio::select! {
                () = read => {}
                () = write => {}
            }
            shared.lock().take();
        });
        let (last_id, notifications) = (AtomicU64::default(), notifications.into());
        Self { lines, waiting, last_id, notifications, _carrier: AbortOnDropHandle::new(carrier) }
    }
}

#[async_trait]
impl Client for Remote {
    async fn request(&self, method: &str, params: &RawValue) -> Outcome {
        let lost = || {
            RpcError::new(
                ErrorCode::Lost,
                "the connection to hames was lost; connect again and resume the session",
            )
        };
        let (id, (sender, response)) = (self.last_id.fetch_add(1, Relaxed) + 1, oneshot::channel());
        let line = Some(wire::request(id, method, params))
            .filter(|line| line.len() <= wire::MAX_BYTES)
            .ok_or_else(wire::too_large)?;
        self.waiting.lock().as_mut().ok_or_else(lost)?.insert(id, sender);
        self.lines.send(line).map_err(|_| lost())?;
        response.await.map_err(|_| lost())?
    }

    async fn notification(&self) -> Option<Notification> {
        self.notifications.lock().await.recv().await
    }
}
