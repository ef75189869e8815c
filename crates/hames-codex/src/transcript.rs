//! What happens in a session, as app-server's notifications. Stored turns are read through the same code.

use std::collections::{BTreeMap, BTreeSet};

use hames_protocol::foreign::{Beat, CallView, Follower, Todo, Voice};
use hames_protocol::{CallId, Outcome, RequestFinished, SessionId, TurnEnded, Usage};
use serde_json::{Value, json};

use crate::items;
use crate::params::turn_id;

/// A method and its parameters.
pub type Note = (&'static str, Value);

pub struct Transcript {
    pub follower: Follower,
    pub session: SessionId,
    /// The last turn that has begun.
    pub turn: u64,
    /// When it began, unless it has ended.
    began: Option<u64>,
    has_schema: bool,
    /// The time of the last event.
    pub now: u64,
    pub window: Option<u64>,
    total: Usage,
    /// The turn's completed items.
    items: Vec<Value>,
    /// The reply's items that have started, by id.
    streaming: BTreeMap<String, Voice>,
    started: BTreeSet<CallId>,
    notes: Vec<Note>,
}

fn spoken(id: &str, voice: Voice, text: &str, phase: Option<&str>) -> Value {
    match voice {
        Voice::Words => json!({"type": "agentMessage", "id": id, "text": text, "phase": phase}),
        Voice::Thought => {
            json!({"type": "reasoning", "id": id, "summary": Vec::from_iter((!text.is_empty()).then_some(text)), "content": []})
        }
    }
}

impl Transcript {
    pub fn new(session: SessionId) -> Self {
        let (follower, turn, began, has_schema, now, window, total, items, streaming, started, notes) =
            Default::default();
        Self {
            follower,
            session,
            turn,
            began,
            has_schema,
            now,
            window,
            total,
            items,
            streaming,
            started,
            notes,
        }
    }

    /// The turn that has not ended.
    pub fn open_turn(&self) -> Option<Value> {
        let id = turn_id(&self.session, self.turn);
        Some(json!({"id": id, "status": "inProgress", "items": self.items, "startedAt": self.began? / 1_000}))
    }

    pub fn tell(&mut self, beat: &Beat) -> Vec<Note> {
        match beat {
            Beat::Began(started) => {
                (self.turn, self.began) = (started.turn, Some(self.now));
                self.has_schema = started.options.output_schema.is_some();
                self.items.clear();
                self.status(None);
                self.note("turn/started", json!({"turn": self.open_turn()}));
            }
            Beat::Said(input) => self.whole(items::user_message(input)),
            Beat::Piece(request, voice, text) => self.piece(*request, *voice, text),
            Beat::Replied(finished, _) => self.replied(finished),
            Beat::Failed(failed, _) => {
                // Each item that has started is completed, but none that failed may pass for the answer.
                for (id, voice) in std::mem::take(&mut self.streaming) {
                    let item = spoken(&id, voice, "", Some("commentary"));
                    self.in_turn("item/completed", json!({"item": item, "completedAtMs": self.now}));
                }
                if failed.retry_in_ms.is_some() {
                    self.in_turn("error", json!({"error": {"message": failed.error}, "willRetry": true}));
                }
            }
            Beat::Called(_) => {}
            Beat::Asked(id) => {
                if let Some(call) = self.follower.calls.get(id).cloned() {
                    self.start(&call);
                    self.status(Some(if call.effects.question.is_some() {
                        "waitingOnUserInput"
                    } else {
                        "waitingOnApproval"
                    }));
                }
            }
            Beat::Answered(_) if self.follower.calls.values().any(|call| call.asked.is_some()) => {}
            Beat::Answered(_) => self.status(None),
            Beat::Started(call) => self.start(call),
            Beat::Printed(output)
                if self.follower.calls.get(&output.call).is_some_and(|call| call.tool == "shell") =>
            {
                self.in_turn(
                    "item/commandExecution/outputDelta",
                    json!({"itemId": items::id(output.call), "delta": output.text}),
                );
            }
            Beat::Printed(_) => {}
            Beat::Finished(call, result) => {
                self.start(call);
                self.started.remove(&call.id);
                items::call(call, Some((result, self.now))).into_iter().for_each(|item| self.complete(item));
            }
            Beat::Planned(todos) => {
                let step = |Todo { text, status }: &Todo| json!({"step": text, "status": status.replace("done", "completed").replace("in_p", "inP")});
                self.in_turn("turn/plan/updated", json!({"plan": Vec::from_iter(todos.iter().map(step))}));
            }
            Beat::Notice(text) => self.note("warning", json!({"message": text})),
            Beat::Compacted => self.whole(
                json!({"type": "contextCompaction", "id": format!("compaction-{}", self.follower.seq)}),
            ),
            Beat::Ended(ended) => self.ended(ended),
        }
        std::mem::take(&mut self.notes)
    }

    fn note(&mut self, method: &'static str, mut params: Value) {
        params["threadId"] = json!(self.session);
        self.notes.push((method, params));
    }

    fn in_turn(&mut self, method: &'static str, mut params: Value) {
        params["turnId"] = turn_id(&self.session, self.turn).into();
        self.note(method, params);
    }

    fn status(&mut self, flag: Option<&str>) {
        self.note(
            "thread/status/changed",
            json!({"status": {"type": "active", "activeFlags": Vec::from_iter(flag)}}),
        );
    }

    fn begin(&mut self, item: &Value) {
        self.in_turn("item/started", json!({"item": item, "startedAtMs": self.now}));
    }

    fn complete(&mut self, item: Value) {
        self.in_turn("item/completed", json!({"item": item, "completedAtMs": self.now}));
        self.items.push(item);
    }

    fn whole(&mut self, item: Value) {
        self.begin(&item);
        self.complete(item);
    }

    /// A call's item starts once the call has been judged, when its paths are known.
    fn start(&mut self, call: &CallView) {
        if self.started.insert(call.id) {
            items::call(call, None).iter().for_each(|item| self.begin(item));
        }
    }

    fn piece(&mut self, request: u64, voice: Voice, text: &str) {
        let id = format!("{}-{request}", if voice == Voice::Words { "reply" } else { "thought" });
        if self.streaming.insert(id.clone(), voice).is_none() {
            self.begin(&spoken(&id, voice, "", None));
        }
        match voice {
            Voice::Words => self.in_turn("item/agentMessage/delta", json!({"itemId": id, "delta": text})),
            Voice::Thought => self.in_turn(
                "item/reasoning/summaryTextDelta",
                json!({"itemId": id, "delta": text, "summaryIndex": 0}),
            ),
        }
    }

    fn replied(&mut self, RequestFinished { reply, usage, .. }: &RequestFinished) {
        // Whether a reply without calls is the last is not known yet: a steer or a failed check may follow.
        let phase = (!reply.calls.is_empty()).then_some("commentary");
        for (id, voice) in std::mem::take(&mut self.streaming).into_iter().rev() {
            self.complete(spoken(
                &id,
                voice,
                if voice == Voice::Words { &reply.text } else { &reply.reasoning },
                phase,
            ));
        }
        self.total += *usage;
        let usage = json!({"total": items::tokens(&self.total), "last": items::tokens(usage), "modelContextWindow": self.window});
        self.in_turn("thread/tokenUsage/updated", json!({"tokenUsage": usage}));
    }

    fn ended(&mut self, ended: &TurnEnded) {
        // An answer to a schema is the bare JSON, even if the model wrapped it in words or a fence.
        let last = self
            .items
            .iter()
            .rfind(|item| item["type"] == "agentMessage")
            .and_then(|item| item["text"].as_str());
        if self.has_schema && ended.outcome == Outcome::Done && last != Some(&ended.answer) {
            self.whole(spoken(
                &format!("answer-{}", ended.turn),
                Voice::Words,
                &ended.answer,
                Some("final_answer"),
            ));
        }
        let status = match ended.outcome {
            Outcome::Done => "completed",
            Outcome::Interrupted => "interrupted",
            Outcome::Failed | Outcome::Limit | Outcome::Provider => "failed",
        };
        let error = (status == "failed")
            .then(|| json!({"message": ended.error.as_deref().unwrap_or("the turn failed")}));
        if let Some(error) = &error {
            self.in_turn("error", json!({"error": error, "willRetry": false}));
        }
        let began = self.began.take().unwrap_or(self.now);
        let turn = json!({
            "id": turn_id(&self.session, ended.turn), "status": status, "error": error, "items": std::mem::take(&mut self.items),
            "startedAt": began / 1_000, "completedAt": self.now / 1_000, "durationMs": self.now.saturating_sub(began),
        });
        self.note("thread/status/changed", json!({"status": {"type": "idle"}}));
        self.note("turn/completed", json!({"turn": turn}));
    }
}
