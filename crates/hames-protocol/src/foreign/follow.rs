//! Turns a session's events and deltas into what a person would see happen, alike for replay and live.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::CallView;
use crate::*;

/// Follows one session.
#[derive(Default)]
pub struct Follower {
    /// The last event that it has seen.
    pub seq: u64,
    /// The calls without a result.
    pub calls: BTreeMap<CallId, CallView>,
    /// The inputs that the model has not seen.
    pub inbox: BTreeMap<u64, Input>,
    /// Where the session works.
    pub folder: PathBuf,
    /// The conversation's request that is being answered, and what was streamed in each [`Voice`].
    streaming: Option<(u64, [String; 2])>,
}

/// A part of a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Voice {
    /// Its reasoning.
    Thought,
    /// Its words.
    Words,
}

/// An entry of the model's checklist.
#[derive(Debug, Deserialize)]
pub struct Todo {
    /// What is to be done.
    pub text: String,
    /// `pending`, `in_progress` or `done`.
    pub status: String,
}

/// Something that happened.
#[derive(Debug)]
pub enum Beat {
    /// A turn began.
    Began(TurnStarted),
    /// The model was given a person's input.
    Said(Input),
    /// More of the reply to this request. The pieces add up to the reply unless [`Beat::Replied`] says otherwise.
    Piece(u64, Voice, String),
    /// The reply is complete. With `true`, pieces of its words were lost.
    Replied(Box<RequestFinished>, bool),
    /// An attempt failed. With `true`, some of its words had been streamed.
    Failed(RequestFailed, bool),
    /// A call was made.
    Called(CallView),
    /// It waits for a person.
    Asked(CallId),
    /// It no longer does.
    Answered(CallId),
    /// It began to run.
    Started(CallView),
    /// It printed something.
    Printed(ToolOutput),
    /// It was closed.
    Finished(CallView, CallResult),
    /// The checklist changed.
    Planned(Vec<Todo>),
    /// The person should know this.
    Notice(String),
    /// The conversation was shortened.
    Compacted,
    /// A turn ended.
    Ended(TurnEnded),
}

impl Follower {
    /// Takes a piece of the reply.
    pub fn delta(&mut self, delta: Delta) -> Option<Beat> {
        let (voice, text) = match delta {
            Delta::Text(text) => (Voice::Words, text),
            Delta::Reasoning(text) => (Voice::Thought, text),
            Delta::Arguments(_) => return None,
        };
        let (request, streamed) = self.streaming.as_mut().filter(|_| !text.is_empty())?;
        streamed[voice as usize] += &text;
        Some(Beat::Piece(*request, voice, text))
    }

    /// Takes an event. One that it has seen, or cannot read, comes to nothing.
    pub fn event(&mut self, event: &Event) -> Vec<Beat> {
        if event.seq <= self.seq {
            return Vec::new();
        }
        self.seq = event.seq;
        event.payload().ok().flatten().and_then(|payload| self.fold(payload, event.time)).unwrap_or_default()
    }

    fn fold(&mut self, payload: Payload, time: u64) -> Option<Vec<Beat>> {
        Some(vec![match payload {
            Payload::SessionCreated(SessionCreated { folder, .. })
            | Payload::SessionMoved(SessionMoved { folder }) => {
                self.folder = folder;
                return None;
            }
            Payload::Input(input) => return self.inbox.insert(input.id, input).and(None),
            Payload::InputWithdrawn(InputWithdrawn { input }) => return self.inbox.remove(&input).and(None),
            Payload::InputTaken(InputTaken { inputs }) => {
                let taken = inputs.iter().filter_map(|id| self.inbox.remove(id));
                return Some(taken.filter(|input| input.kind != InputKind::Inject).map(Beat::Said).collect());
            }
            Payload::TurnStarted(started) => Beat::Began(started),
            Payload::TurnEnded(ended) => {
                self.streaming = None;
                Beat::Ended(ended)
            }
            Payload::RequestStarted(started) if started.aside.is_none() => {
                self.streaming = Some((started.request, Default::default()));
                return None;
            }
            Payload::RequestFailed(failed) => {
                let [_, words] = self.streamed(failed.request)?;
                Beat::Failed(failed, !words.is_empty())
            }
            Payload::RequestFinished(finished) => return self.replied(finished),
            Payload::CallMade(made) => self.called(&made.call),
            Payload::ApprovalRequested(asked) => {
                let call = self.calls.get_mut(&asked.call)?;
                // A running call asks only for one more grant.
                if call.started.is_none() {
                    call.effects = asked.effects.clone();
                }
                call.asked = Some(asked);
                Beat::Asked(call.id)
            }
            Payload::ApprovalAnswered(answered) => {
                Beat::Answered(self.calls.get_mut(&answered.call)?.asked.take()?.call)
            }
            Payload::ToolStarted(started) => {
                let call = self.calls.get_mut(&started.call)?;
                (call.effects, call.started) = (started.effects, Some(time));
                let answered = call.asked.take().map(|asked| Beat::Answered(asked.call));
                return Some(answered.into_iter().chain([Beat::Started(call.clone())]).collect());
            }
            Payload::ToolOutput(output) => Beat::Printed(output),
            Payload::ToolFinished(finished) => return self.finished(finished),
            Payload::NoticeRaised(notice) => Beat::Notice(notice.text),
            Payload::HistoryCompacted(_) => Beat::Compacted,
            _ => return None,
        }])
    }

    /// `None` for a side request, whose reply is not conversation.
    fn streamed(&mut self, request: u64) -> Option<[String; 2]> {
        self.streaming.take_if(|(own, _)| *own == request).map(|(_, streamed)| streamed)
    }

    fn called(&mut self, call: &Call) -> Beat {
        Beat::Called(self.calls.entry(call.id).or_insert(CallView::new(call, &self.folder)).clone())
    }

    fn replied(&mut self, finished: RequestFinished) -> Option<Vec<Beat>> {
        let ([thought, words], reply) = (self.streamed(finished.request)?, &finished.reply);
        let rests = [
            (Voice::Thought, reply.reasoning.strip_prefix(&thought)),
            (Voice::Words, reply.text.strip_prefix(&words)),
        ];
        // More may have been streamed than the reply keeps, such as a call that was printed as text.
        let has_gaps = rests[1].1.is_none() && !words.contains(reply.text.trim());
        let piece = |(voice, rest): (Voice, Option<&str>)| {
            Some(Beat::Piece(finished.request, voice, rest.filter(|rest| !rest.is_empty())?.into()))
        };
        let mut beats: Vec<_> = rests.into_iter().filter_map(piece).collect();
        let calls: Vec<_> = reply.calls.iter().map(|call| self.called(call)).collect();
        beats.extend([Beat::Replied(finished.into(), has_gaps)].into_iter().chain(calls));
        Some(beats)
    }

    fn finished(&mut self, mut finished: ToolFinished) -> Option<Vec<Beat>> {
        let mut call = self.calls.remove(&finished.call)?;
        call.diff = finished.diff;
        let answered = call.asked.take().map(|asked| Beat::Answered(asked.call));
        let todos = finished.values.remove("todos").and_then(|todos| serde_json::from_value(todos).ok());
        let beats = [answered, Some(Beat::Finished(call, finished.result)), todos.map(Beat::Planned)];
        Some(beats.into_iter().flatten().collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn event(seq: u64, payload: impl Into<Payload>) -> Event {
        Event::after(Head { seq: seq - 1, ..Head::default() }, 0, Actor::Kernel, &payload.into()).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_pieces_add_up_to_the_reply_or_the_gap_is_reported(pieces in prop::collection::vec(("[abé]{0,3}", prop::bool::weighted(0.8)), 0..8), is_aside: bool) {
            let text: String = pieces.iter().map(|(piece, _)| &**piece).collect();
            let aside = is_aside.then(|| Aside { role: "summary".into(), scope: Scope::Nothing, content: Vec::new() });
            let mut follower = Follower::default();
            let mut beats = follower.event(&event(1, RequestStarted { request: 1, aside, ..Default::default() }));
            beats.extend(pieces.iter().filter(|(_, arrives)| *arrives).filter_map(|(piece, _)| follower.delta(Delta::Text(piece.clone()))));
            let reply = Reply { text: text.clone(), ..Reply::default() };
            let finished = event(2, RequestFinished { request: 1, reply, usage: Usage::default(), cost: None });
            beats.extend([&finished, &finished].into_iter().flat_map(|event| follower.event(event)));
            let shown: String = beats.iter().filter_map(|beat| if let Beat::Piece(.., piece) = beat { Some(&**piece) } else { None }).collect();
            match beats.last() {
                Some(Beat::Replied(_, has_gaps)) => prop_assert!(!is_aside && *has_gaps == (shown != text)),
                _ => prop_assert!(is_aside && beats.is_empty()),
            }
        }
    }
}
