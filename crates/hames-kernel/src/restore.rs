//! Takes turns back: their files through the checkpoints, and their conversation through the log.

use std::collections::BTreeSet;
use std::sync::Arc;

use hames_protocol::methods::{Restoration, RestoreParams, Way};
use hames_protocol::*;

use crate::inbox::input;
use crate::journal::{Entries, Journal, entries, failed, load};
use crate::parts::{Checkpoints, no_checkpoint};
use crate::{Session, SessionError, State, replay, shorten};

const NOTHING: &str = "no change of the agent's is on record: it made none, they are undone already, or their checkpoints are gone";

impl Session {
    /// Undoes, redoes or rewinds, and tells the model with its next request.
    pub async fn restore(&self, params: &RestoreParams) -> Result<Restoration, SessionError> {
        let _idle = self.hold_idle().await?;
        restore(&self.journal, self.parts.checkpoints.as_deref(), Vec::new(), params).await
    }
}

/// `all` is logged first, if anything is.
pub(crate) async fn restore(
    journal: &Arc<Journal>,
    checkpoints: Option<&dyn Checkpoints>,
    mut all: Entries,
    params: &RestoreParams,
) -> Result<Restoration, SessionError> {
    let &RestoreParams { way, preview, .. } = params;
    let mut rewound = None;
    if let Way::Rewind { turn, conversation, .. } = way {
        rewound = Some((turn, state_before(journal, turn).await?)).filter(|_| conversation);
    }
    let worked = turns_that_wrote(journal).await?;
    let files = match (way, checkpoints) {
        (Way::Rewind { files: false, .. }, _) | (Way::Undo | Way::Redo, None) => None,
        (_, Some(checkpoints)) => checkpoints.restore(params, &worked).await.map_err(failed)?,
        (Way::Rewind { turn, .. }, None) => {
            let gaps: Vec<_> = worked.into_iter().filter(|later| *later >= turn).map(no_checkpoint).collect();
            (!gaps.is_empty()).then(|| Restoration { gaps, ..Restoration::default() })
        }
    };
    if files.is_none() && rewound.is_none() {
        return Err(
            failed(if way == Way::Redo { "nothing was undone in this session" } else { NOTHING }).into()
        );
    }
    if !preview {
        let note = note(way, files.as_ref(), rewound.is_some());
        let mut events = Vec::<Payload>::new();
        if let Some((turn, then)) = rewound {
            let state = serde_json::to_value(rewind(&journal.state.borrow(), then)).map_err(failed)?;
            events
                .push(HistoryCompacted::new(format!("the user rewound to before turn {turn}"), state).into());
        }
        events.extend(files.iter().map(|files| {
            let partial = !files.conflicts.is_empty() || !files.failed.is_empty();
            FilesRestored::new(files.turns.clone()).redo(way == Way::Redo).partial(partial).into()
        }));
        let logged = |state: &State| {
            let note = note.map(|note| vec![Content::Fragment(Fragment::new("undo", note))]);
            events.extend(note.map(|note| input(state, InputKind::Inject, note, None)));
            all.extend(entries(Actor::User, events));
            all
        };
        journal.log_with(logged).await?;
    }
    Ok(Restoration { last_turn: journal.state.borrow().last.turn, ..files.unwrap_or_default() })
}

/// The agent's turns with a call that may write, less those whose end says that no file changed.
async fn turns_that_wrote(journal: &Journal) -> Result<Vec<u64>, SessionError> {
    let (mut turns, mut current, mut after) = (BTreeSet::new(), None, 0);
    loop {
        let page = journal.store.read(&journal.id, after).await?;
        let Some(last) = page.iter().map(|event| event.seq).max() else { return Ok(Vec::from_iter(turns)) };
        let telling = page
            .iter()
            .filter(|event| [TurnStarted::KIND, ToolStarted::KIND, TurnEnded::KIND].contains(&&*event.kind));
        for payload in telling.filter_map(|event| event.payload().ok()?) {
            match payload {
                Payload::TurnStarted(started) => {
                    current = started.options.run.is_none().then_some(started.turn)
                }
                Payload::ToolStarted(ToolStarted { effects, .. }) => {
                    turns.extend(current.filter(|_| !effects.writes.is_empty() || !effects.runs.is_empty()))
                }
                Payload::TurnEnded(ended)
                    if ended.outcome == Outcome::Done && ended.changed == ChangedFiles::default() =>
                {
                    turns.remove(&ended.turn);
                }
                _ => {}
            }
        }
        after = last;
    }
}

fn note(way: Way, files: Option<&Restoration>, rewinds: bool) -> Option<String> {
    let Some(Restoration { steps, conflicts, gaps, failed, .. }) = files else {
        let kept = "The user removed later turns from this conversation. What those changed in the files is still there.";
        return matches!(way, Way::Rewind { files: false, .. }).then(|| kept.into());
    };
    let what = if way == Way::Redo {
        "put back changes of yours that had been undone"
    } else {
        "undid changes of yours"
    };
    let is_whole = conflicts.is_empty() && gaps.is_empty() && failed.is_empty();
    let steps = if steps.is_empty() { "no file changed".into() } else { shorten(&steps.join(", "), 2_000) };
    let rest = if is_whole { "" } else { " Some could not be, so those files are as they were." };
    (!rewinds || !is_whole)
        .then(|| format!("The user {what}: {steps}.{rest} Read a file again before you rely on it."))
}

async fn state_before(journal: &Journal, turn: u64) -> Result<State, SessionError> {
    let (store, id) = (&*journal.store, &journal.id);
    let is_it = |payload: &Payload| matches!(payload, Payload::TurnStarted(started) if started.turn == turn);
    let Some((seq, _)) = replay::find(store, id, TurnStarted::KIND, is_it).await? else {
        let last = journal.state.borrow().last.turn;
        return Err(SessionError::Invalid(format!("session {id} has no turn {turn}; its last is {last}")));
    };
    Ok(load(store, id, seq - 1, drop).await?.state)
}

/// The state as it was `then`, except for what cannot be taken back, such as what was spent.
fn rewind(now: &State, State { history, fragments, mut values, .. }: State) -> State {
    values.retain(|key, _| !key.starts_with("setting:"));
    values.extend(now.values.clone().into_iter().filter(|(key, _)| key.starts_with("setting:")));
    let (turn, unfinished, inbox, calls, requests, reply_owed, sealed) = Default::default();
    let gauge = now.gauge.rebased();
    State {
        history,
        fragments,
        gauge,
        values,
        turn,
        unfinished,
        inbox,
        calls,
        requests,
        reply_owed,
        sealed,
        ..now.clone()
    }
}
