//! The server: its clients, and its life from start to stop.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use hames_kernel::parts::Store;
use hames_protocol::methods::*;
use hames_protocol::{RpcError, SessionId};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::Composer;
use crate::errors::{busy, invalid};
use crate::peer::Peer;
use crate::sessions::Slot;

/// Carries a session's own key to the model.
pub(crate) const KEY_VARIABLE: &str = "HAMES_API_KEY";
pub(crate) const KEY_SETTING: &str = "parts.model.key_env";
pub(crate) const SETUP_SOURCE: &str = "the setup's config";

/// What a server is started with.
#[derive(Default)]
pub struct ServerOptions {
    /// What a client's setup is laid over.
    pub defaults: Setup,
    /// Tells builds of hames apart.
    pub build: String,
    /// What clients show over HTTP, and what minted tokens are signed with.
    pub token: Option<String>,
}

/// Holds sessions for any number of connections.
pub struct Server {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) composer: Box<dyn Composer>,
    pub(crate) options: ServerOptions,
    pub(crate) slots: Mutex<HashMap<SessionId, Arc<Slot>>>,
    pub(crate) peers: Arc<Peers>,
    /// No session opens and no turn starts any more.
    pub(crate) stopping: CancellationToken,
    /// Every session is closed, so transports end.
    pub(crate) stopped: CancellationToken,
}

/// The connected clients.
#[derive(Default)]
pub(crate) struct Peers {
    pub all: Mutex<Vec<Weak<Peer>>>,
    /// Told when one offers tools.
    pub registered: Notify,
    /// Told when a request of one is done, or one leaves.
    pub acted: Notify,
}

impl Peers {
    pub fn connected(&self) -> Vec<Arc<Peer>> {
        self.all.lock().iter().filter_map(Weak::upgrade).filter(|peer| !peer.gone.is_cancelled()).collect()
    }
}

/// A client's setup over the server's own.
pub(crate) fn complete(own: &Setup, mut setup: Setup) -> Setup {
    // A page has no shell to do this.
    let at_home = own.env.get("HOME").zip(setup.folder.strip_prefix("~").ok());
    setup.folder =
        at_home.map_or(own.folder.join(&setup.folder), |(home, rest)| std::path::Path::new(home).join(rest));
    if setup.env.is_empty() {
        setup.env = own.env.clone();
    }
    let mut settings = own.settings.clone();
    let setting = |(key, value)| Setting { key, value, source: SETUP_SOURCE.into() };
    settings.extend(std::mem::take(&mut setup.config).into_iter().map(setting));
    if let Some(key) = setup.api_key.take() {
        setup.env.insert(KEY_VARIABLE.into(), key);
        settings.push(setting((KEY_SETTING.into(), KEY_VARIABLE.into())));
    }
    setup.settings.splice(..0, settings);
    setup.config_files.splice(..0, own.config_files.clone());
    setup.policy_files.extend(own.policy_files.clone());
    setup.guarded_files.extend(own.guarded_files.clone());
    setup.mcp_servers = own.mcp_servers.clone().into_iter().chain(setup.mcp_servers).collect();
    (setup.trust_project, setup.bare) = (setup.trust_project || own.trust_project, setup.bare || own.bare);
    setup.profile = setup.profile.or(own.profile.clone());
    if setup.entry.is_empty() {
        setup.entry = own.entry.clone();
    }
    setup
}

impl Server {
    /// A server with no session open.
    pub fn new(store: Arc<dyn Store>, composer: Box<dyn Composer>, options: ServerOptions) -> Arc<Self> {
        let (slots, peers, stopping, stopped) = Default::default();
        Arc::new(Self { store, composer, options, slots, peers, stopping, stopped })
    }

    pub(crate) fn complete(&self, setup: Setup) -> Setup {
        complete(&self.options.defaults, setup)
    }

    pub(crate) fn initialize(&self, versions: &[u32]) -> Result<InitializeResponse, RpcError> {
        let hames = env!("CARGO_PKG_VERSION").to_owned();
        if !versions.contains(&VERSION) {
            return Err(invalid(format!(
                "hames {hames} speaks version {VERSION} of the protocol, and the client {versions:?}; update the older of the two"
            )));
        }
        Ok(InitializeResponse {
            version: VERSION,
            hames,
            methods: NAMES.iter().map(|name| name.to_string()).collect(),
        })
    }

    pub(crate) fn status(&self) -> ServerStatus {
        let mut sessions: Vec<_> =
            self.slots.lock().iter().filter(|(_, slot)| slot.holds_log()).map(|(id, _)| id.clone()).collect();
        sessions.sort();
        let connections = self.peers.connected().len() as u32;
        ServerStatus { pid: std::process::id(), build: self.options.build.clone(), connections, sessions }
    }

    pub(crate) async fn ask_to_stop(&self, if_idle: bool) -> Result<(), RpcError> {
        if if_idle {
            self.unload(Duration::ZERO).await;
            if !self.loaded().is_empty() || self.peers.connected().len() > 1 {
                return Err(busy("the server has other clients, or sessions at work"));
            }
        }
        self.stopping.cancel();
        Ok(())
    }

    /// Unloads sessions that nobody has used for `idle`. It returns when a client asks the server to
    /// stop, or with `linger` once it has had neither clients nor sessions for that long.
    pub async fn run(&self, idle: Duration, linger: Option<Duration>) {
        let (tick, mut unused) = ((idle / 4).max(Duration::from_millis(50)), Duration::ZERO);
        while self.stopping.run_until_cancelled(tokio::time::sleep(tick)).await.is_some() {
            self.unload(idle).await;
            unused = if self.loaded().is_empty() && self.peers.connected().is_empty() {
                unused + tick
            } else {
                Duration::ZERO
            };
            if linger.is_some_and(|linger| unused >= linger) {
                return;
            }
            self.stopping.run_until_cancelled(self.rest_while_all_are_bound()).await;
        }
    }

    /// Starts nothing new, and waits until no turn is at work.
    pub async fn drain(&self) {
        self.stopping.cancel();
        for live in self.loaded() {
            while live.session.activity().await == Activity::Working {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }

    /// Closes every session, and then the connections.
    pub async fn stop(&self) {
        self.stopping.cancel();
        let ids: Vec<_> = self.slots.lock().keys().cloned().collect();
        join_all(ids.iter().map(|id| self.close(id))).await;
        self.stopped.cancel();
    }
}
