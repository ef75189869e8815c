//! One client's connection: decides for each method who answers it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use hames_protocol::ledger::CostParams;
use hames_protocol::methods::*;
use hames_protocol::{Client, ErrorCode, Method, Notification, RpcError, SessionId, wire};
use hames_server::Peer;
use hames_server::transport::{Access, Link, Service};
use parking_lot::Mutex;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Desk;
use super::subscription::Subscription;
use crate::fleet::{Result, failed, invalid};
use crate::terms::Terms;

pub struct Connection {
    caller: Arc<Caller>,
    receiver: tokio::sync::Mutex<mpsc::Receiver<Notification>>,
}

pub struct Caller {
    pub id: i64,
    pub desk: Arc<Desk>,
    pub peer: Peer,
    pub subscriptions: Mutex<HashMap<SessionId, Subscription>>,
    pub offers_tools: AtomicBool,
    access: Access,
    /// To the tenant's server.
    local: Box<dyn Link>,
}

impl Connection {
    pub async fn new(desk: Arc<Desk>, access: Access) -> Result<Self> {
        let ((peer, receiver), local) = (Peer::new(), desk.server.clone().connect(&access).await?);
        let (id, (subscriptions, offers_tools)) = (crate::vault::new_id(), Default::default());
        let caller = Caller { id, desk, peer, subscriptions, offers_tools, access, local };
        Ok(Self { caller: caller.into(), receiver: receiver.into() })
    }
}

#[async_trait]
impl Client for Connection {
    /// In a task of its own, so that a caller who leaves stops nothing halfway.
    async fn request(&self, method: &str, params: &RawValue) -> Result<Box<RawValue>> {
        let (caller, method, params) = (self.caller.clone(), method.to_owned(), params.to_owned());
        tokio::spawn(async move { caller.dispatch(&method, &params).await }).await.map_err(failed)?
    }

    async fn notification(&self) -> Option<Notification> {
        self.receiver.lock().await.recv().await
    }
}

#[async_trait]
impl Link for Connection {
    async fn reply(&self, response: ReplyParams) {
        let _late_if_it_was_cancelled = self.caller.peer.reply(response);
    }

    fn hang_up(&self) {
        self.caller.peer.gone.cancel();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.hang_up();
    }
}

impl Caller {
    pub async fn locally<M: Method>(&self, params: M) -> Result<M::Response> {
        (&*self.local as &dyn Client).call(params).await
    }

    pub fn admit(&self, setup: Setup) -> Result<Terms> {
        Terms::admit(setup, self.desk.fleet.tenant(&self.desk.name)?).map_err(invalid)
    }

    async fn dispatch(self: &Arc<Self>, method: &str, params: &RawValue) -> Result<Box<RawValue>> {
        wire::check_depth(params.get())?;
        if !params.get().starts_with('{') {
            return Err(invalid("the parameters must be an object"));
        }
        self.access.grant.iter().try_for_each(|grant| grant.check(method, params))?;
        let desk = &self.desk;
        desk.fleet.metrics.count("requests", &desk.name);
        // Each method is named, so that one which is added to the protocol is closed to tenants until it is.
        macro_rules! dispatch {
            (local: $($local:ident),*; forwarded: $($forwarded:ident),*; $($own:ident $name:pat => $body:expr,)*) => {{
                let wrong = |error| invalid(format!("wrong parameters for {method}: {error}"));
                match method {
                    $($local::NAME)|* => self.local.request(method, params).await,
                    $($forwarded::NAME => {
                        let params: $forwarded = serde_json::from_str(params.get()).map_err(wrong)?;
                        to_raw_value(&self.forward(&params.session, &params).await?).map_err(failed)
                    })*
                    $($own::NAME => {
                        let $name: $own = serde_json::from_str(params.get()).map_err(wrong)?;
                        let response: Result<<$own as Method>::Response> = Box::pin(async { $body }).await;
                        to_raw_value(&response?).map_err(failed)
                    })*
                    _ if NAMES.contains(&method) => Err(RpcError::new(ErrorCode::Forbidden, format!("a fleet does not serve {method}"))),
                    _ => Err(RpcError::new(ErrorCode::UnknownMethod, format!("there is no method {method:.100}"))),
                }
            }};
        }
        dispatch! {
            local: InitializeParams, SearchParams, EventsParams, BlobParams, RequestParams, CostParams;
            forwarded: RewriteParams, InputParams, WithdrawParams, InterruptParams, JudgeParams, FileSearchParams, StopJobParams;
            CreateParams p => self.note_opened(self.create(p.setup).await?).await,
            ResumeParams p => self.note_opened(self.resume(p).await?).await,
            StatusParams p => self.status(&p.session).await,
            ConfigureParams p => self.configure(p).await,
            ContextParams p => self.set_context(p).await,
            CloseParams p => { self.peer.opened.lock().remove(&p.session); self.note_left(&p.session).await?; self.close(&p.session).await },
            DeleteParams p => self.delete(p).await,
            ForkParams p => self.fork(p).await,
            DiffParams p => self.diff(p).await,
            StartParams p => self.start(p).await,
            WaitParams p => self.wait(&p.session, p.turn).await,
            AnswerParams p => self.answer(p).await,
            SubscribeParams p => self.subscribe(p).await,
            UnsubscribeParams p => self.unsubscribe(&p.session).await,
            RegisterParams p => self.register(p).await,
            ReplyParams p => self.peer.reply(p),
            CommandsParams p => Ok(self.portrait(&p.session).await?.commands),
            LoadedParams p => Ok(self.portrait(&p.session).await?.loaded),
            // No session ends with its connection, and no project is trusted.
            DetachParams p => desk.fleet.record(&self.address(&p.session)).await.map(drop),
            UntrustedParams _ => Ok(Vec::new()),
            ListParams p => self.list(p).await,
            FindParams p => match p {
                FindParams::Latest(_) => Err(RpcError::new(ErrorCode::NotFound, "a fleet's sessions belong to no folder of yours; name one by its id")),
                by_id => self.locally(by_id).await,
            },
            AuditParams p => self.locally(AuditParams { setup: Setup::default(), ..p }).await,
            ModelsParams p => self.locally(ModelsParams { setup: self.admit(p.setup)?.setup(), ..p }).await,
            ProvidersParams p => self.locally(ProvidersParams { setup: self.admit(p.setup)?.setup() }).await,
            ConfigParams p => {
                let mut own = self.locally(ConfigParams { setup: self.admit(p.setup)?.setup() }).await?;
                // The rest tells of the operator's machines, and of other tenants.
                own.settings.retain(|setting| Terms::is_a_clients(&setting.key));
                Ok(Configuration { folder: ".".into(), rules: Vec::new(), ..own })
            },
            MintParams p => self.locally(p).await.map(|minted| Token { token: format!("{}.{}", desk.name, minted.token), ..minted }),
            ServerStatusParams p => self.locally(p).await,
        }
    }

    /// Has the worker that has the session, or the next to get it, answer.
    pub async fn forward<M: Method + Sync>(&self, session: &SessionId, params: &M) -> Result<M::Response> {
        serde_json::from_value(self.ask(session, M::NAME, &json!(params)).await?).map_err(failed)
    }

    pub async fn ask(&self, session: &SessionId, method: &str, params: &Value) -> Result<Value> {
        let (address, key) = self.root_of(session).await?;
        self.desk.fleet.ask(&address, key, method, params, &self.peer.gone).await
    }
}
