//! A session's events, read as docs/log-format.md describes them and without the kernel's `State`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hames_protocol::*;
use serde_json::from_value;

use crate::actions::{ActionId, action_in};

#[derive(Default)]
pub struct LoggedCall {
    pub action: Option<ActionId>,
    /// It only stands for an agent's call.
    pub is_relayed: bool,
    /// The number of its last `tool.started`.
    pub started: Option<u64>,
    pub output: String,
    /// While it waits for a person: the rules that a lasting answer would add.
    pub question: Option<Vec<Rule>>,
}

/// What a `request.started` says will be sent.
pub struct Announced {
    pub seq: u64,
    pub started: RequestStarted,
    pub items: Vec<Arc<Item>>,
    pub has_arrived: bool,
}

#[derive(Default)]
pub struct Reading {
    pub head: Head,
    pub prompt: Prompt,
    pub budget: Budget,
    pub turn: Option<u64>,
    /// The open ones.
    pub calls: BTreeMap<CallId, LoggedCall>,
    pub requests: BTreeMap<u64, Announced>,
    /// The last event that may change what was sent.
    pub last_break: u64,
    pub new_agents: u64,
    pub keys: BTreeSet<String>,
    agents: BTreeSet<SessionId>,
    inbox: Vec<Input>,
    items: Vec<Arc<Item>>,
}

impl Reading {
    pub fn of(events: &[Event]) -> Self {
        let mut reading = Self::default();
        events.iter().for_each(|event| reading.add(event, payload(event)));
        reading
    }

    pub fn add(&mut self, event: &Event, payload: Payload) {
        self.head = event.head();
        match payload {
            Payload::Prompt(prompt) => self.prompt = prompt,
            Payload::Budget(budget) => self.budget = budget,
            Payload::TurnStarted(started) => (self.turn, self.new_agents) = (Some(started.turn), 0),
            Payload::TurnEnded(_) => self.turn = None,
            Payload::AgentUpdated(agent) => self.new_agents += u64::from(self.agents.insert(agent.session)),
            Payload::ContextAdded(added) => self.say(vec![Content::Fragment(added.fragment)]),
            Payload::Input(input) => {
                self.keys.extend(input.key.clone());
                self.inbox.push(input);
            }
            Payload::InputWithdrawn(withdrawn) => self.inbox.retain(|input| input.id != withdrawn.input),
            Payload::InputTaken(taken) => {
                let inputs = self.inbox.extract_if(.., |input| taken.inputs.contains(&input.id));
                let content = inputs.flat_map(|input| input.content).collect();
                self.say(content);
            }
            Payload::RequestStarted(started) => {
                let items = self.items.clone();
                self.requests.insert(
                    started.request,
                    Announced { seq: event.seq, started, items, has_arrived: false },
                );
            }
            Payload::RequestFailed(failed) => drop(self.requests.remove(&failed.request)),
            Payload::RequestFinished(RequestFinished { request, reply, .. }) => {
                let is_main = self.requests.remove(&request).is_some_and(|sent| sent.started.aside.is_none());
                if is_main && !reply.is_blank() {
                    reply.calls.iter().for_each(|call| self.open(call, false));
                    self.items.push(Item::Step { results: vec![None; reply.calls.len()], reply }.into());
                }
            }
            Payload::CallMade(made) => self.open(&made.call, made.agent.is_some()),
            Payload::ApprovalRequested(asked) => {
                self.call(asked.call, |call| call.question = Some(asked.rules))
            }
            Payload::ApprovalAnswered(answer) => self.call(answer.call, |call| call.question = None),
            Payload::ToolStarted(started) => self.call(started.call, |call| call.started = Some(event.seq)),
            Payload::ToolOutput(output) => self.call(output.call, |call| call.output += &output.text),
            Payload::ToolFinished(finished) => self.close(finished),
            Payload::HistoryRepaired(_) => {
                self.last_break = event.seq;
                for item in &mut self.items {
                    if let Item::Step { reply, .. } = Arc::make_mut(item) {
                        reply.raw = None;
                    }
                }
            }
            Payload::HistoryCompacted(mut compacted) => {
                self.last_break = event.seq;
                self.items = from_value(compacted.state["history"].take()).unwrap();
                self.prompt = from_value(compacted.state["prompt"].take()).unwrap_or_default();
            }
            _ => {}
        }
    }

    fn say(&mut self, content: Vec<Content>) {
        self.items.push(Item::User { content }.into());
    }

    fn open(&mut self, call: &Call, is_relayed: bool) {
        let action = serde_json::from_str(&call.arguments).ok().as_ref().and_then(action_in);
        self.calls.insert(call.id, LoggedCall { action, is_relayed, ..LoggedCall::default() });
    }

    fn call(&mut self, id: CallId, change: impl FnOnce(&mut LoggedCall)) {
        self.calls.get_mut(&id).map(change);
    }

    fn close(&mut self, ToolFinished { call, result, .. }: ToolFinished) {
        self.calls.remove(&call);
        let slot = self.items.iter_mut().rev().find_map(|item| {
            let Item::Step { reply, .. } = &**item else { return None };
            Some((reply.calls.iter().position(|made| made.id == call)?, item))
        });
        if let Some((at, item)) = slot
            && let Item::Step { results, .. } = Arc::make_mut(item)
        {
            results[at] = Some(result);
        }
    }
}

pub fn payload(event: &Event) -> Payload {
    event.payload().unwrap().unwrap()
}

#[derive(PartialEq)]
pub enum Piece<'a> {
    Said(&'a Content),
    Step(&'a Item),
}

/// A conversation without the bounds between the user's messages, of which the log says nothing.
pub fn pieces(items: &[Arc<Item>]) -> Vec<Piece<'_>> {
    let mut all = Vec::new();
    for item in items {
        match &**item {
            Item::User { content } => all.extend(content.iter().map(Piece::Said)),
            step => all.push(Piece::Step(step)),
        }
    }
    all
}
