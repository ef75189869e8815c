//! Which version of each file the model knows, so that it never overwrites one that it has not seen.
//!
//! Versions are content hashes, kept in the log: a `touch` changes nothing, and a resume forgets nothing.

use std::path::{Path, PathBuf};

use hames_kernel::CallContext;
use hames_kernel::parts::Entry;
use hames_protocol::Hash;

const PREFIX: &str = "seen:";

fn key(path: &Path) -> String {
    format!("{PREFIX}{}", path.display())
}

pub fn version(call: &CallContext, path: &Path) -> Option<Hash> {
    Hash::parse(call.value(&key(path))?.as_str()?)
}

pub fn record(call: &CallContext, path: &Path, bytes: &[u8]) {
    call.set_value(&key(path), Hash::of(bytes).to_string().into());
}

/// After the agent's own change: it knows the new version only if it knew the old.
pub fn carry_over(call: &CallContext, path: &Path, old: Option<Hash>, new: &[u8]) {
    if old.is_none() || version(call, path) == old {
        record(call, path, new);
    }
}

/// The files that `command` names and that are still as the model saw them. If they differ after
/// it has run, that is the agent's own doing.
pub async fn named_in(call: &CallContext, command: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in call.values_under(PREFIX).into_keys().map(PathBuf::from) {
        if path.file_name().is_some_and(|name| command.contains(&*name.to_string_lossy()))
            && let Ok(Entry::File(bytes)) = call.read(&path).await
            && version(call, &path) == Some(Hash::of(bytes))
        {
            files.push(path);
        }
    }
    files
}

pub async fn refresh(call: &CallContext, files: Vec<PathBuf>) {
    for path in files {
        if let Ok(Entry::File(bytes)) = call.read(&path).await
            && version(call, &path) != Some(Hash::of(&bytes))
        {
            record(call, &path, &bytes);
        }
    }
}
