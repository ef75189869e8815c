//! The Model Context Protocol: a client of the user's servers, and hames as a server.

mod connect;
mod definition;
mod fault;
mod files;
mod form;
mod handler;
mod http;
mod login;
mod names;
mod offer;
mod part;
mod prompt;
mod request;
mod server;
mod sse;
mod tokens;
mod tool;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use connect::Means;
pub use definition::Definition;
pub use files::ServerFile;
use hames_kernel::Secrets;
pub use login::Login;
pub use offer::Offer;
pub use part::Servers;
use serde_json::Value;

const MAX_MESSAGE: usize = 32 << 20;
/// How long a search or a call waits for a server that is starting.
const PATIENCE: Duration = Duration::from_secs(10);

/// A session's servers, as other parts reach them.
#[derive(Clone, Default)]
pub struct Handle {
    /// Where the servers' secrets are made known.
    pub secrets: Secrets,
    /// Set if there are any.
    pub servers: Arc<OnceLock<Arc<Servers>>>,
}

impl Handle {
    /// Starts the servers in the background. Without this, they start when they are first needed.
    pub fn start(&self) {
        if let Some(servers) = self.servers.get().filter(|_| tokio::runtime::Handle::try_current().is_ok()) {
            servers.start();
        }
    }

    /// Calls a server's tool for the user, and returns its text. The model and the gate have no part in that.
    pub async fn call(&self, server: &str, tool: &str, arguments: Value) -> Result<String, String> {
        let servers = self.servers.get().ok_or_else(|| format!("there is no MCP server `{server}`"))?;
        servers.call(server, tool, arguments).await
    }
}
