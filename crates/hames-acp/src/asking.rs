//! What the editor is asked: permissions, questions, and the text of its buffers.

use hames_protocol::foreign::{self, CallView};
use hames_protocol::methods::{AnswerParams, Ask, FileText, ReplyParams, Verdict};
use hames_protocol::{ApprovalRequested, CallId, Lasting, RpcError, Rule, SessionId};
use serde_json::{Value, json};

use crate::{Agent, updates};

const LATER: &str = "They will answer in their next message, so end your turn with the question.";

/// An option's id, kind and label, and what choosing it means.
type Choice = (String, &'static str, String, Verdict);

/// What a request to the editor is for.
pub enum Pending {
    Permission { session: SessionId, call: CallId, choices: Vec<Choice> },
    Form { session: SessionId, call: CallId },
    File { session: SessionId, request: u64 },
}

impl Pending {
    pub fn session(&self) -> &SessionId {
        let (Self::Permission { session, .. } | Self::Form { session, .. } | Self::File { session, .. }) =
            self;
        session
    }

    pub fn is_about(&self, session: &SessionId, wanted: CallId) -> bool {
        matches!(self, Self::Permission { call, .. } | Self::Form { call, .. } if *call == wanted)
            && self.session() == session
    }

    /// The request of hames's that it passes on.
    pub fn request(&self) -> Option<u64> {
        if let Self::File { request, .. } = self { Some(*request) } else { None }
    }
}

fn verdict(allow: bool, reason: &str) -> Verdict {
    Verdict { allow, reason: reason.into(), lasting: Lasting::Once }
}

fn suggestions(call: &CallView) -> Vec<&str> {
    call.arguments["choices"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// Of two options of one kind the narrower comes first, for clients that choose by kind.
fn choices(call: &CallView, asked: &ApprovalRequested) -> Vec<Choice> {
    let choice = |id: &str, kind, label: &str, verdict| (id.to_owned(), kind, label.to_owned(), verdict);
    let allow = |label| choice("allow", "allow_once", label, verdict(true, ""));
    let reject = |label, reason| choice("reject", "reject_once", label, verdict(false, reason));
    if call.tool == "exit_plan" {
        return vec![allow("Carry out this plan"), reject("Keep planning", "Ask what should change.")];
    }
    if asked.effects.question.is_some() {
        let suggested = suggestions(call).into_iter().zip(1..);
        let mut all: Vec<_> = suggested
            .map(|(text, n)| choice(&format!("choice-{n}"), "allow_once", text, verdict(true, text)))
            .collect();
        all.extend(all.is_empty().then(|| allow("Yes")));
        all.push(reject("Answer in a message", LATER));
        return all;
    }
    let always = [("session", Lasting::Session), ("project", Lasting::Project)].map(|(scope, lasting)| {
        let label = format!("Allow {} in this {scope}", Rule::list(&asked.rules));
        choice(scope, "allow_always", &label, Verdict { lasting, ..verdict(true, "") })
    });
    let always = always.into_iter().filter(|_| !asked.rules.is_empty());
    [allow("Allow once")].into_iter().chain(always).chain([reject("Reject", "")]).collect()
}

fn form(session: &SessionId, call: &CallView, question: &str) -> Value {
    let mut fields = json!({"answer": {"type": "string", "title": "Your answer"}});
    if !suggestions(call).is_empty() {
        fields = json!({"choice": {"type": "string", "title": "Choose", "enum": suggestions(call)}, "answer": {"type": "string", "title": "Or say"}});
    }
    json!({
        "mode": "form", "sessionId": session, "toolCallId": updates::id(call.id),
        "message": call.text(&["question"]).unwrap_or(question), "requestedSchema": {"type": "object", "properties": fields},
    })
}

impl Agent {
    pub(crate) fn ask(&mut self, session: &SessionId, id: CallId) {
        self.withdraw(|pending| pending.is_about(session, id));
        let has_forms = self.can("/elicitation/form");
        let Some(call) = self.sessions.get_mut(session).and_then(|open| open.follower.calls.get_mut(&id))
        else {
            return;
        };
        call.look_before(self.peek);
        let (Some(asked), session) = (&call.asked, session.clone()) else { return };
        if let Some(question) =
            asked.effects.question.as_ref().filter(|_| has_forms && call.tool != "exit_plan")
        {
            return self.peer.request(
                "elicitation/create",
                form(&session, call, question),
                Pending::Form { session, call: id },
            );
        }
        let (mut shown, choices) = (updates::described(call), choices(call, asked));
        if let Some(content) = shown["content"].as_array_mut().filter(|_| call.tool != "exit_plan") {
            // A title may be cut short, and a person must see all that they allow.
            content.extend(call.effects.runs.iter().map(|command| updates::verbatim(command)));
            content.push(updates::verbatim(&asked.reason));
        }
        let options = Vec::from_iter(
            choices.iter().map(|(id, kind, label, _)| json!({"optionId": id, "kind": kind, "name": label})),
        );
        let params = json!({"sessionId": session, "toolCall": shown, "options": options});
        self.peer.request(
            "session/request_permission",
            params,
            Pending::Permission { session, call: id, choices },
        );
    }

    pub(crate) fn withdraw(&mut self, is_over: impl Fn(&Pending) -> bool) {
        for id in self.peer.forget(is_over) {
            self.peer.notify("$/cancel_request", json!({"requestId": id}));
        }
    }

    /// Passes a request of hames's on to the editor, if the editor can do that.
    pub(crate) async fn pass_on(&mut self, request: u64, ask: Ask) {
        match ask {
            Ask::ReadFile(FileText { session, path, .. }) if self.can("/fs/readTextFile") => {
                let params = json!({"sessionId": session, "path": path});
                self.peer.request("fs/read_text_file", params, Pending::File { session, request });
            }
            Ask::WriteFile(FileText { session, path, text, .. }) if self.can("/fs/writeTextFile") => {
                let params = json!({"sessionId": session, "path": path, "content": text});
                self.peer.request("fs/write_text_file", params, Pending::File { session, request });
            }
            _ => self.reply(request, None).await,
        }
    }

    async fn reply(&self, id: u64, text: Option<&str>) {
        let _it_may_have_given_up = self.client.call(ReplyParams::new(id).result(json!(text))).await;
    }

    /// Whatever is not a clear yes is a no.
    pub(crate) async fn answered(&mut self, pending: Pending, outcome: Result<Value, RpcError>) {
        let unclear = verdict(
            false,
            &format!(
                "The editor gave no usable answer. {}",
                outcome.as_ref().err().map_or("", |error| &error.message)
            ),
        );
        let result = outcome.unwrap_or_default();
        let (session, call, answer) = match pending {
            // After an error, the file on disk counts.
            Pending::File { request, .. } => return self.reply(request, result["content"].as_str()).await,
            Pending::Permission { session, .. } if result["outcome"]["outcome"] == "cancelled" => {
                return drop(self.cancel(&session).await);
            }
            Pending::Permission { session, call, choices } => {
                let is_chosen = |(id, ..): &Choice| {
                    result["outcome"]["outcome"] == "selected" && result["outcome"]["optionId"] == **id
                };
                (session, call, choices.into_iter().find(is_chosen).map_or(unclear, |(.., verdict)| verdict))
            }
            Pending::Form { session, call } => {
                let words = ["choice", "answer"]
                    .map(|name| result["content"][name].as_str().unwrap_or_default())
                    .join("\n");
                let is_answered = result["action"] == "accept" && !words.trim().is_empty();
                (
                    session,
                    call,
                    verdict(is_answered, if is_answered { words.trim() } else { "They gave no answer." }),
                )
            }
        };
        if let Err(notice) =
            foreign::answer(&*self.client, AnswerParams::new(session.clone(), call, answer)).await
        {
            self.notice(&session, &notice);
        }
    }
}
