//! From a stored log to an open session.

use std::sync::Arc;

use hames_protocol::*;

use crate::delegation::Above;
use crate::drive::ended;
use crate::journal::{Journal, Loaded, entries, load};
use crate::parts::{Checkpoints, Epoch, Parts, Signer, Store, StoreError};
use crate::restore::restore;
use crate::session::judge;
use crate::{Cause, Halt, Lineup, Session, SessionError, State, new_session_id, repair};

/// A stored session, locked and read. Its state decides which parts it is then opened with.
pub struct Opening {
    store: Arc<dyn Store>,
    id: SessionId,
    epoch: Epoch,
    loaded: Loaded,
    /// What was found wrong with the log, for the person.
    pub notices: Vec<String>,
    pub(crate) above: Option<Above>,
    /// The conversation that a new session starts from.
    pub(crate) start: Option<HistoryCompacted>,
}

impl Opening {
    /// Begins a new session.
    pub async fn create(store: Arc<dyn Store>) -> Result<Self, StoreError> {
        Self::create_as(store, new_session_id()).await
    }

    pub(crate) async fn create_as(store: Arc<dyn Store>, id: SessionId) -> Result<Self, StoreError> {
        let epoch = store.create(&id).await?;
        Ok(Self {
            store,
            id,
            epoch,
            loaded: Loaded::default(),
            notices: Vec::new(),
            above: None,
            start: None,
        })
    }

    /// Becomes the writer of a stored session.
    pub async fn resume(store: Arc<dyn Store>, id: SessionId) -> Result<Self, StoreError> {
        let lease = store.acquire(&id).await?;
        match load(&*store, &id, u64::MAX, drop).await {
            Ok(mut loaded) => {
                let notices = lease.notice.into_iter().chain(loaded.broken.take()).collect();
                Ok(Self { store, id, epoch: lease.epoch, loaded, notices, above: None, start: None })
            }
            Err(error) => {
                store.release(&id, lease.epoch).await;
                Err(error)
            }
        }
    }

    /// The state as the log left it.
    pub fn state(&self) -> &State {
        &self.loaded.state
    }

    /// The number of the log's last event.
    pub fn seq(&self) -> u64 {
        self.loaded.head.seq
    }

    /// Lets go of the session unchanged.
    pub async fn abandon(self) {
        self.store.release(&self.id, self.epoch).await;
    }

    /// As [`Session::judge`], which needs no parts, and then lets go of the session.
    pub async fn judge(self, turn: Option<u64>, accepted: bool) -> Result<(), SessionError> {
        let journal = Journal::new(self.id, self.store, self.epoch, self.loaded, Vec::new(), None);
        let outcome = judge(&journal, turn, accepted).await;
        journal.close().await;
        outcome
    }

    /// Ends the open turn as failed, which needs no parts, and then lets go of the session.
    #[doc(hidden)]
    pub async fn give_up(self, why: String) -> Result<(), StoreError> {
        let journal = Journal::new(self.id, self.store, self.epoch, self.loaded, Vec::new(), None);
        let ending = |state: &State| {
            let end = state.turn.as_ref().map(|turn| ended(turn, Err(Halt::Failed(why))).into());
            entries(Actor::Kernel, repair(state, Cause::Abandoned).into_iter().chain(end))
        };
        let outcome = journal.log_with(ending).await;
        journal.close().await;
        outcome
    }

    /// As [`Session::restore`], and then lets go of the session.
    pub async fn restore(
        self,
        checkpoints: &dyn Checkpoints,
        signer: Arc<dyn Signer>,
        params: &methods::RestoreParams,
    ) -> Result<methods::Restoration, SessionError> {
        let first = entries(Actor::Kernel, [signer.certificate(&self.id).into()]);
        let journal = Journal::new(self.id, self.store, self.epoch, self.loaded, Vec::new(), Some(signer));
        let outcome = restore(&journal, Some(checkpoints), first, params).await;
        journal.close().await;
        outcome
    }

    /// Closes what a crash left open, and makes the session ready for turns.
    pub async fn open(self, parts: Parts, lineup: Lineup) -> Result<Arc<Session>, StoreError> {
        let Self { store, id, epoch, loaded, above, start, .. } = self;
        let folder = parts.folder.clone();
        let mut opening = entries(Actor::Kernel, repair(&loaded.state, Cause::Crash));
        if loaded.head.seq == 0 {
            let labels = parts.labels.iter().map(|(name, value)| (name.clone(), parts.secrets.mask(value)));
            let header = SessionCreated::new(FORMAT, id.clone(), folder)
                .project(parts.project.clone())
                .entry(parts.entry.clone())
                .labels(labels.collect());
            opening.push((Actor::User, header.into()));
        } else if loaded.state.folder != folder {
            opening.push((Actor::User, SessionMoved::new(folder).into()));
        }
        opening.extend(entries(Actor::Kernel, start.map(Payload::from)));
        // Before all else but the header, so that what a crash left is not taken for this agent's.
        let certificate = parts.signer.as_ref().map(|signer| (Actor::Kernel, signer.certificate(&id).into()));
        let at = usize::from(loaded.head.seq == 0);
        opening.splice(at..at, certificate);
        opening.extend(entries(Actor::User, lineup.unkept(&loaded.state)));
        opening.extend(entries(Actor::Kernel, lineup.unlogged(&loaded.state, &parts.secrets)));
        let journal = Journal::new(id, store, epoch, loaded, lineup.observers.clone(), parts.signer.clone());
        if let Err(error) = journal.log_with(|_| opening).await {
            journal.close().await;
            return Err(error);
        }
        Ok(Session::new(journal, parts, lineup, above))
    }
}
