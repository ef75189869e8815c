use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{Command, EnvError, ToolError, TypedTool};
use hames_protocol::{CallStatus, Effects, Hash, Rule, RuleKind};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::job::{MAX_SECONDS, Until, Watch, announce_exit};
use crate::{Output, paths, seen};

/// The key of the last command that the sandbox stopped.
const BLOCKED: &str = "blocked";
/// Long enough to see a job fail at its start, or show its first prompt.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// What programs say when they wanted a person.
const WANTS_TERMINAL: &[&str] = &["/dev/tty", "not a tty", "terminal", "editor", "eoferror", "askpass"];
/// Programs that, given no argument, only wait for input.
const WANTS_INPUT: &[&str] = &["cat", "read", "bash", "sh", "python", "python3", "node", "irb", "sqlite3"];

/// Runs a command. Its fields are the settings of its row.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Shell {
    /// Seconds, for a call that names no timeout.
    timeout: u64,
}

impl Default for Shell {
    fn default() -> Self {
        Self { timeout: 120 }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    #[serde(alias = "cmd")]
    command: String,
    /// Seconds, for a slow command
    timeout: Option<u64>,
    /// Keep it running as a job; you are told when it exits. With a timeout, your turn waits for that
    #[serde(default, alias = "run_in_background")]
    background: bool,
    /// A job on a terminal that you can type into
    #[serde(default)]
    interactive: bool,
    /// Only after the sandbox has named them
    #[serde(default)]
    grants: Vec<String>,
    /// Where to run this one command. `cd` does as well, so the model is not told of it.
    #[serde(alias = "cwd")]
    #[schemars(skip)]
    workdir: Option<String>,
    /// Some models are trained to send this.
    #[serde(rename = "description")]
    #[schemars(skip)]
    _description: Option<String>,
}

#[async_trait]
impl TypedTool for Shell {
    type Args = Args;
    const NAME: &'static str = "shell";
    const DESCRIPTION: &'static str = include_str!("descriptions/shell.md");

    async fn effects(&self, args: &Args, call: &CallContext) -> Result<Effects, ToolError> {
        if args.command.trim().is_empty() || args.command.contains('\0') {
            return Err(ToolError::new(
                r#"The command is empty or holds a NUL. Try again with one such as {"command": "ls"}."#,
            ));
        }
        let mut grants = Vec::new();
        for text in &args.grants {
            grants.push(grant(call, text).await?);
        }
        let repeats = !grants.is_empty()
            && call.value(BLOCKED).is_some_and(|blocked| blocked == json!(Hash::of(&args.command)));
        Ok(Effects { runs: vec![args.command.clone()], grants, repeats, ..Effects::default() })
    }

    async fn run(&self, args: Args, call: &CallContext) -> Output {
        let own_files = seen::named_in(call, &args.command).await;
        let mut notes = Vec::new();
        let (job, command) = start(&args, call).await?;
        let mut watch = Watch::new(call, job);
        let is_job = args.background || args.interactive;
        let seconds = args.timeout.filter(|seconds| *seconds > 0).unwrap_or(self.timeout).min(MAX_SECONDS);
        if is_job {
            watch.follow(Until::Quiet, FIRST_LOOK).await?;
        } else {
            watch.follow(Until::ShellExits, Duration::from_secs(seconds)).await?;
        }

        let status = match watch.exit.clone() {
            _ if watch.cancelled => {
                watch.kill().await?;
                notes.push(
                    "Cancelled: its processes were ended, and it may have done part of its work".into(),
                );
                CallStatus::Cancelled
            }
            None if is_job => {
                announce_exit(
                    call,
                    job,
                    args.command.clone(),
                    args.timeout.filter(|_| !args.interactive).map(|_| Duration::from_secs(seconds)),
                );
                CallStatus::Ok
            }
            None => {
                watch.kill().await?;
                notes.push(format!(r#"Timed out after {seconds} s, and all its processes were ended. If it needs longer, pass a larger "timeout" or "background": true"#));
                CallStatus::Error
            }
            Some(exit) => {
                let text = watch.text().to_lowercase();
                if exit.code != 0 || text.is_empty() {
                    notes.push(format!(
                        "Exit code {}{}",
                        exit.code,
                        if text.is_empty() { ", no output" } else { "" }
                    ));
                }
                let last_words = &text[text.ceil_char_boundary(text.len().saturating_sub(400))..];
                let wanted_person =
                    exit.code != 0 && WANTS_TERMINAL.iter().any(|sign| last_words.contains(sign));
                if !args.interactive && (wanted_person || WANTS_INPUT.contains(&args.command.trim())) {
                    notes.push(r#"There is no input, terminal or editor here. Give the answer as a flag or through a pipe, or pass "interactive": true"#.into());
                }
                if let Some(next) =
                    exit.folder.filter(|next| *next != command.folder && !is_job && args.workdir.is_none())
                {
                    paths::set_working_folder(call, &next);
                    notes.push(format!("Commands and relative paths now start in {}", place(call, &next)));
                }
                if exit.code == 0 { CallStatus::Ok } else { CallStatus::Error }
            }
        };
        let denials = call.env().denials(&command, &watch.text());
        if !denials.is_empty() {
            call.set_value(BLOCKED, json!(Hash::of(&args.command)));
            notes.push(format!(
                r#"The sandbox blocked this, perhaps after part of its work. If the task needs it, run what is left with "grants": {}, which asks the user"#,
                json!(denials)
            ));
        }
        seen::refresh(call, own_files).await;
        watch.report(status, notes)
    }
}

/// One thing, named exactly, so that the person sees all that they would allow.
async fn grant(call: &CallContext, text: &str) -> Result<Rule, ToolError> {
    let rule = text.parse::<Rule>().ok().filter(|rule| {
        !rule.pattern.contains('*') && !matches!(rule.kind, RuleKind::Tool | RuleKind::Command)
    });
    let rule = rule.filter(|rule| rule.kind != RuleKind::Host || !rule.pattern.contains('/')).ok_or_else(|| {
        format!(r#"{text:?} is not a grant. Leave "grants" out, or use read(PATH), write(PATH), host(NAME), port(N), socket(PATH) or unsandboxed, without *."#)
    })?;
    Ok(match rule.path() {
        Some(_) => {
            let slash = if rule.pattern.ends_with('/') { "/" } else { "" };
            let real = paths::resolve(call, &rule.pattern).await?.path;
            Rule::new(rule.kind, format!("{}{slash}", real.display()))
        }
        None if rule.kind == RuleKind::Unsandboxed => Rule::new(rule.kind, ""),
        None => rule,
    })
}

/// Returns the job and how it was started.
async fn start(args: &Args, call: &CallContext) -> Result<(u32, Command), ToolError> {
    let folder = paths::absolute(call, args.workdir.as_deref().unwrap_or("."))?.components().collect();
    let command = Command::new(args.command.clone(), folder, call.output_limit()).terminal(args.interactive);
    match call.env().spawn(command.clone()).await {
        // The command was meant for the folder that is gone, and `rm -r *` must not run in another.
        Err(EnvError::NoFolder(gone)) if args.workdir.is_none() && gone != call.project() => {
            paths::set_working_folder(call, call.project());
            Err(ToolError::new(format!(
                "The command did not run: its working folder, {}, no longer exists. Commands and relative paths now start in the project root. \
                 Send the command again if it is right there.",
                place(call, &gone)
            )))
        }
        started => Ok((started?, command)),
    }
}

fn place(call: &CallContext, folder: &Path) -> String {
    match folder.strip_prefix(call.project()) {
        Ok(inside) if inside.as_os_str().is_empty() => "the project root".into(),
        Ok(inside) => format!("{}/", inside.display()),
        Err(_) => folder.display().to_string(),
    }
}
