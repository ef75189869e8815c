//! `hames sandbox`.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use hames::Sandbox;
use hames::parts::{Command, Env, Traffic};
use hames_protocol::Rule;

use super::args::{AgentArgs, ConfigArgs, RightsArgs};
use super::output::{print, print_json, progress};
use super::signals::Signals;
use super::{Failure, host};

/// Of what is printed between two polls.
const MAX_OUTPUT_BYTES: usize = 32 << 20;
const KEPT_BYTES: usize = 32 << 10;

#[derive(Args)]
pub struct SandboxArgs {
    /// A program and its arguments, or one script. It gets no input, and its errors join its output
    #[arg(last = true)]
    command: Vec<String>,
    /// Print the report as JSON
    #[arg(long, conflicts_with = "command")]
    json: bool,
    /// Let your browser reach this port of the sandbox; may be repeated
    #[arg(long, value_name = "PORT", requires = "command")]
    forward: Vec<u16>,
    #[command(flatten)]
    rights: RightsArgs,
    #[command(flatten)]
    config: ConfigArgs,
}

pub async fn run(args: SandboxArgs) -> Result<(), Failure> {
    let setup = host::setup(&args.config, &AgentArgs { rights: args.rights, ..AgentArgs::default() })?;
    let Sandbox { env, protection, notices, .. } = host::runtime(&setup)?.sandbox(&setup)?;
    notices.iter().for_each(|notice| progress(&format!("hames: {notice}")));
    let text = match (&args.command[..], protection) {
        ([], protection) if args.json => return print_json(&protection),
        ([], None) => return print("no sandbox on this machine is used"),
        ([], Some(protection)) => {
            print(&format!(
                "{:?}: outside the writable folders, commands can neither write nor read your usual credential files, and the network is off",
                protection.backend
            ))?;
            return protection.gaps().iter().try_for_each(|gap| print(&format!("but {gap}")));
        }
        ([script], _) => script.clone(),
        (words, _) => shlex::try_join(words.iter().map(String::as_str)).map_err(Failure::usage)?,
    };
    let mut signals = Signals::listen().map_err(Failure::failed)?;
    let command = Command::new(text, env.folder().map_or(setup.folder, Into::into), MAX_OUTPUT_BYTES);
    let result = tokio::select! {
        result = follow(&*env, command, &args.forward) => result,
        () = refuse_hosts(&*env) => Ok(()),
        failure = signals.next() => Err(Failure { message: String::new(), ..failure }),
    };
    env.close().await;
    result
}

pub async fn refuse_hosts(env: &dyn Env) {
    loop {
        if let Traffic::Wants(_) = env.traffic().await {
            env.settle(false);
        }
    }
}

async fn follow(env: &dyn Env, command: Command, forward: &[u16]) -> Result<(), Failure> {
    for port in forward {
        let local = env.forward(*port).await.map_err(Failure::failed)?;
        progress(&format!("hames: port {port} of the sandbox is at http://127.0.0.1:{local}"));
    }
    let (job, mut last) = (env.spawn(command.clone()).await.map_err(Failure::failed)?, Vec::new());
    let code = loop {
        let poll = env.poll(job, Duration::from_millis(20)).await.map_err(Failure::failed)?;
        let (head, omitted, tail) = poll.output.parts();
        let output = [head, tail].concat();
        io::stdout().write_all(&output).and_then(|()| io::stdout().flush()).map_err(Failure::failed)?;
        if omitted > 0 {
            progress(&format!("hames: {omitted} bytes came too fast, and are left out"));
        }
        last.extend(output);
        last.drain(..last.len().saturating_sub(KEPT_BYTES));
        if let Some(exit) = poll.exit {
            break exit.code;
        }
    };
    let denials = env.denials(&command, &String::from_utf8_lossy(&last));
    if !denials.is_empty() {
        progress(&format!("hames: the sandbox blocked this; it needs {}", Rule::list(&denials)));
    }
    if code == 0 { Ok(()) } else { Err(Failure { code: code as u8, message: String::new() }) }
}
