//! The checkpoints as a part: does their work off the session's thread.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use hames_kernel::parts::Checkpoints;
use hames_protocol::methods::{Restoration, RestoreParams, Way};
use hames_protocol::{Effects, SessionId};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::recording::Recording;
use super::{Plan, Shadow, Undoing};

/// The built-in checkpoints.
pub struct Recorder {
    shadow: Arc<Shadow>,
    turn: Arc<Mutex<Option<Recording>>>,
    starting: tokio::sync::Mutex<Option<JoinHandle<()>>>,
}

impl Recorder {
    /// Does nothing until a turn begins.
    pub fn new(shadow: Shadow) -> Self {
        Self { shadow: Arc::new(shadow), turn: Arc::default(), starting: Default::default() }
    }

    async fn stored<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shadow) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let shadow = self.shadow.clone();
        let done = tokio::task::spawn_blocking(move || work(&shadow)).await;
        done.map_err(io::Error::other)
            .flatten()
            .map_err(|error| format!("cannot use the checkpoints: {error}"))
    }

    async fn with<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&mut Recording) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let (mut starting, turn) = (self.starting.lock().await, self.turn.clone());
        if let Some(snapshot) = &mut *starting {
            let _a_panic_leaves_no_recording = snapshot.await;
            *starting = None;
        }
        let done =
            tokio::task::spawn_blocking(move || turn.lock().as_mut().map_or_else(|| Ok(T::default()), work))
                .await;
        done.map_err(io::Error::other)
            .flatten()
            .map_err(|error| format!("undo will not cover all of this turn: {error}"))
    }
}

#[async_trait]
impl Checkpoints for Recorder {
    async fn begin(&self, session: &SessionId, number: u64, has_jobs: bool) {
        let (shadow, session, turn) = (self.shadow.clone(), session.clone(), self.turn.clone());
        let snapshot = move || {
            let mut turn = turn.lock();
            // An earlier turn's snapshot may get its thread later than this one.
            if turn.as_ref().is_none_or(|earlier| earlier.number <= number) {
                turn.take();
                *turn = Some(Recording::start(shadow, &session, number, has_jobs));
            }
        };
        *self.starting.lock().await = Some(tokio::task::spawn_blocking(snapshot));
    }

    async fn before(&self, effects: &Effects) -> Result<(), String> {
        let effects = effects.clone();
        self.with(move |turn| turn.before(&effects)).await
    }

    async fn after(&self, effects: &Effects, has_jobs: bool) -> Result<(), String> {
        let effects = effects.clone();
        self.with(move |turn| turn.after(&effects, has_jobs)).await
    }

    async fn end(&self) -> Result<(u64, u64), String> {
        // A turn that wrote nothing does not wait for its snapshot.
        if self.starting.lock().await.is_some() {
            return Ok((0, 0));
        }
        let lines = self.with(Recording::end).await;
        self.turn.lock().take();
        lines
    }

    async fn diff(&self, session: &SessionId, turn: Option<u64>, is_running: bool) -> Result<String, String> {
        let session = session.clone();
        self.stored(move |shadow| shadow.diff(&session, turn, is_running)).await
    }

    async fn restore(&self, params: &RestoreParams, worked: &[u64]) -> Result<Option<Restoration>, String> {
        let (&RestoreParams { way, keep_doubtful, force, preview, .. }, session, worked) =
            (params, params.session.clone(), worked.to_vec());
        let restore = move |shadow: &Shadow| {
            let how = Undoing { keep_doubtful, force, worked: &worked };
            let plan = match way {
                Way::Undo => shadow.undo(&session, None, how),
                Way::Redo => shadow.redo(&session),
                Way::Rewind { turn, .. } => shadow.undo(&session, Some(turn), how),
            };
            let Some(plan) = plan? else { return Ok(None) };
            let (steps, failed) = (plan.steps(), if preview { Vec::new() } else { shadow.apply(&plan)? });
            let Plan { turns, conflicts, gaps, doubtful, uncovered, .. } = plan;
            Ok(Some(Restoration { turns, steps, conflicts, gaps, doubtful, uncovered, failed, last_turn: 0 }))
        };
        self.stored(restore).await
    }
}
