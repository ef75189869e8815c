//! What a server asks and tells by itself.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::*;
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ErrorData, RoleClient, Service};
use serde_json::{Value, json};
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use url::Url;

use super::form;
use super::server::State;

/// An elicitation, and where its result goes.
pub type Question = (Value, oneshot::Sender<Value>);

#[derive(Clone)]
pub struct Handler {
    roots: Value,
    state: watch::Sender<State>,
    pub progress: broadcast::Sender<ProgressNotificationParam>,
    /// The calls that are running. Only through one can a person be asked.
    askers: Arc<Mutex<Vec<mpsc::Sender<Question>>>>,
}

impl Handler {
    pub fn new(roots: &[PathBuf], state: watch::Sender<State>) -> Self {
        let root = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            Some(json!({"uri": Url::from_file_path(path).ok()?.as_str(), "name": name}))
        };
        let roots = json!({"roots": Vec::from_iter(roots.iter().filter_map(root))});
        Self { roots, state, progress: broadcast::Sender::new(64), askers: Arc::default() }
    }

    /// The server's questions, until this is dropped.
    pub fn questions(&self) -> mpsc::Receiver<Question> {
        let (sender, receiver) = mpsc::channel(1);
        let mut askers = self.askers.lock();
        askers.retain(|asker| !asker.is_closed());
        askers.push(sender);
        receiver
    }

    /// The result of a request that needs no person.
    pub fn answer(&self, method: &str) -> Option<Value> {
        match method {
            "ping" => Some(json!({})),
            "roots/list" => Some(self.roots.clone()),
            _ => None,
        }
    }

    async fn elicit(&self, params: Value) -> Option<Value> {
        let asker = self.askers.lock().iter().rfind(|asker| !asker.is_closed())?.clone();
        let (sender, receiver) = oneshot::channel();
        asker.send((params, sender)).await.ok()?;
        receiver.await.ok()
    }

    pub fn lists_changed(&self) {
        self.state.send_modify(|state| state.changes += 1);
    }
}

impl Service<RoleClient> for Handler {
    async fn handle_request(
        &self,
        request: ServerRequest,
        _: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        let result = match request.method() {
            form::METHOD => {
                Some(self.elicit(json!(request)["params"].take()).await.unwrap_or_else(form::declined))
            }
            method => self.answer(method),
        };
        let unknown = || {
            ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("hames has no {}", request.method()), None)
        };
        Ok(ClientResult::CustomResult(CustomResult(result.ok_or_else(unknown)?)))
    }

    async fn handle_notification(
        &self,
        notification: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        match notification {
            ServerNotification::ProgressNotification(progress) => drop(self.progress.send(progress.params)),
            ServerNotification::ToolListChangedNotification(_)
            | ServerNotification::PromptListChangedNotification(_) => self.lists_changed(),
            _ => {}
        }
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        let capabilities = json!({"roots": {}, "elicitation": {"form": {}, "url": {}}});
        let own = Implementation::new("hames", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(serde_json::from_value(capabilities).unwrap_or_default(), own)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }
}
