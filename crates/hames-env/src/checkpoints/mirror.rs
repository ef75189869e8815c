//! The project as it was last seen. A scan brings it up to date, keeps new content, and returns what differs.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use ignore::gitignore::Gitignore;
use serde::{Deserialize, Serialize};

use super::Shadow;
use super::version::{Change, Gap, Name, Stat, Version, content, path};

const MAX_ENTRIES: usize = 1_000_000;
const MAX_DEPTH: usize = 128;
/// For one scan. What is left over is marked as not covered, and the next turn goes on with it.
const MAX_TIME: Duration = Duration::from_secs(10);
const MAX_NEW_BYTES: u64 = 512 << 20;
/// File times come from a clock that ticks this coarsely, in nanoseconds.
pub const TICK: i64 = 20_000_000;

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entry {
    pub version: Version,
    pub stat: Stat,
    /// The last scan that saw it.
    #[serde(skip)]
    pub scan: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Mirror {
    pub entries: HashMap<Name, Entry>,
    /// When the last whole scan began.
    pub scanned: i64,
    /// About how large the store is.
    pub stored: u64,
    #[serde(skip)]
    scans: u32,
    /// Parsing an ignore file takes longer than scanning a small project.
    #[serde(skip)]
    ignores: HashMap<PathBuf, (Stat, std::sync::Arc<Gitignore>)>,
}

struct Scan<'a> {
    shadow: &'a Shadow,
    mirror: &'a mut Mirror,
    since: Instant,
    allowance: u64,
    /// Try again what an earlier scan had no quota for.
    retries: bool,
    ignores: Vec<std::sync::Arc<Gitignore>>,
    /// Each path that differs, what it was, and for a file that is not the same inode, whether it is older than the last scan.
    found: Vec<(Name, Option<Entry>, Option<bool>)>,
}

impl Mirror {
    pub fn version(&self, name: &[u8]) -> Version {
        self.entries.get(name).map_or(Version::Absent, |entry| entry.version)
    }

    pub fn scan(&mut self, shadow: &Shadow, retries: bool) -> Vec<Change> {
        let began = now();
        let mut scan = self.start(shadow, retries);
        scan.push_ignore(&shadow.project, &shadow.project.join(".git/info/exclude"));
        scan.folder(&mut Vec::new(), 0);
        // What is known stays covered although it is now ignored, so that no change to it passes for its end.
        let unseen: Vec<_> = scan
            .mirror
            .entries
            .iter()
            .filter(|(_, entry)| entry.scan != scan.mirror.scans)
            .map(|(name, _)| name.clone())
            .collect();
        unseen.iter().for_each(|name| scan.named(name, false));
        let changes = scan.finish();
        self.scanned = began;
        changes
    }

    /// Looks at just these paths and the folders above them, ignored or not.
    pub fn look_at(&mut self, shadow: &Shadow, names: &[Name]) -> Vec<Change> {
        let mut scan = self.start(shadow, true);
        for name in names {
            let mut folders: Vec<_> = path(name)
                .ancestors()
                .map(|folder| folder.as_os_str().as_bytes())
                .filter(|name| !name.is_empty())
                .collect();
            while let Some(part) = folders.pop() {
                // Of a folder that is there already, this must not make the rest look covered.
                if folders.is_empty() || !matches!(scan.mirror.version(part), Version::Skipped(_)) {
                    scan.named(part, folders.is_empty());
                }
            }
        }
        scan.finish()
    }

    fn start<'a>(&'a mut self, shadow: &'a Shadow, retries: bool) -> Scan<'a> {
        self.scans += 1;
        let allowance = shadow.quota.saturating_sub(self.stored).min(MAX_NEW_BYTES);
        Scan {
            shadow,
            mirror: self,
            since: Instant::now(),
            allowance,
            retries,
            ignores: Vec::new(),
            found: Vec::new(),
        }
    }
}

impl Scan<'_> {
    fn push_ignore(&mut self, folder: &Path, file: &Path) {
        let Some(stat) = file
            .symlink_metadata()
            .ok()
            .filter(|file| file.is_file() && file.len() < 1 << 20)
            .map(|file| Stat::of(&file))
        else {
            return;
        };
        let known =
            self.mirror.ignores.get(file).filter(|(known, _)| *known == stat).map(|(_, rules)| rules.clone());
        self.ignores.push(known.unwrap_or_else(|| {
            let mut builder = ignore::gitignore::GitignoreBuilder::new(folder);
            builder.add(file);
            let rules = std::sync::Arc::new(builder.build().unwrap_or_else(|_| Gitignore::empty()));
            self.mirror.ignores.insert(file.into(), (stat, rules.clone()));
            rules
        }));
    }

    fn is_ignored(&self, full: &Path, is_folder: bool) -> bool {
        self.ignores
            .iter()
            .rev()
            .map(|rules| rules.matched(full, is_folder))
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore())
    }

    fn folder(&mut self, name: &mut Name, depth: usize) {
        let (full, outer, length) = (self.shadow.project.join(path(name)), self.ignores.len(), name.len());
        let children: Vec<_> = fs::read_dir(&full)
            .into_iter()
            .flatten()
            .flatten()
            .map(|child| (child.file_name(), child))
            .collect();
        if children.iter().any(|(child, _)| child == ".gitignore") {
            self.push_ignore(&full, &full.join(".gitignore"));
        }
        for (child_name, child) in children.into_iter().filter(|(child, _)| child != ".git") {
            let Ok(metadata) = child.metadata() else { continue };
            name.truncate(length);
            name.extend(
                (length > 0).then_some(b'/').into_iter().chain(child_name.as_bytes().iter().copied()),
            );
            if self.is_unchanged(name, &metadata) {
                continue;
            }
            let full = child.path();
            let is_known = self.mirror.version(name).blob().is_some();
            let is_spent = self.since.elapsed() > MAX_TIME
                || self.mirror.entries.len() > MAX_ENTRIES
                || depth > MAX_DEPTH;
            let gap = match metadata.is_dir() {
                _ if (self.shadow.is_secret)(&full) => Some(Gap::Secret),
                is_folder if !is_known && self.is_ignored(&full, is_folder) => Some(Gap::Ignored),
                true if is_spent => Some(Gap::Quota),
                true => rustix::fs::access(&full, rustix::fs::Access::READ_OK | rustix::fs::Access::EXEC_OK)
                    .err()
                    .map(|_| Gap::Unreadable),
                false => None,
            };
            self.note(name, &metadata, gap);
            if metadata.is_dir() && gap.is_none() {
                self.folder(name, depth + 1);
            }
        }
        name.truncate(length);
        self.ignores.truncate(outer);
    }

    fn is_unchanged(&mut self, name: &[u8], metadata: &Metadata) -> bool {
        let (scanned, scan, stat) = (self.mirror.scanned, self.mirror.scans, Stat::of(metadata));
        let Some(entry) =
            self.mirror.entries.get_mut(name).filter(|entry| entry.stat == stat && !metadata.is_dir())
        else {
            return false;
        };
        // Within one tick of a scan, a file can change again without its time changing.
        let tick = if metadata.ctime_nsec() == 0 { 100 * TICK } else { TICK };
        let holds = match entry.version {
            Version::Skipped(_) => !self.retries,
            _ => stat.changed < scanned - tick,
        };
        entry.scan = if holds { scan } else { entry.scan };
        holds
    }

    /// A path that the walk does not reach. Through a link, nothing of the project is reached.
    fn named(&mut self, name: &[u8], is_wanted: bool) {
        let full = self.shadow.project.join(path(name));
        let is_direct =
            || full.parent().is_some_and(|folder| fs::canonicalize(folder).is_ok_and(|real| real == folder));
        match (full.symlink_metadata(), self.mirror.version(name)) {
            (Err(error), _) if error.kind() == std::io::ErrorKind::PermissionDenied => {}
            (Ok(metadata), known) if is_direct() => {
                let kept_gap =
                    if let (Version::Skipped(gap), false) = (known, is_wanted) { Some(gap) } else { None };
                if !self.is_unchanged(name, &metadata) {
                    self.note(
                        name,
                        &metadata,
                        (self.shadow.is_secret)(&full).then_some(Gap::Secret).or(kept_gap),
                    );
                }
            }
            _ => {
                self.found.extend(self.mirror.entries.remove(name).map(|old| (name.into(), Some(old), None)))
            }
        }
    }

    fn note(&mut self, name: &[u8], metadata: &Metadata, gap: Option<Gap>) {
        let mode = metadata.mode() & 0o7777;
        let version = match gap {
            Some(gap) => Version::Skipped(gap),
            None if metadata.is_dir() => Version::Folder { mode },
            None => self.keep(name, metadata, mode).unwrap_or_else(Version::Skipped),
        };
        let stat = Stat::of(metadata);
        let old = self.mirror.entries.insert(name.into(), Entry { version, stat, scan: self.mirror.scans });
        let is_touched = matches!(version, Version::Skipped(_))
            && !metadata.is_dir()
            && old.is_some_and(|old| old.stat != stat);
        if is_touched || old.is_none_or(|old| old.version != version) {
            let born = metadata
                .created()
                .or_else(|_| metadata.modified())
                .ok()
                .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
            let is_old = born.is_none_or(|born| (born.as_nanos() as i64) < self.mirror.scanned - TICK);
            let is_other = version.blob().is_some()
                && old.is_none_or(|old| old.stat.inode != stat.inode && old.stat != Stat::default());
            self.found.push((name.into(), old, is_other.then_some(is_old)));
        }
    }

    fn keep(&mut self, name: &[u8], metadata: &Metadata, mode: u32) -> Result<Version, Gap> {
        if (metadata.len() > self.allowance && metadata.len() <= super::version::MAX_FILE_BYTES)
            || self.since.elapsed() > MAX_TIME
        {
            return Err(Gap::Quota);
        }
        let bytes = content(&self.shadow.project.join(path(name)), metadata)?;
        let ((oid, added), size) =
            (self.shadow.objects.put(&bytes).map_err(|_| Gap::Unreadable)?, bytes.len() as u64);
        (self.allowance, self.mirror.stored) =
            (self.allowance.saturating_sub(added), self.mirror.stored + added);
        Ok(if metadata.is_symlink() {
            Version::Link { oid, size }
        } else {
            Version::File { oid, size, mode }
        })
    }

    /// What was not seen before is never taken for what did not exist before.
    fn finish(self) -> Vec<Change> {
        let olds = || self.found.iter().filter_map(|(name, old, _)| Some((name.as_slice(), (*old)?)));
        let is_gap = |old: &Entry| matches!(old.version, Version::Skipped(_));
        let left: HashMap<_, _> = olds().map(|(_, old)| (old.stat.inode, is_gap(&old))).collect();
        let gaps: HashSet<_> = olds().filter(|(_, old)| is_gap(old)).map(|(name, _)| name).collect();
        let change = |(name, old, other): &(Name, Option<Entry>, Option<bool>)| {
            let (after, source) = (
                self.mirror.entries.get(name),
                other.and_then(|_| left.get(&self.mirror.entries.get(name)?.stat.inode)),
            );
            let was_in_gap = old.is_none()
                && path(name).ancestors().any(|folder| gaps.contains(folder.as_os_str().as_bytes()));
            let is_unseen = was_in_gap || source.map_or(*other == Some(true), |from_gap| *from_gap);
            let before = if is_unseen {
                Version::Skipped(Gap::Unseen)
            } else {
                old.map_or(Version::Absent, |old| old.version)
            };
            Change {
                name: name.clone(),
                before,
                after: after.map_or(Version::Absent, |entry| entry.version),
                moved: source.is_some(),
            }
        };
        self.found.iter().map(change).collect()
    }
}
