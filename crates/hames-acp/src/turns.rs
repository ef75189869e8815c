//! Prompts, steering and cancelling, and what the editor is told while a turn runs.

use std::mem::take;

use hames_protocol::foreign::{Beat, stop};
use hames_protocol::methods::*;
use hames_protocol::{ErrorCode, InputKind, Outcome, RpcError, SessionId, Stop, TurnEnded};
use serde_json::{Value, json};

use crate::{Agent, prompt, updates};

/// A `session/prompt` that waits for its answer.
pub struct Prompt {
    pub id: Value,
    /// The turn that takes its input.
    turn: u64,
    /// The turn that was running when it came, such as one that a job had woken.
    joined: Option<u64>,
}

impl Agent {
    async fn running(&self, session: &SessionId) -> Result<Option<u64>, RpcError> {
        let status = self.client.call(StatusParams::new(session.clone())).await?;
        Ok(status.turn.filter(|_| status.activity != Activity::Idle))
    }

    /// Returns the turn that takes the input.
    async fn start(&mut self, session: &SessionId, params: &Value, kind: InputKind) -> Result<u64, RpcError> {
        // An MCP server's prompts come after the session has opened.
        let commands = prompt::with_own(self.client.call(CommandsParams::new(session.clone())).await?);
        let update = prompt::commands(&commands);
        if let Some(open) =
            self.sessions.get_mut(session).filter(|open| prompt::commands(&open.commands) != update)
        {
            open.commands = commands;
            self.update(session, update);
        }
        let (content, options) =
            prompt::read(params, self.sessions.get(session).map_or(&[], |open| &open.commands))?;
        let start =
            StartParams::new(session.clone(), "").content(content).options(options).if_busy(Some(kind));
        let turn = self.client.call(start).await?.turn;
        let held = self.sessions.get_mut(session).map(|open| take(&mut open.held));
        held.iter().flatten().for_each(|text| self.notice(session, text));
        Ok(turn)
    }

    pub(crate) async fn prompt(&mut self, id: &Value, params: &Value) -> Result<(), RpcError> {
        let session = self.named(params)?;
        let joined = self.running(&session).await?;
        let turn = self.start(&session, params, InputKind::FollowUp).await?;
        self.sessions
            .entry(session)
            .and_modify(|open| open.prompts.push(Prompt { id: id.clone(), turn, joined }));
        Ok(())
    }

    pub(crate) async fn steer(&mut self, params: &Value) -> Result<Value, RpcError> {
        let session = self.named(params)?;
        let running = self.running(&session).await?;
        if running.is_none() && params["_meta"]["steering"]["idleBehavior"] == "promptRequired" {
            return Ok(json!({"outcome": "promptRequired", "reason": "noRunningTurn"}));
        }
        let turn = self.start(&session, params, InputKind::Steer).await?;
        Ok(json!({"outcome": if running == Some(turn) { "injected" } else { "startedNewTurn" }}))
    }

    /// A prompt that was queued for the next turn ends with this one.
    pub(crate) async fn cancel(&mut self, session: &SessionId) -> Result<(), RpcError> {
        let turn = self.running(session).await?.unwrap_or(u64::MAX);
        for prompt in self.sessions.get_mut(session).into_iter().flat_map(|open| &mut open.prompts) {
            prompt.turn = prompt.turn.min(turn);
        }
        // At once, or a late `cancelled` in answer to one of them would stop the next turn.
        self.withdraw(|pending| pending.session() == session && pending.request().is_none());
        stop(&*self.client, session.clone()).await
    }

    pub(crate) async fn cancel_request(&mut self, id: &Value) -> Result<(), RpcError> {
        let waiting =
            self.sessions.iter().find(|(_, open)| open.prompts.iter().any(|prompt| prompt.id == *id));
        match waiting.map(|(session, _)| session.clone()) {
            Some(session) => self.cancel(&session).await,
            None => Ok(()),
        }
    }

    pub(crate) fn notice(&mut self, session: &SessionId, text: &str) {
        let update = if self.can("/session/notices") {
            json!({"sessionUpdate": "notice", "severity": "warning", "title": text})
        } else {
            updates::chunk("agent_message_chunk", None, &format!("\n\nhames: {text}\n\n"))
        };
        self.update(session, update);
    }

    pub(crate) async fn live(&mut self, session: &SessionId, beat: Beat) {
        let Some(open) = self.sessions.get_mut(session) else { return };
        let mut updates = open.screen.show(&beat);
        if let Beat::Replied(finished, _) = &beat {
            open.stop = finished.reply.stop;
            open.status.spend.add(finished.cost);
            updates.extend(updates::usage(&finished.usage, &open.status));
        }
        updates.into_iter().for_each(|update| self.update(session, update));
        match beat {
            Beat::Asked(call) => self.ask(session, call),
            Beat::Answered(call) => self.withdraw(|pending| pending.is_about(session, call)),
            Beat::Notice(text) => self.notice(session, &text),
            Beat::Compacted => self.notice(session, "the conversation was shortened to a summary"),
            Beat::Failed(failed, was_streamed) if failed.retry_in_ms.is_some() => {
                let dropped = if was_streamed { "the reply so far is dropped, and " } else { "" };
                self.notice(session, &format!("{dropped}the request is tried again: {}", failed.error));
            }
            Beat::Finished(call, _) if call.tool == "exit_plan" => drop(self.refresh(session).await),
            Beat::Ended(ended) => self.ended(session, &ended),
            _ => {}
        }
    }

    fn ended(&mut self, session: &SessionId, ended: &TurnEnded) {
        let Some(open) = self.sessions.get_mut(session) else { return };
        let stop = take(&mut open.stop);
        if open.follower.inbox.values().any(|input| input.kind != InputKind::Inject) {
            // Input that this turn did not take starts the next, but only if this one is done.
            let taker = ended.turn + u64::from(ended.outcome == Outcome::Done);
            open.prompts
                .iter_mut()
                .filter(|prompt| prompt.joined == Some(ended.turn))
                .for_each(|prompt| prompt.turn = taker);
        }
        let waiting: Vec<_> = open.prompts.extract_if(.., |prompt| prompt.turn <= ended.turn).collect();
        let reason = match (ended.outcome, stop) {
            (Outcome::Interrupted, _) => Some("cancelled"),
            (Outcome::Limit, _) => Some("max_turn_requests"),
            (_, Stop::Refusal) => Some("refusal"),
            (Outcome::Done, _) => Some("end_turn"),
            (Outcome::Failed, Stop::Length) => Some("max_tokens"),
            (Outcome::Failed | Outcome::Provider, _) => None,
        };
        let error = ended.error.as_deref().filter(|_| ended.outcome != Outcome::Interrupted);
        if let Some(error) = error.filter(|_| reason.is_some() || waiting.is_empty()) {
            self.notice(session, error);
        }
        let used = ended.usage;
        // Only once, as a client adds up what its prompts have used.
        let mut usage = Some(json!({
            "totalTokens": used.all_input().saturating_add(used.output), "inputTokens": used.input, "outputTokens": used.output,
            "cachedReadTokens": used.cache_read, "cachedWriteTokens": used.cache_write,
        }));
        for Prompt { id, .. } in waiting {
            let usage = usage.take().map(|usage| ("usage", usage));
            let failed = || RpcError::new(ErrorCode::Failed, error.unwrap_or("the turn failed"));
            self.peer.respond(
                id,
                reason
                    .map(|reason| {
                        [("stopReason", json!(reason))]
                            .into_iter()
                            .chain(usage)
                            .collect::<serde_json::Value>()
                    })
                    .ok_or_else(failed),
            );
        }
    }
}
