//! What is at a path, and how that changed.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::objects::Oid;

/// Larger files are not kept.
pub const MAX_FILE_BYTES: u64 = 32 << 20;

/// A path below the project, which need not be UTF-8.
pub type Name = Vec<u8>;

pub fn path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

/// Why something that exists was not kept. The order is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Gap {
    Ignored,
    Secret,
    TooLarge,
    Quota,
    Unreadable,
    /// It came from a place that is not covered.
    Unseen,
    /// It is ignored, and a build makes it again.
    Cache,
    Git,
}

impl Gap {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Ignored => "it is ignored",
            Self::Secret => "it is secret",
            Self::TooLarge => "it has over 32 MB",
            Self::Quota => "the checkpoint's quota was spent",
            Self::Unreadable => "it could not be read or stored",
            Self::Unseen => "it may have come from a place that is not covered",
            Self::Cache => "it is a cache",
            Self::Git => "it is git's own",
        }
    }
}

/// The order is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Version {
    Absent,
    Folder { mode: u32 },
    File { oid: Oid, size: u64, mode: u32 },
    Link { oid: Oid, size: u64 },
    Skipped(Gap),
}

impl Version {
    pub fn blob(self) -> Option<(Oid, u64)> {
        if let Self::File { oid, size, .. } | Self::Link { oid, size } = self {
            Some((oid, size))
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub name: Name,
    pub before: Version,
    pub after: Version,
    pub mark: Mark,
}

/// What tells whether undoing a change could remove the only copy of something. The order is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mark {
    Plain,
    /// It was moved here from a place that is covered.
    Moved,
    /// It may have been moved here from a place that is not.
    Foreign,
    /// It is not covered, and some or all of it may be gone.
    Loss,
}

/// What shows that a file has not changed, without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stat {
    /// Its inode and when that was made, or 0 if nothing tells. The number alone is soon given to another file.
    pub identity: (u64, i64),
    pub size: u64,
    /// Its status change, in nanoseconds since the Unix epoch.
    pub changed: i64,
}

pub fn nanoseconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

impl Stat {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            identity: (metadata.ino(), metadata.created().map_or(0, nanoseconds)),
            size: metadata.len(),
            changed: metadata.ctime().saturating_mul(1_000_000_000) + metadata.ctime_nsec(),
        }
    }
}

/// A file's bytes or a link's target. It never follows a link or waits on a pipe that has just taken the file's place.
pub fn content(path: &Path, metadata: &Metadata) -> Result<Vec<u8>, Gap> {
    if metadata.is_symlink() {
        return fs::read_link(path)
            .map(|target| target.as_os_str().as_bytes().into())
            .map_err(|_| Gap::Unreadable);
    }
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(if metadata.is_file() { Gap::TooLarge } else { Gap::Unreadable });
    }
    let file =
        fs::File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok();
    let file = file
        .filter(|file| file.metadata().is_ok_and(|opened| opened.ino() == metadata.ino()))
        .ok_or(Gap::Unreadable)?;
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|_| Gap::Unreadable)?;
    if bytes.len() as u64 > MAX_FILE_BYTES { Err(Gap::TooLarge) } else { Ok(bytes) }
}
