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
    /// The command that goes before a helper's.
    pub(crate) fn wrapper(&self, layout: &Layout, ports: &[u16]) -> Vec<OsString> {
        match self.backend {
            Backend::Bubblewrap => bubblewrap::inner(&self.program, layout),
            Backend::Landlock => Vec::new(),
            Backend::Seatbelt => seatbelt::command(&self.program, layout, ports),
        }
    }

    /// The same, also against the sockets that other programs have at this moment.
    pub(crate) fn wrapper_now(&self, mut layout: Layout, ports: &[u16]) -> Vec<OsString> {
        if self.backend == Backend::Bubblewrap {
            bubblewrap::mask_sockets(&mut layout);
        }
        self.wrapper(&layout, ports)
    }

    /// What a helper then does itself.
    pub(crate) fn confinement(&self, layout: &Layout, ports: &[u16]) -> Option<Confinement> {
        let (abi, write) = (self.landlock_abi, layout.writable().map(PathBuf::from).collect());
        match self.backend {
            Backend::Bubblewrap => {
                Some(Confinement { abi, has_mounts: true, read: vec!["/".into()], write, ports: None })
            }
            Backend::Landlock => {
                let ports = (!self.own_loopback).then(|| ports.to_vec());
                Some(Confinement { abi, has_mounts: false, read: layout.readable(), write, ports })
            }
            Backend::Seatbelt => None,
        }
    }
}
