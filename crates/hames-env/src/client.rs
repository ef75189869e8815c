//! The `Env` that hames holds: it starts the helper when first needed, and again if that is lost.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::BytesMut;
use futures_util::StreamExt;
use hames_kernel::parts::*;
use hames_protocol::{ChangedFiles, Job};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::process::{Child, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::codec::FramedRead;

use crate::processes;
use crate::wire::{self, Op};

/// The longest that a turn's or a session's end waits for the helper.
const PATIENCE: Duration = Duration::from_secs(5);

/// How to start a helper.
#[derive(Clone)]
pub struct Launch {
    /// A program that calls [`helper::run`](crate::helper::run).
    pub program: PathBuf,
    /// Its first arguments. The project and a token follow them.
    pub arguments: Vec<OsString>,
    /// The whole environment of the helper and its commands.
    pub variables: BTreeMap<String, String>,
    /// The folder whose changes are reported.
    pub project: PathBuf,
}

/// Those who wait for an answer; `None` once the helper is gone.
type Waiting = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<BytesMut>>>>>;

struct Link {
    frames: mpsc::UnboundedSender<Vec<u8>>,
    waiting: Waiting,
    reader: JoinHandle<()>,
}

/// Files and processes on this machine.
pub struct HelperEnv {
    launch: Launch,
    link: Mutex<Option<Link>>,
    requests: AtomicU64,
    /// A helper was lost, and with it what it knew of changed files.
    lost: AtomicBool,
}

impl HelperEnv {
    /// Starts nothing yet.
    pub fn new(launch: Launch) -> Self {
        Self { launch, link: Mutex::default(), requests: AtomicU64::default(), lost: AtomicBool::default() }
    }

    #[expect(clippy::disallowed_methods, reason = "this is how `Env` starts")]
    fn start(&self) -> std::io::Result<Link> {
        let Launch { program, arguments, variables, project } = &self.launch;
        let token = uuid::Uuid::new_v4().simple().to_string();
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).arg(project).arg(&token).env_clear().envs(variables).current_dir("/");
        // In a group of its own, so that it survives a signal to ours and can clean up.
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).ok_or(std::io::ErrorKind::BrokenPipe)?;
        let waiting = Waiting::new(Mutex::new(Some(HashMap::new())));
        Ok(Link {
            frames: wire::sender(input),
            reader: tokio::spawn(read_answers(child, output, waiting.clone(), token)),
            waiting,
        })
    }

    fn is_running(&self) -> bool {
        self.link.lock().as_ref().is_some_and(|link| link.waiting.lock().is_some())
    }

    async fn ask<T: DeserializeOwned>(&self, op: Op) -> Result<T, EnvError> {
        let number = self.requests.fetch_add(1, Relaxed);
        let frame = postcard::to_stdvec(&(number, op))
            .map_err(|_| EnvError::Failed("A path is not valid UTF-8; use shell for it.".into()))?;
        if frame.len() > wire::MAX_FRAME {
            return Err(EnvError::Failed(format!(
                "That is more than {} MB at once; do it in smaller pieces.",
                wire::MAX_FRAME >> 20
            )));
        }
        let (answered, answer) = oneshot::channel();
        {
            let mut link = self.link.lock();
            if link.take_if(|link| link.waiting.lock().is_none()).is_some() {
                self.lost.store(true, Relaxed);
            }
            let unstartable = |error| {
                EnvError::Failed(format!(
                    "The helper {} cannot start: {error}.",
                    self.launch.program.display()
                ))
            };
            let link = match &mut *link {
                Some(link) => link,
                none => none.insert(self.start().map_err(unstartable)?),
            };
            if let Some(waiting) = &mut *link.waiting.lock() {
                waiting.insert(number, answered);
                let _ = link.frames.send(frame);
            }
        }
        let lost = || EnvError::Lost("The process that runs commands was lost, and all jobs with it.".into());
        let frame = answer.await.map_err(|_| lost())?;
        postcard::from_bytes::<(u64, Result<T, EnvError>)>(&frame).map_err(|_| lost())?.1
    }
}

async fn read_answers(mut child: Child, output: ChildStdout, waiting: Waiting, token: String) {
    let mut frames = FramedRead::new(output, wire::codec());
    while let Some(Ok(frame)) = frames.next().await
        && let Ok((number, _)) = postcard::take_from_bytes::<u64>(&frame)
    {
        if let Some(answered) = waiting.lock().as_mut().and_then(|waiting| waiting.remove(&number)) {
            let _ = answered.send(frame);
        }
    }
    if !timeout(PATIENCE, child.wait()).await.is_ok_and(|status| status.is_ok_and(|status| status.success()))
    {
        // It could not clean up after itself.
        let _ = child.kill().await;
        processes::end(|| processes::trees(|process| processes::is_marked(process, &token))).await;
    }
    waiting.lock().take();
}

#[async_trait]
impl Env for HelperEnv {
    fn sandbox(&self) -> Option<&str> {
        None
    }

    async fn resolve(&self, path: &Path) -> Result<Resolved, EnvError> {
        self.ask(Op::Resolve(path.into())).await
    }

    async fn read(&self, path: &Path) -> Result<Entry, EnvError> {
        self.ask(Op::Read(path.into())).await
    }

    async fn write(&self, changes: Vec<Change>) -> Result<(), EnvError> {
        self.ask(Op::Write(changes)).await
    }

    async fn search(&self, search: Search) -> Result<Found, EnvError> {
        self.ask(Op::Search(search)).await
    }

    async fn spawn(&self, command: Command) -> Result<u32, EnvError> {
        self.ask(Op::Spawn(command)).await
    }

    async fn poll(&self, job: u32, wait: Duration) -> Result<Poll, EnvError> {
        self.ask(Op::Poll { job, wait }).await
    }

    async fn exited(&self, job: u32) -> Result<Option<Poll>, EnvError> {
        self.ask(Op::Exited(job)).await
    }

    async fn type_into(&self, job: u32, input: Vec<u8>) -> Result<(), EnvError> {
        self.ask(Op::TypeInto(job, input)).await
    }

    async fn kill(&self, job: u32) -> Result<(), EnvError> {
        self.ask(Op::Kill(job)).await
    }

    async fn jobs(&self) -> Result<Vec<Job>, EnvError> {
        if self.is_running() { self.ask(Op::Jobs).await } else { Ok(Vec::new()) }
    }

    async fn spill(&self, bytes: Vec<u8>) -> Result<PathBuf, EnvError> {
        self.ask(Op::Spill(bytes)).await
    }

    async fn changed_files(&self) -> ChangedFiles {
        if self.link.lock().is_none() {
            return ChangedFiles::default();
        }
        let answer = timeout(PATIENCE, self.ask(Op::ChangedFiles)).await.ok().and_then(Result::ok);
        let mut changed = answer.unwrap_or(ChangedFiles { paths: Vec::new(), partial: true });
        changed.partial |= self.lost.swap(false, Relaxed);
        changed
    }

    async fn close(&self) -> Vec<Job> {
        let jobs = timeout(PATIENCE, self.jobs()).await.ok().and_then(Result::ok).unwrap_or_default();
        let link = self.link.lock().take();
        if let Some(Link { frames, reader, .. }) = link {
            drop(frames);
            let _ = timeout(PATIENCE, reader).await;
        }
        jobs
    }
}
