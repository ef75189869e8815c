//! The sessions that this process has open.

use std::collections::HashMap;
use std::sync::Arc;

use hames_kernel::parts::{Parts, Store, StoreError};
use hames_kernel::{Opening, Session, SessionError, State};
use hames_protocol::methods::{
    CloseResponse, FindParams, JudgeParams, ModelsParams, OpenResponse, ResumeParams, Setup,
};
use hames_protocol::{ErrorCode, RpcError, SessionId};
use parking_lot::Mutex;

/// Resolves a client's configuration into parts.
pub trait Composer: Send + Sync {
    /// `logged` is the state of a resumed session. An error says what to change.
    fn compose(&self, setup: &Setup, logged: Option<&State>) -> Result<Composed, String>;

    /// Deletes what parts keep of a session besides its log, which is gone.
    fn forget(&self, session: &SessionId);
}

/// A session's parts.
pub struct Composed {
    /// The parts.
    pub parts: Parts,
    /// What the person should know about them.
    pub notices: Vec<String>,
    /// Sessions last used before this time, in milliseconds since the Unix epoch, are to be deleted now.
    pub expiry: Option<u64>,
}

/// Holds sessions for any number of connections.
pub struct Server {
    pub(crate) store: Arc<dyn Store>,
    composer: Box<dyn Composer>,
    open: Mutex<HashMap<SessionId, Arc<Session>>>,
}

pub(crate) fn store_error(error: StoreError) -> RpcError {
    let code = match error {
        StoreError::NotFound(_) => ErrorCode::NotFound,
        StoreError::Locked(_) => ErrorCode::Busy,
        _ => ErrorCode::Failed,
    };
    RpcError::new(code, error)
}

pub(crate) fn session_error(error: SessionError) -> RpcError {
    match error {
        SessionError::Busy => RpcError::new(ErrorCode::Busy, error),
        SessionError::Invalid(message) => invalid(message),
        SessionError::Store(error) => store_error(error),
    }
}

pub(crate) fn invalid(message: impl ToString) -> RpcError {
    RpcError::new(ErrorCode::Invalid, message)
}

impl Server {
    /// A server with no session open.
    pub fn new(store: Arc<dyn Store>, composer: Box<dyn Composer>) -> Arc<Self> {
        Arc::new(Self { store, composer, open: Mutex::default() })
    }

    pub(crate) fn session(&self, id: &SessionId) -> Result<Arc<Session>, RpcError> {
        let closed = || {
            RpcError::new(
                ErrorCode::NotFound,
                format!("session {id} is not open; open it with session/resume"),
            )
        };
        self.open.lock().get(id).cloned().ok_or_else(closed)
    }

    pub(crate) async fn create(&self, setup: Setup) -> Result<OpenResponse, RpcError> {
        // First, so that a wrong setting leaves no empty session behind.
        let composed = self.composer.compose(&setup, None).map_err(invalid)?;
        self.open(Opening::create(self.store.clone()).await.map_err(store_error)?, composed).await
    }

    pub(crate) async fn resume(
        &self,
        ResumeParams { session, mut setup, relocate }: ResumeParams,
    ) -> Result<OpenResponse, RpcError> {
        let mut opening = Opening::resume(self.store.clone(), session).await.map_err(store_error)?;
        let own = opening.state().folder.clone();
        if !relocate && own.is_dir() {
            setup.folder = own;
        } else if !relocate && opening.seq() > 0 {
            opening.notices.push(format!(
                "the session's folder {} is gone, so it goes on in {}; -C chooses another",
                own.display(),
                setup.folder.display()
            ));
        }
        match self.composer.compose(&setup, Some(opening.state())) {
            Ok(composed) => self.open(opening, composed).await,
            Err(message) => {
                opening.abandon().await;
                Err(invalid(message))
            }
        }
    }

    async fn open(
        &self,
        mut opening: Opening,
        Composed { parts, mut notices, expiry }: Composed,
    ) -> Result<OpenResponse, RpcError> {
        notices.append(&mut opening.notices);
        let (seq, folder, model) = (opening.seq(), parts.folder.clone(), parts.models.main.profile().name());
        let (open_calls, unfinished) = (opening.state().open_calls(), opening.state().unfinished.clone());
        let session = opening.open(parts).await.map_err(store_error)?;
        self.open.lock().insert(session.id().clone(), session.clone());
        if let Some(expiry) = expiry {
            notices.extend(self.expire(expiry).await);
        }
        Ok(OpenResponse {
            session: session.id().clone(),
            seq,
            folder,
            model,
            open_calls,
            unfinished,
            notices,
        })
    }

    pub(crate) async fn delete(&self, session: &SessionId) -> Result<(), RpcError> {
        self.store.delete(session).await.map(|()| self.composer.forget(session)).map_err(store_error)
    }

    /// A session that is open somewhere stays.
    async fn expire(&self, expiry: u64) -> Option<String> {
        let sessions = match self.store.list(None, u32::MAX).await {
            Ok(sessions) => sessions,
            Err(error) => return Some(format!("old sessions were not deleted: {error}")),
        };
        let mut deleted = 0;
        for old in sessions.iter().filter(|summary| summary.updated < expiry) {
            deleted += usize::from(self.delete(&old.session).await.is_ok());
        }
        (deleted > 0).then(|| format!("deleted {deleted} session(s) older than retention_days"))
    }

    pub(crate) fn set_models(&self, ModelsParams { session, setup }: ModelsParams) -> Result<(), RpcError> {
        let session = self.session(&session)?;
        let composed = session.read(|state| self.composer.compose(&setup, Some(state)));
        session.set_models(composed.map_err(invalid)?.parts.models);
        Ok(())
    }

    pub(crate) async fn judge(
        &self,
        JudgeParams { session, turn, accepted }: JudgeParams,
    ) -> Result<(), RpcError> {
        let judged = match self.session(&session) {
            Ok(open) => open.judge(turn, accepted).await,
            Err(_) => {
                Opening::resume(self.store.clone(), session)
                    .await
                    .map_err(store_error)?
                    .judge(turn, accepted)
                    .await
            }
        };
        judged.map_err(session_error)
    }

    pub(crate) async fn close(&self, id: &SessionId) -> CloseResponse {
        let session = self.open.lock().remove(id);
        match session {
            Some(session) => CloseResponse { stopped_jobs: session.close().await },
            None => CloseResponse::default(),
        }
    }

    pub(crate) async fn find(&self, params: FindParams) -> Result<SessionId, RpcError> {
        match params {
            FindParams::Latest(folder) => {
                self.store.latest(&folder).await.map_err(store_error)?.ok_or_else(|| {
                    let message = format!(
                        "no session has worked in {}; `hames sessions list --all` shows others, for --resume",
                        folder.display()
                    );
                    RpcError::new(ErrorCode::NotFound, message)
                })
            }
            FindParams::Id(prefix) => {
                match &self.store.find(&prefix.trim().to_lowercase()).await.map_err(store_error)?[..] {
                    [only] if !prefix.trim().is_empty() => Ok(only.clone()),
                    [] | [_] => Err(store_error(StoreError::NotFound(format!("{prefix:?}")))),
                    several => Err(invalid(format!(
                        "{} sessions start with {prefix:?}; give more of the id",
                        several.len()
                    ))),
                }
            }
        }
    }
}
