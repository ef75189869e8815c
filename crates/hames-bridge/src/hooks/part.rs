//! Gives hooks their occasions: as a policy before calls, as a context around the work, and as an observer of the rest.

use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::*;
use hames_kernel::{CallContext, Turn};
use hames_protocol::methods::Loaded;
use hames_protocol::{Actor, CallId, CallStatus, Content, Event, Fragment, Outcome, Payload, SessionId};
use serde_json::{Value, json};

use super::answer::Answer;
use super::calls::View;
use super::dispatch::{Hooks, fragments, joined};
use super::events::Occasion;
use super::input::{Occurrence, extend};

/// The key under which the log has what hooks said at the session's start.
const KEPT_START: &str = "hooks:start";
/// How often in one turn hooks can send the agent back to work.
const MAX_OBJECTIONS: u64 = 8;
const IDLE_AFTER: Duration = Duration::from_secs(60);
/// How long hooks in the background can hold up the session's end.
const LAST_WAIT: Duration = Duration::from_secs(5);

impl Hooks {
    async fn start(&self, source: &str, turn: &Turn) {
        if self.0.session.role.is_some() {
            return;
        }
        let started = Occurrence::new(Occasion::SessionStart, Some(source), json!({"source": source}));
        if let Some(text) = joined(self.tell(started, turn).await.into_iter().map(|answer| answer.context)) {
            let _the_next_append_reports_that = turn.set_value(KEPT_START, text.into()).await;
        }
    }

    async fn before(&self, occasion: Occasion, call: &PolicyRequest<'_>, turn: &Turn) -> Screening {
        let mut found = Screening::default();
        if call.caller == Actor::User {
            return found;
        }
        let occurrence = |view| Occurrence::of_call(occasion, view, call_fields(call.id, turn));
        let occurrences: Vec<_> =
            self.views(call.tool, call.arguments, call.effects, turn).into_iter().map(occurrence).collect();
        let (mut answers, mut is_each_allowed) = (Vec::new(), true);
        // File by file, as allowing one file of a patch allows no other.
        for one in occurrences.chunks(1) {
            let more = self.fire_or_stop(one, turn).await;
            is_each_allowed &= more.iter().any(|answer| answer.allows);
            answers.extend(more);
        }
        let all = |field: fn(&Answer) -> &Option<String>| {
            joined(answers.iter().map(|answer| field(answer).clone()))
        };
        found.denial =
            all(|answer| &answer.block).map(|reason| format!("a hook blocked this call: {reason}"));
        found.question = all(|answer| &answer.ask).map(|reason| format!("a hook asks: {reason}"));
        found.notes = fragments([all(|answer| &answer.context)].into_iter());
        found.arguments = answers.into_iter().find_map(|answer| answer.input);
        // By the time of a question, arguments can no longer change, and it was the changed ones that were allowed.
        let is_other_call = occasion == Occasion::Permission && found.arguments.is_some();
        found.approves = is_each_allowed && !occurrences.is_empty() && !is_other_call;
        found
    }
}

fn call_fields(id: CallId, turn: &Turn) -> Value {
    json!({"tool_use_id": format!("{}-{id}", turn.session_id().as_str())})
}

#[async_trait]
impl Policy for Hooks {
    async fn check(&self, _: &PolicyRequest<'_>) -> Result<Decision, String> {
        Ok(Decision::Allow)
    }

    async fn screen(&self, call: &PolicyRequest<'_>, turn: &Turn) -> Screening {
        self.before(Occasion::BeforeTool, call, turn).await
    }

    async fn screen_question(&self, call: &PolicyRequest<'_>, turn: &Turn) -> Screening {
        self.before(Occasion::Permission, call, turn).await
    }
}

#[async_trait]
impl Context for Hooks {
    async fn at(&self, moment: Moment, turn: &Turn) {
        let focus = turn.state().options.compact;
        let trigger = if focus.is_some() { "manual" } else { "auto" };
        let compaction = |occasion| {
            let fields =
                json!({"trigger": trigger, "custom_instructions": focus.as_deref().unwrap_or_default()});
            Occurrence::new(occasion, Some(trigger), fields)
        };
        match moment {
            Moment::Start => {
                let (common, is_new) = (self.common(turn), turn.state().number == 1);
                let is_first = {
                    let mut state = self.0.state.lock();
                    state.idle.take().inspect(|timer| timer.abort());
                    state.objections = 0;
                    state.common.replace(common).is_none()
                };
                if is_first {
                    self.start(if is_new { "startup" } else { "resume" }, turn).await;
                }
            }
            Moment::Compacting => {
                let answers = self.tell(compaction(Occasion::BeforeCompaction), turn).await;
                // Without an automatic one, the work could not go on.
                if focus.is_some() && answers.iter().any(|answer| answer.block.is_some()) {
                    turn.stop("a hook blocked the compaction");
                }
            }
            Moment::Compacted => {
                self.tell(compaction(Occasion::AfterCompaction), turn).await;
                self.start("compact", turn).await;
            }
            _ => {}
        }
    }

    async fn fragments(&self, request: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        let kept = request.values.get(KEPT_START).and_then(Value::as_str);
        Ok(kept.map(|text| Fragment::new("session-start hook", text)).into_iter().collect())
    }

    async fn with_input(&self, input: &[Content], turn: &Turn) -> Result<Vec<Fragment>, String> {
        if self.0.session.role.is_some() {
            return Ok(Vec::new());
        }
        let words: Vec<_> =
            input.iter().filter(|piece| matches!(piece, Content::Text { .. })).cloned().collect();
        let submitted = Occurrence::new(Occasion::Prompt, None, json!({"prompt": Content::join(&words)}));
        let answers = self.fire(&[submitted], turn).await;
        match joined(answers.iter().map(|answer| answer.stop.clone().or(answer.block.clone()))) {
            Some(reason) => Err(format!("a hook blocked it: {reason}")),
            None => Ok(fragments(answers.into_iter().map(|answer| answer.context))),
        }
    }

    async fn with_result(&self, result: &Finished<'_>, call: &CallContext) -> Vec<Fragment> {
        let Finished { turn, tool, arguments, effects, status, text, caller, .. } = *result;
        if caller == Actor::User || self.0.hooks.is_empty() {
            return Vec::new();
        }
        let occurrence = |view: View| {
            let response = match (tool, view.input.get("file_path")) {
                ("shell", _) => json!({"stdout": text, "stderr": "", "interrupted": false}),
                ("read" | "write" | "edit" | "apply_patch", path) => {
                    json!({"filePath": path, "success": true, "output": text})
                }
                _ => text.into(),
            };
            let (occasion, mut fields) = match status {
                CallStatus::Ok => (Occasion::AfterTool, json!({"tool_response": response})),
                _ => (
                    Occasion::ToolFailed,
                    json!({"error": text, "is_interrupt": status == CallStatus::Cancelled}),
                ),
            };
            extend(&mut fields, call_fields(call.id().1, turn));
            Occurrence::of_call(occasion, view, fields)
        };
        let views = self.views(tool, arguments, effects, turn).into_iter().filter(|view| !view.only_before);
        let answers = self.fire_or_stop(&views.map(occurrence).collect::<Vec<_>>(), turn).await;
        fragments(answers.into_iter().flat_map(|answer| [answer.block, answer.context]))
    }

    async fn objection(&self, answer: &str, turn: &Turn) -> Option<String> {
        let count = self.0.state.lock().objections;
        let fields =
            json!({"stop_hook_active": count > 0, "loop_count": count, "last_assistant_message": answer});
        let mut stop = Occurrence::new(Occasion::Stop, None, fields.clone());
        if let Some(role) = &self.0.session.role {
            let mut fields = fields;
            extend(&mut fields, json!({"agent_id": turn.session_id(), "agent_type": role}));
            stop = Occurrence::new(Occasion::AgentStop, Some(role), fields);
        }
        let answers = self.fire(&[stop], turn).await;
        let goes_on = answers.iter().all(|answer| answer.stop.is_none());
        let reason = joined(answers.into_iter().map(|answer| answer.block)).filter(|_| goes_on)?;
        if count == MAX_OBJECTIONS {
            turn.notify(&format!("the turn ends, though a hook has objected {} times: {reason}", count + 1))
                .await;
            return None;
        }
        self.0.state.lock().objections += 1;
        Some(format!("A hook of the user's says that you are not done: {reason}"))
    }

    async fn loaded(&self) -> Vec<Loaded> {
        self.0.listed.clone()
    }
}

#[async_trait]
impl Observer for Hooks {
    fn observe(&self, _: &SessionId, event: &Event) {
        if !matches!(&*event.kind, "approval.requested" | "turn.ended") {
            return;
        }
        let notification = |kind: &str, message: String| {
            let fields = json!({"notification_type": kind, "title": "hames", "message": message});
            Occurrence::new(Occasion::Notification, Some(kind), fields)
        };
        let later = |delay, occurrence| {
            let hooks = self.clone();
            self.in_background(async move {
                tokio::time::sleep(delay).await;
                hooks.announce(occurrence).await;
            })
        };
        match event.payload() {
            Ok(Some(Payload::ApprovalRequested(asked))) => {
                let message = format!("hames needs your permission to use {}", asked.tool);
                later(Duration::ZERO, notification("permission_prompt", message));
            }
            Ok(Some(Payload::TurnEnded(ended))) if self.0.session.role.is_none() => {
                if ended.outcome == Outcome::Provider {
                    let fields = json!({"error": "unknown", "error_details": ended.error});
                    later(Duration::ZERO, Occurrence::new(Occasion::StopFailure, Some("unknown"), fields));
                }
                let timer =
                    later(IDLE_AFTER, notification("idle_prompt", "hames is waiting for your input".into()));
                self.0.state.lock().idle = Some(timer);
            }
            _ => {}
        }
    }

    async fn flush(&self) {
        let mut tasks = {
            let mut state = self.0.state.lock();
            state.idle.take().inspect(|timer| timer.abort());
            std::mem::take(&mut state.background)
        };
        let rest = tokio::time::timeout(LAST_WAIT, async { while tasks.join_next().await.is_some() {} });
        let ended = Occurrence::new(Occasion::SessionEnd, Some("other"), json!({"reason": "other"}));
        let end = async {
            if self.0.session.role.is_none() {
                self.announce(ended).await;
            }
        };
        let _late_ones_are_ended = tokio::join!(rest, end);
    }
}
