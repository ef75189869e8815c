//! One client's connection: dispatches its requests and queues its notifications.

use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use hames_kernel::Session;
use hames_protocol::ledger::CostParams;
use hames_protocol::methods::*;
use hames_protocol::{Client, Content, ErrorCode, Method, Notification, RpcError};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::{Mutex, mpsc};

use crate::sessions::{invalid, session_error, store_error};
use crate::{Server, cost};

/// When a client falls this far behind, its subscriptions wait and later catch up from the log.
const QUEUE: usize = 64;

/// A client in the server's own process.
pub struct Connection {
    server: Arc<Server>,
    sender: mpsc::Sender<Notification>,
    receiver: Mutex<mpsc::Receiver<Notification>>,
}

async fn serve<M: Method>(
    params: &RawValue,
    handle: impl AsyncFnOnce(M) -> Result<M::Response, RpcError>,
) -> Result<Box<RawValue>, RpcError> {
    let params = serde_json::from_str(params.get())
        .map_err(|error| invalid(format!("wrong parameters for {}: {error}", M::NAME)))?;
    to_raw_value(&handle(params).await?).map_err(|error| RpcError::new(ErrorCode::Failed, error))
}

#[async_trait]
impl Client for Connection {
    async fn request(&self, method: &str, params: &RawValue) -> Result<Box<RawValue>, RpcError> {
        let (server, store) = (&self.server, &*self.server.store);
        macro_rules! dispatch {
            ($($params:ident $name:ident => $body:expr,)*) => {
                match method {
                    $($params::NAME => serve(params, async |$name: $params| $body).await,)*
                    _ => Err(RpcError::new(ErrorCode::UnknownMethod, format!("there is no method {method}; there are {}", [$($params::NAME),*].join(", ")))),
                }
            };
        }
        dispatch! {
            CreateParams p => server.create(p.setup).await,
            ResumeParams p => server.resume(p).await,
            SubscribeParams p => self.subscribe(p),
            CloseParams p => Ok(server.close(&p.session).await),
            FindParams p => server.find(p).await,
            ListParams p => store.list(p.folder.as_deref(), p.limit).await.map_err(store_error),
            SearchParams p => store.search(&p.query, p.limit).await.map_err(store_error),
            EventsParams p => store.read(&p.session, p.after).await.map_err(store_error),
            ForkParams p => hames_kernel::fork(store, &p.session, p.at).await.map_err(store_error),
            DeleteParams p => server.delete(&p.session).await,
            ModelsParams p => server.set_models(p),
            ForwardParams p => server.session(&p.session)?.forward(p.port).await.map_err(session_error),
            RewriteParams p => server.session(&p.session)?.rewrite_fragment(&p.name, &p.text).await.map_err(session_error),
            JudgeParams p => server.judge(p).await,
            CostParams p => cost::report(store, p).await.map_err(store_error),
            StartParams p => self.start(p).await,
            InputParams p => self.input(p).await,
            WaitParams p => server.session(&p.session)?.wait().await.ok_or_else(|| invalid("no turn was started")),
            InterruptParams p => self.interrupt(p).await,
            AnswerParams p => server.session(&p.session)?.answer(p.answer).await.map_err(session_error),
        }
    }

    async fn notification(&self) -> Option<Notification> {
        self.receiver.lock().await.recv().await
    }
}

impl Connection {
    /// Connects to `server`.
    pub fn new(server: Arc<Server>) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE);
        Self { server, sender, receiver: Mutex::new(receiver) }
    }

    fn subscribe(&self, SubscribeParams { session, after }: SubscribeParams) -> Result<(), RpcError> {
        let (mut subscription, sender) =
            (self.server.session(&session)?.subscribe(after), self.sender.clone());
        tokio::spawn(async move {
            while let Ok(Some(notification)) = subscription.next().await
                && sender.send(notification).await.is_ok()
            {}
            let _ = sender.send(Notification::Closed { session }).await;
        });
        Ok(())
    }

    async fn start(&self, params: StartParams) -> Result<(), RpcError> {
        let session = self.server.session(&params.session)?;
        session
            .start_turn(content(&session, params.content).await?, params.options)
            .await
            .map_err(session_error)?;
        // Without the mark, the index still finds the latest session.
        let _ =
            self.server.store.mark_latest(&session.read(|state| state.folder.clone()), session.id()).await;
        Ok(())
    }

    async fn input(&self, params: InputParams) -> Result<(), RpcError> {
        let session = self.server.session(&params.session)?;
        session.add_input(params.kind, content(&session, params.content).await?).await.map_err(session_error)
    }

    async fn interrupt(&self, params: InterruptParams) -> Result<(), RpcError> {
        self.server.session(&params.session)?.interrupt().await;
        Ok(())
    }
}

async fn content(session: &Session, pieces: Vec<InputContent>) -> Result<Vec<Content>, RpcError> {
    let mut content = Vec::new();
    for piece in pieces {
        content.push(match piece {
            InputContent::Text { text } => Content::Text { text },
            InputContent::Image { name, base64 } => {
                let bytes = BASE64_STANDARD
                    .decode(base64)
                    .map_err(|error| invalid(format!("{name} is not base64: {error}")))?;
                session.image(&name, bytes).await.map_err(session_error)?
            }
        });
    }
    Ok(content)
}
