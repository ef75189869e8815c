//! `app-server`: approvals and questions, as requests to the client.

use hames_protocol::foreign::{self, CallView, stop};
use hames_protocol::methods::{AnswerParams, Verdict};
use hames_protocol::{ApprovalRequested, CallId, RuleKind, SessionId};
use serde_json::{Value, json};

use crate::params::turn_id;
use crate::{Server, items};

const QUESTION: &str = "answer";

/// A call that the client has been asked about.
pub struct Pending {
    session: SessionId,
    asked: ApprovalRequested,
}

fn request(call: &CallView, asked: &ApprovalRequested, now: u64) -> (&'static str, Value) {
    if let Some(question) = &asked.effects.question {
        let choices = call.arguments["choices"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let options = Vec::from_iter(choices.map(|label| json!({"label": label, "description": ""})));
        let question = call.text(&["question"]).unwrap_or(question);
        let question = json!({"id": QUESTION, "header": "Question", "question": question, "isOther": true, "options": options});
        return ("item/tool/requestUserInput", json!({"isBlocking": true, "questions": [question]}));
    }
    if !call.edits().is_empty() {
        return ("item/fileChange/requestApproval", json!({"reason": asked.reason, "startedAtMs": now}));
    }
    // A running command asks for a host as it connects.
    let host =
        asked.effects.grants.iter().find(|grant| grant.kind == RuleKind::Host && call.started.is_some());
    let network = host.map(|host| json!({"host": host.pattern, "protocol": if host.pattern.ends_with(":80") { "http" } else { "https" }}));
    let command = call.command().map_or_else(|| call.title(), String::from);
    let params = json!({
        "command": command, "cwd": call.folder.to_string_lossy(), "reason": asked.reason, "startedAtMs": now, "networkApprovalContext": network,
    });
    ("item/commandExecution/requestApproval", params)
}

impl Server {
    /// Lets a `write` that waits show what it would replace.
    pub(crate) fn look(&mut self, session: &SessionId, call: CallId) {
        let call =
            self.threads.get_mut(session).and_then(|thread| thread.transcript.follower.calls.get_mut(&call));
        call.into_iter().for_each(|call| call.look_before(self.peek));
    }

    pub(crate) async fn ask(&mut self, session: &SessionId, id: CallId) {
        self.resolve(session, Some(id));
        let Some(thread) = self.threads.get(session) else { return };
        let Some((call, Some(asked))) =
            thread.transcript.follower.calls.get(&id).map(|call| (call, call.asked.clone()))
        else {
            return;
        };
        if thread.accepted.iter().any(|(tool, effects)| *tool == asked.tool && *effects == asked.effects) {
            return self.answer(session, id, Verdict { allow: true, ..Verdict::default() }).await;
        }
        let (method, mut params) = request(call, &asked, thread.transcript.now);
        (params["threadId"], params["itemId"]) = (json!(session), items::id(id).into());
        params["turnId"] = turn_id(session, thread.transcript.turn).into();
        self.peer.request(method, params, Pending { session: session.clone(), asked });
    }

    /// Tells the client that the requests about a call, or all of a thread's, need no answer any more.
    pub(crate) fn resolve(&mut self, session: &SessionId, call: Option<CallId>) {
        for id in self.peer.forget(|pending| {
            pending.session == *session && call.is_none_or(|call| call == pending.asked.call)
        }) {
            self.notify("serverRequest/resolved", json!({"threadId": session, "requestId": id}));
        }
    }

    /// Whatever is not a clear yes is a no.
    pub(crate) async fn answered(&mut self, id: u64, Pending { session, asked }: Pending, result: Value) {
        self.notify("serverRequest/resolved", json!({"threadId": session, "requestId": id}));
        let words =
            result["answers"][QUESTION]["answers"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let words = words.collect::<Vec<_>>().join("\n");
        let (allow, reason) = match (result["decision"].as_str(), asked.effects.question.is_some()) {
            (_, true) if words.trim().is_empty() => (false, "They gave no answer."),
            (_, true) => (true, &*words),
            (Some("accept"), _) => (true, ""),
            // hames's own rules would cover all commands that begin alike, which is more than Codex means.
            (Some("acceptForSession"), _) => {
                self.threads
                    .entry(session.clone())
                    .and_modify(|thread| thread.accepted.push((asked.tool, asked.effects)));
                (true, "")
            }
            (Some("decline"), _) => (false, ""),
            (Some("cancel"), _) => return drop(stop(&*self.client, session).await),
            _ => {
                let message = "the call is declined, as hames knows only the decisions accept, acceptForSession, decline and cancel";
                self.notify("warning", json!({"threadId": session, "message": message}));
                (false, "The client gave no usable answer.")
            }
        };
        self.answer(&session, asked.call, Verdict { allow, reason: reason.into(), ..Verdict::default() })
            .await;
    }

    async fn answer(&mut self, session: &SessionId, call: CallId, answer: Verdict) {
        if let Err(notice) =
            foreign::answer(&*self.client, AnswerParams::new(session.clone(), call, answer)).await
        {
            self.notify("warning", json!({"threadId": session, "message": notice}));
        }
    }
}
