//! Opens the session of an agent that works for another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hames_protocol::methods::Mode;
use hames_protocol::*;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::journal::entries;
use crate::parts::{Env, Models, Parts, StoreError};
use crate::state::{OpenCall, images};
use crate::{Halt, Opening, Session, State, Turn, replay};

const MAX_TASK: usize = 120;

/// What an agent is for, and how it is held tighter than its parent.
#[derive(Clone, Debug, Default)]
pub struct Role {
    /// Its name, or a worker's.
    pub name: String,
    /// When to use it, for the model.
    pub description: String,
    /// What the agent is told.
    pub prompt: String,
    /// Another model than the parent's.
    pub model: Option<String>,
    /// The widest mode that it may have.
    pub mode: Option<Mode>,
    /// Patterns of the only tools that it may call.
    pub tools: Option<Vec<String>>,
    /// Patterns of tools that it may not call.
    pub without: Vec<String>,
    /// It works in a git worktree.
    pub worktree: bool,
    /// It came with the project, and so may be anyone's.
    pub is_projects: bool,
}

/// An agent to start, or to go on with.
#[derive(Clone)]
pub struct Delegation {
    /// The same key always means the same agent.
    pub key: String,
    /// By default, its role and a number.
    pub name: Option<String>,
    /// What it is asked.
    pub task: String,
    /// Its role.
    pub role: Role,
    /// The project that it works in, if not its parent's.
    pub worktree: Option<PathBuf>,
    /// It starts from a copy of its parent's conversation.
    pub fork: bool,
}

/// The caps on a whole tree.
#[derive(Clone, Copy, Debug)]
pub struct TreeLimits {
    /// New agents in one turn of the root.
    pub count: u64,
    /// Levels below the root.
    pub depth: u32,
    /// Agents that work at once.
    pub parallel: usize,
}

impl Default for TreeLimits {
    fn default() -> Self {
        Self { count: 200, depth: 3, parallel: 8 }
    }
}

/// Where an agent stands in its tree.
pub(crate) struct Above {
    pub root: Turn,
    pub depth: u32,
}

fn failed(why: impl ToString) -> Halt {
    Halt::Failed(why.to_string())
}

/// For the built-in tools that start agents. A driver calls those.
#[doc(hidden)]
impl Turn {
    pub fn agent_id(&self, key: &str) -> SessionId {
        let hex = Hash::of(format!("{}\n{key}", self.session.id())).to_string();
        let id = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-");
        SessionId::try_from(id).expect("it has only hex digits and '-'")
    }

    /// The agents that work or have worked for this one, the oldest first.
    pub fn agents(&self) -> Vec<AgentUpdated> {
        let is_own = |record: &&AgentUpdated| record.parent == *self.session.id();
        self.session
            .root()
            .read(|state| state.agents.iter().filter(is_own).map(|own| self.now(own)).collect())
    }

    pub fn agent(&self, id: &SessionId) -> Option<AgentUpdated> {
        let is_it = |record: &&AgentUpdated| record.session == *id;
        self.session.root().read(|state| state.agents.iter().find(is_it).map(|record| self.now(record)))
    }

    fn root(&self) -> &Self {
        self.session.above.as_ref().map_or(self, |above| &above.root)
    }

    /// A crash or a failed append can leave the record of an agent at work that nobody has taken up again.
    fn now(&self, record: &AgentUpdated) -> AgentUpdated {
        let is_left = record.state.is_active() && !self.root().enlisted.lock().contains(&record.session);
        let mut now = record.clone();
        now.state = if is_left { AgentState::Stopped } else { record.state };
        now
    }

    pub fn open_agent(&self, id: &SessionId) -> Option<Arc<Session>> {
        self.session.root().member(id)
    }

    /// Waits until none of these is at work.
    pub async fn await_agents(&self, ids: &[SessionId]) -> Result<(), Halt> {
        let mut state = self.session.root().journal.state.subscribe();
        let have_ended = |state: &State| {
            !state
                .agents
                .iter()
                .any(|record| ids.contains(&record.session) && self.now(record).state.is_active())
        };
        self.leave_seat();
        self.unless_halted(async { drop(state.wait_for(have_ended).await) }).await
    }

    /// It also works once the turn has been stopped.
    pub async fn update_agent(
        &self,
        id: &SessionId,
        change: impl FnOnce(&mut AgentUpdated),
    ) -> Result<(), Halt> {
        Ok(self.session.root().update_record(id, change).await?)
    }

    /// How a turn of one of its agents ended.
    pub async fn end_of(&self, id: &SessionId, turn: u64) -> Result<TurnEnded, Halt> {
        replay::end_of(&*self.session.journal.store, id, turn).await.map_err(failed)
    }

    /// Enters an agent in the root's log, unless the tree is full.
    pub async fn enlist(&self, delegation: &Delegation, limits: TreeLimits) -> Result<SessionId, Halt> {
        self.check()?;
        let (root, id) = (self.session.root(), self.agent_id(&delegation.key));
        if self.depth() >= limits.depth {
            return Err(failed(format!(
                "agents go only {} levels deep, and you are at the last. Do this yourself",
                limits.depth
            )));
        }
        root.tree.seats.get_or_init(|| Semaphore::new(limits.parallel).into());
        let (mut is_full, task) = (false, self.session.parts.secrets.mask(&delegation.task));
        let enlisted = |state: &State| {
            let known = state.agents.iter().find(|record| record.session == id).cloned();
            is_full = known.is_none() && state.turn.as_ref().is_none_or(|turn| turn.agents >= limits.count);
            let Delegation { key, name, role, worktree, .. } = delegation;
            let mut record = known.unwrap_or_else(|| {
                AgentUpdated::new(id.clone(), self.session.id().clone(), AgentState::Working)
                    .name(name.clone().unwrap_or_else(|| format!("{}-{}", role.name, state.agents.len() + 1)))
                    .role(role.name.clone())
                    .task(task.trim().lines().next().unwrap_or_default().chars().take(MAX_TASK).collect())
                    .key(key.clone())
                    .worktree(worktree.is_some())
            });
            (record.state, record.detail) = (AgentState::Working, String::new());
            entries(Actor::Kernel, (!is_full).then(|| record.into()))
        };
        self.root().enlisted.lock().insert(id.clone());
        root.journal.log_with(enlisted).await?;
        if is_full {
            return Err(failed(format!(
                "this turn has started its {} agents. Do the rest yourself",
                limits.count
            )));
        }
        Ok(id)
    }

    /// Opens the session of an enlisted agent, and makes it if there is none.
    pub async fn delegate(&self, delegation: &Delegation) -> Result<Arc<Session>, Halt> {
        let (parent, id) = (&self.session, self.agent_id(&delegation.key));
        let (root, store) = (self.root(), parent.journal.store.clone());
        if self.open_agent(&id).is_some() {
            return Err(failed("that agent is at work already"));
        }
        let models: Models = parent.models.read().clone();
        let (parts, lineup) = parent.lineup().assembler.delegate(delegation, &models).map_err(failed)?;
        let mut labels = parent.read(|state| state.labels.clone());
        labels.extend([
            (AGENT_OF.into(), root.session.id().to_string()),
            (AGENT_ROLE.into(), delegation.role.name.clone()),
        ]);
        let parts = Parts {
            checkpoints: parent.parts.checkpoints.clone().filter(|_| delegation.worktree.is_none()),
            editor: None,
            secrets: parent.parts.secrets.clone(),
            checks: Vec::new(),
            limits: parent.parts.limits,
            headless: parent.parts.headless,
            entry: "agent".into(),
            labels,
            ..parts
        };
        let mut opening = match Opening::create_as(store.clone(), id.clone()).await {
            Err(StoreError::Exists(_)) => Opening::resume(store.clone(), id.clone()).await,
            created => created,
        }
        .map_err(failed)?;
        // A torn write may have kept the header alone.
        if delegation.fork && opening.state().is_unused() && opening.state().prompt.is_none() {
            let state = parent.read(|state| forked(state, &parts));
            for blob in state
                .history
                .iter()
                .flat_map(|item| images(item))
                .map(|image| image.blob)
                .collect::<BTreeSet<_>>()
            {
                // One that is lost is sent as a note, here as in the parent.
                if let Ok(bytes) = store.blob(parent.id(), blob).await {
                    let _the_same = store.put_blob(&id, &bytes).await;
                }
            }
            opening.start = Some(HistoryCompacted::new(
                "it is forked from its parent".into(),
                serde_json::to_value(state).map_err(failed)?,
            ));
        }
        opening.above = Some(Above { root: root.clone(), depth: self.depth() + 1 });
        let is_lost = |open: &&OpenCall| open.started.as_ref().is_some_and(|effects| !effects.replayable);
        let lost = Vec::from_iter(opening.state().calls.values().filter(is_lost).cloned());
        let session = opening.open(parts, lineup).await.map_err(failed)?;
        root.session.tree.members.lock().insert(id, Arc::downgrade(&session));
        // What a crash kept from the root's log. If that log fails, so does the agent's first step.
        let _ = session.report().await;
        for call in &lost {
            session.tell_root(call, CallStatus::OutcomeUnknown).await;
        }
        Ok(session)
    }

    /// Work that the turn's end waits for, so it must stop when the turn does.
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.tasks.spawn(work)
    }

    /// As `spawn`, and the agent is woken with the news. The value `kept` is removed in the same append, so that comes once.
    pub fn spawn_awaited(&self, kept: String, news: impl Future<Output = Fragment> + Send + 'static) {
        let turn = self.clone();
        self.session.awaited.send_modify(|count| *count += 1);
        self.spawn(async move {
            let content = vec![turn.masked(news.await)];
            let kind = if turn.check().is_ok() { InputKind::Steer } else { InputKind::Inject };
            let delivered = |state: &State| {
                let forgotten = StateSet::new([(kept, serde_json::Value::Null)].into());
                entries(Actor::Tool, [crate::inbox::input(state, kind, content, None), forgotten.into()])
            };
            // A failed append stops the turn.
            let _ = turn.session.journal.log_with(delivered).await;
            turn.session.awaited.send_modify(|count| *count -= 1);
        });
    }

    /// Resolves when the turn is stopped.
    pub async fn stopped(&self) {
        self.cancel.cancelled().await;
    }

    pub fn is_stopped(&self) -> bool {
        self.check().is_err()
    }

    pub fn depth(&self) -> u32 {
        self.session.above.as_ref().map_or(0, |above| above.depth)
    }

    pub fn folder(&self) -> &Path {
        &self.session.parts.folder
    }

    /// The session's environment, without the grants of any call.
    pub fn env(&self) -> Arc<dyn Env> {
        crate::call::granting(self, &[])
    }

    /// Lets the checkpoints record `work` as the agent's doing.
    pub async fn recorded<T>(&self, effects: &Effects, work: impl Future<Output = T>) -> Result<T, Halt> {
        self.before_change(effects).await?;
        let done = work.await;
        self.after_change(effects).await;
        Ok(done)
    }
}

/// The parent's conversation, and with it its cache, but none of its spending, grants or open work.
fn forked(parent: &State, parts: &Parts) -> State {
    let mut history = parent.history.clone();
    for item in history
        .iter_mut()
        .filter(|item| matches!(&***item, Item::Step { results, .. } if results.contains(&None)))
    {
        if let Item::Step { results, .. } = Arc::make_mut(item) {
            let text = "Your parent sees to this call. You are a copy of it, with a task of your own.";
            results.iter_mut().for_each(|result| {
                _ = result
                    .get_or_insert(CallResult { status: CallStatus::Ok, content: vec![Content::text(text)] })
            });
        }
    }
    let mut state = State {
        folder: parts.folder.clone(),
        labels: parts.labels.clone(),
        model: parent.model.clone(),
        prompt: parent.prompt.clone(),
        fragments: parent.fragments.clone(),
        cache_key: parent.cache_key.clone(),
        gauge: parent.gauge,
        prompt_tokens: parent.prompt_tokens,
        sealed: true,
        history,
        ..State::default()
    };
    state.last.call = parent.last.call;
    state
}
