//! Carries one session's events, and its approvals, to one client.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use hames_protocol::methods::{Approval, Ask, SubscribeParams};
use hames_protocol::*;
use tokio_util::task::AbortOnDropHandle;

use crate::connection::Caller;
use crate::errors::store_error;
use crate::sessions::Live;

/// The events after which other calls may be waiting than before.
const CHANGES: [&str; 4] =
    [ApprovalRequested::KIND, ApprovalAnswered::KIND, ToolFinished::KIND, HistoryCompacted::KIND];

impl Caller {
    pub async fn subscribe(
        &self,
        SubscribeParams { session, after, approvals, .. }: SubscribeParams,
    ) -> Result<(), RpcError> {
        let live = match self.server.slot(&session) {
            Ok(_) => Some(self.server.live(&session).await?),
            Err(_) => self.server.store.read(&session, after).await.map(|_| None).map_err(store_error)?,
        };
        let (caller, end) = (self.clone(), self.peer.gone.child_token());
        if let Some(earlier) = self.peer.subscriptions.lock().insert(session.clone(), end.clone()) {
            earlier.cancel();
        }
        tokio::spawn(async move {
            let carried = async {
                match live {
                    Some(live) => caller.follow(&live, after, approvals).await,
                    None => caller.replay(&session, after).await,
                }
                caller.peer.tell(Notification::Closed { session: session.clone() }).await;
                caller.peer.subscriptions.lock().remove(&session);
            };
            tokio::select! {
                biased;
                () = end.cancelled() => {}
                () = carried => {}
            }
        });
        Ok(())
    }

    pub fn unsubscribe(&self, session: &SessionId) {
        self.peer.subscriptions.lock().remove(session).inspect(|end| end.cancel());
    }

    /// Goes on for as long as another process writes the log, if the store can tell.
    async fn replay(&self, session: &SessionId, mut after: u64) {
        if let Some(mut news) = self.server.store.follow(session, after) {
            while let Some(notification) = news.next().await
                && !matches!(notification, Notification::Closed { .. })
            {
                self.peer.tell(notification).await;
            }
            return;
        }
        while let Ok(page) = self.server.store.read(session, after).await
            && !page.is_empty()
        {
            for event in page {
                after = after.max(event.seq);
                self.peer.tell(Notification::Event { session: session.clone(), event: event.into() }).await;
            }
        }
    }

    async fn follow(&self, live: &Live, mut seen: u64, approvals: bool) {
        let mut subscription = live.session.subscribe(seen);
        let mut asking = HashMap::<CallId, (Approval, AbortOnDropHandle<()>)>::new();
        // The event up to which the client must be told before the waiting calls are looked at again.
        let mut due = approvals.then_some(0);
        loop {
            if due.is_some_and(|due| seen >= due) {
                let (seq, waiting) = live.session.approvals().await;
                asking.retain(|_, (approval, _)| waiting.contains(approval));
                due = (seq > seen && !waiting.is_empty()).then_some(seq);
                for approval in waiting.into_iter().filter(|_| due.is_none()) {
                    let ask = || AbortOnDropHandle::new(tokio::spawn(self.clone().ask(approval.clone())));
                    asking.entry(approval.asked.call).or_insert_with(|| (approval.clone(), ask()));
                }
            }
            let Ok(Some(notification)) = subscription.next().await else { return };
            if let Notification::Event { event, .. } = &notification {
                seen = event.seq;
                // A call may ask the same again, and that is a new request.
                if event.kind == ApprovalAnswered::KIND
                    && let Ok(Some(Payload::ApprovalAnswered(answered))) = event.payload()
                {
                    asking.remove(&answered.call);
                }
                due = due.or((approvals && CHANGES.contains(&event.kind.as_str())).then_some(seen));
            }
            self.peer.tell(notification).await;
        }
    }

    async fn ask(self, approval: Approval) {
        let (session, call, peer) = (approval.session.clone(), approval.asked.call, Arc::clone(&self.peer));
        let Some(mut asked) = peer.ask(Ask::Approval(approval)).await else { return };
        if let Some(Ok(result)) = asked.answer().await
            && let Ok(answer) = serde_json::from_value(result)
        {
            // Apart from this task, which the answer's own event ends.
            tokio::spawn(async move { self.answer(methods::AnswerParams::new(session, call, answer)).await });
        }
    }
}
