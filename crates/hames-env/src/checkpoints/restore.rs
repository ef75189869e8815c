//! Takes changes back, around whatever has happened to their files since.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::Shadow;
use super::journal::Author;
use super::mirror::Mirror;
use super::version::{Change, Gap, Mark, Name, Version, path};

const ONLY_COPY: &str = "it stays, as it may be the only copy of something that is not restored";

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
    /// The paths that stay as they are, and that a second try takes up again.
    pub(super) left: BTreeSet<Name>,
    /// Put files back even over later changes.
    pub(super) force: bool,
    pub(super) journal: PathBuf,
    pub(super) is_redo: bool,
    pub(super) _lock: File,
}

enum Obstacle {
    Conflict,
    Gap(&'static str),
    /// No second try can do better.
    NeverKept(Gap),
}

pub fn shown(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

impl Shadow {
    /// What is at a path now, with its content kept, so that whatever replaces it can be undone.
    pub(super) fn current(&self, name: &Name) -> Version {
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

    fn if_at_hand(&self, version: Version) -> Result<Version, Obstacle> {
        match version {
            Version::Skipped(gap) => Err(Obstacle::NeverKept(gap)),
            _ => version.blob().map_or(Ok(version), |_| self.bytes(version).map(|_| version)),
        }
    }

    /// What `now` becomes without `change`.
    fn without(
        &self,
        now: Version,
        Change { before, after, .. }: &Change,
        is_redo: bool,
    ) -> Result<Version, Obstacle> {
        match (*before, *after, now) {
            (Version::Skipped(gap), ..) => Err(Obstacle::NeverKept(gap)),
            _ if now == *before => Ok(now),
            // The user has cleared the way.
            (.., Version::Absent) if is_redo || matches!(after, Version::Skipped(_)) => {
                self.if_at_hand(*before)
            }
            (_, Version::Skipped(gap), _) | (.., Version::Skipped(gap)) => Err(Obstacle::Gap(gap.reason())),
            _ if now == *after => self.if_at_hand(*before),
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

    /// What `now` becomes without all of one path's changes.
    fn target(&self, now: Version, changes: &[(Author, &Change)], plan: &Plan) -> Result<Version, Obstacle> {
        let is_foreign =
            changes.iter().any(|(_, change)| change.mark == Mark::Foreign) && now.blob().is_some();
        match changes.iter().rev().try_fold(now, |now, (_, change)| self.without(now, change, plan.is_redo)) {
            Ok(target) if target != now && is_foreign && !plan.force => {
                Err(Obstacle::Gap(Gap::Unseen.reason()))
            }
            // Never over what could not be stored.
            Err(Obstacle::Conflict | Obstacle::Gap(_))
                if plan.force && !matches!(now, Version::Skipped(_)) =>
            {
                self.if_at_hand(changes[0].1.before)
            }
            other => other,
        }
    }

    /// Fills `plan` with the steps that take back `changes`, which are in the order in which they were made.
    /// With `skips_some`, others that went with them stay.
    pub(super) fn reverse<'a>(
        &self,
        changes: impl Iterator<Item = (Author, &'a Change)>,
        skips_some: bool,
        plan: &mut Plan,
    ) {
        let mut by_name: BTreeMap<&Name, Vec<_>> = BTreeMap::new();
        changes.for_each(|(author, change)| by_name.entry(&change.name).or_default().push((author, change)));
        let has = |name: &Name, mark| by_name[name].iter().any(|(_, change)| change.mark == mark);
        let (mut steps, mut is_worth_a_retry) = (BTreeMap::new(), false);
        for (&name, changes) in &by_name {
            let (now, mark) =
                (self.current(name), if has(name, Mark::Moved) { Mark::Moved } else { Mark::Plain });
            let target = self.target(now, changes, plan);
            plan.left.extend(target.is_err().then(|| name.clone()));
            is_worth_a_retry |= matches!(target, Err(Obstacle::Conflict | Obstacle::Gap(_)));
            match target {
                Ok(target) if target == now => {}
                Ok(after) => {
                    drop(steps.insert(path(name), Change { name: name.clone(), before: now, after, mark }))
                }
                Err(Obstacle::Conflict) => plan.conflicts.push(shown(name)),
                Err(Obstacle::Gap(why)) => plan.gaps.push(format!("{}: {why}", shown(name))),
                Err(Obstacle::NeverKept(gap)) => plan.gaps.push(format!("{}: {}", shown(name), gap.reason())),
            }
        }
        let (has_loss, force) = (by_name.keys().any(|name| has(name, Mark::Loss)), plan.force);
        // Dropping one step can block another.
        loop {
            let is_partial = skips_some || !plan.conflicts.is_empty() || !plan.gaps.is_empty();
            // A move's source may be what stays unrestored, and what is lost may have been packed into a new file.
            let is_only_copy = |step: &Change| {
                let is_at_risk =
                    (step.mark == Mark::Moved && is_partial) || (step.after == Version::Absent && has_loss);
                is_at_risk && step.before.blob().is_some() && !force
            };
            let blocked = self.blocked(&steps, is_only_copy);
            if blocked.is_empty() {
                break;
            }
            for step in blocked.into_iter().filter_map(|name| steps.remove(name)) {
                // A folder stays for what is in it, and that is told of by itself, or is the user's.
                if !matches!((step.before, step.after), (Version::Folder { .. }, Version::Absent)) {
                    is_worth_a_retry = true;
                    match is_only_copy(&step) {
                        true => plan.gaps.push(format!("{}: {ONLY_COPY}", shown(&step.name))),
                        false => plan.conflicts.push(shown(&step.name)),
                    }
                }
                plan.left.insert(step.name);
            }
        }
        plan.left.retain(|_| is_worth_a_retry && !force);
        let is_doubtful =
            |step: &&Change| by_name[&step.name].iter().any(|(author, _)| *author == Author::Doubtful);
        plan.doubtful = steps.values().filter(is_doubtful).map(|step| shown(&step.name)).collect();
        plan.steps = steps.into_values().collect();
    }

    /// The steps that would remove an only copy or a folder with something in it, or write through what is not a folder.
    fn blocked<'a>(
        &self,
        steps: &BTreeMap<&'a Path, Change>,
        is_only_copy: impl Fn(&Change) -> bool,
    ) -> BTreeSet<&'a Path> {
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
            is_only_copy(step)
                || (loses_folder && !will_be_empty(name))
                || (step.after != Version::Absent && !name.ancestors().skip(1).all(will_be_folder))
        };
        steps.iter().filter(|(name, step)| is_blocked(name, step)).map(|(name, _)| *name).collect()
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
