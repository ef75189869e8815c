//! The folder of one trial, and the scripts that run in it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hames::Runtime;
use hames::parts::{Command, Env, EnvError, Isolation};
use hames_kernel::{Clip, shorten};
use hames_protocol::methods::{Setting, Setup};
use serde_json::{Value, json};

use super::tasks::Task;
use crate::cli::output::progress;
use crate::cli::sandbox::refuse_hosts;
use crate::cli::{Failure, host};

const KEPT_OUTPUT_BYTES: usize = 4_000;
/// Linux allows a variable 128 KB.
const MAX_ANSWER_BYTES: usize = 100_000;
pub const NO_SANDBOX: &str = "trials need this machine's sandbox, and the configuration turns it off or works elsewhere. \
    Pass --mode auto, or --mode full in a container or machine that you can throw away";

/// What all trials of a run share.
pub struct Bench {
    pub runtime: Runtime,
    pub setup: Setup,
    /// In the data folder, which the sandbox hides, so that no trial sees another.
    pub folder: PathBuf,
    /// `--mode full` was given. A configuration alone does not take the sandbox away.
    pub is_open: bool,
}

pub fn set(setup: &mut Setup, key: &str, value: Value) {
    setup.settings.push(Setting { key: key.into(), value, source: "hames eval".into() });
}

impl Bench {
    pub fn new(mut setup: Setup, is_open: bool) -> Result<Self, Failure> {
        let folder = host::host(&setup)?.data_folder.join("evals");
        let folder = fs::create_dir_all(&folder).and_then(|()| folder.canonicalize()).map_err(|error| {
            Failure::failed(format!("cannot write in {}: {error}; set HAMES_HOME", folder.display()))
        })?;
        setup.entry = "eval".into();
        // Otherwise one model could be credited with another's work.
        if setup.settings.iter().all(|setting| setting.key != "fallback") {
            set(&mut setup, "fallback", json!([]));
        }
        Ok(Self { runtime: host::runtime(&setup)?, setup, folder, is_open })
    }

    /// Keeps a file from the agents and the checks.
    pub fn hide(&mut self, file: &Path) {
        let rules = file.canonicalize().into_iter().map(|real| format!("read({})", real.display()));
        set(&mut self.setup, "permissions.deny", rules.collect());
    }
}

/// It is removed when dropped, with its caches and checkpoints.
pub struct Scratch {
    pub folder: PathBuf,
    state_folder: PathBuf,
    /// Configured before the agent starts, so that nothing which it writes has a say.
    checks: Arc<dyn Env>,
}

/// How a script ended.
pub struct Ran {
    /// None if it was out of time.
    pub code: Option<i32>,
    pub output: String,
}

/// Why a task is not solved.
pub struct Rejection {
    pub reason: String,
    pub output: String,
}

impl Scratch {
    pub fn new(bench: &Bench, task: &Task) -> Result<Self, Failure> {
        let failed = |error| Failure::failed(format!("cannot write in {}: {error}", bench.folder.display()));
        let made = tempfile::Builder::new().prefix("trial-").tempdir_in(&bench.folder).map_err(failed)?;
        // A repository around it, such as a home folder's, would otherwise be the project, and so writable.
        if hames_env::git_root(made.path()).is_some() {
            fs::create_dir(made.path().join(".git")).map_err(failed)?;
        }
        let mut setup = Setup { folder: made.path().into(), profile: None, ..bench.setup.clone() };
        set(&mut setup, "mode", if bench.is_open { "full" } else { "auto" }.into());
        let checks = bench.runtime.sandbox(&setup)?.env;
        if checks.isolation() != if bench.is_open { Isolation::None } else { Isolation::Sandbox } {
            return Err(Failure::usage(NO_SANDBOX));
        }
        task.write_files(made.path()).map_err(failed)?;
        Ok(Self { state_folder: bench.runtime.state_folder(made.path()), folder: made.keep(), checks })
    }

    /// Runs `script` until its first command that fails, and then ends all that it has started.
    pub async fn run(&self, script: &str, answer: &str, seconds: u64) -> Result<Ran, Failure> {
        let env = &*self.checks;
        let answer = shorten(&answer.replace('\0', ""), MAX_ANSWER_BYTES);
        let answer = shlex::try_quote(&answer).map_err(Failure::failed)?;
        let command = Command::new(
            format!("export ANSWER={answer}; set -eo pipefail\n{script}"),
            self.folder.clone(),
            KEPT_OUTPUT_BYTES,
        );
        let mut output = Clip::new(KEPT_OUTPUT_BYTES);
        let running = async {
            let job = env.spawn(command).await?;
            loop {
                let poll = env.poll(job, Duration::from_millis(200)).await?;
                output.append(&poll.output);
                if let Some(exit) = poll.exit {
                    return Ok::<_, EnvError>(Some(exit.code));
                }
            }
        };
        let code = tokio::select! {
            code = running => code,
            () = tokio::time::sleep(Duration::from_secs(seconds)) => Ok(None),
            () = refuse_hosts(env) => Ok(None),
        };
        self.close().await;
        let code = code.map_err(|error| Failure::failed(format!("the check could not be run: {error}")))?;
        let (head, omitted, tail) = output.parts();
        let gap = if omitted > 0 { &b"\n[...]\n"[..] } else { b"" };
        Ok(Ran { code, output: String::from_utf8_lossy(&[head, gap, tail].concat()).into() })
    }

    pub async fn close(&self) {
        self.checks.close().await;
    }

    pub async fn judge(&self, task: &Task, answer: &str) -> Result<Option<Rejection>, Failure> {
        let changed = |when: &str| {
            let path = task.changed_file(&self.folder)?.display();
            Some(format!("{path} was changed{when}, and is not in `may_edit`"))
        };
        if let Some(reason) = changed("") {
            return Ok(Some(Rejection { reason, output: String::new() }));
        }
        let Ran { code, output } = self.run(&task.check, answer, task.check_seconds).await?;
        let reason = match code {
            // The check runs the agent's code, which may have rewritten a test just then.
            Some(0) => changed(" during the check"),
            Some(141) => Some("the check exited with 141, as a pipe was closed early; `grep -q` and `head` do that, so give them a file".into()),
            Some(code) => Some(format!("the check exited with {code}")),
            None => Some(format!("the check did not end within {} s", task.check_seconds)),
        };
        Ok(reason.map(|reason| Rejection { reason, output }))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        for folder in [&self.folder, &self.state_folder].into_iter().filter(|folder| folder.exists()) {
            let remove = || fs::remove_dir_all(folder);
            if let Err(error) = remove().or_else(|_| unlock(folder).and_then(|()| remove())) {
                progress(&format!("hames: cannot remove {}: {error}", folder.display()));
            }
        }
    }
}

/// Some tools, such as Go, make their folders read-only.
fn unlock(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(0o700))?;
    fs::read_dir(path)?.try_for_each(|entry| unlock(&entry?.path()))
}
