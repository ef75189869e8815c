//! Puts a shorter conversation in place of the current one. Until its one event is logged, the old one holds.

use std::sync::Arc;

use hames_protocol::{Actor, Content, ContextAdded, Fragment, HistoryCompacted, Item};

use crate::journal::{entries, failed};
use crate::parts::{CompactRequest, Moment, StoreError};
use crate::{Halt, Session, State, Turn, context};

pub(crate) async fn compact(turn: &Turn, cause: &str, focus: &str) -> Result<(), Halt> {
    let session = &turn.session;
    let compactor = session.lineup().compactor.clone().ok_or_else(|| {
        Halt::Failed("`parts.compactor` is disabled, so the conversation cannot be shortened".into())
    })?;
    turn.reach(Moment::Compacting).await?;
    let (history, prompt) =
        session.read(|state| (state.history.clone(), state.prompt.clone().unwrap_or_default()));
    let items = compactor
        .compact(turn, &CompactRequest { history: &history, focus, room: turn.fill().room() })
        .await?;
    let is_whole = |item: &Item| match item {
        Item::User { .. } => true,
        Item::Step { reply, results } => {
            results.len() == reply.calls.len() && results.iter().all(Option::is_some)
        }
    };
    if items.is_empty() || !items.iter().all(is_whole) {
        let why = "the compactor returned nothing, or a call without its result, so the conversation stays as it is";
        return Err(Halt::Failed(why.into()));
    }
    turn.reach(Moment::Compacted).await?;
    let fragments = context::render(session, &prompt).await?;
    turn.check()?;
    Ok(replace(session, cause, &history, fragments, items).await?)
}

/// Logs `fragments` and `items` as the whole conversation, provided that it is still `before`.
pub(crate) async fn replace(
    session: &Session,
    cause: &str,
    before: &[Arc<Item>],
    fragments: Vec<Fragment>,
    items: Vec<Item>,
) -> Result<(), StoreError> {
    let mut outcome = Ok(());
    let compacted = |state: &State| {
        let mut next = State {
            history: Vec::new(),
            fragments: Vec::new(),
            gauge: state.gauge.rebased(),
            ..state.clone()
        };
        fragments.into_iter().for_each(|fragment| next.add_context(ContextAdded::new(fragment)));
        let is_standing = |piece: &Content| matches!(piece, Content::Fragment(said) if state.fragments.iter().any(|fragment| fragment.name == said.name));
        for item in items {
            match item {
                Item::User { mut content } => {
                    content.retain(|piece| !is_standing(piece));
                    if !content.is_empty() {
                        next.say(content);
                    }
                }
                step @ Item::Step { .. } => next.history.push(step.into()),
            }
        }
        let unchanged = state.history == before;
        let folded = if unchanged {
            serde_json::to_value(next).map_err(failed)
        } else {
            Err(failed("the conversation grew while it was being compacted"))
        };
        let payload = folded.map(|state| HistoryCompacted::new(cause.into(), state).into());
        entries(Actor::Driver, payload.map_err(|error| outcome = Err(error)).ok())
    };
    session.journal.log_with(compacted).await?;
    outcome
}
