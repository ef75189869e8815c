//! What connects hames to other programs: MCP, hooks, plugins, and other agents' files.

pub mod hooks;
pub mod import;
pub mod mcp;
pub mod plugins;
pub mod workers;
