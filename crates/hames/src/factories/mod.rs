//! The factories of the built-in parts that find their own files.

pub mod agents;
pub mod hooks;
pub mod lsp;
pub mod mcp;
pub mod memory;
pub mod skills;
pub mod web;
pub mod workers;
