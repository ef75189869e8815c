//! In a large repository, takes what is unchanged from git's index instead of reading it.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use super::Shadow;
use super::mirror::{Entry, Mirror, TICK, now};
use super::objects::Oid;
use super::version::{Stat, Version, path};
use crate::sandbox::git_folders;

/// About 5,000 files. Below this, copies are cheap, and they outlive even `rm -rf .git`.
const LARGE_INDEX_BYTES: u64 = 400_000;

pub fn from_index(shadow: &Shadow) -> Option<Mirror> {
    let (folders, objects, began) = (git_folders(&shadow.project), &shadow.objects, now());
    let index = Some(folders.first()?.join("index"))
        .filter(|index| index.metadata().is_ok_and(|index| index.len() > LARGE_INDEX_BYTES))?;
    fs::write(
        objects.folder.join("objects/info/alternates"),
        folders.last()?.join("objects").as_os_str().as_bytes(),
    )
    .ok()?;
    // Neither of these writes to the index.
    let git = |arguments: &[&str]| objects.git(&shadow.project, Some(&index), arguments);
    let (listed, differing) = std::thread::scope(|scope| {
        let differing = scope.spawn(|| git(&["diff-files", "--name-only", "--ignore-submodules", "-z"]));
        git(&["ls-files", "--stage", "-v", "-z"]).zip(differing.join().ok()?)
    })?;
    let differing: HashSet<_> = differing.split(|byte| *byte == 0).collect();
    let entry = |line: &[u8]| {
        let (fields, name) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
        // Only `H` is an entry that git compares with its file.
        let ["H", "100644" | "100755", oid, "0"] =
            str::from_utf8(fields).ok()?.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let name = Some(&name[1..]).filter(|name| {
            !differing.contains(name)
                && path(name).is_relative()
                && !path(name).iter().any(|part| part == "..")
        })?;
        let (full, oid) = (shadow.project.join(path(name)), Oid(hex::decode(oid).ok()?.try_into().ok()?));
        let file = full.symlink_metadata().ok().filter(|file| {
            file.is_file() && Stat::of(file).changed < began - TICK && !(shadow.is_secret)(&full)
        })?;
        Some((
            name.into(),
            Entry {
                version: Version::File { oid, size: file.len(), mode: file.mode() & 0o7777 },
                stat: Stat::of(&file),
                held: 0,
                scan: 0,
            },
        ))
    };
    let mut mirror = Mirror::default();
    (mirror.entries, mirror.scanned) = (listed.split(|byte| *byte == 0).filter_map(entry).collect(), began);
    Some(mirror)
}
