//! `hames exec`: one turn, with nobody there to ask.

pub mod report;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_agent::AnswerSchema;
use hames_protocol::methods::*;
use hames_protocol::{Client, InputKind, Notification, OnlyCall, Outcome, SessionId, TurnEnded, TurnOptions};
use report::Report;

use super::args::ExecArgs;
use super::files::{read, read_text};
use super::piped::{Piped, SILENCE};
use super::signals::Signals;
use super::{Failure, daemon, exit, host};

const GO_ON: &str = "Continue.";

/// With `call`, the turn makes that instead of taking a prompt.
pub async fn run(args: ExecArgs, call: Option<OnlyCall>) -> Result<(), Failure> {
    let mut report = Report::new(args.json);
    let result = carry_out(args, call, &mut report).await;
    report.finish(result)
}

async fn carry_out(args: ExecArgs, call: Option<OnlyCall>, report: &mut Report) -> Result<(), Failure> {
    let mut signals = Signals::listen().map_err(Failure::failed)?;
    let labels = args.label.iter().cloned().collect();
    let setup = Setup {
        entry: "exec".into(),
        labels,
        headless: !args.detach,
        ..host::setup(&args.config, &args.agent)?
    };
    let setup = host::in_worktree(setup, args.worktree.as_deref()).await?;
    let client = &*if args.detach { daemon::connect(&setup).await? } else { host::client(&setup)? };
    let mut options = TurnOptions {
        output_schema: args.output_schema.as_deref().map(schema).transpose()?,
        verify: args.verify.clone(),
        goal: args.goal.clone(),
        call,
        ..TurnOptions::default()
    };
    let images = args.image.iter().map(|path| image(path)).collect::<Result<Vec<_>, _>>()?;

    let wanted = args
        .resume
        .clone()
        .map(FindParams::Id)
        .or(args.latest.then(|| FindParams::Latest(setup.folder.clone())));
    let resumes = wanted.is_some();
    let (is_far, relocate) = (setup.env.contains_key("HAMES_URL"), args.config.folder.is_some());
    let open = async {
        match wanted {
            Some(wanted) => {
                client.call(ResumeParams::new(client.call(wanted).await?, setup).relocate(relocate)).await
            }
            None => client.call(CreateParams::new(setup)).await,
        }
    };
    let opened = tokio::select! {
        opened = open => opened?,
        // A fleet may have no worker free for a long time. Here, a session is opened at once, and then cleared away.
        failure = signals.next(), if is_far => return Err(failure),
    };
    let session = &opened.session;
    client.call(SubscribeParams::new(session.clone()).after(opened.seq)).await?;

    let mut piped = Piped::open(args.prompt.as_deref() == Some("-"));
    piped.ended |= options.call.is_some();
    let started = async {
        let texts = if options.call.is_some() {
            Vec::new()
        } else {
            prompt(args.prompt.clone(), resumes, &mut piped, report).await?
        };
        if let Some(unfinished) = opened.unfinished.clone().filter(|_| texts == [GO_ON]) {
            if let (None, Some(check)) = (&options.verify, &unfinished.verify) {
                report.notice(&format!("the task keeps its check: {check}"));
            }
            (options.verify, options.output_schema) =
                (options.verify.or(unfinished.verify), options.output_schema.or(unfinished.output_schema));
        }
        for port in args.forward {
            let local = client.call(ForwardParams::new(session.clone(), port)).await?;
            report.notice(&format!("port {port} of the sandbox is at http://127.0.0.1:{local}"));
        }
        let mut content: Vec<_> =
            texts.into_iter().map(|text| InputContent::Text { text }).chain(images).collect();
        // Only the argument can name a command, and piped text never.
        if let Some(typed) = args.prompt.as_deref().and_then(|prompt| prompt.strip_prefix('/')) {
            let (name, arguments) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
            // A server that is still starting has not listed its prompts.
            if name.starts_with("mcp__")
                || client
                    .call(CommandsParams::new(session.clone()))
                    .await?
                    .iter()
                    .any(|command| command.name == name)
            {
                content[0] = InputContent::Command { name: name.into(), arguments: arguments.into() };
            }
        }
        Ok(client.call(StartParams::new(session.clone(), "").content(content).options(options)).await?)
    };
    let started = tokio::select! {
        started = started => started,
        failure = signals.next() => Err(failure),
    };
    if let Err(failure) = started {
        if !resumes {
            client.call(DeleteParams { session: Some(session.clone()), ..Default::default() }).await?;
        } else if !args.detach {
            client.call(CloseParams::new(session.clone())).await?;
        }
        return Err(failure);
    }

    report.opened(&opened);
    if args.detach {
        report.detached(session);
        return Ok(());
    }
    let (ended, signal) = follow(client, session, &mut piped, &mut signals, report).await?;
    let stopped_jobs = client.call(CloseParams::new(session.clone())).await?.stopped_jobs;
    while let Some(notification) = client.notification().await
        && show(notification, report)
    {}
    let failure = signal.or(report.failure(client, &ended).await);
    report.ended(ended, stopped_jobs);
    failure.map_or(Ok(()), Err)
}

/// What a turn's end means for the command, unless it is done.
pub fn failure(ended: &TurnEnded) -> Option<Failure> {
    let code = match ended.outcome {
        Outcome::Done => return None,
        Outcome::Failed | Outcome::Interrupted => exit::FAILED,
        Outcome::Limit => exit::LIMIT,
        Outcome::Provider => exit::PROVIDER,
    };
    Some(Failure { code, message: ended.error.clone().unwrap_or_default() })
}

/// Reports the turn until it ends. Also returns the signal that interrupted it, if one did.
async fn follow(
    client: &dyn Client,
    session: &SessionId,
    piped: &mut Piped,
    signals: &mut Signals,
    report: &mut Report,
) -> Result<(TurnEnded, Option<Failure>), Failure> {
    let (mut ended, mut signal) = (pin!(client.call(WaitParams::new(session.clone()))), None);
    loop {
        tokio::select! {
            ended = &mut ended => return Ok((ended?, signal)),
            Some(notification) = client.notification() => drop(show(notification, report)),
            text = piped.later(), if !piped.ended => {
                let steered = async {
                    let content = Vec::from_iter(Some(text?).filter(|text| !text.trim().is_empty()).map(|text| InputContent::Text { text }));
                    if !content.is_empty() {
                        client.call(InputParams::new(session.clone(), InputKind::Steer, content)).await?;
                    }
                    Ok::<_, Failure>(())
                };
                if let Err(failure) = steered.await {
                    report.notice(&format!("late input is left out: {}", failure.message));
                }
            }
            failure = signals.next() => {
                // After a second signal, the helper is left to clean up as it would after a crash.
                if signal.is_some() {
                    return Err(failure);
                }
                signal = Some(failure);
                client.call(InterruptParams::new(session.clone())).await?;
            }
        }
    }
}

/// Says whether more will follow.
fn show(notification: Notification, report: &mut Report) -> bool {
    match notification {
        Notification::Event { event, .. } => report.event(&event),
        Notification::Delta { delta, .. } => report.delta(&delta),
        Notification::Closed { .. } => return false,
        _ => {}
    }
    true
}

async fn prompt(
    argument: Option<String>,
    resumes: bool,
    piped: &mut Piped,
    report: &mut Report,
) -> Result<Vec<String>, Failure> {
    let needs_input =
        argument.as_deref().map_or(!resumes && !io::stdin().is_terminal(), |argument| argument == "-");
    let text = piped.gather(if needs_input { Duration::MAX } else { SILENCE }).await?;
    if !piped.ended {
        report.notice(
            "standard input is open but silent, so the run starts; text that comes later is added to it",
        );
    }
    let texts: Vec<_> = argument
        .filter(|argument| argument != "-")
        .into_iter()
        .chain([text])
        .filter(|text| !text.trim().is_empty())
        .collect();
    match (texts.is_empty(), resumes) {
        (true, false) => {
            Err(Failure::usage("there is no task; give one, as in: hames exec \"fix the failing test\""))
        }
        (true, true) => Ok(vec![GO_ON.into()]),
        _ => Ok(texts),
    }
}

fn image(path: &Path) -> Result<InputContent, Failure> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(InputContent::Image { name, base64: BASE64_STANDARD.encode(read("--image", path)?) })
}

fn schema(path: &Path) -> Result<serde_json::Value, Failure> {
    let wrong = |problem: String| Failure::usage(format!("--output-schema: {}: {problem}", path.display()));
    let text = read_text("--output-schema", path)?;
    let schema: serde_json::Value =
        serde_json::from_str(&text).map_err(|error| wrong(format!("this is not JSON: {error}")))?;
    AnswerSchema::new(schema.clone()).map(|_| schema).map_err(wrong)
}
