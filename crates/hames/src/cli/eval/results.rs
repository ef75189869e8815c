//! The file of finished trials, one JSON line each. It is only appended to, so a run can go on from it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use hames_protocol::{SessionId, Usage};
use serde::{Deserialize, Serialize};

use crate::cli::Failure;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
    /// The trial says nothing of the agent.
    #[default]
    Error,
}

/// Users keep these, so a new field needs a default.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub task: String,
    pub model: String,
    pub profile: String,
    pub repeat: u32,
    pub verdict: Verdict,
    /// Why it has not passed.
    pub reason: Option<String>,
    /// Why the agent did not finish, such as a cap.
    pub stopped: Option<String>,
    pub check_output: String,
    pub session: Option<SessionId>,
    pub steps: u64,
    pub usage: Usage,
    pub cost_usd: Option<f64>,
    pub seconds: f64,
    /// When it ended, in milliseconds since 1970.
    pub time: i64,
    /// Of hames.
    pub version: String,
    /// What an error means for the run.
    #[serde(skip)]
    pub exit_code: u8,
}

pub struct Results {
    pub path: PathBuf,
    file: File,
}

impl Results {
    /// Also returns the trials that it holds.
    pub fn open(path: &Path) -> Result<(Self, Vec<Record>), Failure> {
        let wrong = |why: String| Failure::usage(format!("--results {}: {why}", path.display()));
        let unusable = |error: io::Error| wrong(format!("{error}; name another file"));
        let mut file =
            File::options().read(true).append(true).create(true).mode(0o600).open(path).map_err(unusable)?;
        if !file.metadata().map_err(unusable)?.is_file() {
            return Err(wrong("this is no regular file; name another".into()));
        }
        file.try_lock()
            .map_err(|_| wrong("another run is writing to it; wait, or name another file".into()))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(unusable)?;

        let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let is_torn = bytes[whole..].starts_with(br#"{"id":""#)
            && serde_json::from_slice::<Record>(&bytes[whole..]).is_err_and(|error| error.is_eof());
        let kept = if is_torn { &bytes[..whole] } else { &bytes[..] };
        let text = encoding_rs::UTF_8.decode_with_bom_removal(kept).0;
        let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
        let read = |(line, number): (&str, usize)| {
            serde_json::from_str(line).map_err(|_| {
                wrong(format!("line {number} is no trial of `hames eval`; remove it, or name a new file"))
            })
        };
        let records = lines.map(read).collect::<Result<_, _>>()?;
        if is_torn {
            file.set_len(whole as u64).map_err(unusable)?;
        } else if whole < bytes.len() {
            file.write_all(b"\n").map_err(unusable)?;
        }
        Ok((Self { path: path.into(), file }, records))
    }

    pub fn append(&mut self, record: &Record) -> Result<(), Failure> {
        let line = serde_json::to_string(record).map_err(Failure::failed)? + "\n";
        self.file
            .write_all(line.as_bytes())
            .and_then(|()| self.file.sync_data())
            .map_err(|error| Failure::failed(format!("cannot write to {}: {error}", self.path.display())))
    }
}
