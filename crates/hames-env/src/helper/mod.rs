//! The helper process: it answers requests until its pipe closes, then ends all that it started.

mod changes;
pub(crate) mod files;
mod job;
mod jobs;
mod registry;
mod relay;
mod search;
mod spawn;
mod spills;
mod write;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use changes::Changes;
use futures_util::StreamExt;
use hames_kernel::parts::EnvError;
use jobs::Jobs;
use serde::Serialize;
use spills::Spills;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::codec::FramedRead;

use crate::wire::{self, Hello, Op};

struct Helper {
    jobs: Jobs,
    changes: Changes,
    spills: Arc<Spills>,
}

/// Serves standard input and output, or if `duplex` a socket at standard input alone.
pub fn run(duplex: bool) -> io::Result<()> {
    crate::hide_memory();
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output =
        if duplex { input.try_clone()? } else { io::stdout().as_fd().try_clone_to_owned()?.into() };
    let hello = wire::read_frame(&input)?;
    let (version, hello) = postcard::take_from_bytes::<&str>(&hello).map_err(io::Error::other)?;
    if version != wire::VERSION {
        return Err(io::Error::other(format!(
            "this is hames {}, and its client is {version}; install the same version at both ends",
            wire::VERSION
        )));
    }
    let Hello { project, token, confinement, registry, self_test, program } =
        postcard::from_bytes(hello).map_err(io::Error::other)?;
    // While there is still only one thread.
    confinement.map_or(Ok(()), |confinement| confinement.apply())?;
    if let Some((allowed, denied)) = self_test {
        fs::write(allowed, "")?;
        if fs::write(denied, "").is_ok() {
            return Err(io::Error::other("it let a forbidden write through"));
        }
        return output.write_all(&wire::framed(&wire::READY));
    }
    registry.into_iter().for_each(|(real, private)| registry::mirror(&real, &private));
    output.write_all(&wire::framed(&wire::READY))?;
    #[cfg(target_os = "linux")]
    {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        // `pkill -9 hames` must leave someone to clean up.
        rustix::thread::set_name(c"env-helper")?;
    }
    if let Some(program) = program {
        return relay::run(program, &token, input, output);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let spills = Arc::<Spills>::default();
    let helper =
        Arc::new(Helper { jobs: Jobs::new(token, spills.clone()), changes: Changes::new(project), spills });
    let served = runtime.block_on(async {
        let served = serve(&helper, input, output).await;
        helper.jobs.end_all().await;
        served
    });
    // A write that is under way finishes or rolls back; a search is not worth waiting for.
    let _no_write_is_under_way = write::LOCK.lock();
    runtime.shutdown_timeout(Duration::ZERO);
    helper.spills.remove_all();
    served
}

async fn serve(helper: &Arc<Helper>, input: File, output: File) -> io::Result<()> {
    // Unchecked, as they may be sockets, which behave alike.
    [&input, &output].into_iter().try_for_each(|end| rustix::io::ioctl_fionbio(end, true))?;
    let mut requests = FramedRead::new(pipe::Receiver::from_file_unchecked(input)?, wire::codec());
    let answers = wire::sender(pipe::Sender::from_file_unchecked(output)?);
    let (mut child, mut terminate, mut hangup) =
        (signal(SignalKind::child())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    loop {
        let frame = tokio::select! {
            frame = requests.next() => frame.transpose()?,
            _ = child.recv() => {
                helper.jobs.reap();
                continue;
            }
            _ = terminate.recv() => None,
            _ = hangup.recv() => None,
        };
        let Some(frame) = frame else { return Ok(()) };
        let (number, op) = postcard::from_bytes(&frame).map_err(io::Error::other)?;
        let (helper, answers) = (helper.clone(), answers.clone());
        tokio::spawn(async move { answers.send(answer(helper, number, op).await) });
    }
}

async fn answer(helper: Arc<Helper>, number: u64, op: Op) -> Vec<u8> {
    match op {
        Op::Resolve(path) => frame(number, blocking(move || files::resolve(&path)).await),
        Op::Read(path) => frame(number, blocking(move || files::read(&path)).await),
        Op::Search(search) => frame(number, blocking(move || search::run(&search)).await),
        Op::Write(changes) => {
            let written = blocking(move || {
                write::all_or_none(&changes)?;
                helper.changes.written(changes.into_iter().map(|change| change.path));
                Ok(())
            });
            frame(number, written.await)
        }
        Op::Spawn(command) => {
            helper.changes.before_command();
            frame(number, helper.jobs.spawn(command))
        }
        Op::Poll { job, wait } => {
            let poll = helper.jobs.poll(job, wait).await;
            if let Some(folder) = poll.as_ref().ok().and_then(|poll| poll.exit.as_ref()?.folder.clone()) {
                tokio::spawn(async move {
                    // The answer goes out first.
                    tokio::task::yield_now().await;
                    helper.jobs.prepare(folder);
                });
            }
            frame(number, poll)
        }
        Op::Exited(job) => frame(number, helper.jobs.exited(job).await),
        Op::TypeInto(job, input) => frame(number, helper.jobs.type_into(job, &input).await),
        Op::Kill(job) => frame(number, helper.jobs.kill(job).await),
        Op::Jobs => frame(number, Ok(helper.jobs.running())),
        Op::Spill(bytes) => frame(
            number,
            helper
                .spills
                .create(&bytes)
                .map(|spill| spill.path)
                .map_err(|error| EnvError::Failed(error.to_string())),
        ),
        Op::ChangedFiles => frame(number, blocking(move || Ok(helper.changes.take())).await),
    }
}

/// File work may hang on a dead mount, and must not keep the helper from noticing a closed pipe.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, EnvError> + Send + 'static,
) -> Result<T, EnvError> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| EnvError::Lost(panic.to_string()))?
}

fn frame<T: Serialize>(number: u64, answer: Result<T, EnvError>) -> Vec<u8> {
    let encode = |answer: Result<T, EnvError>| {
        postcard::to_stdvec(&(number, answer)).ok().filter(|frame| frame.len() <= wire::MAX_FRAME)
    };
    let unsendable = || {
        Err(EnvError::Failed(
            "The result is too large, or names a file that is not valid UTF-8; use shell for it.".into(),
        ))
    };
    encode(answer).or_else(|| encode(unsendable())).unwrap_or_default()
}
