//! One command's output, read as it comes so that the command never blocks on it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use hames_kernel::Clip;
use hames_kernel::parts::{Command, Spill};
use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

use super::spawn::Shell;
use super::spills::Spills;

const READ_BYTES: usize = 64 << 10;
/// Enough to empty any pipe, yet an endless writer cannot hold up the helper.
const READS_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Status {
    /// Set once the shell has exited.
    pub code: Option<i32>,
    /// A poll has told of that exit.
    pub reported: bool,
    /// No process has the output open any more.
    pub closed: bool,
}

struct Output {
    unread: Clip,
    /// All of it, until there is enough to spill.
    early: Option<Vec<u8>>,
    spill: Option<Spill>,
}

pub struct Job {
    /// The shell's process id, which is also its session's.
    pub id: u32,
    pub mark: String,
    pub command: Command,
    pub since: Instant,
    pub status: watch::Sender<Status>,
    pipe: AsyncFd<OwnedFd>,
    control: OwnedFd,
    output: Mutex<Output>,
    spills: Arc<Spills>,
}

impl Job {
    #[expect(unsafe_code, reason = "tokio has no safe way to wait on a terminal")]
    pub fn watch(shell: Shell, mark: String, command: Command, spills: Arc<Spills>) -> io::Result<Arc<Self>> {
        let output = Mutex::new(Output {
            unread: Clip::new(command.output_limit),
            early: Some(Vec::new()),
            spill: None,
        });
        // SAFETY: an `OwnedFd` stays open and keeps its number for as long as it is held.
        let (pipe, status) = (unsafe { AsyncFd::register(shell.output) }?, watch::Sender::default());
        let job = Arc::new(Self {
            id: shell.pid,
            mark,
            command,
            since: Instant::now(),
            status,
            pipe,
            control: shell.control.into(),
            output,
            spills,
        });
        let reader = job.clone();
        tokio::spawn(async move {
            while !reader.status.borrow().closed
                && let Ok(mut ready) = reader.pipe.readable().await
            {
                if reader.read_available() {
                    ready.clear_ready();
                } else {
                    tokio::task::yield_now().await;
                }
            }
        });
        Ok(job)
    }

    /// Reads what is waiting, and says whether that was all.
    pub fn read_available(&self) -> bool {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        for _ in 0..READS_AT_ONCE {
            buffer.clear();
            match rustix::io::read(&self.pipe, rustix::buffer::spare_capacity(&mut buffer)) {
                Ok(1..) => self.keep(&buffer),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return true,
                // A terminal reports its end as an error.
                Ok(0) | Err(_) => {
                    self.status.send_modify(|status| status.closed = true);
                    return true;
                }
            }
        }
        false
    }

    fn keep(&self, bytes: &[u8]) {
        let output = &mut *self.output.lock();
        output.unread.push(bytes);
        if let Some(early) = &mut output.early {
            early.extend_from_slice(bytes);
            if early.len() > self.command.output_limit {
                output.spill = self.spills.create(early).ok();
                output.early = None;
            }
        } else if let Some(spill) = &output.spill {
            output.spill = self.spills.append(&spill.path, bytes);
        }
    }

    pub fn take_output(&self) -> (Clip, Option<Spill>) {
        let mut output = self.output.lock();
        (std::mem::replace(&mut output.unread, Clip::new(self.command.output_limit)), output.spill.clone())
    }

    pub fn last_folder(&self) -> Option<PathBuf> {
        let mut buffer = [0; 4097];
        let length = rustix::io::read(&self.control, &mut buffer).ok()?;
        Some(str::from_utf8(&buffer[..length]).ok()?.strip_suffix('\n')?.into())
    }

    pub async fn type_in(&self, mut input: &[u8]) -> io::Result<()> {
        while !input.is_empty() {
            let written = self
                .pipe
                .async_io(tokio::io::Interest::WRITABLE, |pipe| Ok(rustix::io::write(pipe, input)?))
                .await?;
            input = &input[written..];
        }
        Ok(())
    }
}
