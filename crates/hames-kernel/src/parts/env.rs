use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hames_protocol::{ChangedFiles, Effects, Hash, Job, Rule, builder};
use serde::{Deserialize, Serialize};

use crate::Clip;

/// The largest file that [`Env::read`] returns.
pub const MAX_FILE_BYTES: u64 = 32 << 20;

/// Files and processes. Tools reach them in no other way. All paths are absolute.
#[async_trait]
pub trait Env: Send + Sync {
    /// What stands between commands and this machine.
    fn isolation(&self) -> Isolation;

    /// The folder to work in, if that is not the session's own.
    fn folder(&self) -> Option<&Path> {
        None
    }

    /// This environment as one call has it: with what a person has allowed for the session, and for that call.
    fn granting(&self, _lasting: &[Rule], _once: &[Rule]) -> Option<Arc<dyn Env>> {
        None
    }

    /// The grants without which reading and writing these files would fail.
    fn needs(&self, _effects: &Effects) -> Vec<Rule> {
        Vec::new()
    }

    /// The grants that a job was started with, beyond the session's.
    fn grants_of(&self, _job: u32) -> Vec<Rule> {
        Vec::new()
    }

    /// The grants whose lack would explain the errors in a command's output.
    fn denials(&self, _command: &Command, _output: &str) -> Vec<Rule> {
        Vec::new()
    }

    /// Waits for what commands do on the network.
    async fn traffic(&self) -> Traffic {
        std::future::pending().await
    }

    /// Answers the last [`Traffic::Wants`].
    fn settle(&self, _allowed: bool) {}

    /// Lets this machine reach a port of the environment's loopback, and returns the port to use.
    async fn forward(&self, port: u16) -> Result<u16, EnvError> {
        Ok(port)
    }

    /// Follows `..` and symbolic links to the file that `path` means, whether or not it exists.
    async fn resolve(&self, path: &Path) -> Result<Resolved, EnvError>;

    /// Reads a file or lists a folder.
    async fn read(&self, path: &Path) -> Result<Entry, EnvError>;

    /// Makes all of the changes or none.
    async fn write(&self, changes: Vec<Change>) -> Result<(), EnvError>;

    /// Finds files or lines, leaving out what ignore files name.
    async fn search(&self, search: Search) -> Result<Found, EnvError>;

    /// Starts a shell command and returns its job's number.
    async fn spawn(&self, command: Command) -> Result<u32, EnvError>;

    /// Starts a program with streams of its own, and the rights of a command.
    async fn launch(&self, _program: Program) -> Result<Process, EnvError> {
        Err(EnvError::Failed("This environment starts no such programs.".into()))
    }

    /// Makes one GET request under the network policy. It follows no redirect.
    async fn fetch(&self, _request: Fetch) -> Result<Fetched, EnvError> {
        Err(EnvError::Failed("This environment fetches nothing itself. Use curl in the shell.".into()))
    }

    /// Takes a job's new output, when its shell exits or after `wait`.
    async fn poll(&self, job: u32, wait: Duration) -> Result<Poll, EnvError>;

    /// Waits for a job's shell to exit, and takes its last output. `None` if a poll has told of that.
    async fn exited(&self, job: u32) -> Result<Option<Poll>, EnvError>;

    /// Types into a job's terminal.
    async fn type_into(&self, job: u32, input: Vec<u8>) -> Result<(), EnvError>;

    /// Ends every process of a job, and waits until they are gone.
    async fn kill(&self, job: u32) -> Result<(), EnvError>;

    /// The jobs that still have a process.
    async fn jobs(&self) -> Result<Vec<Job>, EnvError>;

    /// Saves output that is too long for the model where it can read it.
    async fn spill(&self, bytes: Vec<u8>) -> Result<PathBuf, EnvError>;

    /// The files that changed since this was last asked.
    async fn changed_files(&self) -> ChangedFiles;

    /// Ends all jobs, and returns those that were running.
    async fn close(&self) -> Vec<Job>;
}

/// A request for one address.
#[derive(Clone, Default)]
pub struct Fetch {
    /// The address.
    pub url: String,
    /// Its headers.
    pub headers: Vec<(String, String)>,
    /// No more of the body than this is read.
    pub limit: usize,
}

/// A server's answer.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    /// Its status.
    pub status: u16,
    /// Its headers, by their names in lower case.
    pub headers: std::collections::BTreeMap<String, String>,
    /// Its body.
    pub body: Vec<u8>,
    /// The body went on beyond the limit.
    pub cut: bool,
}

/// Starts programs outside the session's environment, such as hooks and tool servers.
#[async_trait]
pub trait Launcher: Send + Sync {
    /// As [`Env::launch`].
    async fn launch(&self, program: Program) -> Result<Process, EnvError>;
}

/// A program that a part talks to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// Its name and arguments.
    pub command: Vec<String>,
    /// Where it starts.
    pub folder: PathBuf,
    /// Variables beside those that commands get.
    pub variables: Vec<(String, String)>,
    /// All of its input. Without this, that is what is written to [`Process::input`].
    pub input: Option<Vec<u8>>,
}

/// A running [`Program`]. Once its streams are dropped, it is ended with all that it started.
pub struct Process {
    /// Its standard input. Hold this even if the program was given its input.
    pub input: Box<dyn tokio::io::AsyncWrite + Send + Unpin>,
    /// Its standard output.
    pub output: Box<dyn tokio::io::AsyncRead + Send + Unpin>,
    /// Resolves when it has ended.
    pub ended: futures_util::future::BoxFuture<'static, Ended>,
}

/// How a [`Program`] ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ended {
    /// Its exit code: 127 if it could not start, and unknown in a sandbox.
    pub code: Option<i32>,
    /// The last 32 KB of its standard error.
    pub errors: String,
}

/// What stands between commands and this machine.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Isolation {
    /// Nothing.
    None,
    /// A sandbox that enforces grants, and is read-only in plan mode.
    Sandbox,
    /// They run elsewhere, with whatever rights they have there.
    Remote,
    /// There are no commands and no files.
    Absent,
}

/// News of the network.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Traffic {
    /// A connection waits for this grant.
    Wants(Rule),
    /// A connection to this target was let through, or refused.
    Tried(String, bool),
}

/// The file that a path means.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resolved {
    /// Its real path.
    pub path: PathBuf,
    /// It has further names that no path reveals.
    pub hard_linked: bool,
}

builder! { Resolved::new(path: PathBuf).hard_linked(bool) }

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    /// Nothing.
    Missing,
    /// A file's bytes.
    File(Vec<u8>),
    /// A folder's sorted names. Those of folders end in `/`.
    Folder(Vec<String>),
}

/// One file's new state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The file.
    pub path: PathBuf,
    /// The hash of what it must hold now; `None` if it must not exist.
    pub expected: Option<Hash>,
    /// What it will hold; `None` removes it.
    pub content: Option<Vec<u8>>,
    /// A new file takes this one's permissions.
    pub like: Option<PathBuf>,
}

builder! {
    Change::new(path: PathBuf, expected: Option<Hash>, content: Option<Vec<u8>>)
        .like(Option<PathBuf>)
}

/// A search below one path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Search {
    /// The file or folder to search.
    pub root: PathBuf,
    /// Only files that match this glob. Without a `/`, it matches names at any depth.
    pub glob: Option<String>,
    /// The regular expression that lines must match. Without one, files are found, not lines.
    pub pattern: Option<String>,
    /// Lines to include around each match.
    pub context: usize,
    /// Stop after this many.
    pub limit: usize,
    /// Stop after this long.
    pub time_limit: Duration,
}

/// A search's result, in path order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Found {
    /// The files or lines.
    pub hits: Vec<Hit>,
    /// The search stopped early, so there may be more.
    pub partial: bool,
}

/// A file, or a line in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    /// The file.
    pub path: PathBuf,
    /// The line's number, or 0 for the file itself.
    pub line: u64,
    /// The line.
    pub text: String,
    /// The line was too long, and `text` is only part of it.
    pub cut: bool,
    /// The line matched, rather than standing near a match.
    pub matched: bool,
}

/// A shell command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Command {
    /// What the shell is given.
    pub text: String,
    /// Where it starts.
    pub folder: PathBuf,
    /// Give it a terminal that can be typed into. Otherwise it has no input and no terminal.
    pub terminal: bool,
    /// A poll returns at most this many bytes. Beyond them, output is also saved to a file.
    pub output_limit: usize,
}

builder! { Command::new(text: String, folder: PathBuf, output_limit: usize).terminal(bool) }

/// A job's news.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Poll {
    /// What it printed since the last poll.
    pub output: Clip,
    /// A file with its output from the start, once there is a lot of it.
    pub spill: Option<Spill>,
    /// How long ago it started.
    pub age: Duration,
    /// Set once its shell has exited.
    pub exit: Option<Exit>,
}

builder! { Poll::new(output: Clip, age: Duration).spill(Option<Spill>).exit(Option<Exit>) }

/// A file that holds a job's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spill {
    /// The file.
    pub path: PathBuf,
    /// It holds the first this many bytes.
    pub bytes: u64,
    /// The job printed more than that.
    pub capped: bool,
}

/// How a job's shell ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exit {
    /// Its exit code, or 128 plus the signal that ended it.
    pub code: i32,
    /// The folder that it ended in.
    pub folder: Option<PathBuf>,
    /// How many processes it left running.
    pub survivors: usize,
}

builder! { Exit::new(code: i32).folder(Option<PathBuf>).survivors(usize) }

/// An environment's failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum EnvError {
    /// A file did not hold what a [`Change`] expected. Nothing was changed.
    #[error("{} changed on disk just now, so nothing was written. Read it and try again.", .0.display())]
    Changed(PathBuf),
    /// A [`Command`]'s folder does not exist. Nothing ran.
    #[error("The folder {} does not exist.", .0.display())]
    NoFolder(PathBuf),
    /// It failed for the reason given.
    #[error("{0}")]
    Failed(String),
    /// The environment was lost, so nobody knows whether the operation happened.
    #[error("{0}")]
    Lost(String),
}
