//! Carries out the plan of an undo or a redo.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::journal::{self, Record, Undo};
use super::restore::shown;
use super::version::{Change, Mark, Version, path};
use super::{Plan, Shadow};

impl Shadow {
    fn put_in_place(&self, step: &Change) -> io::Result<()> {
        let full = self.project.join(path(&step.name));
        let folder = full.parent().unwrap_or(&self.project);
        let real = folder.ancestors().find(|place| place.symlink_metadata().is_ok()).unwrap_or(folder);
        if fs::canonicalize(real)? != real {
            return Err(io::Error::other("a folder above it has become a link"));
        }
        fs::create_dir_all(folder)?;
        let bytes = || {
            step.after
                .blob()
                .and_then(|(oid, size)| self.objects.get(oid, size))
                .ok_or_else(|| io::Error::other("its copy is lost"))
        };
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
        if plan.steps.is_empty() && !plan.left.is_empty() {
            return Ok(Vec::new());
        }
        // First, so that after a crash halfway it can be redone, or run again.
        if !plan.is_redo {
            // What is put back may be the only copy of what is removed, so a redo treats it as moved.
            let has_moves = plan.steps.iter().any(|step| step.mark == Mark::Moved);
            let mark = |step: &Change| {
                if has_moves && step.after.blob().is_some() { Mark::Moved } else { Mark::Plain }
            };
            let steps = plan.steps.iter().map(|step| Change { mark: mark(step), ..step.clone() }).collect();
            let left = plan.steps.iter().map(|step| &step.name).chain(&plan.left).cloned().collect();
            journal::append(&plan.journal, &Record::Undone(Undo { turns: plan.turns.clone(), steps, left }))?;
        }
        let (mut failed, mut left) = (Vec::new(), plan.left.clone());
        let mut attempt = |step: &Change, done: io::Result<()>| {
            if let Err(error) = done {
                failed.push(format!("{}: {error}", shown(&step.name)));
                left.insert(step.name.clone());
            }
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
        journal::append(
            &plan.journal,
            &if plan.is_redo { Record::Redone(left) } else { Record::Left(left) },
        )?;
        Ok(failed)
    }
}
