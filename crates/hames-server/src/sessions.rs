//! The sessions that this process has open.
//!
//! An idle one is unloaded: its log is released and only its setup stays, from which the next request opens it again.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hames_kernel::parts::StoreError;
use hames_kernel::{Opening, Session, State};
use hames_protocol::methods::*;
use hames_protocol::{AGENT_OF, ErrorCode, RpcError, SessionId};
use parking_lot::Mutex;
use serde_json::json;

use crate::errors::{busy, invalid, session_error, store_error};
use crate::host::Host;
use crate::peer::Peer;
use crate::server::{KEY_SETTING, KEY_VARIABLE, SETUP_SOURCE};
use crate::{Composed, Modes, Server, SharedSetup};

const MAX_SESSIONS: usize = 100_000;
/// An unloaded session's setup holds keys, so it is not kept for ever.
const FORGET_AFTER: Duration = Duration::from_secs(86_400);
pub const DEFAULT_LIMIT: u32 = 100;

/// A session that a client has opened.
pub struct Slot {
    pub host: Arc<Host>,
    /// The connection that it ends with.
    pub owner: Mutex<Weak<Peer>>,
    /// It was created as bound, so it is not kept if nothing happens in it.
    is_provisional: bool,
    /// Locked while the session is loaded, unloaded or closed. `None` once it is closed.
    setup: tokio::sync::Mutex<Option<SharedSetup>>,
    live: Mutex<Option<Arc<Live>>>,
    used: Mutex<Instant>,
}

impl Slot {
    /// It is loaded, or on its way in or out.
    pub fn holds_log(&self) -> bool {
        self.live.lock().is_some() || self.setup.try_lock().is_err()
    }

    /// If it has no owner, a `peer` that `claims` it becomes that.
    fn is_owned_by_another(&self, peer: &Arc<Peer>, claims: bool) -> bool {
        let mut owner = self.owner.lock();
        let living = owner.upgrade().filter(|owner| !owner.gone.is_cancelled());
        if claims && living.is_none() {
            *owner = Arc::downgrade(peer);
        }
        living.is_some_and(|owner| !Arc::ptr_eq(&owner, peer))
    }
}

/// A loaded session. While anyone but its slot holds this, it is not unloaded.
pub struct Live {
    pub session: Arc<Session>,
    pub modes: Box<dyn Modes>,
    notices: Vec<String>,
}

impl Live {
    fn describe(&self, seq: u64) -> OpenResponse {
        let Self { session, notices, .. } = self;
        let (open_calls, unfinished) = session.read(|state| (state.open_calls(), state.unfinished.clone()));
        let (folder, model) = (session.parts().folder.clone(), session.model().profile().name());
        OpenResponse::new(session.id().clone(), seq, folder, model)
            .open_calls(open_calls)
            .unfinished(unfinished)
            .notices(notices.clone())
    }
}

/// Names what a client has brought to a loaded session in vain.
fn unapplied(kept: &Setup, brought: &Setup) -> Option<String> {
    let is_kept = |new: &Setting| match &*new.key {
        KEY_SETTING if kept.env.get(KEY_VARIABLE) != brought.env.get(KEY_VARIABLE) => false,
        _ => kept.settings.contains(new),
    };
    let new = brought.settings.iter().filter(|setting| setting.source == SETUP_SOURCE && !is_kept(setting));
    let names = Vec::from_iter(new.map(|new| if new.key == KEY_SETTING { "api_key" } else { &new.key }));
    (!names.is_empty()).then(|| {
        format!(
            "the session was open already, and keeps its {}; close it and resume it to change that",
            names.join(", ")
        )
    })
}

fn not_open(id: &SessionId) -> RpcError {
    RpcError::new(ErrorCode::NotFound, format!("session {id} is not open; open it with session/resume"))
}

impl Server {
    pub(crate) fn slot(&self, id: &SessionId) -> Result<Arc<Slot>, RpcError> {
        self.slots.lock().get(id).cloned().ok_or_else(|| not_open(id))
    }

    pub(crate) fn loaded(&self) -> Vec<Arc<Live>> {
        self.slots.lock().values().filter_map(|slot| slot.live.lock().clone()).collect()
    }

    /// An open session, loaded again if need be.
    pub(crate) async fn live(&self, id: &SessionId) -> Result<Arc<Live>, RpcError> {
        let slot = self.slot(id)?;
        let setup = slot.setup.lock().await;
        *slot.used.lock() = Instant::now();
        if let Some(live) = slot.live.lock().clone() {
            return Ok(live);
        }
        Ok(self.load(&slot, id, setup.as_ref().ok_or_else(|| not_open(id))?, false).await?.0)
    }

    /// As [`live`](Self::live), or an agent that is at work for such a session.
    pub(crate) async fn any(&self, id: &SessionId) -> Result<Arc<Session>, RpcError> {
        let member =
            self.slot(id).err().and_then(|_| self.loaded().iter().find_map(|live| live.session.member(id)));
        if let Some(member) = member { Ok(member) } else { Ok(self.live(id).await?.session.clone()) }
    }

    pub(crate) fn admit_work(&self) -> Result<(), RpcError> {
        if self.stopping.is_cancelled() {
            Err(busy("the server is stopping; try again once it is back"))
        } else {
            Ok(())
        }
    }

    fn new_slot(&self, setup: &Setup, peer: &Arc<Peer>, is_new: bool) -> Result<Arc<Slot>, RpcError> {
        if self.slots.lock().len() >= MAX_SESSIONS {
            return Err(busy(format!(
                "the server has {MAX_SESSIONS} sessions open; close some with session/close"
            )));
        }
        let owner = if setup.bound { Arc::downgrade(peer) } else { Weak::new() };
        let host = Host::new(setup, self.peers.clone(), peer).map_err(invalid)?;
        Ok(Arc::new(Slot {
            host,
            owner: owner.into(),
            is_provisional: is_new && setup.bound,
            setup: None.into(),
            live: None.into(),
            used: Instant::now().into(),
        }))
    }

    pub(crate) async fn create(&self, setup: Setup, peer: &Arc<Peer>) -> Result<OpenResponse, RpcError> {
        self.admit_work()?;
        let setup = self.complete(setup);
        let (slot, setup) = (self.new_slot(&setup, peer, true)?, SharedSetup::new(setup.into()));
        // First, so that a wrong setting leaves no empty session behind.
        let composed = self
            .composer
            .compose(&setup, None)
            .and_then(|composed| slot.host.join(composed))
            .map_err(invalid)?;
        let (_, opened) = self
            .open(&slot, Opening::create(self.store.clone()).await.map_err(store_error)?, composed)
            .await?;
        *slot.setup.lock().await = Some(setup);
        self.slots.lock().insert(opened.session.clone(), slot);
        Ok(opened)
    }

    pub(crate) async fn resume(
        &self,
        params: ResumeParams,
        peer: &Arc<Peer>,
    ) -> Result<OpenResponse, RpcError> {
        let (id, setup) = (params.session, self.complete(params.setup));
        let new = self.new_slot(&setup, peer, false)?;
        let mut own = new.setup.lock().await;
        loop {
            let slot = self.slots.lock().entry(id.clone()).or_insert_with(|| new.clone()).clone();
            if Arc::ptr_eq(&slot, &new) {
                break;
            }
            let mut other = slot.setup.lock().await;
            let live = slot.live.lock().clone();
            if let Some(live) = live {
                *slot.used.lock() = Instant::now();
                let shared = slot.is_owned_by_another(peer, setup.bound);
                let mut joined = live.describe(live.session.approvals().await.0);
                joined.notices.extend(other.as_ref().and_then(|kept| unapplied(&kept.lock(), &setup)));
                return Ok(joined.shared(shared));
            }
            // It is not loaded, so this setup takes the place of the one that it had.
            if other.take().is_some() {
                self.slots.lock().remove(&id);
            }
        }
        let setup = SharedSetup::new(setup.into());
        let loaded = self.load(&new, &id, &setup, params.relocate).await;
        match loaded {
            Ok(_) => *own = Some(setup),
            Err(_) => drop(self.slots.lock().remove(&id)),
        }
        Ok(loaded?.1)
    }

    async fn load(
        &self,
        slot: &Slot,
        id: &SessionId,
        setup: &SharedSetup,
        relocate: bool,
    ) -> Result<(Arc<Live>, OpenResponse), RpcError> {
        self.admit_work()?;
        let mut opening = Opening::resume(self.store.clone(), id.clone()).await.map_err(store_error)?;
        let own = opening.state().folder.clone();
        if !relocate && own.is_dir() {
            setup.lock().folder = own;
        } else if !relocate && opening.seq() > 0 {
            let (own, other) = (own.display(), setup.lock().folder.display().to_string());
            opening.notices.push(format!(
                "the session's folder {own} is gone, so it goes on in {other}; -C chooses another"
            ));
        }
        match self
            .composer
            .compose(setup, Some(opening.state()))
            .and_then(|composed| slot.host.join(composed))
        {
            Ok(composed) => self.open(slot, opening, composed).await,
            Err(message) => {
                opening.abandon().await;
                Err(invalid(message))
            }
        }
    }

    async fn open(
        &self,
        slot: &Slot,
        mut opening: Opening,
        composed: Composed,
    ) -> Result<(Arc<Live>, OpenResponse), RpcError> {
        let Composed { parts, lineup, modes, mut notices, expiry } = composed;
        notices.append(&mut opening.notices);
        let (seq, open_calls) = (opening.seq(), opening.state().open_calls());
        let session = opening.open(parts, lineup).await.map_err(store_error)?;
        if let Some(expiry) = expiry {
            notices.extend(self.expire(expiry).await);
        }
        let live = Arc::new(Live { session, modes, notices });
        *slot.live.lock() = Some(live.clone());
        Ok((live.clone(), live.describe(seq).open_calls(open_calls)))
    }

    pub(crate) async fn close(&self, id: &SessionId) -> CloseResponse {
        let Ok(slot) = self.slot(id) else { return CloseResponse::default() };
        let mut setup = slot.setup.lock().await;
        let live = slot.live.lock().take();
        let stopped_jobs = if let Some(live) = &live { live.session.close().await } else { Vec::new() };
        if slot.is_provisional && live.is_some_and(|live| live.session.read(State::is_unused)) {
            let _otherwise_it_stays_empty = self.remove(id).await;
        }
        if setup.take().is_some() {
            self.slots.lock().remove(id);
        }
        CloseResponse { stopped_jobs }
    }

    /// Unloads the sessions that are at rest, and that nobody has watched or used for `idle`.
    pub(crate) async fn unload(&self, idle: Duration) {
        let slots: Vec<_> = self.slots.lock().iter().map(|(id, slot)| (id.clone(), slot.clone())).collect();
        for (id, slot) in slots {
            let live = slot.live.lock().clone();
            let Some(live) = live else {
                if slot.used.lock().elapsed() > FORGET_AFTER {
                    self.close(&id).await;
                }
                continue;
            };
            let is_held = || Arc::strong_count(&live) > 2;
            let used = *slot.used.lock();
            let is_bound = slot.owner.lock().strong_count() > 0;
            if is_bound || is_held() || !live.session.is_at_rest().await {
                *slot.used.lock() = Instant::now();
            } else if let Ok(_setup) = slot.setup.try_lock()
                && used.elapsed() >= idle
                && used == *slot.used.lock()
                && !is_held()
                && slot.live.lock().take().is_some()
            {
                live.session.close().await;
            }
        }
    }

    /// A bound session is never unloaded, so a terminal that stands open needs no timer here.
    pub(crate) async fn rest_while_all_are_bound(&self) {
        let is_bound =
            |slot: &Arc<Slot>| slot.owner.lock().upgrade().is_some_and(|peer| !peer.gone.is_cancelled());
        let slots: Vec<_> =
            self.slots.lock().values().map_while(|slot| is_bound(slot).then(|| slot.clone())).collect();
        if !slots.is_empty() && slots.len() == self.slots.lock().len() {
            self.peers.acted.notified().await;
            slots.iter().for_each(|slot| *slot.used.lock() = Instant::now());
        }
    }

    pub(crate) async fn configure(&self, params: ConfigureParams) -> Result<(), RpcError> {
        let ConfigureParams { session: id, model, effort, mode, .. } = params;
        let (live, slot) = (self.live(&id).await?, self.slot(&id)?);
        let (session, kept) = (&live.session, slot.setup.lock().await);
        let kept = kept.as_ref().ok_or_else(|| not_open(&id))?;
        let mut setup = kept.lock().clone();
        if let Some(mode) = mode.filter(|mode| !live.modes.usable().contains(mode)) {
            let usable = json!(live.modes.usable());
            return Err(invalid(format!(
                "the mode {} needs a sandbox that this session lacks, or policy forbids it; there are {usable}",
                json!(mode)
            )));
        }
        let changes = [("model", json!(model)), ("effort", json!(effort)), ("mode", json!(mode))];
        for (key, value) in changes.into_iter().filter(|(_, value)| !value.is_null()) {
            setup.settings.retain(|setting| setting.source != "session/configure" || setting.key != key);
            setup.settings.push(Setting { key: key.into(), value, source: "session/configure".into() });
        }
        let mut values = Default::default();
        if model.is_some() || effort.is_some() {
            let tried = SharedSetup::new(setup.clone().into());
            let composed =
                session.read(|state| self.composer.compose(&tried, Some(state))).map_err(invalid)?;
            session.set_models(composed.parts.models);
            values = composed.lineup.kept;
        }
        values.extend(live.modes.set(mode.unwrap_or(live.modes.get())));
        *kept.lock() = setup;
        session.keep(values).await.map_err(session_error)
    }

    pub(crate) async fn list(&self, filter: ListParams) -> Result<Vec<SessionSummary>, RpcError> {
        let limit = filter.limit.or(Some(DEFAULT_LIMIT));
        let mut sessions = self.store.list(ListParams { limit, ..filter }).await.map_err(store_error)?;
        for summary in &mut sessions {
            let live = self.slot(&summary.session).ok().and_then(|slot| slot.live.lock().clone());
            if let Some(live) = live {
                summary.activity = live.session.activity().await;
            }
        }
        Ok(sessions)
    }

    pub(crate) async fn delete(
        &self,
        DeleteParams { session, labels }: DeleteParams,
    ) -> Result<Vec<SessionId>, RpcError> {
        let sessions = match (session, labels.is_empty()) {
            (Some(session), true) => vec![session],
            (None, false) => {
                let found = self.store.list(ListParams { labels, ..ListParams::default() }).await;
                found.map_err(store_error)?.into_iter().map(|summary| summary.session).collect()
            }
            _ => return Err(invalid("name either a `session` or some `labels`")),
        };
        // One that cannot be deleted spares no other.
        let (mut outcome, mut roots) = (Ok(()), Vec::new());
        for session in &sessions {
            let slot = self.slot(session).ok();
            let (was_open, live) = (slot.is_some(), slot.and_then(|slot| slot.live.lock().clone()));
            self.close(session).await;
            // Closing may have deleted it.
            let is_gone =
                |error: RpcError| if was_open && error.is(ErrorCode::NotFound) { Ok(()) } else { Err(error) };
            let removed = self.remove(session).await.or_else(is_gone);
            let may_have_agents = live.is_none_or(|live| live.session.read(|state| !state.agents.is_empty()));
            roots.extend((removed.is_ok() && may_have_agents).then(|| session.clone()));
            outcome = outcome.and(removed);
        }
        if !roots.is_empty() {
            outcome = outcome.and(self.remove_agents(&roots).await);
        }
        outcome.map(|()| sessions)
    }

    async fn remove(&self, session: &SessionId) -> Result<(), RpcError> {
        self.store.delete(session).await.map(|()| self.composer.forget(session)).map_err(store_error)
    }

    /// Removes the sessions of the agents that have worked for these.
    async fn remove_agents(&self, roots: &[SessionId]) -> Result<(), RpcError> {
        let (all, roots) = (
            ListParams { agents: true, ..ListParams::default() },
            HashSet::<&str>::from_iter(roots.iter().map(SessionId::as_str)),
        );
        for summary in self.store.list(all).await.map_err(store_error)? {
            if summary.labels.get(AGENT_OF).is_some_and(|root| roots.contains(root.as_str())) {
                self.remove(&summary.session).await?;
            }
        }
        Ok(())
    }

    /// A session that is loaded somewhere stays.
    async fn expire(&self, expiry: u64) -> Option<String> {
        let sessions = match self.store.list(ListParams::default()).await {
            Ok(sessions) => sessions,
            Err(error) => return Some(format!("old sessions were not deleted: {error}")),
        };
        let mut deleted = Vec::new();
        for old in sessions.into_iter().filter(|summary| summary.updated < expiry) {
            deleted.extend(self.remove(&old.session).await.ok().map(|()| old.session));
        }
        if deleted.is_empty() {
            return None;
        }
        let left = self
            .remove_agents(&deleted)
            .await
            .err()
            .map(|error| format!(", but not all of their agents': {error}"));
        Some(format!(
            "deleted {} session(s) older than retention_days{}",
            deleted.len(),
            left.unwrap_or_default()
        ))
    }

    pub(crate) async fn find(&self, params: FindParams) -> Result<SessionId, RpcError> {
        match params {
            FindParams::Latest(folder) => self.store.latest(&folder).await.map_err(store_error)?.ok_or_else(|| {
                let folder = folder.display();
                let message = format!("no session has worked in {folder}; `hames sessions list --all` shows others, for --resume");
                RpcError::new(ErrorCode::NotFound, message)
            }),
            FindParams::Id(prefix) => {
                match &self.store.find(&prefix.trim().to_lowercase()).await.map_err(store_error)?[..] {
                    [only] if !prefix.trim().is_empty() => Ok(only.clone()),
                    [] | [_] => Err(store_error(StoreError::NotFound(format!("{prefix:?}")))),
                    several => Err(invalid(format!("{} sessions start with {prefix:?}; give more of the id", several.len()))),
                }
            }
            _ => Err(invalid("a session is found by its id or its folder")),
        }
    }
}
