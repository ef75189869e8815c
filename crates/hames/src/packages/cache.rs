//! The copies of packages: `plugins/cache/NAME/HASH/files` in the data folder.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hames_protocol::Hash;

use super::contents::{self, Contents};
use super::{Lock, Manifest, Package, Standing};
use crate::Host;

const MAX_BYTES: u64 = 200 << 20;
const MAX_FILES: usize = 20_000;
/// A session may still run on a copy that no lock names any more.
const GRACE: Duration = Duration::from_secs(7 * 86_400);
/// What belongs to the author's machine, and not to the package.
const LEFT_OUT: &[&str] =
    &[".git", ".venv", ".env", ".DS_Store", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"];

pub struct Cache(pub(super) PathBuf);

/// Hashes a folder's names, contents and permission to run, and copies it to `target` if there is one.
fn scan(source: &Path, target: Option<&Path>) -> io::Result<Hash> {
    let (mut pending, mut listing, mut room, mut count) = (vec![PathBuf::new()], Vec::new(), MAX_BYTES, 0);
    let too_large =
        || io::Error::other(format!("a plugin may have {MAX_FILES} files and {} MB", MAX_BYTES >> 20));
    while let Some(folder) = pending.pop() {
        target.map(|target| fs::create_dir(target.join(&folder))).transpose()?;
        for entry in fs::read_dir(source.join(&folder))? {
            let entry = entry?;
            let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            let copy = target.map(|target| target.join(&path));
            count += 1;
            if count > MAX_FILES {
                return Err(too_large());
            } else if LEFT_OUT.iter().any(|name| entry.file_name() == *name) {
            } else if kind.is_dir() {
                pending.push(path);
            } else if kind.is_symlink() {
                let real = fs::canonicalize(entry.path()).ok();
                let Some(inside) = real.as_deref().and_then(|real| real.strip_prefix(source).ok()) else {
                    return Err(io::Error::other(format!(
                        "the link {} leads to nothing within it; put a copy there",
                        path.display()
                    )));
                };
                let relative = Path::new(&"../".repeat(folder.iter().count())).join(".").join(inside);
                copy.map(|copy| symlink(&relative, copy)).transpose()?;
                listing.push(("link", Hash::of(inside.as_os_str().as_encoded_bytes()), path));
            } else if kind.is_file() {
                let (file, mut bytes) = (File::open(entry.path())?, Vec::new());
                let runs = file.metadata()?.permissions().mode() & 0o100 != 0;
                room = room
                    .checked_sub(file.take(room + 1).read_to_end(&mut bytes)? as u64)
                    .ok_or_else(too_large)?;
                let create = |copy| {
                    OpenOptions::new()
                        .write(true)
                        .create_new(true)
                        .mode(if runs { 0o555 } else { 0o444 })
                        .open(copy)
                };
                copy.map(|copy| create(copy)?.write_all(&bytes)).transpose()?;
                listing.push((if runs { "program" } else { "file" }, Hash::of(&bytes), path));
            }
        }
    }
    listing.sort_by(|a, b| a.2.as_os_str().cmp(b.2.as_os_str()));
    let line = |(kind, hash, path): &(&str, Hash, PathBuf)| {
        [format!("{kind} {hash} ").as_bytes(), path.as_os_str().as_encoded_bytes(), b"\0"].concat()
    };
    Ok(Hash::of(listing.iter().flat_map(line).collect::<Vec<_>>()))
}

impl Cache {
    pub fn new(host: &Host) -> Self {
        Self(fs::canonicalize(&host.data_folder).unwrap_or(host.data_folder.clone()).join("plugins"))
    }

    fn entry(&self, name: &str, hash: Hash) -> PathBuf {
        self.0.join("cache").join(name).join(&hash.to_string()[..32])
    }

    /// Waits until no other process holds it.
    pub fn hold(&self) -> Result<File, String> {
        let folder =
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0).and_then(|()| File::open(&self.0));
        folder
            .and_then(|folder| folder.lock().map(|()| folder))
            .map_err(|error| format!("cannot lock {}: {error}", self.0.display()))
    }

    /// A folder to work in, which is removed when it is dropped.
    pub fn scratch(&self) -> Result<tempfile::TempDir, String> {
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)
            .and_then(|()| tempfile::tempdir_in(fs::canonicalize(&self.0)?));
        made.map_err(|error| format!("cannot write in {}: {error}", self.0.display()))
    }

    /// The package in `source` as it is now. `otherwise` is its name if no manifest gives one.
    pub fn take(&self, source: &Path, shown: &Path, otherwise: &str) -> Result<Package, String> {
        let failed = |error: io::Error| format!("cannot use the plugin in {}: {error}", shown.display());
        let source =
            fs::canonicalize(source).and_then(|real| fs::read_dir(&real).map(|_| real)).map_err(failed)?;
        contents::check_layout(&source, shown)?;
        let (name, mut hash) =
            (Manifest::read(&source, shown, otherwise)?.0.name, scan(&source, None).map_err(failed)?);
        if File::open(self.entry(&name, hash))
            .and_then(|entry| entry.set_modified(SystemTime::now()))
            .is_err()
        {
            let staged = self.scratch()?;
            // Hashed again, as the source may have changed meanwhile.
            hash = scan(&source, Some(&staged.path().join("files"))).map_err(failed)?;
            let entry = self.entry(&name, hash);
            let moved = fs::create_dir_all(self.0.join("cache").join(&name))
                .and_then(|()| fs::rename(&staged, &entry));
            moved.or_else(|error| if entry.is_dir() { Ok(()) } else { Err(failed(error)) })?;
            self.prune();
        }
        self.open(&name, hash, shown)?.ok_or_else(|| failed(io::ErrorKind::NotFound.into()))
    }

    pub fn open(&self, name: &str, hash: Hash, shown: &Path) -> Result<Option<Package>, String> {
        let Ok(entry) = fs::canonicalize(self.entry(name, hash)) else { return Ok(None) };
        let (root, data) =
            (entry.join("files"), entry.ancestors().nth(3).unwrap_or(&self.0).join("data").join(name));
        let (manifest, rows) = Manifest::read(&root, shown, name)?;
        if manifest.name != name {
            return Err(format!("{} changed while it was read; try again", shown.display()));
        }
        let (contents, shown, standing) =
            (Contents::read(&root, shown, &data)?, shown.into(), Standing::Installed);
        fs::create_dir_all(&data).map_err(|error| format!("cannot make {}: {error}", data.display()))?;
        let (description, plugin) = Default::default();
        Ok(Some(Package {
            manifest,
            hash,
            entry,
            shown,
            data,
            rows,
            contents,
            standing,
            description,
            plugin,
        }))
    }

    /// Keeps just those copies for `lock` that it names. One that no lock names loses its trust.
    pub fn keep_for(&self, lock: &Lock) {
        let mark = format!("pinned-{}", Hash::of(lock.path.as_os_str().as_encoded_bytes()));
        let named =
            lock.plugins.iter().flat_map(|(name, pin)| pin.hashes().map(|hash| self.entry(name, hash)));
        let named: Vec<_> = named.collect();
        for entry in self.entries() {
            if named.contains(&entry) {
                let _it_can_be_fetched_again = fs::write(entry.join(&mark), "");
            } else if fs::remove_file(entry.join(&mark)).is_ok() && !is_pinned(&entry) {
                let _it_may_never_have_had_any = fs::remove_file(entry.join(super::TRUSTED));
            }
        }
        self.prune();
    }

    fn entries(&self) -> impl Iterator<Item = PathBuf> {
        children(self.0.join("cache")).flat_map(children)
    }

    fn prune(&self) {
        let is_old = |entry: &PathBuf| {
            entry
                .metadata()
                .and_then(|entry| entry.modified())
                .is_ok_and(|used| used.elapsed().is_ok_and(|idle| idle > GRACE))
        };
        for entry in self.entries().filter(|entry| is_old(entry) && !is_pinned(entry)) {
            // Moved first, so that nobody finds half a package.
            let _otherwise_next_time = self.scratch().map(|bin| fs::rename(&entry, bin.path().join("old")));
        }
    }
}

fn children(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_pinned(entry: &Path) -> bool {
    children(entry.into())
        .any(|mark| mark.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pinned-")))
}
