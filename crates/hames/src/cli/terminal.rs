//! `hames` without a subcommand, `hames attach` and `hames review`.

use clap::Args;

use super::Failure;
use super::args::{AgentArgs, AttachArgs, ConfigArgs};

#[derive(Args)]
pub struct TerminalArgs {
    /// The first task
    pub prompt: Option<String>,
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub config: ConfigArgs,
}

#[derive(Args)]
pub struct ReviewArgs {
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub config: ConfigArgs,
}

pub async fn run(_args: TerminalArgs) -> Result<(), Failure> {
    Err(Failure::failed("not built"))
}

pub async fn attach(_args: AttachArgs) -> Result<(), Failure> {
    Err(Failure::failed("not built"))
}

pub async fn review(_args: ReviewArgs) -> Result<(), Failure> {
    Err(Failure::failed("not built"))
}
