//! A session's state: a pure fold over its events.
//!
//! The fold is total. An event that makes no sense where it stands, such as a second result for one
//! call, is ignored, so any log yields a valid conversation. `history.compacted` stores this struct,
//! which makes its fields part of the log format.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hames_protocol::*;
use serde::{Deserialize, Serialize};

use crate::window::{Gauge, prompt_tokens};

/// How much of a running call's output is kept for the model, should the call never finish.
const KEPT_OUTPUT: usize = 8_000;
const RECENT_STEPS: usize = 24;
const KEPT_INNER: usize = 50;
const KEPT_KEYS: usize = 256;

/// All that a session knows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Where it works.
    pub folder: PathBuf,
    /// The host's names for it.
    pub labels: BTreeMap<String, String>,
    /// The model in use.
    pub model: Option<ModelProfile>,
    /// The parts in use, by id.
    pub composition: BTreeMap<String, PartRecord>,
    /// The system prompt and tools, once they are fixed.
    pub prompt: Option<Arc<Prompt>>,
    /// The conversation.
    pub history: Vec<Arc<Item>>,
    /// The standing fragments that the model has.
    pub fragments: Vec<Fragment>,
    /// Inputs not yet taken.
    pub inbox: Vec<Input>,
    /// What parts keep.
    pub values: Values,
    /// The turn that has not ended.
    pub turn: Option<TurnState>,
    /// What the last task had to deliver, unless it was done.
    pub unfinished: Option<TurnOptions>,
    /// The tokens used by the whole session.
    pub usage: Usage,
    /// What the whole session has cost.
    pub spend: Spend,
    /// Its own requests, not counting retries.
    pub steps: u64,
    /// In a root: the agents of its tree. Their tokens and costs are part of its own.
    pub agents: Vec<AgentUpdated>,
    /// The caps that it was last given.
    pub budget: Budget,
    /// Tells providers which requests share a prefix.
    pub cache_key: String,
    /// The model has not yet replied to something that asks for a reply.
    pub reply_owed: bool,
    /// What a person has allowed for the session, each set of rules with its seal.
    pub(crate) granted: Vec<(Vec<Rule>, Hash)>,
    /// The latest idempotency keys, each with its turn.
    pub(crate) keys: Vec<(String, u64)>,
    pub(crate) calls: BTreeMap<CallId, OpenCall>,
    pub(crate) requests: BTreeMap<u64, InFlight>,
    pub(crate) gauge: Gauge,
    /// Our count of the system prompt's tokens, and of the tools'.
    pub(crate) prompt_tokens: (u64, u64),
    /// A request has carried the last item, so it may no longer grow.
    pub(crate) sealed: bool,
    pub(crate) last: Numbers,
}

/// A request without a reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InFlight {
    pub aside: bool,
    pub counted: u64,
    /// Its input, and what that costs: what it is booked at should hames never see its end.
    pub usage: Usage,
    pub cost: Option<Nanos>,
}

/// The highest numbers given out so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Numbers {
    pub input: u64,
    pub turn: u64,
    /// The last turn that worked on an input.
    pub task: u64,
    pub request: u64,
    pub call: CallId,
}

/// A turn so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnState {
    /// Its number in the session.
    pub number: u64,
    /// What it must deliver.
    pub options: TurnOptions,
    /// Its requests, not counting retries.
    pub steps: u64,
    /// Its tokens.
    pub usage: Usage,
    /// What it has cost.
    pub spend: Spend,
    /// A hash of the calls and results of each of its last steps since the last input.
    pub recent: Vec<Hash>,
    /// The words of the last reply, joined to those before if the output limit came between.
    pub answer: String,
    /// Why the last reply ended.
    pub stop: Stop,
    /// Someone other than the model has made a call in it.
    pub(crate) has_called: bool,
    /// It is a turn of one call, which has started and is not safe to replay.
    pub(crate) has_acted: bool,
    /// The agents that its tree has started.
    pub(crate) agents: u64,
}

/// A call without a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenCall {
    pub call: Call,
    pub caller: Actor,
    pub asked: Option<ApprovalRequested>,
    pub answer: Option<ApprovalAnswered>,
    pub started: Option<Effects>,
    pub output: String,
    /// The call that has made it.
    #[serde(default)]
    pub within: Option<CallId>,
    /// It only stands for an agent's call, and never runs.
    #[serde(default)]
    pub is_relayed: bool,
    /// How many calls it has made that have ended, and a line on each of the last.
    #[serde(default)]
    pub made: (u64, Vec<String>),
}

impl OpenCall {
    pub fn line(&self) -> String {
        format!("{} {}", self.call.name, crate::shorten(&self.call.arguments, 200))
    }

    pub fn is_parked(&self) -> bool {
        self.asked.is_some() && self.answer.is_none()
    }
}

impl State {
    /// Folds in the next event.
    pub fn apply(&mut self, payload: Payload) -> serde_json::Result<()> {
        match payload {
            Payload::SessionCreated(created) => {
                (self.folder, self.labels) = (created.folder, created.labels);
                self.cache_key = created.parent.map_or(created.id.to_string(), |parent| parent.cache_key);
            }
            Payload::Budget(budget) => self.budget = budget,
            Payload::PartsChanged(changed) => {
                self.composition.retain(|id, _| !changed.removed.contains(id));
                self.composition.extend(changed.rows);
            }
            Payload::SessionMoved(moved) => self.folder = moved.folder,
            Payload::ModelProfile(profile) => self.model = Some(profile),
            Payload::Prompt(prompt) => {
                (self.prompt_tokens, self.prompt) = (prompt_tokens(&prompt), Some(Arc::new(prompt)))
            }
            Payload::ContextAdded(added) => self.add_context(added),
            Payload::Input(input) => {
                self.last.input = self.last.input.max(input.id);
                self.keys.extend(input.key.clone().zip(Some(self.taking_turn())));
                self.keys.drain(..self.keys.len().saturating_sub(KEPT_KEYS));
                self.inbox.push(input);
            }
            Payload::InputWithdrawn(withdrawn) => self.inbox.retain(|input| input.id != withdrawn.input),
            Payload::InputTaken(taken) => {
                let inputs: Vec<_> =
                    self.inbox.extract_if(.., |input| taken.inputs.contains(&input.id)).collect();
                for input in inputs {
                    self.reply_owed |= input.kind != InputKind::Inject;
                    self.turn.iter_mut().for_each(|turn| turn.recent.clear());
                    self.say(input.content);
                }
            }
            Payload::TurnStarted(TurnStarted { turn, options, .. }) => {
                self.last.turn = self.last.turn.max(turn);
                if options.is_task() {
                    (self.last.task, self.unfinished) = (turn, Some(options.clone()));
                }
                self.turn = Some(TurnState { number: turn, options, ..TurnState::default() });
            }
            Payload::TurnEnded(ended) => {
                self.unfinished.take_if(|_| ended.outcome == Outcome::Done && ended.turn == self.last.task);
                self.turn = None;
                // They have ended with the turn, unless a crash came between.
                let active = self.agents.iter_mut().filter(|agent| agent.state.is_active());
                active.for_each(|agent| agent.state = AgentState::Stopped);
            }
            Payload::RequestStarted(started) => {
                self.last.request = self.last.request.max(started.request);
                self.sealed |= started.aside.is_none();
                let usage = Usage { input: started.estimate, estimated: true, ..Usage::default() };
                let cost = usage.cost(
                    started.model.as_ref().or(self.model.as_ref()).and_then(|model| model.prices.as_ref()),
                );
                self.requests.insert(
                    started.request,
                    InFlight { aside: started.aside.is_some(), counted: started.counted, usage, cost },
                );
            }
            Payload::RequestFailed(failed) => {
                self.requests.remove(&failed.request);
                failed.usage.into_iter().for_each(|usage| self.book(usage, failed.cost));
                self.steps += u64::from(failed.retry_in_ms.is_none());
                if let Some(turn) = &mut self.turn {
                    turn.steps += u64::from(failed.retry_in_ms.is_none());
                }
            }
            Payload::RequestFinished(finished) => self.finish_request(finished),
            Payload::CallMade(made) => {
                self.turn.iter_mut().for_each(|turn| turn.has_called = true);
                let id = made.call.id;
                self.open_call(made.call, made.caller);
                self.update_call(id, |open| {
                    (open.within, open.is_relayed) = (made.within, made.agent.is_some())
                });
            }
            Payload::AgentUpdated(agent) => self.update_agent(agent),
            Payload::WorkerReported(WorkerReported { usage, cost, .. }) => {
                self.book(usage.unwrap_or_default(), cost.or(usage.is_none().then_some(0)))
            }
            Payload::ApprovalRequested(asked) => self.update_call(asked.call, |open| {
                (open.asked, open.answer) = (Some(asked), None);
            }),
            Payload::ApprovalAnswered(answer) => {
                let rules =
                    self.calls.get(&answer.call).and_then(|open| Some(open.asked.as_ref()?.rules.clone()));
                self.granted.extend(rules.zip(answer.rules_seal));
                self.update_call(answer.call, |open| open.answer = Some(answer))
            }
            Payload::ToolStarted(ToolStarted { call, effects, .. }) => {
                if let Some((turn, open)) = self.turn.as_mut().zip(self.calls.get(&call)) {
                    let is_it = turn.options.call.as_ref().is_some_and(|only| only.tool == open.call.name);
                    turn.has_acted |= is_it && (!effects.replayable || effects.external);
                }
                self.update_call(call, |open| open.started = Some(effects))
            }
            Payload::ToolOutput(output) => self.update_call(output.call, |open| {
                open.output.push_str(&output.text);
                if open.output.len() > KEPT_OUTPUT {
                    let head = open.output.floor_char_boundary(KEPT_OUTPUT / 4);
                    let tail = open.output.ceil_char_boundary(open.output.len() - KEPT_OUTPUT / 2);
                    open.output.replace_range(head..tail, "\n[...]\n");
                }
            }),
            Payload::ToolFinished(finished) => self.finish_call(finished),
            Payload::StateSet(set) => self.set_values(set.values),
            Payload::HistoryRepaired(repaired) => self.leave_out(&repaired),
            Payload::HistoryCompacted(compacted) => *self = serde_json::from_value(compacted.state)?,
            // The rest is for the record alone, such as notices and signatures.
            _ => {}
        }
        Ok(())
    }

    /// The calls that have no result yet.
    pub fn open_calls(&self) -> Vec<Call> {
        self.calls.values().map(|open| open.call.clone()).collect()
    }

    /// Whether no turn has ever started.
    pub fn is_unused(&self) -> bool {
        self.last.turn == 0 && self.last.input == 0
    }

    /// The turn that would take an input added now.
    pub(crate) fn taking_turn(&self) -> u64 {
        self.turn
            .as_ref()
            .filter(|turn| turn.options.is_task())
            .map_or(self.last.turn + 1, |turn| turn.number)
    }

    /// Whether a call waits for a person.
    pub fn is_parked(&self) -> bool {
        self.calls.values().any(OpenCall::is_parked)
    }

    /// Adds to what is said to the model. Pieces between two requests share one message, since some
    /// chat templates refuse two user messages in a row.
    pub(crate) fn say(&mut self, pieces: Vec<Content>) {
        let open =
            self.history.last_mut().filter(|item| !self.sealed && matches!(***item, Item::User { .. }));
        match open.map(Arc::make_mut) {
            Some(Item::User { content }) => content.extend(pieces),
            _ => self.history.push(Arc::new(Item::User { content: pieces })),
        }
        self.sealed = false;
    }

    pub(crate) fn add_context(&mut self, ContextAdded { fragment, wakes, .. }: ContextAdded) {
        self.reply_owed |= wakes;
        if !wakes {
            self.fragments.retain(|standing| standing.name != fragment.name);
            self.fragments.push(fragment.clone());
        }
        self.say(vec![Content::Fragment(fragment)]);
    }

    fn book(&mut self, usage: Usage, cost: Option<Nanos>) {
        self.usage += usage;
        self.spend.add(cost);
        if let Some(turn) = &mut self.turn {
            turn.usage += usage;
            turn.spend.add(cost);
        }
    }

    fn update_agent(&mut self, agent: AgentUpdated) {
        let at = self.agents.iter().position(|known| known.session == agent.session);
        let (steps, usage, nanos) = at
            .map(|at| &self.agents[at])
            .map(|old| (old.steps, old.usage, old.spend.nanos))
            .unwrap_or_default();
        self.book(agent.usage.since(&usage), Some(agent.spend.nanos.saturating_sub(nanos)));
        if agent.spend.unpriced && agent.usage != usage {
            self.book(Usage::default(), None);
        }
        if let Some(turn) = &mut self.turn {
            turn.steps = turn.steps.saturating_add(agent.steps.saturating_sub(steps));
            turn.agents += u64::from(at.is_none());
        }
        match at {
            Some(at) => self.agents[at] = agent,
            None => self.agents.push(agent),
        }
    }

    fn finish_request(&mut self, RequestFinished { request, reply, usage, cost, .. }: RequestFinished) {
        let InFlight { aside, counted, .. } = self.requests.remove(&request).unwrap_or_default();
        self.book(usage, cost);
        self.steps += 1;
        if let Some(turn) = &mut self.turn {
            turn.steps += 1;
            if !aside {
                if turn.stop != Stop::Length || self.history.last().is_some_and(|item| has_calls(item)) {
                    turn.answer.clear();
                }
                turn.answer.push_str(&reply.text);
                turn.stop = reply.stop;
            }
        }
        if aside {
            return;
        }
        if !usage.estimated {
            self.gauge = Gauge { reported: usage.all_input(), own: counted };
        }
        self.reply_owed = !reply.calls.is_empty() || reply.stop == Stop::Pause;
        // Providers refuse a blank message, so a blank reply stays in the log alone.
        if !reply.is_blank() {
            reply.calls.iter().for_each(|call| self.open_call(call.clone(), Actor::Model));
            self.history.push(Arc::new(Item::Step { results: vec![None; reply.calls.len()], reply }));
        }
    }

    fn open_call(&mut self, call: Call, caller: Actor) {
        self.last.call = self.last.call.max(call.id);
        let open = OpenCall {
            call,
            caller,
            asked: None,
            answer: None,
            started: None,
            output: String::new(),
            within: None,
            is_relayed: false,
            made: Default::default(),
        };
        self.calls.insert(open.call.id, open);
    }

    fn update_call(&mut self, id: CallId, update: impl FnOnce(&mut OpenCall)) {
        if let Some(open) = self.calls.get_mut(&id) {
            update(open);
        }
    }

    fn finish_call(&mut self, ToolFinished { call, result, fee, values, .. }: ToolFinished) {
        let Some(open) = self.calls.remove(&call) else { return };
        self.set_values(values);
        self.book(Usage::default(), Some(fee));
        if let Some((count, lines)) =
            open.within.and_then(|outer| Some(&mut self.calls.get_mut(&outer)?.made))
        {
            *count += 1;
            lines.push(format!(
                "{}: {}",
                serde_json::json!(result.status).as_str().unwrap_or_default(),
                open.line()
            ));
            lines.drain(..lines.len().saturating_sub(KEPT_INNER));
        }
        if open.caller != Actor::Model {
            return;
        }
        let slot = self.history.iter_mut().rev().find_map(|item| {
            let Item::Step { reply, .. } = &**item else { return None };
            Some((reply.calls.iter().position(|made| made.id == call)?, item))
        });
        if let Some((at, item)) = slot
            && let Item::Step { reply, results } = Arc::make_mut(item)
            && let Some(slot) = results.get_mut(at)
        {
            *slot = Some(result);
            if let Some(turn) = self.turn.as_mut().filter(|_| results.iter().all(Option::is_some)) {
                let calls: Vec<_> = reply.calls.iter().map(|call| (&call.name, &call.arguments)).collect();
                turn.recent.push(Hash::of(serde_json::to_vec(&(calls, results)).unwrap_or_default()));
                turn.recent.drain(..turn.recent.len().saturating_sub(RECENT_STEPS));
            }
        }
    }

    fn set_values(&mut self, values: Values) {
        for (key, value) in values {
            if value.is_null() {
                self.values.remove(&key);
            } else {
                self.values.insert(key, value);
            }
        }
    }

    fn leave_out(&mut self, HistoryRepaired { cause, images: refused, reasoning, .. }: &HistoryRepaired) {
        self.gauge = self.gauge.rebased();
        for item in self.history.iter_mut().filter(|_| *reasoning) {
            if let Item::Step { reply, .. } = Arc::make_mut(item) {
                reply.raw = None;
            }
        }
        let affected =
            self.history.iter_mut().filter(|item| images(item).any(|image| refused.contains(&image.blob)));
        for item in affected {
            let pieces: Vec<&mut Content> = match Arc::make_mut(item) {
                Item::User { content } => content.iter_mut().collect(),
                Item::Step { results, .. } => {
                    results.iter_mut().flatten().flat_map(|result| &mut result.content).collect()
                }
            };
            for piece in pieces {
                if let Content::Image(image) = piece
                    && refused.contains(&image.blob)
                {
                    *piece = Content::text(format!(
                        "[image {} left out, as the provider refused it: {cause}]",
                        image.name
                    ));
                }
            }
        }
    }
}

fn has_calls(item: &Item) -> bool {
    matches!(item, Item::Step { results, .. } if !results.is_empty())
}

/// The pictures in an item.
pub(crate) fn images(item: &Item) -> impl Iterator<Item = &Image> {
    let (said, results) = match item {
        Item::User { content } => (&content[..], &[][..]),
        Item::Step { results, .. } => (&[][..], &results[..]),
    };
    let pieces = said.iter().chain(results.iter().flatten().flat_map(|result| &result.content));
    pieces.filter_map(|piece| if let Content::Image(image) = piece { Some(image) } else { None })
}
