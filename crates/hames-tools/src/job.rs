//! Following a job's output, and the tool that does so after the call which started it.

use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::{Exit, Spill, ToolError, TypedTool};
use hames_kernel::{CallContext, Clip, Exposure};
use hames_protocol::{CallStatus, Effects, Fragment};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

use crate::text::terminal::plain;
use crate::{Output, said};

/// How stale progress may be, and how long a cancellation may go unnoticed. An exit is seen at once.
const POLL: Duration = Duration::from_millis(50);
/// A program that has printed and then been silent for this long is probably waiting for input.
const QUIET: Duration = Duration::from_millis(400);
const DEFAULT_WAIT: Duration = Duration::from_secs(5);
const TAIL_BYTES: usize = 2_000;
pub const MAX_SECONDS: u64 = 86_400;

/// What ends the watching of a job, besides time.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    ShellExits,
    AllEnd,
    Quiet,
}

/// What a job did while it was watched.
pub struct Watch<'a> {
    call: &'a CallContext,
    pub job: u32,
    output: Clip,
    spill: Option<Spill>,
    age: Duration,
    pub exit: Option<Exit>,
    pub cancelled: bool,
}

impl<'a> Watch<'a> {
    pub fn new(call: &'a CallContext, job: u32) -> Self {
        Self {
            call,
            job,
            output: Clip::new(call.output_limit()),
            spill: None,
            age: Duration::ZERO,
            exit: None,
            cancelled: false,
        }
    }

    pub async fn follow(&mut self, until: Until, longest: Duration) -> Result<(), ToolError> {
        let (since, mut printed) = (Instant::now(), None);
        loop {
            if self.poll(POLL.min(longest)).await? {
                printed = Some(Instant::now());
            }
            let quiet = until == Until::Quiet && printed.is_some_and(|at| at.elapsed() >= QUIET);
            if self.is_over()
                || (until == Until::ShellExits && self.exit.is_some())
                || quiet
                || since.elapsed() >= longest
            {
                return Ok(());
            }
            self.cancelled = self.call.is_cancelled();
            if self.cancelled {
                return Ok(());
            }
        }
    }

    /// Ends the job's processes, and takes their last words.
    pub async fn kill(&mut self) -> Result<(), ToolError> {
        self.call.env().kill(self.job).await?;
        self.poll(POLL).await.map(drop)
    }

    /// Says whether there was new output.
    async fn poll(&mut self, wait: Duration) -> Result<bool, ToolError> {
        let poll = self.call.env().poll(self.job, wait).await?;
        if poll.exit.as_ref().is_none_or(|exit| exit.survivors > 0) {
            self.call.progress(&self.render(&poll.output, None));
        }
        self.output.append(&poll.output);
        (self.spill, self.age, self.exit) = (poll.spill, poll.age, poll.exit);
        Ok(!poll.output.is_empty())
    }

    fn is_over(&self) -> bool {
        self.exit.as_ref().is_some_and(|exit| exit.survivors == 0)
    }

    fn render(&self, output: &Clip, spill: Option<&Spill>) -> String {
        let (head, omitted, tail) = output.parts();
        if omitted == 0 {
            return plain(&[head, tail].concat());
        }
        let more = spill.map_or(String::new(), |Spill { path, bytes, capped }| {
            let share = if *capped { format!("The first {bytes} bytes are") } else { "All output is".into() };
            format!(". {share} in {}: use read or grep on it", path.display())
        });
        let secrets = self.call.secrets();
        format!(
            "{}\n[... {omitted} bytes omitted{more} ...]\n{}",
            secrets.mask_cut(plain(head)),
            secrets.mask_cut(plain(tail))
        )
    }

    /// The output so far. A job that is still running may be halfway through printing a secret.
    pub fn text(&self) -> String {
        self.call.secrets().mask_cut(self.render(&self.output, self.spill.as_ref())).trim_end().into()
    }

    /// The output, then `notes`, then how to reach the job if it lives on.
    pub fn report(&self, status: CallStatus, notes: impl IntoIterator<Item = String>) -> Output {
        let job = self.job;
        let alive = match &self.exit {
            Some(Exit { survivors: 0, .. }) => None,
            Some(Exit { survivors, .. }) => {
                Some(format!("It left {survivors} process(es) running as background job {job}"))
            }
            None => Some(format!("Running as background job {job}")),
        };
        let reachable =
            self.call.tools().specs(Exposure::Direct).any(|spec| matches!(&*spec.name, "tool_call" | "job"));
        let usage = alive.map(|alive| {
            if !reachable {
                return format!("{alive}. `kill -- -{job}` ends it");
            }
            format!(r#"{alive}. For more, use tool_call with name "job" and arguments {{"id": {job}}}, adding "wait": <seconds>, "input": <text> or "kill": true"#)
        });
        let notes = notes.into_iter().chain(usage).map(|note| format!("[{note}]"));
        let message = Some(self.text())
            .filter(|text| !text.is_empty())
            .into_iter()
            .chain(notes)
            .collect::<Vec<_>>()
            .join("\n");
        if status == CallStatus::Ok { said(message) } else { Err(ToolError::new(message).status(status)) }
    }
}

/// Has the agent told, once, when the job's shell exits. The turn waits for that for up to `awaited`.
pub fn announce_exit(call: &CallContext, job: u32, command: String, awaited: Option<Duration>) {
    let (env, secrets) = (call.env().clone(), call.secrets().clone());
    call.wake_with(awaited, async move {
        let poll = env.exited(job).await.ok()??;
        let (head, omitted, tail) = poll.output.parts();
        let output = plain(&[if omitted == 0 { head } else { &[] }, tail].concat());
        let tail =
            secrets.mask_cut(&output[output.ceil_char_boundary(output.len().saturating_sub(TAIL_BYTES))..]);
        let (code, seconds) = (poll.exit?.code, poll.age.as_secs());
        Some(Fragment::new(
            "job",
            format!(
                "Job {job} ended after {seconds} s with exit code {code}: {command}\nIts last output:\n{tail}"
            ),
        ))
    });
}

/// Reads from, types into, lists and kills jobs.
pub struct JobControl;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    id: Option<u32>,
    /// For an interactive job. End a line with \n; \u0003 is Ctrl-C
    input: Option<String>,
    /// Seconds to wait for the job's end
    wait: Option<u64>,
    #[serde(default)]
    kill: bool,
}

#[async_trait]
impl TypedTool for JobControl {
    type Args = Args;
    const NAME: &'static str = "job";
    const DESCRIPTION: &'static str = include_str!("descriptions/job.md");

    async fn effects(&self, args: &Args, call: &CallContext) -> Result<Effects, ToolError> {
        // What is typed into a shell is a command like any other, with all the rights of that shell.
        let runs: Vec<_> = args.input.iter().filter(|input| !input.is_empty()).cloned().collect();
        let grants =
            args.id.filter(|_| !runs.is_empty()).map(|job| call.env().grants_of(job)).unwrap_or_default();
        Ok(Effects { runs, grants, exclusive: true, ..Effects::default() })
    }

    async fn run(&self, args: Args, call: &CallContext) -> Output {
        let Some(id) = args.id else {
            let lines: Vec<_> = call
                .env()
                .jobs()
                .await?
                .iter()
                .map(|job| format!("job {}: {}", job.id, job.command))
                .collect();
            return said(if lines.is_empty() { "No job is running.".into() } else { lines.join("\n") });
        };
        let mut watch = Watch::new(call, id);
        if let Some(input) = args.input.filter(|input| !input.is_empty()) {
            call.env().type_into(id, input.into()).await?;
        }
        match args.wait {
            _ if args.kill => watch.kill().await?,
            Some(seconds) => {
                watch.follow(Until::AllEnd, Duration::from_secs(seconds.min(MAX_SECONDS))).await?
            }
            None => watch.follow(Until::Quiet, DEFAULT_WAIT).await?,
        }
        let ended = watch.exit.as_ref().filter(|exit| exit.survivors == 0).map(|exit| match args.kill {
            true => format!("Job {id} was killed"),
            false => format!("Job {id} has ended, with exit code {}", exit.code),
        });
        // Telling the time also shows the loop guard that a long wait is progress.
        let ended = ended.or_else(|| args.wait.map(|_| format!("It has run for {} s", watch.age.as_secs())));
        watch.report(if watch.cancelled { CallStatus::Cancelled } else { CallStatus::Ok }, ended)
    }
}
