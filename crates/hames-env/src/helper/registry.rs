//! Fills a private cargo registry from the user's. It stands at the same path in the sandbox, since
//! with any other path cargo would rebuild every dependency.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

/// Crates are linked, as they never change. The index is copied, as cargo rewrites it.
pub fn mirror(real: &Path, private: &Path) {
    for entry in
        ignore::WalkBuilder::new(real).standard_filters(false).filter_entry(is_wanted).build().flatten()
    {
        let Ok(inside) = entry.path().strip_prefix(real) else { continue };
        let (copy, is_index) = (private.join(inside), inside.starts_with("index"));
        // Whatever fails here, cargo downloads.
        let _ = match entry.file_type().is_some_and(|kind| kind.is_dir()) {
            _ if !is_index && entry.depth() == 3 => symlink(entry.path(), copy),
            true => fs::create_dir(copy),
            false if modified(&copy) < modified(entry.path()) => fs::copy(entry.path(), copy).map(drop),
            false => Ok(()),
        };
    }
}

fn is_wanted(entry: &ignore::DirEntry) -> bool {
    let top = entry.path().ancestors().nth(entry.depth().saturating_sub(1));
    entry.file_name() != ".git" && (entry.depth() <= 3 || top.is_some_and(|top| top.ends_with("index")))
}

fn modified(path: &Path) -> Option<std::time::SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}
