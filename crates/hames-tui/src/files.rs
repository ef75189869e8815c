//! The files that the interface reads and writes. Those that it keeps are the user's alone.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use hames_protocol::Hash;

/// As base64, it still fits in one message.
const LARGEST: u64 = 20 << 20;
/// The history is read from this far before its end.
const HISTORY_BYTES: u64 = 512 << 10;

pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = fs::metadata(path).and_then(|file| match file.is_file() && file.len() <= LARGEST {
        true => fs::read(path),
        false => Err(io::Error::other(format!("it is not a file of up to {} MB", LARGEST >> 20))),
    });
    bytes.map_err(|error| format!("Cannot read {}: {error}", path.display()))
}

pub fn create(path: &Path, text: &str) -> Result<(), String> {
    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| format!("Cannot write {}: {error}", path.display()))
}

/// What was sent from one folder, and what was not sent yet.
pub struct Kept {
    history: PathBuf,
    draft: PathBuf,
    /// What the draft's file holds, as far as this process knows.
    saved: String,
}

impl Kept {
    pub fn new(data: &Path, folder: &Path) -> Self {
        let name = data.join(&Hash::of(folder.as_os_str().as_encoded_bytes()).to_string()[..16]);
        let draft = name.with_extension("draft");
        Self {
            history: name.with_extension("history"),
            saved: fs::read_to_string(&draft).unwrap_or_default(),
            draft,
        }
    }

    pub fn draft(&self) -> &str {
        &self.saved
    }

    pub fn save_draft(&mut self, text: &str) -> Result<(), String> {
        if self.saved == text {
            return Ok(());
        }
        self.saved = text.into();
        let next = self.draft.with_extension(std::process::id().to_string());
        let saved = match text {
            "" => fs::remove_file(&self.draft).or(Ok(())),
            _ => append(&next, text)
                .and_then(|()| fs::rename(&next, &self.draft))
                .inspect_err(|_| drop(fs::remove_file(&next))),
        };
        saved.map_err(|error| format!("Cannot keep the draft in {}: {error}", self.draft.display()))
    }

    pub fn history(&self) -> Vec<String> {
        let mut bytes = Vec::new();
        let _none_yet = File::open(&self.history).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(HISTORY_BYTES)))?;
            file.read_to_end(&mut bytes)
        });
        bytes.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice).collect()
    }

    /// A huge message would push all others out, and its session's log has it.
    pub fn remember(&self, text: &str) {
        if (text.len() as u64) < HISTORY_BYTES / 8 {
            let _only_a_convenience = append(&self.history, &format!("{}\n", serde_json::Value::from(text)));
        }
    }
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)?.write_all(text.as_bytes())
}
