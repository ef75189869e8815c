//! A session's events, folded into entries to show and into what is going on now.
//!
//! Entries are handed on and not kept, so memory does not grow with the session.

use std::collections::{BTreeMap, BTreeSet};

use hames_protocol::*;
use serde::Deserialize;

use super::call::ShownCall;
use super::entry::{Entry, Level, Todo};

/// Of a running call's output and of reasoning, only the end is ever shown live.
const LIVE_BYTES: usize = 8_192;

/// What the model is doing.
#[derive(Default, PartialEq)]
pub enum Phase {
    #[default]
    Nothing,
    /// Its request began at this time, and no words have come.
    Thinking(u64),
    Writing,
    Compacting,
    /// The next attempt is at this time.
    Retrying(u64),
}

#[derive(Default)]
pub struct Transcript {
    /// The running turn's number, and when it began.
    pub turn: Option<(u64, u64)>,
    pub phase: Phase,
    pub reasoning: String,
    /// How much of its calls' arguments the model has written.
    pub argument_bytes: usize,
    pub calls: BTreeMap<CallId, ShownCall>,
    pub inbox: Vec<Input>,
    pub todos: Vec<Todo>,
    pub last_reply: String,
    /// Requests that run beside the conversation's own, such as for memory or a search. They show nothing.
    side_requests: BTreeSet<u64>,
    /// The turn whose first input is still to come.
    opening: Option<u64>,
    is_own_command: bool,
    command: Option<Command>,
}

/// The next input is a command's prompt, and is shown as it was typed.
#[derive(Deserialize)]
struct Command {
    text: Hash,
    typed: String,
}

/// The person's own words in an input, if it has any.
pub fn words(input: &Input) -> Option<String> {
    let own = input.content.iter().filter(|piece| !matches!(piece, Content::Fragment(_)));
    let text = own.clone().any(|piece| matches!(piece, Content::Text { .. }));
    // The composer's text names its pictures already.
    let named = |piece: &&Content| {
        let name = piece.to_text();
        text && matches!(piece, Content::Image(_))
            && own.clone().any(|other| matches!(other, Content::Text { text } if text.contains(&name)))
    };
    Some(Content::join(own.clone().filter(|piece| !named(piece)))).filter(|words| !words.is_empty())
}

fn recalled(piece: &Content) -> Option<Entry> {
    let Content::Fragment(Fragment { name, text }) = piece else { return None };
    Some(Entry::Folded(format!("Recalled {}", name.strip_prefix("memory ")?), text.clone()))
}

fn note(level: Level, text: impl Into<String>) -> Entry {
    Entry::Note(level, text.into())
}

impl Transcript {
    pub fn delta(&mut self, delta: Delta, now: u64, out: &mut Vec<Entry>) {
        match (delta, &self.phase) {
            (Delta::Reasoning(more), Phase::Thinking(_)) => self.reasoning += &more,
            (Delta::Arguments(more), Phase::Thinking(_) | Phase::Writing) => {
                self.argument_bytes += more.len()
            }
            (Delta::Text(more), Phase::Thinking(_) | Phase::Writing) if !more.is_empty() => {
                let reasoning = std::mem::take(&mut self.reasoning);
                self.stop_thinking(reasoning, now, out);
                out.push(Entry::Piece(more));
            }
            _ => {}
        }
    }

    fn stop_thinking(&mut self, text: String, now: u64, out: &mut Vec<Entry>) {
        if let Phase::Thinking(since) = std::mem::replace(&mut self.phase, Phase::Writing)
            && !text.trim().is_empty()
        {
            out.push(Entry::Thought { text, seconds: now.saturating_sub(since) / 1_000 });
        }
    }

    fn end_request(&mut self, next: Phase, out: &mut Vec<Entry>) {
        out.extend((self.phase == Phase::Writing).then_some(Entry::BrokenOff));
        (self.phase, self.reasoning, self.argument_bytes) = (next, String::new(), 0);
    }

    pub fn event(&mut self, event: &Event, out: &mut Vec<Entry>) {
        let payload = match event.payload() {
            Ok(Some(payload)) => payload,
            Ok(None) => return,
            Err(error) => return out.push(note(Level::Warning, error.to_string())),
        };
        let now = event.time;
        match payload {
            Payload::TurnStarted(TurnStarted { turn, options, .. }) => {
                (self.turn, self.opening) = (Some((turn, now)), options.is_task().then_some(turn));
                self.is_own_command = options.run.is_some();
            }
            Payload::TurnEnded(ended) => self.end_turn(ended, now, out),
            Payload::StateSet(set) => {
                self.command = set
                    .values
                    .get("command")
                    .and_then(|value| Command::deserialize(value).ok())
                    .or(self.command.take());
            }
            Payload::Input(mut input) => {
                let is_its = |command: &mut Command| command.text == Hash::of(Content::join(&input.content));
                if let Some(command) = self.command.take_if(is_its) {
                    input.content = vec![Content::text(command.typed)];
                }
                self.inbox.push(input);
            }
            Payload::InputWithdrawn(gone) => self.inbox.retain(|input| input.id != gone.input),
            Payload::InputTaken(taken) => {
                for input in self.inbox.extract_if(.., |input| taken.inputs.contains(&input.id)) {
                    match (words(&input), input.content.first()) {
                        (Some(text), _) => out.push(Entry::Said { text, turn: self.opening.take() }),
                        (_, Some(Content::Fragment(news))) if input.kind != InputKind::Inject => {
                            out.push(folded("", &news.text));
                        }
                        _ => out.extend(input.content.iter().filter_map(recalled)),
                    }
                }
            }
            Payload::ContextAdded(ContextAdded { fragment, wakes: true, .. }) => {
                out.push(folded("To the model: ", &fragment.text));
            }
            Payload::RequestStarted(started) => match started.aside.as_ref().map(|aside| &*aside.role) {
                None => {
                    self.opening = None;
                    self.end_request(Phase::Thinking(now), out);
                }
                Some("summary" | "compaction") => self.end_request(Phase::Compacting, out),
                Some(_) => drop(self.side_requests.insert(started.request)),
            },
            Payload::RequestFailed(RequestFailed { request, .. })
            | Payload::RequestFinished(RequestFinished { request, .. })
                if self.side_requests.contains(&request) =>
            {
                self.side_requests.remove(&request);
            }
            Payload::RequestFailed(RequestFailed { error, retry_in_ms, .. }) => {
                let dropped = if self.phase == Phase::Writing { " The reply above is dropped." } else { "" };
                self.end_request(
                    retry_in_ms.map_or(Phase::Nothing, |wait| Phase::Retrying(now.saturating_add(wait))),
                    out,
                );
                let text = format!("{}.{dropped} Trying again.", error.trim_end_matches('.'));
                out.extend(retry_in_ms.map(|_| note(Level::Warning, text)));
            }
            Payload::RequestFinished(RequestFinished { reply, .. }) => {
                if self.phase != Phase::Compacting {
                    self.reply(reply, now, out);
                }
                self.phase = Phase::Nothing;
                self.end_request(Phase::Nothing, out);
            }
            Payload::CallMade(made) => self.expect(&made.call, made.caller == Actor::User),
            Payload::ToolStarted(started) => {
                self.calls.entry(started.call).and_modify(|call| call.started = Some(now));
            }
            Payload::ToolOutput(output) => {
                self.calls.entry(output.call).and_modify(|call| {
                    call.output += &output.text;
                    call.output.drain(
                        ..call.output.floor_char_boundary(call.output.len().saturating_sub(LIVE_BYTES)),
                    );
                });
            }
            Payload::ToolFinished(finished) => self.finish(finished, now, out),
            Payload::NoticeRaised(notice) => out.push(note(Level::Warning, notice.text)),
            Payload::HistoryRepaired(repaired) => {
                let what = if repaired.images.is_empty() { "earlier reasoning" } else { "a picture" };
                out.push(note(
                    Level::Warning,
                    format!("The provider refused {what}, which is left out from now on."),
                ));
            }
            Payload::HistoryCompacted(compacted) => out.push(compaction(&compacted)),
            _ => {}
        }
    }

    /// Whether a turn has begun, and its first request has not.
    pub fn is_opening(&self) -> bool {
        self.opening.is_some()
    }

    pub fn expect(&mut self, call: &Call, is_own: bool) {
        self.calls.entry(call.id).or_insert_with(|| ShownCall::new(call, is_own));
    }

    fn reply(&mut self, reply: Reply, now: u64, out: &mut Vec<Entry>) {
        let has_streamed = self.phase == Phase::Writing;
        self.stop_thinking(reply.reasoning, now, out);
        reply.calls.iter().for_each(|call| self.expect(call, false));
        if !reply.text.trim().is_empty() {
            self.last_reply.clone_from(&reply.text);
            out.push(Entry::Reply(reply.text));
        } else if has_streamed {
            out.push(Entry::BrokenOff);
        }
        match reply.stop {
            Stop::Length => out.push(note(Level::Warning, "The output limit cut this reply.")),
            Stop::Refusal => out.push(note(Level::Warning, "The provider refused to go on with this reply.")),
            _ => {}
        }
    }

    fn finish(&mut self, finished: ToolFinished, now: u64, out: &mut Vec<Entry>) {
        let call = self.calls.remove(&finished.call);
        if let Some(Ok(todos)) = finished.values.get("todos").map(Vec::<Todo>::deserialize) {
            self.todos.clone_from(&todos);
            return out.push(Entry::Todos(todos));
        }
        out.extend(call.map(|call| Entry::Call(Box::new(call.finished(finished, now)))));
    }

    fn end_turn(&mut self, ended: TurnEnded, now: u64, out: &mut Vec<Entry>) {
        self.end_request(Phase::Nothing, out);
        (self.calls, self.opening) = Default::default();
        let seconds = self.turn.take().map_or(0, |(_, since)| now.saturating_sub(since) / 1_000);
        match ended.outcome {
            Outcome::Interrupted => out.push(note(Level::Warning, "Interrupted.")),
            _ => out.extend(ended.error.map(|error| note(Level::Error, error))),
        }
        if !self.is_own_command && (seconds >= 10 || !ended.changed.paths.is_empty()) {
            out.push(Entry::Worked { seconds, files: ended.changed.paths.len(), lines: ended.lines });
        }
    }
}

/// The first line stands for the rest.
fn folded(lead: &str, text: &str) -> Entry {
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    Entry::Folded(format!("{lead}{}", first.trim_end_matches(':')), rest.into())
}

fn compaction(compacted: &HistoryCompacted) -> Entry {
    if let Some(place) = compacted.cause.strip_prefix("the user rewound ") {
        return note(Level::Info, format!("Rewound the conversation {place}."));
    }
    let items = compacted.state["history"].as_array().into_iter().flatten();
    let mut pieces = items.filter_map(|item| item["content"].as_array()).flatten();
    let summary = pieces.find(|piece| piece["name"] == "summary").and_then(|piece| piece["text"].as_str());
    Entry::Folded(
        format!("Compacted the conversation, as {}", compacted.cause.replace("the user", "you")),
        summary.unwrap_or_default().into(),
    )
}
