//! Files and processes, behind a helper process.
//!
//! The helper is the hames binary itself. It starts at the first call that needs it, forks each
//! command and does the file work, all over one pipe. When that pipe closes, for whatever reason,
//! it ends every process that it started. So nothing outlives hames, even after `kill -9`.
//!
//! [`LocalEnv`] keeps one sandboxed helper for each set of grants, so a sandboxed step costs only a fork.

mod absent;
pub mod checkpoints;
mod client;
pub mod helper;
mod launch;
mod local;
mod network;
mod processes;
mod sandbox;
mod wire;

pub use absent::Absent;
pub use client::HelperEnv;
pub use launch::Outside;
pub use local::{CREDENTIALS, LocalEnv, Rights, Stance};
pub use network::Service;
pub use sandbox::{Backend, Protection, Requirements, git_folders, git_root, run_outer};

/// The subcommand with which the `hames` binary runs as the helper for files and processes.
pub const HELPER_COMMAND: &str = "env-helper";
/// The subcommand with which it runs as the sandbox around all helpers.
pub const OUTER_COMMAND: &str = "env-outer";

/// A process's environment.
pub type Variables = std::collections::BTreeMap<String, String>;

/// Keeps other processes of the same user from reading this one's memory and environment.
pub fn hide_memory() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
}
