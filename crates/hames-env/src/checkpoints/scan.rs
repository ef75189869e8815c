//! One pass over the project, or over parts of it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use ignore::gitignore::Gitignore;

use super::Shadow;
use super::mirror::{Entry, Mirror, TICK, above};
use super::version::{Change, Gap, Mark, Name, Stat, Version, content, nanoseconds, path};

const MAX_ENTRIES: usize = 1_000_000;
const MAX_DEPTH: usize = 128;
/// For one scan. What is left over is marked as not covered, and the next turn goes on with it.
const MAX_TIME: Duration = Duration::from_secs(10);
const MAX_NEW_BYTES: u64 = 512 << 20;
/// How the names of caches end that have no `CACHEDIR.TAG`.
const CACHES: [&str; 7] =
    ["__pycache__", "node_modules", ".pyc", ".o", ".class", ".tsbuildinfo", ".coverage"];

pub struct Scan<'a> {
    shadow: &'a Shadow,
    pub mirror: &'a mut Mirror,
    since: Instant,
    allowance: u64,
    /// Try again what an earlier scan had no quota for.
    retries: bool,
    ignores: Vec<std::sync::Arc<Gitignore>>,
    /// Each path that differs, what it was, and for a file that is not the same inode, whether it is older than the last scan.
    found: Vec<(Name, Option<Entry>, Option<bool>)>,
}

impl<'a> Scan<'a> {
    pub fn new(shadow: &'a Shadow, mirror: &'a mut Mirror, retries: bool) -> Self {
        mirror.scans += 1;
        let allowance = shadow.quota.saturating_sub(mirror.stored).min(MAX_NEW_BYTES);
        Self { shadow, mirror, since: Instant::now(), allowance, retries, ignores: vec![], found: vec![] }
    }

    /// Takes up the rules that a walk would have on reaching `name`.
    pub fn ignore_as_above(&mut self, name: &[u8]) {
        let project = &self.shadow.project;
        self.ignores.clear();
        self.push_ignore(project, &project.join(".git/info/exclude"));
        let folders: Vec<_> = path(name).ancestors().skip(1).map(|folder| project.join(folder)).collect();
        folders.iter().rev().for_each(|folder| self.push_ignore(folder, &folder.join(".gitignore")));
    }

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

    pub fn folder(&mut self, name: &mut Name, depth: usize) {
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
        for (child_name, child) in children {
            let Ok(metadata) = child.metadata() else { continue };
            name.truncate(length);
            name.extend(
                (length > 0).then_some(b'/').into_iter().chain(child_name.as_bytes().iter().copied()),
            );
            self.child(name, &metadata, depth);
        }
        name.truncate(length);
        self.ignores.truncate(outer);
    }

    pub fn child(&mut self, name: &mut Name, metadata: &Metadata, depth: usize) {
        if self.is_unchanged(name, metadata) {
            return;
        }
        let full = self.shadow.project.join(path(name));
        let is_known = self.mirror.version(name).blob().is_some();
        let is_spent =
            self.since.elapsed() > MAX_TIME || self.mirror.entries.len() > MAX_ENTRIES || depth > MAX_DEPTH;
        let gap = match metadata.is_dir() {
            _ if full.ends_with(".git") => Some(Gap::Git),
            _ if (self.shadow.is_secret)(&full) => Some(Gap::Secret),
            is_folder if !is_known && self.is_ignored(&full, is_folder) => {
                let is_cache = CACHES.iter().any(|ending| name.ends_with(ending.as_bytes()))
                    || (is_folder && full.join("CACHEDIR.TAG").exists());
                Some(if is_cache { Gap::Cache } else { Gap::Ignored })
            }
            true if is_spent => Some(Gap::Quota),
            true => rustix::fs::access(&full, rustix::fs::Access::READ_OK | rustix::fs::Access::EXEC_OK)
                .err()
                .map(|_| Gap::Unreadable),
            false => None,
        };
        self.note(name, metadata, gap);
        if metadata.is_dir() && gap.is_none() {
            self.folder(name, depth + 1);
        }
    }

    /// What is known stays covered although it is now ignored, so that no change to it passes for its end.
    pub fn unseen(&mut self, is_due: impl Fn(&[u8]) -> bool) {
        let unseen = self.mirror.entries.iter().filter(|(_, entry)| entry.scan != self.mirror.scans);
        let due: Vec<_> = unseen.map(|(name, _)| name).filter(|name| is_due(name)).cloned().collect();
        due.iter().for_each(|name| self.named(name, false));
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
    pub fn named(&mut self, name: &[u8], is_wanted: bool) {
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
        let (mode, stat, full) =
            (metadata.mode() & 0o7777, Stat::of(metadata), self.shadow.project.join(path(name)));
        let version = match gap {
            Some(gap) => Version::Skipped(gap),
            None if metadata.is_dir() => {
                self.mirror.watch_folder(&full, name);
                Version::Folder { mode }
            }
            None => self.keep(name, metadata, mode).unwrap_or_else(Version::Skipped),
        };
        let old = self.mirror.entries.get(name).copied();
        let held = match old.filter(|old| (old.stat, old.version) == (stat, version)) {
            _ if gap != Some(Gap::Ignored) || !metadata.is_dir() => 0,
            Some(same) => same.held,
            None => fs::read_dir(&full).map_or(0, |names| names.count() as u32),
        };
        self.mirror.entries.insert(name.into(), Entry { version, stat, held, scan: self.mirror.scans });
        let is_other =
            old.is_none_or(|old| old.stat.identity != stat.identity && old.stat != Stat::default());
        let differs = |old: Entry| match (version, metadata.is_dir()) {
            // To be ignored from now on changes nothing in a folder.
            (Version::Skipped(Gap::Cache), true) if !is_other => false,
            (Version::Skipped(Gap::Ignored), true) if !is_other || old.version == version => held < old.held,
            (Version::Skipped(_), is_folder) => {
                old.version != version || is_other || (!is_folder && old.stat != stat)
            }
            _ => old.version != version,
        };
        if old.is_none_or(differs) {
            // A move from another mount makes a new file, which keeps only the time of its last write.
            let (born, written) = (stat.identity.1, metadata.modified().map_or(0, nanoseconds));
            let age = if born == 0 {
                written
            } else if self.mirror.reaches_out {
                born.min(written)
            } else {
                born
            };
            let is_old = age < self.mirror.scanned - TICK;
            self.found.push((name.into(), old, (is_other && version.blob().is_some()).then_some(is_old)));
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
    pub fn finish(self) -> Vec<Change> {
        let olds = || self.found.iter().filter_map(|(name, old, _)| Some((name.as_slice(), (*old)?)));
        let is_gap = |old: &Entry| matches!(old.version, Version::Skipped(_));
        let left: HashMap<_, _> = olds().map(|(_, old)| (old.stat.identity, is_gap(&old))).collect();
        let gaps: HashSet<_> = olds().filter(|(_, old)| is_gap(old)).map(|(name, _)| name).collect();
        let change = |(name, old, other): &(Name, Option<Entry>, Option<bool>)| {
            let new = self.mirror.entries.get(name);
            let source = other.and_then(|_| left.get(&new?.stat.identity));
            // Only of a log is it taken on trust that what has grown still holds what it held.
            let has_lost = |old: Entry| {
                new.is_none_or(|new| {
                    new.held < old.held
                        || new.stat.size < old.stat.size
                        || (new.stat != old.stat && !name.ends_with(b".log"))
                        || old.version == Version::Skipped(Gap::Git)
                })
            };
            let mark = match source {
                _ if source.map_or(*other == Some(true), |from_gap| *from_gap) => Mark::Foreign,
                Some(_) => Mark::Moved,
                None if old.filter(is_gap).is_some_and(has_lost) => Mark::Loss,
                None => Mark::Plain,
            };
            let hid_it = |folder: &[u8]| {
                gaps.contains(folder)
                    || (mark == Mark::Foreign && matches!(self.mirror.version(folder), Version::Skipped(_)))
            };
            let unknown =
                if above(name).any(hid_it) { Version::Skipped(Gap::Unseen) } else { Version::Absent };
            let (before, after) = (old.map_or(unknown, |old| old.version), self.mirror.version(name));
            Change { name: name.clone(), before, after, mark }
        };
        self.found.iter().map(change).collect()
    }
}
