//! The one writer of a log file.
//!
//! It holds an `flock` on the session's `lock` file, which the system frees when the process dies.
//! That file also holds the epoch, so a writer whose lock did not hold is still refused.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hames_kernel::parts::{Epoch, StoreError};
use hames_protocol::{Event, SessionId};

use crate::files::{self, failure};
use crate::reader;

pub const LOG: &str = "log.jsonl";
const EPOCH_DIGITS: usize = 20;

pub struct Writer {
    pub epoch: Epoch,
    session: SessionId,
    path: PathBuf,
    lock: File,
    log: File,
    length: u64,
    /// A failed append could not be rolled back, so the next must try that first.
    dirty: bool,
    named_durably: bool,
}

/// Locks the session in `folder`.
pub fn lock(folder: &Path, session: &SessionId) -> Result<File, StoreError> {
    let path = folder.join("lock");
    let file = files::private().create(true).open(&path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => StoreError::NotFound(session.to_string()),
        _ => failure("open", &path)(error),
    })?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::Locked(session.clone())),
        Err(TryLockError::Error(error)) => Err(failure("lock", &path)(error)),
    }
}

fn epoch_in(lock: &File) -> Epoch {
    let mut digits = [0; EPOCH_DIGITS];
    let read = lock.read_exact_at(&mut digits, 0);
    read.ok().and_then(|()| str::from_utf8(&digits).ok()?.parse().ok()).unwrap_or(0)
}

impl Writer {
    pub fn open(folder: &Path, session: &SessionId) -> Result<Self, StoreError> {
        let (lock, path) = (lock(folder, session)?, folder.join(LOG));
        let epoch = epoch_in(&lock) + 1;
        let opened = lock.write_all_at(format!("{epoch:0EPOCH_DIGITS$}").as_bytes(), 0).and_then(|()| {
            let log = files::private().create(true).open(&path)?;
            Ok((log.metadata()?.len(), log))
        });
        let (length, log) = opened.map_err(failure("open the session log", &path))?;
        Ok(Self {
            epoch,
            session: session.clone(),
            path,
            lock,
            log,
            length,
            dirty: false,
            named_durably: false,
        })
    }

    /// Makes the file end with a whole record, and says what that took.
    pub fn mend(&mut self) -> Result<Option<String>, StoreError> {
        let path = self.path.clone();
        self.mend_tail().map_err(failure("mend the session log", &path))
    }

    fn mend_tail(&mut self) -> io::Result<Option<String>> {
        if self.length == 0 {
            return Ok(Some(format!("the log of session {} is empty, so it starts afresh", self.session)));
        }
        let (offset, tail) = reader::find_backwards(&self.log, |offset, line| Some((offset, line.to_vec())))?
            .unwrap_or_default();
        if tail.is_empty() {
            return Ok(None);
        }
        if reader::parse(&tail).is_ok() {
            self.log.write_all_at(b"\n", self.length)?;
            self.length += 1;
            return Ok(None);
        }
        let aside = self.path.with_file_name(format!("torn-{}", self.epoch));
        files::replace(&aside, &tail, true)?;
        self.log.set_len(offset)?;
        self.length = offset;
        Ok(Some(format!(
            "the log's last record was cut short; every whole record is kept, and the fragment is in {}",
            aside.display()
        )))
    }

    pub fn append(&mut self, epoch: Epoch, lines: &[u8], durable: bool) -> Result<(), StoreError> {
        let path = self.path.clone();
        let failed = failure("write the session log", &path);
        if epoch != self.epoch || epoch != epoch_in(&self.lock) {
            return Err(StoreError::Stale(self.session.clone()));
        }
        if self.dirty {
            self.log.set_len(self.length).map_err(&failed)?;
            self.dirty = false;
        }
        // By path, so that a log which was removed or replaced is noticed before a call runs unlogged.
        if fs::metadata(&path).map_err(&failed)?.len() != self.length {
            return Err(StoreError::Stale(self.session.clone()));
        }
        match self
            .log
            .write_all_at(lines, self.length)
            .and_then(|()| if durable { self.sync() } else { Ok(()) })
        {
            Ok(()) => self.length += lines.len() as u64,
            Err(error) => {
                self.dirty = self.log.set_len(self.length).is_err();
                return Err(failed(error));
            }
        }
        Ok(())
    }

    /// On macOS the standard library does this with `F_FULLFSYNC`, which also flushes the drive's cache.
    fn sync(&mut self) -> io::Result<()> {
        self.log.sync_data()?;
        if !self.named_durably {
            self.path.ancestors().skip(1).take(2).try_for_each(files::sync_folder)?;
            self.named_durably = true;
        }
        Ok(())
    }
}

/// Events as the log's lines.
pub fn lines(events: &[Event]) -> Result<Vec<u8>, StoreError> {
    let mut lines = Vec::new();
    for event in events {
        serde_json::to_writer(&mut lines, event).map_err(|error| StoreError::Failed(error.to_string()))?;
        lines.push(b'\n');
    }
    Ok(lines)
}
