//! The project as it was last seen. A scan brings it up to date, keeps new content, and returns what differs.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ignore::gitignore::Gitignore;
use serde::{Deserialize, Serialize};

use super::Shadow;
use super::scan::Scan;
use super::version::{Change, Name, Stat, Version, nanoseconds, path};
use super::watch::Watch;

/// File times come from a clock that ticks this coarsely, in nanoseconds.
pub const TICK: i64 = 20_000_000;

pub fn now() -> i64 {
    nanoseconds(SystemTime::now())
}

/// The folders that hold `name`, the innermost first, without the project itself.
pub fn above(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    path(name).ancestors().skip(1).map(|folder| folder.as_os_str().as_bytes()).filter(|name| !name.is_empty())
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entry {
    pub version: Version,
    pub stat: Stat,
    /// For an ignored folder, how many names it has. That some went is all that is seen of what happens in it.
    pub held: u32,
    /// The last scan that saw it.
    #[serde(skip)]
    pub scan: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Mirror {
    pub entries: HashMap<Name, Entry>,
    /// When the last scan began that missed nothing.
    pub scanned: i64,
    /// About how large the store is.
    pub stored: u64,
    /// Commands can write outside the project.
    #[serde(skip)]
    pub reaches_out: bool,
    /// Each folder is added before it is read.
    #[serde(skip)]
    pub watch: Option<Watch>,
    #[serde(skip)]
    pub scans: u32,
    /// Parsing an ignore file takes longer than scanning a small project.
    #[serde(skip)]
    pub ignores: HashMap<PathBuf, (Stat, std::sync::Arc<Gitignore>)>,
}

impl Mirror {
    pub fn version(&self, name: &[u8]) -> Version {
        self.entries.get(name).map_or(Version::Absent, |entry| entry.version)
    }

    pub fn watch_folder(&mut self, full: &Path, name: &[u8]) {
        self.watch.take_if(|watch| !watch.add(full, name));
    }

    pub fn scan(&mut self, shadow: &Shadow, retries: bool) -> Vec<Change> {
        let began = now();
        self.watch_folder(&shadow.project, b"");
        let mut scan = Scan::new(shadow, self, retries);
        scan.ignore_as_above(b"");
        scan.folder(&mut Vec::new(), 0);
        scan.unseen(|_| true);
        let changes = scan.finish();
        self.scanned = began;
        changes
    }

    /// Scans just what the watch has heard of. `None` without a watch.
    pub fn catch_up(&mut self, shadow: &Shadow) -> Option<Vec<Change>> {
        let began = now();
        let Some(names) = self.watch.as_ref()?.take() else { return Some(self.scan(shadow, false)) };
        let is_folder = |mirror: &Self, name: &[u8]| matches!(mirror.version(name), Version::Folder { .. });
        let is_inside = |name: &[u8]| above(name).any(|folder| names.contains(folder));
        let has_folders = names.iter().any(|name| is_folder(self, name));
        let mut scan = Scan::new(shadow, self, false);
        for name in names.iter().filter(|name| !is_inside(name)) {
            match shadow.project.join(path(name)).symlink_metadata() {
                Ok(metadata) if above(name).all(|folder| is_folder(scan.mirror, folder)) => {
                    scan.ignore_as_above(name);
                    scan.child(&mut name.clone(), &metadata, above(name).count());
                }
                _ if scan.mirror.entries.contains_key(name) => scan.named(name, false),
                _ => {}
            }
        }
        if has_folders {
            scan.unseen(is_inside);
        }
        let changes = scan.finish();
        self.scanned = began;
        Some(changes)
    }

    /// Looks at just these paths and the folders above them, ignored or not.
    pub fn look_at(&mut self, shadow: &Shadow, names: &[Name]) -> Vec<Change> {
        let mut scan = Scan::new(shadow, self, true);
        for name in names.iter().filter(|name| !name.is_empty()) {
            for folder in above(name).collect::<Vec<_>>().into_iter().rev() {
                // Of a folder that is there already, this must not make the rest look covered.
                if !matches!(scan.mirror.version(folder), Version::Skipped(_)) {
                    scan.named(folder, false);
                }
            }
            scan.named(name, true);
        }
        scan.finish()
    }
}
