//! Files and processes, behind a helper process.
//!
//! The helper is the hames binary itself. It starts at the first call that needs it, forks each
//! command and does the file work, all over one pipe. When that pipe closes, for whatever reason,
//! it ends every process that it started. So nothing outlives hames, even after `kill -9`.

mod client;
pub mod helper;
mod processes;
mod wire;

pub use client::{HelperEnv, Launch};

/// Keeps other processes of the same user from reading this one's memory and environment.
pub fn hide_memory() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
}
