//! Writes another agent's conversation as the log of a session.

use std::path::Path;

use hames_kernel::{Secrets, shorten};
use hames_protocol::*;

use super::{Entry, ForeignCall, Transcript};

const MAX_RESULT_BYTES: usize = 30_000;
const NO_RESULT: &str =
    "TOOL_OUTCOME_UNKNOWN: The session ended before this call did. Check what it did before you repeat it.";

#[derive(Default)]
struct Log {
    entries: Vec<(u64, Actor, Payload)>,
    time: u64,
    turn: u64,
    input: u64,
    request: u64,
    call: u64,
    /// The replies of the open turn, and the words of the last.
    steps: u64,
    answer: String,
}

impl Log {
    fn add(&mut self, actor: Actor, payload: impl Into<Payload>) {
        self.entries.push((self.time, actor, payload.into()));
    }

    fn say(&mut self, kind: InputKind, content: Content) {
        let begins = self.turn == 0 || (kind != InputKind::Inject && self.steps > 0);
        if begins {
            self.end_turn();
        }
        self.input += 1;
        self.add(Actor::User, Input::new(self.input, kind, vec![content]));
        if begins {
            self.turn += 1;
            self.add(Actor::Kernel, TurnStarted::new(self.turn));
        }
        self.add(Actor::Driver, InputTaken::new(vec![self.input]));
    }

    fn end_turn(&mut self) {
        let ended = TurnEnded::new(self.turn, Outcome::Done)
            .answer(std::mem::take(&mut self.answer))
            .steps(std::mem::take(&mut self.steps))
            .lines((0, 0));
        if self.turn > 0 {
            self.add(Actor::Kernel, ended);
        }
    }
}

impl Transcript {
    /// The events of the session `id` in `folder`. They hold no model, grant or cost, and no call is left open.
    pub fn events(
        &self,
        id: &SessionId,
        folder: &Path,
        project: &Path,
        secrets: &Secrets,
    ) -> serde_json::Result<Vec<Event>> {
        let mut log = Log { time: self.entries.first().map_or(0, |(time, _)| *time), ..Log::default() };
        let created = SessionCreated::new(FORMAT, id.clone(), folder.into())
            .project(project.into())
            .entry("import".into())
            .labels([("imported".into(), self.agent.into())].into());
        log.add(Actor::User, created);
        let note = |name: &str, text: &str| Content::Fragment(Fragment::new(name, secrets.mask(text)));
        for (time, entry) in &self.entries {
            log.time = log.time.max(*time);
            match entry {
                Entry::Said(text) => log.say(InputKind::FollowUp, Content::text(secrets.mask(text))),
                Entry::Note(name, text) => log.say(InputKind::Inject, note(name, text)),
                Entry::Reply(text, calls) => {
                    if log.turn == 0 {
                        log.say(InputKind::Inject, note("note", "The start of this conversation is lost."));
                    }
                    self.step(&mut log, text, calls, secrets);
                }
            }
        }
        let moved = format!(
            "Up to here the agent was {}. From now on use only the tools that you are offered, and read a file again before you change it.",
            self.agent
        );
        log.say(InputKind::Inject, note("imported", &moved));
        log.end_turn();
        let mut head = Head::default();
        let event = |(time, actor, payload)| {
            Event::after(head, time, actor, &payload).inspect(|event| head = event.head())
        };
        log.entries.into_iter().map(event).collect()
    }

    fn step(&self, log: &mut Log, text: &str, calls: &[ForeignCall], secrets: &Secrets) {
        let ours = |(call, id): (&ForeignCall, u64)| Call {
            id,
            name: call.tool.clone(),
            arguments: secrets.mask(call.arguments.to_string()),
            ..Call::default()
        };
        let reply = Reply {
            text: secrets.mask(text),
            calls: calls.iter().zip(log.call + 1..).map(ours).collect(),
            ..Reply::default()
        };
        (log.request, log.steps, log.answer) = (log.request + 1, log.steps + 1, reply.text.clone());
        log.add(Actor::Model, RequestFinished::new(log.request, reply, Usage::default()).cost(Some(0)));
        for call in calls {
            let (status, text) = match self.results.get(&call.id) {
                Some((text, true)) => (CallStatus::Error, &**text),
                Some((text, false)) => (CallStatus::Ok, &**text),
                None => (CallStatus::OutcomeUnknown, NO_RESULT),
            };
            let result = CallResult {
                status,
                content: vec![Content::text(shorten(&secrets.mask(text), MAX_RESULT_BYTES))],
            };
            log.call += 1;
            log.add(Actor::Tool, ToolFinished::new(log.call, result));
        }
    }
}
