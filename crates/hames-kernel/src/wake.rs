//! Work that goes on after its call has returned, and wakes the agent once when it is over.

use std::sync::Arc;
use std::time::Duration;

use hames_protocol::{Actor, Content, Fragment, Input, InputKind};
use tokio_util::sync::CancellationToken;

use crate::{Session, SessionError, State, Submission};

/// Awaits `news` apart from any turn, and delivers it as a steer. For up to `awaited`, a turn that
/// would otherwise end waits for it.
pub(crate) fn watch(
    session: Arc<Session>,
    awaited: Option<Duration>,
    news: impl Future<Output = Option<Fragment>> + Send + 'static,
) {
    let delivered = CancellationToken::new();
    if let Some(longest) = awaited {
        session.awaited.send_modify(|count| *count += 1);
        let (count, delivered) = (session.awaited.clone(), delivered.clone());
        tokio::spawn(async move {
            let _ = tokio::time::timeout(longest, delivered.cancelled()).await;
            count.send_modify(|count| *count -= 1);
        });
    }
    tokio::spawn(async move {
        let mut id = None;
        if let Some(Fragment { name, text }) = session.closing.run_until_cancelled(news).await.flatten() {
            let content = vec![Content::Fragment(Fragment { name, text: session.parts.secrets.mask(text) })];
            let input = |state: &State| {
                vec![(
                    Actor::Tool,
                    Input::new(*id.insert(state.last.input + 1), InputKind::Steer, content).into(),
                )]
            };
            // If the log fails, so does the turn's next append, which reports it.
            let _ = session.journal.log_with(input).await;
        }
        delivered.cancel();
        // A headless run is over when its turn is.
        while !session.parts.headless
            && session.above.is_none()
            && !session.closing.is_cancelled()
            && session.read(|state| state.inbox.iter().any(|input| Some(input.id) == id))
        {
            match session.submit(Submission::default()).await {
                Err(SessionError::Busy) => drop(session.wait().await),
                _ => break,
            }
        }
    });
}
