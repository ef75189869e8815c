//! Closes what was left open, as a pure function of the state.

use hames_protocol::{Actor, CallId, CallResult, CallStatus, Content, Payload, RequestFailed, ToolFinished};

use crate::State;
use crate::state::{InFlight, OpenCall};

/// Why nobody is working on the open calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The writer stopped without warning. Parked calls and those safe to replay stay open.
    Crash,
    /// The turn, or its driver, moved on without them.
    Abandoned,
    /// They were copied from another session, which may have gone on to run them.
    Fork,
}

/// The events that close the open requests and calls of `state`.
pub fn repair(state: &State, cause: Cause) -> Vec<Payload> {
    let lost = |(&request, flight): (&u64, &InFlight)| {
        let error = "hames stopped before the reply arrived".into();
        // In a fork, it is the parent that pays.
        let usage = Some(flight.usage).filter(|_| cause != Cause::Fork);
        RequestFailed { request, error, retry_in_ms: Some(0), usage, cost: usage.and(flight.cost) }.into()
    };
    let mut events: Vec<Payload> = state.requests.iter().map(lost).collect();
    // Calls run in order, so those behind a parked one wait with it.
    let mut waiting = false;
    for (&id, open) in &state.calls {
        waiting |= open.asked.is_some() && open.started.is_none();
        let can_go_on =
            open.started.as_ref().map_or(waiting, |effects| effects.replayable && !effects.external);
        if !(cause == Cause::Crash && open.caller == Actor::Model && can_go_on) {
            events.push(close(id, open, cause).into());
        }
    }
    events
}

fn close(call: CallId, open: &OpenCall, cause: Cause) -> ToolFinished {
    let (status, text) = match (cause, &open.started) {
        (Cause::Fork, _) => (
            CallStatus::OutcomeUnknown,
            outcome_unknown(
                "This session was forked while the call was open, and the original may have run it.",
                &open.output,
            ),
        ),
        (_, Some(_)) => (
            CallStatus::OutcomeUnknown,
            outcome_unknown(
                "This call was interrupted: hames stopped while it ran, and its processes were ended.",
                &open.output,
            ),
        ),
        (_, None) => (
            CallStatus::NotStarted,
            "TOOL_NOT_STARTED: This call never began and had no effect. Make it again if it is still needed."
                .into(),
        ),
    };
    ToolFinished {
        call,
        result: CallResult { status, content: vec![Content::text(text)] },
        fee: 0,
        values: Default::default(),
    }
}

/// What the model is told about a call that may or may not have had its effect.
pub(crate) fn outcome_unknown(why: &str, output: &str) -> String {
    let output = if output.trim().is_empty() {
        "No output was captured.".into()
    } else {
        format!("Output so far:\n{output}")
    };
    format!(
        "TOOL_OUTCOME_UNKNOWN: {why} Its outcome is unknown: it may have had none, some or all of its effects. \
         Check the current state, or ask the user, before you repeat anything with a side effect.\n{output}"
    )
}
