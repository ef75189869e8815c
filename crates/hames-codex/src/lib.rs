//! Codex's exec and app-server interfaces, as a translation of the hames method table.
//!
//! Two rules hold throughout. What hames cannot do is an error, and never ignored. Where the two
//! programs' permissions differ, the narrower counts. `scripts/interop` checks each message against
//! the schema that Codex generates.

mod approvals;
mod choices;
mod exec;
mod items;
mod params;
mod server;
mod thread;
mod threads;
mod transcript;

pub use choices::Choices;
pub use exec::{Exec, Task};
pub use params::image_file;
pub use server::Server;

/// The version of Codex whose interfaces these are. Its SDKs go by that.
pub const VERSION: &str = "0.169.0";
