//! Changes to the notes. Each is a git commit that names its source.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hames_kernel::parts::{Launcher, Program};
use hames_protocol::methods::MemoryCommit;
use tokio::io::AsyncReadExt;

use super::library::MAX_NOTE_BYTES;
use super::{Library, holds_secret};

/// Nothing of the user's own set-up applies: no hooks, no signing, and no work that goes on afterwards.
const GIT: &str = "GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 git -c user.name=hames -c user.email=hames@localhost \
                   -c core.hooksPath=/dev/null -c gc.auto=0 -c maintenance.auto=false";
/// No git command on a few small files takes this long, so a lock of this age is a killed one's.
const STALE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Git {
    launcher: Arc<dyn Launcher>,
    path: String,
}

/// One note's new state.
pub struct Change {
    /// Its level and name.
    pub id: String,
    /// All of its file; `None` removes it.
    pub text: Option<String>,
}

impl Change {
    /// Fails if its text is unfit to keep.
    pub fn check(&self) -> Result<(), String> {
        match (&self.id, &self.text) {
            (id, Some(text)) if text.len() > MAX_NOTE_BYTES => {
                Err(format!("{id} has more than {} KB; split it", MAX_NOTE_BYTES >> 10))
            }
            (id, Some(text)) if holds_secret(text) => {
                Err(format!("{id} seems to hold a key or a password; say where that is kept instead"))
            }
            _ => Ok(()),
        }
    }
}

/// Makes a private folder, and waits until nobody else holds it.
pub(super) async fn hold(folder: &Path) -> Result<File, String> {
    let unusable = |error| format!("cannot use {}: {error}", folder.display());
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let handle = made.and_then(|()| File::open(folder)).map_err(unusable)?;
    loop {
        match handle.try_lock() {
            Ok(()) => return Ok(handle),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
    }
}

impl Library {
    /// Lets it be changed, with the git that is on `path`.
    pub fn writable(self, launcher: Result<Arc<dyn Launcher>, String>, path: String) -> Self {
        Self { git: launcher.map(|launcher| Git { launcher, path }), ..self }
    }

    async fn git(&self, arguments: &[&str]) -> Result<String, String> {
        let Git { launcher, path } = self.git.clone()?;
        let path = format!("PATH={path}");
        let command = ["/usr/bin/env", "-i", &path]
            .into_iter()
            .chain(GIT.split_whitespace())
            .chain(arguments.iter().copied());
        let program = Program {
            command: command.map(String::from).collect(),
            folder: self.root.clone(),
            input: Some(Vec::new()),
            ..Program::default()
        };
        let (mut process, mut output) =
            (launcher.launch(program).await.map_err(|error| error.to_string())?, Vec::new());
        process.output.read_to_end(&mut output).await.map_err(|error| error.to_string())?;
        let ended = process.ended.await;
        match ended.code {
            Some(0) => Ok(String::from_utf8_lossy(&output).trim().into()),
            Some(127) => {
                Err("memory keeps its history with git, which is not on the PATH; install it".into())
            }
            _ => Err(format!(
                "git {} failed in {}: {}",
                arguments[0],
                self.root.display(),
                ended.errors.trim()
            )),
        }
    }

    /// Takes the repository, and commits what was changed by hand, so that no source is blamed for it.
    async fn open(&self) -> Result<File, String> {
        let (held, lock) = (hold(&self.root).await?, self.root.join(".git/index.lock"));
        if lock
            .metadata()
            .and_then(|lock| lock.modified())
            .is_ok_and(|since| since.elapsed().is_ok_and(|age| age > STALE))
        {
            let _otherwise_git_says_so = fs::remove_file(lock);
        }
        if !self.root.join(".git/HEAD").exists() {
            self.git(&["init", "--quiet", "--template="]).await?;
        }
        self.save("Keep what was changed in the files", "the files").await?;
        Ok(held)
    }

    /// Fails if it cannot be changed, so that no request is spent in vain.
    pub async fn prepare(&self) -> Result<(), String> {
        self.open().await.map(drop)
    }

    async fn save(&self, subject: &str, source: &str) -> Result<bool, String> {
        if self.git(&["status", "--porcelain"]).await?.is_empty() {
            return Ok(false);
        }
        self.git(&["add", "--all"]).await?;
        self.git(&["commit", "--quiet", "--message", &format!("{subject}\n\nSource: {source}")])
            .await
            .map(|_| true)
    }

    /// Makes the changes as one commit. If one of them is unfit, none is made.
    pub async fn commit(&self, changes: &[Change], subject: &str, source: &str) -> Result<(), String> {
        let (notes, mut files) = (self.read().0, Vec::new());
        for change @ Change { id, text } in changes {
            change.check()?;
            let known = notes.iter().find(|note| note.id == *id).map(|note| Ok(note.path.clone()));
            files.push((known.unwrap_or_else(|| self.path(id))?, text));
        }
        let _held = self.open().await?;
        for (path, text) in files {
            // Sessions read without the lock, so they must never see half a file.
            let staged = self.root.join(".git/staged-note");
            let written = match text {
                Some(text) => fs::create_dir_all(path.parent().unwrap_or(&self.root))
                    .and_then(|()| fs::write(&staged, text))
                    .and_then(|()| fs::rename(&staged, &path)),
                None => fs::remove_file(&path),
            };
            written.map_err(|error| format!("cannot change {}: {error}", path.display()))?;
        }
        self.save(subject, source).await.map(drop)
    }

    /// The commits that touched its levels, the latest first.
    pub async fn log(&self) -> Result<Vec<MemoryCommit>, String> {
        if !self.root.exists() {
            return Ok(Vec::new());
        }
        let _held = self.open().await?;
        let format = "--format=%h%x1f%at%x1f%s%x1f%(trailers:key=Source,valueonly,separator=%x2c)";
        let mut arguments = vec!["log", format, "--ignore-missing", "HEAD", "--"];
        arguments.extend(self.levels.iter().map(|(_, folder)| folder.as_str()));
        let commit = |line: &str| {
            let [commit, seconds, subject, source]: [String; 4] =
                std::array::from_fn(|at| line.split('\x1f').nth(at).unwrap_or_default().into());
            MemoryCommit {
                commit,
                time: seconds.parse::<u64>().unwrap_or(0).saturating_mul(1_000),
                subject,
                source,
            }
        };
        Ok(self.git(&arguments).await?.lines().map(commit).collect())
    }

    /// Takes back one of those, by default the latest, and returns it.
    pub async fn revert(&self, hash: Option<&str>) -> Result<MemoryCommit, String> {
        let hash = hash.map(|hash| hash.trim().to_lowercase());
        let is_it = |entry: &MemoryCommit| {
            hash.as_ref().is_none_or(|hash| {
                hash.len() >= 4 && (entry.commit.starts_with(hash) || hash.starts_with(&entry.commit))
            })
        };
        let entry = self
            .log()
            .await?
            .into_iter()
            .find(is_it)
            .ok_or("there is no such change; `hames memory log` has them all")?;
        let _held = self.open().await?;
        if let Err(error) = self.git(&["revert", "--no-commit", &entry.commit]).await {
            self.git(&["reset", "--quiet", "--hard"]).await?;
            return Err(match error.contains("could not revert") {
                true => format!(
                    "a later change builds on {}; revert that first, or use `hames memory edit`",
                    entry.commit
                ),
                false => error,
            });
        }
        if !self.save(&format!("Revert {}: {}", entry.commit, entry.subject), "hames memory revert").await? {
            self.git(&["revert", "--quit"]).await?;
            return Err(format!("{} is reverted already", entry.commit));
        }
        Ok(entry)
    }
}
