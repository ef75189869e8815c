//! Takes changes back, around whatever has happened to their files since.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::Shadow;
use super::journal::{self, Author, Record};
use super::mirror::Mirror;
use super::version::{Change, Name, Version, path};

/// What an undo or a redo would do. Nothing has been changed yet.
pub struct Plan {
    /// The turns that it is about.
    pub turns: Vec<u64>,
    /// Paths that were changed again since in a way that cannot be merged. They stay as they are.
    pub conflicts: Vec<String>,
    /// What cannot be restored, each with the reason.
    pub gaps: Vec<String>,
    /// Paths among the steps that the user may have changed, and not the agent.
    pub doubtful: Vec<String>,
    /// What no checkpoint covers, changed or not.
    pub uncovered: Vec<String>,
    pub(super) steps: Vec<Change>,
    pub(super) journal: PathBuf,
    pub(super) is_redo: bool,
    pub(super) _lock: File,
}

enum Obstacle {
    Conflict,
    Gap(&'static str),
}

pub fn shown(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

impl Shadow {
    /// What is at a path now, with its content kept, so that whatever replaces it can be undone.
    fn current(&self, name: &Name) -> Version {
        let mut mirror = Mirror::default();
        mirror.look_at(self, std::slice::from_ref(name));
        mirror.version(name)
    }

    fn bytes(&self, version: Version) -> Result<Vec<u8>, Obstacle> {
        version
            .blob()
            .and_then(|(oid, size)| self.objects.get(oid, size))
            .ok_or(Obstacle::Gap("its copy is lost, or git keeps it only in a filtered form"))
    }

    /// What `now` becomes without `change`.
    fn without(&self, now: Version, Change { before, after, .. }: &Change) -> Result<Version, Obstacle> {
        match (*before, *after, now) {
            (Version::Skipped(gap), ..) | (_, Version::Skipped(gap), _) | (.., Version::Skipped(gap)) => {
                Err(Obstacle::Gap(gap.reason()))
            }
            _ if now == *before => Ok(now),
            _ if now == *after => before.blob().map_or(Ok(*before), |_| self.bytes(*before).map(|_| *before)),
            (Version::Absent, Version::Folder { .. }, Version::Folder { .. }) => Ok(Version::Absent),
            (Version::Folder { .. }, _, Version::Folder { .. }) => Ok(now),
            (
                Version::File { mode: old, .. },
                Version::File { mode: made, .. },
                Version::File { mode, .. },
            ) => {
                let [base, ours, theirs] = [self.bytes(*after)?, self.bytes(now)?, self.bytes(*before)?];
                let is_text = ![&base, &ours, &theirs].iter().any(|bytes| bytes.contains(&0));
                let merged = match () {
                    () if base == ours => Some(theirs),
                    () if base == theirs => Some(ours),
                    () => is_text.then(|| diffy::merge_bytes(&base, &ours, &theirs).ok()).flatten(),
                };
                let merged = merged.ok_or(Obstacle::Conflict)?;
                let (oid, _) =
                    self.objects.put(&merged).map_err(|_| Obstacle::Gap("the store cannot be written"))?;
                Ok(Version::File {
                    oid,
                    size: merged.len() as u64,
                    mode: if mode == made { old } else { mode },
                })
            }
            _ => Err(Obstacle::Conflict),
        }
    }

    /// Fills `plan` with the steps that take back `changes`, which are in the order in which they were made.
    pub(super) fn reverse<'a>(&self, changes: impl Iterator<Item = (Author, &'a Change)>, plan: &mut Plan) {
        let mut by_name: BTreeMap<&Name, Vec<_>> = BTreeMap::new();
        changes.for_each(|(author, change)| by_name.entry(&change.name).or_default().push((author, change)));
        let mut steps = BTreeMap::new();
        for (name, changes) in &by_name {
            let (now, moved) = (self.current(name), changes.iter().any(|(_, change)| change.moved));
            match changes.iter().rev().try_fold(now, |now, (_, change)| self.without(now, change)) {
                Ok(target) if target == now => {}
                Ok(after) => {
                    drop(steps.insert(path(name), Change { name: name.to_vec(), before: now, after, moved }))
                }
                Err(Obstacle::Conflict) => plan.conflicts.push(shown(name)),
                Err(Obstacle::Gap(why)) => plan.gaps.push(format!("{}: {why}", shown(name))),
            }
        }
        // Dropping one step can block another.
        while let Some(blocked) =
            Some(self.blocked(&steps, !plan.conflicts.is_empty() || !plan.gaps.is_empty()))
                .filter(|blocked| !blocked.is_empty())
        {
            for step in blocked.into_iter().filter_map(|name| steps.remove(name)) {
                let is_only_a_folder =
                    matches!((step.before, step.after), (Version::Folder { .. }, Version::Absent));
                plan.conflicts.extend((!is_only_a_folder).then(|| shown(&step.name)));
            }
        }
        let is_doubtful =
            |step: &&Change| by_name[&step.name].iter().any(|(author, _)| *author == Author::Doubtful);
        plan.doubtful = steps.values().filter(is_doubtful).map(|step| shown(&step.name)).collect();
        plan.steps = steps.into_values().collect();
    }

    /// The steps that would remove a folder with something in it, write through what is not a folder, or
    /// delete a moved file while something stays unrestored, which may be its source.
    fn blocked<'a>(&self, steps: &BTreeMap<&'a Path, Change>, is_partial: bool) -> BTreeSet<&'a Path> {
        let will_be_folder = |folder: &Path| match steps.get(folder) {
            Some(step) => matches!(step.after, Version::Folder { .. } | Version::Absent),
            None => self.project.join(folder).symlink_metadata().map_or(true, |there| there.is_dir()),
        };
        let will_be_empty = |folder: &Path| {
            let goes = |child: io::Result<fs::DirEntry>| {
                child.is_ok_and(|child| {
                    steps
                        .get(&*folder.join(child.file_name()))
                        .is_some_and(|step| step.after == Version::Absent)
                })
            };
            fs::read_dir(self.project.join(folder)).is_ok_and(|mut children| children.all(goes))
        };
        let is_blocked = |name: &Path, step: &Change| {
            let loses_folder = matches!(step.before, Version::Folder { .. })
                && !matches!(step.after, Version::Folder { .. });
            (step.moved && is_partial && step.before.blob().is_some())
                || (loses_folder && !will_be_empty(name))
                || (step.after != Version::Absent && !name.ancestors().skip(1).all(will_be_folder))
        };
        steps.iter().filter(|(name, step)| is_blocked(name, step)).map(|(name, _)| *name).collect()
    }

    fn put_in_place(&self, step: &Change) -> io::Result<()> {
        let full = self.project.join(path(&step.name));
        let folder = full.parent().unwrap_or(&self.project);
        let real = folder.ancestors().find(|place| place.symlink_metadata().is_ok()).unwrap_or(folder);
        if fs::canonicalize(real)? != real {
            return Err(io::Error::other("a folder above it has become a link"));
        }
        fs::create_dir_all(folder)?;
        let bytes = || self.bytes(step.after).map_err(|_| io::Error::other("its copy is lost"));
        match step.after {
            Version::Folder { mode } => fs::create_dir_all(&full)
                .and_then(|()| fs::set_permissions(&full, Permissions::from_mode(mode))),
            Version::Link { .. } => symlink(path(&bytes()?), &full),
            // A rename would cut it off from its other names.
            Version::File { mode, .. }
                if full.symlink_metadata().is_ok_and(|file| file.is_file() && file.nlink() > 1) =>
            {
                fs::write(&full, bytes()?)
                    .and_then(|()| fs::set_permissions(&full, Permissions::from_mode(mode)))
            }
            Version::File { mode, .. } => {
                let mut staged = tempfile::Builder::new().prefix(".hames-").tempfile_in(folder)?;
                staged
                    .write_all(&bytes()?)
                    .and_then(|()| staged.as_file().set_permissions(Permissions::from_mode(mode)))?;
                Ok(staged.persist(&full).map(drop)?)
            }
            Version::Absent | Version::Skipped(_) => Ok(()),
        }
    }

    /// Carries out a plan, and returns what failed. What it replaces stays in the store.
    pub fn apply(&self, plan: &Plan) -> io::Result<Vec<String>> {
        if let Some(step) = plan.steps.iter().find(|step| self.current(&step.name) != step.before) {
            return Err(io::Error::other(format!(
                "{} changed just now, so nothing was changed; try again",
                shown(&step.name)
            )));
        }
        // First, so that a crash halfway can be redone. A redo that is cut short can be run again.
        if !plan.is_redo {
            // What is put back may be the only copy of what is removed, so a redo treats it as moved.
            let has_moves = plan.steps.iter().any(|step| step.moved);
            let steps = plan
                .steps
                .iter()
                .map(|step| Change { moved: has_moves && step.after.blob().is_some(), ..step.clone() });
            journal::append(&plan.journal, &Record::Undone(plan.turns.clone(), steps.collect()))?;
        }
        let mut failed = Vec::new();
        let mut attempt = |step: &Change, done: io::Result<()>| {
            failed.extend(done.err().map(|error| format!("{}: {error}", shown(&step.name))))
        };
        for step in plan.steps.iter().rev() {
            let full = self.project.join(path(&step.name));
            match (step.before, step.after) {
                (Version::Absent, _)
                | (Version::File { .. }, Version::File { .. })
                | (Version::Folder { .. }, Version::Folder { .. }) => {}
                (Version::Folder { .. }, _) => attempt(step, fs::remove_dir(full)),
                _ => attempt(step, fs::remove_file(full)),
            }
        }
        plan.steps
            .iter()
            .filter(|step| step.after != Version::Absent)
            .for_each(|step| attempt(step, self.put_in_place(step)));
        if plan.is_redo {
            journal::append(&plan.journal, &Record::Redone)?;
        }
        Ok(failed)
    }
}

impl Plan {
    /// Each step, such as `remove junk`.
    pub fn steps(&self) -> Vec<String> {
        let line = |step: &Change| {
            let slash = if [step.before, step.after].iter().all(|version| version.blob().is_none()) {
                "/"
            } else {
                ""
            };
            format!(
                "{} {}{slash}",
                if step.after == Version::Absent { "remove" } else { "restore" },
                shown(&step.name)
            )
        };
        self.steps.iter().map(line).collect()
    }
}
