//! The Agent Client Protocol, as a translation of the hames method table.
//!
//! Messages are plain JSON here, and `scripts/interop` checks each against the protocol's own schema.

mod asking;
mod options;
mod prompt;
mod servers;
mod sessions;
mod turns;
mod updates;

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use async_trait::async_trait;
use hames_protocol::foreign::{Incoming, Peek, Peer, Translator, field, invalid};
use hames_protocol::methods::{CloseParams, DeleteParams, Setup};
use hames_protocol::{Client, ErrorCode, Notification, RpcError, SessionId};
use serde_json::{Value, json};

use crate::asking::Pending;
use crate::sessions::Session;

const VERSION: u32 = 1;
const RESOURCE_NOT_FOUND: i32 = -32002;

/// An ACP agent for one editor.
pub struct Agent {
    client: Arc<dyn Client>,
    setup: Setup,
    peek: Peek,
    peer: Peer<Pending>,
    /// The editor's `clientCapabilities`.
    capabilities: Value,
    sessions: BTreeMap<SessionId, Session>,
}

impl Agent {
    /// Each session starts from `setup`, in the folder that the editor names.
    pub fn new(client: Arc<dyn Client>, setup: Setup, peek: Peek) -> Self {
        let setup = Setup { entry: "acp".into(), headless: false, ..setup };
        Self {
            client,
            setup,
            peek,
            peer: Peer::new(true),
            capabilities: Value::Null,
            sessions: BTreeMap::new(),
        }
    }

    /// `None` if the response is sent elsewhere.
    async fn call(
        &mut self,
        id: Option<&Value>,
        method: &str,
        params: &Value,
    ) -> Result<Option<Value>, RpcError> {
        Ok(Some(match (method, id) {
            ("initialize", _) => self.initialize(params)?,
            ("authenticate", _) => {
                return Err(invalid(
                    "hames has no log-in here; set the provider's key variable, or run `hames login PROVIDER`",
                ));
            }
            ("session/new" | "session/load" | "session/resume", Some(id)) => {
                return self.open(id, method, params).await.map(|()| None);
            }
            ("session/prompt", Some(id)) => return self.prompt(id, params).await.map(|()| None),
            ("_session/steering", _) => self.steer(params).await?,
            ("session/cancel", _) => self.cancel(&self.named(params)?).await.map(|()| json!({}))?,
            ("$/cancel_request", _) => self.cancel_request(&params["requestId"]).await.map(|()| json!({}))?,
            ("session/list", _) => self.list(params).await?,
            ("session/set_mode", _) => self.configure(params, "mode", "modeId").await.map(|_| json!({}))?,
            ("session/set_config_option", _) => {
                json!({"configOptions": self.configure(params, &field::<String>(params, "configId")?, "value").await?})
            }
            ("session/close", _) => self.release(&self.named(params)?).await.map(|()| json!({}))?,
            ("session/delete", _) => {
                let session = field(params, "sessionId")?;
                if self.sessions.contains_key(&session) {
                    self.release(&session).await?;
                }
                self.client.call(DeleteParams { session: Some(session), ..Default::default() }).await?;
                json!({})
            }
            _ => {
                return Err(RpcError::new(
                    ErrorCode::UnknownMethod,
                    format!("hames has no ACP method {method:?}"),
                ));
            }
        }))
    }

    /// An editor that wants another version is told ours, and decides whether to go on.
    fn initialize(&mut self, params: &Value) -> Result<Value, RpcError> {
        field::<u16>(params, "protocolVersion")?;
        self.capabilities = params["clientCapabilities"].clone();
        Ok(json!({
            "protocolVersion": VERSION,
            "agentInfo": {"name": "hames", "version": env!("CARGO_PKG_VERSION")},
            "agentCapabilities": {
                "loadSession": true,
                "mcpCapabilities": {"http": true, "sse": true},
                "promptCapabilities": {"image": true, "embeddedContext": true},
                "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}, "additionalDirectories": {}},
            },
            "authMethods": [],
            "_meta": {"steering": {"supported": true}},
        }))
    }

    /// Whether the editor has the capability at this JSON pointer.
    fn can(&self, capability: &str) -> bool {
        self.capabilities.pointer(capability).is_some_and(|has| has.is_object() || *has == true)
    }

    /// The open session that `params` name.
    fn named(&self, params: &Value) -> Result<SessionId, RpcError> {
        let session = field(params, "sessionId")?;
        let missing = RpcError::new(
            ErrorCode::NotFound,
            format!("the session {session} is not open; session/load opens it"),
        );
        self.sessions.contains_key(&session).then_some(session).ok_or(missing)
    }

    fn update(&mut self, session: &SessionId, update: Value) {
        self.peer.notify("session/update", json!({"sessionId": session, "update": update}));
    }
}

/// The two protocols agree only on JSON-RPC's own codes.
fn translated(error: RpcError) -> RpcError {
    match error.code {
        _ if error.is(ErrorCode::NotFound) => RpcError { code: RESOURCE_NOT_FOUND, ..error },
        -32099..=-32000 => RpcError::new(ErrorCode::Failed, error),
        _ => error,
    }
}

#[async_trait]
impl Translator for Agent {
    async fn receive(&mut self, line: &[u8]) {
        match self.peer.read(line) {
            Some(Incoming::Call { id, method, params }) => {
                let outcome = self.call(id.as_ref(), &method, &params).await.map_err(translated).transpose();
                if let Some((id, outcome)) = id.zip(outcome) {
                    self.peer.respond(id, outcome);
                }
            }
            Some(Incoming::Answer(_, pending, outcome)) => self.answered(pending, outcome).await,
            None => {}
        }
    }

    async fn notified(&mut self, notification: Notification) {
        let (session, beats) = match notification {
            Notification::Event { session, event } => {
                let beats = self.sessions.get_mut(&session).map(|open| open.follower.event(&event));
                (session, beats.unwrap_or_default())
            }
            Notification::Delta { session, delta } => {
                let beat = self.sessions.get_mut(&session).and_then(|open| open.follower.delta(delta));
                (session, Vec::from_iter(beat))
            }
            Notification::Request { id, ask } => return self.pass_on(id, *ask).await,
            Notification::Cancelled { id } => return self.withdraw(|pending| pending.request() == Some(id)),
            _ => return,
        };
        for beat in beats {
            self.live(&session, beat).await;
        }
    }

    fn output(&mut self) -> Vec<String> {
        take(&mut self.peer.output)
    }

    async fn close(&mut self) {
        for session in take(&mut self.sessions).into_keys() {
            let _nobody_is_left_to_tell = self.client.call(CloseParams::new(session)).await;
        }
    }
}
