//! Blobs, stored once by hash.
//!
//! Each session holds hard links into a shared pool. The link count is then the reference count,
//! and a session's folder is complete by itself.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hames_protocol::Hash;

use crate::files;

pub fn put(pool: &Path, own: &Path, bytes: &[u8]) -> io::Result<Hash> {
    let hash = Hash::of(bytes);
    let (pooled, path) = (pool.join(hash.to_string()), own.join(hash.to_string()));
    if path.exists() {
        return Ok(hash);
    }
    files::create_folder(own)?;
    if fs::hard_link(&pooled, &path).is_err() {
        files::replace(&path, bytes, true)?;
        // Sharing only saves space, and some file systems have no hard links.
        let _ = files::create_folder(pool).and_then(|()| fs::hard_link(&path, &pooled));
    }
    files::sync_folder(own)?;
    Ok(hash)
}

/// Drops a session's links, and the pool's where no other session has one.
pub fn release(pool: &Path, own: &Path) -> io::Result<()> {
    for entry in fs::read_dir(own).into_iter().flatten() {
        let entry = entry?;
        fs::remove_file(entry.path())?;
        let pooled = pool.join(entry.file_name());
        if fs::metadata(&pooled).is_ok_and(|metadata| metadata.nlink() == 1) {
            fs::remove_file(pooled)?;
        }
    }
    Ok(())
}
