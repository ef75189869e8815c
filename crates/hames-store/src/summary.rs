//! What lists and searches make of events.

use std::collections::BTreeSet;

use hames_protocol::methods::{Activity, ListParams, SessionSummary};
use hames_protocol::{AGENT_OF, CallId, Content, Event, Payload, SessionId};

const TITLE_CHARS: usize = 100;
const EXCERPT_BYTES: usize = 160;

pub fn empty(session: &SessionId) -> SessionSummary {
    SessionSummary::new(session.clone(), Default::default())
}

/// The page that `filter` asks for.
pub fn page(filter: &ListParams, latest_first: impl Iterator<Item = SessionSummary>) -> Vec<SessionSummary> {
    let wanted = latest_first.filter(|summary| {
        filter.folder.as_ref().is_none_or(|folder| summary.folder.starts_with(folder))
            && (filter.agents || !summary.labels.contains_key(AGENT_OF))
            && filter.labels.iter().all(|(name, value)| summary.labels.get(name) == Some(value))
    });
    wanted
        .skip(filter.offset as usize)
        .take(filter.limit.map_or(usize::MAX, |limit| limit as usize))
        .collect()
}

/// The calls that wait for a person.
pub type Parked = BTreeSet<CallId>;

/// What a session is doing, as far as its log tells.
pub fn activity(parked: &Parked) -> Activity {
    if parked.is_empty() { Activity::Closed } else { Activity::Waiting }
}

/// Folds `event` into `summary` and `parked`, and returns its searchable text.
pub fn absorb(summary: &mut SessionSummary, parked: &mut Parked, event: &Event) -> Option<String> {
    (summary.updated, summary.events) = (summary.updated.max(event.time), summary.events.max(event.seq));
    match event.payload().ok()?? {
        Payload::SessionCreated(created) => {
            (summary.folder, summary.labels) = (created.folder, created.labels)
        }
        Payload::SessionMoved(moved) => summary.folder = moved.folder,
        Payload::ApprovalRequested(asked) => _ = parked.insert(asked.call),
        Payload::ApprovalAnswered(answer) => _ = parked.remove(&answer.call),
        Payload::Input(input) => {
            let text = Content::join(&input.content);
            if summary.title.is_empty() {
                summary.title =
                    text.trim().lines().next().unwrap_or_default().chars().take(TITLE_CHARS).collect();
            }
            return Some(text);
        }
        // Such a turn has no prompt.
        Payload::TurnStarted(started)
            if summary.title.is_empty() && !summary.labels.contains_key(AGENT_OF) =>
        {
            summary.title =
                started.options.call.map(|call| format!("A call of {}", call.tool)).unwrap_or_default()
        }
        Payload::RequestFinished(finished) => {
            let calls = finished.reply.calls.iter().map(|call| format!("\n{} {}", call.name, call.arguments));
            return Some(finished.reply.text.clone() + &calls.collect::<String>());
        }
        Payload::ToolFinished(finished) => {
            parked.remove(&finished.call);
            return Some(Content::join(&finished.result.content));
        }
        _ => {}
    }
    None
}

/// One line of `text` around the first word of `query`.
pub fn excerpt(text: &str, query: &str) -> String {
    let word = query.split_whitespace().next().unwrap_or_default().to_ascii_lowercase();
    let at = text.to_ascii_lowercase().find(&word).unwrap_or(0);
    let start = text.floor_char_boundary(at.saturating_sub(EXCERPT_BYTES / 3));
    text[start..text.ceil_char_boundary(start + EXCERPT_BYTES)]
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[cfg(test)]
mod tests {
    use hames_protocol::{Actor, ApprovalAnswered, ApprovalRequested, Head};
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_session_waits_until_each_of_its_approvals_is_answered() {
        let asked = |call: CallId| -> ApprovalRequested {
            from_value(json!({"call": call, "tool": "shell", "effects": {}, "reason": ""})).unwrap()
        };
        let answered =
            |call: CallId| -> ApprovalAnswered { from_value(json!({"call": call, "allow": true})).unwrap() };
        let (mut summary, mut parked) = (empty(&hames_kernel::new_session_id()), Parked::new());
        let payloads: [Payload; _] =
            [asked(1).into(), asked(2).into(), answered(2).into(), answered(1).into()];
        let activities = payloads.map(|payload| {
            absorb(
                &mut summary,
                &mut parked,
                &Event::after(Head::default(), 0, Actor::Kernel, &payload).unwrap(),
            );
            activity(&parked)
        });
        assert_eq!(activities, [Activity::Waiting, Activity::Waiting, Activity::Waiting, Activity::Closed]);
    }
}
