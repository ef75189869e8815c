//! How a session stands.

use std::sync::Arc;

use hames_protocol::SessionId;
use hames_protocol::methods::{Activity, Approval, Mode, Share, Status};

use crate::parts::Isolation;
use crate::session::Running;
use crate::{Fill, Session, State, Turn, budget};

#[doc(hidden)]
impl State {
    pub fn last_turn(&self) -> u64 {
        self.last.turn
    }

    /// The calls that wait for a person, for a reader who has none of the session's tools.
    pub fn approvals(&self, session: &SessionId) -> Vec<Approval> {
        let parked = self.calls.values().filter(|open| open.is_parked());
        let approvals = parked.filter_map(|open| {
            let (asked, mut written) =
                (open.asked.clone()?, crate::arguments::json(&open.call).unwrap_or_default());
            let inner = written
                .get_mut("arguments")
                .filter(|_| open.call.name == "tool_call")
                .map(|inner| inner.take());
            Some(Approval::new(session.clone(), asked, inner.unwrap_or(written)))
        });
        approvals.collect()
    }
}

impl Session {
    /// What it is doing.
    pub async fn activity(&self) -> Activity {
        let is_running = self.current.lock().await.as_ref().is_some_and(Running::is_at_work);
        match (self.read(State::is_parked), is_running) {
            (true, _) => Activity::Waiting,
            (_, true) => Activity::Working,
            _ => Activity::Idle,
        }
    }

    /// Whether closing it would stop nothing.
    pub async fn is_at_rest(&self) -> bool {
        !self.has_jobs().await
            && self.tree.members.lock().is_empty()
            && self.activity().await != Activity::Working
            && self
                .read(|state| state.calls.values().all(|open| open.started.is_none()) || !state.is_parked())
    }

    /// The calls that wait for a person, and the number of the last event.
    pub async fn approvals(&self) -> (u64, Vec<Approval>) {
        self.journal.read(|seq, state| (seq, self.parked(state))).await
    }

    fn parked(&self, state: &State) -> Vec<Approval> {
        let parked = state.calls.values().filter(|open| open.is_parked());
        let approvals = parked.filter_map(|open| {
            let written: serde_json::Value = serde_json::from_str(&open.call.arguments).unwrap_or_default();
            let arguments = self
                .lineup()
                .tools
                .resolve(&open.call.name, written.clone())
                .map(|(.., arguments)| arguments);
            Some(Approval::new(self.id().clone(), open.asked.clone()?, arguments.unwrap_or(written)))
        });
        approvals.collect()
    }

    /// How it stands. The kernel knows neither of modes nor of git, so those are passed in.
    pub async fn status(self: &Arc<Self>, mode: Mode, modes: Vec<Mode>, branch: Option<String>) -> Status {
        let (jobs, activity) = (self.parts.env.jobs().await.unwrap_or_default(), self.activity().await);
        let Fill { window, estimate, mut fixed, .. } = Turn::new(self.clone()).fill();
        fixed.push((
            "conversation".into(),
            estimate.saturating_sub(fixed.iter().map(|(_, tokens)| tokens).sum()),
        ));
        let isolation = match self.parts.env.isolation() {
            Isolation::Sandbox => "sandbox",
            Isolation::Remote => "remote",
            Isolation::None | Isolation::Absent => "none",
        };
        let (model, effort) = (self.model().profile().name(), self.models.read().effort);
        let status = |seq, state: &State| Status {
            turn: state.turn.as_ref().map(|turn| turn.number),
            folder: state.folder.clone(),
            isolation: isolation.into(),
            approvals: self.parked(state),
            inbox: state.inbox.clone(),
            agents: state.agents.clone(),
            context: fixed.into_iter().map(|(name, tokens)| Share { name, tokens }).collect(),
            usage: state.usage,
            spend: state.spend,
            budget: budget::caps(self, state),
            seq,
            activity,
            branch,
            model,
            effort,
            mode,
            modes,
            jobs,
            window,
        };
        self.journal.read(status).await
    }
}
