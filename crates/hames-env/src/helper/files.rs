//! Resolving and reading.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use hames_kernel::parts::{Entry, EnvError, MAX_FILE_BYTES, Resolved};

const MAX_LINKS: u32 = 40;
const MAX_NAMES: usize = 200_000;

pub fn failure(doing: &'static str, path: &Path) -> impl Fn(io::Error) -> EnvError {
    move |error| EnvError::Failed(format!("Cannot {doing} {}: {error}.", path.display()))
}

pub fn resolve(path: &Path) -> Result<Resolved, EnvError> {
    let mut real = PathBuf::new();
    follow(&mut real, path, &mut 0).map_err(failure("resolve", path))?;
    let hard_linked = fs::metadata(&real).is_ok_and(|metadata| metadata.is_file() && metadata.nlink() > 1);
    // On a file system that ignores case, this also gives two spellings one name.
    Ok(Resolved::new(fs::canonicalize(&real).unwrap_or(real)).hard_linked(hard_linked))
}

/// Unlike `canonicalize`, this also follows a link whose target does not exist yet, as a write would.
fn follow(real: &mut PathBuf, path: &Path, links: &mut u32) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            _ => real.push(component),
        }
        if let Ok(target) = fs::read_link(&real) {
            *links += 1;
            if *links > MAX_LINKS {
                return Err(io::Error::other("its symbolic links form a loop"));
            }
            real.pop();
            follow(real, &target, links)?;
        }
    }
    Ok(())
}

pub fn read(path: &Path) -> Result<Entry, EnvError> {
    entry(path).map_err(failure("read", path))
}

fn entry(path: &Path) -> io::Result<Entry> {
    let metadata = match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Entry::Missing);
        }
        other => other?,
    };
    if metadata.is_dir() {
        let name = |entry: fs::DirEntry| {
            entry.file_name().to_string_lossy().into_owned() + if entry.path().is_dir() { "/" } else { "" }
        };
        let mut names: Vec<_> = fs::read_dir(path)?.flatten().take(MAX_NAMES).map(name).collect();
        names.sort();
        return Ok(Entry::Folder(names));
    }
    if !metadata.is_file() {
        return Err(io::Error::other("it is a device, pipe or socket, not a file"));
    }
    if metadata.len() > MAX_FILE_BYTES {
        let (size, limit) = (metadata.len() >> 20, MAX_FILE_BYTES >> 20);
        return Err(io::Error::other(format!(
            "it has {size} MB and the limit is {limit} MB; use grep, or head and sed in the shell"
        )));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    fs::File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(Entry::File(bytes))
}
