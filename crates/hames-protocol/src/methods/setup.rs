//! What a client brings to a session.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Fragment, builder};

/// What a client brings to a session. It stays in memory, as it holds keys, so a resume brings it again.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Setup {
    /// The parts to start from: `coding`, `minimal`, `embedded`, or one of the user's profiles. By default a resumed session's own, else `coding`.
    pub profile: Option<String>,
    /// The folder to work in; by default, the server's.
    pub folder: PathBuf,
    /// The client's environment variables; by default, the server's. Commands get these, less provider keys.
    pub env: BTreeMap<String, String>,
    /// The model's key, for this session alone.
    pub api_key: Option<String>,
    /// Configuration files, applied in order after the user's own.
    pub config_files: Vec<PathBuf>,
    /// Configuration, shaped like a file's, such as `{"model": "openai/NAME", "budget_usd": 1}`.
    pub config: Map<String, Value>,
    /// Settings, applied last.
    pub settings: Vec<Setting>,
    /// Further policy files, each a ceiling like the system's.
    pub policy_files: Vec<PathBuf>,
    /// Apply all of the project's configuration, whether or not the user has trusted it.
    pub trust_project: bool,
    /// Load no configuration, rules or instructions from the user's home or the project.
    pub bare: bool,
    /// Only `folder` is writable, and not all of the project around it.
    pub confined: bool,
    /// Nobody is there to approve, so a call that needs approval is denied.
    pub headless: bool,
    /// The system prompt, in place of the profile's. It is fixed at the session's first request.
    pub system: Option<String>,
    /// The host's standing context.
    pub fragments: Vec<Fragment>,
    /// The host's own tools. Their calls go to a connection that has sent `tools/register`.
    pub tools: Vec<HostTool>,
    /// MCP servers for this session, by name, each as in the `mcpServers` of a `.mcp.json`. They need no further trust.
    pub mcp_servers: Map<String, Value>,
    /// Further files that commands must not change, such as those that `mcp_servers` came from.
    pub guarded_files: Vec<PathBuf>,
    /// Names the host, so that two which share a server never get each other's calls.
    pub host: String,
    /// How many seconds a call waits, unstarted, for a connection that has its tool; by default, 60.
    pub tool_wait: Option<f64>,
    /// The client is an editor: file tools ask it for unsaved text, and tell it what they write.
    pub buffers: bool,
    /// The session is closed when this connection ends, unless `session/detach` came first. If nothing has happened in a new one by then, it is deleted.
    pub bound: bool,
    /// The way in, such as `exec`, by which costs can be grouped.
    pub entry: String,
    /// The client's own names for a new session, by which lists, costs and deletion can be filtered.
    pub labels: BTreeMap<String, String>,
}

impl std::fmt::Debug for Setup {
    /// Without the keys.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Setup").field("folder", &self.folder).finish_non_exhaustive()
    }
}

/// One configuration key, set by the client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    /// Such as `parts.tool.shell.timeout`.
    pub key: String,
    /// Its value.
    pub value: Value,
    /// Where the person set it, for error messages.
    #[serde(default)]
    pub source: String,
}

/// A tool that the host carries out.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HostTool {
    /// Up to 64 letters, digits, `_` and `-`.
    pub name: String,
    /// What it does and when to use it.
    #[serde(default)]
    pub description: String,
    /// The JSON Schema of its arguments, an object. Calls are checked against it.
    pub parameters: Value,
    /// What its calls may do.
    #[serde(default)]
    pub effects: HostEffects,
}

builder! { HostTool::new(name: String, parameters: Value).description(String).effects(HostEffects) }

/// What a host tool's calls may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HostEffects {
    /// Change the world. Each asks first unless a rule `tool(NAME)` allows it, and is never run twice.
    #[default]
    External,
    /// Only look. They run unasked, side by side, in plan mode too, and again after a crash.
    ReadOnly,
}

/// How much the agent may do unasked, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Only read.
    Plan,
    /// Ask before each change or command.
    Ask,
    /// Ask only to leave the sandbox.
    #[default]
    Auto,
    /// No sandbox.
    Full,
}
