//! A session in ATIF, the Agent Trajectory Interchange Format that Harbor reads.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use hames::parts::Store;
use hames_kernel::State;
use hames_protocol::*;
use serde_json::{Value, json};

use crate::cli::Failure;
use crate::cli::logs::Log;
use crate::cli::output::progress;

const VERSION: &str = "ATIF-v1.7";

/// The file of each picture, relative to the trajectory's.
type Pictures = BTreeMap<Hash, String>;

/// ATIF names pictures by path, so they are saved under `folder`. Without one, they read as their names.
pub async fn document(store: &dyn Store, log: &Log, folder: Option<&Path>) -> Result<Value, Failure> {
    let (mut pictures, mut pending) = (Pictures::new(), vec![log]);
    while let Some((log, folder)) = pending.pop().zip(folder) {
        pending.extend(log.agents.iter().map(|(_, agent)| agent));
        for Image { blob, media_type, .. } in log.payloads().flat_map(images) {
            let Ok(bytes) = store.blob(&log.session, *blob).await else {
                progress(&format!("hames: the image {blob} is lost, so the export lacks it"));
                continue;
            };
            // The type is the log's word, and must not steer the path.
            let ending = ["jpeg", "gif", "webp"].into_iter().find(|ending| media_type.ends_with(ending));
            let name = format!("images/{blob}.{}", ending.unwrap_or("png"));
            fs::create_dir_all(folder.join("images"))
                .and_then(|()| fs::write(folder.join(&name), bytes))
                .map_err(|error| {
                    Failure::failed(format!("cannot write {}: {error}", folder.join(&name).display()))
                })?;
            pictures.insert(*blob, name);
        }
    }
    trajectory(log, &pictures).ok_or_else(|| {
        Failure::failed(format!(
            "session {} has no readable conversation, and ATIF needs a step; export it without --format",
            log.session
        ))
    })
}

fn images(payload: &Payload) -> impl Iterator<Item = &Image> {
    let pieces = match payload {
        Payload::Input(input) => &input.content[..],
        Payload::ToolFinished(finished) => &finished.result.content,
        _ => &[],
    };
    pieces.iter().filter_map(|piece| if let Content::Image(image) = piece { Some(image) } else { None })
}

fn trajectory(log: &Log, pictures: &Pictures) -> Option<Value> {
    let mut writer = Writer::new(&log.session, pictures);
    let copied = log.header().and_then(|header| header.parent.as_ref()).map_or(0, |parent| parent.copied);
    let mut inherited = (Usage::default(), 0);
    for (seq, time, payload) in &log.events {
        let is_inherited = *seq <= copied.saturating_add(1);
        (writer.time, writer.is_copy) = (*time, is_inherited);
        writer.event(payload);
        if is_inherited {
            inherited = (writer.state.usage, writer.state.spend.nanos);
        }
    }
    for (record, agent) in &log.agents {
        if let Some(embedded) = trajectory(agent, pictures) {
            writer.link(record, agent);
            writer.embedded.push(embedded);
        }
    }

    let Writer { state, mut steps, embedded, turns, .. } = writer;
    let (usage, spend) = (state.usage.since(&inherited.0), state.spend.nanos.saturating_sub(inherited.1));
    if let Some(prompt) = &state.prompt {
        steps.insert(0, json!({"source": "system", "message": prompt.system}));
    }
    let tools = state.prompt.iter().flat_map(|prompt| &prompt.tools);
    let tools = Vec::from_iter(tools.map(|tool| json!({"type": "function", "function": tool})));
    let count = Some(steps.len()).filter(|count| *count > 0)?;
    let mut whole = numbered(log.session.as_str(), steps);
    whole["session_id"] = json!(log.session);
    whole["agent"]["model_name"] = json!(state.model.as_ref().map(ModelProfile::name));
    whole["agent"]["tool_definitions"] = json!(tools);
    whole["subagent_trajectories"] = json!(Some(embedded).filter(|embedded| !embedded.is_empty()));
    whole["final_metrics"] = json!({
        "total_prompt_tokens": usage.all_input(),
        "total_completion_tokens": usage.output,
        "total_cached_tokens": usage.cache_read,
        "total_cost_usd": (!state.spend.unpriced).then(|| dollars(spend)),
        "total_steps": count,
    });
    whole["notes"] =
        "The totals include side requests, failed attempts, fees and, in a root, all its agents.".into();
    whole["extra"] = json!({"labels": state.labels, "turns": turns, "events_left_out": log.unread});
    Some(whole)
}

fn numbered(id: &str, mut steps: Vec<Value>) -> Value {
    steps.iter_mut().zip(1..).for_each(|(step, number)| step["step_id"] = json!(number));
    let agent = json!({"name": "hames", "version": env!("CARGO_PKG_VERSION")});
    json!({"schema_version": VERSION, "trajectory_id": id, "agent": agent, "steps": steps})
}

/// Turns events into steps.
struct Writer<'a> {
    session: &'a SessionId,
    pictures: &'a Pictures,
    /// As it was before the current event.
    state: State,
    time: u64,
    /// The current event or item stands for one that happened earlier, or in another session.
    is_copy: bool,
    steps: Vec<Value>,
    embedded: Vec<Value>,
    turns: Vec<Value>,
    requests: HashMap<u64, RequestStarted>,
    /// Each call's step, and its place there.
    calls: HashMap<CallId, (usize, usize)>,
    /// The calls that ran a graph of tasks, each after its time.
    graphs: Vec<(u64, CallId)>,
}

impl<'a> Writer<'a> {
    fn new(session: &'a SessionId, pictures: &'a Pictures) -> Self {
        let (state, time, is_copy, steps, embedded, turns, requests, calls, graphs) = Default::default();
        Self { session, pictures, state, time, is_copy, steps, embedded, turns, requests, calls, graphs }
    }

    fn event(&mut self, payload: &Payload) {
        match payload {
            Payload::ContextAdded(added) => self.said(&[Content::Fragment(added.fragment.clone())]),
            Payload::InputTaken(taken) => {
                let inputs = self.state.inbox.iter().filter(|input| taken.inputs.contains(&input.id));
                for content in Vec::from_iter(inputs.map(|input| input.content.clone())) {
                    self.said(&content);
                }
            }
            Payload::RequestStarted(started) => drop(self.requests.insert(started.request, started.clone())),
            Payload::RequestFinished(finished) => self.replied(finished),
            Payload::CallMade(CallMade { call, caller, within, agent: None, .. }) => {
                let mut step = self.reply(&Reply { calls: vec![call.clone()], ..Reply::default() });
                step["llm_call_count"] = 0.into();
                step["extra"] = json!({"caller": caller, "within": within.map(call_id)});
                self.push_with_calls(step, std::slice::from_ref(call));
            }
            Payload::ToolStarted(started) if started.tool == "tasks" => {
                self.graphs.push((self.time, started.call))
            }
            Payload::ToolFinished(finished) => self.returned(finished.call, &finished.result),
            Payload::TurnEnded(TurnEnded { turn, outcome, error, .. }) => {
                self.turns.push(json!({"turn": turn, "outcome": outcome, "error": error}))
            }
            _ => {}
        }
        if let (Ok(()), Payload::HistoryCompacted(compacted)) = (self.state.apply(payload.clone()), payload) {
            self.compacted(&compacted.cause);
        }
    }

    fn step(&self, source: &str, message: Value) -> Value {
        let time = jiff::Timestamp::from_millisecond(self.time as i64).unwrap_or_default();
        let mut step = json!({"timestamp": time.to_string(), "source": source, "message": message});
        if self.is_copy {
            step["is_copied_context"] = true.into();
        }
        step
    }

    fn content(&self, pieces: &[Content]) -> Value {
        let picture = |piece: &Content| {
            let Content::Image(Image { blob, media_type, .. }) = piece else { return None };
            Some(
                json!({"type": "image", "source": {"media_type": media_type, "path": self.pictures.get(blob)?}}),
            )
        };
        if pieces.iter().all(|piece| picture(piece).is_none()) {
            return Content::join(pieces).into();
        }
        let part = |piece| picture(piece).unwrap_or_else(|| json!({"type": "text", "text": piece.to_text()}));
        pieces.iter().map(part).collect()
    }

    fn said(&mut self, pieces: &[Content]) {
        let is_context = pieces.iter().all(|piece| matches!(piece, Content::Fragment(_)));
        self.steps.push(self.step(if is_context { "system" } else { "user" }, self.content(pieces)));
    }

    fn reply(&self, reply: &Reply) -> Value {
        let mut step = self.step("agent", reply.text.as_str().into());
        if !reply.reasoning.is_empty() {
            step["reasoning_content"] = reply.reasoning.as_str().into();
        }
        if !reply.calls.is_empty() {
            step["tool_calls"] = reply.calls.iter().map(tool_call).collect();
        }
        step
    }

    fn push_with_calls(&mut self, mut step: Value, calls: &[Call]) {
        if !calls.is_empty() {
            // In call order, whichever finishes first. That of a call which is still open stays empty.
            let results = calls.iter().map(|call| json!({"source_call_id": call_id(call.id)}));
            step["observation"] = json!({"results": Value::from_iter(results)});
        }
        self.calls.extend(calls.iter().enumerate().map(|(at, call)| (call.id, (self.steps.len(), at))));
        self.steps.push(step);
    }

    fn replied(&mut self, RequestFinished { request, reply, usage, cost, .. }: &RequestFinished) {
        let RequestStarted { settings, aside, model, .. } = self.requests.remove(request).unwrap_or_default();
        let mut step = self.reply(reply);
        step["model_name"] = json!(model.as_ref().or(self.state.model.as_ref()).map(ModelProfile::name));
        step["reasoning_effort"] = json!(settings.effort);
        step["llm_call_count"] = 1.into();
        step["metrics"] = json!({
            "prompt_tokens": usage.all_input(),
            "completion_tokens": usage.output,
            "cached_tokens": usage.cache_read,
            "cost_usd": cost.map(dollars),
            "extra": {
                "cache_creation_input_tokens": usage.cache_write,
                "reasoning_tokens": usage.reasoning,
                "estimated": usage.estimated,
            },
        });
        let Some(Aside { role, scope, content, .. }) = aside else {
            return self.push_with_calls(step, &reply.calls);
        };
        // It is no part of the conversation, so it gets a trajectory of its own.
        let id = format!("{}-request-{request}", self.session);
        let mut side = numbered(&id, vec![self.step("user", self.content(&content)), step]);
        side["extra"] = json!({"role": role, "scope": scope});
        self.embedded.push(side);
        let mut mention = self.step("system", format!("Side request: {role}").into());
        mention["observation"] = json!({"results": [{"subagent_trajectory_ref": [{"trajectory_id": id}]}]});
        self.steps.push(mention);
    }

    fn result(&mut self, call: CallId) -> Option<&mut Value> {
        let (step, at) = *self.calls.get(&call)?;
        Some(&mut self.steps[step]["observation"]["results"][at])
    }

    fn returned(&mut self, call: CallId, CallResult { status, content }: &CallResult) {
        let content = self.content(content);
        if let Some(result) = self.result(call).filter(|result| result.get("content").is_none()) {
            (result["content"], result["extra"]) = (content, json!({"status": status}));
        }
    }

    /// ATIF's rule: from here on, the context is this step's observation and the steps that follow.
    fn compacted(&mut self, cause: &str) {
        let history = self.state.history.clone();
        let (first, kept) = match history.split_first().map(|(first, rest)| (&**first, rest)) {
            Some((Item::User { content }, rest)) => (&content[..], rest),
            _ => (&[][..], &history[..]),
        };
        let mut step = self.step("system", format!("The conversation is replaced, as {cause}.").into());
        step["observation"] = json!({"results": [{"content": self.content(first)}]});
        step["extra"] = json!({"context_management": {"type": "compaction", "boundary": "replace"}});
        self.steps.push(step);

        // An agent is linked to the call that started it, and not to a copy.
        let originals = std::mem::take(&mut self.calls);
        self.is_copy = true;
        for item in kept {
            match &**item {
                Item::User { content } => self.said(content),
                Item::Step { reply, results } => {
                    self.push_with_calls(self.reply(reply), &reply.calls);
                    for (call, result) in reply.calls.iter().zip(results) {
                        result.iter().for_each(|result| self.returned(call.id, result));
                    }
                }
            }
        }
        self.calls.extend(originals);
    }

    /// An agent's key names the call that started it, except in a graph of tasks.
    fn link(&mut self, record: &AgentUpdated, agent: &Log) {
        let named = record.key.strip_prefix("call:").and_then(|key| key.split('/').next()?.parse().ok());
        let began = agent.events.first().map_or(0, |(_, time, _)| *time);
        let graph = self.graphs.iter().rfind(|(time, _)| *time <= began).map(|(_, call)| *call);
        let Some(result) = named.or(graph).and_then(|call| self.result(call)) else { return };
        let AgentUpdated { session, name, role, state, .. } = record;
        let reference =
            json!({"trajectory_id": session, "extra": {"name": name, "role": role, "state": state}});
        match &mut result["subagent_trajectory_ref"] {
            Value::Array(earlier) => earlier.push(reference),
            none => *none = json!([reference]),
        }
    }
}

/// Providers' own ids may be empty or repeat.
fn call_id(call: CallId) -> String {
    format!("call_{call}")
}

fn tool_call(Call { id, name, arguments, .. }: &Call) -> Value {
    let mut call = json!({"tool_call_id": call_id(*id), "function_name": name, "arguments": {}});
    match serde_json::from_str(arguments) {
        Ok(object @ Value::Object(_)) => call["arguments"] = object,
        _ => call["extra"] = json!({"raw_arguments": arguments}),
    }
    call
}
