//! `hames import`.

mod plan;
mod session;

use clap::Args;
use hames_bridge::import::{survey, user_folders};

use super::args::{AgentArgs, ConfigArgs};
use super::output::{print_table, progress};
use super::undo::confirm;
use super::{Failure, host};
use plan::Plan;

#[derive(Args)]
pub struct ImportArgs {
    /// Only from this agent
    #[arg(long, value_parser = ["claude", "codex", "cursor", "opencode"], ignore_case = true)]
    from: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// List this project's latest sessions of Claude Code and Codex
    #[arg(long, conflicts_with = "session")]
    list_sessions: bool,
    /// Copy a session and print its id: the latest, the one whose id starts in this way, or a file
    #[arg(long, value_name = "ID")]
    session: Option<Option<String>>,
    #[command(flatten)]
    config: ConfigArgs,
}

pub async fn run(args: ImportArgs) -> Result<(), Failure> {
    let setup = host::setup(&args.config, &AgentArgs::default())?;
    let (runtime, host) = (host::runtime(&setup)?, host::host(&setup)?);
    let project = runtime.project(&setup)?;
    let from = args.from.unwrap_or_default().to_lowercase();
    let mut user = user_folders(&setup.env);
    user.retain(|(folder, _)| folder[1..].starts_with(&from));
    if args.list_sessions {
        return session::list(&project, &user);
    }
    if let Some(id) = args.session {
        return session::copy(&runtime, &setup, &project, &user, id).await;
    }

    let home = setup.env.get("HOME").and_then(|home| std::fs::canonicalize(home).ok());
    let mut plan = Plan::new(&project, home, &host, runtime.memory(&setup)?.library);
    let found = survey(&project, &user);
    let chosen = found.into_iter().filter(|found| found.agent.to_lowercase().starts_with(&from));
    let rows: Vec<_> = chosen.map(|found| plan.consider(found)).collect();
    if rows.is_empty() {
        progress(
            "no set-up of Claude Code, Codex, Cursor or OpenCode was found, here or in your home folder",
        );
        return Ok(());
    }
    print_table(["from", "what", ""], rows.into_iter())?;
    if plan.is_empty() {
        progress("there is nothing to add");
        return Ok(());
    }
    confirm(args.yes)?;
    plan.carry_out().await.map_err(Failure::failed)?;
    progress("done; `hames loaded` shows what a session here gets");
    Ok(())
}
