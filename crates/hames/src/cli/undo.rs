//! `hames diff`, `undo`, `redo` and `rewind`.

use std::io::{self, IsTerminal};

use clap::Args;
use hames::parts::{Signer, StoreError};
use hames::protocol::methods::Setup;
use hames::protocol::{FilesRestored, Fragment, HistoryCompacted, Payload, SessionId};
use hames_env::checkpoints::{Plan, Shadow};
use hames_kernel::Opening;

use super::args::{AgentArgs, ConfigArgs};
use super::output::{print, progress};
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
    #[command(flatten)]
    config: ConfigArgs,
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

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Undo,
    Redo,
    Rewind { turn: u64, files: bool, conversation: bool },
}

/// In the session's own folder, if that is still there.
fn within(opening: &Opening, setup: Setup) -> Setup {
    let own = Some(opening.state().folder.clone()).filter(|folder| folder.is_dir());
    Setup { folder: own.unwrap_or(setup.folder), ..setup }
}

fn unreadable(error: io::Error) -> Failure {
    Failure::failed(format!("cannot use the checkpoints: {error}"))
}

pub async fn diff(DiffArgs { id, turn, config }: DiffArgs) -> Result<(), Failure> {
    let setup = host::setup(&config, &AgentArgs::default())?;
    let (store, session) = host::session(&setup, id).await?;
    let (setup, opening) = match Opening::resume(store, session.clone()).await {
        Err(StoreError::Locked(_)) => (setup, None),
        other => other.map(|opening| (within(&opening, setup), Some(opening))).map_err(Failure::failed)?,
    };
    let text = host::runtime(&setup)?
        .checkpoints(&setup)?
        .diff(&session, turn, opening.is_none())
        .map_err(unreadable)?;
    match text.strip_suffix('\n') {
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
    let setup = host::setup(&args.config, &AgentArgs::default())?;
    let (store, session) = host::session(&setup, args.id.clone()).await?;
    // As its writer, so that no turn runs meanwhile.
    let opening = Opening::resume(store, session.clone()).await.map_err(Failure::failed)?;
    let setup = within(&opening, setup);
    let runtime = host::runtime(&setup)?;
    let (shadow, signer) =
        (runtime.checkpoints(&setup)?, runtime.agent(&setup)? as std::sync::Arc<dyn Signer>);
    let mut events = Vec::<Payload>::new();
    if let Way::Rewind { turn, conversation, .. } = way {
        let state = serde_json::to_value(opening.before_turn(turn).await.map_err(Failure::usage)?)
            .map_err(Failure::failed)?;
        events.extend(conversation.then(|| {
            HistoryCompacted { cause: format!("the user rewound to before turn {turn}"), state }.into()
        }));
    }
    let rewinds = !events.is_empty();
    let plan = plan(&shadow, &session, way, !args.keep_doubtful).map_err(unreadable)?;
    match &plan {
        Some(plan) => show(plan)?,
        None if rewinds => {}
        None if way == Way::Redo => return Err(Failure::failed("nothing was undone in this session")),
        None => {
            return Err(Failure::failed(
                "no change of the agent's is on record: it made none, they are undone already, or their checkpoints are gone",
            ));
        }
    }
    if rewinds {
        print("forget the conversation from that turn on; it stays in the log")?;
    }
    confirm(args.yes)?;

    let (mut note, mut left) = (None, 0);
    if let Some(plan) = &plan {
        let failed = shadow.apply(plan).map_err(Failure::failed)?;
        listed("failed", &failed)?;
        left = failed.len() + plan.conflicts.len() + plan.gaps.len();
        events.push(FilesRestored { turns: plan.turns.clone(), redo: way == Way::Redo }.into());
        let what = if way == Way::Redo {
            "put back changes of yours that had been undone"
        } else {
            "undid changes of yours"
        };
        let rest = if left > 0 { " Some could not be." } else { "" };
        let steps = hames_kernel::shorten(&plan.steps().join(", "), 2_000);
        note = Some(format!("The user {what}: {steps}.{rest} Read a file again before you rely on it."))
            .filter(|_| !rewinds || left > 0);
    } else if matches!(way, Way::Rewind { files: false, .. }) {
        note = Some("The user removed later turns from this conversation. What those changed in the files is still there.".into());
    }
    opening
        .amend(Some(signer), events, note.map(|note| Fragment::new("undo", note)))
        .await
        .map_err(Failure::failed)?;
    if left > 0 {
        return Err(Failure::failed(format!("done in part: {left} of the above could not be restored")));
    }
    progress(if way == Way::Redo || plan.is_none() {
        "done"
    } else {
        "done; `hames redo` puts the files back"
    });
    Ok(())
}

fn plan(shadow: &Shadow, session: &SessionId, way: Way, with_doubtful: bool) -> io::Result<Option<Plan>> {
    match way {
        Way::Undo => shadow.undo(session, None, with_doubtful),
        Way::Redo => shadow.redo(session),
        Way::Rewind { turn, files: true, .. } => shadow.undo(session, Some(turn), with_doubtful),
        Way::Rewind { .. } => Ok(None),
    }
}

fn listed(label: &str, lines: &[String]) -> Result<(), Failure> {
    let label = if label.is_empty() { String::new() } else { format!("{label}: ") };
    lines
        .iter()
        .take(MAX_LISTED)
        .try_for_each(|line| print(&format!("{label}{}", line.replace('\n', "\\n"))))?;
    if lines.len() > MAX_LISTED {
        print(&format!("{label}and {} more", lines.len() - MAX_LISTED))
    } else {
        Ok(())
    }
}

fn show(plan: &Plan) -> Result<(), Failure> {
    listed("conflict, left as it is", &plan.conflicts)?;
    listed("cannot restore", &plan.gaps)?;
    listed("may be your change, not the agent's", &plan.doubtful)?;
    listed("", &plan.steps())?;
    if !plan.uncovered.is_empty() {
        let (some, rest) = plan.uncovered.split_at(plan.uncovered.len().min(MAX_UNCOVERED));
        let more = if rest.is_empty() { String::new() } else { format!(", and {} more", rest.len()) };
        progress(&format!("checkpoints do not cover {}{more}", some.join(", ")));
    }
    Ok(())
}

fn confirm(yes: bool) -> Result<(), Failure> {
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
