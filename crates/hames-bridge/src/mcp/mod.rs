//! The Model Context Protocol.

use hames_kernel::Secrets;
use serde_json::Value;

/// A session's servers, as other parts reach them.
#[derive(Clone, Default)]
pub struct Handle {
    /// Where the servers' secrets are made known.
    pub secrets: Secrets,
}

impl Handle {
    /// Calls a server's tool for the user, and returns its text. The model and the gate have no part in that.
    pub async fn call(&self, server: &str, _tool: &str, _arguments: Value) -> Result<String, String> {
        Err(format!("there is no MCP server `{server}`"))
    }
}
