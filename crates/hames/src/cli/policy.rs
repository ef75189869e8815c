//! `hames policy` and `hames trust`.

use std::io::IsTerminal;

use clap::{Args, Subcommand};
use hames::parts::Decision;
use hames_protocol::Rule;
use hames_protocol::methods::*;

use super::args::{AgentArgs, ConfigArgs, RightsArgs};
use super::output::{print, progress};
use super::{Failure, aside, exec, host};

#[derive(Args)]
pub struct PolicyArgs {
    #[command(subcommand)]
    command: PolicyCommand,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Subcommand)]
enum PolicyCommand {
    /// Say whether something would be allowed, asked about or denied, and why. Nothing is run
    Check {
        /// A command, or such as 'write(/etc/hosts)', 'host(example.com)' or 'unsandboxed(git push)'
        subject: String,
        #[command(flatten)]
        rights: RightsArgs,
    },
    /// List the rules in force, and where each is written
    List,
    /// Have the reviewer's model rate 40 labelled calls, and print its error rates by threshold
    Eval(Box<AgentArgs>),
}

#[derive(Args)]
pub struct TrustArgs {
    /// Withdraw the trust instead
    #[arg(long)]
    remove: bool,
    #[command(flatten)]
    config: ConfigArgs,
}

pub async fn run(PolicyArgs { command, config }: PolicyArgs) -> Result<(), Failure> {
    match command {
        PolicyCommand::Check { subject, rights } => {
            check(&host::setup(&config, &AgentArgs { rights, ..AgentArgs::default() })?, &subject).await
        }
        PolicyCommand::List => {
            let setup = host::setup(&config, &AgentArgs::default())?;
            host::client(&setup)?
                .call(ConfigParams { setup })
                .await?
                .rules
                .iter()
                .try_for_each(|line| print(line))
        }
        PolicyCommand::Eval(agent) => {
            let settings = [("parts.driver.use", "review-trial".into())];
            let (_, ended) = aside::turn(
                host::setup(&config, &agent)?,
                "policy-eval",
                &settings,
                "Rate the labelled calls.",
            )
            .await?;
            exec::failure(&ended).map_or_else(|| print(&ended.answer), Err)
        }
    }
}

async fn check(setup: &Setup, subject: &str) -> Result<(), Failure> {
    let (decision, behind) = host::runtime(setup)?.explain(setup, subject).await?;
    print(&match decision {
        Decision::Allow => "allow".into(),
        Decision::Deny(reason) => format!("deny: {reason}"),
        Decision::Ask(question) if question.rules.is_empty() => format!("ask: {}", question.reason),
        Decision::Ask(question) => {
            format!("ask: {}\n  \"always\" would save {}", question.reason, Rule::list(&question.rules))
        }
    })?;
    behind.iter().try_for_each(|line| print(&format!("  {line}")))
}

pub async fn trust(TrustArgs { remove, config }: TrustArgs) -> Result<(), Failure> {
    let setup = host::setup(&config, &AgentArgs::default())?;
    if remove {
        host::runtime(&setup)?.distrust(&setup)?;
        progress("the project is no longer trusted");
        return Ok(());
    }
    let client = host::client(&setup)?;
    let mut hashes = Vec::new();
    for Untrusted { hash, origin, allows, text, .. } in
        client.call(UntrustedParams { setup: setup.clone() }).await?
    {
        print(&format!("# {origin}, which allows {allows}\n{}\n", text.trim_end()))?;
        hashes.push(hash);
    }
    if hashes.is_empty() {
        progress("nothing in this project waits for trust");
        return Ok(());
    }
    if std::io::stdin().is_terminal() {
        progress("Trust all of this? [y/N]");
        let answer = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        if !matches!(&*answer.trim().to_lowercase(), "y" | "yes") {
            return Err(Failure::failed("nothing was trusted"));
        }
    }
    client.call(TrustParams { hashes, setup }).await?;
    progress("this is trusted until it changes; `hames trust --remove` withdraws that");
    Ok(())
}
