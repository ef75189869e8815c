//! One project's shadow store: a bare git repository of blobs, which borrows those that the project's own has.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::{Deserialize, Serialize};

/// A blob's name, as git computes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Oid(pub [u8; 20]);

pub struct Objects {
    pub folder: PathBuf,
    /// Where `git` is looked for.
    pub path: String,
}

fn header(bytes: &[u8]) -> String {
    format!("blob {}\0", bytes.len())
}

fn name(bytes: &[u8]) -> Oid {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY);
    [header(bytes).as_bytes(), bytes].into_iter().for_each(|piece| hash.update(piece));
    Oid(hash.finish().as_ref().try_into().unwrap_or_default())
}

impl Objects {
    pub fn create(&self) -> io::Result<()> {
        for name in ["objects/info", "refs", "sessions", "tmp"] {
            DirBuilder::new().recursive(true).mode(0o700).create(self.folder.join(name))?;
        }
        if self.folder.join("HEAD").exists() {
            Ok(())
        } else {
            fs::write(self.folder.join("HEAD"), "ref: refs/heads/main\n")
        }
    }

    /// Held shared by all who use the store, and alone by whoever clears it out.
    pub fn lock_file(&self) -> io::Result<File> {
        File::options().create(true).append(true).open(self.folder.join("lock"))
    }

    fn place(&self, oid: Oid) -> PathBuf {
        let name = hex::encode(oid.0);
        self.folder.join("objects").join(&name[..2]).join(&name[2..])
    }

    /// If it outlives its process, that was killed.
    pub fn temporary(&self) -> io::Result<tempfile::NamedTempFile> {
        tempfile::NamedTempFile::new_in(self.folder.join("tmp"))
    }

    /// Writes a file so that a reader sees all of it or none.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut staged = self.temporary()?;
        staged.write_all(bytes)?;
        Ok(staged.persist(path).map(drop)?)
    }

    /// Also returns how many bytes that added to the store.
    pub fn put(&self, bytes: &[u8]) -> io::Result<(Oid, u64)> {
        let oid = name(bytes);
        let place = self.place(oid);
        if place.metadata().is_ok_and(|stored| stored.len() > 0) {
            return Ok((oid, 0));
        }
        let mut packed = ZlibEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(header(bytes).as_bytes()).and_then(|()| packed.write_all(bytes))?;
        let packed = packed.finish()?;
        place.parent().map_or(Ok(()), fs::create_dir_all)?;
        self.replace(&place, &packed).map(|()| (oid, packed.len() as u64))
    }

    /// `None` unless the bytes are surely those that the file had. A borrowed blob may have passed a filter, or be gone.
    pub fn get(&self, oid: Oid, size: u64) -> Option<Vec<u8>> {
        let own = || {
            let mut bytes = Vec::new();
            ZlibDecoder::new(File::open(self.place(oid)).ok()?).read_to_end(&mut bytes).ok()?;
            Some(bytes.split_off(bytes.iter().position(|byte| *byte == 0)? + 1))
        };
        own()
            .or_else(|| self.git(&self.folder, None, &["cat-file", "blob", &hex::encode(oid.0)]))
            .filter(|bytes| bytes.len() as u64 == size && name(bytes) == oid)
    }

    /// Runs git on the shadow store, whose configuration is empty, so nothing that the project says can run.
    #[expect(clippy::disallowed_methods, reason = "the store is out of the sandbox's reach")]
    pub fn git(&self, work_tree: &Path, index: Option<&Path>, arguments: &[&str]) -> Option<Vec<u8>> {
        let mut git = Command::new("git");
        git.env_clear()
            .env("PATH", &self.path)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_DIR", &self.folder)
            .env("GIT_WORK_TREE", work_tree);
        git.envs(index.map(|index| ("GIT_INDEX_FILE", index)))
            .args(arguments)
            .current_dir(work_tree)
            .stdin(Stdio::null());
        git.output().ok().filter(|output| output.status.success()).map(|output| output.stdout)
    }

    /// Removes what killed runs left, and says whether there was any.
    pub fn sweep(&self) -> bool {
        let left = fs::read_dir(self.folder.join("tmp")).into_iter().flatten().flatten();
        left.filter(|left| fs::remove_file(left.path()).is_ok()).count() > 0
    }

    /// Removes all other blobs, and returns the size of those that stay.
    pub fn keep_only(&self, wanted: &HashSet<Oid>) -> u64 {
        let (wanted, mut size) = (wanted.iter().map(|oid| self.place(*oid)).collect::<HashSet<_>>(), 0);
        for folder in fs::read_dir(self.folder.join("objects"))
            .into_iter()
            .flatten()
            .flatten()
            .filter(|folder| folder.file_name().len() == 2)
        {
            for blob in fs::read_dir(folder.path()).into_iter().flatten().flatten() {
                match wanted.contains(&blob.path()) {
                    true => size += blob.metadata().map_or(0, |stored| stored.len()),
                    false => drop(fs::remove_file(blob.path())),
                }
            }
        }
        size
    }
}
