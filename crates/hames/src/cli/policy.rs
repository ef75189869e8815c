//! `hames policy`.

use clap::{Args, Subcommand};
use hames::parts::Decision;
use hames_protocol::Rule;
use hames_protocol::methods::*;

use super::args::{AgentArgs, ConfigArgs, RightsArgs};
use super::output::print;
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
