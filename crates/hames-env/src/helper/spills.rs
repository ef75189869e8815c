//! Files for output that is too long to send. They are private, capped, and gone when hames exits.

use std::collections::VecDeque;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hames_kernel::parts::Spill;
use parking_lot::Mutex;
use tempfile::TempDir;

const MAX_EACH: u64 = 16 << 20;
const MAX_TOTAL: u64 = 64 << 20;
const MAX_FILES: usize = 100;

#[derive(Default)]
pub struct Spills(Mutex<Files>);

#[derive(Default)]
struct Files {
    folder: Option<TempDir>,
    /// Oldest first.
    open: VecDeque<(Spill, File)>,
    made: u64,
}

impl Spills {
    pub fn create(&self, bytes: &[u8]) -> io::Result<Spill> {
        let path = {
            let mut files = self.0.lock();
            files.made += 1;
            let name = format!("output-{}.txt", files.made);
            let path = match &mut files.folder {
                Some(folder) if folder.path().exists() => folder.path().join(name),
                folder => folder
                    .insert(
                        tempfile::Builder::new()
                            .prefix("hames-")
                            .permissions(Permissions::from_mode(0o700))
                            .tempdir()?,
                    )
                    .path()
                    .join(name),
            };
            files
                .open
                .push_back((Spill { path: path.clone(), bytes: 0, capped: false }, File::create(&path)?));
            path
        };
        self.append(&path, bytes).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// Adds what still fits. `None` if the file has made way for newer ones.
    pub fn append(&self, path: &Path, bytes: &[u8]) -> Option<Spill> {
        let open = &mut self.0.lock().open;
        let (spill, file) = open.iter_mut().rfind(|(spill, _)| spill.path == path)?;
        if spill.capped {
            return Some(spill.clone());
        }
        let fitting = &bytes[..bytes.len().min((MAX_EACH - spill.bytes) as usize)];
        spill.capped = file.write_all(fitting).is_err() || fitting.len() < bytes.len();
        spill.bytes += fitting.len() as u64;
        let spill = spill.clone();
        while open.len() > MAX_FILES || open.iter().map(|(spill, _)| spill.bytes).sum::<u64>() > MAX_TOTAL {
            let _ = std::fs::remove_file(open.pop_front()?.0.path);
        }
        Some(spill)
    }

    pub fn remove_all(&self) {
        *self.0.lock() = Files::default();
    }
}
