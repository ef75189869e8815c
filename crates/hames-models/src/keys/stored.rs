//! The keys that `hames login` keeps: one file for each provider, which only its owner may read.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::replace_file;

/// The folder of keys.
pub struct KeyFiles(PathBuf);

impl KeyFiles {
    /// The keys under this data folder.
    pub fn new(data_folder: &Path) -> Self {
        Self(data_folder.join("keys"))
    }

    /// The file that holds a provider's key.
    pub fn path(&self, provider: &str) -> PathBuf {
        self.0.join(format!("{}.key", provider.replace('/', "_")))
    }

    /// A provider's key, if one is kept.
    pub fn get(&self, provider: &str) -> Result<Option<String>, String> {
        let path = self.path(provider);
        match fs::read(&path) {
            Ok(bytes) => {
                Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned()).filter(|key| !key.is_empty()))
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    }

    /// Each provider that has a key, and that key.
    pub fn all(&self) -> Vec<(String, String)> {
        let named = |entry: fs::DirEntry| {
            let provider = entry.file_name().to_str()?.strip_suffix(".key")?.to_owned();
            self.get(&provider).ok()?.map(|key| (provider, key))
        };
        fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(named).collect()
    }

    /// Keeps a provider's key in place of any earlier one.
    pub fn set(&self, provider: &str, key: &str) -> io::Result<()> {
        replace_file(&self.path(provider), key.as_bytes())
    }
}
