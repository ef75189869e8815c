//! What connects hames to other programs: MCP, hooks, and other agents' files.

pub mod hooks;
pub mod import;
pub mod mcp;
