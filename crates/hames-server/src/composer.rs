//! What the server needs of whoever wires the parts.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use hames_kernel::parts::{Checkpoints, Parts, Request, Signer, Store};
use hames_kernel::{Lineup, State};
use hames_protocol::methods::*;
use hames_protocol::{Hash, ModelProfile, RpcError, SessionId, Values};

/// An open session's setup, which `session/configure` adds to.
pub type SharedSetup = Arc<parking_lot::Mutex<Setup>>;

/// Resolves a client's configuration. An error says what to change.
#[async_trait]
pub trait Composer: Send + Sync {
    /// A session's parts. `logged` is the state of a resumed one. A later change of parts goes by `setup` as it is then.
    fn compose(&self, setup: &SharedSetup, logged: Option<&State>) -> Result<Composed, String>;

    /// The rows that a setup comes to.
    fn rows(&self, setup: &Setup) -> Result<Vec<PartRow>, String>;

    /// What an undo needs, for a session that is not open.
    #[allow(clippy::type_complexity, reason = "a pair of parts")]
    fn keepers(&self, setup: &Setup) -> Result<(Arc<dyn Checkpoints>, Arc<dyn Signer>), String>;

    /// Deletes what parts keep of a session besides its log, which is gone.
    fn forget(&self, session: &SessionId);

    /// A request's body, as it is sent to that model.
    fn encode(&self, model: &ModelProfile, request: &Request) -> Result<String, String>;

    /// Checks a session's log against this installation's keys, and lists its calls.
    async fn audit(
        &self,
        setup: &Setup,
        store: Arc<dyn Store>,
        session: SessionId,
    ) -> Result<AuditReport, RpcError>;

    /// The notes that a session would get, and their history.
    async fn notes(&self, setup: &Setup) -> Result<MemoryListing, RpcError>;

    /// Changes those.
    async fn change_notes(&self, setup: &Setup, change: MemoryChange) -> Result<(), RpcError>;

    /// The git branch of a project.
    fn branch(&self, project: &Path) -> Option<String>;

    /// The models whose names hold all of `words`.
    fn models(&self, setup: &Setup, words: &[String]) -> Result<Vec<ModelListing>, String>;

    /// The providers.
    fn providers(&self, setup: &Setup) -> Result<Vec<ProviderListing>, String>;

    /// Keeps a provider's key.
    fn login(&self, setup: &Setup, provider: &str, key: &str) -> Result<(), String>;

    /// The keys and rules in force.
    fn configuration(&self, setup: &Setup) -> Result<Configuration, String>;

    /// What the project is not trusted with.
    fn untrusted(&self, setup: &Setup) -> Result<Vec<Untrusted>, String>;

    /// Trusts it with some of that.
    fn trust(&self, setup: &Setup, hashes: &[Hash]) -> Result<(), String>;

    /// Keeps defaults for later sessions.
    fn save(&self, values: BTreeMap<String, serde_json::Value>) -> Result<(), String>;
}

/// A session's parts.
pub struct Composed {
    /// Those that stay.
    pub parts: Parts,
    /// Those that may change.
    pub lineup: Lineup,
    /// The mode that they go by.
    pub modes: Box<dyn Modes>,
    /// What the person should know about them.
    pub notices: Vec<String>,
    /// Sessions last used before this time, in milliseconds since the Unix epoch, are to be deleted now.
    pub expiry: Option<u64>,
}

/// An open session's mode.
pub trait Modes: Send + Sync {
    /// The mode now.
    fn get(&self) -> Mode;

    /// Those that it may change to.
    fn usable(&self) -> Vec<Mode>;

    /// Changes to one of those, and returns what the log should keep of that.
    fn set(&self, mode: Mode) -> Values;
}
