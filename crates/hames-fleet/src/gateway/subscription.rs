//! Carries one session's events, and its approvals, to one client. It outlasts any number of workers.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use hames_kernel::parts::Store;
use hames_protocol::methods::{AnswerParams, Approval, Ask, SubscribeParams};
use hames_protocol::*;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Caller;
use crate::fleet::{Result, store_error};

const MAX_SUBSCRIPTIONS: usize = 10_000;

#[derive(Clone)]
pub struct Subscription {
    dropped: CancellationToken,
    /// This connection has closed the session, so the subscription ends once its worker has let go.
    pub closed: CancellationToken,
}

impl Caller {
    pub async fn subscribe(
        self: &Arc<Self>,
        SubscribeParams { session, after, approvals, .. }: SubscribeParams,
    ) -> Result {
        self.desk.store.read(&session, u64::MAX).await.map_err(store_error)?;
        if self.subscriptions.lock().len() >= MAX_SUBSCRIPTIONS {
            return Err(RpcError::new(
                ErrorCode::Busy,
                format!("a connection has at most {MAX_SUBSCRIPTIONS} subscriptions; end some"),
            ));
        }
        let own = Subscription { dropped: self.peer.gone.child_token(), closed: CancellationToken::new() };
        self.subscriptions
            .lock()
            .insert(session.clone(), own.clone())
            .inspect(|earlier| earlier.dropped.cancel());
        // Before the response, so that the writer knows of this follower by the time that a turn starts.
        let news = self.desk.store.follow(&session, after);
        self.note_watching(&[session.as_str()]).await?;
        let caller = self.clone();
        tokio::spawn(own.dropped.run_until_cancelled_owned(async move {
            let mut carrier = Carrier {
                caller: caller.clone(),
                session: session.clone(),
                seen: after,
                due: approvals.then_some(0),
                approvals,
                asking: HashMap::new(),
            };
            if let Some(news) = news {
                carrier.carry(news, &own.closed).await;
            }
            caller.peer.tell(Notification::Closed { session: session.clone() }).await;
            caller.subscriptions.lock().remove(&session);
            let _or_it_ends_with_the_connection = caller.note_left(&session).await;
        }));
        Ok(())
    }

    pub async fn unsubscribe(&self, session: &SessionId) -> Result {
        self.subscriptions.lock().remove(session).inspect(|subscription| subscription.dropped.cancel());
        self.note_left(session).await
    }
}

struct Carrier {
    caller: Arc<Caller>,
    session: SessionId,
    seen: u64,
    approvals: bool,
    /// The event up to which the client must be told before the waiting calls are looked at again.
    due: Option<u64>,
    asking: HashMap<CallId, (Approval, AbortOnDropHandle<()>)>,
}

impl Carrier {
    async fn carry(
        &mut self,
        mut news: futures::stream::BoxStream<'static, Notification>,
        closed: &CancellationToken,
    ) {
        let mut is_closed = false;
        loop {
            if self.due.is_some_and(|due| self.seen >= due) {
                let _while_the_database_is_down_it_stays_due = self.ask_for_approvals().await;
            }
            let notification = tokio::select! {
                notification = news.next() => notification,
                () = closed.cancelled(), if !is_closed => {
                    // A new follower says at once whether the log still has a writer.
                    (is_closed, news) = (true, self.caller.desk.store.follow(&self.session, self.seen).unwrap_or(news));
                    continue;
                }
            };
            match &notification {
                Some(Notification::Closed { .. }) if !is_closed => continue,
                Some(Notification::Closed { .. }) | None => return,
                Some(Notification::Event { event, .. }) => self.take_note(event),
                Some(_) => {}
            }
            if let Some(notification) = notification {
                self.caller.peer.tell(notification).await;
            }
        }
    }

    fn take_note(&mut self, event: &Event) {
        self.seen = event.seq;
        let may_end_one =
            !self.asking.is_empty() && [ApprovalAnswered::KIND, ToolFinished::KIND].contains(&&*event.kind);
        // A call may ask the same again, and that is a new request.
        if may_end_one && let Ok(Some(Payload::ApprovalAnswered(answered))) = event.payload() {
            self.asking.remove(&answered.call);
        }
        self.due =
            self.due.or((may_end_one || (self.approvals && event.kind == ApprovalRequested::KIND))
                .then_some(self.seen));
    }

    async fn ask_for_approvals(&mut self) -> Result {
        let (seq, state) = self.caller.glance(&self.session).await?;
        let waiting = state.approvals(&self.session);
        self.asking.retain(|_, (approval, _)| waiting.contains(approval));
        self.due = (seq > self.seen).then_some(seq);
        for approval in waiting.into_iter().filter(|_| seq <= self.seen) {
            let ask = || AbortOnDropHandle::new(tokio::spawn(ask(self.caller.clone(), approval.clone())));
            self.asking.entry(approval.asked.call).or_insert_with(|| (approval.clone(), ask()));
        }
        Ok(())
    }
}

async fn ask(caller: Arc<Caller>, approval: Approval) {
    let (session, call) = (approval.session.clone(), approval.asked.call);
    let Some(mut asked) = caller.peer.ask(Ask::Approval(approval)).await else { return };
    if let Some(Ok(result)) = asked.answer().await
        && let Ok(answer) = serde_json::from_value(result)
    {
        // Apart from this task, which the answer's own event ends.
        let caller = caller.clone();
        tokio::spawn(async move { caller.answer(AnswerParams::new(session, call, answer)).await });
    }
}
