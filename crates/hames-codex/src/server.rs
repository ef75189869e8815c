//! `app-server`: the connection, and its turns.

use std::collections::BTreeMap;
use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use hames_protocol::foreign::{Beat, Incoming, Peek, Peer, Translator, field, invalid, optional, stop};
use hames_protocol::methods::*;
use hames_protocol::{Client, ErrorCode, InputKind, Notification, RpcError, SessionId, TurnOptions};
use serde_json::{Value, json};

use crate::approvals::Pending;
use crate::params::{self, turn_id};
use crate::thread::Thread;
use crate::{Choices, VERSION};

/// Codex's `app-server`, for one client.
pub struct Server {
    pub(crate) client: Arc<dyn Client>,
    pub(crate) setup: Setup,
    /// Those of the command line.
    pub(crate) choices: Choices,
    pub(crate) peer: Peer<Pending>,
    pub(crate) threads: BTreeMap<SessionId, Thread>,
    pub(crate) peek: Peek,
    home: PathBuf,
    /// The notifications that the client does not want. `None` until it has initialized.
    unwanted: Option<Vec<String>>,
}

impl Server {
    /// Each thread starts from `setup` and `choices`. `home` is hames's data folder.
    pub fn new(client: Arc<dyn Client>, setup: Setup, choices: Choices, home: PathBuf, peek: Peek) -> Self {
        let setup = Setup { entry: "codex".into(), headless: false, ..setup };
        Self {
            client,
            setup,
            choices,
            home,
            peek,
            peer: Peer::new(false),
            threads: BTreeMap::new(),
            unwanted: None,
        }
    }

    /// `None` if it has responded by itself.
    async fn call(&mut self, id: &Value, method: &str, params: &Value) -> Result<Option<Value>, RpcError> {
        Ok(Some(match (method, self.unwanted.is_some()) {
            ("initialize", false) => self.initialize(params)?,
            // Clients know these two by their words.
            ("initialize", true) => return Err(RpcError::new(ErrorCode::Malformed, "Already initialized")),
            (_, false) => return Err(RpcError::new(ErrorCode::Malformed, "Not initialized")),
            ("thread/start" | "thread/resume" | "thread/fork", _) => {
                return self.open(id, method, params).await.map(|()| None);
            }
            ("thread/read", _) => self.read(params).await?,
            ("thread/list", _) => self.list(params).await?,
            ("thread/loaded/list", _) => json!({"data": Vec::from_iter(self.threads.keys())}),
            ("thread/unsubscribe", _) => self.unsubscribe(params).await?,
            ("thread/compact/start", _) => {
                let options = TurnOptions { compact: Some(String::new()), ..Default::default() };
                self.client
                    .call(StartParams::new(self.thread(params)?.session(), "").options(options))
                    .await?;
                json!({})
            }
            ("turn/start", _) => self.start(params).await?,
            ("turn/steer", _) => {
                params::only(params, &["threadId", "expectedTurnId", "input", "clientUserMessageId"])?;
                let session = self.running(params, "expectedTurnId").await?;
                json!({"turnId": turn_id(&session, self.client.call(self.submission(params)?).await?.turn)})
            }
            ("turn/interrupt", _) => {
                let session = self.running(params, "turnId").await?;
                self.resolve(&session, None);
                stop(&*self.client, session).await.map(|()| json!({}))?
            }
            ("model/list", _) => self.models(params).await?,
            ("account/read", _) => json!({"account": null, "requiresOpenaiAuth": false}),
            _ => {
                return Err(RpcError::new(
                    ErrorCode::UnknownMethod,
                    format!("hames-codex does not support the method {method:?}"),
                ));
            }
        }))
    }

    fn initialize(&mut self, params: &Value) -> Result<Value, RpcError> {
        self.unwanted =
            Some(optional(&params["capabilities"], "optOutNotificationMethods")?.unwrap_or_default());
        Ok(json!({
            "userAgent": format!("hames-codex/{VERSION} (hames {})", env!("CARGO_PKG_VERSION")),
            "codexHome": self.home.to_string_lossy(), "platformFamily": std::env::consts::FAMILY, "platformOs": std::env::consts::OS,
        }))
    }

    pub(crate) fn notify(&mut self, method: &str, params: Value) {
        if !self.unwanted.iter().flatten().any(|unwanted| unwanted == method) {
            self.peer.notify(method, params);
        }
    }

    fn thread(&self, params: &Value) -> Result<&Thread, RpcError> {
        let session: SessionId = field(params, "threadId")?;
        self.threads
            .get(&session)
            .ok_or_else(|| invalid(format!("the thread {session} is not loaded; thread/resume loads it")))
    }

    /// The thread, if the turn in the parameter `name` is the one that it is at.
    async fn running(&self, params: &Value, name: &str) -> Result<SessionId, RpcError> {
        let (thread, wanted) = (self.thread(params)?, field::<String>(params, name)?);
        let status = thread.status(&*self.client).await?;
        match status.turn.filter(|_| status.activity != Activity::Idle) {
            Some(turn) if turn_id(&thread.session(), turn) == wanted => Ok(thread.session()),
            _ => Err(RpcError::new(
                ErrorCode::Malformed,
                format!("{wanted} is not the active turn; turn/start begins another"),
            )),
        }
    }

    /// As in Codex, input for a thread that is at work joins its turn.
    fn submission(&self, params: &Value) -> Result<StartParams, RpcError> {
        let thread = self.thread(params)?;
        Ok(StartParams::new(thread.session(), "")
            .content(params::input(params, &thread.transcript.follower.folder)?)
            .options(TurnOptions { output_schema: optional(params, "outputSchema")?, ..Default::default() })
            .if_busy(Some(InputKind::Steer))
            .key(optional(params, "clientUserMessageId")?))
    }

    async fn start(&mut self, params: &Value) -> Result<Value, RpcError> {
        let own = ["threadId", "input", "outputSchema", "clientUserMessageId"];
        let wanted = params::choose(self.thread(params)?.choices(), params, &own)?;
        let start = self.submission(params)?;
        let session = start.session.clone();
        if let Some(thread) = self.threads.get_mut(&session) {
            thread.change(&*self.client, &self.setup, wanted).await?;
        }
        let turn = self.client.call(start).await?.turn;
        Ok(json!({"turn": {"id": turn_id(&session, turn), "status": "inProgress", "items": []}}))
    }

    async fn live(&mut self, session: &SessionId, beat: Beat) {
        match &beat {
            Beat::Asked(call) => self.look(session, *call),
            Beat::Answered(call) => self.resolve(session, Some(*call)),
            Beat::Ended(ended) if !ended.changed.paths.is_empty() => {
                let diff = DiffParams::new(session.clone()).turn(Some(ended.turn));
                // Without checkpoints there is none.
                if let Ok(diff) = self.client.call(diff).await {
                    self.notify(
                        "turn/diff/updated",
                        json!({"threadId": session, "turnId": turn_id(session, ended.turn), "diff": diff}),
                    );
                }
            }
            _ => {}
        }
        let notes = self.threads.get_mut(session).map(|thread| thread.transcript.tell(&beat));
        notes.into_iter().flatten().for_each(|(method, params)| self.notify(method, params));
        if let Beat::Asked(call) = beat {
            self.ask(session, call).await;
        }
    }
}

#[async_trait]
impl Translator for Server {
    async fn receive(&mut self, line: &[u8]) {
        match self.peer.read(line) {
            Some(Incoming::Call { id: Some(id), method, params }) => {
                // Codex has no codes of its own for these, and its clients take -32001 for a reason to retry.
                let translated = |error: RpcError| match error.code {
                    -32099..=-32000 => RpcError::new(ErrorCode::Malformed, error),
                    _ => error,
                };
                if let Some(outcome) = self.call(&id, &method, &params).await.map_err(translated).transpose()
                {
                    self.peer.respond(id, outcome);
                }
            }
            Some(Incoming::Answer(id, pending, outcome)) => {
                self.answered(id, pending, outcome.unwrap_or_default()).await
            }
            Some(Incoming::Call { id: None, .. }) | None => {}
        }
    }

    async fn notified(&mut self, notification: Notification) {
        let (Notification::Event { session, .. } | Notification::Delta { session, .. }) = &notification
        else {
            return;
        };
        let session = session.clone();
        for beat in
            self.threads.get_mut(&session).map(|thread| thread.follow(notification)).unwrap_or_default()
        {
            self.live(&session, beat).await;
        }
    }

    fn output(&mut self) -> Vec<String> {
        take(&mut self.peer.output)
    }

    async fn close(&mut self) {
        for session in take(&mut self.threads).into_keys() {
            let _nobody_is_left_to_tell = self.client.call(CloseParams::new(session)).await;
        }
    }
}
