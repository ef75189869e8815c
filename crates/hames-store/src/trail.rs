//! What a session did, and on whose word.

use std::collections::HashMap;

use hames_protocol::methods::AuditedCall;
use hames_protocol::*;

use crate::identity;

const REDACTED: &str = "(redacted)";

/// The calls of the events so far.
#[derive(Default)]
pub struct Trail {
    agent: String,
    open: HashMap<CallId, usize>,
    /// The tool of each call that is announced and has not ended.
    asked: HashMap<CallId, String>,
    /// Each that started or was denied.
    pub calls: Vec<AuditedCall>,
    /// How many events have no payload, and so may hide a denial or a host.
    pub redacted: u64,
}

impl Trail {
    fn push(
        &mut self,
        event: &Event,
        (tool, allowed_by): (String, String),
        status: Option<CallStatus>,
        effects: Effects,
    ) {
        let (seq, time, agent) = (event.seq, event.time, self.agent.clone());
        self.calls.push(AuditedCall {
            seq,
            time,
            agent,
            tool,
            allowed_by,
            status,
            effects,
            network: Vec::new(),
        });
    }

    /// Takes the next event.
    pub fn add(&mut self, event: &Event) -> Result<(), String> {
        self.redacted += u64::from(event.data.is_none());
        match event.payload().map_err(|error| error.to_string())? {
            None if event.kind == ToolStarted::KIND => {
                self.push(event, (REDACTED.into(), REDACTED.into()), None, Effects::default())
            }
            Some(Payload::RequestFinished(finished)) => {
                self.asked.extend(finished.reply.calls.into_iter().map(|call| (call.id, call.name)))
            }
            Some(Payload::CallMade(CallMade { call, .. })) => drop(self.asked.insert(call.id, call.name)),
            Some(Payload::AgentCertified(certified)) => {
                self.agent =
                    certified.chain.last().map(|link| identity::key_id(&link.agent)).unwrap_or_default()
            }
            Some(Payload::ToolStarted(ToolStarted { call, tool, effects, allowed_by, .. })) => {
                self.open.insert(call, self.calls.len());
                self.push(event, (tool, allowed_by), None, effects);
            }
            Some(Payload::NetworkAccessed(NetworkAccessed { call, target, allowed: true, .. })) => {
                self.open.get(&call).into_iter().for_each(|at| self.calls[*at].network.push(target.clone()));
            }
            Some(Payload::ToolFinished(ToolFinished { call, result, .. })) => {
                let tool = self.asked.remove(&call).unwrap_or(REDACTED.into());
                match self.open.remove(&call) {
                    Some(at) => self.calls[at].status = Some(result.status),
                    None if result.status == CallStatus::Denied => {
                        self.push(event, (tool, "nobody".into()), Some(result.status), Effects::default())
                    }
                    None => {}
                }
            }
            _ => {}
        }
        Ok(())
    }
}
