//! Reads the files that are named on the command line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::cli::Failure;

const MAX_FILE_BYTES: u64 = 64 << 20;

pub fn read(flag: &str, path: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 <= MAX_FILE_BYTES => Ok(bytes),
        Ok(_) => Err(Failure::usage(format!(
            "{flag}: {} is larger than {} MB",
            path.display(),
            MAX_FILE_BYTES >> 20
        ))),
        Err(error) => Err(Failure::usage(format!("{flag}: cannot read {}: {error}", path.display()))),
    }
}

/// With plain line ends, since a script with carriage returns does not run.
pub fn read_text(flag: &str, path: &Path) -> Result<String, Failure> {
    match encoding_rs::UTF_8.decode(&read(flag, path)?) {
        (text, _, false) => Ok(text.replace("\r\n", "\n")),
        _ => Err(Failure::usage(format!("{flag}: {} is not UTF-8; save the file as UTF-8", path.display()))),
    }
}

/// Names the line of `text` that holds the byte `at`.
pub fn wrong_at(path: &Path, text: &str, at: usize, why: &str) -> Failure {
    Failure::usage(format!("{}:{}: {why}", path.display(), text[..at].matches('\n').count() + 1))
}

/// `shape` says what the file should hold.
pub fn from_toml<T: DeserializeOwned>(path: &Path, text: &str, shape: &str) -> Result<T, Failure> {
    toml::from_str(text).map_err(|error| {
        let why = format!("{}. {shape}", error.message().trim_end());
        wrong_at(path, text, error.span().map_or(0, |span| span.start), &why)
    })
}
