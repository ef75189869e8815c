//! A session and the agents that work for it. They share the root's caps, grants and person, and none outlives the root's turn.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use hames_protocol::*;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::journal::entries;
use crate::parts::StoreError;
use crate::state::OpenCall;
use crate::{Halt, Session, State, Turn};

const MAX_DETAIL: usize = 200;

/// What the root keeps for all.
#[derive(Default)]
pub(crate) struct Tree {
    pub members: Mutex<HashMap<SessionId, Weak<Session>>>,
    /// One for each agent that may work at once.
    pub seats: OnceLock<Arc<Semaphore>>,
    /// Steps that have begun, and that the root's log does not count yet.
    steps: AtomicU64,
    /// Calls that may be changing the root's project.
    changing: AtomicU64,
}

/// Counts against the tree's cap on steps for as long as it is held.
pub(crate) struct Step<'a>(&'a Tree);

impl Drop for Step<'_> {
    fn drop(&mut self) {
        self.0.steps.fetch_sub(1, Relaxed);
    }
}

impl Session {
    pub(crate) fn root(&self) -> &Self {
        self.above.as_ref().map_or(self, |above| &above.root.session)
    }

    /// An agent below this root that is open.
    pub fn member(&self, id: &SessionId) -> Option<Arc<Self>> {
        self.tree.members.lock().get(id)?.upgrade()
    }

    /// Brings the root's record of this agent up to date.
    pub(crate) async fn report(&self) -> Result<(), StoreError> {
        if self.above.is_none() {
            return Ok(());
        }
        let change = |record: &mut AgentUpdated| {
            self.read(|state| {
                (record.steps, record.usage, record.spend) = (state.steps, state.usage, state.spend);
                if record.state.is_active() {
                    record.state = if state.is_parked() { AgentState::Waiting } else { AgentState::Working };
                    let first =
                        state.calls.values().find(|open| open.is_parked()).or(state.calls.values().next());
                    let doing = first
                        .map(|open| format!("{} {}", open.call.name, open.call.arguments))
                        .unwrap_or_default();
                    record.detail = doing[..doing.floor_char_boundary(MAX_DETAIL)].into();
                }
            })
        };
        self.root().update_record(self.id(), change).await
    }

    /// An agent's report may leave out what the person must know.
    pub(crate) async fn tell_root(&self, call: &OpenCall, status: CallStatus) {
        let what = match status {
            _ if self.above.is_none() => return,
            CallStatus::Denied => "was denied",
            CallStatus::OutcomeUnknown => "does not know the outcome of",
            _ => return,
        };
        self.root().notify(format!("the agent {} {what}: {}", self.name(), call.line())).await;
    }

    pub(crate) fn name(&self) -> String {
        let find = |state: &State| {
            Some(state.agents.iter().find(|record| record.session == *self.id())?.name.clone())
        };
        self.root().read(find).unwrap_or_default()
    }

    pub(crate) async fn update_record(
        &self,
        id: &SessionId,
        change: impl FnOnce(&mut AgentUpdated),
    ) -> Result<(), StoreError> {
        let updated = |state: &State| {
            let mut record = state.agents.iter().find(|record| record.session == *id).cloned();
            record.as_mut().map(change);
            entries(Actor::Kernel, record.map(Payload::from))
        };
        self.journal.log_with(updated).await
    }
}

impl Turn {
    /// Counts a step.
    pub(crate) fn step(&self) -> Result<Step<'_>, Halt> {
        let root = self.session.root();
        let (others, step, cap) =
            (root.tree.steps.fetch_add(1, Relaxed), Step(&root.tree), root.parts.limits.steps);
        if root.read(|state| state.turn.as_ref().map_or(0, |turn| turn.steps)) + others >= cap {
            return Err(self.stop_tree(Halt::Limit(format!(
                "stopped at the cap of {cap} steps; raise --max-steps, or go on with --continue"
            ))));
        }
        Ok(step)
    }

    /// A cap that one agent meets is met for all.
    pub(crate) fn stop_tree(&self, reason: Halt) -> Halt {
        if let (Some(above), Halt::Limit(_)) = (&self.session.above, &reason) {
            above.root.halt(reason.clone());
        }
        reason
    }

    /// Waits until fewer agents work than may at once.
    #[doc(hidden)]
    pub async fn take_seat(&self) -> Result<(), Halt> {
        let seats = self
            .session
            .root()
            .tree
            .seats
            .get()
            .filter(|_| self.session.above.is_some() && self.session.seat.lock().is_none());
        if let Some(seats) = seats {
            let seat = self.unless_halted(seats.clone().acquire_owned()).await?;
            *self.session.seat.lock() = seat.ok();
        }
        Ok(())
    }

    /// An agent that waits for others must make way for them.
    #[doc(hidden)]
    pub fn leave_seat(&self) {
        self.session.seat.lock().take();
    }

    /// Lets the checkpoints see the files before something changes them.
    pub(crate) async fn before_change(&self, effects: &Effects) -> Result<(), Halt> {
        let Some(checkpoints) = self.checkpoints() else { return Ok(()) };
        let session = &self.session;
        // What another agent's command has changed so far would otherwise pass for the person's doing.
        if session.root().tree.changing.load(Relaxed) > 0 && !session.root().tree.members.lock().is_empty() {
            let any = Effects { runs: vec![String::new()], ..Effects::default() };
            session.tell_failure(self.unless_halted(checkpoints.after(&any, true)).await?).await;
        }
        session.tell_failure(self.unless_halted(checkpoints.before(effects)).await?).await;
        session.root().tree.changing.fetch_add(1, Relaxed);
        Ok(())
    }

    pub(crate) async fn after_change(&self, effects: &Effects) {
        if let (Some(checkpoints), session) = (self.checkpoints(), &self.session) {
            let tree = &session.root().tree;
            let others = tree.changing.fetch_sub(1, Relaxed) > 1 && !tree.members.lock().is_empty();
            session.tell_failure(checkpoints.after(effects, others || session.has_jobs().await).await).await;
        }
    }

    /// A turn that was stopped between the two leaves the count too high.
    pub(crate) fn forget_changes(&self) {
        self.session.tree.changing.store(0, Relaxed);
    }
}
