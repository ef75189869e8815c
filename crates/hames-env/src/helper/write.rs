//! Changes several files, all of them or none.
//!
//! New content is first written in full beside its target, so that a full disk is met before any
//! file changes. Renames then put it in place.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use hames_kernel::parts::{Change, Entry, EnvError};
use hames_protocol::Hash;
use parking_lot::Mutex;
use tempfile::{Builder, TempPath};

use super::files::{self, failure};

/// Makes checking a file's content and changing it one step, as far as hames is concerned.
pub static LOCK: Mutex<()> = Mutex::new(());

enum Step<'a> {
    Rename(TempPath),
    /// For a file that a rename would cut off from its other names or its owner.
    Overwrite(&'a [u8]),
    /// The file is moved here, and removed with it once all has gone well.
    Remove(TempPath),
}

struct Staged<'a> {
    path: &'a Path,
    old: Option<Vec<u8>>,
    step: Step<'a>,
}

pub fn all_or_none(changes: &[Change]) -> Result<(), EnvError> {
    let _lock = LOCK.lock();
    let mut new_folders = Vec::new();
    let outcome = changes
        .iter()
        .map(|change| stage(change, &mut new_folders))
        .collect::<Result<Vec<_>, _>>()
        .and_then(|staged| commit(&staged));
    if outcome.is_err() {
        new_folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
    }
    outcome
}

fn stage<'a>(change: &'a Change, new_folders: &mut Vec<PathBuf>) -> Result<Staged<'a>, EnvError> {
    let path = &change.path;
    let old = match files::read(path)? {
        Entry::File(bytes) => Some(bytes),
        Entry::Missing => None,
        Entry::Folder(_) => return Err(EnvError::Failed(format!("{} is a folder.", path.display()))),
    };
    if old.as_ref().map(Hash::of) != change.expected {
        return Err(EnvError::Changed(path.clone()));
    }
    let unchanged =
        |error| EnvError::Failed(format!("{} No file was changed.", failure("write", path)(error)));
    Ok(Staged { path, old, step: prepare(change, new_folders).map_err(unchanged)? })
}

fn prepare<'a>(change: &'a Change, new_folders: &mut Vec<PathBuf>) -> io::Result<Step<'a>> {
    let folder = change.path.parent().unwrap_or(&change.path);
    // Made as any new file is, so that the umask applies.
    let beside =
        || Builder::new().prefix(".hames-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
    let Some(content) = &change.content else { return Ok(Step::Remove(beside()?.into_temp_path())) };
    let existing = fs::metadata(&change.path).ok();
    if let Some(metadata) = &existing {
        if metadata.permissions().readonly() {
            return Err(io::Error::other("it is read-only"));
        }
        // A rename would succeed where the user may not write.
        rustix::fs::access(&change.path, rustix::fs::Access::WRITE_OK)?;
        if metadata.nlink() > 1 {
            return Ok(Step::Overwrite(content));
        }
    }
    for missing in
        folder.ancestors().take_while(|folder| !folder.exists()).collect::<Vec<_>>().into_iter().rev()
    {
        fs::create_dir(missing)?;
        new_folders.push(missing.into());
    }
    let model = existing.clone().or_else(|| fs::metadata(change.like.as_ref()?).ok());
    let file = beside().and_then(|file| {
        model.map_or(Ok(()), |model| imitate(file.as_file(), &model, existing.is_some())).map(|()| file)
    });
    let mut file = match file {
        Err(error) if existing.is_some() && error.kind() == io::ErrorKind::PermissionDenied => {
            return Ok(Step::Overwrite(content));
        }
        other => other?,
    };
    file.as_file_mut().write_all(content)?;
    file.as_file().sync_data()?;
    Ok(Step::Rename(file.into_temp_path()))
}

fn imitate(file: &File, model: &Metadata, owner_too: bool) -> io::Result<()> {
    let own = file.metadata()?;
    if owner_too && (own.uid(), own.gid()) != (model.uid(), model.gid()) {
        fchown(file, Some(model.uid()), Some(model.gid()))?;
    }
    file.set_permissions(model.permissions())
}

fn commit(staged: &[Staged]) -> Result<(), EnvError> {
    for (done, Staged { path, step, .. }) in staged.iter().enumerate() {
        let applied = match step {
            Step::Rename(new) => fs::rename(new, path),
            Step::Overwrite(content) => overwrite(path, content),
            Step::Remove(aside) => fs::rename(path, aside),
        };
        if let Err(error) = applied {
            let touched = &staged[..done + usize::from(matches!(step, Step::Overwrite(_)))];
            let stuck: Vec<_> = touched
                .iter()
                .filter(|staged| undo(staged).is_err())
                .map(|staged| staged.path.display().to_string())
                .collect();
            let state = if stuck.is_empty() {
                "No file was changed.".into()
            } else {
                format!("Check these, which could not be restored: {}.", stuck.join(", "))
            };
            return Err(EnvError::Failed(format!("{} {state}", failure("write", path)(error))));
        }
    }
    Ok(())
}

fn undo(Staged { path, old, step }: &Staged) -> io::Result<()> {
    match (step, old) {
        (Step::Remove(aside), _) => fs::rename(aside, path),
        (_, Some(old)) if fs::read(path).is_ok_and(|now| now == *old) => Ok(()),
        (_, Some(old)) => overwrite(path, old),
        (_, None) => fs::remove_file(path),
    }
}

/// Grows the file first and truncates it last, so that running out of space destroys nothing.
fn overwrite(path: &Path, content: &[u8]) -> io::Result<()> {
    let file = OpenOptions::new().write(true).open(path)?;
    let length = file.metadata()?.len();
    let (within, beyond) = content.split_at(content.len().min(length as usize));
    if let Err(error) = file.write_all_at(beyond, length) {
        return file.set_len(length).and(Err(error));
    }
    file.write_all_at(within, 0)?;
    file.set_len(content.len() as u64)?;
    file.sync_data()
}
