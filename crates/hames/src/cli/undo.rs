//! `hames diff`, `undo`, `redo` and `rewind`.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use clap::Args;
use hames_protocol::methods::*;
use hames_protocol::{Client, SessionId};

use super::args::{AgentArgs, ConfigArgs};
use super::output::{inert, print, progress};
use super::{Failure, host};

const MAX_LISTED: usize = 40;
const MAX_UNCOVERED: usize = 8;

#[derive(Args)]
pub struct DiffArgs {
    /// The session; by default, this folder's latest
    id: Option<String>,
    /// Only this turn; by default, all that are not undone
    #[arg(long, value_name = "N")]
    turn: Option<u64>,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Args)]
pub struct RestoreArgs {
    /// The session; by default, this folder's latest
    id: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Leave alone the changes that may be yours
    #[arg(long)]
    keep_doubtful: bool,
    /// Take those back too
    #[arg(long, conflicts_with = "keep_doubtful")]
    take_doubtful: bool,
    /// Undo even over your later changes, and remove what may be an only copy; `hames redo` brings both back
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Args)]
// It is refused, with the remedy.
#[command(mut_arg("force", |flag| flag.hide(true)))]
pub struct RedoArgs {
    #[command(flatten)]
    pub restore: RestoreArgs,
}

#[derive(Args)]
pub struct RewindArgs {
    /// The first turn to take back, from 1
    turn: u64,
    /// Take back only this
    #[arg(long, value_parser = ["files", "conversation"])]
    only: Option<String>,
    #[command(flatten)]
    restore: RestoreArgs,
}

async fn find(
    config: &ConfigArgs,
    id: Option<String>,
) -> Result<(Arc<dyn Client>, SessionId, Setup), Failure> {
    let setup = host::setup(config, &AgentArgs::default())?;
    let client = host::client(&setup)?;
    let session = host::session(&*client, &setup, id).await?;
    Ok((client, session, setup))
}

pub async fn diff(DiffArgs { id, turn, config }: DiffArgs) -> Result<(), Failure> {
    let (client, session, setup) = find(&config, id).await?;
    match client.call(DiffParams::new(session).turn(turn).setup(setup)).await?.strip_suffix('\n') {
        Some(text) => print(text),
        None => {
            progress("no change of the agent's is on record");
            Ok(())
        }
    }
}

pub async fn rewind(RewindArgs { turn, only, restore: args }: RewindArgs) -> Result<(), Failure> {
    let takes = |what: &str| only.as_ref().is_none_or(|only| only == what);
    restore(args, Way::Rewind { turn, files: takes("files"), conversation: takes("conversation") }).await
}

pub async fn restore(args: RestoreArgs, way: Way) -> Result<(), Failure> {
    let RestoreArgs { id, yes, keep_doubtful, take_doubtful, force, config } = args;
    if force && way == Way::Redo {
        return Err(Failure::usage(
            "a redo cannot be forced; move what is in its way aside, and run it again",
        ));
    }
    let (client, session, setup) = find(&config, id).await?;
    let params =
        RestoreParams::new(session, way).keep_doubtful(keep_doubtful).force(force).preview(true).setup(setup);
    let plan = client.call(params.clone()).await?;
    show(&plan)?;
    if matches!(way, Way::Rewind { conversation: true, .. }) {
        print("forget the conversation from that turn on; it stays in the log")?;
    }
    if yes && !take_doubtful && !plan.doubtful.is_empty() {
        return Err(Failure::usage(
            "nothing was changed, as some changes may be yours; add --keep-doubtful or --take-doubtful",
        ));
    }
    confirm(yes)?;
    let Restoration { failed, conflicts, gaps, turns, .. } = client.call(params.preview(false)).await?;
    listed("failed", &failed)?;
    match failed.len() + conflicts.len() + gaps.len() {
        0 if way == Way::Redo || turns.is_empty() => progress("done"),
        0 => progress("done; `hames redo` puts the files back"),
        left => {
            let way_on = match way {
                Way::Redo => "move what is in the way aside, and redo again",
                _ => "for a file that was left, clear the way and undo again, or add --force",
            };
            return Err(Failure::failed(format!(
                "done in part: {left} of the above could not be restored; {way_on}"
            )));
        }
    }
    Ok(())
}

fn listed(label: &str, lines: &[String]) -> Result<(), Failure> {
    let label = if label.is_empty() { String::new() } else { format!("{label}: ") };
    lines
        .iter()
        .take(MAX_LISTED)
        .try_for_each(|line| print(&format!("{label}{}", inert(&line.replace('\n', "\\n")))))?;
    if lines.len() > MAX_LISTED {
        print(&format!("{label}and {} more", lines.len() - MAX_LISTED))
    } else {
        Ok(())
    }
}

fn show(plan: &Restoration) -> Result<(), Failure> {
    match plan.turns[..] {
        [] => {}
        [turn] => progress(&format!("turn {turn} of {}", plan.last_turn)),
        [first, .., last] => progress(&format!("turns {first} to {last} of {}", plan.last_turn)),
    }
    listed("conflict, left as it is", &plan.conflicts)?;
    listed("cannot restore", &plan.gaps)?;
    listed("may be your change, not the agent's", &plan.doubtful)?;
    listed("", &plan.steps)?;
    if !plan.uncovered.is_empty() {
        let (some, rest) = plan.uncovered.split_at(plan.uncovered.len().min(MAX_UNCOVERED));
        let more = if rest.is_empty() { String::new() } else { format!(", and {} more", rest.len()) };
        progress(&format!("left in place, as checkpoints do not cover {}{more}", some.join(", ")));
    }
    Ok(())
}

pub fn confirm(yes: bool) -> Result<(), Failure> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Failure::usage("nothing was changed; add --yes to go ahead"));
    }
    progress("Go ahead? [y/N]");
    let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    matches!(&*answer.trim().to_lowercase(), "y" | "yes")
        .then_some(())
        .ok_or_else(|| Failure::failed("nothing was changed"))
}
