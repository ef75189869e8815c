//! The table of jobs, and which processes belong to each.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hames_kernel::parts::{Command, EnvError, Exit, Poll};
use parking_lot::Mutex;
use rustix::process::{Pid, WaitOptions, test_kill_process_group, wait};
use tokio::time::{sleep, timeout};

use super::job::Job;
use super::spawn::{self, Shell};
use super::spills::Spills;
use crate::processes::{self, Process};

const MAX_JOBS: usize = 64;
/// After a shell's exit, a process such as `tee` gets this long to finish before it counts as a survivor.
const STRAGGLE: Duration = Duration::from_millis(50);
/// A call that is following or killing a job tells of its exit within this time.
const POLLERS_FIRST: Duration = Duration::from_millis(400);
const TYPING_LIMIT: Duration = Duration::from_secs(3);
/// On Linux every orphan becomes the helper's child. Elsewhere it can only be known by its mark.
const ADOPTS_ORPHANS: bool = cfg!(target_os = "linux");

/// A shell that waits for the next command.
struct Spare {
    shell: Shell,
    mark: String,
    folder: PathBuf,
    identity: (u64, u64),
}

impl Spare {
    /// A folder that was removed and made again has the same path, but is another folder.
    fn stands_in(&self, folder: &Path) -> bool {
        self.folder == folder && identity(folder) == Some(self.identity)
    }
}

fn identity(folder: &Path) -> Option<(u64, u64)> {
    folder.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

pub struct Jobs {
    token: String,
    /// Oldest first. A job leaves once its end has been reported.
    table: Mutex<Vec<Arc<Job>>>,
    spare: Mutex<Option<Spare>>,
    started: AtomicU64,
    spills: Arc<Spills>,
}

impl Jobs {
    pub fn new(token: String, spills: Arc<Spills>) -> Self {
        Self {
            token,
            table: Mutex::default(),
            spare: Mutex::default(),
            started: AtomicU64::default(),
            spills,
        }
    }

    pub fn spawn(&self, command: Command) -> Result<u32, EnvError> {
        if !command.folder.is_dir() {
            return Err(EnvError::NoFolder(command.folder));
        }
        if self.table.lock().len() >= MAX_JOBS {
            let running = self.running();
            if running.len() >= MAX_JOBS {
                return Err(EnvError::Failed(format!(
                    "{MAX_JOBS} jobs are running, which is the limit. Kill one first."
                )));
            }
            self.table.lock().retain(|job| running.iter().any(|running| running.id == job.id));
        }
        let (spare, spills) = (
            self.spare.lock().take_if(|spare| !command.terminal && spare.stands_in(&command.folder)),
            self.spills.clone(),
        );
        let running = spare
            .and_then(|Spare { shell, mark, .. }| Some((shell.run(&command.text).ok()?, mark)))
            .map_or_else(
                || {
                    self.new_shell(&command.folder, command.terminal)
                        .and_then(|(shell, mark)| Ok((shell.run(&command.text)?, mark)))
                },
                Ok,
            );
        let job = running.and_then(|(shell, mark)| Job::watch(shell, mark, command, spills));
        let job = job.map_err(|error| {
            EnvError::Failed(match error.kind() {
                ErrorKind::NotFound => {
                    "The command cannot start: bash is not on the PATH. Ask the user to install it.".into()
                }
                _ => format!("The command cannot start: {error}."),
            })
        })?;
        let id = job.id;
        self.table.lock().push(job);
        Ok(id)
    }

    fn new_shell(&self, folder: &Path, terminal: bool) -> io::Result<(Shell, String)> {
        let mark = format!("{}.{}", self.token, self.started.fetch_add(1, Relaxed));
        Ok((spawn::shell(folder, terminal, &mark)?, mark))
    }

    /// Starts the next command's shell while the model is still thinking, as starting bash takes
    /// longer than all the rest of a step.
    pub fn prepare(&self, folder: PathBuf) {
        let mut spare = self.spare.lock();
        if !spare.as_ref().is_some_and(|spare| spare.stands_in(&folder))
            && let Some(identity) = identity(&folder)
        {
            // The shell that this replaces exits when its socket closes.
            *spare = self.new_shell(&folder, false).ok().map(|(shell, mark)| Spare {
                shell,
                mark,
                folder,
                identity,
            });
        }
    }

    /// Collects exited children, and says whether any child is left.
    pub fn reap(&self) -> bool {
        loop {
            let (pid, status) = match wait(WaitOptions::NOHANG) {
                Ok(Some(exited)) => exited,
                other => return other.is_ok(),
            };
            let code = status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0));
            if let Ok(job) = self.get(pid.as_raw_nonzero().get() as u32) {
                job.status.send_modify(|status| status.code = status.code.or(Some(code)));
            }
        }
    }

    pub async fn poll(&self, id: u32, wait: Duration) -> Result<Poll, EnvError> {
        let (job, mut code) = (self.get(id)?, None);
        // Once the exit is reported, only survivors are left, and nothing signals their end.
        let _ = timeout(
            wait,
            job.status.subscribe().wait_for(|status| {
                code = status.code;
                code.is_some() && !status.reported
            }),
        )
        .await;
        let exit = match code {
            Some(code) => Some(self.exit(&job, code).await),
            None => None,
        };
        let (output, spill) = job.take_output();
        Ok(Poll::new(output, job.since.elapsed()).spill(spill).exit(exit))
    }

    pub async fn exited(&self, id: u32) -> Result<Option<Poll>, EnvError> {
        let job = self.get(id)?;
        let _ = job.status.subscribe().wait_for(|status| status.code.is_some()).await;
        sleep(POLLERS_FIRST).await;
        let reported = job.status.borrow().reported;
        if reported { Ok(None) } else { self.poll(id, Duration::ZERO).await.map(Some) }
    }

    async fn exit(&self, job: &Job, code: i32) -> Exit {
        job.read_available();
        let mut survivors = self.processes(job).len();
        if survivors > 0 && !job.status.borrow().reported {
            sleep(STRAGGLE).await;
            survivors = self.processes(job).len();
        }
        job.read_available();
        job.status.send_modify(|status| status.reported = true);
        if survivors == 0 {
            self.table.lock().retain(|other| other.mark != job.mark);
        }
        Exit::new(code).folder(job.last_folder()).survivors(survivors)
    }

    pub async fn type_into(&self, id: u32, input: &[u8]) -> Result<(), EnvError> {
        let job = self.get(id)?;
        if !job.command.terminal {
            return Err(EnvError::Failed(format!(
                "Job {id} takes no input. Kill it, and start it again with \"interactive\": true."
            )));
        }
        let typed = timeout(TYPING_LIMIT, job.type_in(input)).await;
        typed.ok().and_then(Result::ok).ok_or_else(|| {
            EnvError::Failed(format!("Job {id} is not reading its input. Some of it may have arrived."))
        })
    }

    pub async fn kill(&self, id: u32) -> Result<(), EnvError> {
        let job = self.get(id)?;
        processes::end(|| self.processes(&job)).await;
        self.reap();
        Ok(())
    }

    pub fn running(&self) -> Vec<hames_protocol::Job> {
        let jobs = self.table.lock().clone();
        let alive =
            jobs.iter().filter(|job| job.status.borrow().code.is_none() || !self.processes(job).is_empty());
        alive.map(|job| hames_protocol::Job { id: job.id, command: job.command.text.clone() }).collect()
    }

    pub async fn end_all(&self) {
        self.spare.lock().take();
        if self.started.load(Relaxed) == 0 || (ADOPTS_ORPHANS && !self.reap()) {
            return;
        }
        let sessions: Vec<_> = self.running().iter().map(|job| job.id).collect();
        let stray = |process: &Process| {
            sessions.contains(&process.session) || processes::is_marked(process, &self.token)
        };
        processes::end(|| {
            processes::trees(|process| is_child(process) || (!ADOPTS_ORPHANS && stray(process)))
        })
        .await;
        self.reap();
    }

    fn get(&self, id: u32) -> Result<Arc<Job>, EnvError> {
        let job = self.table.lock().iter().rfind(|job| job.id == id).cloned();
        job.ok_or_else(|| {
            EnvError::Failed(format!(
                "There is no job {id}: it has ended, or was stopped when hames last exited."
            ))
        })
    }

    fn processes(&self, job: &Job) -> Vec<u32> {
        // Most commands leave nothing behind, which shows without a look at every process.
        let group_lives =
            || Pid::from_raw(job.id as i32).is_some_and(|group| test_kill_process_group(group).is_ok());
        if !(if ADOPTS_ORPHANS { self.reap() } else { !job.status.borrow().closed || group_lives() }) {
            return Vec::new();
        }
        let table = self.table.lock().clone();
        processes::trees(|process| {
            if ADOPTS_ORPHANS && !is_child(process) {
                return false;
            }
            if let Some(owner) = table.iter().rfind(|job| job.id == process.session) {
                return owner.mark == job.mark;
            }
            match processes::mark(process.pid).filter(|mark| mark.starts_with(&self.token)) {
                Some(mark) => mark == job.mark,
                // An orphan that has shed both most likely comes from the newest command.
                None => ADOPTS_ORPHANS && table.last().is_some_and(|newest| newest.mark == job.mark),
            }
        })
    }
}

fn is_child(process: &Process) -> bool {
    process.parent == std::process::id()
}
