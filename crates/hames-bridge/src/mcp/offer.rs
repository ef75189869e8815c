//! hames as an MCP server with one tool, which carries out a task. It is a client of the method table.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use hames_protocol::foreign::{self, Incoming, Peer, Translator, field, invalid, optional};
use hames_protocol::methods::*;
use hames_protocol::{Client, ErrorCode, Notification, Outcome, Payload, RpcError, SessionId, TurnEnded};
use serde_json::{Value, json};

const TOOL: &str = "task";
const STATELESS: &str = "2026-07-28";
const WITH_GREETING: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const UNSUPPORTED_VERSION: i64 = -32_022;

struct Task {
    /// None once it is cancelled, after which it gets no answer.
    request: Option<Value>,
    progress_token: Value,
    calls: u64,
}

/// Serves one client.
pub struct Offer {
    client: Arc<dyn Client>,
    setup: Setup,
    peer: Peer<()>,
    /// The sessions that it began, which alone the client may go on with, and what each works on.
    sessions: BTreeMap<SessionId, Option<Task>>,
}

impl Offer {
    /// Each task gets `setup`.
    pub fn new(client: Arc<dyn Client>, setup: Setup) -> Self {
        Self { client, setup, peer: Peer::new(true), sessions: BTreeMap::new() }
    }

    fn describe(&self, method: &str, params: &Value) -> Result<Value, RpcError> {
        let (own, capabilities) =
            (json!({"name": "hames", "version": env!("CARGO_PKG_VERSION")}), json!({"tools": {}}));
        let mut result = match method {
            "initialize" => {
                let version = WITH_GREETING.into_iter().find(|version| params["protocolVersion"] == *version);
                let version = version.unwrap_or(WITH_GREETING[0]);
                return Ok(
                    json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": own}),
                );
            }
            "ping" => return Ok(json!({})),
            "server/discover" => json!({
                "supportedVersions": [STATELESS],
                "capabilities": capabilities,
                "_meta": {"io.modelcontextprotocol/serverInfo": own},
            }),
            "tools/list" => {
                let folder = self.setup.folder.display().to_string();
                let properties = json!({
                    "prompt": {"type": "string"},
                    "session": {"type": "string", "description": "From an earlier result, to go on from there"},
                });
                json!({"tools": [{
                    "name": TOOL,
                    "description": include_str!("offer.md").trim_end().replace("{folder}", &folder),
                    "inputSchema": {"type": "object", "properties": properties, "required": ["prompt"]},
                }]})
            }
            _ => return Err(RpcError::new(ErrorCode::UnknownMethod, format!("hames has no {method}"))),
        };
        (result["resultType"], result["ttlMs"], result["cacheScope"]) =
            ("complete".into(), 0.into(), "private".into());
        Ok(result)
    }

    async fn begin(&mut self, request: &Value, params: &Value) -> Result<(), RpcError> {
        let (arguments, setup) = (&params["arguments"], self.setup.clone());
        let prompt: String = field(arguments, "prompt")?;
        if prompt.trim().is_empty() {
            return Err(invalid("`prompt` is empty; say what to do"));
        }
        let opened = match optional::<String>(arguments, "session")?.filter(|wanted| !wanted.is_empty()) {
            None => self.client.call(CreateParams::new(setup)).await?,
            Some(wanted) => match self.sessions.iter().find(|(session, _)| session.as_str() == wanted) {
                Some((session, None)) => self.client.call(ResumeParams::new(session.clone(), setup)).await?,
                Some(_) => return Err(invalid("that session is still at work; wait for its result")),
                None => return Err(invalid("no task here has had that session; leave it out for a new one")),
            },
        };
        let session = opened.session;
        self.client.call(SubscribeParams::new(session.clone()).after(opened.seq)).await?;
        if let Err(error) = self.client.call(StartParams::new(session.clone(), prompt)).await {
            return self.client.call(CloseParams::new(session)).await.and(Err(error));
        }
        let progress_token = params["_meta"]["progressToken"].clone();
        self.sessions
            .insert(session, Some(Task { request: Some(request.clone()), progress_token, calls: 0 }));
        Ok(())
    }

    async fn cancel(&mut self, request: &Value) {
        for (session, task) in &mut self.sessions {
            if task.as_mut().and_then(|task| task.request.take_if(|own| own == request)).is_some() {
                let _it_may_have_ended = foreign::stop(&*self.client, session.clone()).await;
            }
        }
    }

    fn answer(&mut self, request: Value, text: String, is_error: bool) {
        let content = json!([{"type": "text", "text": text}]);
        self.peer
            .respond(request, Ok(json!({"resultType": "complete", "content": content, "isError": is_error})));
    }

    async fn end(&mut self, session: SessionId, TurnEnded { outcome, answer, error, .. }: TurnEnded) {
        let task = self.sessions.get_mut(&session).and_then(Option::take);
        let _a_resume_says_if_it_is_open = self.client.call(CloseParams::new(session.clone())).await;
        if let Some(request) = task.and_then(|task| task.request) {
            let error = error.map(|error| format!("\nThe task stopped: {error}")).unwrap_or_default();
            let text = format!("{answer}{error}\n\nsession: {session}");
            self.answer(request, text.trim_start().into(), outcome != Outcome::Done);
        }
    }
}

#[async_trait]
impl Translator for Offer {
    async fn receive(&mut self, line: &[u8]) {
        let Some(Incoming::Call { id, method, params }) = self.peer.read(line) else { return };
        let version = params["_meta"][VERSION_KEY].as_str().filter(|version| *version != STATELESS);
        match (id, &*method, version) {
            (None, "notifications/cancelled", _) => self.cancel(&params["requestId"]).await,
            (None, ..) => {}
            (Some(id), _, Some(version)) => {
                let data = json!({"supported": [STATELESS], "requested": version});
                let error =
                    json!({"code": UNSUPPORTED_VERSION, "message": "unsupported version", "data": data});
                self.peer.output.push(foreign::line(&json!({"jsonrpc": "2.0", "id": id, "error": error})));
            }
            (Some(id), "tools/call", _) if params["name"] == TOOL => {
                if let Err(error) = self.begin(&id, &params).await {
                    self.answer(id, error.message, true);
                }
            }
            (Some(id), "tools/call", _) => {
                self.peer.respond(id, Err(invalid(format!("the only tool is `{TOOL}`"))))
            }
            (Some(id), ..) => self.peer.respond(id, self.describe(&method, &params)),
        }
    }

    async fn notified(&mut self, notification: Notification) {
        let Notification::Event { session, event } = notification else { return };
        let Some(Some(task)) = self.sessions.get_mut(&session) else { return };
        match event.payload() {
            Ok(Some(Payload::ToolStarted(started)))
                if !task.progress_token.is_null() && task.request.is_some() =>
            {
                task.calls += 1;
                let step = json!({"progressToken": task.progress_token, "progress": task.calls, "message": started.tool});
                self.peer.notify("notifications/progress", step);
            }
            Ok(Some(Payload::TurnEnded(ended))) => self.end(session, ended).await,
            _ => {}
        }
    }

    fn output(&mut self) -> Vec<String> {
        std::mem::take(&mut self.peer.output)
    }

    async fn close(&mut self) {
        for (session, _) in std::mem::take(&mut self.sessions).into_iter().filter(|(_, task)| task.is_some())
        {
            let _nobody_is_left_to_tell = self.client.call(CloseParams::new(session)).await;
        }
    }
}
