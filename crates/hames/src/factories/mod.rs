//! Makes each built-in part from its row. `builtins` registers them all.

pub mod agents;
pub mod builtins;
pub mod cell;
pub mod checkpoints;
pub mod environment;
pub mod handover;
pub mod hooks;
pub mod lsp;
pub mod mcp;
pub mod memory;
pub mod postgres;
pub mod routing;
pub mod skills;
pub mod telemetry;
pub mod web;
pub mod workers;
