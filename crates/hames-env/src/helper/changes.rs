//! Which files changed: those written here, and those that look different after commands ran.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hames_protocol::ChangedFiles;
use parking_lot::Mutex;

use super::search::walker;

/// A turn's first command waits for a look at the project, so that look is bounded.
const MAX_FILES: usize = 20_000;
const MAX_TIME: Duration = Duration::from_millis(250);
const MAX_REPORTED: usize = 1_000;

type Look = (u64, i64, i64, u32);

fn look(metadata: &Metadata) -> Look {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec(), metadata.mode())
}

struct Listing {
    files: HashMap<PathBuf, Look>,
    partial: bool,
}

pub struct Changes {
    project: PathBuf,
    before: Mutex<Option<Listing>>,
    written: Mutex<BTreeSet<PathBuf>>,
}

impl Changes {
    pub fn new(project: PathBuf) -> Self {
        Self { project, before: Mutex::default(), written: Mutex::default() }
    }

    pub fn before_command(&self) {
        self.before.lock().get_or_insert_with(|| self.list());
    }

    pub fn written(&self, paths: impl Iterator<Item = PathBuf>) {
        self.written.lock().extend(paths);
    }

    pub fn take(&self) -> ChangedFiles {
        let (mut paths, mut partial) = (std::mem::take(&mut *self.written.lock()), false);
        if let Some(before) = self.before.lock().take() {
            partial = before.partial;
            // After a partial listing, a file that is not in it need not be new.
            if !partial {
                let after = self.list();
                partial = after.partial;
                paths.extend(after.files.into_keys().filter(|path| !before.files.contains_key(path)));
            }
            let differs = |(path, old): &(PathBuf, Look)| {
                fs::symlink_metadata(path).map_or(true, |now| look(&now) != *old)
            };
            paths.extend(before.files.into_iter().filter(differs).map(|(path, _)| path));
        }
        let shown = paths
            .iter()
            .take(MAX_REPORTED)
            .map(|path| path.strip_prefix(&self.project).unwrap_or(path).to_string_lossy().into_owned());
        ChangedFiles { paths: shown.collect(), partial: partial || paths.len() > MAX_REPORTED }
    }

    fn list(&self) -> Listing {
        let (since, mut files) = (Instant::now(), HashMap::new());
        for entry in walker(&self.project).build().flatten() {
            if files.len() >= MAX_FILES || since.elapsed() > MAX_TIME {
                return Listing { files, partial: true };
            }
            if let Some(metadata) = entry.metadata().ok().filter(|metadata| !metadata.is_dir()) {
                files.insert(entry.into_path(), look(&metadata));
            }
        }
        Listing { files, partial: false }
    }
}
