//! File plumbing. Logs hold source code and conversations, so only their owner may read them.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use hames_kernel::new_session_id;
use hames_kernel::parts::StoreError;

pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).read(true).write(true);
    options
}

/// Writes a file so that a reader, or another writer, sees all of one version.
pub fn replace(path: &Path, bytes: &[u8], durable: bool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let staged = folder.join(format!(".{}", new_session_id()));
    let written = private().create_new(true).open(&staged).and_then(|mut file| {
        file.write_all(bytes)?;
        if durable {
            file.sync_data()?;
        }
        fs::rename(&staged, path)
    });
    if written.is_err() {
        let _ = fs::remove_file(&staged);
    }
    written
}

/// Makes a folder's names durable.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Turns an I/O error into one that names the file and a remedy.
pub fn failure(doing: &'static str, path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| {
        use io::ErrorKind::*;
        let remedy = match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => "; free some space, then go on with --continue",
            PermissionDenied | ReadOnlyFilesystem | NotADirectory => {
                "; set HAMES_HOME to a folder that you can write to"
            }
            _ => "",
        };
        StoreError::Failed(format!("cannot {doing} {}: {error}{remedy}", path.display()))
    }
}
