//! The client of one helper: it starts the helper when first needed, and again if that is lost.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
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
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::process::Child;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::codec::FramedRead;

use crate::wire::{self, Hello, Op};
use crate::{HELPER_COMMAND, Variables, processes};

/// The longest that a turn's or a session's end waits for the helper.
const PATIENCE: Duration = Duration::from_secs(5);

/// After this long without an answer to a poll, the connection to a helper counts as lost.
const SILENCE: Duration = Duration::from_secs(60);
const MAX_ERROR_BYTES: u64 = 2_000;

/// A sandbox fails to start if another program removes a socket just as it is masked. Nothing has run by then.
const RESTARTS: usize = 4;

/// The ends of a helper that has been started.
pub(crate) struct Started {
    pub input: Box<dyn AsyncWrite + Send + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Unpin>,
    pub errors: Box<dyn AsyncRead + Send + Unpin>,
    /// Unless another process started it.
    pub child: Option<Child>,
}

pub(crate) type Start = Box<dyn Fn() -> io::Result<Started> + Send + Sync>;

#[expect(clippy::disallowed_methods, reason = "this is how `Env` starts")]
pub(crate) fn directly(command: Vec<OsString>, variables: Variables) -> Start {
    Box::new(move || {
        let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).arg(HELPER_COMMAND).env_clear().envs(&variables).current_dir("/");
        // In a group of its own, so that it survives a signal to ours and can clean up.
        let spawned = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn();
        let mut child =
            spawned.map_err(|error| io::Error::other(format!("{}: {error}", program.display())))?;
        let ((input, output), errors) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .zip(child.stderr.take())
            .ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Started {
            input: Box::new(input),
            output: Box::new(output),
            errors: Box::new(errors),
            child: Some(child),
        })
    })
}

/// Those who wait for an answer; `None` once the helper is gone.
type Waiting = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<Result<BytesMut, EnvError>>>>>>;

struct Link {
    frames: mpsc::UnboundedSender<Vec<u8>>,
    waiting: Waiting,
    reader: JoinHandle<()>,
}

/// Files and processes, as one helper has them.
pub struct HelperEnv {
    start: Start,
    hello: Hello,
    is_remote: bool,
    link: Mutex<Option<Link>>,
    requests: AtomicU64,
    /// A helper was lost, and with it what it knew of changed files.
    lost: Arc<AtomicBool>,
}

impl HelperEnv {
    /// The environment behind `command`, such as `ssh HOST hames`, in which the project is `folder`. Starts nothing yet.
    pub fn remote(command: Vec<OsString>, variables: Variables, folder: PathBuf) -> Self {
        Self {
            is_remote: true,
            ..Self::new(directly(command, variables), Hello { project: folder, ..Hello::default() })
        }
    }

    pub(crate) fn new(start: Start, hello: Hello) -> Self {
        Self {
            start,
            hello,
            is_remote: false,
            link: Mutex::default(),
            requests: AtomicU64::default(),
            lost: Arc::default(),
        }
    }

    fn start(&self) -> io::Result<Link> {
        let (Started { input, output, errors, child }, token) =
            ((self.start)()?, uuid::Uuid::new_v4().simple().to_string());
        let (frames, waiting) = (wire::sender(input), Waiting::new(Mutex::new(Some(HashMap::new()))));
        let hello =
            postcard::to_stdvec(&(wire::VERSION, Hello { token: token.clone(), ..self.hello.clone() }));
        let _ = frames.send(hello.map_err(|_| io::Error::other("a path is not valid UTF-8"))?);
        let (open, answered, lost) = (frames.downgrade(), waiting.clone(), self.lost.clone());
        let reader = tokio::spawn(async move {
            let said = tokio::spawn(last_words(errors));
            let was_ready = read_answers(output, &answered).await;
            lost.fetch_or(was_ready, Relaxed);
            // A connection that outlives its command, as a shared one of ssh does, may keep that pipe open.
            let said = if was_ready { None } else { timeout(PATIENCE, said).await.ok().and_then(Result::ok) }
                .unwrap_or_default();
            let is_clean = match child {
                Some(mut child) => {
                    let is_clean = timeout(PATIENCE, child.wait())
                        .await
                        .is_ok_and(|status| status.is_ok_and(|status| status.success()));
                    let _ = child.kill().await;
                    is_clean
                }
                None => open.upgrade().is_none(),
            };
            if !is_clean {
                // It could not clean up after itself.
                processes::end(|| processes::trees(|process| processes::is_marked(process, &token))).await;
            }
            let unanswered = answered.lock().take().into_iter().flatten().filter(|_| !was_ready);
            unanswered.for_each(|(_, answer)| drop(answer.send(Err(unstartable(said.trim())))));
        });
        Ok(Link { frames, reader, waiting })
    }

    fn is_running(&self) -> bool {
        self.link.lock().as_ref().is_some_and(|link| link.waiting.lock().is_some())
    }

    /// Repeats `attempt`, which fails only if the helper never became ready.
    async fn restarting<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, EnvError>
    where
        F: Future<Output = Result<T, EnvError>>,
    {
        for _ in self.hello.confinement.iter().flat_map(|_| 0..RESTARTS) {
            if let Ok(done) = attempt().await {
                return Ok(done);
            }
        }
        attempt().await
    }

    async fn ask<T: DeserializeOwned>(&self, op: Op) -> Result<T, EnvError> {
        // The inner result is what became of the request, which is never sent again once a helper was ready for it.
        let attempt = || async {
            match self.send(&op) {
                Ok(answer) => answer.await.map_or_else(|_| Ok(Err(lost())), |started| started.map(Ok)),
                Err(unsent) => Ok(Err(unsent)),
            }
        };
        let frame = self.restarting(attempt).await??;
        postcard::from_bytes::<(u64, Result<T, EnvError>)>(&frame).map_err(|_| lost())?.1
    }

    fn send(&self, op: &Op) -> Result<oneshot::Receiver<Result<BytesMut, EnvError>>, EnvError> {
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
        let mut link = self.link.lock();
        link.take_if(|link| link.waiting.lock().is_none());
        let link = match &mut *link {
            Some(link) => link,
            none => none.insert(self.start().map_err(unstartable)?),
        };
        if let Some(waiting) = &mut *link.waiting.lock() {
            waiting.insert(number, answered);
            let _ = link.frames.send(frame);
        }
        Ok(answer)
    }
}

fn lost() -> EnvError {
    EnvError::Lost("The process that runs commands was lost, and all jobs with it.".into())
}

pub(crate) fn unstartable(why: impl std::fmt::Display) -> EnvError {
    EnvError::Failed(format!(
        "Nothing ran, as the process for files and commands cannot start. Tell the user: {why}"
    ))
}

/// Says whether the helper ever became ready.
async fn read_answers(output: impl AsyncRead + Unpin, waiting: &Waiting) -> bool {
    let (mut frames, mut was_ready) = (FramedRead::new(output, wire::codec()), false);
    while let Some(Ok(frame)) = frames.next().await
        && let Ok((number, _)) = postcard::take_from_bytes::<u64>(&frame)
    {
        was_ready |= number == wire::READY;
        if let Some(answered) = waiting.lock().as_mut().and_then(|waiting| waiting.remove(&number)) {
            let _ = answered.send(Ok(frame));
        }
    }
    was_ready
}

async fn last_words(mut errors: impl AsyncRead + Unpin) -> String {
    let mut said = Vec::new();
    let _ = (&mut errors).take(MAX_ERROR_BYTES).read_to_end(&mut said).await;
    String::from_utf8_lossy(&said).into_owned()
}

#[async_trait]
impl Env for HelperEnv {
    fn isolation(&self) -> Isolation {
        if self.is_remote { Isolation::Remote } else { Isolation::None }
    }

    fn folder(&self) -> Option<&Path> {
        self.is_remote.then_some(&self.hello.project)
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

    async fn launch(&self, program: Program) -> Result<Process, EnvError> {
        self.restarting(|| crate::launch::launch(&self.start, self.hello.clone(), program.clone())).await
    }

    async fn poll(&self, job: u32, wait: Duration) -> Result<Poll, EnvError> {
        let answer = self.ask(Op::Poll { job, wait });
        if !self.is_remote {
            return answer.await;
        }
        timeout(wait + SILENCE, answer).await.unwrap_or_else(|_| {
            self.link.lock().take();
            Err(lost())
        })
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

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// How often a sandboxed helper is started for one request, if all but the first `failures` get ready and then end.
    async fn starts(failures: u64) -> (u64, EnvError) {
        let count = Arc::new(AtomicU64::default());
        let counted = count.clone();
        let start = move || {
            let (ours, mut theirs) = tokio::io::duplex(4096);
            let is_ready = counted.fetch_add(1, Relaxed) >= failures;
            tokio::spawn(async move {
                if is_ready {
                    theirs.write_all(&wire::framed(&wire::READY)).await.unwrap();
                }
            });
            let (output, input) = tokio::io::split(ours);
            Ok(Started {
                input: Box::new(input),
                output: Box::new(output),
                errors: Box::new(&b"no mount"[..]),
                child: None,
            })
        };
        let hello = Hello { confinement: Some(Default::default()), ..Hello::default() };
        let error = HelperEnv::new(Box::new(start), hello).write(Vec::new()).await.unwrap_err();
        (count.load(Relaxed), error)
    }

    #[tokio::test]
    async fn a_request_is_sent_again_only_while_no_helper_was_ready_for_it() {
        assert!(matches!(starts(0).await, (1, EnvError::Lost(_))));
        assert!(matches!(starts(2).await, (3, EnvError::Lost(_))));
        assert!(matches!(starts(u64::MAX).await, (5, EnvError::Failed(why)) if why.ends_with("no mount")));
    }
}
