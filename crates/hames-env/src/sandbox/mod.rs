//! The sandbox has two levels. One outer sandbox owns the private loopback and the temporary folder.
//! In it runs one confined helper for each set of grants, so that a server outlives a new grant.

mod bubblewrap;
mod choice;
#[cfg(target_os = "linux")]
mod confine;
mod git;
mod layout;
mod outer;
mod seatbelt;

use std::ffi::OsString;
use std::path::PathBuf;

pub use choice::{Backend, Protection, Requirements};
pub use git::{git_folders, git_guarded, git_root, set_aside_redirection};
pub use layout::{Access, Identity, Layout};
pub use outer::{Outer, run_outer};
use serde::{Deserialize, Serialize};

/// What a helper takes from itself on Linux, with Landlock and seccomp.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    /// The version of Landlock to use, or 0 for none.
    abi: u8,
    /// Mounts already hide files and sockets, and this is a second line.
    has_mounts: bool,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    /// The TCP ports that it may connect to, unless it has a network of its own.
    ports: Option<Vec<u16>>,
}

#[cfg(not(target_os = "linux"))]
impl Confinement {
    pub fn apply(&self) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

impl Protection {
    /// The command that goes before a helper's, and what that helper then does itself.
    pub(crate) fn wrapping(&self, layout: &Layout, ports: Vec<u16>) -> (Vec<OsString>, Option<Confinement>) {
        let (abi, write) = (self.landlock_abi, layout.writable().map(PathBuf::from).collect());
        match self.backend {
            Backend::Bubblewrap => (
                bubblewrap::inner(&self.program, layout),
                Some(Confinement { abi, has_mounts: true, read: vec!["/".into()], write, ports: None }),
            ),
            Backend::Landlock => {
                let ports = (!self.own_loopback).then_some(ports);
                (
                    Vec::new(),
                    Some(Confinement { abi, has_mounts: false, read: layout.readable(), write, ports }),
                )
            }
            Backend::Seatbelt => (seatbelt::command(&self.program, layout, &ports), None),
        }
    }
}
