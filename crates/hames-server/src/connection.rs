//! One client's connection: dispatches its requests and queues its notifications.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures_util::future::{BoxFuture, join_all};
use hames_protocol::ledger::CostParams;
use hames_protocol::methods::*;
use hames_protocol::{Client, ErrorCode, Method, Notification, RpcError, wire};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::{Mutex, mpsc};

use crate::errors::{failed, invalid, session_error, store_error};
use crate::peer::Peer;
use crate::sessions::DEFAULT_LIMIT;
use crate::tokens::{self, Grant};
use crate::{Server, cost};

const MAX_OFFERED_TOOLS: usize = 100_000;

/// A client of a server. Its subscriptions, its offers of tools and its bound sessions end when it is dropped.
pub struct Connection {
    pub(crate) caller: Caller,
    receiver: Mutex<mpsc::Receiver<Notification>>,
}

/// Who makes a request.
#[derive(Clone)]
pub(crate) struct Caller {
    pub server: Arc<Server>,
    pub peer: Arc<Peer>,
    /// Without one, it may do anything.
    pub grant: Option<Arc<Grant>>,
}

type Outcome = Result<Box<RawValue>, RpcError>;

fn read<M: Method>(params: &RawValue) -> Result<M, RpcError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(params.get()))
        .map_err(|error| invalid(format!("wrong parameters for {}: {error}", M::NAME)))
}

/// Boxed, so that a request holds only its own method's memory.
fn boxed<'a, M: Method>(
    work: impl Future<Output = Result<M::Response, RpcError>> + Send + 'a,
) -> BoxFuture<'a, Outcome> {
    Box::pin(async move { to_raw_value(&work.await?).map_err(failed) })
}

impl Caller {
    /// Carries the request out in a task of its own, so that a caller who leaves stops nothing halfway.
    pub fn request(&self, method: &str, params: Box<RawValue>) -> impl Future<Output = Outcome> + use<> {
        let (caller, method) = (self.clone(), method.to_owned());
        let task = tokio::spawn(async move {
            let outcome = caller.dispatch(&method, &params)?.await;
            caller.server.peers.acted.notify_one();
            outcome
        });
        async { task.await.map_err(failed)? }
    }

    fn dispatch(&self, method: &str, params: &RawValue) -> Result<BoxFuture<'_, Outcome>, RpcError> {
        wire::check_depth(params.get())?;
        if !params.get().starts_with('{') {
            return Err(invalid("the parameters must be an object"));
        }
        self.grant.iter().try_for_each(|grant| grant.check(method, params))?;
        let Self { server, peer, .. } = self;
        let (store, composer) = (&*server.store, &*server.composer);
        macro_rules! dispatch {
            ($($params:ident $name:ident => $body:expr,)*) => {
                match method {
                    $($params::NAME => read::<$params>(params).map(|$name| boxed::<$params>(async move { $body })),)*
                    _ => Err(RpcError::new(ErrorCode::UnknownMethod, format!("there is no method {method:.100}; there are {}", NAMES.join(", ")))),
                }
            };
        }
        dispatch! {
            InitializeParams p => server.initialize(&p.versions),
            CreateParams p => server.create(p.setup, peer).await.inspect(|opened| peer.note_opened(opened)),
            ResumeParams p => server.resume(p, peer).await.inspect(|opened| peer.note_opened(opened)),
            SubscribeParams p => self.subscribe(p).await,
            UnsubscribeParams p => { self.unsubscribe(&p.session); Ok(()) },
            StatusParams p => self.status(p).await,
            ConfigureParams p => server.configure(p).await,
            ContextParams p => server.slot(&p.session)?.host.set_fragments(p.fragments).map_err(invalid),
            DetachParams p => server.slot(&p.session).map(|slot| *slot.owner.lock() = Weak::new()),
            CloseParams p => { peer.opened.lock().remove(&p.session); Ok(server.close(&p.session).await) },
            FindParams p => server.find(p).await,
            ListParams p => server.list(p).await,
            SearchParams p => store.search(&p.query, p.limit.unwrap_or(DEFAULT_LIMIT)).await.map_err(store_error),
            EventsParams p => store.read(&p.session, p.after).await.map_err(store_error),
            BlobParams p => server.blob(p).await,
            RequestParams p => server.request(p).await,
            AuditParams p => composer.audit(&server.complete(p.setup), server.store.clone(), p.session).await,
            ForkParams p => hames_kernel::fork(store, &p.session, p.at).await.map_err(session_error),
            DeleteParams p => server.delete(p).await,
            RewriteParams p => server.live(&p.session).await?.session.rewrite_fragment(&p.name, &p.text).await.map_err(session_error),
            ForwardParams p => server.live(&p.session).await?.session.parts().env.forward(p.port).await.map_err(invalid),
            DiffParams p => server.diff(p).await,
            RestoreParams p => server.restore(p).await,
            StartParams p => self.start(p).await,
            InputParams p => self.input(p).await,
            WithdrawParams p => server.live(&p.session).await?.session.withdraw(p.input).await.map_err(session_error),
            WaitParams p => self.wait(p).await,
            InterruptParams p => server.any(&p.session).await?.interrupt().await.map_err(session_error),
            JudgeParams p => self.judge(p).await,
            AnswerParams p => self.answer(p).await,
            RegisterParams p => self.register(p),
            ReplyParams p => peer.reply(p),
            FileSearchParams p => server.search_files(p).await,
            StopJobParams p => server.live(&p.session).await?.session.parts().env.kill(p.job).await.map_err(invalid),
            CommandsParams p => Ok(crate::turns::commands(&server.live(&p.session).await?.session)),
            LoadedParams p => Ok(join_all(server.live(&p.session).await?.session.lineup().contexts.iter().map(|context| context.loaded())).await.concat()),
            PartsParams p => match p.session {
                Some(session) => Ok(server.live(&session).await?.session.next_lineup().rows.clone()),
                None => composer.rows(&server.complete(p.setup)).map_err(invalid),
            },
            ChangePartsParams p => server.live(&p.session).await?.session.change_parts(p.change).await.map_err(session_error),
            UntrustedParams p => composer.untrusted(&server.complete(p.setup)).map_err(invalid),
            TrustParams p => composer.trust(&server.complete(p.setup), &p.hashes).map_err(invalid),
            MemoryParams p => composer.notes(&server.complete(p.setup)).await,
            ChangeMemoryParams p => composer.change_notes(&server.complete(p.setup), p.change).await,
            ModelsParams p => composer.models(&server.complete(p.setup), &p.words).map_err(invalid),
            ProvidersParams p => composer.providers(&server.complete(p.setup)).map_err(invalid),
            LoginParams p => composer.login(&server.complete(p.setup), &p.provider, &p.key).map_err(invalid),
            ConfigParams p => composer.configuration(&server.complete(p.setup)).map_err(invalid),
            SaveParams p => composer.save(p.values).map_err(invalid),
            CostParams p => cost::report(store, p).await.map_err(store_error),
            MintParams p => tokens::mint(server.options.token.as_deref(), p),
            ServerStatusParams _p => Ok(server.status()),
            StopParams p => server.ask_to_stop(p.if_idle).await,
        }
    }

    async fn status(&self, StatusParams { session, .. }: StatusParams) -> Result<Status, RpcError> {
        let live = self.server.live(&session).await?;
        let branch = self.server.composer.branch(&live.session.parts().project);
        Ok(live.session.status(live.modes.get(), live.modes.usable(), branch).await)
    }

    fn register(&self, RegisterParams { host, names, .. }: RegisterParams) -> Result<(), RpcError> {
        let mut tools = self.peer.tools.lock();
        if tools.len() + names.len() > MAX_OFFERED_TOOLS || host.len() > 200 {
            return Err(invalid(format!(
                "a connection offers at most {MAX_OFFERED_TOOLS} tools, and a host's name has at most 200 bytes"
            )));
        }
        tools.extend(names.into_iter().map(|name| (host.clone(), name)));
        self.server.peers.registered.notify_waiters();
        Ok(())
    }
}

impl Connection {
    /// Connects to `server`, with every right.
    pub fn new(server: Arc<Server>) -> Self {
        Self::granted(server, None)
    }

    pub(crate) fn granted(server: Arc<Server>, grant: Option<Arc<Grant>>) -> Self {
        let (peer, receiver) = Peer::new();
        let peer = Arc::new(peer);
        server.peers.all.lock().push(Arc::downgrade(&peer));
        Self { caller: Caller { server, peer, grant }, receiver: Mutex::new(receiver) }
    }
}

#[async_trait]
impl Client for Connection {
    async fn request(&self, method: &str, params: &RawValue) -> Outcome {
        self.caller.request(method, params.to_owned()).await
    }

    async fn notification(&self) -> Option<Notification> {
        self.receiver.lock().await.recv().await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let (Caller { server, peer, .. }, own) = (&self.caller, Arc::downgrade(&self.caller.peer));
        peer.gone.cancel();
        server.peers.acted.notify_one();
        server.peers.all.lock().retain(|other| !other.ptr_eq(&own));
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        for (id, _) in server.slots.lock().iter().filter(|(_, slot)| slot.owner.lock().ptr_eq(&own)) {
            let (server, id) = (server.clone(), id.clone());
            runtime.spawn(async move { server.close(&id).await });
        }
    }
}
