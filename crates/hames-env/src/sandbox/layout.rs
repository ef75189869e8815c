//! Which files a helper may see and change. The entry nearest to a path decides.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    Hidden,
    Read,
    Write,
    /// This other folder stands here, writable.
    Private(PathBuf),
    /// This other folder stands here, read-only.
    Alias(PathBuf),
}

/// A mount is lost when its file is replaced from outside, and inode numbers are soon used again.
pub type Identity = (u64, u64, Option<SystemTime>, Option<(i64, i64)>);

/// Real paths. What no entry covers can be read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout(pub BTreeMap<PathBuf, Access>);

impl Access {
    pub fn is_writable(&self) -> bool {
        matches!(self, Self::Write | Self::Private(_))
    }
}

impl Layout {
    pub fn access(&self, path: &Path) -> &Access {
        path.ancestors().find_map(|place| self.0.get(place)).unwrap_or(&Access::Read)
    }

    /// Gives `access` to a path, if it exists. Reading never takes writing away.
    pub fn widen(&mut self, path: &Path, access: Access) {
        if let Ok(real) = fs::canonicalize(path)
            && (access != Access::Read || matches!(self.access(&real), Access::Hidden | Access::Private(_)))
        {
            self.0.insert(real, access);
        }
    }

    /// Leaves no more than `access` at a path, if it exists. If `wholly`, nothing in it keeps more either.
    pub fn narrow(&mut self, path: &Path, access: Access, wholly: bool) {
        // Most do not exist, which one system call shows.
        let Some(real) = path.exists().then(|| fs::canonicalize(path).ok()).flatten() else { return };
        let is_wider =
            |other: &Access| *other == Access::Write || (access == Access::Hidden && *other == Access::Read);
        for (_, inner) in
            self.0.iter_mut().filter(|(inner, other)| wholly && inner.starts_with(&real) && is_wider(other))
        {
            *inner = access.clone();
        }
        if is_wider(self.access(&real)) {
            self.0.insert(real, access);
        }
    }

    /// Gives each folder above a guarded path an entry. As a mount it cannot be renamed, and so carry the path off.
    pub fn pin_folders(&mut self) {
        let guarded = self
            .0
            .iter()
            .filter(|(_, access)| **access != Access::Write)
            .flat_map(|(path, _)| path.ancestors().skip(1));
        let loose: Vec<_> =
            guarded.filter(|folder| *self.access(folder) == Access::Write).map(PathBuf::from).collect();
        self.0.extend(loose.into_iter().map(|folder| (folder, Access::Write)));
    }

    pub fn identities(&self) -> Vec<Option<Identity>> {
        let identity = |(path, access): (&PathBuf, &Access)| {
            let now = path.metadata().ok()?;
            let changed =
                (!now.is_dir() && *access != Access::Write).then(|| (now.ctime(), now.ctime_nsec()));
            Some((now.dev(), now.ino(), now.created().ok(), changed))
        };
        self.0.iter().map(identity).collect()
    }

    pub fn writable(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(_, access)| access.is_writable()).map(|(path, _)| path.as_path())
    }

    /// The guarded paths that lie in a writable folder. Only mounts can guard those.
    pub fn guarded_in_writable(&self) -> impl Iterator<Item = (&Path, &Access)> {
        let is_inside = |path: &Path| self.writable().any(|folder| path.starts_with(folder));
        self.0
            .iter()
            .filter(move |(path, access)| !access.is_writable() && is_inside(path))
            .map(|(path, access)| (path.as_path(), access))
    }

    /// Everything but what is hidden, for a backend that can only allow: the siblings along each hidden path.
    pub fn readable(&self) -> Vec<PathBuf> {
        let mut layout = self.clone();
        // Root could read any hidden file from a disk's device.
        layout.0.insert("/dev".into(), Access::Hidden);
        let hidden: Vec<_> =
            layout.0.iter().filter(|(_, access)| **access == Access::Hidden).map(|(path, _)| path).collect();
        let shown =
            layout.0.iter().filter(|(_, access)| **access == Access::Read).map(|(path, _)| path.clone());
        let (mut pending, mut readable) = (Vec::from_iter(shown.chain(["/".into()])), Vec::new());
        while let Some(path) = pending.pop() {
            if !hidden.iter().any(|hidden| hidden.starts_with(&path)) {
                readable.push(path);
            } else if !hidden.contains(&&path) {
                let children = fs::read_dir(&path).into_iter().flatten().flatten();
                pending.extend(
                    children
                        .filter(|child| child.file_type().is_ok_and(|kind| !kind.is_symlink()))
                        .map(|child| child.path()),
                );
            }
        }
        readable
    }
}
