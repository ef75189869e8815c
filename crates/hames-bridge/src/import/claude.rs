//! Claude Code's set-up is read in place, but for its memory.

use std::path::{Path, PathBuf};

use super::{Reader, Thing, files, stem};

/// Where Claude Code keeps what belongs to a working folder.
pub fn kept_for(folder: &Path, own: &Path) -> PathBuf {
    own.join("projects").join(folder.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
}

pub fn survey(reader: &mut Reader, folder: &Path) {
    if reader.is_projects {
        return;
    }
    reader.in_place(folder.parent().unwrap_or(folder), &[".claude.json"]);
    let from = reader.found.len();
    for path in files(&kept_for(reader.project, folder).join("memory"), "md") {
        reader.convert(&path, |text| {
            let is_link =
                |line: &str| line.contains(".md)") || line.starts_with('#') || line.trim().is_empty();
            let is_index = path.ends_with("MEMORY.md") && text.lines().all(is_link);
            Ok(Vec::from_iter((!is_index).then(|| Thing::Memory(stem(&path), text.into()))))
        });
    }
    reader.found[from..].iter_mut().for_each(|found| found.is_projects = true);
}
