//! The factories of the built-in parts that find their own files or servers.

pub mod agents;
pub mod hooks;
pub mod lsp;
pub mod mcp;
pub mod memory;
pub mod postgres;
pub mod skills;
pub mod web;
pub mod workers;
