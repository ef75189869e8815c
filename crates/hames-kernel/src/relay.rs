//! Brings an agent's question to the person. It is asked again as a call of the root's, so every client sees and answers
//! it like any other, and a lasting answer is the whole tree's.

use hames_protocol::*;

use crate::journal::entries;
use crate::state::OpenCall;
use crate::{Halt, State, Turn};

impl Turn {
    /// Waits until call `id` no longer waits for a person.
    pub(crate) async fn await_answer(&self, id: CallId) -> Result<(), Halt> {
        if self.session.above.is_some() {
            let turn = self.clone();
            // In a task of its own, so that the question is withdrawn even if this is given up on.
            self.tasks.spawn(async move { turn.relay(id).await.unwrap_or_else(|halt| turn.halt(halt)) });
        }
        self.unless_halted(unparked(&self.session, id)).await
    }

    async fn relay(&self, id: CallId) -> Result<(), Halt> {
        let (session, root) = (&self.session, self.session.root());
        let Some(OpenCall { call, asked: Some(asked), .. }) =
            session.read(|state| state.calls.get(&id).cloned())
        else {
            return Ok(());
        };
        let (name, mut own) = (session.name(), 0);
        let ask = |state: &State| {
            own = state.last.call + 1;
            let (call, reason) = (
                Call { id: own, name: call.name, arguments: call.arguments, ..Call::default() },
                format!("the agent {name} asks: {}", asked.reason),
            );
            let made = CallMade::new(call, Actor::Tool).agent(Some(session.id().clone()));
            let asked = ApprovalRequested::new(own, asked.tool, asked.effects, reason).rules(asked.rules);
            entries(Actor::Kernel, [made.into(), asked.into()])
        };
        root.journal.log_with(ask).await?;
        session.report().await?;
        tokio::select! {
            () = unparked(root, own) => {}
            () = unparked(session, id) => {}
            () = self.cancel.cancelled() => {}
        }
        let answer = root.read(|state| state.calls.get(&own)?.answer.clone());
        let (status, what) = match &answer {
            Some(answer) if answer.allow => (CallStatus::Ok, "Allowed"),
            Some(_) => (CallStatus::Denied, "Denied"),
            None => (CallStatus::NotStarted, "No longer asked"),
        };
        let result =
            CallResult { status, content: vec![Content::text(format!("{what} for the agent {name}."))] };
        root.journal.log(Actor::Kernel, ToolFinished::new(own, result)).await?;
        if let Some(ApprovalAnswered { allow, reason, .. }) = answer {
            let _it_may_have_ended_meanwhile = session
                .record_answer(ApprovalAnswered { call: id, allow, reason, ..Default::default() })
                .await;
        }
        Ok(session.report().await?)
    }
}

async fn unparked(session: &crate::Session, id: CallId) {
    let mut state = session.journal.state.subscribe();
    let _ = state.wait_for(|state| !state.calls.get(&id).is_some_and(OpenCall::is_parked)).await;
}
