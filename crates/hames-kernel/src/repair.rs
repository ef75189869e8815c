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
        RequestFailed::new(request, error)
            .retry_in_ms(Some(0))
            .usage(usage)
            .cost(usage.and(flight.cost))
            .into()
    };
    let mut events: Vec<Payload> = state.requests.iter().map(lost).collect();
    // Calls run in order, so those behind a parked one wait with it.
    let mut waiting = false;
    for (&id, open) in &state.calls {
        waiting |= open.asked.is_some() && open.started.is_none();
        let can_go_on =
            open.started.as_ref().map_or(waiting, |effects| effects.replayable && !effects.external);
        if !(cause == Cause::Crash && open.caller == Actor::Model && can_go_on) {
            events.push(close(id, open, cause, &inner_calls(state, open)).into());
        }
    }
    events
}

/// What became of the calls that `outer` has made, for the model, which has seen none of them.
pub(crate) fn inner_calls(state: &State, outer: &OpenCall) -> String {
    let (count, ended) = &outer.made;
    let earlier = Some(count.saturating_sub(ended.len() as u64)).filter(|earlier| *earlier > 0);
    let open = state.calls.values().filter(|open| open.within == Some(outer.call.id));
    let open = open.map(|open| {
        format!("{}: {}", if open.started.is_some() { "OUTCOME UNKNOWN" } else { "not started" }, open.line())
    });
    let lines: String = earlier
        .map(|earlier| format!("{earlier} earlier calls ended"))
        .into_iter()
        .chain(ended.clone())
        .chain(open)
        .map(|line| format!("\n- {line}"))
        .collect();
    if lines.is_empty() { lines } else { format!("\nThe calls that it had made:{lines}") }
}

fn close(call: CallId, open: &OpenCall, cause: Cause, inner: &str) -> ToolFinished {
    let (status, text) = match (cause, &open.started) {
        (Cause::Fork, _) => (
            CallStatus::OutcomeUnknown,
            outcome_unknown(
                "This session was forked while the call was open, and the original may have run it.",
                &open.output,
            ),
        ),
        // A host's function or a remote server outlives hames.
        (_, Some(effects)) if effects.external && effects.runs.is_empty() => (
            CallStatus::OutcomeUnknown,
            outcome_unknown(
                "hames stopped while this call ran elsewhere, where it may have gone on.",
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
    ToolFinished::new(call, CallResult { status, content: vec![Content::text(text + inner)] })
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

#[cfg(test)]
mod tests {
    use hames_protocol::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Events about four calls, in any order at all.
    fn events(moves: Vec<(u8, CallId, bool)>) -> Vec<Payload> {
        let mut made = 0;
        let event = |(kind, call, flag): (u8, CallId, bool)| -> Payload {
            let effects = Effects { replayable: flag, ..Effects::default() };
            match kind {
                0 => {
                    made += 2;
                    let calls = [made - 1, made].map(|id| Call { id, ..Call::default() }).into();
                    RequestFinished::new(0, Reply { calls, ..Reply::default() }, Usage::default()).into()
                }
                1 => ApprovalRequested::new(call, String::new(), effects, String::new()).into(),
                2 => ApprovalAnswered { call, allow: flag, ..Default::default() }.into(),
                3 => ToolStarted::new(call, String::new(), effects, String::new()).into(),
                4 => {
                    ToolFinished::new(call, CallResult { status: CallStatus::Ok, content: Vec::new() }).into()
                }
                5 => RequestStarted { request: call, ..RequestStarted::default() }.into(),
                _ => ContextAdded::new(Fragment::new("note", "text")).wakes(flag).into(),
            }
        };
        moves.into_iter().map(event).collect()
    }

    fn after(mut state: State, events: Vec<Payload>) -> State {
        events.into_iter().for_each(|event| state.apply(event).unwrap());
        state
    }

    #[test]
    fn only_a_call_that_ran_here_is_said_to_have_ended() {
        for external in [false, true] {
            let effects = Effects { external, ..Effects::default() };
            let started = ToolStarted::new(1, String::new(), effects, String::new());
            let crashed =
                after(State::default(), [events(vec![(0, 1, false)]), vec![started.into()]].concat());
            let told = Content::join(&close(1, &crashed.calls[&1], Cause::Crash, "").result.content);
            assert_eq!(told.contains("processes were ended"), !external);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

        #[test]
        fn repair_never_leaves_a_started_side_effect_open_or_calls_it_unstarted(moves in vec((0..7u8, 1..5u64, any::<bool>()), 0..25)) {
            let crashed = after(State::default(), events(moves));
            let closing = repair(&crashed, Cause::Crash);
            for event in &closing {
                if let Payload::ToolFinished(finished) = event {
                    prop_assert_eq!(finished.result.status == CallStatus::OutcomeUnknown, crashed.calls[&finished.call].started.is_some());
                }
            }
            let resumed = after(crashed, closing);
            prop_assert!(resumed.calls.values().all(|open| open.started.as_ref().is_none_or(|effects| effects.replayable)));
            prop_assert_eq!(repair(&resumed, Cause::Crash), []);
            // As a compaction stores it.
            prop_assert_eq!(&serde_json::from_value::<State>(serde_json::to_value(&resumed).unwrap()).unwrap(), &resumed);

            let ended = after(resumed.clone(), repair(&resumed, Cause::Abandoned));
            prop_assert!(ended.history.iter().all(|item| !matches!(&**item, Item::Step { results, .. } if results.contains(&None))), "a call has no result");
        }
    }
}
