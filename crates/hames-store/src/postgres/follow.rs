//! Follows a log that another process writes.
//!
//! While somebody follows, the writer publishes each new head and each delta. Reading no further than the last
//! head that was heard keeps the deltas in their place between the events.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use hames_kernel::parts::{Store, StoreError};
use hames_protocol::{Delta, Kind, Notification, RequestStarted, SessionId};
use serde::{Deserialize, Serialize};

use super::{Heard, Listener, PostgresStore};

/// For a writer that has died, or that does not know yet of this follower.
const POLL: Duration = Duration::from_secs(3);
/// However they are escaped, this many bytes fit a notification.
const MAX_DELTA: usize = 1_200;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    Head(u64),
    Delta(Delta),
    Released,
}

pub fn pieces(delta: &Delta) -> Vec<Delta> {
    let (mut rest, make): (&str, fn(String) -> Delta) = match delta {
        Delta::Text(text) => (text, Delta::Text),
        Delta::Reasoning(text) => (text, Delta::Reasoning),
        Delta::Arguments(text) => (text, Delta::Arguments),
        other => return vec![other.clone()],
    };
    let next = || {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(MAX_DELTA));
        (!piece.is_empty()).then(|| make(piece.into()))
    };
    std::iter::from_fn(next).collect()
}

struct Follower {
    store: PostgresStore,
    session: SessionId,
    listener: Listener,
    ready: VecDeque<Notification>,
    after: u64,
    /// The log is known to go this far.
    head: u64,
    /// Deltas belong to the events that were read, and not to earlier ones.
    takes_deltas: bool,
    must_look: bool,
    is_released: bool,
}

pub fn follow(store: PostgresStore, session: SessionId, after: u64) -> BoxStream<'static, Notification> {
    let follower = Follower {
        listener: store.database.bus.listen(&store.topic(&session), true),
        ready: VecDeque::new(),
        head: after,
        takes_deltas: true,
        must_look: true,
        is_released: false,
        store,
        session,
        after,
    };
    let next = async |mut follower: Follower| loop {
        if let Some(notification) = follower.ready.pop_front() {
            return Some((notification, follower));
        }
        match follower.advance().await {
            Ok(()) => {}
            Err(StoreError::NotFound(_)) => return None,
            Err(_) => tokio::time::sleep(POLL).await,
        }
    };
    stream::unfold(follower, next).boxed()
}

impl Follower {
    async fn advance(&mut self) -> Result<(), StoreError> {
        let session = self.session.clone();
        if self.after < self.head {
            let mut events = self.store.read(&session, self.after).await?;
            events.retain(|event| event.seq <= self.head);
            self.after = events.last().map_or(self.head, |event| event.seq);
            self.takes_deltas |= events.last().is_some_and(|event| event.kind == RequestStarted::KIND);
            let told = |event| Notification::Event { session: session.clone(), event };
            self.ready.extend(events.into_iter().map(Into::into).map(told));
        } else if std::mem::take(&mut self.is_released) {
            self.ready.push_back(Notification::Closed { session });
        } else if self.must_look {
            let (head, has_writer) = self.store.standing(&session).await?;
            self.takes_deltas &= head <= self.head;
            (self.head, self.is_released, self.must_look) = (self.head.max(head), !has_writer, false);
        } else {
            let news = match self.listener.next(POLL).await {
                Heard::Message(text) => serde_json::from_str(&text).ok(),
                Heard::Gap => None,
            };
            match news {
                Some(News::Head(head)) => {
                    (self.takes_deltas, self.head) = (head >= self.head, self.head.max(head))
                }
                Some(News::Delta(delta)) => {
                    self.ready.extend(self.takes_deltas.then_some(Notification::Delta { session, delta }))
                }
                Some(News::Released) | None => self.must_look = true,
            }
        }
        Ok(())
    }
}
